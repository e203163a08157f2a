"""The planner's ladder, for a graph that has no call boundary and no eager code behind it."""

from __future__ import annotations

import dataclasses
import types
from typing import Any

from transpile import sources
from transpile.export.call import Call
from transpile.export.errors import CannotExport
from transpile.export.graph import Built, Feed, Format, Graph, Unpacker
from transpile.export.request import SAVED_MODEL, Request
from transpile.export.trials import Variant
from transpile.generate import Generated
from transpile.live import LiveFacts
from transpile.passes.job import Job
from transpile.passes.sites import Plan, StaysEager
from transpile.planner import Planner
from transpile.runtime import building, signature
from transpile.runtime.backends import Context
from transpile.runtime.boundary import Entry
from transpile.runtime.compiled import Compiled
from transpile.runtime.errors import BuildError, Problem, TranspileError
from transpile.runtime.groups import Groups
from transpile.runtime.shapes import Shapes


class _Replays(Exception):
    """The plan has a check that sends a call back to eager code."""


class Builder(Planner):
    """Builds the graph of one variant. Without one, it only finds whether there can be a graph."""

    def __init__(
        self, call: Call, request: Request, form: Format, variant: Variant | None = None
    ) -> None:
        options = dataclasses.replace(
            request.options, strict=True, framework=request.framework, shapes=Shapes(False)
        )
        super().__init__(call.boundary.function, options)
        self.example, self.request, self.form, self.variant = call, request, form, variant
        self.built: Built
        self._replays = True
        self.entry = self._attempt(None)

    @property
    def job(self) -> Job:
        return self.entry.details.generated.job

    def step_down(self, error: BuildError) -> None:
        """The graph was built, but its file couldn't be written, loaded or run."""
        self.entry = self._attempt((self.entry, error))

    def _attempt(self, failed: tuple[Entry, BuildError] | None) -> Entry:
        values = self.example.filled(self._inputs())
        try:
            with building.scope():
                entry = self.make(values, [signature.flatten(one, []) for one in values], failed)
        except _Replays:
            self._replays = False
            return self._attempt(None)
        if entry.problem is not None:
            raise TranspileError(entry.problem) from failed and failed[1].__cause__
        return entry

    def _inputs(self) -> list[Any]:
        if self.variant is None:
            return self.example.example
        return [
            self.example.backend.placeholder(port.shape, tensor.dtype)
            if None in port.shape
            else tensor
            for port, tensor in zip(self.variant.ports, self.variant.trials[0].inputs)
        ]

    def _problem(self, error: StaysEager) -> Problem:
        fix = "call it once, and load its weights" if "first call" in error.cause else error.fix
        if error.code == "F302":
            fix = "rewrite that line, or leave fewer axes dynamic"
        return problem(self.function, CannotExport(error.cause, fix, error.line), error.code)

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
        # A graph inside another can't replay either.
        contexts = {self.request.framework: Context(nested=not self._replays)}
        # XLA would compile anew in each process that loads the file.
        xla = xla and self.request.format == SAVED_MODEL and self.options.optimize == "steps"
        super()._climb(entry, values, arguments, facts, plan, contexts, xla)

    def _build(
        self, entry: Entry, values: list[Any], generated: Generated, facts: LiveFacts, xla: bool
    ) -> bool:
        job, backend = generated.job, self.example.backend
        if job.written:
            cause = (
                f"it writes into `{job.written[0]}`, and a file can't change its caller's tensor"
            )
            raise CannotExport(cause, "write into a copy, and return that")
        if job.checked:
            raise _Replays
        if self.variant is None:
            return True
        names = [*self.names, *(one.parameter for one in job.captured)]
        grouped = {names.index(name): layout for name, layout in job.grouped.items()}
        groups = Groups(job.layouts, grouped, job.positioned)
        stacked = [names.index(name) for name in job.stacked]
        values = self.example.filled(self.variant.trials[0].inputs)
        recipe = Compiled(backend, stacked=stacked, groups=groups).recipe(
            values + self._fetcher(generated, facts)(values), generated.function, Context()
        )
        recipe.xla, recipe.records_as_tuples = xla and job.xla, True
        feeds = self._feeds(stacked, groups)
        feeds += [None] * (len(recipe.inputs) - len(feeds))
        for position, feed in enumerate(feeds):
            if isinstance(feed, tuple):
                shape = (len(feed), *self.variant.ports[feed[0]].shape)
            else:
                shape = () if feed is None else self.variant.ports[feed].shape
            if None in shape:
                recipe.open_shapes[position] = shape
        finisher = Unpacker(backend, records=job.records, groups=groups)
        graph = Graph(recipe, feeds, self.variant.ports, self.variant.trials[0].inputs, finisher)
        with building.mode(building.STRICT):
            self.built = self.form.build(graph, self.request)
        return True

    def _feeds(self, stacked: list[int], groups: Groups) -> list[Feed]:
        """Those of the arguments, in the order in which `Compiled` passes them."""
        feeds: list[Feed] = []
        numbers = iter(range(len(self.example.names)))
        for position, (name, value) in enumerate(zip(self.names, self.example.values)):
            leaves: list[Any] = []
            signature.flatten(value, leaves)
            passed = name in self.example.passed
            own: list[Any] = [
                next(numbers) if passed and signature.kind_of(x) != signature.VARIABLE else None
                for x in leaves
            ]
            if position in stacked or position in groups.arguments:
                layout = [range(len(own))] if position in stacked else groups.of(position)
                own = [tuple(own[k] for k in group) if passed else None for group in layout]
            feeds += own
        return feeds


def problem(function: types.FunctionType, error: CannotExport, code: str = "") -> Problem:
    start = function.__code__.co_filename, function.__code__.co_firstlineno
    file, line = sources.place(error.line) if error.line else start
    cause = f"`{function.__name__}` can't be exported: {error.cause}"
    return Problem(file, line, code, cause, error.fix)
