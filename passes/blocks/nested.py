"""Follow a list of lists of layers, such as a model's stages, to the calls of its layers."""

from __future__ import annotations

from collections.abc import Iterator

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Api, Seq, Type
from transpile.passes.job import Job
from transpile.passes.tree import Node

DEPTHS = (2, 3)


class OtherUse(Exception):
    """The code does something with a list or a layer besides taking it apart and calling it."""


def leaves(job: Job, kind: Type, depth: int) -> list[Type]:
    """Return what nested lists hold at this depth, in order."""
    if not depth:
        return [kind]
    return [leaf for one in _items(job, kind) for leaf in leaves(job, one, depth - 1)]


def _items(job: Job, kind: Type) -> tuple[Type, ...]:
    found = job.flow.contents(kind)
    if not isinstance(found, Seq) or found.items is None:
        raise OtherUse
    return found.items


def regrouped(job: Job, node: Node, depth: int, name: str) -> Node:
    """Return an expression that nests the flat tuple `name()` as the lists at `node` are nested."""
    start = 0

    def nest(kind: Type, depth: int) -> str:
        nonlocal start
        items = _items(job, kind)
        if depth > 1:
            return f"({''.join(nest(one, depth - 1) + ',' for one in items)})"
        start += len(items)
        return f"f()[{start - len(items)}:{start}]"

    return tree.expression(nest(job.flow.type(node), depth), node, f=name)


def loops_to_calls(job: Job, node: Node, depth: int) -> Iterator[Node]:
    """Yield the loops that take the value of `node` apart, whose layers are `depth` lists down."""
    parent = job.parents()[node]
    if type(parent) is gast.Assign and len(parent.targets) == 1:
        yield from _through(job, parent.targets[0], depth, _loop_around(job, parent))
    elif not depth:
        if getattr(parent, "func", None) is not node:
            raise OtherUse
    elif type(parent) is gast.Subscript and parent.value is node:
        if type(parent.ctx) is not gast.Load:
            raise OtherUse
        if type(parent.slice) is gast.Slice:
            yield from loops_to_calls(job, parent, depth)
            return
        indices = tree.reads(parent.slice)
        yield from (one for one in _around(job, node) if indices & set(tree.stores(one.target)))
        yield from loops_to_calls(job, parent, depth - 1)
    elif _builtin(job, parent) != "len":
        loop, target = _walker(job, node)
        yield loop
        yield from _through(job, target, depth - 1, loop)


def _through(job: Job, target: Node, depth: int, loop: Node) -> Iterator[Node]:
    """Follow a value into the variables that it is bound to in a loop."""
    if depth and type(target) in (gast.Tuple, gast.List):
        for one in target.elts:
            yield from _through(job, one, depth - 1, loop)
        return
    name = tree.identifier(target)
    if not name or tree.stores(loop).count(name) > 1:
        raise OtherUse
    if name in job.live.after[loop] or name in job.live.captured:
        raise OtherUse
    for one in tree.mentions(loop.body + loop.orelse, name):
        if type(one.ctx) is gast.Load:
            yield from loops_to_calls(job, one, depth)


def _walker(job: Job, node: Node) -> tuple[Node, Node]:
    """Return the loop that walks a list, through `zip` and `enumerate`, and its items' target."""
    parent = job.parents()[node]
    if type(parent) is gast.For and parent.iter is node:
        return parent, parent.target
    name = _builtin(job, parent)
    if name not in ("zip", "enumerate") or tree.contains(parent, gast.Starred):
        raise OtherUse
    loop, target = _walker(job, parent)
    parts = getattr(target, "elts", ())
    if len(parts) != (len(parent.args) if name == "zip" else 2):
        raise OtherUse
    if tree.contains(target, gast.Starred):
        raise OtherUse
    return loop, parts[parent.args.index(node) if name == "zip" else 1]


def _builtin(job: Job, call: Node) -> str:
    callee = job.flow.type(call.func) if type(call) is gast.Call else None
    return callee.name.removeprefix("builtins.") if isinstance(callee, Api) else ""


def _around(job: Job, node: Node) -> Iterator[Node]:
    parents = job.parents()
    while (node := parents.get(node)) is not None:
        if type(node) is gast.For:
            yield node


def _loop_around(job: Job, node: Node) -> Node:
    for loop in _around(job, node):
        return loop
    raise OtherUse
