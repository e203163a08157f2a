"""The decorator's side of the call boundary: it has the facts, the ladder and the original."""

from __future__ import annotations

import functools
import re
import traceback
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

from transpile import sources, verify, waits
from transpile.generate import Generated, generate, placed
from transpile.live import LiveFacts
from transpile.options import Options
from transpile.passes.analyse import effects
from transpile.passes.job import Job, Target
from transpile.passes.sites import Plan, Site, StaysEager
from transpile.report import Definition, Report
from transpile.runtime import backends, building, changes, settings, signature
from transpile.runtime.backends import Context
from transpile.runtime.boundary import Boundary, Entry, disabled
from transpile.runtime.compiled import Compiled
from transpile.runtime.errors import BuildError, Problem, TranspileError, summary
from transpile.runtime.groups import Groups
from transpile.runtime.guards import Watch
from transpile.stand_ins import Reuse


@dataclass
class Details:
    report: Report
    generated: Generated | None = None
    plan: Plan | None = None
    xla: bool = False


class Planner(Boundary):
    def __init__(self, function: types.FunctionType, options: Options) -> None:
        super().__init__(function)
        self.options, self.strict = options, options.strict

    def eager(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function: Any = self.function
        if "tensorflow" in backends.imported():
            function = backends.load("tensorflow").call_as_written(function)
        return function(*args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> Report:
        """Build the graph for these arguments, and don't run it."""
        if disabled():
            return Report("", False, [], "TRANSPILE_DISABLE is set")
        entry, _ = self.find(self.bind(args, kwargs), ahead=True)
        if entry.compiled is not None:
            entry.compiled.prepared = None  # the arguments may change before they are passed again
        return self.report(entry)

    def report(self, entry: Entry) -> Report:
        code, generated = self.function.__code__, entry.details.generated
        return replace(
            entry.details.report,
            why=changes.say(entry.why),
            definition=Definition(
                self.function.__qualname__, code.co_filename, code.co_firstlineno
            ),
            origins=[sources.place(line) for line in generated.origins] if generated else [],
        )

    def make(
        self, values: list[Any], keys: list[Hashable], failed: tuple[Entry, BuildError] | None
    ) -> Entry:
        entry = Entry(Watch(), [*signature.objects(values)])
        entry.watch.add([self.function, *values], baked=False)
        contexts = {name: backends.load(name).context() for name in backends.imported()}
        facts = LiveFacts(self.function, training=any(c.training for c in contexts.values()))
        options = self.options
        plan = Plan(options.strategy, options.constants, facts.directives, options.optimize)
        try:
            if failed is not None:
                plan = self._after_failure(*failed)
            arguments = {n: facts.describe(v, argument=True) for n, v in zip(self.names, values)}
            self._climb(entry, values, arguments, facts, plan, contexts, xla=failed is None)
        except StaysEager as error:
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

    def _problem(self, error: StaysEager) -> Problem:
        code = self.function.__code__
        file, line = (
            sources.place(error.line) if error.line else (code.co_filename, code.co_firstlineno)
        )
        cause = f"`{self.function.__name__}` runs eagerly: {error.cause}"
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
        arguments: dict[str, Any],
        facts: LiveFacts,
        plan: Plan,
        contexts: dict[str, Context],
        xla: bool,
    ) -> None:
        """Go down the ladder until a graph builds."""
        framework = self._framework(facts, entry.watch)
        relevant = [contexts[framework]] if framework in contexts else list(contexts.values())
        target = Target(
            self.options.framework,
            door="call",
            gradient=any(context.gradient for context in relevant),
            replays=not any(context.nested for context in relevant),
            device=self.options.device
            or (backends.load(framework).device() if framework else "cpu"),
            deterministic=settings.current.deterministic,
            memory=self.options.memory,
        )
        while True:
            reuse = Reuse(entry.watch, target.gradient, self.options)
            if not any(context.replica for context in relevant):
                reuse.attach(facts)
            generated = generate(self.function, arguments, facts, target, plan)
            job = generated.job
            if job.small and not self.options.strict and target.replays:
                sites = placed(job.sites.values())
                entry.details = Details(
                    Report("", False, sites, "it is too small to repay a graph")
                )
                return
            changes_weights = any(one.kind == effects.STATE for one in job.graph_effects)
            busy = target.gradient or job.differentiates or job.xla or changes_weights
            reuse.repeats.read_only = not busy and target.device == "cpu"
            try:
                if not self._build(entry, values, generated, facts, xla):
                    continue
            except BuildError as error:
                _step_down(generated, plan, error)
                continue
            entry.watch.add([generated.function, *values, *reuse.roots], baked=True)
            sites = placed(reuse.sites(job.sites))
            uses_xla = xla and job.xla and job.framework == "tensorflow" and not target.gradient
            report = Report(generated.source, True, sites, notes=["compiled with XLA"] * uses_xla)
            if any(context.replica for context in relevant):
                report.notes.extend(waits.notes(entry.compiled))
            entry.details = Details(report, generated, plan, uses_xla)
            self.compiles += 1
            return

    def _build(
        self, entry: Entry, values: list[Any], generated: Generated, facts: LiveFacts, xla: bool
    ) -> bool:
        """Whether the plan stands."""
        job, backend = generated.job, backends.load(generated.job.framework)
        context = backend.context()
        fetch = self._fetcher(generated, facts)
        captured = fetch(values)
        names = [*self.names, *(one.parameter for one in job.captured)]
        compiled = Compiled(
            backend,
            stacked=[names.index(name) for name in job.stacked],
            groups=Groups(
                job.layouts, {names.index(n): k for n, k in job.grouped.items()}, job.positioned
            ),
            held=self.options.constants == "parameter" and not context.gradient,
            written=[names.index(name) for name in job.written],
            records=job.records,
            distinct=job.differentiates and job.target.replays,
        )
        recipe = compiled.recipe(values + captured, generated.function, context)
        recipe.xla, recipe.pure = xla and job.xla, not job.graph_effects
        recipe.records_as_tuples = True
        with building.mode(building.STRICT):
            compiled.run = backend.build(recipe)
        if waits.rule_out(generated, job.plan, compiled.run):
            return False
        entry.compiled = compiled
        entry.fetch = fetch if captured else None
        return True

    def _fetcher(self, generated: Generated, facts: LiveFacts) -> Callable[[list[Any]], list[Any]]:
        built = {
            getattr(node.targets[0], "id", "")
            for node in generated.job.prelude
            if hasattr(node, "targets")
        }
        scope = facts.scope

        def reader(root: str) -> Callable[[list[Any]], Any]:
            if root in self.names:
                position = self.names.index(root)
                return lambda values: values[position]
            if root in built:
                constant = getattr(generated.module, root)
                return lambda _: constant
            if root in scope.made:
                return lambda _: scope.made[root]
            owner, name = scope.aliases.get(root, (scope, root))
            if name in owner.cells:
                cell = owner.cells[name]
                return lambda _: cell.cell_contents
            namespace = owner.function.__globals__
            return lambda _: namespace[name]

        readers = [(reader(one.root), one.attributes) for one in generated.job.captured]
        return lambda values: [
            functools.reduce(getattr, path, read(values)) for read, path in readers
        ]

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
        target = Target("mindspore", door="nested", boundary=False, replays=False)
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
        return verify.against_eager(run, eager, changing, backends.load(job.framework), place)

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
