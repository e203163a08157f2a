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
from transpile.runtime.backends import GraphSpec
from transpile.runtime.call.groups import Groups


def parameters(transpiled: Transpiled, own: Sequence[str]) -> list[str]:
    """Return the generated function's parameters: the user's, and then the captured tensors."""
    return [*own, *(one.parameter for one in transpiled.interface.captured)]


def groups(transpiled: Transpiled, names: Sequence[str]) -> Groups:
    grouped = {names.index(name): layout for name, layout in transpiled.interface.grouped.items()}
    return Groups(transpiled.interface.layouts, grouped, transpiled.interface.positioned)


def complete(
    spec: GraphSpec, attempt: Attempt, request: Request, signature: inspect.Signature
) -> None:
    """Add what the analysis, the fallback order and the user's options have settled."""
    transpiled, backend = attempt.transpiled, backends.load(attempt.transpiled.framework)
    unanalysed = any(one.cause in UNANALYSED for one in transpiled.survey.graph_effects)
    spec.options = request.options.for_jit(transpiled.framework)
    spec.xla, spec.pure = (
        attempt.xla,
        not (transpiled.survey.graph_effects or transpiled.survey.doubts),
    )
    spec.runs_replicas = any(one.cause == Cause.REPLICAS for one in transpiled.survey.graph_effects)
    spec.analysed = not (unanalysed or attempt.skipped)
    spec.draws = not spec.analysed or effects.RANDOM in transpiled.survey.traits
    spec.differentiated |= transpiled.survey.differentiates
    spec.tests_sizes, attempt.observed = transpiled.survey.tests_sizes, spec.observed
    spec.varying_sizes = transpiled.survey.varying_sizes
    spec.shares = request.shares and request.options.optimize != "steps"
    spec.shares &= not spec.context.replica
    spec.weights = len(request.guards.variables)
    spec.concedes = not (transpiled.dynamic or attempt.autograph or request.target.casts)
    spec.repeats = attempt.reuse.repeats if attempt.lowers else None
    if attempt.lowers:
        reached = request.guards.reached.values()
        spec.repeats.layers = [one for one in reached if hasattr(type(one), backend.FORWARD)]
    if "name" not in request.guards.names:
        spec.anonymous = [
            w for w in request.guards.variables if backends.of_class(type(w)) is backend
        ]
    spec.records_as_tuples = attempt.skipped is None
    # What MindSpore hands to Python at run time has a gradient of zero.
    spec.strict_syntax = not spec.analysed and transpiled.survey.differentiates
    if not spec.analysed or effects.LOSS in transpiled.survey.traits or request.facts.reads_losses:
        spec.layers = [one for one in request.guards.reached.values() if backend.has_losses(one)]
    if attempt.skipped is not None:
        call = inspect.BoundArguments(signature, dict(zip(signature.parameters, spec.args)))
        spec.args, spec.kwargs = list(call.args), call.kwargs
    if attempt.autograph:
        spec.body = backend.converted(spec.body)
