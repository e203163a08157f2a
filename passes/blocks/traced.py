"""Leave a model's call to a trace, where inlining it would only give MindSpore more to parse.

A trace runs the model's Python, with its loops over layers, and gives bare operators. So a Cell is
inlined only if the passes have something to do in it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects, unrolled
from transpile.passes.analyse.types import (
    UNKNOWN,
    Tensor,
    Type,
    data,
    holds,
)
from transpile.passes.job import Job
from transpile.passes.tree import Node
from transpile.passes.values.constants import outer_tensors

_TRACED = (effects.ANY - {effects.PYTHON}).union(
    (effects.UNROLLED, effects.SIZE, effects.LENGTH, effects.PINNED, effects.MAKES)
)
"""The effects for which no pass has to see the code."""


def takes(job: Job, call: Node) -> bool:
    """Whether a call that stands in no loop, and under no tensor's branch, is left to a trace."""
    flow, maker = job.flow, job.facts.shared_calls
    callee = flow.callees.get(call)
    if not (maker and maker.traces and callee and callee.via == "cell"):
        return False
    if not tree.is_path(call.func) or flow.type(call.func) != callee.receiver:
        return False
    given = [one.value if type(one) is gast.Starred else one for one in call.args]
    given += [keyword.value for keyword in call.keywords]
    if any(holds(flow.type(one), _needs_passes) for one in (*given, call)):
        return False
    if holds(flow.type(call), lambda kind: type(data(kind)) is float):
        return False  # a graph would round it
    if any(one.kind not in _TRACED for one in flow.effects.get(call, ())):
        return False
    if any(map(outer_tensors, _inlined(flow, call, set()))):  # these are to become inputs
        return False
    key = sites.key_of(tree.statement("for _ in ():\n pass", call.func))
    return key not in job.plan.failed and maker.trace_whole(callee.receiver)


def _needs_passes(kind: Type) -> bool:
    """Whether a trace can't take or give the value, or a pass has to follow it."""
    plain = isinstance(kind, Tensor) and not (kind.weak or kind.variable)
    return not plain and data(kind) is UNKNOWN


def _inlined(flow: Any, call: Node, seen: set[Any]) -> Iterator[Any]:
    """Yield the flow of each function that inlining a call would bring in."""
    for inner in flow.entered.get(call, ()):
        if inner not in seen:
            seen.add(inner)
            yield inner
            for one in inner.callees:
                yield from _inlined(inner, one, seen)


def report(job: Job, call: Node, site: sites.Key) -> None:
    """Give each loop over layers under a traced call a site, with what the call's `site` shares."""
    maker, walked = job.facts.shared_calls, dict[sites.Key, list[Type]]()
    if maker is None or not job.effects(effects.UNROLLED, call):
        return
    for outer in job.flow.entered.get(call, ()):
        for flow in outer.with_callees():
            for loop in unrolled.loops_in(flow):
                if layers := unrolled.walked_layers(flow, loop):
                    walked.setdefault(sites.key_of(loop), []).extend(layers)
    for key, layers in reversed(walked.items()):  # the innermost has the first claim
        maker.attribute(site, key, layers)
