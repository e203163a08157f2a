"""The decorator's side of the call boundary: it has the facts, the ladder and the original."""

from __future__ import annotations

import functools
import re
import traceback
import types
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from transpile import declared, devices, sources, verify, waits
from transpile.generate import Generated, generate, placed
from transpile.live import LiveFacts
from transpile.options import Options
from transpile.passes.analyse import effects
from transpile.passes.job import Job, Target
from transpile.passes.sites import Baked, Plan, Site, StaysEager
from transpile.precision import WITHOUT, Precision, outer_has_precision
from transpile.readers import Readers
from transpile.report import Definition, Report
from transpile.runtime import backends, building, callers, changes, determinism, settings, signature
from transpile.runtime.backends import Context
from transpile.runtime.boundary import Boundary, Entry, Misfit, disabled
from transpile.runtime.compiled import CheckFailed, Compiled
from transpile.runtime.errors import BuildError, FallbackWarning, Problem, TranspileError, summary
from transpile.runtime.groups import Groups
from transpile.runtime.guards import Slot, Watch
from transpile.runtime.patterns import EXACT, Pattern, Placeholder
from transpile.runtime.precision import Outcome
from transpile.stand_ins import Reuse
from transpile.variation import Choice, Variation, is_bucket
from transpile.warm import Warm


@dataclass
class Details:
    report: Report
    generated: Generated | None = None
    plan: Plan | None = None
    xla: bool = False
    choice: Choice | None = None
    warm: Warm | None = None


