"""Move work out of a loop's iteration: to before the loop, or into a loop that can be batched.

    def f(h=ones(2, 3), xs=ones(8, 2, 3), w=ones(3, 3), b=ones(3)):
        for x in xs:
            h = tf.tanh(x @ w + h + tf.exp(b))
        return h

becomes

    def f(h, xs, w, b):
        b_part = tf.exp(b)
        every_x_part = []
        for x, in RT.iterations(xs):
            x_part = x @ w
            every_x_part.append(x_part)
        for x_part, in RT.iterations(every_x_part):
            h = tf.tanh(x_part + h + b_part)
        return h
"""

from __future__ import annotations

from collections.abc import Callable

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects, memory
from transpile.passes.analyse.types import Tensor, is_strong
from transpile.passes.job import Job
from transpile.passes.loops import broadcast, footprint, ordering
from transpile.passes.loops.collections import collected
from transpile.passes.normalise import exits, loops
from transpile.passes.tree import Block, Node

_UNMOVABLE = effects.IMPURE | {effects.PARTIAL}
_COPIES = 2  # a rolled loop takes a copy of each table that it walks


def run(job: Job) -> None:
    if ordering.guards_gradient(job):
        return  # the gradient of what moves would be that of a sum, and not a sum of gradients
    for block, loop in job.in_turn(job.loops(inner_first=True)):
        if job.flow.trip_count(loop) and not job.flow.effects_in(loop.body, (effects.STATE,)):
            _hoist(job, block, loop)
            if set(job.live.carried(loop)) - set(collected(loop)) and not exits.stop_flag(loop):
                _batch_ahead(job, block, loop)


def _computes(job: Job, node: Node) -> bool:
    if not isinstance(node, gast.Call | gast.BinOp) or not is_strong(job.flow.type(node)):
        return False
    # In a file, and in a block's own function, nothing confirms that an unknown call is pure.
    unmovable = _UNMOVABLE | (set() if job.target.front_end == "call" else {effects.FOREIGN})
    return tree.form(node) != "filled" and not job.flow.effects_in(node, unmovable)


def _move(
    job: Job, loop: Node, movable: Callable[[Node], bool], moved: set[str], out: Block
) -> list[str]:
    """Move the movable parts of a loop's body to `out`. Returns their new names."""
    stores, changing = tree.stores(loop), tree.mutated(loop.body)
    lasting = job.live.entering[loop] | job.live.after[loop]
    names: dict[str, str] = {}

    def change(node: Node) -> Node | None:
        if isinstance(node, (gast.Lambda, gast.IfExp, gast.BoolOp, *tree.COMPREHENSIONS)):
            return node
        if not _computes(job, node) or not movable(node):
            return None
        source = tree.text(node)
        if source not in names:
            first = next((n.id for n in tree.free_names(node) if n.id in job.flow.locals), "fixed")
            names[source] = job.fresh(f"{first}_part")
            out.append(tree.assign(names[source], node, node))
        return tree.name(names[source], node)

    made = []
    for node in list(loop.body):
        name = tree.assigned_name(node)
        if name in changing:
            continue
        alone = name and stores.count(name) == 1 and name not in lasting and len(loop.body) > 1
        if name and alone and _computes(job, node.value) and movable(node.value):
            loop.body.remove(node)
            out.append(node)
            moved.add(name)
            made.append(name)
        elif isinstance(node, gast.Assign | gast.If) and not tree.mutated(
            getattr(node, "value", [])
        ):
            field = "value" if isinstance(node, gast.Assign) else "test"
            setattr(node, field, tree.replace(getattr(node, field), change))
    return made + list(names.values())


def _hoist(job: Job, block: Block, loop: Node) -> None:
    before: Block = []
    changing, moved = tree.writes(loop), set[str]()
    if _move(job, loop, lambda node: not tree.reads(node) & (changing - moved), moved, before):
        tree.splice(block, loop, [*before, loop])
        job.changed()


def _batch_ahead(job: Job, block: Block, loop: Node) -> None:
    flow, pairs = job.flow, loops.sources(loop)
    if not all(broadcast.can_stack(flow.type(source)) for _, source in pairs):
        return
    ready = {name for name, _ in pairs} - tree.writes(loop.body)
    changing, ahead = tree.writes(loop), list[Node]()
    needs, sizes = footprint.Footprint(job, loop), list[int]()

    def movable(node: Node) -> bool:
        kind, used = flow.type(node), tree.reads(node)
        if not isinstance(kind, Tensor) or not kind.settled or used & (changing - ready):
            return False
        if not used & ready or ordering.obstacle(job, node, ready):
            return False
        size = memory.size_of(kind) or 0
        if needs.excess(_COPIES * (sum(sizes) + size)) or not broadcast.supports(job, node, ready):
            return False
        sizes.append(size)  # each table lasts as long as the loop
        return True

    made = _move(job, loop, movable, ready, ahead)
    if not made:
        return
    needed = tree.reads(loop.body) | job.live.after[loop]
    tables = {name: job.fresh(f"every_{name}") for name in made if name in needed}
    ahead += [tree.statement("c.append(x)", loop, c=c, x=x) for x, c in tables.items()]
    first = tree.locate(gast.For(None, None, ahead, [], None), loop)
    loops.set_sources(first, [(n, tree.clone(s)) for n, s in pairs if n in tree.reads(ahead)])
    kept = [pair for pair in pairs if pair[0] in needed]
    loops.set_sources(loop, kept + [(x, tree.name(c, loop)) for x, c in tables.items()] or pairs)
    starts = [tree.statement("c = []", loop, c=c) for c in tables.values()]
    tree.splice(block, loop, [*starts, first, loop])
    job.changed()
