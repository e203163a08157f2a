"""Hold the attributes and globals that a function both reads and sets in variables.

    self.seen += 1                   seen = self.seen
    if self.seen % 3 == 0:      →    seen += 1
        apply(grads)                 if seen % 3 == 0:
                                         apply(grads)
                                     self.seen = seen

The first statement then gives the graph an input, and the last stores one of its outputs.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Function, Known, Type, instance_of
from transpile.passes.regions.roles import Roles, header, is_data, is_steady_path, shared_names
from transpile.passes.tree import Block, Node


@dataclass
class State:
    loads: Block = field(default_factory=list)
    """The statements that read the state, at the start of the function."""
    stores: Block = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """The attributes and globals that are held."""
    by_identity: bool = False
    """Whether that is right only for these very objects, since two have attributes of one name."""


def hold(roles: Roles) -> State:
    """Rewrite a function that ends in its only `return`."""
    job, found = roles.job, State()
    body, shared = job.function.body, shared_names(job.function)
    rebound = set(tree.stores(body)) - shared
    uses: dict[Hashable, list[Node]] = {}
    for node in tree.walk(body):
        is_part = type(node) in (gast.Attribute, gast.Subscript) and is_steady_path(node)
        if tree.identifier(node) in shared or (is_part and tree.base_name(node) not in rebound):
            uses.setdefault(_key(roles, node), []).append(node)
    statements = [header(node) for _, node in tree.each_statement(body)]
    needed = {one for own in statements if not roles.effects(own) for one in tree.walk(own)}
    captured = {one for nested in job.nodes(*tree.FUNCTIONS) for one in tree.walk(nested)}
    held = []
    for nodes in uses.values():
        kinds = {type(one.ctx) for one in nodes}
        if gast.Store in kinds and gast.Del not in kinds and captured.isdisjoint(nodes):
            if needed.intersection(nodes) and all(map(is_data, _types(roles, nodes))):
                held.append(nodes)
    for nodes in held:
        path, stem = tree.clone(nodes[0]), _label(nodes[0])
        name = job.fresh(stem.strip("_") if stem.isidentifier() else "item")
        found.by_identity |= stem in found.names or len(set(map(tree.text, nodes))) > 1
        found.names.add(stem)
        for node in nodes:
            tree.become(node, tree.with_context(tree.name(name, node), type(node.ctx)))
        found.loads.append(tree.assign(name, tree.with_context(tree.clone(path), gast.Load), path))
        found.stores.append(tree.assign(path, name, path))
    body[-1:-1] = found.stores
    job.changed()
    found.loads = [n for n in found.loads if tree.assigned_name(n) in job.live.before[body[0]]]
    body[:0] = found.loads
    job.changed()
    return found


def _label(path: Node) -> str:
    return (
        str(path.slice.value)
        if type(path) is gast.Subscript
        else tree.stem(path) and (getattr(path, "attr", None) or path.id)
    )


def _key(roles: Roles, path: Node) -> Hashable:
    """Return a key that is equal for two paths to one attribute."""
    if type(path) is gast.Attribute and (owner := instance_of(_resolved(roles, path.value))):
        return owner, path.attr
    return tree.text(path)


def _resolved(roles: Roles, path: Node) -> Type:
    """Return the type of what a path leads to now, even in an arm that isn't taken."""
    flow, copy = roles.job.flow, tree.with_context(tree.clone(path), gast.Load)
    env, flow.env = flow.env, dict(roles.job.arguments)
    kind, flow.env = flow.evaluate(copy), env
    computed = any(one in flow.entered for one in tree.walk(copy))  # a property may do anything
    return Function(path) if computed else kind


def _types(roles: Roles, nodes: Block) -> list[Type]:
    """Return what a path holds now, and what is stored in it."""
    flow, parents = roles.job.flow, roles.job.parents()
    stored = [getattr(parents[one], "value", None) for one in nodes if type(one.ctx) is gast.Store]
    mutable = [
        kind for kind in map(flow.type, stored) if not is_data(kind) and hasattr(kind, "item")
    ]
    weights = [Known(object)] * any(getattr(flow.type(one), "variable", 0) for one in stored)
    return [_resolved(roles, nodes[0]), *mutable, *weights]
