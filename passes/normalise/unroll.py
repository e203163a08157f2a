"""Spell out a loop over layers or functions that have loops or tensor branches of their own.

    for block in self.blocks:            block = self.blocks[0]
        x = block(x)              →      x = block(x)
                                         block = self.blocks[1] ...

The graph builder would unroll it anyway. Done here, each call has one callee, and can be inlined.
"""

from __future__ import annotations

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import Api, Known, OneOf, Seq
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node

_MOST_ITERATIONS = 64


def once(job: Job) -> bool:
    """Unroll the loops over callees that have sites. Returns whether anything changed."""
    if job.target.front_end == "file":
        return False
    for block, loop in job.statements(gast.For):
        count = 0 if sites.key_of(loop) in job.choices.reused else job.flow.trip_count(loop)
        if (
            count
            and count <= _MOST_ITERATIONS
            and _calls_several(job, loop)
            and not job.is_kept(loop)
        ):
            iterations = [bindings(job, loop.target, loop.iter, k) for k in range(count)]
            if all(iterations) and not tree.contains(loop.body, (gast.Break, gast.Continue)):
                job.report(loop, "L202", "kept", "it walks layers, each of which is rewritten")
                unrolled = [one for start in iterations for one in (*start, *tree.clone(loop.body))]
                tree.splice(block, loop, unrolled + loop.orelse)
                return True
    return False


def _calls_several(job: Job, loop: Node) -> bool:
    flow, own = job.flow, tree.stores(loop)
    for node in tree.walk(loop.body):
        if isinstance(node, gast.Call) and tree.reads(node.func).intersection(own):
            if isinstance(flow.type(node.func), OneOf) and flow.effects_in(node, (effects.SITES,)):
                return True
    return False


def bindings(job: Job, target: Node, source: Node, position: int) -> Block:
    """The assignments that start one iteration, or none if the source can't be indexed."""
    kind, k = job.flow.type(source), tree.literal(position, source)
    if isinstance(kind, Known) and type(kind.value) is range:
        return [tree.assign(tree.clone(target), tree.literal(kind.value[position], source), source)]
    if tree.is_path(source) and isinstance(job.flow.contents(kind), Seq):
        return tree.statements("t = s[k]", source, t=target, s=source, k=k)
    callee = job.flow.type(getattr(source, "func", None))
    parts = getattr(target, "elts", [])
    if callee == Api("builtins.enumerate") and len(parts) == 2 and len(source.args) == 1:
        rest = bindings(job, parts[1], source.args[0], position)
        return (
            [tree.assign(tree.clone(parts[0]), k, source), *rest]
            if rest and not source.keywords
            else []
        )
    if callee == Api("builtins.zip") and len(parts) == len(source.args):
        each = [bindings(job, *pair, position) for pair in zip(parts, source.args)]
        return [one for some in each for one in some] if all(each) else []
    return []
