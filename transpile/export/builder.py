"""Compile a graph that has no call boundary and no eager code behind it."""

from __future__ import annotations

from typing import Any

from transpile.compile import devices, graph_specs
from transpile.compile.driver import Attempt, Driver
from transpile.compile.precision import Precision
from transpile.compile.readers import Readers
from transpile.compile.request import Request as CompileRequest
from transpile.export.call import Call
from transpile.export.errors import BUILD, CannotExport
from transpile.export.graph import Built, Feed, Format, Graph, Unpacker
from transpile.export.ports import Port
from transpile.export.request import SAVED_MODEL, Request
from transpile.export.trials import Trial, Variant
from transpile.frontend import sources
from transpile.frontend.live import LiveFacts
from transpile.passes.results import Transpiled
from transpile.passes.sites import NeedsStaticValue, Obstacle, Refusal
from transpile.passes.target import Target
from transpile.report import Report
from transpile.runtime import build_context, settings
from transpile.runtime.backends import Context, GraphSpec
from transpile.runtime.call.compiled import Compiled
from transpile.runtime.call.groups import Groups
from transpile.runtime.errors import BuildError, summary
from transpile.runtime.objects import signature
from transpile.runtime.objects.functions import unwrap
from transpile.runtime.objects.guards import Guards
from transpile.runtime.objects.patterns import Placeholder

_CHECK = (
    "it needs a check on a tensor's value, which only eager code can act on",
    "move the check into the caller, or mask the values in place of filtering them",
)


class _NeedsReplay(Exception):
    """The rewrite has a check that would run a call again, eagerly."""


