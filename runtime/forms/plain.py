"""Each neutral form as plain Python: its definition, its fallback and its test oracle.

MindSpore compiles these functions too, so they keep to the syntax that its graph mode takes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


class _Unset(str):
    """A string, since a graph can hold one, that fails as an unbound variable does."""

    def fail(self, *_: Any) -> Any:
        raise UnboundLocalError("a variable is read after a loop that had no iterations to set it")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __mod__ = fail
    __getitem__ = __lt__ = __gt__ = __le__ = __ge__ = __bool__ = fail


UNSET = _Unset("<unset>")
"""A variable before its first value."""

Step = Callable[..., Any]

UNLIKE = "the loop walks something other than like tensors"
NO_TENSOR = "an iteration gives something other than a tensor"
UNSTEADY = "the carried values change in shape or type between iterations"
"""Why a loop can't be rolled."""
LONGEST_UNSTEADY = 64
"""A longer loop whose state changes shape may have a better way than unrolling."""
NO_LIST = "the loop walks or indexes something other than a list"


def columns(results: Sequence[Any], outputs: int) -> Any:
    """One list for each output of a function that gives `outputs` of them."""
    if outputs == 1:
        return list(results)
    if not (results and outputs):
        return tuple([[] for _ in range(outputs)])
    return tuple([list(column) for column in zip(*results)])


def map(function: Step, sources: Sequence[Any], outputs: int) -> Any:
    return columns([function(*items) for items in zip(*sources)], outputs)


def parts(result: Any, count: int) -> Any:
    """Return a function's `count` results as a tuple.

    One that gives a single value doesn't wrap it.
    """
    return (result,) if count == 1 else result


def whole(values: Any) -> Any:
    return values[0] if len(values) == 1 else values


def scan(
    step: Step, state: Any, sources: Sequence[Any], length: Any, outputs: int, stop: Any
) -> Any:
    """`step(*state, *items)` gives the next state, followed by the iteration's outputs.

    This gives the last state, followed by the rows of each output. The loop ends early once
    `state[stop]` is true.
    """
    results, width = [], len(state)
    counted = () if length is None else (range(length),)
    for items in zip(*(tuple(sources) + counted)):
        result = parts(step(*(state + tuple(items[: len(sources)]))), width + outputs)
        state = result[:width]
        results.append(result[width:])
        if stop is not None:
            if state[stop]:
                break
    return whole(state + tuple([[result[k] for result in results] for k in range(outputs)]))


def repeat(test: Step, step: Step, state: Any) -> Any:
    while test(*state):
        state = parts(step(*state), len(state))
    return whole(state)


def cond(condition: Any, if_true: Step, if_false: Step, inputs: Sequence[Any]) -> Any:
    if condition:
        return if_true(*inputs)
    return if_false(*inputs)


def take(source: Any, keys: Sequence[Any], axis: int) -> Any:
    if axis == 0:
        return [source[key] for key in keys]
    return [source[(slice(None),) * axis + (key,)] for key in keys]


def column(rows: Sequence[Any], position: int) -> Any:
    return [row[position] for row in rows]


def reduce(combine: Step, start: Any, terms: Sequence[Any]) -> Any:
    """Combine the terms from left to right. With a `start` of None, the first term is the start."""
    for term in terms:
        start = term if start is None else combine(start, term)
    return start


def each_weight(update: Step, lists: Sequence[Any], length: Any) -> None:
    """Call `update` with an item of each list, for `length` positions or for all that they have."""
    for k in range(min([len(one) for one in lists]) if length is None else length):
        update(*[one[k] for one in lists])
