"""Make after a loop the closures that it only collects, since all see its variables' last values.

    def f(x=ones(3)):
        late = []
        for k in range(1, 4):
            late.append(lambda: ops.tanh(x) * k)
        return ops.stack([h() for h in late])

becomes

    def f(x):
        late = []
        for k in range(1, 4):
            pass
        last_k = 3
        made = lambda : ops.tanh(x) * last_k
        for turn in range(3):
            late.append(made)
        return ops.stack([h() for h in late])
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.flow import appended, is_bound
from transpile.passes.analyse.types import data
from transpile.passes.job import Job


def run(job: Job) -> None:
    if job.target.front_end == "file" or not job.nodes(gast.Lambda):
        return
    for block, loop in job.statements(gast.For):
        count, body = job.flow.trip_count(loop), job.function.body
        if block is not body or not count or tree.contains(loop, (gast.Break, gast.Continue)):
            continue
        later = body[body.index(loop) + 1 :]
        for node in list(loop.body):
            name, closure = appended(node) or ("", node)
            if type(closure) is not gast.Lambda or tree.reads(closure.args.defaults):
                continue
            changing = sorted(tree.reads(closure) & set(tree.stores(loop)))
            settled = all(is_bound(job.flow.after[loop], one) for one in changing)
            if (
                len(tree.mentions(loop, name)) > 1
                or not settled
                or tree.writes(later) & {*changing}
            ):
                continue
            last = {one: job.fresh(f"last_{one}") for one in changing}
            tree.rename(closure, last)
            after = [tree.assign(new, _last(job, loop, old), node) for old, new in last.items()]
            holes = {
                "c": name,
                "closure": closure,
                "n": tree.literal(count),
                "f": job.fresh("made"),
            }
            after += tree.statements("f = closure\nfor _ in range(n):\n c.append(f)", node, **holes)
            after[-1].target.id, after[-1].col_offset = job.fresh("turn"), node.col_offset
            tree.splice(loop.body, node, tree.statements("pass", node)[: len(loop.body) == 1])
            tree.splice(block, loop, [loop, *after])
            job.changed()


def _last(job: Job, loop: tree.Node, name: str) -> tree.Node:
    """Return a variable's value after the loop. MindSpore won't let code there read a counter."""
    walked = data(job.flow.type(loop.iter))
    counts = name == tree.identifier(loop.target) and name not in tree.stores(loop.body)
    return tree.literal(walked[-1], loop) if counts and type(walked) is range else tree.name(name)
