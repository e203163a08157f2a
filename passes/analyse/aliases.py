"""Prove that a change in place is seen through one name only.

A graph treats `out[i] = v` and `out.append(v)` as giving `out` a new value. That is what eager code
does too, as long as nothing else that is read later refers to the same object or to a view of it.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.types import (
    UNKNOWN,
    Mapping,
    Operator,
    Seq,
    Tensor,
    is_python,
    may_be_tensor,
)
from transpile.passes.tree import Block, Node

Roots = frozenset[Any]
Value = tuple[Roots, Roots]  # the objects that a value may be, and those that it may hold
State = dict[str, Value]

_NONE: Roots = frozenset()
_OUTSIDE: Roots = frozenset(["<outside>"])
_VIEWS = frozenset("reshape transpose swap expand squeeze split unstack cast constant".split())
_COPIES = frozenset(("copy", "clone", "deepcopy", "list", "dict", "tile", "arange", "linspace"))
_COMPUTES = re.compile(r"\.(Conv[123]|\w+Norm|\w+Pool|Dense|Embedding)\w*$")
"""The frameworks' layers that never hand their input back."""


def check(
    function: Node, flow: Any, live: Liveness, writable: Collection[str], in_place: bool = False
) -> set[str]:
    """Note a Python effect on each change that can't be proved private.

    Returns those of the `writable` parameters that are written to, which the caller must copy back.
    With `in_place`, `x += y` on a tensor is a change too, as it is in code that MindSpore compiles.
    """
    checker = _Checker(flow, live, set(writable) - set(tree.stores(function.body)))
    checker.in_place = in_place
    names = tree.parameters(function)
    checker.block(function.body, {one: (frozenset([one]), _OUTSIDE) for one in names})
    return checker.written


