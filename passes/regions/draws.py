"""Draw Python's random numbers, and read its clocks and iterators, ahead of the tensor work.

    for x in xs:                                 draws = [random.random() for x in xs]
        h = tf.tanh(h + x) * random.random()  →  for x, drawn in zip(xs, draws):
                                                     h = tf.tanh(h + x) * drawn

The work on both sides of a draw is then one graph, and the value is one of its inputs.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.types import Api, Known, Seq, Tensor
from transpile.passes.regions.roles import Roles, header
from transpile.passes.tree import Block, Node

_EXITS = (gast.Return, gast.Raise, gast.Break, gast.Continue, gast.Assert)


def run(roles: Roles) -> None:
    while any(_advance(roles, *pair) for pair in roles.job.statements(gast.Assign)):
        roles.job.changed()


def _is_draw(roles: Roles, node: Node) -> bool:
    """Whether a statement only takes a value from outside, and tensor work reads that."""
    found, name = roles.effects(node), tree.assigned_name(node)
    if not (found and name) or roles.work(node) or roles.callees(node):
        return False
    flow = roles.job.flow
    called = [flow.type(one.func) for one in tree.walk(node) if type(one) is gast.Call]
    times = any(isinstance(one, Api) and one.name.startswith("time.") for one in called)
    inert = all(one.cause in (Cause.HOST, Cause.ITERATOR) for one in found)
    inert &= not any(
        hasattr(flow.type(n), "item") for one in tree.walk(node) for n in roles.exposed(one)
    )
    readers = (n for _, n in roles.job.statements(gast.stmt) if name in tree.reads(header(n)))
    return inert and (not times or any(map(roles.work, readers)))


def _can_pass(roles: Roles, draw: Node, earlier: Block) -> bool:
    """Whether the draw may come before these nodes, which then neither fail nor notice."""
    flow = roles.job.flow
    if roles.effects(earlier) or roles.callees(earlier) or tree.contains(earlier, _EXITS):
        return False
    found = flow.effects_in(earlier, (effects.PARTIAL, effects.STATE))
    if any(one.kind == effects.PARTIAL or one.cause in effects.OPAQUE for one in found):
        return False
    written = tree.writes(earlier)
    return written.isdisjoint(tree.reads(draw)) and tree.writes(draw).isdisjoint(
        written | tree.reads(earlier)
    )


def _advance(roles: Roles, block: Block, draw: Node) -> bool:
    """Move a draw up, or out of the statement that holds it. Returns whether it moved."""
    if not _is_draw(roles, draw):
        return False
    job, position = roles.job, block.index(draw)
    name = tree.assigned_name(draw) or ""
    if name in job.arguments or tree.stores(job.function.body).count(name) > 1:
        drawn = tree.assign(job.fresh("drawn"), draw.value, draw)
        draw.value = tree.name(drawn.targets[0].id, draw)
        block.insert(position, drawn)
        return True
    start = position
    while start and _can_pass(roles, draw, [block[start - 1]]):
        start -= 1
    if roles.work(block[start:position]):
        block.insert(start, block.pop(position))
        return True
    outer = job.parents()[draw]
    if start or type(outer) not in (gast.With, gast.For) or block is not outer.body:
        return False
    around = next(one for one, node in job.statements(type(outer)) if node is outer)
    if type(outer) is gast.For:
        return _before_loop(roles, around, outer, draw)
    if len(block) == 1 or not _can_pass(roles, draw, outer.items):
        return False
    block.remove(draw)
    tree.splice(around, outer, [draw, outer])
    return True


def _before_loop(roles: Roles, block: Block, loop: Node, draw: Node) -> bool:
    job, rest = roles.job, [one for one in loop.body if one is not draw]
    source = job.flow.type(loop.iter)
    counted = isinstance(source, Seq | Tensor) or isinstance(source, Known)
    if not (counted and roles.work(rest)) or roles.work(loop.iter) or roles.effects(loop.iter):
        return False
    if tree.contains(loop.iter, tree.COMPREHENSIONS) or tree.reads(loop.iter) & tree.writes(loop):
        return False
    name = tree.assigned_name(draw)
    unrelated = tree.statement("name = None", draw, name=job.fresh("unused"))
    if tree.reads(draw) & tree.writes(loop.body) or not _can_pass(roles, unrelated, rest):
        return False
    if name in job.live.entering[loop]:
        return False
    holes = {"draws": job.fresh(f"{name}s"), "source": loop.iter, "target": loop.target}
    ahead = tree.statement("draws = [value for target in source]", draw, value=draw.value, **holes)
    loop.iter = tree.expression("zip(source, draws)", loop, **holes)
    loop.target = tree.with_context(tree.pack([loop.target, name], loop), gast.Store)
    loop.body = rest
    tree.splice(block, loop, [ahead, loop])
    return True
