"""Choose how closely a build is watched for Python effects that the analysis may have missed."""

from __future__ import annotations

import builtins
import contextlib
import types
from typing import Any

import gast

from transpile.compile.generate import Generated
from transpile.compile.guarding import guard_live_code
from transpile.compile.request import Request
from transpile.frontend import sources
from transpile.frontend.live import LiveFacts
from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import UNANALYSED, Cause
from transpile.passes.analyse.types import Api
from transpile.passes.sites import Obstacle, Refusal
from transpile.runtime.errors import EffectSeen
from transpile.runtime.objects import monitor as monitors
from transpile.runtime.objects.functions import LIFECYCLE, is_library

_MOVE = "move it out of the function, or into the caller"


def monitor(
    request: Request, generated: Generated, skipped: Refusal | None
) -> contextlib.AbstractContextManager[None] | None:
    """What to build the graph inside. None if the analysis has covered all the code."""
    transpiled, facts, guards = generated.transpiled, request.facts, request.guards
    causes = {one.cause for one in transpiled.survey.graph_effects} & UNANALYSED
    parses = transpiled.framework == "mindspore"
    guards.imply(facts.implied, [request.function, *request.values])
    if Cause.CALLBACK in causes or (parses and causes and _suspect(request)):
        guard_live_code(request)
    suspect = _suspect(request) if causes or not parses else None
    if parses and suspect is not None:  # the compiler doesn't run it, so nothing could be seen
        cause = (
            f"`{suspect.__qualname__}` may have a Python effect, and can't be analysed from here"
        )
        fix = "call it directly, or keep its effect out of the function"
        raise Refusal("F301", sources.line(suspect.__code__), cause, fix)
    if (
        skipped
        and guards.tensors
        and any(one.cause == Cause.IDENTITY for one in transpiled.survey.doubts)
    ):
        raise skipped  # a captured tensor is another object in the graph
    calls = not parses and bool(suspect or skipped or Cause.UNKNOWN in causes)
    if not (calls or causes or facts.met_unbuilt):
        return None
    return monitors.watching(guards, calls)


def _suspect(request: Request) -> types.FunctionType | None:
    """A function that the call can reach, that wasn't analysed, and that looks effectful."""
    facts = request.facts
    for code, function in request.guards.codes.items():
        covered = code in facts.analysed or code in facts.deferred or code.co_name in LIFECYCLE
        if not covered and _looks_effectful(function, facts):
            return function
    return None


def _looks_effectful(function: types.FunctionType, facts: LiveFacts) -> bool:
    try:
        node = sources.of(function).node
    except (sources.NoSource, RecursionError):
        return True
    own = tree.local_names(node) - set(tree.parameters(node))
    if not own.issuperset(tree.mutated(node.body)):
        return True
    for one in tree.walk(node.body):
        stores = type(one) is gast.Attribute and type(one.ctx) is not gast.Load
        if stores or isinstance(one, gast.Global | gast.Nonlocal):
            return True
        if type(one) is gast.Call and _is_impure(_callee(one.func, function, own), facts):
            return True
    return False


def _callee(path: Any, function: types.FunctionType, own: set[str]) -> Any:
    """What a path through globals and modules leads to. None for any other."""
    if type(path) is gast.Attribute:
        owner = _callee(path.value, function, own)
        plain = isinstance(owner, types.ModuleType) or type(owner).__module__ in (
            "logging",
            "random",
        )
        return getattr(owner, path.attr, None) if plain else None
    name = tree.identifier(path)
    if name is None or name in own:
        return None
    return function.__globals__.get(name, vars(builtins).get(name))


def _is_impure(callee: Any, facts: LiveFacts) -> bool:
    home = type(getattr(callee, "__self__", None)).__module__
    if home in ("logging", "random") or home.startswith("numpy.random"):
        return True
    kind = facts.describe(callee) if callable(callee) and is_library(callee) else None
    if not isinstance(kind, Api):
        return False
    if not effects.framework_of(kind.name):
        return not facts.is_pure(kind) or kind.name in ("builtins.setattr", "builtins.next")
    effect = effects.of_library_call(kind.name)
    return effect is not None and effect.kind == effects.PYTHON and effect.cause not in UNANALYSED


def refusal_for(seen: EffectSeen, generated: Generated) -> Refusal:
    """The reason to stay eager, at the user's line if that is known."""
    doubts = generated.transpiled.survey.doubts or [
        one for one in generated.transpiled.survey.graph_effects if one.cause in UNANALYSED
    ]
    line = generated.origin(*seen.place) if seen.place else 0
    obstacle = Obstacle.FIRST_USE if seen.first_use else Obstacle.EFFECT
    return Refusal("F301", line or (doubts[0].line if doubts else 0), seen.text, _MOVE, obstacle)
