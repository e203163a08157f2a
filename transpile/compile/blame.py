"""Trace a graph's error to the user's line and to a site, and rule out that site's strategy."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable
from dataclasses import replace

from transpile.compile.generate import Generated
from transpile.frontend import sources
from transpile.passes import sites
from transpile.passes.sites import Key, Obstacle, Plan, Refusal, Site
from transpile.runtime import determinism
from transpile.runtime.errors import BuildError, summary


def origins_of(generated: Generated, error: BaseException) -> list[int]:
    """The user's lines that an error passed through, outermost first."""
    path = generated.path
    lines = [f.lineno or 0 for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    lines += map(int, re.findall(re.escape(path) + r'(?::|", line )(\d+)', str(error)))
    found = [generated.origin(path, line) for line in lines]
    return [line for line in found if line]


def site_of(generated: Generated, error: BuildError) -> Key | None:
    """Return the innermost rewritten site that an error passed through."""
    lines = reversed(origins_of(generated, error.__cause__ or error))
    return next(filter(None, (_site_at(generated, line) for line in lines)), None)


def _site_at(generated: Generated, line: int, only_loops: bool = False) -> Key | None:
    choices = generated.transpiled.choices
    around = [key for key in choices.used if line in choices.spans[key]]
    if only_loops:
        around = [key for key in around if key[0] == "L" and key not in choices.reused]
    return min(around, key=lambda key: len(choices.spans[key]), default=None)


def conceded_sites(made: Iterable[Generated], conceded: dict[str, list[str]]) -> dict[Key, Site]:
    """Return the sites of the loops that a build has given another strategy, or unrolled."""
    found = {}
    for generated in made:
        for place in generated.places.keys() & conceded.keys():
            strategy, reason = conceded[place]
            if not (key := _site_at(generated, generated.places[place], only_loops=True)):
                continue
            if not strategy:
                found[key] = sites.site(key, "L203", "kept", f"it is unrolled: {reason}")
            elif (chosen := generated.transpiled.choices.sites[key]).code == "L103":
                found[key] = replace(
                    chosen, reason=f"its terms are computed by {strategy}: {reason}"
                )
            else:
                found[key] = replace(chosen, strategy=strategy, reason=reason)
    return found


def step_down(generated: Generated, plan: Plan, error: BuildError, suspects: list[Key]) -> None:
    """Rule out the present strategy of these sites. Raises `Refusal` when there is none left."""
    transpiled, cause = generated.transpiled, error.__cause__ or error
    origins = origins_of(generated, cause)
    determinism.check_failure(cause, *sources.place([transpiled.function.lineno, *origins][-1]))
    for key in suspects:
        failures = plan.failed.setdefault(key, {})
        failures[next((r for r in transpiled.choices.used[key] if r not in failures), "")] = (
            summary(cause)
        )
    if not suspects or any("" in plan.failed[key] for key in suspects):
        raise refusal_for(generated, error)


def refusal_for(generated: Generated, error: BuildError) -> Refusal:
    """Return the refusal for a graph that failed to build, and has no site left to blame."""
    cause = error.__cause__ or error
    line = [generated.transpiled.function.lineno, *origins_of(generated, cause)][-1]
    determinism.check_failure(cause, *sources.place(line))
    fix = "run it with TRANSPILE_DISABLE=1 to see whether eager code fails too"
    why = f"its graph failed to build ({summary(cause)})"
    refusal = Refusal("F302", line, why, fix, Obstacle.REWRITE)
    refusal.sites, refusal.__cause__ = (
        [*map(_kept, generated.transpiled.choices.sites.values())],
        cause,
    )
    return refusal


def _kept(site: Site) -> Site:
    if site.strategy == "kept":
        return site
    return Site(
        site.line,
        "F302",
        "kept",
        "no rewritten form of the function builds",
        site.column,
        kind=site.kind,
    )
