"""Decide whether a function may be compiled as it is written, which is what plain jit does.

It may unless plain jit would be silently wrong. A build that fails is no danger, and Python
effects that the analysis can't settle are left to the monitor that watches the build.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import gast

from transpile.passes import tree
from transpile.passes.analyse import aliases, effects, growth
from transpile.passes.analyse.causes import DOUBTS, Cause
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.types import (
    UNKNOWN,
    Known,
    Mapping,
    Mixed,
    Number,
    Record,
    Seq,
    Tensor,
    Type,
    holds,
    is_number,
    is_weak,
    length_of,
    sizes_of,
    variety,
)
from transpile.passes.branches import selects
from transpile.passes.job import Job
from transpile.passes.normalise import idioms, loops, weights
from transpile.passes.sites import NeedsStaticValue, Refusal
from transpile.passes.survey import whole_function
from transpile.passes.tree import Node


def check(job: Job) -> None:
    """Fill in what holds for the function as a whole. Raises `Refusal` if it must run eagerly."""
    whole_function.framework(job)
    flow, body = job.flow, job.function.body
    if tree.contains(body, (gast.Yield, gast.YieldFrom, gast.Await)):
        raise _refusal(job.function, "a graph can't be suspended")
    aliases.check(job.function, flow, job.live, ())
    for effect in flow.effects_in(body, (effects.PYTHON,)):
        if effect.cause not in (DOUBTS if job.facts.traces else (Cause.IN_PLACE,)):
            raise whole_function.refusal_for(effect)
    if job.dynamic and flow.effects_in(body, (effects.SIZE, effects.LENGTH)):
        raise NeedsStaticValue(
            job.function.lineno, "as written, it reads the size of a dynamic axis"
        )
    for _, loop in job.statements(tree.LOOPS) if job.target.steps else ():
        loops.refuse_unrolling(job, loop, growth.grown(flow, job.live, loop))
    whole_function.check_result(job)
    if holds(flow.result, is_weak):
        raise _refusal(job.function, "it returns a number or an array that would become a tensor")
    _check_arrays(flow)
    for inner in flow.with_callees():
        for node in (*inner.arms, *inner.types):
            if math.prod(sizes_of(inner.type(getattr(node, "test", None))) or ()) != 1:
                raise _refusal(node, "the condition has more than one element")
            if hasattr(node, "test") and isinstance(inner.type(node.test), Tensor):
                if any(selects.is_alias(flow, kind) for kind in _chosen(inner, node)):
                    raise _refusal(node, "a tensor chooses a weight, which may be updated")
    if job.dialect.parses:
        _check_mindspore(job)
    whole_function.graph_traits(job)
    note_autograph(job)
    job.survey.small, job.survey.doubts = False, job.effects(effects.PYTHON)


def _refusal(at: Node, cause: str) -> Refusal:
    return Refusal("F304", at.lineno, cause, "move this code out of the function")


def _chosen(flow: Flow, branch: Node) -> list[Type]:
    """The types of what a conditional hands on."""
    if type(branch) is gast.IfExp:
        return [flow.type(branch)]
    after = flow.after.get(branch, {})
    weights = [name for name in tree.stores(branch) if getattr(after.get(name), "variable", False)]
    live = Liveness(flow.function).outliving(branch) if weights else ()
    return [after[name] for name in weights if name in live]


def _check_arrays(flow: Flow) -> None:
    """Refuse code that uses a NumPy array's methods, since it enters the graph as a tensor."""
    for one in flow.with_callees():
        for node in one.types:
            if type(node) is gast.Attribute and node.attr not in ("shape", "ndim"):
                used = [node.value]
            else:
                callee = getattr(one.type(getattr(node, "func", None)), "name", "")
                used = node.args if callee.startswith("builtins.") and callee[9:] != "len" else []
            if any(getattr(one.type(value), "weak", "") == "array" for value in used):
                raise _refusal(node, f"{tree.quote(node)} needs a NumPy array, not a tensor")


def _check_mindspore(job: Job) -> None:
    idioms.refuse_misread(job)
    whole_function.refuse_shifting_closures(job)
    flow, gradient = job.flow, job.target.gradient or job.flow.differentiates
    for inner in flow.with_callees():
        for node, found in inner.effects.items():
            if any(
                one.cause == Cause.IN_PLACE and one.subject is getattr(node, "func", 0)
                for one in found
            ):
                if _is_view(inner, getattr(node.func, "value", None)):
                    raise _refusal(
                        node, f"MindSpore's graphs may lose {tree.quote(node)}, on a view"
                    )
    for node in flow.effects:
        if weights.is_update(flow, node) and tree.identifier(node.value) != "self":
            raise _refusal(node, f"MindSpore may lose updates after it sets {tree.quote(node)}")
    if gradient and flow.effects_in(job.function.body, (effects.RECORD,)):
        raise _refusal(job.function, "MindSpore's graphs lose the gradient of a record")
    if holds(flow.result, _is_inexact):
        raise _refusal(job.function, "it returns a Python number, which a graph would round")
    for inner, node in _steered(flow):
        if isinstance(node, tree.LOOPS) and inner.effects_in(node, (effects.STATE,)):
            raise _refusal(node, "MindSpore may drop a loop on a tensor that only updates weights")
        if _changes_numbers(inner, node) or _changes_objects(inner, node):
            raise _refusal(node, "a Python value changes under a condition on a tensor")
        if _exit_picks_value(inner, node):
            raise _refusal(node, "an exit on a tensor decides a Python value, or a list's length")
        ends = [end or {} for end in inner.arms[node]]
        for name in tree.stores(node) if gradient else ():
            if selects.ranks_differ([end.get(name, UNKNOWN) for end in ends]):
                raise _refusal(node, f"the rank of `{name}` depends on a tensor's value")


