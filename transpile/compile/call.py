"""Build the graph for one call of a decorated function, behind the call boundary."""

from __future__ import annotations

import functools
import inspect
import math
import types
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from transpile.compile import devices, graph_specs, guarding, replica_sync
from transpile.compile.cached_build import CachedBuild
from transpile.compile.driver import Attempt, Driver, place_of
from transpile.compile.dynamism import Choice
from transpile.compile.first_builds import FirstBuilds
from transpile.compile.generate import Generated
from transpile.compile.precision import Precision
from transpile.compile.readers import Readers
from transpile.compile.request import Request
from transpile.frontend.live import LiveFacts
from transpile.options import Options
from transpile.passes.analyse import arrays, effects
from transpile.passes.analyse.causes import Cause
from transpile.passes.sites import NeedsStaticValue, Obstacle, Refusal
from transpile.passes.target import Target
from transpile.report import Report
from transpile.runtime import backends, build_context, settings
from transpile.runtime.backends import Context
from transpile.runtime.call import rebuilding
from transpile.runtime.call.boundary import Entry
from transpile.runtime.call.compiled import CheckFailed, Compiled
from transpile.runtime.errors import BuildError, Problem, summary
from transpile.runtime.objects.guards import Guards, Slot
from transpile.runtime.objects.patterns import Placeholder
from transpile.runtime.precision import Outcome

_OPAQUE = (Cause.UNKNOWN, Cause.REPLICAS)


@dataclass
class Details:
    report: Report
    generated: Generated | None = None
    driver: Driver | None = None
    """The driver, which goes on if the graph fails to build only as it first runs."""
    choice: Choice | None = None
    cached: CachedBuild | None = None
    obstacle: Obstacle | None = None
    """Why there is no graph."""


class Decorated(Protocol):
    """What a build needs to know of the decorated function. `Planner` is the one that has it."""

    function: Any
    name: str
    names: list[str]
    place: tuple[str, int]
    signature: inspect.Signature
    options: Options
    precision: Precision
    first_builds: FirstBuilds
    is_step: bool
    inlined: Collection[types.CodeType]

    def remark(self, problem: Problem) -> None: ...
    def warn(self, problem: Problem | None, refuse: bool = True) -> None: ...


