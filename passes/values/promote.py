"""Give one type to a variable that is a Python number on some paths and a tensor on others.

    def f(xs=ones(4)):
        loss = 0
        for x in xs:
            if x > 0:
                loss = loss + tf.sqrt(x)
        return loss

becomes

    def f(xs):
        loss = RT.filled((), 0, "float32")
        loss_is_tensor = False
        for x, in RT.iterations(xs):
            if x > 0:
                loss = loss + tf.sqrt(x)
                loss_is_tensor = True
        assert loss_is_tensor
        return loss

Where the difference could show, the graph checks that eager code would have had a tensor there.
The check is an `assert`, and `checks.py` has the call run eagerly when one fails.
"""

from __future__ import annotations

import math

import gast

from transpile.passes import tree
from transpile.passes.analyse import shapes
from transpile.passes.analyse.types import (
    UNSET,
    Known,
    Mixed,
    Tensor,
    Type,
    is_number,
    is_strong,
    join_all,
    number_kind,
)
from transpile.passes.job import Job
from transpile.passes.tree import Node


def run(job: Job) -> None:
    tried: set[str] = set()
    while found := _next_mixed(job, tried):
        tried.add(found[0])
        if _promote(job, *found):
            job.changed()


def fill_unset(job: Job) -> None:
    """Start a variable as zeros, and not as `UNSET`, where its later type is known."""
    flow = job.flow
    for _, node in job.statements(gast.Assign):
        name = tree.assigned_name(node)
        if name is None or flow.type(node.value) is not UNSET:
            continue
        stores = (n for n in tree.mentions(job.function.body, name) if type(n.ctx) is gast.Store)
        kind = join_all(flow.type(one) for one in stores if one in flow.types)
        if isinstance(kind, Tensor) and kind.settled and not kind.weak:
            holes = {"shape": tree.literal(kind.sizes), "dtype": tree.literal(kind.dtype)}
            zero = tree.literal(False if kind.dtype == "bool" else 0)
            node.value = tree.expression("RT.filled(shape, zero, dtype)", node, zero=zero, **holes)
        elif is_number(kind) and number_kind(kind) or getattr(kind, "weak", "") == "number":
            node.value = tree.literal((number_kind(kind) or int)(0), node)
        else:
            job.loop_state.unset.add(name)
        job.changed()


def declare(job: Job) -> None:
    """Set ahead each variable that only a loop sets, or MindSpore won't let later code read it."""
    if not job.dialect.parses:
        return
    flow, changed = job.flow, False
    for block, loop in job.statements(gast.For):
        if loop in job.choices.outlined or not flow.trip_count(loop) or loop in flow.dynamic:
            continue
        if not tree.contains(loop.body, (gast.Break, gast.Continue, gast.Delete)):
            certain = tree.stores([loop.target, *(x for x in loop.body if type(x) is gast.Assign)])
            for name in job.live.outliving(loop):
                if name in certain and name not in (*flow.before[loop], *job.live.carried(loop)):
                    block.insert(block.index(loop), tree.statement("x = None", loop, x=name))
                    changed = True
    if changed:
        job.changed()


def _next_mixed(job: Job, tried: set[str]) -> tuple[str, Tensor] | None:
    flow = job.flow
    for _, node in job.statements((gast.If, *tree.LOOPS), inner_first=True):
        if node in flow.dynamic or (isinstance(node, gast.If) and flow.tests_tensor(node.test)):
            for name in job.live.outliving(node):
                kind = flow.after.get(node, {}).get(name)
                if isinstance(kind, Mixed) and kind.tensor.settled and name not in tried:
                    return name, kind.tensor
    return None


def _fits(kind: Type, tensor: Tensor) -> bool:
    if tensor.floating:
        return True
    whole = isinstance(kind, Known) and math.isfinite(kind.value) and abs(kind.value) < 128
    return whole and number_kind(kind) is int and tensor.dtype != "bool"


def _promote(job: Job, name: str, tensor: Tensor) -> bool:
    flow, parents = job.flow, tree.parents(job.function)
    numbers, tensors, exposed = list[Node](), list[Node](), list[Node]()
    holders = {node: block for block, node in job.statements(gast.stmt)}
    for node in tree.mentions(job.function.body, name):
        kind, parent = flow.type(node), parents[node]
        if isinstance(node.ctx, gast.Store):
            if tree.assigned_name(parent) != name or (is_number(kind) and not _fits(kind, tensor)):
                return False
            if not isinstance(kind, Mixed):
                (numbers if is_number(kind) else tensors).append(parent)
        elif is_number(kind):
            return False
        elif isinstance(kind, Mixed) and not _is_absorbed(job, node, parent, tensor):
            while parent not in holders:
                parent = parents[parent]
            exposed.append(parent)
    if name in job.arguments or (exposed and not job.target.replays):
        return False
    flag = job.fresh(f"{name}_is_tensor")
    shape, dtype = tree.literal(tensor.sizes), tree.literal(tensor.dtype)
    for node in numbers:
        tree.wrap(node.value, "RT.filled(shape, _, dtype)", shape=shape, dtype=dtype)
    for node in dict.fromkeys(exposed):
        tree.splice(holders[node], node, [tree.statement("assert flag", node, flag=flag), node])
    for node in (numbers + tensors) if exposed else ():
        mark = tree.assign(flag, tree.literal(node in tensors, node), node)
        tree.splice(holders[node], node, [node, mark])
    return True


def _is_absorbed(job: Job, node: Node, parent: Node, tensor: Tensor) -> bool:
    """Whether the number meets a tensor here, with the same result as the tensor that stands for
    it.
    """
    if isinstance(parent, gast.Assign) and isinstance(parent.targets[0], gast.Subscript):
        return tensor.sizes == () and is_strong(job.flow.type(parent.targets[0].value))
    call = job.flow.calls.get(parent)
    if not isinstance(parent, gast.BinOp | gast.Compare) and not (call and call.family == "binary"):
        return False
    kinds = [job.flow.type(other) for other in tree.children(parent) if other is not node]
    return any(
        isinstance(kind, Tensor)
        and (kind.dtype, kind.weak) == (tensor.dtype, "")
        and kind.shape is not None
        and shapes.broadcast([kind.shape, tensor.shape]) == kind.shape
        for kind in kinds
    )
