"""Choose how a function with Python effects is divided between Python and graphs."""

from __future__ import annotations

from collections.abc import Callable

import gast

from transpile.passes import tree
from transpile.passes.job import Job
from transpile.passes.normalise import syntax
from transpile.passes.regions import containers, draws, partition, replay, untangle
from transpile.passes.regions.calls import Host
from transpile.passes.regions.roles import HANDFUL, Roles
from transpile.passes.sites import Refusal

_SUSPENDS = (gast.Yield, gast.YieldFrom, gast.Await)
_READS_FRAME = frozenset(("locals", "eval", "exec"))


def divide(
    start: Callable[[], Job], blamed: int, why: str, replays: bool, every: bool
) -> Host | None:
    """Return the host and regions of a function, or None if no part of it repays a graph.

    `start` gives a job for a fresh copy of the function. `blamed` and `why` are as for `Roles`.
    Unless it `replays`, each effect ends a region. With `every`, even a tiny part is a region.
    """
    for defers in (True, False)[not replays :]:
        roles = _prepared(start(), blamed, why)
        if roles is None or roles.work(roles.job.function.body) <= (least := HANDFUL * (not every)):
            return None
        draws.run(roles)
        containers.run(roles)
        host = partition.run(roles, defers, least)
        if host.notes and (host.regions or host.entries):
            return host
        if defers and host.regions and (roles := _prepared(start(), blamed, why)):
            try:
                return replay.run(roles)
            except (replay.CannotReplay, Refusal):
                continue
    return None


def _prepared(job: Job, blamed: int, why: str) -> Roles | None:
    names = {tree.identifier(node) or "" for node in tree.walk(job.function.body)}
    private = any(name.startswith("__") and not name.endswith("__") for name in names)
    if tree.contains(job.function.body, _SUSPENDS) or names & _READS_FRAME:
        return None
    if private and job.scope.class_name:  # Python would mangle it
        return None
    syntax.run(job)
    roles = Roles(job, blamed, why)
    if not (why or roles.effects(job.function.body)):
        return None
    untangle.run(roles)
    return roles
