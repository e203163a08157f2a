"""Walk a loop a chunk of iterations at a time, where a batch of all of them would be too large.

    @auto_graph(memory="200 KiB")
    def f(xs=ones(32, 64)):
        return tf.stack([tf.reduce_sum(x[:, None] * x) for x in xs])

becomes

    def f(xs):
        values = []
        for x_chunk, in RT.iterations(RT.reshape(xs, (4, 8, 64))):
            values_chunk = tf.reduce_sum(
                RT.expand_dims(x_chunk, 2) * RT.reshape(x_chunk, (8, 1, 64)), (1, 2)
            )
            values_rows = values_chunk
            values.append(values_rows)
        values = RT.concat(values)
        return values

The fallback order then batches the inner loop and rolls the outer one. Iterations that fill no
chunk get a loop of their own.
"""

from __future__ import annotations

from transpile.passes import tree
from transpile.passes.analyse.flow import appended
from transpile.passes.analyse.memory import FREE
from transpile.passes.analyse.types import element_of, is_strong, sizes_of
from transpile.passes.job import Job
from transpile.passes.loops import broadcast, footprint
from transpile.passes.loops.collections import collected
from transpile.passes.normalise import loops
from transpile.passes.tree import Block, Node

_FEWEST = 4
"""The fewest iterations in a chunk. With fewer, a plain rolled loop does as well."""
_ROOM = FREE // 4
"""The most bytes in a chunk.

A larger one is no faster, since it has outgrown the processor's caches.
"""


def size_for(job: Job, loop: Node, needs: footprint.Footprint) -> int:
    """How many iterations a chunk is to have, or 0 if the loop can't be cut or wouldn't gain."""
    walked, flow = _walked(loop), job.flow
    if not (needs.count and needs.exact and walked):
        return 0
    if not all(broadcast.can_stack(flow.type(source)) for _, source in walked):
        return 0
    if not all(is_strong(flow.type(item)) for item in collected(loop).values()):
        return 0
    room = min(needs.allowance, max(_ROOM, _FEWEST * needs.peak), FREE)
    most = min(room // needs.peak, needs.count // 2)
    if most < _FEWEST:
        return 0
    sizes = range(most, max(_FEWEST, most // 4) - 1, -1)
    return next((size for size in sizes if needs.count % size == 0), most)


def _walked(loop: Node) -> list[loops.Source]:
    return [pair for pair in loops.sources(loop) if pair[0] in tree.reads(loop.body)]


def cut(job: Job, block: Block, loop: Node, size: int) -> list[tuple[Block, Node]]:
    """Make `loop` walk chunks. Gives the new loops over iterations, each with its block."""
    flow, items = job.flow, collected(loop)
    count, left = divmod(flow.trip_count(loop) or 0, size)
    kinds = {name: flow.type(item) for name, item in items.items()}
    holes = {"end": tree.literal(count * size)}
    before: Block = []
    outer, inner, rest = [], [], []
    for name, source in _walked(loop):
        whole = broadcast.as_one_tensor(job, source)
        if not tree.is_path(whole):
            before.append(tree.assign(job.fresh(f"every_{name}"), whole, loop))
            whole = tree.name(before[-1].targets[0].id, loop)
        shape = tree.literal((count, size, *(sizes_of(element_of(flow.type(source))) or ())))
        template = f"RT.reshape({'x[:end]' if left else 'x'}, shape)"
        chunk = job.fresh(f"{name}_chunk")
        outer.append((chunk, tree.expression(template, loop, x=whole, shape=shape, **holes)))
        inner.append((name, tree.name(chunk, loop)))
        rest.append((name, tree.expression("x[end:]", loop, x=tree.clone(whole), **holes)))
    body, parts = _copy(job, loop, inner, "chunk")
    after, last = _copy(job, loop, rest, "rest") if left else ([], {})
    made = [(body, body[-1]), *[(block, one) for one in after[-1:]]]
    for name, part in parts.items():
        holes = {"c": name, "part": part, "rows": job.fresh(f"{name}_rows"), "last": last.get(name)}
        body += tree.statements("rows = RT.stack(part)\nc.append(rows)", loop, **holes)
        whole = "RT.concat((RT.concat(c), RT.stack(last)))" if left else "RT.concat(c)"
        after += tree.statements(f"c = {whole}", loop, **holes)
    loops.set_sources(loop, outer)
    loop.body = body
    tree.splice(block, loop, [*before, loop, *after])
    for name, kind in kinds.items():
        broadcast.settle(job, block, block.index(after[-1]) + 1, name, kind)
    job.changed()
    return made


def _copy(
    job: Job, loop: Node, pairs: list[loops.Source], stem: str
) -> tuple[Block, dict[str, str]]:
    """The loop over other sources, after the starts of its own collections, and their names."""
    copy = tree.clone(loop)
    loops.set_sources(copy, pairs)
    names = {name: job.fresh(f"{name}_{stem}") for name in collected(loop)}
    for node in copy.body:
        if (found := appended(node)) and found[0] in names:
            node.value.func.value.id = names[found[0]]
    return [*(tree.statement("c = []", loop, c=name) for name in names.values()), copy], names
