"""Go down the ladder for one call of a decorated function, until a graph builds."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from transpile import devices, waits
from transpile.generate import Generated, generate, placed
from transpile.live import LiveFacts
from transpile.passes.analyse import effects
from transpile.passes.job import Target
from transpile.passes.sites import Baked, Plan
from transpile.readers import Readers
from transpile.report import Report
from transpile.rungs import step_down
from transpile.runtime import backends, building, settings
from transpile.runtime.backends import Context
from transpile.runtime.boundary import Entry
from transpile.runtime.compiled import CheckFailed, Compiled
from transpile.runtime.errors import BuildError, summary
from transpile.runtime.groups import Groups
from transpile.runtime.guards import Slot, Watch
from transpile.runtime.patterns import Placeholder
from transpile.runtime.precision import Outcome
from transpile.stand_ins import Reuse
from transpile.variation import Choice
from transpile.warm import Warm

if TYPE_CHECKING:
    from transpile.planner import Planner


@dataclass
class Details:
    report: Report
    generated: Generated | None = None
    plan: Plan | None = None
    xla: bool = False
    choice: Choice | None = None
    warm: Warm | None = None


class Climb:
    """Fills in an entry. Raises `StaysEager` if nothing builds, and `Baked` if too much is open."""

    def __init__(
        self,
        planner: Planner,
        entry: Entry,
        values: list[Any],
        opened: dict[int, Any],
        slots: Collection[Slot],
        contexts: dict[str, Context],
    ) -> None:
        """`opened` has a stand-in for each argument in which the graph leaves something open."""
        self.planner, self.entry, self.values, self.opened = planner, entry, values, opened
        self.options, self.precision = planner.options, planner.precision
        training = any(context.training for context in contexts.values())
        self.facts = facts = LiveFacts(planner.function, training)
        facts.open_slots = slots
        self.arguments = {
            name: facts.describe(opened.get(position, value), argument=True)
            for position, (name, value) in enumerate(zip(planner.names, values))
        }
        framework = self._framework()
        relevant = [contexts[framework]] if framework in contexts else list(contexts.values())
        self.in_replica = any(context.replica for context in relevant)
        device = devices.chosen(self.options, framework)
        gradient = any(context.gradient for context in relevant)
        self.target = Target(
            self.options.framework,
            door="call",
            gradient=gradient,
            taped=gradient,
            replays=not any(context.nested for context in relevant),
            device=device,
            costs=devices.tables(device),
            deterministic=settings.current.deterministic,
            casts=bool(self.precision),
            memory=self.options.memory,
        )
        self.warm = Warm(self.options, self.target)
        self.xla = True

    def _framework(self) -> str | None:
        if self.options.framework is not None:
            return backends.load(self.options.framework).NAME
        found = self.facts.frameworks or self.entry.watch.frameworks
        return min(found) if len(found) == 1 else None

    def run(self, failed: tuple[Entry, BuildError] | None) -> None:
        """`failed` is an entry for this call whose graph failed to build as it first ran."""
        options = self.options
        plan = Plan(options.strategy, options.constants, self.facts.directives, options.optimize)
        if failed is not None:
            earlier: Any = failed[0].details
            plan, self.xla = earlier.plan, False
            if not earlier.xla:
                step_down(earlier.generated, plan, failed[1])
        while not self._attempt(plan):
            pass

    def _attempt(self, plan: Plan) -> bool:
        """Whether the entry is done. If not, the plan has changed."""
        entry, target = self.entry, self.target
        reuse = Reuse(entry.watch, target, self.options)
        if not self.in_replica:
            reuse.attach(self.facts)
        generated = generate(self.planner.function, self.arguments, self.facts, target, plan)
        job = generated.job
        entry.watch.imply(self.facts.implied, [self.planner.function, *self.values])
        entry.watch.open_slots = job.slots
        if job.slots and reuse.roots:  # only one of the blocks that are alike was analysed
            _refuse_slots_of_blocks(job.slots, reuse.roots)
        if job.small and not (self.options.strict or self.precision) and target.replays:
            sites = placed(job.sites.values())
            entry.details = Details(Report("", False, sites, "it is too small to repay a graph"))
            return True
        self.precision.check(job, entry.watch.wrappers)
        changes_weights = any(one.kind == effects.STATE for one in job.graph_effects)
        busy = target.gradient or job.differentiates or job.xla or changes_weights
        reuse.repeats.read_only = not busy and target.device == "cpu"
        try:
            outcome = self._build(generated, reuse)
        except BuildError as error:
            step_down(generated, plan, error)
            return False
        if outcome is not None:
            self._conclude(generated, reuse, outcome)
        return outcome is not None

    def _conclude(self, generated: Generated, reuse: Reuse, outcome: Outcome) -> None:
        entry, job, gradient = self.entry, generated.job, self.target.gradient
        entry.watch.add([generated.function, *self.values, *reuse.roots], baked=True)
        sites = self.warm.sites(placed(reuse.sites(job.sites)))
        uses_xla = self.xla and job.xla and job.framework == "tensorflow" and not gradient
        report = Report(generated.source, True, sites, notes=["compiled with XLA"] * uses_xla)
        report.notes.extend(self.precision.notes(outcome))
        for problem in self.precision.problems(outcome):
            self.planner.warn(problem)
        if self.in_replica:
            report.notes.extend(waits.notes(entry.compiled))
        entry.details = Details(report, generated, job.plan, uses_xla, warm=self.warm)
        wipes_tape = gradient and job.framework == "mindspore"  # as any error there does
        entry.harmless = not job.graph_effects and not wipes_tape

    def _build(self, generated: Generated, reuse: Reuse) -> Outcome | None:
        """None unless the plan stands."""
        job, backend = generated.job, backends.load(generated.job.framework)
        context, values = backend.context(), self.values
        readers = Readers(self.planner.names, generated, self.facts.scope)
        fetch = readers.captured()
        captured = fetch(values)
        names = [*self.planner.names, *(one.parameter for one in job.captured)]
        grouped = {names.index(name): layout for name, layout in job.grouped.items()}
        compiled = Compiled(
            backend,
            stacked=[names.index(name) for name in job.stacked],
            groups=Groups(job.layouts, grouped, job.positioned),
            held=self.options.constants == "parameter" and not (context.gradient or job.dynamic),
            written=[names.index(name) for name in job.written],
            records=job.records,
            distinct=job.differentiates and job.target.replays,
        )
        compiled.prologue = readers.prologue(backend)
        try:
            computed = compiled.prologue(values) if compiled.prologue else []
        except CheckFailed as error:
            cause = summary(error.__cause__ or error)
            raise Baked(0, f"its Python arithmetic fails ({cause})") from error
        recipe = compiled.recipe(values + captured + computed, generated.function, context)
        results = enumerate(job.prologue.results.values() if job.prologue else (), len(names))
        tables = {k: Placeholder(t.shape or (), "", None) for k, t in results if not t.settled}
        recipe.open_shapes = compiled.open_shapes(recipe, self.opened | tables)
        recipe.xla, recipe.pure = self.xla and job.xla, not job.graph_effects
        recipe.records_as_tuples = True
        uncast = replace(recipe)
        outcome = self.precision.apply(recipe, job.framework, self.entry.watch.wrappers)
        with building.mode(building.STRICT):
            compiled.run = self.warm.build(generated, reuse, backend, recipe, uncast, outcome)
        if waits.rule_out(generated, job.plan, compiled.run):
            return None
        self.entry.compiled = compiled
        self.entry.fetch = fetch if captured else None
        return outcome


def _refuse_slots_of_blocks(slots: set[Slot], blocks: list[Any]) -> None:
    inside = Watch()
    inside.add(blocks, baked=False)
    if found := {slot for slot in slots if slot[1] in inside.names}:
        raise Baked(0, "a shared block may read it", found)
