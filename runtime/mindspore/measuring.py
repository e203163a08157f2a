"""Keep the updates that go into a tensor which is only asked for its shape.

    rows = net(x).shape[0]       →       rows = measure(net(x), "shape")[0]

The compiler folds the shape and drops the tensor, and with it a batch norm's statistics. It keeps
them for a statement that uses the tensor, if that is under no `if` of the same function.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from mindspore import ops

from transpile.runtime import build_context

_ATTRIBUTES, _FUNCTIONS = ("shape", "dtype", "ndim", "size"), ("shape", "dtype", "rank", "size")
_MEASURE, _MEASURE_BY = "transpile_way_to_measure__", "transpile_way_to_measure_by__"
"""Of the calls that are put in at one place, the last in the alphabet is the innermost."""

_unused: list[bool] = []


def _measure(value: Any, name: str) -> Any:
    ops.stop_gradient(value)
    return getattr(value, name)


def _measure_by(function: Any, value: Any) -> Any:
    ops.stop_gradient(value)
    return function(value)


NAMES = {_MEASURE: _measure, _MEASURE_BY: _measure_by}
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
        elif _is_measuring(node) and is_computed(node.args[0]) and not is_computed(node.func):
            start, end = tokens.get_text_range(node.func, padded=False)
            if tokens.text[end] == "(":
                measured.append(node.args[0])
                yield start, start, f"{_MEASURE_BY}("
                yield end, end + 1, ", "
    parts: list[Any] = [part for one in measured for part in ast.walk(one)]
    used = {one.id for one in names if type(one.ctx) is ast.Load and one not in parts}
    if any(type(one) is ast.Call or getattr(one, "id", "") in own - used for one in parts):
        _unused.append(True)
        build_context.afterwards(_unused.clear)


def _is_measuring(node: Any) -> bool:
    if type(node) is not ast.Call or getattr(node.func, "attr", "") not in _FUNCTIONS:
        return False
    return len(node.args) == 1 and not node.keywords and type(node.args[0]) is not ast.Starred
