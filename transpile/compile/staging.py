"""Run a function that has Python effects as a host, which is Python, and graphs for its regions."""

from __future__ import annotations

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from transpile.compile import hosts
from transpile.compile.driver import place_of
from transpile.compile.generate import placed
from transpile.compile.hosts import Division
from transpile.compile.planner import Planner
from transpile.compile.scopes import Scope
from transpile.frontend.live import LiveFacts
from transpile.options import Options
from transpile.passes import tree
from transpile.passes.regions import calls
from transpile.passes.regions.replay import Replay
from transpile.passes.sites import Obstacle, Refusal
from transpile.report import Definition, Report
from transpile.runtime import backends
from transpile.runtime.call.boundary import Entry, disabled
from transpile.runtime.call.shapes import Shapes
from transpile.runtime.diagnostics import history
from transpile.runtime.errors import Problem, TranspileError
from transpile.runtime.objects import ownership, signature
from transpile.runtime.objects.functions import codes, is_library, unwrap
from transpile.runtime.objects.guards import Slot

MOST_COMPILES = 8
"""A region that compiles this often, and more often than it runs a graph again, stays eager."""
_MOST_DIVISIONS = 4
"""How many ways of replaying are tried for one kind of call, before each effect ends a region."""
_MOST_CALLEES = 64
_DIVISIBLE = ("F301", "F302", "F304")


class _Divided(history.Diverted):
    """The call that was looking for a graph is to run the host that has just been made."""


class _NotReplayed(history.Diverted):
    """The graph of a replay has had no effect, and the function is to run as written."""

    def __init__(self, again: bool = False) -> None:
        self.again = again
        """Whether the function is to be divided anew first."""


class _Asked(BaseException):
    """Carries the arguments of a replay's region, which `explain` has asked for."""


@dataclass(eq=False)
class Stage:
    """A loaded host, with its regions."""

    division: Division
    problem: Problem
    """Why the function can't be one graph."""
    run: Callable[..., Any] = print
    regions: list[Region] = field(default_factory=list)


