"""Guard what a function's graph will bake in, in a time that has a bound."""

from __future__ import annotations

import contextlib

from transpile.compile.generate import survey_names
from transpile.compile.request import Request
from transpile.passes.sites import Refusal
from transpile.runtime.objects.scan import TooMuchCode

FEW_FUNCTIONS = 100
"""Up to this many functions, all that their code names is guarded. Beyond, only what can run is."""
MOST_FUNCTIONS = 2000


def guard(request: Request) -> None:
    """Guard the objects that the function reaches, in a time that doesn't grow with dead code."""
    guards = request.guards
    if request.outer is not None or guards.checks:
        return
    guards.most_functions = FEW_FUNCTIONS
    if not request.facts.deferred:
        with contextlib.suppress(TooMuchCode):
            guards.add([request.function, *request.values], baked=False)
            guards.most_functions = MOST_FUNCTIONS
            return
    survey_names(request.function, request.arguments, request.facts)
    guard_live_code(request)


def guard_live_code(request: Request) -> None:
    guards, facts = request.guards, request.facts
    guards.clear()
    guards.most_functions, guards.implied = MOST_FUNCTIONS, set(facts.implied)
    guards.live = dict.fromkeys(facts.deferred, ()) | dict.fromkeys(
        facts.analysed, facts.live_names
    )
    try:
        guards.add([request.function, *request.values, *facts.analysed.values()], baked=False)
    except TooMuchCode:
        cause = f"it can reach more than {MOST_FUNCTIONS:,} functions, which are too many to guard"
        raise Refusal("F306", 0, cause, "pass it plain values in place of large objects") from None
