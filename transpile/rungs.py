"""Trace a graph's error to the user's line and to a site, and take that site a rung down."""

from __future__ import annotations

import re
import traceback

from transpile import sources
from transpile.generate import Generated
from transpile.passes.sites import Plan, Site, StaysEager
from transpile.runtime import determinism
from transpile.runtime.errors import BuildError, summary


def origins_of(generated: Generated, error: BaseException) -> list[int]:
    """The user's lines that an error passed through, outermost first."""
    path = generated.module.__file__ or ""
    lines = [f.lineno or 0 for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    lines += map(int, re.findall(re.escape(path) + r'(?::|", line )(\d+)', str(error)))
    found = [generated.origins[line - 1] for line in lines if 0 < line <= len(generated.origins)]
    return [line for line in found if line]


def step_down(generated: Generated, plan: Plan, error: BuildError) -> None:
    """Rule out the rung that most likely failed. Raises `StaysEager` when there is none left."""
    job, cause = generated.job, error.__cause__ or error
    origins = origins_of(generated, cause)
    determinism.check_failure(cause, *sources.place([job.function.lineno, *origins][-1]))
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
