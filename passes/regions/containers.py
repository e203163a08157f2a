"""Move the statements that make and fill a function's own lists to where a region is best off."""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.flow import appended
from transpile.passes.regions.roles import Roles
from transpile.passes.tree import Block, Node

_EXITS = (gast.Return, gast.Raise, gast.Break, gast.Continue)


def run(roles: Roles) -> None:
    job = roles.job
    own = job.flow.locals - job.live.captured
    made = [
        (block, node, name)
        for block, node in job.statements(gast.Assign)
        if (name := tree.assigned_name(node)) in own
        and isinstance(node.value, gast.List | gast.Dict)
    ]
    private = {name for _, _, name in made if _has_no_alias(roles, name)}
    for block, node in job.statements(gast.Expr):
        adds = appended(node)
        if adds and adds[0] in private and (_is_hosted(roles, block)):
            _append_last(roles, block, node, adds[0])
    for block, node, name in made:
        if not tree.children(node.value):
            _make_late(block, node, name)
    job.changed()


def _is_hosted(roles: Roles, block: Block) -> bool:
    outer = roles.job.parents()[block[0]]
    return outer is not roles.job.function and roles.is_hosted(outer)


def _has_no_alias(roles: Roles, name: str) -> bool:
    """Whether a variable is bound once, and is only appended to until its loop has ended."""
    body = roles.job.function.body
    if name in roles.job.arguments or tree.stores(body).count(name) > 1:
        return False
    adding = [node for _, node in tree.each_statement(body) if (appended(node) or "-")[0] == name]
    last = max((k for k, top in enumerate(body) if set(adding) & set(tree.walk(top))), default=0)
    shown = (one for top in body[: last + 1] for one in tree.mentions(top, name))
    parents = roles.job.parents()
    return all(type(one.ctx) is gast.Store or _is_looked_at(roles, parents[one]) for one in shown)


def _is_looked_at(roles: Roles, use: Node) -> bool:
    called = getattr(roles.job.parents()[use], "func", None) is use
    return called or type(use) is gast.Subscript or roles.is_operator(use)


def _append_last(roles: Roles, block: Block, node: Node, name: str) -> None:
    """Compute the item where it is, and append it after the tensor work, in the host."""
    call, end = node.value, block.index(node) + 1
    if roles.effects(node) or type(call.args[0]) is gast.Starred:
        return
    for later in block[end:]:
        if tree.mentions(later, name) or roles.effects(later) or tree.contains(later, _EXITS):
            break
        end += 1
    passed = block[block.index(node) + 1 : end]
    item = call.args[0]
    if tree.identifier(item) and item.id not in tree.writes(passed):
        block.insert(end - 1, block.pop(block.index(node)))
        return
    held = tree.assign(roles.job.fresh(f"{name}_item"), item, node)
    call.args[0] = tree.name(held.targets[0].id, node)
    block[block.index(node) : end] = [held, *passed, node]


def _make_late(block: Block, node: Node, name: str) -> None:
    """Make an empty list or dict just before its first use, so that one region has both."""
    later = block[block.index(node) + 1 :]
    stops = (one for one in later if tree.mentions(one, name) or tree.contains(one, _EXITS))
    if user := next(stops, None):
        block.remove(node)
        block.insert(block.index(user), node)
