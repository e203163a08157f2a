"""The planner's ladder, for a graph that has no call boundary and no eager code behind it."""

from __future__ import annotations

from typing import Any

from transpile import devices, sources
from transpile.export.call import Call
from transpile.export.errors import BUILD, CannotExport
from transpile.export.graph import Built, Feed, Format, Graph, Unpacker
from transpile.export.ports import Port
from transpile.export.request import SAVED_MODEL, Request
from transpile.export.trials import Trial, Variant
from transpile.generate import Generated, generate, placed
from transpile.live import LiveFacts
from transpile.passes.job import Target
from transpile.passes.sites import Baked, Plan, StaysEager
from transpile.precision import Precision
from transpile.readers import Readers
from transpile.report import Report
from transpile.rungs import step_down
from transpile.runtime import building, settings, signature
from transpile.runtime.backends import Context
from transpile.runtime.compiled import Compiled
from transpile.runtime.errors import BuildError, summary
from transpile.runtime.functions import unwrap
from transpile.runtime.groups import Groups
from transpile.runtime.guards import Watch
from transpile.runtime.patterns import Placeholder
from transpile.stand_ins import Reuse

_CHECK = (
    "it needs a check on a tensor's value, which only eager code can act on",
    "move the check into the caller, or mask the values in place of filtering them",
)


