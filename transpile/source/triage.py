"""Decide at little cost whether the passes can do anything for a function.

Most functions of a project have no loop over tensors, or can't be compiled. One analysis shows
that, where the passes would take dozens, and start again for each site that they gave up.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Effect,
    Known,
    Mixed,
    OneOf,
    Operator,
    Tensor,
    Type,
    is_python,
)
from transpile.passes.sites import Key
from transpile.passes.tree import Node

_WALKS = frozenset((*tree.LOOPS, *tree.COMPREHENSIONS))
_REDUCERS = frozenset("sum min max any all".split())
_CONSTANTS = frozenset("Tensor tensor constant convert_to_tensor".split())
_OF_PYTHON = frozenset("isinstance issubclass hasattr callable len".split())
_METADATA = frozenset("shape ndim dtype rank ndims".split())
_ABOUT_OBJECTS = (gast.Is, gast.IsNot, gast.In, gast.NotIn)
_BARRIERS = frozenset((gast.Yield, gast.YieldFrom, gast.ClassDef))
_WORK = frozenset((gast.Call, gast.BinOp, gast.AugAssign, gast.Subscript, gast.Compare))


def may_have_site(function: Node) -> bool:
    """Whether the syntax alone leaves room for a site."""
    found, tests = False, []
    typed = {one.id for one in tree.walk(function.args) if getattr(one, "annotation", None)}
    for node in tree.walk(function.body, into_functions=False):
        kind = type(node)
        if kind is gast.Name:
            if type(node.ctx) is not gast.Load:
                typed.add(node.id)
        elif kind is gast.Attribute or kind is gast.Constant:
            continue
        elif kind in _BARRIERS:
            return False
        elif found or kind in _WALKS:
            found = True
        elif kind is gast.If:  # a check of the arguments is never rewritten
            tests += [node.test] * (type(node.body[0]) is not gast.Raise)
        elif kind is gast.IfExp:
            tests.append(node.test)
        elif kind is gast.Assign or kind is gast.Return:
            tests += node.value.values[:-1] if type(node.value) is gast.BoolOp else []
        elif kind is gast.Call and node.args:
            name = tree.identifier(node.func)
            found = name in _REDUCERS or (tree.stem(node) in _CONSTANTS and _is_data(node.args[0]))
        elif kind is gast.FunctionDef:
            found = may_have_site(node)
    untyped = set(tree.parameters(function)[1:]) - typed
    return found or any(_may_be_tensor(test, untyped) for test in tests)


def _is_data(node: Node) -> bool:
    """Whether an expression is plain data that the source spells out, and so the same on every
    call.
    """
    return not tree.is_path(node) or tree.stem(node) in ("pi", "e", "inf", "nan")


def _may_be_tensor(test: Node, untyped: set[str]) -> bool:
    """Whether a condition may be a tensor.

    An `untyped` parameter counts only if compared for order.
    """
    if isinstance(test, gast.BoolOp | gast.UnaryOp):
        return any(_may_be_tensor(one, untyped) for one in tree.children(test))
    if isinstance(test, gast.Compare):
        sides = [test.left, *test.comparators]
        if isinstance(test.ops[0], _ABOUT_OBJECTS) or any(map(_is_text, sides)):
            return False
        ordered = not isinstance(test.ops[0], gast.Eq | gast.NotEq)
        return any(_may_be_tensor(side, set() if ordered else untyped) for side in sides)
    if isinstance(test, gast.Call):
        return tree.identifier(test.func) not in _OF_PYTHON
    if isinstance(test, gast.Subscript | gast.Attribute) and tree.stem(test) in _METADATA:
        return False
    return not isinstance(test, gast.Constant) and tree.identifier(test) not in untyped


def _is_text(node: Node) -> bool:
    return type(node) is gast.Constant and type(node.value) is str


@dataclass
class Triage:
    effect: Effect | None
    """The first Python effect. A function that has one is never jitted."""
    hopeful: set[Key] = field(default_factory=set)
    """The sites that the passes may rewrite."""
    kept: dict[Key, tuple[str, str]] = field(default_factory=dict)
    """The code and the reason of each site that they must leave."""
    stuck: Effect | None = None
    """A Python effect under a branch on a tensor, which rules out every rewrite."""


def triage(function: Node, flow: Flow, takes_tensors: bool) -> Triage:
    """Return what the passes could do for a function.

    With `takes_tensors`, it needn't show any tensor.
    """
    return _Triager(function, flow, takes_tensors).found


class _Triager:
    def __init__(self, function: Node, flow: Flow, takes_tensors: bool) -> None:
        self.flow = flow
        self.receiver = tree.parameters(function)[:1] if flow.scope.owner else []
        # Once a nested function is inlined, its `nonlocal` is gone.
        inlines = any(callee.scope is None for callee in flow.callees.values())
        self.effects = {
            node: one
            for node, listed in flow.effects.items()
            for one in reversed(listed)
            if one.kind == effects.PYTHON and not (inlines and one.cause == Cause.NONLOCAL)
        }
        self.found = Triage(self._effect(function.body))
        shows_tensors = any(isinstance(kind, Tensor | Mixed) for kind in flow.types.values())
        shows_tensors |= bool(flow.frameworks and flow.callees)
        self.compiles = self.found.effect is None and (takes_tensors or shows_tensors)
        joins = (call for call in flow.calls.values() if call.family in ("stack", "concat"))
        self.joined = {tree.identifier(call.nodes["x"]) or call.nodes["x"] for call in joins}
        """The lists that are stacked, and so hold tensors: their names, or their nodes."""
        pending = [(node, False) for node in function.body]
        while pending:
            node, in_loop = pending.pop()
            if type(node) is gast.FunctionDef:
                self._nested(node)
            elif type(node) not in (gast.Name, gast.Constant, gast.Lambda):
                if node in flow.types or node in flow.before:
                    in_loop = self._visit(node, in_loop)
                pending += [(child, in_loop) for child in tree.children(node)]

    def _effect(self, root: Node) -> Effect | None:
        nodes = tree.walk(root) if self.effects else ()
        return next((self.effects[node] for node in nodes if node in self.effects), None)

    def _nested(self, node: Node) -> None:
        """Note a nested function's sites, which the passes find once they have inlined it."""
        called = any(callee.node is node for callee in self.flow.callees.values())
        if called and self.compiles and may_have_site(node):
            self.found.hopeful.add(sites.key_of(node))

    def _visit(self, node: Node, in_loop: bool) -> bool:
        """Whether what the node holds is in a loop that may be rewritten."""
        kind = type(node)
        if kind in _WALKS:
            return self._loop(node, in_loop) or in_loop
        if kind is gast.If or kind is gast.IfExp:
            self._branch(node, [node.test], in_loop)
        elif kind is gast.BoolOp:
            self._branch(node, node.values[:-1], in_loop)
        elif kind is gast.Call and node.args:
            self._call(node)
        return in_loop

    def _loop(self, node: Node, in_loop: bool) -> bool:
        flow, key = self.flow, sites.key_of(node)
        body = node.body if type(node) in tree.LOOPS else node
        kinds = [flow.type(one) for one in tree.walk(body) if type(one) in _WORK]
        on_tensors = any(isinstance(kind, Tensor | Mixed) for kind in kinds)
        on_tensors |= bool(self.joined) and not self.joined.isdisjoint([node, *tree.writes(node)])
        if layers := self._layers(node):
            self.found.kept[key] = "L106", f"it calls each of {tree.quote(layers)} in turn"
        elif on_tensors and (effect := self._effect(node)):
            self.found.kept[key] = "L201", effect.why
        elif on_tensors or (self.compiles and not is_python(flow.type(node))):
            self.found.hopeful.add(key)
        elif not in_loop and not self.compiles:
            self.found.kept[key] = "L200", "nothing in it is known to be a tensor"
        return key in self.found.hopeful

    def _layers(self, loop: Node) -> Node | None:
        """The container, for a loop that hands a value through one layer after another."""
        if type(loop) is not gast.For:
            return None
        own = set(tree.stores(loop.target))
        for node in tree.walk(loop.body, into_functions=False):
            call: Node = node.value if type(node) is gast.Assign else None
            if type(call) is not gast.Call or not tree.reads(call.func) & own:
                continue
            indexed = type(call.func) is gast.Subscript
            if (indexed or type(call.func) is gast.Name) and tree.reads(call) & tree.writes(loop):
                paths = tree.walk(call.func.value if indexed else loop.iter)
                held = (one for one in paths if tree.is_path(one) and self._holds_layers(one))
                if (found := next(held, None)) and tree.reads(call.args) & tree.writes(loop.body):
                    return found
        return None

    def _holds_layers(self, path: Node) -> bool:
        kind = self.flow.contents(self.flow.type(path))
        item = getattr(kind, "item", kind)
        if item is UNKNOWN:
            return type(path) is gast.Attribute and [tree.base_name(path)] == self.receiver
        return item is not kind and _is_layer(item)

    def _branch(self, node: Node, tests: list[Node], in_loop: bool) -> None:
        flow, key = self.flow, sites.key_of(node)
        if not any(map(flow.tests_tensor, tests)):
            return
        sure = any(isinstance(flow.type(test), Tensor | Mixed) for test in tests)
        if self.compiles or in_loop:
            self.found.hopeful.add(key)
        elif not sure:
            self.found.kept[key] = "B200", "its condition isn't known to be a tensor"
        elif effect := self._effect(node):
            self.found.kept[key] = "B201", effect.why
            self.found.stuck = effect
        else:
            self.found.hopeful.add(key)

    def _call(self, node: Node) -> None:
        flow = self.flow
        if not self.compiles:
            return
        if tree.identifier(node.func) in _REDUCERS and isinstance(flow.type(node.func), Api):
            kind = flow.type(node.args[0]) if len(node.args) == 1 else flow.type(node)
            if not is_python(kind) and (len(node.args) == 1 or kind is not UNKNOWN):
                self.found.hopeful.add(("L", node.args[0].lineno, node.args[0].col_offset))
        elif getattr(flow.calls.get(node), "family", "") == "constant":
            if is_python(flow.type(node.args[0])):
                self.found.hopeful.add(sites.key_of(node))


def _is_layer(kind: Type) -> bool:
    if isinstance(kind, OneOf):
        return all(map(_is_layer, kind.options))
    return isinstance(kind, Operator) or (isinstance(kind, Known) and not is_python(kind))
