"""Read in the graph a size that depends on a tensor's values.

    def f(x=ones(3)):
        rows = x[x > 0]
        return tf.reduce_sum(x) if rows.shape[0] == 0 else tf.reduce_max(rows)

becomes

    def f(x):
        rows = x[x > 0]
        if RT.size(rows, 0) == 0:
            chosen = tf.reduce_sum(x)
        else:
            chosen = tf.reduce_max(rows)
        return chosen

A trace has None for such a size, and compares that in silence. The front end learns from a first
trace which lines read one. There it becomes a number that the graph holds.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import growth
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.types import Seq, Size, Type, variety
from transpile.passes.job import Job
from transpile.passes.normalise import expand
from transpile.passes.tree import Node


def run(job: Job) -> None:
    flow, tested = job.flow, _tests_in_growing_loops(job)
    if not (job.facts.dynamic_sizes or tested):
        return
    for _, statement in job.statements(gast.stmt):
        if statement.lineno in job.facts.dynamic_sizes or statement in tested:
            own = [one for one in tree.children(statement) if isinstance(one, gast.expr)]
            for node in [one for one in tree.walk(own) if type(flow.type(one)) is Size]:
                if type(node) is gast.Subscript and getattr(node.value, "attr", "") == "shape":
                    holes = {"x": node.value.value, "axis": node.slice}
                    tree.become(node, tree.expression("RT.size(x, axis)", node, **holes))
                elif type(node) is gast.Call and tree.identifier(node.func) == "len":
                    tree.become(node, tree.expression("RT.size(x, 0)", node, x=node.args[0]))
    job.changed()
    expand.run(job)


def _tests_in_growing_loops(job: Job) -> set[Node]:
    """Return the statements that branch on a size, in the loops that are to have a dynamic axis."""
    if job.target.front_end == "file" or not job.dialect.widens_loops:
        return set()
    found: set[Node] = set()
    for _, loop in job.statements(tree.LOOPS):
        tests = [n for _, n in tree.each_statement([loop]) if isinstance(n, gast.If | gast.While)]
        tests = [n for n in tests if Size in map(type, map(job.flow.type, tree.walk(n.test)))]
        if tests and not job.is_kept(loop) and growth.grown(job.flow, job.live, loop):
            found.update(tests)
    return found


def are_tested(flow: Flow) -> bool:
    """Whether the code does something with a size that would also work, wrongly, with None."""
    for one in flow.with_callees():
        nodes = (*one.types, *one.arms)
        if any(_holds_size(one.type(operand)) for node in nodes for operand in _tested(node)):
            return True
    return _holds_size(flow.result)


def _tested(node: Node) -> list[Node]:
    if type(node) is gast.Compare:
        return [] if isinstance(node.ops[0], gast.Is | gast.IsNot) else tree.children(node)
    if type(node) is gast.UnaryOp:
        return [node.operand]
    return [node.test] if hasattr(node, "test") else []


def _holds_size(kind: Type) -> bool:
    return any(map(_holds_size, variety(kind))) if isinstance(kind, Seq) else type(kind) is Size
