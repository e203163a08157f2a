"""The decorator's side of the call boundary: it has the facts, the ladder and the original."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from transpile import declared, devices, sources, verify
from transpile.climb import Climb, Details
from transpile.generate import Generated, generate, placed
from transpile.live import LiveFacts
from transpile.options import Options
from transpile.passes.analyse import effects
from transpile.passes.job import Job
from transpile.passes.sites import Baked, Plan, StaysEager
from transpile.precision import WITHOUT, Precision, outer_has_precision
from transpile.report import Definition, Report
from transpile.rungs import origins_of
from transpile.runtime import backends, callers, changes, signature
from transpile.runtime.backends import Context
from transpile.runtime.boundary import Boundary, Entry, Misfit, disabled
from transpile.runtime.errors import BuildError, FallbackWarning, Problem, TranspileError, summary
from transpile.runtime.guards import Slot, Watch
from transpile.runtime.patterns import EXACT, Pattern
from transpile.stand_ins import Reuse
from transpile.variation import Choice, Variation, is_bucket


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
        opened = pattern.opened(values, keys)
        try:
            Climb(self, entry, values, opened, slots, contexts).run(failed)
        except StaysEager as error:
            if opened or slots:
                raise Baked(error.line, error.cause) from error
            entry.problem = self._problem(error)
            entry.details = Details(Report("", False, placed(error.sites), str(entry.problem)))
        except sources.NoSource as error:
            entry.problem = self._problem(StaysEager("F303", 0, error.cause, error.fix))
            entry.details = Details(Report("", False, [], str(entry.problem)))
        return entry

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

    def specialise(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        """The function for an outer MindSpore graph to parse. There is no second try in there."""
        if disabled():
            return self.function
        facts = LiveFacts(self.function, training=False)
        values = self.bind(args, kwargs)
        plan = Plan(self.options.strategy, "stack", facts.directives, self.options.optimize)
        watch = Watch()
        watch.add([self.function, *values], baked=False)
        target = devices.nested_target(self.options, "mindspore")
        taped = backends.load("mindspore").context().gradient
        target = replace(target, casts=outer_has_precision(), taped=taped)
        Reuse(watch, target, self.options).attach(facts)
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
        origins = origins_of(generated, error) or [guess]
        file, line = sources.place(origins[-1])
        note = (
            f'  File "{file}", line {line}, in {self.function.__name__} (before it was transpiled)'
        )
        error.__notes__ = [*getattr(error, "__notes__", ()), note]
