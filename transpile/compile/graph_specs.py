"""Turn an attempt into what a framework builds, for a call and for an exported file alike."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from transpile.compile.driver import Attempt, Request
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import UNANALYSED, Cause
from transpile.passes.job import Job
from transpile.runtime import backends
from transpile.runtime.backends import Recipe
from transpile.runtime.call.groups import Groups


def parameters(job: Job, own: Sequence[str]) -> list[str]:
    """Those of the generated function: the user's, and then the captured tensors."""
    return [*own, *(one.parameter for one in job.captured)]


def groups(job: Job, names: Sequence[str]) -> Groups:
    grouped = {names.index(name): layout for name, layout in job.grouped.items()}
    return Groups(job.layouts, grouped, job.positioned)


def complete(
    recipe: Recipe, attempt: Attempt, request: Request, signature: inspect.Signature
) -> None:
    """Add what the analysis, the fallback order and the user's options have settled."""
    job, backend = attempt.job, backends.load(attempt.job.framework)
    unanalysed = any(one.cause in UNANALYSED for one in job.graph_effects)
    recipe.options = request.options.for_jit(job.framework)
    recipe.xla, recipe.pure = attempt.xla, not (job.graph_effects or job.doubts)
    recipe.runs_replicas = any(one.cause == Cause.REPLICAS for one in job.graph_effects)
    recipe.draws = bool(unanalysed or attempt.skipped or effects.RANDOM in job.traits)
    recipe.differentiated |= job.differentiates
    recipe.tests_sizes, attempt.observed = job.tests_sizes, recipe.observed
    recipe.records_as_tuples = attempt.skipped is None
    # What MindSpore hands to Python at run time has a gradient of zero.
    recipe.strict_syntax = bool(unanalysed or attempt.skipped) and job.differentiates
    if unanalysed or attempt.skipped or effects.LOSS in job.traits or request.facts.reads_losses:
        recipe.layers = [one for one in request.watch.reached.values() if backend.has_losses(one)]
    if attempt.skipped is not None:
        call = inspect.BoundArguments(signature, dict(zip(signature.parameters, recipe.args)))
        recipe.args, recipe.kwargs = list(call.args), call.kwargs
    if attempt.autograph:
        recipe.body = backend.converted(recipe.body)
