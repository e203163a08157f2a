"""A loop that updates weights, whose body the passes have made a function.

MindSpore compiles `each_weight`, and the function that is written for it here. That spells out each
call, and gives a run of weights whose shapes repeat to one function, as `per_weight.py` does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import mindspore as ms
from mindspore import ops

from transpile.runtime import build_context, modules
from transpile.runtime.backends import LOWERED
from transpile.runtime.forms import plain
from transpile.runtime.mindspore import function_table, per_weight
from transpile.runtime.mindspore.function_table import FUNCTIONS
from transpile.runtime.mindspore.staging import Abstract, decides, in_graph

_NAMESPACE = {"item": ops.functional.tuple_getitem, "no_inline": ms.no_inline}


def each_weight(
    update: Callable[..., Any], *lists: Any, length: Any = None, apart: Any = (), reads: Any = ()
) -> Any:
    """Run `plain.each_weight`.

    A function that isn't inlined may read a weight too late, if it also writes it by another name.
    So it gets only the weights of the lists that are `apart`, and none that the body `reads` too.
    """
    name = _chosen(lists, length, apart, reads)
    if not name:
        return plain.each_weight(update, lists, length)
    return getattr(FUNCTIONS, name)(update, *[tuple(one) for one in lists])


@decides
def _chosen(lists: Sequence[Any], length: Any, apart: Sequence[int], reads: Any) -> str:
    if not all(isinstance(one, list | tuple) for one in lists):
        raise build_context.ConditionFailed(plain.NO_LIST)
    count = min(map(len, lists))
    if not in_graph() or (length is not None and length > count):
        return ""
    rows = [*zip(*lists)][: count if length is None else max(length, 0)]
    found = per_weight.runs([*map(repr, rows)]) if _may_share(lists, apart, reads) else []
    if found:
        per_weight.note_shared("a loop's body", found)
    return function_table.put(_written(rows, len(lists), found))


def _weights(value: Any) -> list[Abstract]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [weight for item in items for weight in _weights(item)]
    return [value] if type(value) is Abstract and value.is_weight else []


def _may_share(lists: Sequence[Any], apart: Sequence[int], reads: Any) -> bool:
    if not (apart and per_weight.is_on() and all(map(per_weight.is_plain, lists))):
        return False
    others = [one for position, one in enumerate(lists) if position not in apart]
    return {*_weights(lists)}.isdisjoint(_weights(reads)) and not _weights(others)


def _written(rows: Sequence[Any], width: int, found: Sequence[per_weight.Run]) -> Any:
    """Return a function of the body and each list.

    MindSpore drops a call whose result is constant, with all its writes, so each gives a tensor.
    """

    def items(positions: Iterable[int], form: str = "item(list{}, {})") -> str:
        return ", ".join(form.format(k, row) for row in positions for k in range(width))

    text, blocks = "", dict[int, per_weight.Run]()
    for run in found:
        own = rows[run.start : run.start + run.length]
        sizes = (
            (math.prod(one.shape), f"x{k}_{row}")
            for row, some in enumerate(own)
            for k, one in enumerate(some)
            if type(one) is Abstract
        )
        lines = [f"update({items([row], 'x{}_{}')})" for row in range(run.length)]
        head = f"@no_inline\ndef block{run.start}(update, {items(range(run.length), 'x{}_{}')}):"
        text += "\n    ".join([head, *lines, f"return {min(sizes)[1]} * 1"]) + "\n"
        blocks |= {run.start + k * run.length: run for k in range(run.times)}
    lines, row = [], 0
    while row < len(rows):
        if block := blocks.get(row):
            given = items(range(row, row + block.length))
            lines.append(f"call{row} = block{block.start}(update, {given})")
        else:
            lines.append(f"update({items([row])})")
        row += block.length if block else 1
    lines.append(f"return ({''.join(f'call{row}, ' for row in blocks)})")
    head = f"def every(update, {items([0], 'list{}')}):"
    text += "\n    ".join([head, *lines]) + "\n"
    return modules.load_for_build(LOWERED, text, dict(_NAMESPACE)).every
