"""Call the layer that a tensor picks from a list in a branch of its own.

    heads = [tf.tanh, tf.exp]

    def f(x=ones(3), which=tf.constant(1)):
        return heads[which](x)

becomes

    def f(x, which):
        index = int(which)
        assert RT.both(RT.truth(-2 <= index), RT.truth(index < 2))
        index = index % 2
        if index == 0:
            chosen = heads[0](x)
        else:
            chosen = heads[1](x)
        return chosen
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Seq, Tensor, is_object
from transpile.passes.job import Job
from transpile.passes.tree import Node

_MOST_OPTIONS = 32


def once(job: Job) -> bool:
    """Rewrite one statement. Returns whether there was one."""
    if job.target.front_end == "file" or not job.target.replays:
        return False
    for block, node in job.statements((gast.Assign, gast.Return)):
        lazy = tree.contains(node, (gast.IfExp, gast.BoolOp, gast.Lambda, *tree.COMPREHENSIONS))
        for call in () if lazy else tree.walk(node):
            if type(call) is gast.Call and (count := _options(job, call.func)):
                index, size = job.fresh("index"), tree.literal(count)
                template = "k = int(key)\nassert -n <= k < n\nk = k % n"
                start = tree.statements(template, call, k=index, key=call.func.slice, n=size)
                tree.become(call, _chain(call, index, count))
                tree.splice(block, node, [*start, node])
                return True
    return False


def _options(job: Job, callee: Node) -> int:
    """Return the length of the list, if the callee is one of its layers, picked by a tensor."""
    flow = job.flow
    if type(callee) is not gast.Subscript or not tree.is_path(callee.value):
        return 0
    listed, key = flow.contents(flow.type(callee.value)), flow.type(callee.slice)
    if not (isinstance(key, Tensor) and key.shape == () and "int" in (key.dtype or "")):
        return 0
    if not isinstance(listed, Seq) or not listed.items or not all(map(is_object, listed.items)):
        return 0
    plain = not flow.effects_in(callee.slice, ("python", "random", "state"))
    return len(listed.items) if plain and len(listed.items) <= _MOST_OPTIONS else 0


def _chain(call: Node, index: str, count: int) -> Node:
    result = None
    for position in reversed(range(count)):
        option = tree.clone(call)
        option.func.slice = tree.literal(position, call)
        if result is not None:
            holes = {"a": option, "k": index, "n": tree.literal(position), "b": result}
            option = tree.expression("a if k == n else b", call, **holes)
            option.col_offset += position  # each branch is a site of its own
        result = option
    return result
