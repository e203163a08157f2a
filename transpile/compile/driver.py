"""The one way from a function to a graph, and the one order in which it falls back.

1. The rewritten function, under XLA if that is safe.
2. The same without XLA, without lowered layers if one of those failed, or with AutoGraph if the
   trace met a tensor's branch in a callee.
3. The same with the site that failed on its next strategy, until it is kept as written.
4. The function as written, as plain jit compiles it, unless that would be silently wrong.
5. A `Refusal`. The caller runs the function eagerly, or says why it can't.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from transpile.compile import blame, guarding, monitoring, trace_feedback
from transpile.compile.block_sharing import BlockSharing
from transpile.compile.generate import Generated, as_written, generate, placed
from transpile.compile.request import Request
from transpile.frontend import sources
from transpile.frontend.live import LiveFacts
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import is_dynamic
from transpile.passes.results import Transpiled
from transpile.passes.sites import Key, Obstacle, Plan, Refusal, Site
from transpile.runtime import build_context
from transpile.runtime.backends import LOWERED, Observed
from transpile.runtime.errors import BuildError, EffectSeen, NeedsAutoGraph, summary


@dataclass
class Attempt:
    """The code to build a graph of."""

    generated: Generated
    reuse: BlockSharing
    xla: bool
    autograph: bool
    monitored: bool = False
    """Whether its build is watched for Python effects."""
    skipped: Refusal | None = None
    """Why the function is compiled as written, if it is."""
    observed: Observed = field(default_factory=Observed)
    lowers: bool = False
    """Whether layers may be lowered to operators, by tracing them."""

    @property
    def transpiled(self) -> Transpiled:
        return self.generated.transpiled

    def sites(self) -> list[Site]:
        if self.skipped:
            return placed(self.skipped.sites)
        made = self.generated, *self.reuse.rewritten
        conceded = blame.conceded_sites(made, self.observed.conceded)
        return placed(self.reuse.sites(self.transpiled.choices.sites | conceded))

    def notes(self) -> list[str]:
        said = (
            [f"compiled as written, without rewrites: {self.skipped.cause}"] if self.skipped else []
        )
        return said + ["converted by AutoGraph"] * self.autograph


Build = Callable[[Attempt], bool]
"""Builds the graph, or raises `BuildError`. Gives False if it has changed the plan instead."""


class Driver:
    """Tries one attempt after another.

    It keeps its place in the fallback order, so that it can go on if a graph fails as it first
    runs.
    """

    attempt: Attempt

    def __init__(self, request: Request, xla: bool = True, constants: str = "stack") -> None:
        self.request, self.xla, self.autograph = request, xla, False
        self.lowers = request.lowers
        options = request.options
        self.plan = Plan(options.strategy, constants, request.facts.directives, options.optimize)
        self._skipped: Refusal | None = None
        self._before_guess: tuple[str, bool, list[Key]] | None = None
        """The error that was put down to sharing, and what was given up for it."""
        self._acquitted = False

    def resume(self, earlier: Driver) -> None:
        """Take the place of a driver for the same call, whose graph has failed."""
        self.plan, self.xla, self.autograph = earlier.plan, earlier.xla, earlier.autograph
        self.lowers, self._acquitted = earlier.lowers, earlier._acquitted
        self._before_guess = earlier._before_guess
        self.attempt, self._skipped = earlier.attempt, earlier._skipped

    def compile(self, build: Build | None = None, failure: BuildError | None = None) -> Attempt:
        """The first attempt that builds. `failure` is that of the one that was given last.

        Without `build`, the code is for someone else to build, and there is no second try.
        """
        guarding.guard(self.request)
        while True:
            build_context.check_interrupt()
            try:
                if failure is not None:
                    self._step_down(failure)
                failure, self.attempt = None, self._generate()
                if build is None or self._build(build):
                    return self.attempt
            except BuildError as error:
                failure = error
            except Refusal as refusal:
                failure = None
                self._skip_rewrites(refusal)

    def _generate(self) -> Attempt:
        request, facts = self.request, self.request.facts
        reuse = request.outer or BlockSharing(
            request.guards, request.target, request.options, rewrite_inner
        )
        facts.shared_calls, lowers = None, self.lowers and self._skipped is None
        facts.flows = {}  # what the last attempt has taught may change them
        if request.outer is None:
            reuse.repeats.lowers = lowers
            reuse.traces = lowers and not any(map(is_dynamic, request.arguments.values()))
        if self._skipped is None and request.shares:
            reuse.attach(facts)
        make = generate if self._skipped is None else as_written
        generated = make(request.function, request.arguments, facts, request.target, self.plan)
        transpiled = generated.transpiled
        if transpiled.framework == "tensorflow" and (
            self._skipped or effects.CONVERT in transpiled.survey.traits
        ):
            self.autograph = transpiled.survey.suits_autograph
        return Attempt(
            generated,
            reuse,
            self.xla and transpiled.survey.xla,
            self.autograph,
            skipped=self._skipped,
            lowers=lowers,
        )

    def _build(self, build: Build) -> bool:
        attempt = self.attempt
        monitor = monitoring.monitor(self.request, attempt.generated, self._skipped)
        attempt.monitored = monitor is not None
        try:
            with monitor or contextlib.nullcontext():
                built = build(attempt)
        except EffectSeen as seen:
            raise monitoring.refusal_for(seen, attempt.generated) from None
        except BuildError:
            if attempt.observed.unknown_sizes and self._learns():
                return False
            raise
        return not self._learns() and built

    def _learns(self) -> bool:
        return trace_feedback.learn(
            self.request.facts, self.attempt.generated, self.attempt.observed
        )

    def _step_down(self, error: BuildError) -> None:
        attempt, lowered = self.attempt, self.attempt.observed.lowered
        if attempt.xla and error.late:
            self.xla = False
        elif lowered and (
            f"transpiled_{LOWERED}" in str(error.__cause__) or not attempt.transpiled.choices.used
        ):
            self.lowers = False
        elif self._skipped is not None:
            raise blame.refusal_for(attempt.generated, error)
        elif (
            isinstance(error, NeedsAutoGraph)
            and not self.autograph
            and attempt.transpiled.survey.suits_autograph
        ):
            self.autograph = True
        elif site := blame.site_of(attempt.generated, error):
            blame.step_down(attempt.generated, self.plan, error, [site])
        else:
            self._guess(error)

    def _guess(self, error: BuildError) -> None:
        """Step down for an error that names no site. What it then outlives is taken back.

        The first guess is all that is shared or lowered, and the next one the other sites.
        """
        said, choices = summary(error.__cause__ or error), self.attempt.transpiled.choices
        reused = [key for key in choices.used if key in choices.reused]
        others = [key for key in choices.used if key not in choices.reused]
        if self._before_guess is not None and self._before_guess[0] == said and others:
            _, self.lowers, shared = self._before_guess
            self.plan.failed = {k: v for k, v in self.plan.failed.items() if k not in shared}
            self._before_guess, self._acquitted = None, True
        elif (reused or self.attempt.observed.lowered) and not (self._acquitted and others):
            self._before_guess = None if self._acquitted else (said, self.lowers, reused)
            self.lowers, others = False, reused
            if not reused:
                return
        blame.step_down(self.attempt.generated, self.plan, error, others)

    def _skip_rewrites(self, refusal: Refusal) -> None:
        """Go on with the function as written, or raise the reason that tells the user most."""
        first = self._skipped
        if first is None and refusal.spares_plain_jit and self.request.plain_jit:
            self._skipped, self.autograph = refusal, False
            return
        if first is None:
            raise refusal
        refusal.sites = first.sites
        if refusal.code == "F301" or refusal.obstacle is Obstacle.GROWTH:
            raise refusal
        if first.code == "F302" or refusal.code != "F302":
            raise first
        failed = f"; as written, its graph fails to build ({summary(refusal.__cause__ or refusal)})"
        first.cause += failed * (first.code == "F301")
        raise first


def rewrite_inner(
    outer: BlockSharing, function: Any, arguments: Any, inside: bool
) -> Attempt | Refusal:
    """Rewrite a block's method for a graph of ours. `inside` says that the block is shared."""
    facts = LiveFacts(function, outer.is_training())
    try:
        kinds = {name: facts.describe(one, argument=True) for name, one in arguments.items()}
        target = replace(outer.inner_target(facts), taped=outer.repeats.taped)
        request = Request(
            function,
            kinds,
            facts,
            target,
            outer.options,
            shares=not inside,
            outer=outer,
            plain_jit=False,
        )
        return Driver(request).compile()
    except Refusal as refusal:
        return refusal


def place_of(line: int, default: tuple[str, int]) -> tuple[str, int]:
    """The user's file and line for a line of a tree. One in our own code gives the default."""
    file, number = sources.place(line) if line else default
    return default if not file or sources.is_ours(file) else (file, number)
