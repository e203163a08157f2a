"""Build a graph again, unrolled and inlined, once it has been called often enough to repay that.

A rolled loop or a shared block compiles at once, and each of its turns costs a little. When that
has added up to about the time of a second build, one is made. The two graphs then take turns, and
the faster one stays.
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
from transpile.runtime.errors import BuildError, EffectSeen
from transpile.runtime.objects import signature
from transpile.runtime.objects.changes import Change

AFTER_CALLS = 1000
"""A loop's cost a call and the time to unroll it both grow with its length, so this fits any."""
LONGEST = 64
"""A longer loop is about as fast rolled, and unrolled would take much memory to compile."""
_MOST_NESTED = 1024
"""The most iterations that the two longest loops would have, were one inside the other."""
_LOST_SHARE = 0.15
"""About how much of a step goes to the calls of shared blocks, and to the fusion that they bar."""
_BUILD_S = {False: 0.005, True: 0.015}
"""About how long an inlined build takes for each weight, without a gradient and with one.

An optimizer's state counts as weights.
"""
_SAMPLED, _SOONEST = range(5, 8), 200
_TURNS, _MARGIN = 6, 1.05


@dataclass
class Inlining:
    """What a graph that calls shared blocks needs, to be built without those calls."""

    body: Callable[[], Callable[..., Any]]
    """Makes the body anew."""
    weights: int


@dataclass
class Recipe:
    """How to build a graph again."""

    spec: GraphSpec
    mode: str
    unrolls: bool
    inlining: Inlining | None

    @property
    def change(self) -> str:
        parts = ["loops unrolled"] * self.unrolls + ["blocks inlined"] * bool(self.inlining)
        return "its " + " and its ".join(parts)


def recipe(
    spec: GraphSpec, mode: str, counts: Sequence[int], inlining: Inlining | None = None
) -> Recipe | None:
    """Return the recipe of a graph that has rolled loops with these counts, if it may be replaced.

    Under a tape it may not, since the backward pass can't be timed.
    """
    context, short = spec.context, sorted(count for count in counts if count <= LONGEST)
    unrolls = bool(short) and math.prod(short[-2:]) <= _MOST_NESTED
    if not (unrolls or inlining) or settings.current.deterministic:
        return None
    if context.gradient or context.nested or context.replica or spec.runs_replicas:
        return None
    if spec.dynamic_shapes or spec.observed.xla:
        return None
    return Recipe(replace(spec, inputs=[]), mode, unrolls, inlining)


class Rebuilding:
    """Runs a graph. `owner` is the call boundary, which is told of the second compile."""

    def __init__(self, run: Callable[..., Any], backend: Backend, how: Recipe, owner: Any) -> None:
        self.run, self._backend, self._how = run, backend, how
        self._owner = weakref.ref(owner)
        self.calls = 0
        self.due = AFTER_CALLS if how.unrolls else 0
        """The call at which the second graph is built. 0 until a step has been timed."""
        self._step = math.inf
        self._times: dict[Callable[..., Any], list[float]] = {}
        self._notes = how.spec.observed.later_notes

    def __call__(self, *inputs: Any) -> Any:
        self.calls += 1
        if self.calls in _SAMPLED and not self.due:
            return self._sampled(inputs)
        # Which numbers a seed gives must not depend on which graph is the faster.
        if self.calls == self.due and not self._how.spec.observed.seeded():
            self._build(inputs)
        return self._in_turns(inputs) if self._times else self.run(*inputs)

    def _sampled(self, inputs: Sequence[Any]) -> Any:
        result, seconds = self._timed(self.run, inputs)
        self._step = min(self._step, seconds)
        if self.calls >= _SAMPLED[-1] and (inlining := self._how.inlining):
            build_s = inlining.weights * _BUILD_S[self._how.spec.differentiated]
            self.due = max(_SOONEST, math.ceil(build_s / (_LOST_SHARE * self._step)))
        return result

    def _build(self, inputs: Sequence[Any]) -> None:
        how, owner = self._how, self._owner()
        spec = replace(how.spec, inputs=list(inputs), observed=Observed(), inlined=True)
        why = Change(f"it has been called often enough to repay a graph with {how.change}")
        with history.announced(history.Miss(owner, [why], False)), build_context.scope():
            mode, opening = (
                build_context.mode(how.mode),
                build_context.opening(LONGEST * how.unrolls),
            )
            with contextlib.suppress(BuildError, EffectSeen), mode, opening:
                spec.body = how.inlining.body() if how.inlining else spec.body
                modules.list_again(spec.body)
                self._times = {self._backend.build(spec): [], self.run: []}
                owner.compiles += 1  # type: ignore[union-attr]

    def _timed(self, run: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Any, float]:
        start, tensors = perf_counter(), list[Any]()
        signature.flatten(result := run(*inputs), tensors, arrays=False)
        for tensor in [one for one in tensors if signature.kind_of(one) == signature.TENSOR][:1]:
            self._backend.to_numpy(tensor)  # which waits for the graph
        return result, perf_counter() - start

    def _in_turns(self, inputs: Sequence[Any]) -> Any:
        times = self._times
        run = min(times, key=lambda one: len(times[one]), default=self.run)
        try:
            result, seconds = self._timed(run, inputs)
        except BuildError:  # its first run has shown a fault of the build, and has had no effect
            self._times = {}
            return self.run(*inputs)
        times.get(run, []).append(seconds)
        if times is self._times and times and min(map(len, times.values())) >= _TURNS:
            (second, its), (_, own) = times.items()
            self._times, gain = {}, min(own) / min(its)
            self.run = second if gain > _MARGIN else self.run
            outcome = f"is {gain:.2g} times faster" if gain > _MARGIN else "was no faster"
            self._notes.append(
                f"after {self.due:,} calls, a graph with {self._how.change} {outcome}"
            )
        return result
