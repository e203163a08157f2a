"""Leave out the iterations that a Python condition skips, before the loop starts.

    def f(xs=ones(6, 3)):
        out = []
        for i, x in enumerate(xs):
            if i % 2:
                out.append(tf.tanh(x))
        return out

becomes

    @RT.python
    def kept_iterations():
        kept = []
        for position, i in enumerate(range(6)):
            if not i % 2:
                continue
            kept.append(position)
        return kept
    def f(xs):
        out = []
        kept = kept_iterations()
        kept_i = RT.take(range(6), kept)
        for i, x in RT.iterations(kept_i, RT.take(xs, kept)):
            out.append(tf.tanh(x))
        return out
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import (
    UNKNOWN,
    Known,
    Number,
    Seq,
    element_of,
    is_python,
    of_data,
)
from transpile.passes.job import Job
from transpile.passes.normalise import loops
from transpile.passes.tree import Block, Node
from transpile.passes.values.tables import Table, is_static


def run(job: Job) -> None:
    for block, loop in job.loops():
        if tree.form(loop.iter) and not loop.orelse:
            _skip_nones(job, loop)
            _filter(job, block, loop)


def _skip_nones(job: Job, loop: Node) -> None:
    """Drop the iterations that `if x is not None:` skips, as in a loop over gradients."""
    first, pairs = loop.body[0], loops.sources(loop)
    if not isinstance(first, gast.If) or set(tree.stores(loop.target)) & job.live.after[loop]:
        return
    for name, source in pairs:
        items = getattr(job.flow.type(source), "items", None) or ()
        kept = [k for k, item in enumerate(items) if item != Known(None)]
        if not 0 < len(kept) < len(items) or UNKNOWN in items:
            continue
        if tree.text(first.test) == f"{name} is None" and isinstance(first.body[0], gast.Continue):
            loop.body = first.orelse + loop.body[1:] or tree.statements("pass", loop)
        elif tree.text(first.test) == f"{name} is not None" and not first.orelse + loop.body[1:]:
            loop.body = first.body
        else:
            continue
        job.report(first, "B200", "kept", "its condition is settled for each iteration in advance")
        holes = {"kept": tree.literal(kept)}
        picked = [(n, tree.expression("RT.take(s, kept)", loop, s=s, **holes)) for n, s in pairs]
        loops.set_sources(loop, picked)
        job.changed()
        return


def _filter(job: Job, block: Block, loop: Node) -> None:
    pairs = loops.sources(loop)
    static = [(name, one) for name, one in pairs if is_python(element_of(job.flow.type(one)))]
    names = {name for name, _ in static}
    varying = tree.writes(loop) - names
    if not static or set(tree.stores(loop.target)) & job.live.after[loop]:
        return
    table, guards, body, settled = Table(job, names, loop), [], list(loop.body), []
    while body and isinstance(body[0], gast.If) and is_static(job, body[0].test, varying):
        first = body[0]
        if not tree.reads(first.test) & names:
            break
        if [type(one) for one in first.body] in ([gast.Continue], [gast.Break]):
            guards.append(gast.If(table.adopt(first.test), first.body, []))
            body = first.orelse + body[1:]
        elif len(body) == 1 and not first.orelse:
            guards += tree.statements(
                "if not test:\n continue", first, test=table.adopt(first.test)
            )
            body = first.body
        else:
            break
        settled.append(first)
    if not guards or not body:
        return
    kept = job.fresh("kept")
    holes = {"kept": kept, "k": job.fresh("position"), "guards": guards}
    holes["names"] = tree.pack_if_many([name for name, _ in static])
    walked = [table.adopt(source) for _, source in static]
    holes["walked"] = walked[0] if len(walked) == 1 else tree.expression("zip(s)", loop, s=walked)
    template = (
        "kept = []\nfor k, names in enumerate(walked):\n guards\n kept.append(k)\nreturn kept"
    )
    code = tree.statements(template, loop, **holes)
    positions = table.evaluate(code)
    job.declared[kept] = Seq(list, Number(int)) if positions is UNKNOWN else of_data(positions)
    if positions == []:
        job.keep(loop, "a condition on Python values skips every iteration", "L200")
        return
    for node in settled:
        job.report(node, "B200", "kept", "its condition is settled for each iteration in advance")
    before = [tree.assign(kept, table.define("kept_iterations", code), loop)]
    picked = []
    for name, source in pairs:
        holder = job.fresh(f"kept_{name}")
        before += tree.statements("c = RT.take(s, kept)", loop, c=holder, s=source, kept=kept) * (
            name in names
        )
        picked.append(
            (
                name,
                tree.name(holder, loop)
                if name in names
                else tree.expression("RT.take(s, kept)", loop, s=source, kept=kept),
            )
        )
    loops.set_sources(loop, picked)
    loop.body = body
    tree.splice(block, loop, [*before, loop])
    job.changed()
