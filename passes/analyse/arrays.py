"""Find the large arrays whose values a function reads, as opposed to having them in reach.

Only those can be baked into a graph, so only their contents have to be guarded.
"""

from __future__ import annotations

import math

import gast

from transpile.passes import tree
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.types import Mapping, Record, Seq, Shape, Tensor, Type, variety
from transpile.passes.tree import Node

LARGE = 1 << 14
"""The number of elements from which an array is large.

A smaller one is compared in microseconds.
"""


def is_large(kind: Type) -> bool:
    return isinstance(kind, Tensor) and not kind.variable and math.prod(kind.sizes or ()) >= LARGE


def measured(node: Node) -> Node | None:
    """The `x` of `x.shape` or `len(x)`, which read none of its values."""
    if type(node) is gast.Attribute and node.attr in ("shape", "ndim", "size", "dtype"):
        return node.value
    is_len = type(node) is gast.Call and tree.identifier(node.func) == "len"
    return node.args[0] if is_len and node.args else None


def shapes_read(flow: Flow) -> set[Shape]:
    """Return the shapes of the large arrays that are read from globals, attributes or calls."""
    found: set[Shape] = set()
    for one in flow.with_callees():
        idle = {measured(node) for node in one.types}
        for node, kind in one.types.items():
            if type(node) is gast.Subscript and not isinstance(one.type(node.value), Tensor):
                idle.update([node.value] * isinstance(kind, Tensor | Seq | Mapping))
        for node, kind in one.types.items():
            fetches = type(node) in (gast.Attribute, gast.Subscript, gast.Call)
            outer = type(node) is gast.Name and node.id not in one.locals
            if (fetches or outer) and node not in idle:
                found |= shapes_in(kind)
    return found


def shapes_in(kind: Type) -> set[Shape]:
    """The shapes of the large arrays that a value is or holds."""
    if isinstance(kind, Seq | Mapping):
        return set().union(*map(shapes_in, variety(kind)))
    if isinstance(kind, Record):
        return set().union(*(shapes_in(value) for _, value in kind.fields))
    return {kind.shape} if isinstance(kind, Tensor) and kind.shape and is_large(kind) else set()
