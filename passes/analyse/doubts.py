"""Tell the Python effects that are sure to happen from those that a trace must settle."""

from __future__ import annotations

from dataclasses import replace

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.expressions import Expressions
from transpile.passes.analyse.types import UNKNOWN, Effect, Type, data
from transpile.passes.tree import Node

_STOPPED_BY_A_TRACE = (Cause.HOST, Cause.VALUE, Cause.CREATES)
_BROAD = frozenset(("Exception", "BaseException", "RuntimeError"))


def soften_arms(flow: Expressions, branch: Node) -> None:
    """Mark the effects in a branch's arms as doubtful, since its condition isn't known."""
    if any(one.kind == effects.PYTHON for listed in flow.effects.values() for one in listed):
        for node in tree.walk(branch.body + branch.orelse):
            if node in flow.effects:
                stopped = [one for one in flow.effects[node] if _is_stopped(one)]
                flow.effects[node] = [*map(_softened, flow.effects[node])]
                flow.effects[node] += [replace(one, kind=effects.SOFTENED) for one in stopped]


def soften_store(flow: Expressions, target: Node, value: Type) -> None:
    """Mark the store of a constant as doubtful: the attribute may have that value already, or by
    the end.
    """
    if flow.facts.traces and data(value) is not UNKNOWN:
        flow.effects[target] = [*map(_softened, flow.effects.get(target, ()))]


def _is_stopped(effect: Effect) -> bool:
    return effect.kind == effects.PYTHON and effect.cause in _STOPPED_BY_A_TRACE


def _softened(effect: Effect) -> Effect:
    if effect.kind != effects.PYTHON:
        return effect
    if _is_stopped(effect):
        return replace(effect, kind=effects.STATE, cause=Cause.UNKNOWN)
    writes = effect.cause in (Cause.WRITE, Cause.OVERWRITE, Cause.NONLOCAL)
    return replace(effect, cause=Cause.MAYBE_WRITE) if writes else effect


def hides_errors(statement: Node) -> bool:
    """Whether a `try` may catch what only a running operator raises, or what only a trace does."""
    for node in tree.walk(statement):
        for handler in getattr(node, "handlers", ()):
            if not isinstance(handler.body[-1], gast.Raise):
                caught = {tree.stem(one) for one in tree.walk(handler.type or [])}
                reads = any(getattr(one, "attr", "") == "numpy" for one in tree.walk(node.body))
                if reads or not caught or "errors" in caught or caught & _BROAD:
                    return True
    return False
