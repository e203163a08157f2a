"""The drawings of a profile's page. Their size doesn't grow with the number of calls."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from transpile.display.markup import Content, Html, tag
from transpile.profile import events, wording
from transpile.profile.results import Compile, Function, Profile
from transpile.profile.wording import duration, plural
from transpile.runtime.objects import changes

_COLUMNS = 1000
_BINS = 32
_MOST_COMPILES = 500
"""Beyond this, neighbouring compiles are drawn as one, like calls."""
_CALLS = {
    events.STEP: "step",
    events.FIRST: "first run",
    events.EAGER: "eager call",
    events.RAISED: "failed call",
}


def _percent(part: float) -> str:
    return f"{100 * part:.3f}%"


def _legend(entries: Iterable[tuple[str, Content]]) -> Html:
    return tag("p.legend", (tag("span", tag(f"i.{style}"), text) for style, text in entries))


def shares(profile: Profile) -> Html:
    parts = list(zip(("import", "built", "step", "rest"), profile.shares.items()))
    bars = (
        tag(f"i.{style}", style=f"flex:{seconds:.6f}", title=name)
        for style, (name, seconds) in parts
    )
    labels = [
        (style, [name, " ", tag("b", duration(seconds)), " ", wording.share(seconds, profile)])
        for style, (name, seconds) in parts
    ]
    return tag("div", tag("div.shares", bars), _legend(labels))


@dataclass(frozen=True)
class _Axis:
    start: float
    end: float

    def at(self, time: float) -> float:
        return (time - self.start) / (self.end - self.start)

    def bar(self, style: str, start: float, end: float, title: str) -> Html:
        left, width = self.at(start), self.at(end) - self.at(start)
        return tag(
            f"i.{style}", style=f"left:{_percent(left)};width:{_percent(width)}", title=title
        )

    def ticks(self, zero: float) -> Iterator[tuple[float, str]]:
        """Yield the position and label of each tick on the time axis, counted from `zero`."""
        rough = (self.end - self.start) / 8
        power = 10 ** math.floor(math.log10(rough))
        step = next(k * power for k in (1, 2, 5, 10) if k * power >= rough)
        digits = max(-math.floor(math.log10(step)), 0)
        for k in range(math.ceil((self.start - zero) / step), int((self.end - zero) / step) + 1):
            yield self.at(zero + k * step), f"{k * step:,.{digits}f} s"


def timeline(profile: Profile) -> Html:
    """From the first compile to the last call, with a lane for each function and for memory."""
    spans: list[Compile | events.Called] = []
    for function in profile.functions:
        spans += [*function.compiles, *function.calls]
    start = min((one.start for one in spans), default=profile.run.start)
    end = max((one.end for one in spans), default=profile.run.end)
    margin = max(end - start, 1e-3) / 100
    axis = _Axis(start - margin, end + margin)
    ticks = list(axis.ticks(profile.run.start))
    grid = [tag("u", style=f"left:{_percent(at)}") for at, _ in ticks]
    rows: list[Content] = [
        (
            tag("a", function.name, " ", tag("small", function.compiler), href=f"#f{number}"),
            tag("div.lane", grid, _lane(function, axis)),
        )
        for number, function in enumerate(profile.functions)
    ]
    labels = (tag("span", text, style=f"left:{_percent(at)}") for at, text in ticks)
    rows += [_memory(profile, axis, grid), tag("span"), tag("div.axis", labels)]
    used = {call.kind for function in profile.functions for call in function.calls}
    legend = [(events.BUILT, "compile"), *(pair for pair in _CALLS.items() if pair[0] in used)]
    return tag("div", tag("div.timeline", rows), _legend(legend))


def _lane(function: Function, axis: _Axis) -> Iterator[Html]:
    """Yield one function's lane: its calls, and over them the compiles that they held."""
    for kind, noun in _CALLS.items():
        calls = [(one.start, one.end) for one in function.calls if one.kind == kind]
        for start, end, count in _merged(calls, axis):
            yield axis.bar(kind, start, end, plural(count, noun))
    if len(function.compiles) > _MOST_COMPILES:
        for start, end, count in _merged([(c.start, c.end) for c in function.compiles], axis):
            yield axis.bar(events.BUILT, start, end, plural(count, "compile"))
        return
    for one in function.compiles:
        said = [duration(one.seconds), changes.say(one.why), wording.outcome(one)]
        yield axis.bar(events.BUILT, one.start, one.end, "\n".join(filter(None, said)))


def _merged(spans: list[tuple[float, float]], axis: _Axis) -> list[tuple[float, float, int]]:
    """Spans that are less than a column apart become one, with their count."""
    gap = (axis.end - axis.start) / _COLUMNS
    merged: list[tuple[float, float, int]] = []
    for start, end in sorted(spans):
        if merged and start - merged[-1][1] < gap:
            merged[-1] = merged[-1][0], max(merged[-1][1], end), merged[-1][2] + 1
        else:
            merged.append((start, end, 1))
    return merged


def _memory(profile: Profile, axis: _Axis, grid: Content) -> Content:
    columns = {0: profile.resident(axis.start), _COLUMNS: profile.resident(axis.end)}
    for time, resident in profile.run.memory:
        if axis.start < time < axis.end:
            column = round(axis.at(time) * _COLUMNS)
            columns[column] = max(columns.get(column, 0), resident)
    low, high = min(columns.values()), max(columns.values())
    points = " ".join(
        f"{x},{90 - 80 * (size - low) / max(high - low, 2**20):.1f}"
        for x, size in sorted(columns.items())
    )
    area = tag("polygon", points=f"0,100 {points} {_COLUMNS},100"), tag("polyline", points=points)
    curve = tag("svg", area, viewBox=f"0 0 {_COLUMNS} 100", preserveAspectRatio="none")
    label = tag("span", "memory", tag("small", f"{wording.size(low)} to {wording.size(high)}"))
    return label, tag("div.lane.memory", grid, curve)


def histogram(steps: Sequence[float]) -> Html:
    """Return a histogram of sorted times, on a logarithmic axis."""
    least = max(steps[0], 1e-9)
    ratio = max(steps[-1] / least, 1.001)
    counts = Counter(min(int(_BINS * math.log(max(t / least, 1), ratio)), _BINS - 1) for t in steps)
    tallest = max(counts.values())
    bars = (
        tag(
            "i.step" if counts[k] else "i",
            style=f"height:{_percent(counts[k] / tallest)}",
            title=f"{plural(counts[k], 'step')} from {duration(least * ratio ** (k / _BINS))}",
        )
        for k in range(_BINS)
    )
    ends = (tag("span", text) for text in (duration(steps[0]), "log scale", duration(steps[-1])))
    return tag("div", tag("div.histogram", bars), tag("div.ends", ends))
