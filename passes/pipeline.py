"""The passes, in order. A new rewrite is one file and one line here."""

from __future__ import annotations

from collections.abc import Callable, Collection

import gast

from transpile.passes import as_written, sites, tree
from transpile.passes.analyse.facts import Facts, Scope
from transpile.passes.analyse.flow import Env
from transpile.passes.emit import bindings, emitter
from transpile.passes.job import Job, Target
from transpile.passes.normalise import (
    exits,
    expand,
    idioms,
    loops,
    masks,
    records,
    returned,
    sizes,
    syntax,
    weights,
)
from transpile.passes.rewrite import (
    anchoring,
    axes,
    branches,
    checks,
    collections,
    constants,
    draws,
    dropped,
    filters,
    grouping,
    inputs,
    items,
    ladder,
    layers,
    numbers,
    outline,
    precision,
    promote,
    reductions,
    schedule,
    split,
    stacking,
    survey,
    symbolic,
    tidy,
)
from transpile.passes.sites import Baked, Obstacle, Plan, Refusal
from transpile.passes.tree import Node

PASSES: tuple[Callable[[Job], None], ...] = (
    inputs.screen,
    syntax.run,
    survey.framework,
    constants.hoist,
    expand.run,
    survey.framework,
    sizes.run,
    survey.python_effects,
    idioms.refuse_misread,
    returned.run,
    records.run,
    masks.run,
    weights.run,
    constants.hoist,
    constants.capture,
    constants.forward_aliases,
    draws.ahead,
    loops.choose,
    draws.refuse_others,
    exits.returns,
    collections.reversals,
    loops.run,
    filters.run,
    exits.run,
    items.run,
    expand.run,
    schedule.run,
    promote.run,
    checks.run,
    reductions.run,
    dropped.run,
    collections.run,
    collections.last_values,
    promote.fill_unset,
    inputs.run,
    grouping.run,
    stacking.collections,
    numbers.run,
    stacking.parameters,
    axes.run,
    split.run,
    branches.run,
    ladder.run,
    tidy.run,
    promote.declare,
    axes.sizes,
    symbolic.run,
    precision.run,
    survey.graph_traits,
    as_written.note_autograph,
    anchoring.run,
    outline.run,
    layers.chains,
    bindings.check,
)


def transpile(
    function: Node,
    arguments: Env,
    scope: Scope,
    facts: Facts,
    target: Target,
    plan: Plan,
    taken: Collection[str] = (),
) -> Job:
    """Rewrite a copy of the function. Raises `Refusal` if it must not become a graph."""
    while True:
        job = Job(tree.clone(function), dict(arguments), scope, facts, target, plan)
        job.original = function
        job.names.update(taken)
        given_up = len(plan.kept)
        try:
            for one in PASSES:
                one(job)
                if job.restart:
                    break
            else:
                job.imports = emitter.emit(job)
                return job
            if len(plan.kept) == given_up:
                (_, line, _), (_, reason) = list(plan.kept.items())[-1]
                raise Refusal(
                    "F304", line, reason, "move this code out of the function", Obstacle.REWRITE
                )
        except Refusal as error:
            error.sites = _all_kept(job, function, error)
            raise
        except (Baked, RecursionError):
            raise
        except Exception as error:  # a fault of ours must not stop a program that runs eagerly
            cause = f"the pass `{one.__module__}` failed ({type(error).__name__}: {error})"
            fix = "report this as a bug in transpile"
            raise Refusal("F304", function.lineno, cause, fix, Obstacle.FAULT) from error


def _all_kept(job: Job, function: Node, error: Refusal) -> list[sites.Site]:
    found = []
    for node in tree.walk(function.body):
        if isinstance(node, (gast.If, gast.IfExp, *tree.LOOPS, *tree.COMPREHENSIONS)):
            key = sites.key_of(node)
            code, reason = job.plan.kept.get(key, (error.code, f"nothing is rewritten: {error}"))
            found.append(sites.site(key, code, "kept", reason))
    return found
