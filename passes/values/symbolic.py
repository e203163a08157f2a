"""Spell what TensorFlow allows on an eager tensor, and refuses on one in a graph.

    def f(xs=ones(2, 3)):
        a, b = xs
        return tf.tanh(a * b) / len(xs)

becomes

    def f(xs):
        a, b = RT.rows(xs)
        return tf.tanh(a * b) / xs.shape[0]
"""

from __future__ import annotations

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse.types import UNKNOWN, Api, Known, Seq, Tensor, is_python
from transpile.passes.job import Job
from transpile.passes.tree import Node

_WALKERS = frozenset("enumerate reversed list tuple sum min max any all".split())


def run(job: Job) -> None:
    if job.dialect.parses:
        return
    flow, changed = job.flow, False
    kept = [loop for _, loop in job.statements(gast.For) if sites.key_of(loop) in job.plan.unrolled]
    unrolled = {node for loop in kept for node in tree.walk(loop.iter)}
    for node in list(tree.walk(job.function.body))[::-1]:
        for walked in _walked(node):
            kind = flow.type(walked)
            unsure = walked in unrolled and tree.is_path(walked) and not is_python(kind)
            if (isinstance(kind, Tensor) and kind.shape) or (unsure and not isinstance(kind, Seq)):
                tree.wrap(walked, "RT.rows(_)")
                changed = True
        if isinstance(node, gast.Call) and flow.type(node.func) == Api("builtins.len"):
            changed |= _length(job, node)
    if changed:
        job.changed()


def _walked(node: Node) -> list[Node]:
    if isinstance(node, gast.For | gast.comprehension):
        return [node.iter]
    if isinstance(node, gast.Assign) and isinstance(node.targets[0], gast.Tuple | gast.List):
        return [node.value]
    name = tree.identifier(node.func) if isinstance(node, gast.Call) else None
    return node.args if name == "zip" or (name in _WALKERS and len(node.args) == 1) else []


def _length(job: Job, call: Node) -> bool:
    """Rewrite `len` of a tensor, or of a list that may have become one. Returns whether it did."""
    kind, length = job.flow.type(call.args[0]), job.flow.type(call)
    if is_python(kind) or not (isinstance(kind, Tensor | Seq) or kind is UNKNOWN):
        return False
    if not isinstance(length, Known):
        template = "RT.length(x)"
    else:
        template = "x.shape[0]" if isinstance(kind, Tensor) else "n"
    count = tree.literal(getattr(length, "value", None))
    tree.become(call, tree.expression(template, call, x=call.args[0], n=count))
    return True