class CallBuilder:
    """Builds the graph of one entry.

    It raises `Refusal` if nothing builds, and `NeedsStaticValue` if too much was to be dynamic.
    """

    def __init__(
        self,
        planner: Decorated,
        entry: Entry,
        values: list[Any],
        placeholders: dict[int, Any],
        slots: Collection[Slot],
        contexts: dict[str, Context],
        declared_axes: bool,
    ) -> None:
        """Prepare a build. `placeholders` replaces each argument that has something dynamic."""
        self.planner, self.entry, self.values, self.placeholders = (
            planner,
            entry,
            values,
            placeholders,
        )
        self.options, self.precision = planner.options, planner.precision
        training = any(context.training for context in contexts.values())
        self.facts = facts = LiveFacts(planner.function, training)
        facts.dynamic_slots, facts.trusts_unbuilt = slots, planner.first_builds.has_run(values)
        facts.deferred.update(planner.inlined)
        arguments = {
            name: facts.describe(placeholders.get(position, value), argument=True)
            for position, (name, value) in enumerate(zip(planner.names, values))
        }
        pattern = entry.pattern
        exact = not (slots or pattern.numbers or pattern.lengths) and (
            declared_axes or not placeholders
        )
        self.request = Request(
            planner.function,
            arguments,
            facts,
            Target(None, "call"),
            self.options,
            entry.guards,
            values,
        )
        guarding.guard(self.request)
        framework = self._framework()
        relevant = [contexts[framework]] if framework in contexts else list(contexts.values())
        self.switched_off = bool(relevant) and all(context.switched_off for context in relevant)
        self.in_replica = any(context.replica for context in relevant)
        device = devices.chosen(self.options, framework)
        gradient = any(context.gradient for context in relevant)
        self.target = self.request.target = Target(
            self.options.framework,
            front_end="call",
            gradient=gradient,
            taped=gradient,
            replays=not any(context.nested for context in relevant),
            declared_axes=declared_axes,
            device=device,
            costs=devices.tables(device),
            deterministic=settings.current.deterministic,
            casts=bool(self.precision),
            memory=self.options.memory,
        )
        self.request.plain_jit = exact
        lowers = framework is not None and backends.load(framework).LOWERS
        self.request.lowers = lowers and self.target.replays and not self.precision
        self.cached, self.outcome = CachedBuild(self.options, self.target), Outcome()

    def allow(self, steps: bool, loose: frozenset[Hashable]) -> None:
        """Set the fields of `Target` that have these names."""
        steps &= self.target.replays
        self.target = self.request.target = replace(self.target, steps=steps, loose=loose)

    def _framework(self) -> str | None:
        if self.options.framework is not None:
            return backends.load(self.options.framework).NAME
        found = self.facts.frameworks or self.entry.guards.frameworks
        if len(found) == 1:
            self.facts.usual_framework = min(found)
        return min(found) if len(found) == 1 else None

    def run(self, failed: tuple[Entry, BuildError] | None) -> None:
        """Build the graph.

        `failed` is an entry for this call whose graph failed to build as it first ran.
        """
        if self.switched_off:
            self.entry.details = Details(Report("", False, [], "the framework's jit is turned off"))
            return
        driver = Driver(self.request, self.options.jit_compile is None, self.options.constants)
        if failed is not None:
            driver.resume(failed[0].details.driver)
        attempt = driver.compile(self._build, failed and failed[1])
        if self._is_too_small(attempt):
            reason = "it is too small to repay a graph"
            self.entry.details = Details(Report("", False, attempt.sites(), reason))
        else:
            self._conclude(driver, attempt)

    def _is_too_small(self, attempt: Attempt) -> bool:
        asked = self.options.strict or self.precision or self.options.jit_compile
        asked = asked or self.planner.is_step
        return attempt.transpiled.survey.small and not asked and self.target.replays

    def _build(self, attempt: Attempt) -> bool:
        transpiled, reuse, target, guards = (
            attempt.transpiled,
            attempt.reuse,
            self.target,
            self.entry.guards,
        )
        self.entry.compiled, guards.dynamic_slots = None, transpiled.interface.slots
        if (
            transpiled.interface.slots and reuse.roots
        ):  # only one of the blocks that are alike was analysed
            _refuse_slots_of_blocks(transpiled.interface.slots, reuse.roots, guards.alike())
        if self._is_too_small(attempt):
            return True
        self.precision.check(transpiled, guards.wrappers)
        changes_weights = any(one.kind == effects.STATE for one in transpiled.survey.graph_effects)
        xla = transpiled.survey.xla or self.options.jit_compile
        busy = target.gradient or transpiled.survey.differentiates or xla or changes_weights
        reuse.repeats.read_only = not busy and target.device == "cpu"
        self._warn_of_copies(transpiled.framework)
        compiled, fetch = self._compile(attempt)
        if replica_sync.rule_out(attempt.generated, transpiled.plan, compiled.run):
            return False
        self._compiled, self._fetch = compiled, fetch
        return True

    def _warn_of_copies(self, framework: str) -> None:
        for name in backends.load(framework).copying_methods(self.facts.live_names):
            cause = (
                f"on this device eager code's `{name}` gives a new tensor, and so does the graph"
            )
            fix = f"to update a tensor, use `x.copy_(x.{name[:-1]}(...))`"
            self.planner.remark(Problem(*self.planner.place, "", cause, fix))

    def _compile(self, attempt: Attempt) -> tuple[Compiled, Any]:
        """The graph, and the function that fetches its captured tensors, if it has any."""
        transpiled, generated, planner = attempt.transpiled, attempt.generated, self.planner
        backend, values = backends.load(transpiled.framework), self.values
        context = backend.context()
        readers = Readers(planner.names, generated, self.facts.scope)
        fetch = readers.captured()
        captured = fetch(values)
        names = graph_specs.parameters(transpiled, planner.names)
        inquires = transpiled.survey.differentiates or attempt.monitored
        compiled = Compiled(
            backend,
            stacked=[names.index(name) for name in transpiled.interface.stacked],
            groups=graph_specs.groups(transpiled, names),
            held=self.options.constants == "parameter"
            and not (context.gradient or transpiled.dynamic),
            written=[names.index(name) for name in transpiled.interface.written],
            records=transpiled.interface.records,
            distinct=inquires and transpiled.framework == "tensorflow",
        )
        compiled.returns_arguments = transpiled.interface.returns_arguments
        compiled.prologue = readers.prologue(backend)
        try:
            computed = compiled.prologue(values) if compiled.prologue else []
        except CheckFailed as error:
            cause = summary(error.__cause__ or error)
            raise NeedsStaticValue(0, f"its Python arithmetic fails ({cause})") from error
        if compiled.hides_twins(values + captured):
            cause = "it takes a gradient, and one tensor is both in a list and passed again"
            raise Refusal("F304", 0, cause, "pass `tf.identity` of it", Obstacle.REWRITE)
        spec = compiled.spec(values + captured + computed, generated.function, context)
        results = enumerate(
            transpiled.interface.prologue.results.values() if transpiled.interface.prologue else (),
            len(names),
        )
        tables = {k: Placeholder(t.shape or (), "", None) for k, t in results if not t.settled}
        spec.dynamic_shapes = compiled.dynamic_shapes(spec, self.placeholders | tables)
        graph_specs.complete(spec, attempt, self.request, planner.signature)
        compiled.updates, uncast = not spec.pure, replace(spec)
        self.outcome = self.precision.apply(spec, transpiled.framework, self.entry.guards.wrappers)
        with build_context.mode(build_context.STRICT), build_context.opening() as rolled:
            compiled.run = self.cached.build(attempt, backend, spec, uncast, self.outcome)
        chosen = (
            self.options.strategy or self.options.optimize != "balanced" or self.facts.directives
        )
        if not (chosen or self.precision or attempt.monitored):
            inlining = self._inlining(attempt, any(n <= rebuilding.LONGEST for n in rolled))
            compiled.recipe = rebuilding.recipe(spec, build_context.STRICT, rolled, inlining)
        return compiled, fetch if captured else None

    def _inlining(self, attempt: Attempt, unrolls: bool) -> rebuilding.Inlining | None:
        if not (self.cached.calls or (attempt.reuse.made and unrolls)):
            return None
        body = functools.partial(attempt.reuse.inlined, self.facts, attempt.generated.function)
        weights = {id(one) for one in self.entry.guards.variables}
        return rebuilding.Inlining(body, len(weights))

    def _conclude(self, driver: Driver, attempt: Attempt) -> None:
        entry, transpiled, gradient = self.entry, attempt.transpiled, self.target.gradient
        generated, skipped = attempt.generated, attempt.skipped
        entry.compiled, entry.fetch = self._compiled, self._fetch
        if not skipped and not any(one.cause in _OPAQUE for one in transpiled.survey.graph_effects):
            entry.guards.is_read = functools.partial(_is_read, transpiled.survey.large_reads)
        entry.guards.add([generated.function, *self.values, *attempt.reuse.roots], baked=True)
        survey = transpiled.survey
        if not (gradient or survey.differentiates or survey.graph_effects or survey.doubts):
            entry.guards.drop("requires_grad")  # MindSpore takes microseconds to tell each weight's
        attempt.xla &= attempt.observed.xla
        report = Report(
            generated.source, True, self.cached.sites(attempt.sites()), notes=attempt.notes()
        )
        report.notes.extend(dict.fromkeys(attempt.observed.notes))
        report.notes.extend(["compiled with XLA"] * attempt.observed.xla)
        report.notes.extend(self.precision.notes(self.outcome))
        for problem in self.precision.problems(self.outcome):
            self.planner.warn(problem)
        if skipped is not None and skipped.obstacle is Obstacle.FAULT:
            cause = f"`{self.planner.name}` is compiled as written: {skipped.cause}"
            place = place_of(skipped.line, self.planner.place)
            self.planner.warn(Problem(*place, skipped.code, cause, skipped.fix), refuse=False)
        if self.in_replica:
            report.notes.extend(replica_sync.notes(entry.compiled))
        entry.details = Details(report, generated, driver, cached=self.cached)
        wipes_tape = gradient and transpiled.framework == "mindspore"  # as any error there does
        acts = (
            transpiled.survey.graph_effects or transpiled.survey.doubts or attempt.observed.effects
        )
        entry.harmless = not (acts or wipes_tape)


def _is_read(large_reads: set[Any], shape: Any) -> bool:
    return math.prod(shape) < arrays.LARGE or tuple(shape) in large_reads


def _refuse_slots_of_blocks(slots: set[Slot], blocks: list[Any], inside: Guards) -> None:
    inside.add(blocks, baked=False)
    if found := {slot for slot in slots if slot[1] in inside.names}:
        raise NeedsStaticValue(0, "a shared block may read it", found)