def _is_view(flow: Flow, node: Node) -> bool:
    """Whether it is a part of another tensor, or a variable that is ever bound to one."""
    if type(node) is gast.Subscript:
        return isinstance(flow.type(node.value), Tensor)
    for one in flow.before if (name := tree.identifier(node)) else ():
        if type(one) is gast.For and name in tree.stores(one.target):
            if any(isinstance(flow.type(part), Tensor) for part in tree.walk(one.iter)):
                return True
        elif tree.assigned_name(one) == name and type(one.value) is gast.Subscript:
            if _is_view(flow, one.value):
                return True
    return False


def _is_inexact(kind: Type) -> bool:
    return isinstance(kind, Number | Mixed) or (
        isinstance(kind, Known) and type(kind.value) is float
    )


def note_autograph(job: Job) -> None:
    job.survey.suits_autograph = job.facts.traces and _suits_autograph(job)


def _suits_autograph(job: Job) -> bool:
    """Whether TensorFlow's AutoGraph would keep the meaning of the function and its callees.

    It traces both arms of a branch, and a loop's body once. It makes tensors of Python numbers.
    """
    makes = job.flow.effects_in(job.function.body, (effects.MAKES,))
    changing = set()
    for flow, node in _steered(job.flow, tensor_loops=True):
        if flow is job.flow and node in job.choices.outlined:
            continue
        if _changes_objects(flow, node) or (makes and flow.effects_in(node, (effects.PINNED,))):
            return False
        if _exit_picks_value(flow, node):
            return False
        if _changes_numbers(flow, node):
            unlike = Number if type(node) is gast.For else Number | Mixed
            if holds(job.flow.result, lambda kind: isinstance(kind, unlike)):  # noqa: B023
                return False
            changing.add(flow)
    return not any(
        _asks_identity(flow, one) for flow in changing for one in tree.walk(flow.function)
    )


def _steered(flow: Flow, tensor_loops: bool = False) -> Iterator[tuple[Flow, Node]]:
    """The branches and loops that a tensor steers, in a function and in those that it calls."""
    for one in flow.with_callees():
        for node in one.arms:
            if isinstance(node, gast.If):
                steered = isinstance(one.type(node.test), Tensor | Mixed)
            else:
                steered = node in one.dynamic
            if tensor_loops and isinstance(node, gast.For):
                converts = one.effects_in(node.iter, (effects.CONVERT,))
                steered |= isinstance(one.type(node.iter), Tensor) or bool(converts)
            if steered:
                yield one, node


def _changes_objects(flow: Flow, node: Node) -> bool:
    before = flow.before.get(node, {})
    lists = [n for n in tree.mutated(node) if n in before and not isinstance(before[n], Tensor)]
    return bool(lists or flow.effects_in(node, (effects.PYTHON, effects.LOSS)))


def _changes_numbers(flow: Flow, node: Node) -> bool:
    after = flow.after.get(node, {})
    own = set(tree.stores(node)) - set(tree.stores(getattr(node, "target", [])))
    kinds = (after.get(name, UNKNOWN) for name in own)
    return any(is_weak(kind) or isinstance(kind, Number | Mixed) for kind in kinds)


def _exit_picks_value(flow: Flow, node: Node) -> bool:
    """Whether a `return`, `break` or `continue` in it decides what no graph can leave open."""
    if not tree.contains(node, (gast.Return, gast.Break, gast.Continue)):
        return False
    nodes = list(tree.walk(flow.function.body, into_functions=False))
    around = (one for one in nodes if isinstance(one, tree.LOOPS) and node in tree.walk(one))
    if any(_changes_objects(flow, loop) for loop in around):
        return True
    if not tree.contains(node, gast.Return) or _is_fixed(flow.result):
        return False
    # Where unlike types meet, the result's is unknown, as it is for the value of unknown code.
    returned = (flow.type(one.value) for one in nodes if type(one) is gast.Return and one.value)
    return not holds(flow.result, lambda kind: kind is UNKNOWN) or any(
        holds(kind, is_number) for kind in returned
    )


def _is_fixed(kind: Type) -> bool:
    """Whether a value is the same on every path, but for what its tensors hold."""
    if isinstance(kind, Seq | Mapping):
        return length_of(kind) is not None and all(map(_is_fixed, variety(kind)))
    return isinstance(kind, Known | Tensor | Record)


def _asks_identity(flow: Flow, node: Node) -> bool:
    """Whether it is `flag is True`, or `isinstance(count, int)`, of what would be a tensor."""
    if isinstance(node, gast.Compare) and isinstance(node.ops[0], gast.Is | gast.IsNot):
        asked = node.left if flow.type(node.comparators[0]) != Known(None) else None
    else:
        asked = (
            node.args[0] if tree.stem(node) == "isinstance" and type(node) is gast.Call else None
        )
    return is_weak(flow.type(asked)) or isinstance(flow.type(asked), Number | Mixed)
