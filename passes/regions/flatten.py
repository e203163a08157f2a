"""Bring the effects of callees and sub-layers into the function, so that it can replay them.

for block in self.blocks:          self.blocks[0].calls += 1
    x = block(x)              →    x = self.blocks[0].dense(x)
                                   self.blocks[1].calls += 1 ...
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Api, Function, OneOf, is_object
from transpile.passes.normalise import inline, syntax, unroll
from transpile.passes.regions import untangle
from transpile.passes.regions.roles import Roles, is_steady_path
from transpile.passes.tree import Block, Node

_MOST_SWEEPS, _MOST_ITERATIONS = 40, 128


def run(roles: Roles) -> None:
    job = roles.job
    for _ in range(_MOST_SWEEPS):
        roles.state = _attributes_set(roles)
        untangle.run(roles)
        if not (_forward_aliases(roles) or _inline(roles) or _unroll(roles)):
            break
        syntax.desugar(job.function, "", job.fresh, outside_class=True)
        job.changed()
    roles.state = set()
    for block, node in job.statements(gast.FunctionDef):
        if node.name not in tree.reads(job.function.body) and not node.decorator_list:
            tree.splice(block, node, tree.statements("pass", node)[: len(block) == 1])
            job.changed()


def _attributes_set(roles: Roles) -> set[str]:
    """Return the attributes that the function itself sets, or sets an item of."""
    stored = (
        n for n in tree.walk(roles.job.function.body) if type(getattr(n, "ctx", 0)) is gast.Store
    )
    owners = (one.value if type(one) is gast.Subscript else one for one in stored)
    return {one.attr for one in owners if type(one) is gast.Attribute}


def _has_both(roles: Roles, call: Node) -> bool:
    return type(call) is gast.Call and bool(roles.own(call) and roles.is_operator(call))


def _inline(roles: Roles) -> bool:
    job, edits = roles.job, []
    for block, node in job.statements((gast.Assign, gast.Expr)):
        call = node.value
        callee = job.flow.callees.get(call)
        local = isinstance(callee, Function) and callee.scope is None and bool(roles.own(call))
        if (local or _has_both(roles, call)) and inline.can_inline(job, call, conditional=True):
            edits.append((block, node))
    for block, node in edits:
        out: Block = []
        node.value = inline.inline(job, node.value, out)
        unused = type(node) is gast.Expr and isinstance(node.value, gast.Name | gast.Constant)
        tree.splice(block, node, out if unused and out else [*out, node])
    return bool(edits)


def _unroll(roles: Roles) -> bool:
    """Spell out one loop over layers that have effects, so that each call has one callee."""
    job, flow = roles.job, roles.job.flow
    for block, loop in job.statements(gast.For):
        made = (one for one in tree.walk(loop.body) if _has_both(roles, one))
        count = flow.trip_count(loop)
        if not any(isinstance(flow.type(one.func), OneOf) for one in made) or not count:
            continue
        own = set(tree.stores(loop.target))
        if (
            count > _MOST_ITERATIONS
            or own & job.live.after[loop]
            or not _is_fixed(roles, loop.iter)
        ):
            continue
        starts = [unroll.bindings(job, loop.target, loop.iter, k) for k in range(count)]
        if all(starts) and not tree.contains(loop.body, (gast.Break, gast.Continue)):
            unrolled: Block = []
            for start in starts:
                iteration = [*start, *tree.clone(loop.body)]
                tree.rename(iteration, {name: job.fresh(name) for name in sorted(own)})
                unrolled += iteration
            job.report(loop, "L201", "kept", "its layers have Python effects, which are replayed")
            tree.splice(block, loop, unrolled + loop.orelse)
            job.inlined.append(loop)
            return True
    return False


def _is_fixed(roles: Roles, source: Node) -> bool:
    """Whether the length of what a loop walks follows from objects and lists that are guarded."""
    flow, stored = roles.job.flow, tree.stores(roles.job.function.body)
    for node in tree.free_names(source):
        kind = flow.type(node)
        listed = getattr(kind, "items", None) is not None and node.id not in stored
        if node.id in flow.locals and not (is_object(kind) or listed or isinstance(kind, Api)):
            return False
    return not tree.contains(source, gast.Subscript) or is_steady_path(source)


def _forward_aliases(roles: Roles) -> bool:
    """Put a path in place of a variable that only names the object or the index at its end."""
    job, body = roles.job, roles.job.function.body
    stores, changed = tree.stores(body), roles.changes(body).names
    paths: dict[str, Node] = {}
    for block, node in job.statements(gast.Assign):
        name, value = tree.assigned_name(node), node.value
        if not name or stores.count(name) > 1 or name in job.arguments:
            continue
        parts = {getattr(one, "attr", None) or tree.identifier(one) for one in tree.walk(value)}
        steady = is_steady_path(value) and parts.isdisjoint((*stores, *changed))
        steady &= is_object(job.flow.type(value)) and not roles.callees(value)
        index = job.inlined and type(value) is gast.Constant and type(value.value) is int
        if (steady or index) and name in job.flow.locals - job.live.captured:
            if name not in job.live.before[body[0]]:
                paths[name] = value
                tree.splice(block, node, tree.statements("pass", node)[: len(block) == 1])
    for node in list(tree.free_names(body)):
        if node.id in paths:
            tree.become(node, tree.clone(paths[node.id]))
    return bool(paths)
