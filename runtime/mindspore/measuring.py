"""Keep the updates that go into a tensor which is only asked for its shape.

    rows = net(x).shape[0]       →       rows = measure(net(x), "shape")[0]

The compiler folds the shape and drops the tensor, and with it a batch norm's statistics. It keeps
them if the tensor is passed to a function, unless a shortcut of `patches.py` then takes the sizes.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from transpile.runtime import build_context

_ATTRIBUTES = ("shape", "dtype", "ndim", "size")
_FUNCTIONS = ("shape", "dtype", "rank", "size", "len")
_MEASURE = "transpile_way_to_measure__"
"""Of the calls that are put in at one place, the last in the alphabet is the innermost."""

_unused: list[bool] = []


def _measure(value: Any, name: str) -> Any:
    return getattr(value, name)


NAMES = {_MEASURE: _measure}
"""The globals that the edited text needs."""


def may_fold() -> bool:
    """Whether an operator's sizes can be replaced by their values, and no update be lost."""
    return not _unused


def edits(tokens: Any) -> Iterator[tuple[int, int, str]]:
    """Yield the edits of a function's text: where each starts and ends, and the new text."""
    nodes: list[Any] = [*ast.walk(tokens.tree)]
    names = [one for one in nodes if type(one) is ast.Name]
    own = {one.id for one in names if type(one.ctx) is ast.Store}
    exempt: set[Any] = {one.func for one in nodes if type(one) is ast.Call}
    exempt.update(inner for one in nodes if type(one) is ast.JoinedStr for inner in ast.walk(one))

    def is_computed(value: Any) -> bool:
        return any(type(x) is ast.Call or getattr(x, "id", "") in own for x in ast.walk(value))

    measured = []
    for node in (one for one in nodes if one not in exempt):
        if type(node) is ast.Attribute and node.attr in _ATTRIBUTES and is_computed(node.value):
            (start, end), tail = tokens.get_text_range(node, padded=False), f".{node.attr}"
            if type(node.ctx) is ast.Load and tokens.text.endswith(tail, start, end):
                measured.append(node.value)
                yield start, start, f"{_MEASURE}("
                yield end - len(tail), end, f", {node.attr!r})"
        elif _is_measuring(node):
            measured.append(node.args[0])
    parts: set[Any] = {part for one in measured for part in ast.walk(one)}
    unread = own - {one.id for one in names if type(one.ctx) is ast.Load and one not in parts}
    if any(type(one) is ast.Call or getattr(one, "id", "") in unread for one in parts):
        _unused.append(True)
        build_context.afterwards(_unused.clear)


def _is_measuring(node: Any) -> bool:
    if type(node) is not ast.Call or len(node.args) != 1:
        return False
    return (getattr(node.func, "attr", "") or getattr(node.func, "id", "")) in _FUNCTIONS