class Stager(Planner):
    """A planner that divides a function for which there can be no single graph."""

    def __init__(
        self,
        function: types.FunctionType,
        options: Options,
        place: tuple[str, int] | None = None,
        root: Stager | None = None,
    ) -> None:
        super().__init__(function, options, place)
        self.root: Stager = root or self
        """The decorated function, which counts the calls and compiles of all its parts."""
        self.parts: list[Stager] = []
        self.fallbacks = self.builds = 0
        """How many calls were eager for a fault, and how many so that layers could be built."""
        self._stage: Stage | None = None
        """The division that holds for any call."""
        self._stages: weakref.WeakValueDictionary[Hashable, Stage] = weakref.WeakValueDictionary()
        """The divisions that hold for one kind of call each."""
        self._skipped: set[int] = set()
        self._anonymous: set[int] = set()
        self._divisions: dict[Hashable, int] = {}
        self._failed: set[str] = set()
        """The hosts whose replay has been given up."""
        self._slots: set[Slot] = set()
        self._callees: dict[types.FunctionType, Stager] = {}
        self.divides = self.steps = True
        if root is not None:
            root.parts.append(self)

    def _read_parameters(self) -> None:
        super()._read_parameters()
        self._stage, self._stages = None, weakref.WeakValueDictionary()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        while True:
            if (self._stage or self._stages) and not disabled() and not _is_nested():
                values = self.bind(args, kwargs)
                if (stage := self._staged(values)) is not None:
                    try:
                        return self.run_host(stage, values)
                    except _NotReplayed as stop:
                        if stop.again:
                            self._give_up(stage)
                            continue
                    self.eager_calls += 1
                    return self.eager(args, kwargs)
            with contextlib.suppress(_Divided):
                return super().call(args, kwargs)

    def run_host(self, stage: Stage, values: list[Any]) -> Any:
        if self.root is not self:
            return stage.run(*values)
        before = self._totals()
        try:
            result = stage.run(*values)
        finally:
            compiles, hits, eager, fallbacks, builds = map(int.__sub__, self._totals(), before)
            self.compiles += compiles
        if fallbacks or (eager and not hits and not compiles):
            self.eager_calls += 1
            if not (fallbacks or builds or self.compiles):
                self.warn(stage.problem, refuse=False)
        elif not compiles:
            self.hits += 1
        return result

    def _totals(self) -> list[int]:
        counts = [(p.compiles, p.hits, p.eager_calls, p.fallbacks, p.builds) for p in self.parts]
        return [*map(sum, zip((0,) * 5, *counts))]

    def note_first_build(self, entry: Entry) -> None:
        super().note_first_build(entry)
        self.builds += 1

    def warn(self, problem: Problem | None, refuse: bool = True) -> None:
        self.fallbacks += refuse and problem is not None and not problem.passing
        super().warn(problem, refuse)

    def _staged(self, values: list[Any]) -> Stage | None:
        if self._stage is not None:
            return self._stage
        stage = self._stages.get(hosts.occasion(values, self._skipped, self._anonymous))
        guards = stage.division.guards if stage else None
        if stage is not None and guards is not None and not guards.holds():
            self._slots |= guards.changed_numbers()
            self._drop(stage)
            return None
        return stage

    def _give_up(self, stage: Stage) -> None:
        self._failed.add(stage.division.text)
        self._drop(stage)

    def _drop(self, stage: Stage) -> None:
        self._stage = None
        for key in [key for key, one in self._stages.items() if one is stage]:
            del self._stages[key]

    def refused(self, error: Refusal, entry: Entry, values: list[Any]) -> None:
        builds = error.obstacle is Obstacle.UNBUILT
        if not self.divides or error.code not in _DIVISIBLE or builds or _is_nested():
            return
        key = hosts.occasion(values, self._skipped | _containers(values), range(len(values)))
        tries = self._divisions[key] = self._divisions.get(key, 0) + 1
        divide = functools.partial(
            hosts.divide,
            self.function,
            dict(zip(self.names, values)),
            entry.guards.codes,
            self._slots,
            error.line,
            error.cause * (error.code != "F302"),
            every=self.options.strict or bool(self.precision),
        )
        found = divide(replays=tries <= _MOST_DIVISIONS)
        if found is not None and found[0].text in self._failed:
            found = divide(replays=False)
        if error.obstacle is Obstacle.GROWTH and not (found and found[0].host.steps):
            self.steps = False
            raise _Divided
        if found is None:
            return
        host = found[0].host
        if self.options.strict and host.splits and (host.eager or not host.steps):
            error.cause += ", which ends the graph there"
            return
        self._keep(self._load(*found, error), values)
        raise _Divided

    def _keep(self, stage: Stage, values: list[Any]) -> None:
        host = stage.division.host
        if stage.division.guards is None or not isinstance(host, Replay):
            self._stage = stage
            return
        self._skipped |= {k for k, name in enumerate(self.names) if name in host.changes}
        anonymous = {self.names.index(name) for name in stage.division.anonymous}
        if anonymous != self._anonymous:
            self._anonymous = anonymous
            self._stages.clear()
        key = hosts.occasion(values, self._skipped, self._anonymous)
        owner = ownership.of_first(signature.objects(values)) or self._owner
        self._stages[key] = owner.kept.setdefault(self, {})[Stage, key] = stage

    def _load(self, division: Division, facts: LiveFacts, error: Refusal) -> Stage:
        host, scope, stage = division.host, Scope(facts), Stage(division, self._problem(error))
        kind = ReplayedRegion if isinstance(host, Replay) else Region
        for region in host.regions:
            stage.regions.append(part := kind(self, stage, region, scope))
            scope.define({region.function.name: part})
        for name, flows in host.entries.items():
            layers = [*map(weakref.ref, hosts.layers_with_effects(flows))]
            scope.define({name: functools.partial(self._enter, layers)})
        stage.run = scope.python(host.function, self.function.__qualname__)
        for line, why in host.eager[:1]:
            cause = f"`{self.name}` runs partly eagerly: {why}"
            self.warn(Problem(*place_of(line, self.place), "F301", cause, error.fix), refuse=False)
        host.entries = dict.fromkeys(host.entries, [])  # a flow would keep the model alive
        return stage

    def _enter(self, layers: list[weakref.ref[Any]], callee: Any) -> Any:
        """Return a callee that has Python effects, in a form that runs its regions as graphs."""
        function = getattr(callee, "__func__", callee)
        if isinstance(function, types.FunctionType) and not is_library(function):
            bound = () if function is callee else (callee.__self__,)
            return self._compiled(function, bound) or callee
        for backend in map(backends.load, backends.imported()):
            if found := backend.differentiating(callee, functools.partial(self._enter, layers)):
                return found
        is_layer = _forward(callee) is not None
        return functools.partial(
            self._through, callee, [callee] if is_layer else [one() for one in layers]
        )

    def _compiled(self, function: types.FunctionType, bound: tuple[Any, ...]) -> Any:
        callees = self.root._callees
        if function not in callees and self._lasts(function):
            callees[function] = Stager(function, _for_part(self.options, ()), root=self.root)
        if (planner := callees.get(function)) is None:
            return None
        return lambda *args, **kwargs: planner.call((*bound, *args), kwargs)

    def _lasts(self, callee: types.FunctionType) -> bool:
        """Whether a new callee is likely to be called again, and is not made anew for each call."""
        known, stage = [one.__code__ for one in self.root._callees], self._any_stage()
        nested = stage is not None and callee.__code__ in codes(stage.run.__code__)
        return not nested and len(known) < _MOST_CALLEES and known.count(callee.__code__) < 4

    def _through(self, callee: Any, layers: list[Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the framework's code, and have it reach these layers' methods through a planner.

        While such a method runs, its layer is as the user made it.
        """

        def divert(layer: Any, name: str, method: Any) -> None:
            def forward(*args: Any, **kwargs: Any) -> Any:
                if _is_nested():  # as when Keras traces a layer to build it
                    return getattr(type(layer), name)(layer, *args, **kwargs)
                vars(layer).pop(name, None)
                try:
                    return method(*args, **kwargs)
                finally:
                    vars(layer)[name] = forward

            vars(layer)[name] = forward

        with contextlib.ExitStack() as stack:
            for layer in layers:
                if (found := _forward(layer)) and (method := self._compiled(found[1], (layer,))):
                    stack.callback(vars(layer).pop, found[0], None)
                    divert(layer, found[0], method)
            return callee(*args, **kwargs)

    def explain_values(self, values: list[Any]) -> Report:
        while True:
            stage = None if disabled() or _is_nested() else self._staged_if_any(values)
            try:
                return self._describe(stage, values) if stage else super().explain_values(values)
            except _Divided:
                continue
            except _NotReplayed:
                if stage is None:
                    raise
                self._give_up(stage)

    def _staged_if_any(self, values: list[Any]) -> Stage | None:
        return self._staged(values) if self._stage or self._stages else None

    def _describe(self, stage: Stage, values: list[Any] | None) -> Report:
        """Return the report on a host, with the graphs that can be built without running it."""
        before = self._totals()[0]
        reports = [
            region.latest(None if values is None else self._given(stage, region, values))
            for region in stage.regions
        ]
        self.compiles += self._totals()[0] - before
        host, shown = stage.division.host, [one for one in reports if one is not None]
        notes = [f"{_line(line, self.place)} {what}" for line, what in sorted(set(host.notes))]
        for region, report in zip(stage.regions, reports):
            state = "is compiled when it is first reached"
            if report is not None:
                state = "is a graph" if report.compiled else f"runs eagerly: {report.reason}"
            notes.append(f"`{region.function.__name__}`, {region.span}, {state}")
        callees = self.root._callees.values() if host.entries and self.root is self else ()
        shown += filter(None, (one.latest(None) for one in callees))
        graphs = [one for one in shown if one.compiled]
        return Report(
            "\n\n".join([stage.division.text, *(one.source for one in graphs)]),
            bool(graphs) or None in reports or bool(host.entries),
            [*placed(stage.division.sites), *(site for one in graphs for site in one.sites)],
            next((one.reason for one in shown if not graphs), ""),
            notes + [note for one in graphs for note in one.notes],
            definition=Definition(self.function.__qualname__, *self.place),
        )

    def _any_stage(self) -> Stage | None:
        return self._stage or next(iter(self._stages.values()), None)

    def summary(self) -> Report | None:
        """Return the report on the latest division, as far as its regions have been built."""
        stage = self._any_stage()
        return self._describe(stage, None) if stage else None

    def _given(self, stage: Stage, region: Region, values: list[Any]) -> list[Any] | None:
        """Return a region's arguments, if they are known without any effect having to happen."""
        if isinstance(region, ReplayedRegion):
            region.asks = True
            try:
                stage.run(*values)
            except _Asked as asked:
                return asked.args[0]
            finally:
                region.asks = False
        own, changed = dict(zip(self.names, values)), tree.writes(stage.division.host.function.body)
        names = [*map(tree.identifier, region.arguments)]
        known = all(
            name in own and (name not in changed or region is stage.regions[0]) for name in names
        )
        return [own[name or ""] for name in names] if known else None

    def latest(self, values: list[Any] | None) -> Report | None:
        """Return the report for these arguments, or else that on the last graph that was made."""
        if values is not None:
            return self.explain_values(values)
        entries = [entries[0] for entries in self._cache.values() if entries]
        return self.summary() or (self.report(entries[-1]) if entries else None)


class Region(Stager):
    """The planner of one region. A host calls it like a function."""

    def __init__(self, parent: Stager, stage: Stage, region: calls.Region, scope: Scope) -> None:
        node = region.function
        options = _for_part(
            parent.options, tree.parameters(node), region.state or stage.division.host.steps
        )
        super().__init__(scope.source(node), options, root=parent.root)
        first, last = (place_of(line, parent.place)[1] for line in region.lines)
        self.span = f"lines {first} to {last}" if first < last else f"line {first}"
        self.owner_name: str = getattr(parent, "owner_name", parent.name)
        self.name = f"{self.owner_name} ({self.span})"
        self.place = self.precision.place = place_of(region.lines[0], parent.place)
        self.arguments, self.as_written = region.arguments, scope.python(node, self.name)
        self._recompiles.function = self.as_written
        self._given_up, self._parent, self.is_step = False, parent, stage.division.host.steps

    def __call__(self, *values: Any) -> Any:
        if not self._given_up and self.compiles >= MOST_COMPILES and self.compiles > self.hits:
            self._given_up = True
            stage = self._parent._stage
            if stage is not None and stage.division.host.steps and self._parent.steps:
                self._parent.steps = False  # later calls are better off with the loop unrolled
                self._parent._drop(stage)
        if not self._given_up:
            return self.call(values, {})
        why = "Python gives it new values to compile for on most calls"
        self.warn(self.problem("F304", why, "make tensors of the values that change"))
        self.eager_calls += 1
        return self.eager(values, {})

    def warn(self, problem: Problem | None, refuse: bool = True) -> None:
        if problem is None or problem.code != "F305":  # what seemed tensor work is NumPy's
            super().warn(problem, refuse)

    def eager(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.as_written(*args)


class ReplayedRegion(Region):
    """The graph of a function whose effects follow it. It never runs eagerly without them."""

    def __init__(self, parent: Stager, stage: Stage, region: calls.Region, scope: Scope) -> None:
        super().__init__(parent, stage, region, scope)
        host = stage.division.host
        assert isinstance(host, Replay)
        self.host, self.divides, self.asks = host, False, False
        self.inlined, self._stage_of = stage.division.inlined, weakref.ref(stage)
        self.name, self.strict = self.owner_name, False

    def __call__(self, *values: Any) -> Any:
        if self.asks:
            raise _Asked(list(values))
        if self.compiles >= MOST_COMPILES and self.compiles > self.hits:
            raise _NotReplayed(again=True)
        try:
            return self.call(values, {})
        except Exception as error:
            if isinstance(error, TranspileError | Warning):
                raise
            if not self.host.harmless:
                note = (
                    f"The Python effects of `{self.name}` follow its graph, and have not happened."
                )
                error.__notes__ = [*getattr(error, "__notes__", ()), note]
                raise
        raise _NotReplayed

    def eager(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise _NotReplayed

    def refused(self, error: Refusal, entry: Entry, values: list[Any]) -> None:
        raise _NotReplayed(again=True)

    def built(self, entry: Entry, values: list[Any]) -> None:
        """Give the replay up if the graph reads something that an effect changes."""
        stage = self._stage_of()
        assert stage is not None
        given = dict(zip(self.names, values))
        reached = entry.guards.reached.keys() | map(id, values)
        changed = hosts.changed_objects(self.host, stage.run, given)
        stateful = (
            one for one in changed if one is not None and not is_library(one) or _is_container(one)
        )
        names = hosts.names_read(entry.guards)
        if self.host.changes & names or any(id(one) in reached for one in stateful):
            raise _NotReplayed(again=True)


def _is_container(value: Any) -> bool:
    return hasattr(type(value), "__len__")


def _is_nested() -> bool:
    """Whether the call is part of someone else's graph, or of a replica's step."""
    contexts = (backends.load(name).context() for name in backends.imported())
    return any(one.nested or one.replica for one in contexts)


def _containers(values: list[Any]) -> set[int]:
    return {k for k, one in enumerate(values) if isinstance(one, list | dict)}


def _forward(layer: Any) -> tuple[str, types.FunctionType] | None:
    """Return the name and function of a layer's forward method, if it is the user's plain code."""
    backend = backends.of_class(type(layer))
    if backend is None or backend.FORWARD in getattr(layer, "__dict__", ()):
        return None
    method = getattr(type(layer), backend.FORWARD, None)
    plain = isinstance(method, types.FunctionType) and not is_library(method)
    return (backend.FORWARD, method) if plain and unwrap(method) is method else None


def _for_part(options: Options, names: Any, relaxed: bool = False) -> Options:
    """Return the options for a region or a callee, which has only some of the parameters."""
    dynamic = options.shapes.dynamic
    if isinstance(dynamic, Mapping):
        dynamic = {name: axes for name, axes in dynamic.items() if name in names} or None
    buckets = {name: one for name, one in options.shapes.buckets.items() if name in names}
    shapes = Shapes(dynamic, buckets, relaxed or options.shapes.relaxed)
    return replace(options, shapes=shapes, input_signature=None)


def _line(line: int, default: tuple[str, int]) -> str:
    file, number = place_of(line, default)
    return f"line {number}" if file == default[0] else f"{file}:{number}"