class _Checker:
    def __init__(self, flow: Any, live: Liveness, writable: set[str]) -> None:
        self.flow, self.live, self.writable = flow, live, writable
        self.written: set[str] = set()
        self.in_place = False

    def block(self, block: Block, state: State) -> State:
        for node in block:
            if node in self.flow.before:
                state = self._statement(node, dict(state))
        return state

    def _statement(self, node: Node, state: State) -> State:
        if isinstance(node, gast.If):
            return _merge(self.block(node.body, state), self.block(node.orelse, state))
        if isinstance(node, tree.LOOPS):
            for _ in range(3):
                inside = dict(state)
                if isinstance(node, gast.For):
                    own, held = self._value(node.iter, state)
                    inside["<walked>"] = own | held | state.get("<walked>", (_NONE,))[0], _NONE
                    self._bind(node.target, (own | held, held), inside)
                inside = self.block(node.body, inside)
                inside["<walked>"] = state.get("<walked>", (_NONE, _NONE))
                state = _merge(state, inside)
            return self.block(node.orelse, state)
        if isinstance(node, gast.Match | gast.Try):  # any of its blocks may run, or none
            for block in tree.blocks(node):
                state = _merge(state, self.block(block, state))
            return state
        if tree.blocks(node):
            return self.block(node.body, state)
        for inner in tree.walk(node, into_functions=False):
            self._change(inner, node, state)
        if isinstance(node, gast.Assign):
            for target in node.targets:
                pairs = _pairs(target, node.value)
                for inner, value in [(one, self._value(given, state)) for one, given in pairs]:
                    self._bind(inner, value, state)
        return state

    def _change(self, node: Node, statement: Node, state: State) -> None:
        added: list[Node] = []
        if isinstance(node, gast.Subscript) and isinstance(node.ctx, gast.Store):
            target, added = node.value, [statement.value]
        elif isinstance(node, gast.Call) and tree.method_call(node)[1] in tree.MUTATORS:
            target, added = node.func.value, node.args
            if isinstance(self.flow.type(target), Tensor):
                return None
        elif isinstance(node, gast.AugAssign) and isinstance(node.target, gast.Name):
            target, added = node.target, [node.value]
            kind = self.flow.type(target)
            if self.in_place and may_be_tensor(kind):
                self.flow.note(node, effects.SITES, "a callee has an update to spell out")
            elif getattr(kind, "kind", None) is not list and getattr(kind, "weak", "") != "array":
                if kind is not UNKNOWN or not isinstance(node.value, gast.List):
                    return self._extend(target.id, added, state)
        else:
            return None
        variable, kind = tree.identifier(target), self.flow.type(target)
        if variable is None or variable not in state or getattr(kind, "variable", False):
            return None  # the flow has already said what this does
        own = state[variable][0]
        read_later = self.live.after[statement] | self.live.captured | {"<walked>"}
        others = [
            other
            for other, (its, held) in state.items()
            if other != variable and other in read_later and own & (its | held)
        ]
        arguments = {root for root in own if isinstance(root, str)}
        if others:
            shared = "the loop walks" if others[0] == "<walked>" else f"`{others[0]}` shares"
            why = f"it changes `{variable}`, which {shared}"
            self.flow.note(node, effects.PYTHON, why, cause=Cause.ALIAS)
        elif arguments == {variable} & self.writable and arguments and isinstance(kind, Tensor):
            self.written.add(variable)
        elif arguments:
            why = f"it changes `{variable}`, which exists outside the function"
            # A graph has its own copy of an argument, so a trace wouldn't show a change of one.
            certain = own == {variable} and self.flow.callers == (self.flow.function,)
            self.flow.note(node, effects.PYTHON, why, cause=Cause.WRITE if certain else Cause.ALIAS)
        return self._extend(variable, added, state)

    def _extend(self, variable: str, added: list[Node], state: State) -> None:
        if variable in state and added:
            own, held = state[variable]
            state[variable] = own, held | self._everything(added, state)

    def _bind(self, target: Node, value: Value, state: State) -> None:
        if isinstance(target, gast.Name):
            state[target.id] = value
        elif not isinstance(target, gast.Subscript | gast.Attribute):
            for variable in tree.stores(target):
                state[variable] = value[0] | value[1], value[1]

    def _everything(self, nodes: list[Node], state: State) -> Roots:
        return frozenset(
            root for node in nodes for part in self._value(node, state) for root in part
        )

    def _fresh(self, node: Node, held: Roots, state: State) -> Value:
        """Return the value of a newly made object, distinct from any that an earlier iteration made
        here.
        """
        older = frozenset([("older", node)])
        for variable, value in state.items():
            if node in value[0] or node in value[1]:
                own, kept = (part - {node} | older if node in part else part for part in value)
                state[variable] = own, kept
        return frozenset([node]), held - {node} | older if node in held else held

    def _value(self, node: Node, state: State) -> Value:
        kind = self.flow.type(node)
        if is_python(kind) and not isinstance(kind, Seq | Mapping):
            return _NONE, _NONE
        if isinstance(node, gast.Name):
            own, held = state.get(node.id, (_OUTSIDE, _OUTSIDE))
            return own, _NONE if isinstance(kind, Tensor) else held
        if isinstance(node, gast.Subscript | gast.Attribute):
            own, held = self._value(node.value, state)
            if isinstance(self.flow.type(node.value), Seq | Mapping):
                sliced = isinstance(getattr(node, "slice", None), gast.Slice)
                return self._fresh(node, held, state) if sliced else (held, held)
            return own | held, held
        inner = [child for child in tree.children(node) if isinstance(child, gast.expr)]
        if isinstance(node, gast.Call):
            inner = [getattr(node.func, "value", node.func), *node.args]
            inner = [one for one in inner if type(self.flow.type(one)).__name__ != "Api"]
            call = self.flow.calls.get(node)
            copies = tree.stem(node.func) in _COPIES or (call and call.family not in _VIEWS)
            if call and call.name in ("identity", "stop_gradient"):
                copies = False
            callee = self.flow.type(node.func)
            copies = copies or (isinstance(callee, Operator) and _COMPUTES.search(callee.name))
            if not copies and (roots := self._everything(inner, state)):
                return roots | {node}, roots
        elif isinstance(node, gast.IfExp | gast.BoolOp | gast.Starred | gast.UnaryOp):
            if not isinstance(getattr(node, "op", None), gast.USub):
                roots = self._everything(inner, state)
                return roots, roots
        held = _NONE if isinstance(kind, Tensor) else self._everything(inner, state)
        return self._fresh(node, held, state)


def _pairs(target: Node, value: Node) -> list[tuple[Node, Node]]:
    """Each target with its own value, for `a, b = x, y`."""
    targets, values = getattr(target, "elts", None), getattr(value, "elts", [])
    if targets and len(targets) == len(values) and not tree.contains([target, value], gast.Starred):
        return list(zip(targets, values))
    return [(target, value)]


def _merge(left: State, right: State) -> State:
    merged = dict(left)
    for variable, (own, held) in right.items():
        other = merged.get(variable, (_NONE, _NONE))
        merged[variable] = own | other[0], held | other[1]
    return merged
