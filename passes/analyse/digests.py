"""Remember what was learnt of a statement for as long as nobody edits it.

Each edit has the whole function analysed again, though it touches a few statements. Passes edit in
place and don't say where, so a digest keeps a copy of its nodes' fields and compares them itself.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.tree import Block, Node

_NO_LISTS = frozenset((gast.Name, gast.Constant, gast.BinOp, gast.Attribute, gast.Subscript))
_ONE_SCOPE = _NO_LISTS.union(
    (gast.Assign, gast.Expr, gast.Return, gast.Call, gast.keyword, gast.UnaryOp, gast.Compare),
    (gast.Tuple, gast.List, gast.Slice),
)
"""The nodes that open no scope, so that each name in them is either read or bound."""
_OPENED = (gast.If, gast.While, gast.For)
_FORMS = frozenset([tree.FORMS])
_VALUE = operator.attrgetter("value")


def _fields(node: Node) -> dict[str, Any]:
    fields = vars(node).copy()
    if type(node) not in _NO_LISTS:
        for key in node._fields:
            if type(fields.get(key)) is list:
                fields[key] = fields[key][:]
    return fields


class Digest:
    """What follows from the syntax of one expression, or of a statement with no block in it."""

    def __init__(self, root: Node) -> None:
        self.nodes = nodes = list(tree.walk(root))
        self._classes = list(map(type, nodes))
        self._fields = list(map(_fields, nodes))
        self._constants = [node for node in nodes if type(node) is gast.Constant]
        self._values = list(map(_VALUE, self._constants))
        self.kinds = frozenset(self._classes)
        if self.kinds <= _ONE_SCOPE:
            names = [node for node in nodes if type(node) is gast.Name]
            self.reads = frozenset([n.id for n in names if type(n.ctx) is gast.Load]) - _FORMS
            self.stores = frozenset([n.id for n in names if type(n.ctx) is not gast.Load])
        else:
            self.reads, self.stores = frozenset(tree.reads(root)), frozenset(tree.stores(root))
        self.evaluations: list[Any] = []
        """The results of analysing it, one for each set of types of the names that it reads."""

    @functools.cached_property
    def parents(self) -> dict[Node, Node]:
        return tree.parents(self.nodes[0])

    @functools.cached_property
    def changes(self) -> list[str]:
        """Each name that is bound or changed in place, as often as it is."""
        return [*tree.stores(self.nodes[0]), *tree.mutated(self.nodes[0])]

    def holds(self) -> bool:
        """Whether the code is still as it was. Equality alone would take 1 for 1.0."""
        return (
            list(map(vars, self.nodes)) == self._fields
            and list(map(type, self.nodes)) == self._classes
            and all(map(operator.is_, map(_VALUE, self._constants), self._values))
        )


class Digests(dict[Node, Digest]):
    """The digests of one function, for one analysis. The tree must not change while that runs."""

    def __init__(self, earlier: dict[Node, Digest] | None = None) -> None:
        """Start from `earlier`, the digests of the function's last analysis, some of which may be
        stale.
        """
        self._earlier = {} if earlier is None else earlier

    def __missing__(self, root: Node) -> Digest:
        digest = self._earlier.get(root)
        if digest is None or not digest.holds():
            digest = self._earlier[root] = Digest(root)
        self[root] = digest
        return digest

    def each(self, block: Block) -> list[Digest]:
        """Digests that together cover the block."""
        found = []
        for node in block:
            if type(node) in (gast.If, gast.While):
                found += [self[node.test], *self.each(node.body), *self.each(node.orelse)]
            elif type(node) is gast.For:
                found += [self[node.target], self[node.iter]]
                found += [*self.each(node.body), *self.each(node.orelse)]
            else:
                found.append(self[node])
        return found

    def nodes(self, block: Block, kinds: tuple[type, ...]) -> list[Node]:
        holders = [digest for digest in self.each(block) if not digest.kinds.isdisjoint(kinds)]
        return [node for digest in holders for node in digest.nodes if type(node) in kinds]

    def parents(self, function: Node) -> dict[Node, Node]:
        found: dict[Node, Node] = {}
        pending = [function]
        while pending:
            node = pending.pop()
            for child in tree.children(node):
                found[child] = node
                if type(child) in _OPENED:
                    pending.append(child)
                else:
                    found.update(self[child].parents)
        return found

    def stores(self, block: Block) -> set[str]:
        return set().union(*[digest.stores for digest in self.each(block)])
