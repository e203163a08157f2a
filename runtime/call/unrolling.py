"""Unroll a graph's short loops once it has been called often enough to repay that.

A rolled loop compiles at once, and each of its turns costs a little. Both that cost and the time
to compile the unrolled loop grow with the trip count, so they are level after about the same
number of calls for any loop. The two graphs then take turns, and the faster one stays.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from transpile.runtime import build_context, modules, settings
from transpile.runtime.backends import Backend, GraphSpec, Observed
from transpile.runtime.diagnostics import history
from transpile.runtime.errors import BuildError
from transpile.runtime.objects import signature
from transpile.runtime.objects.changes import Change

AFTER_CALLS = 1000
LONGEST = 64
"""A longer loop is about as fast rolled, and unrolled would take much memory to compile."""
_MOST_NESTED = 1024
"""The most iterations that the two longest loops would have, were one inside the other."""
_TURNS, _MARGIN = 6, 1.1
_WHY = Change("it has been called often enough to repay unrolling its short loops")


@dataclass
class Recipe:
    """How to build a graph again."""

    spec: GraphSpec
    mode: str


def recipe(spec: GraphSpec, mode: str, counts: Sequence[int]) -> Recipe | None:
    """Return the recipe of a graph that has rolled loops with these counts, if it may be replaced.

    Under a tape it may not, since the backward pass can't be timed.
    """
    context, short = spec.context, sorted(count for count in counts if count <= LONGEST)
    if not short or math.prod(short[-2:]) > _MOST_NESTED or settings.current.deterministic:
        return None
    if context.gradient or context.nested or context.replica or spec.runs_replicas:
        return None
    if spec.dynamic_shapes or spec.observed.xla:
        return None
    return Recipe(replace(spec, inputs=[], repeats=None), mode)


class Unrolling:
    """Runs a graph. `owner` is the call boundary, which is told of the second compile."""

    def __init__(self, run: Callable[..., Any], backend: Backend, how: Recipe, owner: Any) -> None:
        self.run, self._backend, self._how = run, backend, how
        self._owner = weakref.ref(owner)
        self._calls = 0
        self._times: dict[Callable[..., Any], list[float]] = {}
        self._notes = how.spec.observed.later_notes

    def __call__(self, *inputs: Any) -> Any:
        self._calls += 1
        # A new graph would start its random streams again.
        if self._calls == AFTER_CALLS and not self._how.spec.observed.draws():
            self._build(inputs)
        return self._timed(inputs) if self._times else self.run(*inputs)

    def _build(self, inputs: Sequence[Any]) -> None:
        spec = replace(self._how.spec, inputs=list(inputs), observed=Observed())
        owner: Any = self._owner()
        with history.announced(history.Miss(owner, [_WHY], False)), build_context.scope():
            modules.list_again(spec.body)
            mode, opening = build_context.mode(self._how.mode), build_context.opening(LONGEST)
            with contextlib.suppress(BuildError), mode, opening:
                self._times = {self._backend.build(spec): [], self.run: []}
                owner.compiles += 1

    def _timed(self, inputs: Sequence[Any]) -> Any:
        times = self._times
        run = min(times, key=lambda one: len(times[one]), default=self.run)
        start, tensors = perf_counter(), list[Any]()
        try:
            result = run(*inputs)
        except BuildError:  # its first run has shown a fault of the build, and has had no effect
            self._times = {}
            return self.run(*inputs)
        signature.flatten(result, tensors, arrays=False)
        for tensor in [one for one in tensors if signature.kind_of(one) == signature.TENSOR][:1]:
            self._backend.to_numpy(tensor)  # which waits for the graph
        times.get(run, []).append(perf_counter() - start)
        if times is self._times and times and min(map(len, times.values())) >= _TURNS:
            (unrolled, its), (_, own) = times.items()
            self._times, gain = {}, min(own) / min(its)
            self.run = unrolled if gain > _MARGIN else self.run
            outcome = f"is {gain:.1f} times faster" if gain > _MARGIN else "was no faster"
            self._notes.append(
                f"after {AFTER_CALLS:,} calls, a graph with its loops unrolled {outcome}"
            )
        return result
