"""Tell the loops of a model that need no rewrite where Cells are traced, as Python then runs them.

The answer only picks a way to compile. If a trace fails, the code is rewritten after all.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import (
    UNKNOWN,
    Mixed,
    OneOf,
    Seq,
    Tensor,
    Type,
    length_of,
)
from transpile.passes.tree import Node

_FEWEST_ROLLED = 4
_FEWEST_UNSHAPED = 8
"""The iterations from which a rewrite repays, if the shapes that a loop walks are known and not."""
_LONG_RUN = 16
"""From this many layers that are just alike, a chain of them is quicker than a trace of each."""


def loops_in(flow: Any) -> Iterator[Node]:
    """Yield the loops and comprehensions of a function that can be reached."""
    for node in tree.walk(flow.function.body):
        if isinstance(node, tree.LOOPS + tree.COMPREHENSIONS):
            if node in flow.before or node in flow.types or flow.closures:
                yield node


def walked_layers(flow: Any, loop: Node) -> list[Type]:
    """Return the objects, such as layers, that a loop picks one of in each iteration."""
    own = {name for one in _clauses(loop) for name in tree.stores(one.target)}
    for node in tree.walk(loop):
        if isinstance(kind := flow.type(node), OneOf) and tree.reads(node) & own:
            return [*kind.options]
    return []


def all_suit(flow: Any) -> bool:
    """Whether Cells are traced, and no loop of this function would gain by a rewrite."""
    maker = flow.facts.shared_calls
    return bool(maker and maker.traces) and all(_suits(flow, loop) for loop in loops_in(flow))


def _suits(flow: Any, loop: Node) -> bool:
    """Whether a loop walks layers, computes no tensor, or is too short to gain by a rewrite."""
    if type(loop) is gast.While or not (loop in flow.before or loop in flow.types):
        return False
    if layers := walked_layers(flow, loop):
        likes = collections.Counter(map(flow.representative, layers))
        return max(likes.values()) < _LONG_RUN
    kinds = [flow.type(node) for node in tree.walk(loop) if node in flow.types]
    if not any(kind is UNKNOWN or isinstance(kind, Tensor | Mixed) for kind in kinds):
        return True
    lists = (kind.item for kind in kinds if isinstance(kind, Seq))
    unshaped = any(isinstance(item, Tensor) and not item.settled for item in lists)
    count = 1
    for one in _clauses(loop):
        length = length_of(flow.contents(flow.type(one.iter)))
        count *= _FEWEST_UNSHAPED if length is None else length
    return count < (_FEWEST_UNSHAPED if unshaped else _FEWEST_ROLLED)


def _clauses(loop: Node) -> list[Node]:
    return [loop] if type(loop) is gast.For else getattr(loop, "generators", [])
