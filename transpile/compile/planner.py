"""The decorator's call boundary, which has a graph built whenever a call finds none."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from transpile.compile import declared, devices, verify
from transpile.compile.blame import origins_of
from transpile.compile.call import CallBuilder, Details
from transpile.compile.driver import Driver, place_of
from transpile.compile.dynamism import Choice, Variation, is_bucket
from transpile.compile.first_builds import FirstBuilds
from transpile.compile.generate import Generated, placed
from transpile.compile.precision import WITHOUT, Precision, outer_has_precision
from transpile.compile.request import Request
from transpile.frontend import sources
from transpile.frontend.live import LiveFacts
from transpile.options import Options
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import UNANALYSED, Cause
from transpile.passes.results import Transpiled
from transpile.passes.sites import NeedsStaticValue, Obstacle, Refusal
from transpile.report import Definition, Report
from transpile.runtime import backends
from transpile.runtime.backends import Context
from transpile.runtime.call.boundary import Boundary, Entry, Misfit, disabled
from transpile.runtime.diagnostics import callers
from transpile.runtime.errors import BuildError, FallbackWarning, Problem, TranspileError, summary
from transpile.runtime.objects import changes, signature
from transpile.runtime.objects.guards import Guards, Slot
from transpile.runtime.objects.patterns import EXACT, Pattern


class Planner(Boundary):
    is_step = False
    """Whether it is the step of a loop, and so repays a graph however small it is."""
    steps = False
    """Whether a loop whose state grows may be left to Python, around a graph of its step."""

    def __init__(
        self, function: types.FunctionType, options: Options, place: tuple[str, int] | None = None
    ) -> None:
        """`place` is where the user called `auto_graph`, if `function` is our own wrapper."""
        super().__init__(function)
        if place is not None:
            self.place, self.name = place, function.__qualname__
        self.first_builds = FirstBuilds()
        self.options, self.strict = options, options.strict
        self.precision = Precision(function, options)
        self.precision.place = self.place
        declared.check_names(options.shapes, self.names, function)
        self._variation = Variation(self.names)
        self._changed: set[Slot] = set()
        self.inlined: Collection[types.CodeType] = ()
        """The code that the function has copies of, without their effects."""

    def eager(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function: Any = self.function
        if self.options.input_signature is not None:
            named: Any = dict(zip(self.names, self.bind(args, kwargs)))
            call = inspect.BoundArguments(self.signature, named)
            args, kwargs = call.args, call.kwargs
        if self.precision and not self._warned and not disabled():
            callers.warn(FallbackWarning(self.precision.eager_call()))
            self._warned.add(self.precision.eager_call())
        if "tensorflow" in backends.imported():
            function = backends.load("tensorflow").call_as_written(function)
        return function(*args, **kwargs)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        values = super().bind(args, kwargs)
        specs = self.options.input_signature
        return values if specs is None else declared.converted(specs, self.names, values, self.name)

    def remark(self, problem: Problem) -> None:
        """Warn once of something that is no fallback."""
        if problem not in self._warned:
            self._warned.add(problem)
            callers.warn(UserWarning(str(problem)))

    def explain(self, *args: Any, **kwargs: Any) -> Report:
        """Build the graph for these arguments, and don't run it."""
        return self.explain_values(self.bind(args, kwargs))

    def explain_values(self, values: list[Any]) -> Report:
        if disabled():
            return Report("", False, [], "TRANSPILE_DISABLE is set")
        try:
            entry, _ = self.find(values, ahead=True)
        except RecursionError:
            return Report("", False, [], str(self.too_deep()))
        if entry.compiled is not None:
            entry.compiled.prepared = None  # the arguments may change before they are passed again
        return self.report(entry)

    def report(self, entry: Entry) -> Report:
        generated, cached = entry.details.generated, entry.details.cached
        later = entry.compiled.observed.later_notes if entry.compiled else []
        return replace(
            entry.details.report,
            notes=entry.details.report.notes + later + (cached.notes() if cached else []),
            why=changes.say(entry.why),
            definition=Definition(self.function.__qualname__, *self.place),
            origins=[sources.place(line) for line in generated.origins] if generated else [],
        )

    def make(
        self, values: list[Any], keys: list[Hashable], failed: tuple[Entry, BuildError] | None
    ) -> Entry:
        """Make the entry for a call, with as much dynamic as its graph allows.

        Inside someone else's graph, that one decides what is dynamic.
        """
        contexts = {name: backends.load(name).context() for name in backends.imported()}
        if any(context.nested for context in contexts.values()):
            entry = self._make(values, keys, contexts, EXACT, (), failed, False)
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
                entry = self._make(
                    values,
                    keys,
                    contexts,
                    pattern,
                    choice.slots,
                    failed,
                    choice.asked,
                    choice.family.loose,
                )
                if entry.compiled is not None and pattern.is_dynamic and not choice.asked:
                    self._refuse_risk(entry)
                break
            except NeedsStaticValue as why:
                choice.narrow(pattern, why)
                failed = None
        entry.details.choice = choice
        if entry.compiled is not None:
            self._tell(entry, choice)
            self.compiles += 1
        return entry

    def _refuse_risk(self, entry: Entry) -> None:
        """Raise `NeedsStaticValue` if a dynamic graph that nobody asked for may fail where eager
        code won't.
        """
        transpiled = entry.details.generated.transpiled
        rolled = [
            node for node, strategy in transpiled.choices.outlined.items() if strategy == "while"
        ]
        if rolled and transpiled.framework == "mindspore" and transpiled.target.gradient:
            cause = "MindSpore may lack the gradient of a rolled loop over dynamic axes"
            raise NeedsStaticValue(rolled[0].lineno, cause)
        if transpiled.choices.may_misfit and not entry.harmless:
            raise NeedsStaticValue(
                transpiled.choices.may_misfit,
                "a loop may not fit every size, and a call can't run twice",
            )

    def _tell(self, entry: Entry, choice: Choice) -> None:
        notes, why = entry.details.report.notes, choice.refusal
        notes += declared.describe(entry.pattern, self.names)
        if why is not None:
            cause = f"`{self.name}` compiles for each shape: {why.cause}"
            notes.append(cause)
            if choice.asked:
                fix = "keep the axis fixed, or leave its size to tensor operators"
                self.warn(Problem(*place_of(why.line, self.place), "F307", cause, fix))

    def note_stale(self, entries: Sequence[Entry]) -> None:
        self._changed = {slot for entry in entries for slot in entry.guards.changed_numbers()}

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
        declared_axes: bool,
        loose: Collection[Hashable] = (),
    ) -> Entry:
        """Make an entry for one pattern. Raises `NeedsStaticValue` if less must be dynamic."""
        entry = Entry(Guards(), [*signature.objects(values)], pattern=pattern)
        placeholders = pattern.placeholders(values, keys)
        try:
            builder = CallBuilder(self, entry, values, placeholders, slots, contexts, declared_axes)
            builder.allow(steps=self.steps, loose=frozenset(loose))
            builder.run(failed)
        except Refusal as error:
            passing = self.first_builds.allows(error.obstacle, values)
            certain = error.code == "F301" or error.obstacle is Obstacle.GROWTH
            if not passing and (certain or not (placeholders or slots)):
                self.refused(error, entry, values)
            if (placeholders or slots) and not passing:
                numbers = {self.names[position] for position, _ in pattern.numbers} | {*slots}
                blamed = numbers if declared_axes and error.spares_plain_jit else ()
                raise NeedsStaticValue(error.line, error.cause, blamed) from error
            entry.compiled, entry.problem = None, replace(self._problem(error), passing=passing)
            report = Report("", False, placed(error.sites), str(entry.problem))
            entry.details = Details(report, obstacle=error.obstacle)
        else:
            self.first_builds.note_graph(values)
            self.built(entry, values)
        return entry

    def refused(self, error: Refusal, entry: Entry, values: list[Any]) -> None:
        """Called when there can be no graph for a call, before it runs eagerly."""

    def built(self, entry: Entry, values: list[Any]) -> None:
        """Called when an entry has been made, before it is used."""

    def note_first_build(self, entry: Entry) -> None:
        self.first_builds.use(entry.details.obstacle, entry.values)

    def _problem(self, error: Refusal, outcome: str = "runs eagerly") -> Problem:
        cause = f"`{self.name}` {outcome}: {error.cause}" + WITHOUT * bool(self.precision)
        return Problem(*place_of(error.line, self.place), error.code, cause, error.fix)

    def specialise(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        """The function for an outer MindSpore graph to parse. There is no second try in there."""
        if disabled():
            return self.function
        facts, values = LiveFacts(self.function, training=False), self.bind(args, kwargs)
        target = devices.nested_target(self.options, "mindspore")
        taped = backends.load("mindspore").context().gradient
        target = replace(target, casts=outer_has_precision(), taped=taped)
        self.warn(self.precision.in_outer_graph())
        try:
            arguments = {n: facts.describe(v, argument=True) for n, v in zip(self.names, values)}
            request = Request(self.function, arguments, facts, target, self.options, values=values)
            attempt = Driver(request).compile()
        except Refusal as error:
            self.warn(self._problem(error, "enters the outer graph as written"))
            return self.function
        self.compiles += 1
        return attempt.generated.function

    def first_run(self, entry: Entry, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        transpiled: Transpiled = entry.details.generated.transpiled
        if not self.options.verify or not transpiled.target.replays:
            return run()
        place, report = self.place, entry.details.report
        if any(effect.kind == effects.RANDOM for effect in transpiled.survey.graph_effects):
            return verify.unchecked(run, place, report, *verify.RANDOM)
        if transpiled.survey.doubts or any(
            one.cause in (*UNANALYSED, Cause.OUTPUT) for one in transpiled.survey.graph_effects
        ):
            return verify.unchecked(run, place, report, *verify.UNANALYSED)
        values = self.bind(args, kwargs)
        changing = [values[self.names.index(name)] for name in transpiled.interface.written]
        changing += entry.guards.variables if transpiled.survey.graph_effects else []
        eager = functools.partial(self.function, *args, **kwargs)
        backend, notes = backends.load(transpiled.framework), entry.details.report.notes
        return verify.against_eager(
            run, eager, changing, backend, place, self.options.precision, notes
        )

    def explain_error(self, entry: Entry, error: Exception) -> None:
        if isinstance(error, TranspileError):
            return
        generated: Generated = entry.details.generated
        suspects = {effect.line for effect in generated.transpiled.survey.may_fail}
        # MindSpore's kernels name no line, so go by what can fail.
        guess = min(suspects) if len(suspects) == 1 else generated.transpiled.function.lineno
        origins = origins_of(generated, error) or [guess]
        file, line = place_of(origins[-1], self.place)
        note = f'  File "{file}", line {line}, in {self.name} (before it was transpiled)'
        error.__notes__ = [*getattr(error, "__notes__", ()), note]
