"""Make a region of some statements: a function, and the call of it that takes their place."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

import gast

from transpile.passes import tree
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.types import Api, Mapping, Seq, is_number, is_strong
from transpile.passes.regions.roles import Roles, is_data, shared_names
from transpile.passes.tree import Block, Node

_EXITS = (gast.Return, gast.Raise)
_TOTAL = (gast.BinOp, gast.UnaryOp, gast.Compare, gast.BoolOp, gast.Constant)


@dataclass
class Region:
    """A part of a function that is to be one graph."""

    function: Node
    lines: tuple[int, int]
    """The first and last of the user's lines in it."""
    arguments: list[Node]
    """What the host passes for each parameter."""
    state: bool = False
    """Whether an argument is state, which is likely to change from call to call."""


@dataclass
class Host:
    """The Python that takes a function's place, and calls its regions."""

    function: Node
    regions: list[Region] = field(default_factory=list)
    notes: list[tuple[int, str]] = field(default_factory=list)
    """Lines, each with what becomes of the effect that it has."""
    eager: list[tuple[int, str]] = field(default_factory=list)
    """The lines whose tensor work is left outside every graph, each with the reason."""
    splits: bool = False
    """Whether a call may run more than one graph."""
    steps: bool = False
    """Whether it runs a loop whose state grows."""
    entries: dict[str, list[object]] = field(default_factory=dict)
    """For each name that wraps a callee with effects: the flows of what that callee leads to."""


def outline(
    roles: Roles, statements: Block, outputs: list[str], changing: Collection[str], bound: set[str]
) -> tuple[Region, Node]:
    """Return the region, and the statement that calls it.

    `changing` has the variables and attributes whose values Python computes anew for each call.
    `bound` has the variables that may have a value before the statements.
    """
    job, at = roles.job, statements[0]
    passed = _Passed(roles, statements, changing, bound)
    passed.block(statements, certain=True)
    returns = tree.contains(statements, gast.Return)
    result = tree.pack_if_many(outputs, at) if outputs else tree.literal(None, at)
    body = [*statements, *([] if returns else [tree.locate(gast.Return(result), statements[-1])])]
    name = job.fresh(f"{job.function.name.strip('_')}_region")
    function = tree.statement("def name():\n pass", at, name=name)
    function.body = body
    names = [one for one in inputs(function) if one in bound]
    arguments = [*(tree.name(one, at) for one in names), *passed.values.values()]
    parameters = [*names, *passed.values]
    function.args.args = [gast.Name(one, gast.Param(), None, None) for one in parameters]
    function.body = [*_declarations(job.function, statements), *body]
    own = [node.end_lineno or node.lineno for node in statements if _is_near(node, job.function)]
    first = at.lineno if _is_near(at, job.function) else job.function.lineno
    region = Region(function, (first, max([first, *own])), arguments, passed.state)
    call = tree.expression("name(given)", at, name=name, given=arguments)
    if returns:
        return region, tree.locate(gast.Return(call), at)
    if outputs:
        return region, tree.assign(tree.pack_if_many(outputs, at), call, at)
    return region, tree.locate(gast.Expr(call), at)


def _is_near(node: Node, function: Node) -> bool:
    return function.lineno <= node.lineno <= (function.end_lineno or node.lineno)


def inputs(function: Node) -> list[str]:
    """Return the names that a function's body may read before it binds them, in source order."""
    live = Liveness(function).before[function.body[0]]
    return list(dict.fromkeys(n.id for n in tree.free_names(function.body) if n.id in live))


def _declarations(function: Node, statements: Block) -> Block:
    stored = shared_names(function).intersection(tree.stores(statements))
    declared = (n for n in tree.walk(function.body) if type(n) in (gast.Global, gast.Nonlocal))
    kinds = {name: type(node) for node in declared for name in node.names if name in stored}
    return [tree.locate(kind([name]), statements[0]) for name, kind in kinds.items()]


