"""Which findings are shown unasked: those that can reach a graph, and that a user can act on."""

from __future__ import annotations

import re
from functools import cached_property

import gast

from transpile.check import graphs
from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import UNANALYSED
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.growth import SHORT
from transpile.passes.analyse.types import Api, Tensor, length_of
from transpile.passes.sites import Site
from transpile.passes.tree import Node
from transpile.source.decisions import Outcome
from transpile.source.models import holds_no_blocks
from transpile.source.module import Analysis, Definition, Module

_SETS_UP = re.compile(r"_*(init|build|reset|load|save|from_config|get_config|compute_output)(?!er)")
_STEPS = ("train_step", "test_step", "predict_step")
_ALWAYS = ("F305", "F306")


class Relevance:
    def __init__(self, module: Module) -> None:
        self.module = module

    @cached_property
    def _jitted(self) -> dict[Definition, None]:
        return graphs.with_callees(self.module, [*dict(graphs.jitted(self.module))])

    @cached_property
    def _in_graph(self) -> dict[Definition, None]:
        module = self.module
        roots = [
            one for one in module.functions if module.is_forward(one) or one.node.name in _STEPS
        ]
        return graphs.with_callees(module, roots) | self._jitted

    @cached_property
    def _setting_up(self) -> set[str]:
        """The names of the functions that constructors and their kin call, directly or not."""
        found = {one.node.name for one in self.module.functions if _SETS_UP.match(one.node.name)}
        while (
            more := {
                tree.stem(node)
                for one in self.module.functions
                if one.node.name in found or one.node.name.strip("_") in found
                for node in tree.walk(one.node.body)
                if type(node) is gast.Call
            }
            - found
        ):
            found |= more
        return found

    def _sets_up(self, function: Definition) -> bool:
        names = {name for part in function.name.split(".") for name in (part, part.strip("_"))}
        own = names & {function.node.name, function.node.name.strip("_")}
        return function not in self._in_graph and not own.isdisjoint(self._setting_up)

    def of_problem(self, outcome: Outcome) -> bool:
        """Whether to say why a function is left alone, which matters only if the user jits it."""
        assert outcome.problem is not None
        return outcome.problem.code in _ALWAYS or self._is_stuck(outcome.function, None)

    def _is_stuck(self, function: Definition, node: Node | None) -> bool:
        """Whether jitted code has an obstacle that the source shows, and not just unknown calls."""
        analysis = self.module.analyse(function) if function in self._jitted else None
        if not isinstance(analysis, Analysis):
            return False
        found = analysis.flow.effects_in(node or analysis.node.body, ("python",))
        return not found or any(one.cause not in UNANALYSED for one in found)

    def of_site(self, outcome: Outcome, site: Site, node: Node | None) -> bool:
        function = outcome.function
        if self._sets_up(function):
            return False
        if site.code == "L106":
            compiled = site.strategy != "kept" or function in self._in_graph
            return compiled and not (node and holds_no_blocks(self.module, function, node))
        if site.code == "L107" or outcome.decorated:
            return True
        if site.strategy == "kept":
            return self._is_stuck(function, node)
        if outcome.problem is not None and function not in self._in_graph:
            return False  # it has effects, or unknown calls, and nothing compiles it
        if site.strategy == "map_fn" and function not in self._jitted:
            return False  # too little is known of its operators to promise a gain
        analysis = self.module.analyse(function)
        if not isinstance(analysis, Analysis) or node is None or site.kind == "constant":
            return True
        # A layer's lists and flags are mostly short and Python's, whatever the source leaves open.
        is_free = function.scope.owner is None and function not in self._in_graph
        if function in self._jitted:
            return True
        if site.kind == "loop" and not _computes(analysis.flow, node):
            return False
        return (is_free and _walks_argument(function.node, node)) or _is_on_tensors(
            analysis.flow, node
        )


def _computes(flow: Flow, loop: Node) -> bool:
    """Whether the source shows tensor work in a loop, and not just slices and sums of anything."""
    inside = (one for one in tree.walk(loop) if isinstance(one, gast.Call | gast.BinOp))
    return any(
        one in flow.entered or isinstance(flow.type(one), Tensor) or _calls_library(flow, one)
        for one in inside
    )


def _calls_library(flow: Flow, node: Node) -> bool:
    callee = flow.type(getattr(node, "func", None))
    return isinstance(callee, Api) and effects.framework_of(callee.name) is not None


def _walks_argument(function: Node, node: Node) -> bool:
    """Whether a site is a branch, or a loop whose length the function's caller decides."""
    source = getattr(getattr(node, "generators", [node])[0], "iter", None)
    return source is None or not tree.reads(source).isdisjoint(tree.parameters(function))


def _is_on_tensors(flow: Flow, node: Node) -> bool:
    """Whether the source shows that a tensor steers a site, or sets its number of iterations."""
    if hasattr(node, "test"):
        made = (one for one in tree.walk(node.test) if one in flow.calls)
        return any(flow.calls[one].family in ("reduce", "norm", "arg") for one in made)
    source = getattr(node, "generators", [node])[0]
    source = getattr(source, "iter", source)
    kind = flow.type(source)
    if isinstance(kind, Tensor) or (length_of(kind) or 0) >= SHORT:
        return True
    if flow.type(getattr(source, "func", None)) != Api("builtins.range") or length_of(kind):
        return False
    return not any(tree.stem(one) in ("len", "ndim", "rank") for one in tree.walk(source.args))
