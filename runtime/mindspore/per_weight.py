"""Compile an optimizer's update once for all the blocks of a model that have like weights.

    self.hyper_map(ops.partial(update, rate), weights, moments, gradients)

MindSpore gives each weight a copy of `update`, which takes longer than the model's own compile if
that is written in plain operators. Here a run of weights whose shapes repeat becomes calls of one
function, which updates a block's worth. A call for each weight would cost a millisecond a step.
The updates keep their order.
"""

from __future__ import annotations

import contextlib
import dis
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import mindspore as ms
from mindspore import ops

from transpile.runtime import build_context, modules
from transpile.runtime.backends import LOWERED, Observed
from transpile.runtime.mindspore import function_table
from transpile.runtime.mindspore.function_table import FUNCTIONS
from transpile.runtime.mindspore.lifting import OF_LIBRARY
from transpile.runtime.mindspore.staging import Abstract, decides

_FEWEST_OPERATORS = 15
"""A shorter update, such as one that calls a fused operator, is quicker to copy than to call."""
_FEWEST_A_CALL, _MOST_A_CALL = 8, 64
_MOST_CALLS = 16
"""For one run, since a step slows with the square of its calls."""
_COMPUTING = ("CALL", "CALL_FUNCTION", "CALL_METHOD", "CALL_FUNCTION_KW")
_PLAIN = (Abstract, bool, int, float, type(None))

_builds: list[tuple[Sequence[Any], Observed]] = []


class Run(NamedTuple):
    """`times` stretches of `length` weights in a row, which are alike."""

    start: int
    length: int
    times: int


@contextlib.contextmanager
def shared(layers: Sequence[Any] | None, observed: Observed) -> Iterator[None]:
    """Share updates until the block ends, unless `layers`, which the graph can reach, is None."""
    with build_context.undone_by(_builds.clear):
        _builds[:] = [] if layers is None else [(layers, observed)]
        yield


def is_on() -> bool:
    return bool(_builds)


def maps_of(name: str) -> list[Any]:
    """Return this attribute of each layer that has it."""
    return [vars(one)[name] for one in _builds[0][0] if name in getattr(one, "__dict__", ())]


def repays(maps: Sequence[Any], update: Any, arguments: int) -> bool:
    """Whether these are the framework's maps, and `update` is long for this many arguments."""
    if not maps or any(type(one) not in (ops.HyperMap, ops.Map) or one.ops for one in maps):
        return False
    if type(update) is ops.MultitypeFuncGraph:
        functions = [function for kinds, function in update.entries if len(kinds) == arguments]
    else:
        functions = [update] * isinstance(update, types.FunctionType)
    return min(map(_operators, functions), default=0) >= _FEWEST_OPERATORS


def _operators(function: Any) -> int:
    """Count them, or give 0 if it may return None, which a call would have to fetch from Python."""
    code = [*dis.get_instructions(function)]
    for before, one in itertools.pairwise(code):
        given = one if one.opname == "RETURN_CONST" else before
        if one.opname.startswith("RETURN_") and "CONST" in given.opname and given.argval is None:
            return 0
    return sum(one.opname in _COMPUTING or one.opname.startswith("BINARY_") for one in code)


def runs(kinds: Sequence[Any]) -> list[Run]:
    """Return the stretches that repeat, and are long enough to repay a call."""
    found, start = [], 0
    while start < len(kinds):
        options = (_run(kinds, start, n) for n in range(_FEWEST_A_CALL, _MOST_A_CALL + 1))
        best = max(options, key=lambda one: one.length * (one.times - 1))
        found += [best] * (best.times > 1)
        start += best.length * best.times if best.times > 1 else 1
    return found


def _run(kinds: Sequence[Any], start: int, length: int) -> Run:
    first, count = kinds[start : start + length], 1
    while count < _MOST_CALLS and first == kinds[start + count * length :][:length]:
        count += 1
    return Run(start, length, count)


def is_plain(items: Sequence[Any]) -> bool:
    """Whether a function that isn't inlined can take each of these."""
    return all(type(one) in _PLAIN for one in items)


