"""Turn the log of a run into figures for each function."""

from __future__ import annotations

import bisect
import functools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transpile.passes.sites import Site
from transpile.profile import events, plain_jit
from transpile.profile.process import Run
from transpile.report import Definition, Report
from transpile.runtime.diagnostics import recompiles
from transpile.runtime.objects import changes
from transpile.runtime.objects.changes import Change

_OFTEN = 3
"""How often a cause must recur to be given a cure."""


@dataclass
class Compile:
    start: float
    end: float
    why: list[Change]
    inside: str
    """The function whose compile this one is part of."""
    seconds: float = 0.0
    outcome: str = events.UNFINISHED
    nodes: int | None = None
    detail: str = ""
    first_run: events.Called | None = None


class Cause(NamedTuple):
    """Compiles that happened for one reason, in the words of the first."""

    times: int
    text: str
    cure: str


class Spread(NamedTuple):
    least: float
    median: float
    high: float
    """The 95th percentile."""
    most: float


@dataclass
class Function:
    name: str
    file: str
    line: int
    compiler: str
    library: bool
    compiles: list[Compile] = field(default_factory=list)
    calls: list[events.Called] = field(default_factory=list)
    reaches: list[tuple[str, int]] = field(default_factory=list)
    report: Report | None = None
    """What we made of it, or would."""

    def durations(self, kind: str) -> list[float]:
        return [call.seconds for call in self.calls if call.kind == kind]

    @functools.cached_property
    def steps(self) -> list[float]:
        """The times of the calls that ran a graph for the second time or later, in rising order."""
        return sorted(self.durations(events.STEP))

    @property
    def spread(self) -> Spread | None:
        steps = self.steps
        if not steps:
            return None
        high = steps[-(-95 * len(steps) // 100) - 1]
        return Spread(steps[0], statistics.median(steps), high, steps[-1])

    @property
    def built(self) -> list[Compile]:
        return [one for one in self.compiles if one.outcome == events.BUILT]

    @functools.cached_property
    def warming(self) -> float:
        """What first runs took beyond a step: the frameworks finish compiling there."""
        usual = self.spread.median if self.spread else float("inf")
        return sum(max(seconds - usual, 0.0) for seconds in self.durations(events.FIRST))

    @property
    def compile_time(self) -> float:
        return sum(one.seconds for one in self.compiles) + self.warming

    @property
    def graph_time(self) -> float:
        return sum(self.steps) + sum(self.durations(events.FIRST)) - self.warming

    @property
    def causes(self) -> list[Cause]:
        groups: dict[frozenset[Any], list[Compile]] = {}
        for one in self.compiles:
            kinds = (recompiles.cause(c) if c.subject else c.text for c in one.why)
            groups.setdefault(frozenset(kinds), []).append(one)
        return [
            Cause(len(group), changes.say(group[0].why), _cure(group[0].why, len(group)))
            for group in groups.values()
        ]


def _cure(why: list[Change], times: int) -> str:
    cures = (plain_jit.CURES.get(c.aspect, "").format(c.subject) or recompiles.cure(c) for c in why)
    return next(filter(None, cures), "") if times >= _OFTEN else ""


@dataclass
class Profile:
    run: Run
    functions: list[Function] = field(default_factory=list)
    """The functions, with the longest to compile first."""
    imports: list[events.Imported] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    """What `auto_graph` did to each plain jit, in a second run."""

    @property
    def seconds(self) -> float:
        return self.run.end - self.run.start

    @property
    def shares(self) -> dict[str, float]:
        """The seconds of the run, by what they went to."""
        known = {
            "importing frameworks": sum(one.end - one.start for one in self.imports),
            "compiling": sum(one.compile_time for one in self.functions),
            "running graphs": sum(one.graph_time for one in self.functions),
        }
        return known | {"everything else": max(self.seconds - sum(known.values()), 0.0)}

    @property
    def peak(self) -> int:
        return max((resident for _, resident in self.run.memory), default=0)

    def resident(self, time: float) -> float:
        """The process's memory, by the samples on either side."""
        samples = self.run.memory
        after = bisect.bisect(samples, (time,))
        if not 0 < after < len(samples):
            return samples[min(after, len(samples) - 1)][1] if samples else 0
        (early, low), (late, high) = samples[after - 1 : after + 1]
        return low + (high - low) * (time - early) / (late - early)

    def growth(self, one: Compile) -> float:
        """The bytes that a compile and its graph's first run added to the process."""
        spans = [(one.start, one.end)]
        if one.first_run is not None:
            spans.append((max(one.first_run.start, one.end), one.first_run.end))
        return sum(self.resident(end) - self.resident(start) for start, end in spans)

    def peak_in(self, function: Function) -> float:
        """The most memory that the process held while the function compiled or ran."""
        samples, most = self.run.memory, 0.0
        spans: list[Compile | events.Called] = [*function.compiles, *function.calls]
        for span in spans:
            first, last = (bisect.bisect(samples, (time,)) for time in (span.start, span.end))
            most = max(most, self.resident(span.end), *(size for _, size in samples[first:last]))
        return most


def gather(run: Run, log: Iterable[events.Event]) -> Profile:
    profile = Profile(run)
    functions: dict[int, Function] = {}
    compiles: dict[int | None, tuple[Function, Compile]] = {}
    for event in log:
        match event:
            case events.Called():
                _add_call(functions[event.function], event)
            case events.Defined():
                functions[event.function] = Function(*event[1:])
            case events.Began():
                outer = compiles[event.inside][0].name if event.inside in compiles else ""
                why = [Change(*one) for one in event.why]
                function, begun = (
                    functions[event.function],
                    Compile(event.time, run.end, why, outer),
                )
                if event.retry and function.built:
                    failed = function.built[-1]
                    failed.outcome, failed.detail = events.FAILED, "its first run didn't build"
                function.compiles.append(begun)
                compiles[event.compile] = function, begun
            case events.Ended():
                one = compiles[event.compile][1]
                one.end, one.seconds, one.outcome, one.nodes, one.detail = event[1:]
            case events.Explained():
                _add_report(functions[event.function], event.report)
            case events.Reaches():
                functions[event.function].reaches = [(file, line) for file, line in event.places]
            case events.Read(file, text):
                profile.files[file] = text
            case events.Imported():
                profile.imports.append(event)
            case events.Noted(text) if text not in profile.notes:
                profile.notes.append(text)
    for _, one in compiles.values():
        if one.outcome == events.UNFINISHED and not one.inside:
            one.seconds = one.end - one.start
    shown = (one for one in functions.values() if not _is_plumbing(one, profile))
    profile.functions = sorted(shown, key=lambda one: -one.compile_time)
    return profile


def _is_plumbing(function: Function, profile: Profile) -> bool:
    """Whether a library traced it for itself, as `tf.data` does, in under 1% of the run."""
    unused = function.library and not function.calls and not function.reaches
    return unused and function.compile_time < profile.seconds / 100


def _add_call(function: Function, call: events.Called) -> None:
    function.calls.append(call)
    if call.kind == events.FIRST:
        waiting = (one for one in reversed(function.compiles) if one.first_run is None)
        found = next((one for one in waiting if one.outcome == events.BUILT), None)
        if found is not None:
            found.first_run = call


def _add_report(function: Function, fields: dict[str, Any]) -> None:
    """Keep the report on its latest graph."""
    if fields["compiled"] or function.report is None or not function.report.compiled:
        function.report = Report(
            fields["source"],
            fields["compiled"],
            [Site(**site) for site in fields["sites"]],
            fields["reason"],
            fields["notes"],
            definition=Definition(function.name, function.file, function.line),
            origins=[(file, line) for file, line in fields["origins"]],
        )