class Builder:
    """Builds the graph of one variant. Without one, it only finds whether there can be a graph."""

    built: Built
    generated: Generated
    report: Report

    def __init__(
        self, call: Call, request: Request, form: Format, variant: Variant | None = None
    ) -> None:
        self.call, self.request, self.form, self.variant = call, request, form, variant
        self.function, self.options = call.planner.function, request.options
        self.facts, self.watch = LiveFacts(self.function, training=False), Watch()
        self.precision = Precision(self.function, self.options)
        self.plan = self._new_plan()
        self.replays = True
        """Whether the passes may count on a second, eager call. Most plans never do."""
        self.tables = True
        """Whether Python does the arithmetic on a loop's index, for which it needs the sizes."""
        # XLA compiles anew in each process that loads the file.
        self.xla = request.format == SAVED_MODEL and self.options.optimize == "steps"
        self.climb()

    def _new_plan(self) -> Plan:
        return Plan(self.options.strategy, "stack", self.facts.directives, self.options.optimize)

    def climb(self, failure: BuildError | None = None) -> None:
        """Go down the ladder until a graph builds. A `failure` is that of the last one's file."""
        while True:
            try:
                if failure is not None and self.xla and self.generated.job.xla:
                    self.xla = False
                elif failure is not None:
                    step_down(self.generated, self.plan, failure)
                with building.scope():
                    if self._attempt():
                        return
                self.plan, self.replays, failure = self._new_plan(), False, None
            except BuildError as error:
                failure = error
            except (Baked, StaysEager) as error:
                if not (self.tables and any(None in port.shape for port in self._ports())):
                    raise _refusal(error, failure) from failure and failure.__cause__
                self.plan, self.tables, failure = self._new_plan(), False, None
            except sources.NoSource as error:
                raise CannotExport(error.cause, error.fix, code="F303") from None

    def _attempt(self) -> bool:
        """Whether the plan stands, which it doesn't if it has a check that replays a call."""
        backend, facts, options = self.call.backend, self.facts, self.options
        values = self.call.filled(self._inputs())
        self.watch.add([self.function, *self.call.values], baked=False)
        device = devices.chosen(options, backend.NAME)
        target = Target(
            backend.NAME,
            door="call",
            gradient=False,
            replays=self.replays,
            prologue=False,
            tables=self.tables,
            casts=bool(self.precision),
            device=device,
            costs=devices.tables(device),
            deterministic=settings.current.deterministic,
            memory=options.memory,
        )
        reuse = Reuse(self.watch, target, options)
        reuse.attach(facts)
        names = self.call.planner.names
        arguments = {name: facts.describe(one, argument=True) for name, one in zip(names, values)}
        self.generated = generated = generate(self.function, arguments, facts, target, self.plan)
        job = generated.job
        if job.written:
            cause = f"it writes into `{job.written[0]}`, and a file can't change its inputs"
            raise CannotExport(cause, "write into a copy, and return that")
        if job.checked and job.dynamic:
            raise CannotExport(*_CHECK)
        if job.checked:
            return False
        wrappers = [one for one in self.watch.wrappers if unwrap(one) is not self.function]
        self.precision.check(job, wrappers)
        notes = ["compiled with XLA"] * (self.xla and job.xla)
        if self.variant is not None:
            graph = self._graph(self.variant)
            outcome = self.precision.apply(graph.recipe, backend.NAME, self.watch.wrappers)
            with building.mode(building.STRICT):
                self.built = self.form.build(graph, self.request)
            for problem in self.precision.problems(outcome):
                raise CannotExport(problem.cause, problem.fix)
            notes += self.precision.notes(outcome)
        if job.may_misfit:
            file, line = sources.place(job.may_misfit)
            notes.append(
                f"{file}:{line}: the file fails at a size that leaves this loop no rounds, or that "
                "cuts a window short"
            )
        self.watch.add([generated.function, *reuse.roots], baked=True)
        self.report = Report(generated.source, True, placed(reuse.sites(job.sites)), notes=notes)
        return True

    def _ports(self) -> list[Port]:
        return self.variant.ports if self.variant else []

    def trials(self) -> list[Trial]:
        """Those that the graph must pass. A note tells of the sizes that it may refuse."""
        found = self.variant.trials if self.variant else []
        return [one for one in found if not (one.edge and self.generated.job.may_misfit)]

    def _inputs(self) -> list[Any]:
        if self.variant is None:
            return self.call.example
        framework = self.call.backend.NAME
        return [
            Placeholder(port.shape, port.dtype, framework) if None in port.shape else tensor
            for port, tensor in zip(self.variant.ports, self.variant.trials[0].inputs)
        ]

    def _graph(self, variant: Variant) -> Graph:
        planner, backend, job = self.call.planner, self.call.backend, self.generated.job
        names = [*planner.names, *(one.parameter for one in job.captured)]
        grouped = {names.index(name): layout for name, layout in job.grouped.items()}
        groups = Groups(job.layouts, grouped, job.positioned)
        stacked = [names.index(name) for name in job.stacked]
        example = variant.trials[0].inputs
        values = self.call.filled(example)
        values += Readers(planner.names, self.generated, self.facts.scope).captured()(values)
        compiled = Compiled(backend, stacked=stacked, groups=groups)
        recipe = compiled.recipe(values, self.generated.function, Context())
        recipe.xla, recipe.records_as_tuples = self.xla and job.xla, True
        feeds = self._feeds(stacked, groups)
        feeds += [None] * (len(recipe.inputs) - len(feeds))
        for position, feed in enumerate(feeds):
            if isinstance(feed, tuple):
                shape = (len(feed), *variant.ports[feed[0]].shape)
            else:
                shape = () if feed is None else variant.ports[feed].shape
            if None in shape:
                recipe.open_shapes[position] = shape
        finisher = Unpacker(backend, records=job.records, groups=groups)
        return Graph(recipe, feeds, variant.ports, example, finisher)

    def _feeds(self, stacked: list[int], groups: Groups) -> list[Feed]:
        """Those of the arguments, in the order in which `Compiled` passes them."""
        feeds: list[Feed] = []
        numbers = iter(range(len(self.call.names)))
        for position, (name, value) in enumerate(zip(self.call.planner.names, self.call.values)):
            leaves: list[Any] = []
            signature.flatten(value, leaves)
            passed = name in self.call.passed
            own: list[Any] = [
                next(numbers) if passed and signature.kind_of(x) != signature.VARIABLE else None
                for x in leaves
            ]
            if position in stacked or position in groups.arguments:
                layout = [range(len(own))] if position in stacked else groups.of(position)
                own = [tuple(own[k] for k in group) if passed else None for group in layout]
            feeds += own
        return feeds


def _refusal(error: Baked | StaysEager, failure: BuildError | None) -> CannotExport:
    if isinstance(error, Baked):
        cause = f"its graph needs the size of an axis that varies: {error.cause}"
        fix = "keep that axis fixed, with a file for each size"
        return CannotExport(cause, fix, error.line, "F307")
    cause, fix = error.cause, error.fix
    if "on its first call" in cause:
        fix = BUILD
    elif "needs a check" in cause:
        cause, fix = _CHECK
    elif error.code == "F302":
        fix = "rewrite that part with other operators, or leave fewer axes dynamic"
    if failure is not None and error.code != "F302":
        cause += f"; its graph had failed to build ({summary(failure.__cause__ or failure)})"
    return CannotExport(cause, fix, error.line, error.code)
