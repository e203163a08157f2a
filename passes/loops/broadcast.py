"""Turn a loop whose iterations are independent into whole-tensor code.

    def f(rows=ones(4, 3)):
        out = []
        for row in rows:
            h = tf.tanh(row)
            out.append(h / tf.reduce_sum(h))
        return tf.stack(out)

becomes

    def f(rows):
        h = tf.tanh(rows)
        out = h / RT.reshape(tf.reduce_sum(h, 1), (4, 1))
        return out
"""

from __future__ import annotations

from collections.abc import Collection

import gast

from transpile.passes import tree
from transpile.passes.analyse import probes
from transpile.passes.analyse.flow import appended
from transpile.passes.analyse.types import (
    Known,
    Tensor,
    Type,
    data,
    is_stackable,
    number_kind,
    sizes_of,
)
from transpile.passes.job import Job
from transpile.passes.loops.batching import Batcher, NoRule
from transpile.passes.loops.collections import collected
from transpile.passes.normalise import loops
from transpile.passes.tree import Block, Node


def can_stack(kind: Type) -> bool:
    return sizes_of(kind) is not None or is_stackable(kind)


def supports(job: Job, node: Node, batched: Collection[str]) -> bool:
    try:
        Batcher(job, 2, batched).batch(node)
    except NoRule:
        return False
    return dispute(job, node) is None


def dispute(job: Job, code: Node | Block) -> str | None:
    """Return why the framework disagrees with the catalogue's shapes for this code, or None.

    It isn't asked inside MindSpore's compiler, where no operator may run, nor for a file.
    """
    node = probes.disputed(job.flow, code) if job.target.front_end == "call" else None
    return node and f"{tree.quote(node)} doesn't give what an operator of its name usually does"


def whole_tensor_code(job: Job, loop: Node) -> Block | None:
    """The statements that replace the loop, or None if some operator has no rule."""
    flow, count = job.flow, job.flow.trip_count(loop)
    pairs = loops.sources(loop)
    kinds = [flow.type(source) for _, source in pairs if tree.stem(source) != "range"]
    ranked = job.dynamic and all(getattr(k, "shape", None) or can_stack(k) for k in kinds)
    one_length = count or (
        job.dynamic and (loop in job.loop_state.aligned or len(kinds) == len(pairs) == 1)
    )
    if not one_length or not (ranked or all(map(can_stack, kinds))):
        return None
    pairs = [pair for pair in pairs if pair[0] in tree.reads(loop.body)]
    batcher = Batcher(job, count, [name for name, _ in pairs], job.dynamic)
    out: Block = []
    aliases = {}
    for name, source in pairs:
        whole = as_one_tensor(job, source)
        if tree.identifier(whole) and not {name, whole.id} & tree.writes(loop.body):
            aliases[name] = whole.id
        else:
            out.append(tree.assign(name, whole, loop))
    start = len(out)
    try:
        for node in loop.body:
            out += _statement(batcher, node, collected(loop))
    except NoRule:
        return None
    tree.rename(out[start:], aliases)
    return _without_copies(out)


def as_one_tensor(job: Job, source: Node) -> Node:
    kind = job.flow.type(source)
    if not isinstance(kind, Tensor):
        return tree.expression("RT.stack(x)", source, x=source)
    if tree.form(source) == "take" and source.args[2:]:
        x, keys, axis = source.args[0], data(job.flow.type(source.args[1])), source.args[2].value
        sizes = sizes_of(job.flow.type(x))
        if sizes is not None and keys == range(sizes[axis]):
            order = tree.literal((axis, *(k for k in range(len(sizes)) if k != axis)))
            return tree.expression("RT.transpose(x, order)", source, x=x, order=order)
    return tree.clone(source)


def _statement(batcher: Batcher, node: Node, collections: Collection[str]) -> Block:
    if isinstance(node, gast.Pass):
        return []
    if (found := appended(node)) and found[0] in collections:
        return [tree.assign(found[0], batcher.spread(found[1]), node)]
    if not isinstance(node, gast.Assign) or tree.mutated(node):
        raise NoRule(node)
    value, varies = batcher.batch(node.value), batcher.varies(node.value)
    target = node.targets[0]
    if varies and not tree.identifier(target) and isinstance(batcher.flow.type(node.value), Tensor):
        raise NoRule(node)
    batcher.batched -= set(tree.stores(target))
    batcher.batched |= set(tree.stores(target)) if varies else set()
    return [tree.assign(tree.clone(target), value, node)]


def _without_copies(block: Block) -> Block:
    """`item = f(x)` and then `out = item` is `out = f(x)`."""
    if len(block) > 1 and tree.identifier(block[-1].value) == (tree.assigned_name(block[-2]) or 0):
        return [*block[:-2], tree.assign(block[-1].targets[0], block[-2].value, block[-2])]
    return block


def settle(job: Job, block: Block, position: int, name: str, item: Type) -> None:
    """From `position` on, `name` is one tensor: drop the helpers that would find that out."""
    for node in job.live.while_live(block[position:], name):
        for inner in list(tree.walk(node))[::-1]:
            if tree.form(inner) == "stack" and list(map(tree.identifier, inner.args)) == [name]:
                tree.become(inner, inner.args[0])
            elif tree.form(inner) == "reduce" and tree.identifier(inner.args[2]) == name:
                _native_reduction(job, inner, item)
        if name in tree.stores(node):
            break


def _native_reduction(job: Job, node: Node, item: Type) -> None:
    kind, start, terms = node.args[0].value, node.args[1], node.args[2]
    first = job.flow.type(start)
    whole = tree.expression(f"RT.reduce_{kind}(t, 0)", node, t=terms)
    floats = getattr(item, "floating", False)
    exact = floats or not (job.dialect.inexact_reductions or number_kind(first) is float)
    alike = isinstance(item, Tensor) and item.dtype is not None and exact
    if kind in ("any", "all"):
        template = "RT.either(a, b)" if kind == "any" else "RT.both(a, b)"
    elif kind in ("sum", "prod") and alike and getattr(first, "dtype", item.dtype) == item.dtype:  # type: ignore[attr-defined]
        template = "a + b" if kind == "sum" else "a * b"
    else:
        return
    neutral = {"sum": Known(0), "prod": Known(1), "any": Known(False), "all": Known(True)}[kind]
    if first in (Known(None), neutral):
        template = "b"
    tree.become(node, tree.expression(template, node, a=start, b=whole))