class Planner(Boundary):
    def __init__(self, function: types.FunctionType, options: Options) -> None:
        super().__init__(function)
        self.options, self.strict = options, options.strict
        self.precision = Precision(function, options)
        declared.check_names(options.shapes, self.names, function)
        self._variation = Variation(self.names)
        self._changed: set[Slot] = set()

    def eager(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function: Any = self.function
        if self.precision and not self._warned and not disabled():
            callers.warn(FallbackWarning(self.precision.eager_call()))
            self._warned.add(self.precision.eager_call())
        if "tensorflow" in backends.imported():
            function = backends.load("tensorflow").call_as_written(function)
        return function(*args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> Report:
        """Build the graph for these arguments, and don't run it."""
        return self.explain_values(self.bind(args, kwargs))

    def explain_values(self, values: list[Any]) -> Report:
        if disabled():
            return Report("", False, [], "TRANSPILE_DISABLE is set")
        entry, _ = self.find(values, ahead=True)
        if entry.compiled is not None:
            entry.compiled.prepared = None  # the arguments may change before they are passed again
        return self.report(entry)

    def report(self, entry: Entry) -> Report:
        code, generated = self.function.__code__, entry.details.generated
        warm = entry.details.warm
        return replace(
            entry.details.report,
            notes=entry.details.report.notes + (warm.notes() if warm else []),
            why=changes.say(entry.why),
            definition=Definition(
                self.function.__qualname__, code.co_filename, code.co_firstlineno
            ),
            origins=[sources.place(line) for line in generated.origins] if generated else [],
        )

    def make(
        self, values: list[Any], keys: list[Hashable], failed: tuple[Entry, BuildError] | None
    ) -> Entry:
        """Leave as much open as a graph can. Inside someone else's graph, that one decides."""
        contexts = {name: backends.load(name).context() for name in backends.imported()}
        if any(context.nested for context in contexts.values()):
            entry = self._make(values, keys, contexts, EXACT, (), failed)
            self.compiles += entry.compiled is not None
            return entry
        shapes = declared.shapes(self.options.shapes, self.names, values)
        choice = self._variation.choose(values, keys, shapes, self._changed)
        if failed is not None and isinstance(failed[1], Misfit):
            choice.static, failed = True, None
        if failed is not None and failed[0].details.choice is not None:
            choice = failed[0].details.choice
        while True:
            pattern = choice.pattern()
            try:
                entry = self._make(values, keys, contexts, pattern, choice.slots, failed)
                if entry.compiled is not None and pattern.is_dynamic and not choice.asked:
                    self._refuse_risk(entry)
                break
            except Baked as why:
                choice.narrow(pattern, why)
                failed = None
        entry.details.choice = choice
        if entry.compiled is not None:
            self._tell(entry, choice)
            self.compiles += 1
        return entry

    def _refuse_risk(self, entry: Entry) -> None:
        """Nobody asked for this graph, so it mustn't fail where eager code would not."""
        job = entry.details.generated.job
        rolled = [node for node, rung in job.outlined.items() if rung == "while"]
        if rolled and job.framework == "mindspore" and job.target.gradient:
            cause = "MindSpore may lack the gradient of a rolled loop over dynamic axes"
            raise Baked(rolled[0].lineno, cause)
        if job.may_misfit and not entry.harmless:
            raise Baked(job.may_misfit, "a loop may not fit every size, and a call can't run twice")

    def _tell(self, entry: Entry, choice: Choice) -> None:
        notes, why = entry.details.report.notes, choice.refusal
        notes += declared.describe(entry.pattern, self.names)
        if why is not None:
            cause = f"`{self.function.__name__}` compiles for each shape: {why.cause}"
            notes.append(cause)
            if choice.asked:
                fix = "keep the axis fixed, or leave its size to tensor operators"
                self.warn(Problem(*self._place(why.line), "F307", cause, fix))

    def note_stale(self, entries: Sequence[Entry]) -> None:
        self._changed = {slot for entry in entries for slot in entry.watch.changed_numbers()}

    def note_misfit(self, entry: Entry, error: Exception) -> None:
        if not entry.harmless:
            note = "The graph has dynamic axes. With `dynamic=False`, each shape gets its own."
            error.__notes__ = [*getattr(error, "__notes__", ()), note]
        entry.details.choice.failed(entry.pattern, entry.ran, summary(error))

    def wants_own_graph(self, values: list[Any], failed: tuple[Entry, BuildError] | None) -> bool:
        given = dict(zip(self.names, values))
        return super().wants_own_graph(values, failed) or is_bucket(self.options.shapes, given)

    def _make(
        self,
        values: list[Any],
        keys: list[Hashable],
        contexts: dict[str, Context],
        pattern: Pattern,
        slots: Collection[Slot],
        failed: tuple[Entry, BuildError] | None,
    ) -> Entry:
        """Raises `Baked` if less must be open."""
        entry = Entry(Watch(), [*signature.objects(values)], pattern=pattern)
        entry.watch.add([self.function, *values], baked=False)
        facts = LiveFacts(self.function, training=any(c.training for c in contexts.values()))
        facts.open_slots = slots
        options, opened = self.options, pattern.opened(values, keys)
        plan = Plan(options.strategy, options.constants, facts.directives, options.optimize)
        try:
            if failed is not None:
                plan = self._after_failure(*failed)
            arguments = {
                name: facts.describe(opened.get(position, value), argument=True)
                for position, (name, value) in enumerate(zip(self.names, values))
            }
            self._climb(entry, values, opened, arguments, facts, plan, contexts, failed is None)
        except StaysEager as error:
            if opened or slots:
                raise Baked(error.line, error.cause) from error
            entry.problem = self._problem(error)
            entry.details = Details(Report("", False, placed(error.sites), str(entry.problem)))
        except sources.NoSource as error:
            entry.problem = self._problem(StaysEager("F303", 0, error.cause, error.fix))
            entry.details = Details(Report("", False, [], str(entry.problem)))
        return entry

    def _after_failure(self, entry: Entry, error: BuildError) -> Plan:
        details = entry.details
        if not details.xla:
            _step_down(details.generated, details.plan, error)
        return details.plan

    def _place(self, line: int) -> tuple[str, int]:
        code = self.function.__code__
        return sources.place(line) if line else (code.co_filename, code.co_firstlineno)

    def _problem(self, error: StaysEager) -> Problem:
        file, line = self._place(error.line)
        cause = f"`{self.function.__name__}` runs eagerly: {error.cause}"
        cause += WITHOUT if self.precision else ""
        return Problem(
            file, line, error.code, cause, error.fix, passing="on its first call" in cause
        )

    def _framework(self, facts: LiveFacts, watch: Watch) -> str | None:
        if self.options.framework is not None:
            return backends.load(self.options.framework).NAME
        found = facts.frameworks or watch.frameworks
        return min(found) if len(found) == 1 else None

    def _climb(
        self,
        entry: Entry,
        values: list[Any],
        opened: dict[int, Any],
        arguments: dict[str, Any],
        facts: LiveFacts,
        plan: Plan,
        contexts: dict[str, Context],
        xla: bool,
    ) -> None:
        """Go down the ladder until a graph builds."""
        framework = self._framework(facts, entry.watch)
        relevant = [contexts[framework]] if framework in contexts else list(contexts.values())
        device = devices.chosen(self.options, framework)
        target = Target(
            self.options.framework,
            door="call",
            gradient=any(context.gradient for context in relevant),
            replays=not any(context.nested for context in relevant),
            device=device,
            costs=devices.tables(device),
            deterministic=settings.current.deterministic,
            casts=bool(self.precision),
            memory=self.options.memory,
        )
        warm = Warm(self.options, target)
        while True:
            reuse = Reuse(entry.watch, target.gradient, self.options)
            if not any(context.replica for context in relevant):
                reuse.attach(facts)
            generated = generate(self.function, arguments, facts, target, plan)
            job = generated.job
            entry.watch.open_slots = job.slots
            if job.slots and reuse.roots:  # only one of the blocks that are alike was analysed
                _refuse_slots_of_blocks(job.slots, reuse.roots)
            if job.small and not (self.options.strict or self.precision) and target.replays:
                sites = placed(job.sites.values())
                entry.details = Details(
                    Report("", False, sites, "it is too small to repay a graph")
                )
                return
            self.precision.check(job, entry.watch.wrappers)
            changes_weights = any(one.kind == effects.STATE for one in job.graph_effects)
            busy = target.gradient or job.differentiates or job.xla or changes_weights
            reuse.repeats.read_only = not busy and target.device == "cpu"
            build = functools.partial(warm.build, generated, reuse)
            try:
                outcome = self._build(entry, values, opened, generated, facts, xla, build)
                if not outcome:
                    continue
            except BuildError as error:
                _step_down(generated, plan, error)
                continue
            entry.watch.add([generated.function, *values, *reuse.roots], baked=True)
            sites = warm.sites(placed(reuse.sites(job.sites)))
            uses_xla = xla and job.xla and job.framework == "tensorflow" and not target.gradient
            report = Report(generated.source, True, sites, notes=["compiled with XLA"] * uses_xla)
            report.notes.extend(self.precision.notes(outcome))
            for problem in self.precision.problems(outcome):
                self.warn(problem)
            if any(context.replica for context in relevant):
                report.notes.extend(waits.notes(entry.compiled))
            entry.details = Details(report, generated, plan, uses_xla, warm=warm)
            entry.harmless = not job.graph_effects and not (
                target.gradient and job.framework == "mindspore"  # an error wipes its tape
            )
            return

    def _build(
        self,
        entry: Entry,
        values: list[Any],
        opened: dict[int, Any],
        generated: Generated,
        facts: LiveFacts,
        xla: bool,
        build: Callable[..., Any],
    ) -> Outcome | None:
        """None unless the plan stands."""
        job, backend = generated.job, backends.load(generated.job.framework)
        context = backend.context()
        readers = Readers(self.names, generated, facts.scope)
        fetch = readers.captured()
        captured = fetch(values)
        names = [*self.names, *(one.parameter for one in job.captured)]
        compiled = Compiled(
            backend,
            stacked=[names.index(name) for name in job.stacked],
            groups=Groups(
                job.layouts, {names.index(n): k for n, k in job.grouped.items()}, job.positioned
            ),
            held=self.options.constants == "parameter" and not (context.gradient or job.dynamic),
            written=[names.index(name) for name in job.written],
            records=job.records,
            distinct=job.differentiates and job.target.replays,
        )
        compiled.prologue = readers.prologue(backend)
        try:
            computed = compiled.prologue(values) if compiled.prologue else []
        except CheckFailed as error:
            raise Baked(
                0, f"its Python arithmetic fails ({summary(error.__cause__ or error)})"
            ) from error
        recipe = compiled.recipe(values + captured + computed, generated.function, context)
        tables = enumerate(job.prologue.results.values() if job.prologue else (), len(names))
        opened = opened | {
            k: Placeholder(t.shape or (), "", None) for k, t in tables if not t.settled
        }
        recipe.open_shapes = compiled.open_shapes(recipe, opened)
        recipe.xla, recipe.pure = xla and job.xla, not job.graph_effects
        recipe.records_as_tuples = True
        uncast = replace(recipe)
        outcome = self.precision.apply(recipe, job.framework, entry.watch.wrappers)
        with building.mode(building.STRICT):
            compiled.run = build(backend, recipe, uncast, outcome)
        if waits.rule_out(generated, job.plan, compiled.run):
            return None
        entry.compiled = compiled
        entry.fetch = fetch if captured else None
        return outcome

    def specialise(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        """The function for an outer MindSpore graph to parse. There is no second try in there."""
        if disabled():
            return self.function
        facts = LiveFacts(self.function, training=False)
        values = self.bind(args, kwargs)
        plan = Plan(self.options.strategy, "stack", facts.directives, self.options.optimize)
        watch = Watch()
        watch.add([self.function, *values], baked=False)
        Reuse(watch, True, self.options).attach(facts)
        target = devices.nested_target(self.options, "mindspore")
        target = replace(target, casts=outer_has_precision())
        self.warn(self.precision.in_outer_graph())
        try:
            arguments = {n: facts.describe(v, argument=True) for n, v in zip(self.names, values)}
            generated = generate(self.function, arguments, facts, target, plan)
        except StaysEager as error:
            problem = self._problem(error)
        except sources.NoSource as error:
            problem = self._problem(StaysEager("F303", 0, error.cause, error.fix))
        else:
            self.compiles += 1
            return generated.function
        cause = problem.cause.replace("runs eagerly", "enters the outer graph as written")
        self.warn(Problem(problem.file, problem.line, problem.code, cause, problem.fix))
        return self.function

    def first_run(self, entry: Entry, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        job: Job = entry.details.generated.job
        if not self.options.verify or not job.target.replays:
            return run()
        code = self.function.__code__
        place = code.co_filename, code.co_firstlineno
        if any(effect.kind == effects.RANDOM for effect in job.graph_effects):
            return verify.unchecked(run, place, entry.details.report)
        values = self.bind(args, kwargs)
        changing = [values[self.names.index(name)] for name in job.written]
        changing += entry.watch.variables if job.graph_effects else []
        eager = functools.partial(self.function, *args, **kwargs)
        backend, notes = backends.load(job.framework), entry.details.report.notes
        return verify.against_eager(
            run, eager, changing, backend, place, self.options.precision, notes
        )

    def explain_error(self, entry: Entry, error: Exception) -> None:
        if isinstance(error, TranspileError):
            return
        generated: Generated = entry.details.generated
        suspects = {effect.line for effect in generated.job.may_fail}
        # MindSpore's kernels name no line, so go by what can fail.
        guess = min(suspects) if len(suspects) == 1 else generated.job.function.lineno
        origins = _origins(generated, error) or [guess]
        file, line = sources.place(origins[-1])
        note = (
            f'  File "{file}", line {line}, in {self.function.__name__} (before it was transpiled)'
        )
        error.__notes__ = [*getattr(error, "__notes__", ()), note]


def _refuse_slots_of_blocks(slots: set[Slot], blocks: list[Any]) -> None:
    inside = Watch()
    inside.add(blocks, baked=False)
    if found := {slot for slot in slots if slot[1] in inside.names}:
        raise Baked(0, "a shared block may read it", found)


def _origins(generated: Generated, error: BaseException) -> list[int]:
    """The user's lines that an error passed through, outermost first."""
    path = generated.module.__file__ or ""
    lines = [f.lineno or 0 for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    lines += map(int, re.findall(re.escape(path) + r'(?::|", line )(\d+)', str(error)))
    found = [generated.origins[line - 1] for line in lines if 0 < line <= len(generated.origins)]
    return [line for line in found if line]


def _step_down(generated: Generated, plan: Plan, error: BuildError) -> None:
    """Rule out the rung that most likely failed. Raises `StaysEager` when there is none left."""
    job, cause = generated.job, error.__cause__ or error
    origins = _origins(generated, cause)
    determinism.check_failure(cause, *sources.place([job.function.lineno, *origins][-1]))
    suspects = [key for key in job.used if key in job.reused] or list(job.used)
    for line in reversed(origins):
        around = [key for key in job.used if line in job.spans[key]]
        if around:
            suspects = [min(around, key=lambda key: len(job.spans[key]))]
            break
    for key in suspects:
        failures = plan.failed.setdefault(key, {})
        failures[next((r for r in job.used[key] if r not in failures), "")] = summary(cause)
    if not suspects or any("" in plan.failed[key] for key in suspects):
        fix = "run it with TRANSPILE_DISABLE=1 to see whether eager code fails too"
        line = origins[-1] if origins else job.function.lineno
        stays = StaysEager("F302", line, f"its graph failed to build ({summary(cause)})", fix)
        stays.sites = [_kept(site) for site in job.sites.values()]
        raise stays


def _kept(site: Site) -> Site:
    if site.strategy == "kept":
        return site
    return Site(site.line, "F302", "kept", "the function runs eagerly", site.column, kind=site.kind)
