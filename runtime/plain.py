"""Each neutral form as plain Python: its definition, its fallback and its test oracle.

MindSpore compiles these functions too, so they keep to the syntax that its graph mode takes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

UNSET = "<unset>"
"""A variable before its first value. Generated code never reads one."""

Step = Callable[..., Any]


def columns(results: Sequence[Any], outputs: int) -> Any:
    """One list for each output of a function that gives `outputs` of them."""
    if outputs == 1:
        return list(results)
    return tuple([[result[k] for result in results] for k in range(outputs)])


def map(function: Step, sources: Sequence[Any], outputs: int) -> Any:
    return columns([function(*items) for items in zip(*sources)], outputs)


def scan(
    step: Step, state: Any, sources: Sequence[Any], length: Any, outputs: int, stop: Any
) -> Any:
    """`step(*state, *items)` gives the next state and the round's outputs.

    The loop ends early once `state[stop]` is true.
    """
    results = []
    counted = () if length is None else (range(length),)
    for items in zip(*(tuple(sources) + counted)):
        state, result = step(*(tuple(state) + tuple(items[: len(sources)])))
        results.append(result)
        if stop is not None:
            if state[stop]:
                break
    return state, tuple([[result[k] for result in results] for k in range(outputs)])


def repeat(test: Step, step: Step, state: Any) -> Any:
    while test(*state):
        state = step(*state)
    return state


def cond(condition: Any, if_true: Step, if_false: Step, inputs: Sequence[Any]) -> Any:
    if condition:
        return if_true(*inputs)
    return if_false(*inputs)


def take(source: Any, keys: Sequence[Any], axis: int) -> Any:
    if axis == 0:
        return [source[key] for key in keys]
    return [source[(slice(None),) * axis + (key,)] for key in keys]


def reduce(combine: Step, start: Any, terms: Sequence[Any]) -> Any:
    """With a `start` of None, the first term is the start."""
    for term in terms:
        start = term if start is None else combine(start, term)
    return start
