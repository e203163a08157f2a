"""Keep MindSpore from dropping a rolled loop that updates weights.

    total = ms.Parameter(ones(3), "total")

    def f(xs=ones(4, 3)):
        for x in xs:
            ops.assign(total, total + x)

becomes

    def f(xs):
        updates = RT.number(0)
        for x, in RT.iterations(xs):
            ops.assign(total, total + x)
            updates = updates + 1
        RT.anchor(updates)

It sees no effect through a `while`, and so drops one whose values are unused, or used only for
their shape. It does see the assert that `anchor` stands for.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.job import Job
from transpile.passes.normalise import exits


def run(job: Job) -> None:
    if not job.dialect.drops_loops:
        return
    inner: set[tree.Node] = set()
    for block, outer in job.statements(gast.stmt):
        if outer not in job.choices.outlined or outer in inner:
            continue
        inner.update(tree.walk(outer))
        rolled = [
            n for n in tree.walk(outer) if n in job.choices.outlined and isinstance(n, tree.LOOPS)
        ]
        loops = [one for one in rolled if job.flow.effects_in(one, (effects.STATE,))]
        if not loops:
            continue
        count = job.fresh("updates")
        for loop in loops:
            position = len(loop.body) - bool(exits.stop_flag(loop))
            loop.body.insert(position, tree.statement("n = n + 1", loop, n=count))
        start, end = tree.statements("n = RT.number(0)\nRT.anchor(n)", outer, n=count)
        tree.splice(block, outer, [start, outer, end])
        job.changed()