class _Passed:
    """Finds the expressions that the host is to evaluate, so that no graph depends on their parts.

    Those are conditions on changing numbers, items picked by them, NumPy's work on them, and state
    that others set.
    """

    def __init__(
        self, roles: Roles, statements: Block, changing: Collection[str], bound: set[str]
    ) -> None:
        self.roles, self.flow = roles, roles.job.flow
        own = roles.changes(statements)
        self.unsteady = tree.writes(statements) | own.names | (self.flow.locals - bound)
        self.changing = set() if own.unknown else set(changing) - self.unsteady
        self.values: dict[str, Node] = {}
        self.state = False

    def block(self, block: Block, certain: bool) -> None:
        for node in block:
            if type(node) is gast.If and self._is_condition(node.test, certain):
                truth = tree.expression("bool(test)", node, test=node.test)
                node.test = self._pass(truth, "condition")
            for part in tree.children(node):
                if not isinstance(part, gast.stmt) and not isinstance(node, tree.FUNCTIONS):
                    self._expression(node, part, certain)
            for inner in tree.blocks(node):
                self.block(inner, certain and type(node) is gast.With)
            certain &= not tree.contains(node, _EXITS)

    def _expression(self, parent: Node, node: Node, certain: bool) -> None:
        if isinstance(node, (gast.Lambda, *tree.COMPREHENSIONS)):
            return
        new = None
        if type(parent) is gast.IfExp and node is parent.test and self._is_condition(node, certain):
            new = self._pass(tree.expression("bool(test)", node, test=node), "condition")
        elif self._is_state(node):
            new, self.state = self._pass(node, tree.stem(node)), True
        elif certain and self._is_pick(node):
            new = self._pass(node, f"{tree.stem(node)}_item")
        elif certain and self._is_numpy(node):
            new = self._pass(node, "array")
        if new is not None:
            tree.replace(parent, lambda one: new if one is node else None if one is parent else one)
            return
        for position, part in enumerate(tree.children(node)):
            skipped = position and isinstance(node, gast.IfExp | gast.BoolOp)
            self._expression(node, part, certain and not skipped)

    def _pass(self, value: Node, stem: str) -> Node:
        name = next((k for k, one in self.values.items() if tree.same(one, value)), None)
        name = name or self.roles.job.fresh(stem)
        self.values[name] = value
        return tree.name(name, value)

    def _mentions(self, node: Node) -> set[str]:
        return {getattr(one, "attr", None) or tree.identifier(one) or "" for one in tree.walk(node)}

    def _is_early(self, node: Node, packages: tuple[str, ...] = ("builtins.",)) -> bool:
        """Whether it has one value throughout the region, and Python computes that."""
        names = self._mentions(node)
        if not names & self.changing or names & self.unsteady or tree.stores(node):
            return False
        if any(getattr(self.flow.type(one), "variable", False) for one in tree.walk(node)):
            return False
        called = (self.flow.type(one.func) for one in tree.walk(node) if type(one) is gast.Call)
        plain = all(isinstance(one, Api) and one.name.startswith(packages) for one in called)
        return plain and not self.roles.work(node) and not self.roles.effects(node)

    def _is_numpy(self, node: Node) -> bool:
        """Whether NumPy computes it from Python's values, which a graph would have to bake in."""
        if not isinstance(node, gast.Call | gast.BinOp | gast.Subscript):
            return False
        early = self._is_early(node, ("builtins.", "numpy.")) and not self._is_early(node)
        return early and not any(is_strong(self.flow.type(one)) for one in tree.walk(node))

    def _is_condition(self, test: Node, certain: bool) -> bool:
        return self._is_early(test) and (certain or self._cannot_fail(test))

    def _cannot_fail(self, node: Node) -> bool:
        if tree.is_path(node):
            return is_number(self.flow.type(node))
        if isinstance(getattr(node, "op", None), gast.Div | gast.FloorDiv | gast.Mod | gast.Pow):
            if not getattr(self.flow.type(node.right), "value", 0):
                return False
        return isinstance(node, _TOTAL) and all(map(self._cannot_fail, tree.children(node)))

    def _is_state(self, node: Node) -> bool:
        local = tree.identifier(node) in self.flow.locals
        if local or not tree.is_path(node) or type(node.ctx) is not gast.Load:
            return False
        name = getattr(node, "attr", None) or node.id
        known = node in self.flow.types and node not in self.flow.entered
        return (
            name in self.changing
            and known
            and self._is_early(node)
            and is_data(self.flow.type(node))
        )

    def _is_pick(self, node: Node) -> bool:
        if type(node) is not gast.Subscript or type(node.ctx) is not gast.Load:
            return False
        listed = isinstance(self.flow.contents(self.flow.type(node.value)), Seq | Mapping)
        return listed and self._is_early(node.slice) and self._is_early(node)