class Builder:
    """Builds the graph of one variant. Without one, it only finds whether there can be a graph."""

    built: Built
    transpiled: Transpiled
    report: Report

    def __init__(
        self, call: Call, request: Request, form: Format, variant: Variant | None = None
    ) -> None:
        self.call, self.request, self.form, self.variant = call, request, form, variant
        self.function, self.options = call.planner.function, request.options
        self.guards, self.precision = Guards(), Precision(self.function, self.options)
        self.replays = True
        """Whether the passes may count on a second, eager call. Most plans never do."""
        self.tables = True
        """Whether Python does the arithmetic on a loop's index, for which it needs the sizes."""
        self.driver: Driver | None = None
        self.compile()

    def compile(self, failure: BuildError | None = None) -> None:
        """Build a graph. A `failure` is that of the last one's file."""
        while True:
            try:
                with build_context.scope():
                    self.driver = self.driver or self._new_driver()
                    attempt = self.driver.compile(self._build, failure)
                break
            except _NeedsReplay:
                self.replays = False
            except (NeedsStaticValue, Refusal) as error:
                if not (self.tables and any(None in port.shape for port in self._ports())):
                    raise _refusal(error, failure) from error.__cause__
                self.tables = False
            self.driver = failure = None
        self.guards.add([attempt.generated.function, *attempt.reuse.roots], baked=True)
        notes = [*attempt.notes(), *self._notes]
        self.report = Report(attempt.generated.source, True, attempt.sites(), notes=notes)

    def _new_driver(self) -> Driver:
        backend, options = self.call.backend, self.options
        device, facts = devices.chosen(options, backend.NAME), LiveFacts(self.function, False)
        facts.usual_framework = backend.NAME
        dynamic = any(None in port.shape for port in self._ports())
        target = Target(
            backend.NAME,
            front_end="call",
            gradient=False,
            replays=self.replays,
            prologue=False,
            tables=self.tables,
            declared_axes=True,
            casts=bool(self.precision),
            device=device,
            costs=devices.tables(device),
            deterministic=settings.current.deterministic,
            memory=options.memory,
        )
        named = zip(self.call.planner.names, self.call.filled(self._inputs()))
        arguments = {name: facts.describe(one, argument=True) for name, one in named}
        request = CompileRequest(
            self.function, arguments, facts, target, options, self.guards, self.call.values
        )
        request.plain_jit = self.replays and not (dynamic and self.tables)
        self.guards.clear()
        # XLA compiles anew in each process that loads the file.
        return Driver(
            request, xla=self.request.format == SAVED_MODEL and options.optimize == "steps"
        )

    def _build(self, attempt: Attempt) -> bool:
        self.transpiled = transpiled = attempt.transpiled
        if written := transpiled.interface.written:
            cause = f"it writes into `{written[0]}`, and a file can't change its inputs"
            raise CannotExport(cause, "write into a copy, and return that")
        if transpiled.interface.checked:
            raise CannotExport(*_CHECK) if transpiled.dynamic else _NeedsReplay
        wrappers = [one for one in self.guards.wrappers if unwrap(one) is not self.function]
        self.precision.check(transpiled, wrappers)
        self._notes: list[str] = []
        with build_context.mode(build_context.STRICT):
            if self.variant is not None:
                self._build_variant(attempt, self.variant)
            elif attempt.monitored or attempt.skipped:  # only a build shows that it has no effect
                self.call.backend.build(self._graph_spec(attempt, self.call.example)[0])
        if transpiled.choices.may_misfit:
            file, line = sources.place(transpiled.choices.may_misfit)
            self._notes.append(
                f"{file}:{line}: the file fails at a size that leaves this loop empty, or that "
                "cuts a window short"
            )
        return True

    def _build_variant(self, attempt: Attempt, variant: Variant) -> None:
        graph = self._graph(attempt, variant)
        outcome = self.precision.apply(graph.spec, self.call.backend.NAME, self.guards.wrappers)
        self.built = self.form.build(graph, self.request)
        for problem in self.precision.problems(outcome):
            raise CannotExport(problem.cause, problem.fix)
        self._notes += ["compiled with XLA"] * attempt.observed.xla + self.precision.notes(outcome)

    def _ports(self) -> list[Port]:
        return self.variant.ports if self.variant else []

    def trials(self) -> list[Trial]:
        """Return the trials that the graph must pass.

        A note tells of the sizes that it may refuse.
        """
        found = self.variant.trials if self.variant else []
        return [one for one in found if not (one.edge and self.transpiled.choices.may_misfit)]

    def _inputs(self) -> list[Any]:
        if self.variant is None:
            return self.call.example
        framework = self.call.backend.NAME
        return [
            Placeholder(port.shape, port.dtype, framework) if None in port.shape else tensor
            for port, tensor in zip(self.variant.ports, self.variant.trials[0].inputs)
        ]

    def _graph_spec(
        self, attempt: Attempt, example: list[Any]
    ) -> tuple[GraphSpec, list[int], Groups]:
        """The graph spec, and how its lists are passed."""
        planner, transpiled, generated = self.call.planner, attempt.transpiled, attempt.generated
        assert self.driver is not None
        names = graph_specs.parameters(transpiled, planner.names)
        groups, stacked = (
            graph_specs.groups(transpiled, names),
            [names.index(name) for name in transpiled.interface.stacked],
        )
        values = self.call.filled(example)
        values += Readers(planner.names, generated, self.driver.request.facts.scope).captured()(
            values
        )
        compiled = Compiled(self.call.backend, stacked=stacked, groups=groups)
        spec = compiled.spec(values, generated.function, Context())
        graph_specs.complete(spec, attempt, self.driver.request, planner.signature)
        return spec, stacked, groups

    def _graph(self, attempt: Attempt, variant: Variant) -> Graph:
        backend, transpiled, example = (
            self.call.backend,
            attempt.transpiled,
            variant.trials[0].inputs,
        )
        spec, stacked, groups = self._graph_spec(attempt, example)
        feeds = self._feeds(stacked, groups)
        feeds += [None] * (len(spec.inputs) - len(feeds))
        for position, feed in enumerate(feeds):
            if isinstance(feed, tuple):
                shape = (len(feed), *variant.ports[feed[0]].shape)
            else:
                shape = () if feed is None else variant.ports[feed].shape
            if None in shape:
                spec.dynamic_shapes[position] = shape
        finisher = Unpacker(backend, records=transpiled.interface.records, groups=groups)
        return Graph(spec, feeds, variant.ports, example, finisher)

    def _feeds(self, stacked: list[int], groups: Groups) -> list[Feed]:
        """Return what feeds each input of the graph, in the order that `Compiled` passes them."""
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


def _refusal(error: NeedsStaticValue | Refusal, failure: BuildError | None) -> CannotExport:
    if isinstance(error, NeedsStaticValue):
        cause = f"its graph needs the size of an axis that varies: {error.cause}"
        fix = "keep that axis fixed, with a file for each size"
        return CannotExport(cause, fix, error.line, "F307")
    cause, fix = error.cause, error.fix
    if error.obstacle in (Obstacle.UNBUILT, Obstacle.FIRST_USE):
        fix = BUILD
    elif error.obstacle is Obstacle.CHECK:
        cause, fix = _CHECK
    elif error.code == "F302":
        fix = "rewrite that part with other operators, or leave fewer axes dynamic"
    if failure is not None and error.code != "F302":
        cause += f"; its graph had failed to build ({summary(failure.__cause__ or failure)})"
    return CannotExport(cause, fix, error.line, error.code)
