"""Turn an attempt into what a framework builds, for a call and for an exported file alike."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from transpile.compile.driver import Attempt
from transpile.compile.request import Request
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import UNANALYSED, Cause
from transpile.passes.results import Transpiled
from transpile.runtime import backends
from transpile.runtime.backends import Recipe
from transpile.runtime.call.groups import Groups


def parameters(transpiled: Transpiled, own: Sequence[str]) -> list[str]:
    """Those of the generated function: the user's, and then the captured tensors."""
    return [*own, *(one.parameter for one in transpiled.interface.captured)]


def groups(transpiled: Transpiled, names: Sequence[str]) -> Groups:
    grouped = {names.index(name): layout for name, layout in transpiled.interface.grouped.items()}
    return Groups(transpiled.interface.layouts, grouped, transpiled.interface.positioned)


def complete(
    recipe: Recipe, attempt: Attempt, request: Request, signature: inspect.Signature
) -> None:
    """Add what the analysis, the fallback order and the user's options have settled."""
    transpiled, backend = attempt.transpiled, backends.load(attempt.transpiled.framework)
    unanalysed = any(one.cause in UNANALYSED for one in transpiled.survey.graph_effects)
    recipe.options = request.options.for_jit(transpiled.framework)
    recipe.xla, recipe.pure = (
        attempt.xla,
        not (transpiled.survey.graph_effects or transpiled.survey.doubts),
    )
    recipe.runs_replicas = any(
        one.cause == Cause.REPLICAS for one in transpiled.survey.graph_effects
    )
    recipe.draws = bool(unanalysed or attempt.skipped or effects.RANDOM in transpiled.survey.traits)
    recipe.differentiated |= transpiled.survey.differentiates
    recipe.tests_sizes, attempt.observed = transpiled.survey.tests_sizes, recipe.observed
    recipe.records_as_tuples = attempt.skipped is None
    # What MindSpore hands to Python at run time has a gradient of zero.
    recipe.strict_syntax = bool(unanalysed or attempt.skipped) and transpiled.survey.differentiates
    if (
        unanalysed
        or attempt.skipped
        or effects.LOSS in transpiled.survey.traits
        or request.facts.reads_losses
    ):
        recipe.layers = [one for one in request.watch.reached.values() if backend.has_losses(one)]
    if attempt.skipped is not None:
        call = inspect.BoundArguments(signature, dict(zip(signature.parameters, recipe.args)))
        recipe.args, recipe.kwargs = list(call.args), call.kwargs
    if attempt.autograph:
        recipe.body = backend.converted(recipe.body)
