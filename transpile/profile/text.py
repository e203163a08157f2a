"""The profile for a terminal."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator

from transpile.passes.sites import QUIET
from transpile.profile import events, wording
from transpile.profile.results import Function, Profile
from transpile.profile.wording import duration, plural

_MOST_CAUSES = 8


def render(profile: Profile) -> str:
    lines = [
        f"{wording.command(profile)}: {duration(profile.seconds)}, {wording.ending(profile)}, "
        f"peak memory {wording.size(profile.peak)}"
    ]
    for name, seconds in profile.shares.items():
        lines.append(f"  {name:<21}{duration(seconds):>9}{wording.share(seconds, profile):>6}")
    for function in profile.functions:
        lines += ["", f"{function.name}  ({function.compiler}, {wording.place(function)})"]
        for label, said in _rows(function, profile):
            lines += [f"  {'' if k else label:<15}{line}" for k, line in enumerate(said)]
    if not profile.functions:
        lines += ["", wording.NOTHING]
    lines += [f"note: {note}" for note in profile.notes]
    if profile.advice:
        lines += ["", "measured with `auto_graph` in place of plain jit:"]
        lines += [f"  {line}" for line in profile.advice]
    return "\n".join(lines) + "\n"


def _rows(function: Function, profile: Profile) -> Iterator[tuple[str, list[str]]]:
    seconds, spread = function.compile_time, function.spread
    total = f"{len(function.built):,} in {duration(seconds)}"
    outcomes = Counter(filter(None, map(wording.outcome, function.compiles)))
    yield "compiles", [f"{total}, {wording.share(seconds, profile)} of the run"]
    yield "", [f"{times} × {text}" for text, times in outcomes.most_common(_MOST_CAUSES)]
    yield "why", list(_causes(function))
    if spread is not None:
        figures = zip(("min", "median", "95%", "max"), map(duration, spread))
        yield "steps", [f"{len(function.steps):,}: " + ", ".join(map(" ".join, figures))]
    if other := wording.other_calls(function):
        yield "other calls", [", ".join(other)]
    if nodes := wording.nodes(function):
        yield "graph", [f"{nodes} nodes"]
    peak = wording.size(profile.peak_in(function))
    yield "memory", [f"{wording.growth(function, profile)} in compiles, peak {peak}"]
    if function.report is not None:
        ours = wording.is_ours(function)
        sites = [
            str(dataclasses.replace(site, file=wording.path(site.file)))
            for site in function.report.sites
            if site.code not in QUIET
        ]
        if not ours:
            sites = [one.replace(" became ", " would become ", 1) for one in sites]
            notes = [line for note in function.report.notes for line in note.splitlines()]
            sites = sites + notes or ["nothing"]
        yield "sites" if ours else "would rewrite", sites
        if function.durations(events.DIVIDED):
            yield "regions", function.report.notes


def _causes(function: Function) -> Iterator[str]:
    causes = function.causes
    shown = sorted(causes, key=lambda one: -one.times)[:_MOST_CAUSES]
    for one in causes:
        if one in shown:
            yield f"{one.times} × {wording.cause(one)}"
            yield from [f"    help: {one.cure}"] * bool(one.cure)
    if len(causes) > len(shown):
        yield f"and {plural(len(causes) - len(shown), 'rarer cause')}"