def note_shared(what: str, found: Sequence[Run]) -> None:
    observed = _builds[0][1]
    observed.lowered = True
    observed.note_shared(what, sum(one.length * one.times for one in found))


def packed(update: Any, *common: Any) -> Any:
    """Take the place of `ops.partial`."""
    return common


def mapper(update: Any, usual: Any) -> Callable[..., Any]:
    """Return what takes the place of the map `usual`, and gets `packed` in place of a partial."""

    @decides
    def choose(common: Any, columns: Any) -> str:
        fit = all(type(one) is tuple and len(one) == len(columns[0]) for one in columns)
        fit = fit and all(map(is_plain, (common, *columns)))
        fit = fit and any(all(type(x) is Abstract for x in some) for some in columns)
        found = runs([*map(repr, zip(*columns))]) if fit else []
        if not found:
            return function_table.put(_unshared(update, usual, len(common), len(columns)))
        note_shared("an update's code", found)
        return function_table.put(_written(update, found, common, columns))

    def apply(common: Any, *columns: Any) -> Any:
        return getattr(FUNCTIONS, choose(common, columns))(common, *columns)

    return apply


def _unshared(update: Any, usual: Any, common: int, columns: int) -> Any:
    """Return the map as it was written. MindSpore fails if it gets its arguments through a `*`."""
    shared = "".join(f", common[{k}]" for k in range(common))
    names = ", ".join(f"column{k}" for k in range(columns))
    text = f"def each{OF_LIBRARY}(common, {names}):\n"
    text += f"    return usual(partial(update{shared}), {names})\n"
    namespace = {"update": update, "usual": usual, "partial": ops.partial}
    return getattr(modules.load_for_build(LOWERED, text, namespace), f"each{OF_LIBRARY}")


def _written(update: Any, found: Sequence[Run], common: Any, columns: Any) -> Any:
    """Return a function of `common` and each column.

    It spells each item out, since MindSpore is slow to infer a slice of a long tuple. MindSpore
    drops a call whose result is constant, such as `True`, with all its writes. So each call also
    gives a tensor, on which the whole result depends.
    """
    shared = [f"common{k}" for k in range(len(common))]
    names = [f"column{k}" for k in range(len(columns))]

    def call(function: str, arguments: Iterable[str]) -> str:
        return f"{function}({', '.join([*shared, *arguments])})"

    def items(rows: Iterable[int], form: str = "item({}, {})") -> list[str]:
        return [form.format(name, row) for row in rows for name in names]

    text, blocks = "", dict[int, Any]()
    for start, length, times in found:
        updates = (call("update", items([row], "{}_{}")) for row in range(length))
        head = call(f"block{start}", items(range(length), "{}_{}"))
        tensor = next(name for name, one in zip(names, columns) if type(one[start]) is Abstract)
        text += f"@no_inline\ndef {head}:\n    results = {', '.join(updates)}\n"
        text += f"    return results, depend({tensor}_0 * 1, results)\n"
        blocks |= dict.fromkeys(range(start, start + length * times, length), (start, length))
    lines = [f"{name} = item(common, {k})" for k, name in enumerate(shared)]
    row = 0
    while row < len(columns[0]):
        start, length = blocks.get(row, (None, 1))
        rows, row = range(row, row + length), row + length
        if start is None:
            lines.append(f"result{rows[0]} = {call('update', items(rows))}")
        else:
            lines.append(f"call{rows[0]} = {call(f'block{start}', items(rows))}")
            lines.append(f"results = item(call{rows[0]}, 0)")
            lines += [f"result{one} = item(results, {k})" for k, one in enumerate(rows)]
    results = ", ".join(f"result{k}" for k in range(row))
    lines.append(f"return depend(({results}), ({', '.join(f'call{k}' for k in blocks)}))")
    text += "\n    ".join([f"def every(common, {', '.join(names)}):", *lines]) + "\n"
    if len(getattr(update, "entries", ())) == 1:  # or each call would get a copy to infer
        update = update.entries[0][1]
    namespace = {"update": update, "item": ops.functional.tuple_getitem, "no_inline": ms.no_inline}
    namespace["depend"] = ops.functional.depend
    return modules.load_for_build(LOWERED, text, namespace).every
