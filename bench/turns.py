"""Time calls in turns, since a shared machine drifts by more than most differences looked for."""

import statistics
from time import perf_counter
from typing import Any, NamedTuple

from bench.frameworks import Framework
from bench.outputs import to_host
from bench.workloads import Arguments, Function

_FEWEST, _MOST, _WARM_UP = 12, 300, 2


class Turns(NamedTuple):
    seconds: float
    """The median time of the first function."""
    ratio: float
    """The median of its time over the other's."""


def seconds(framework: Framework, function: Function, args: Arguments = ()) -> float:
    """Return the time until the results of one call are on the host."""
    start = perf_counter()
    to_host(framework, function(*args))
    return perf_counter() - start


def in_turns(
    framework: Framework, one: Any, other: Any, args: Arguments = (), budget_s: float = 3
) -> Turns:
    """Call two functions in turns for about `budget_s`, after they have compiled."""
    pairs: list[tuple[float, float]] = []
    for _ in range(_WARM_UP):
        seconds(framework, one, args), seconds(framework, other, args)
    while len(pairs) < _FEWEST or (len(pairs) < _MOST and sum(map(sum, pairs)) < budget_s):
        pairs.append((seconds(framework, one, args), seconds(framework, other, args)))
    return Turns(*map(statistics.median, zip(*((own, own / its) for own, its in pairs))))
