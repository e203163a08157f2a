"""Which variables may still be read, at each statement."""

from __future__ import annotations

from collections.abc import Iterator

import gast

from transpile.passes import tree
from transpile.passes.analyse.digests import Digests
from transpile.passes.tree import Block, Node

Names = frozenset[str]


class Liveness:
    """The live variables `before` and `after` each statement, and `entering` each iteration."""

    def __init__(self, function: Node, digests: Digests | None = None) -> None:
        self._digests = digests = Digests() if digests is None else digests
        self.before: dict[Node, Names] = {}
        self.after: dict[Node, Names] = {}
        self.entering: dict[Node, Names] = {}
        nested = digests.nodes(function.body, tree.FUNCTIONS)
        self.captured = frozenset(one for node in nested for one in tree.reads(node))
        """The variables that a nested function reads, which may be called at any time."""
        self._block(function.body, frozenset(), frozenset(), frozenset())

    def update(self, block: Block, after: Names, digests: Digests) -> None:
        """Analyse some statements of the function's own body again."""
        self._digests = digests
        self.captured |= {
            one for node in digests.nodes(block, tree.FUNCTIONS) for one in tree.reads(node)
        }
        self._block(block, after, frozenset(), frozenset())

    def _block(self, block: Block, live: Names, at_break: Names, at_continue: Names) -> Names:
        for node in reversed(block):
            self.after[node] = live
            live = self.before[node] = self._statement(node, live, at_break, at_continue)
        return live

    def _statement(self, node: Node, live: Names, at_break: Names, at_continue: Names) -> Names:
        if type(node) is gast.Assign:
            return (live - self._digests[node].stores) | self._digests[node].reads
        if isinstance(node, gast.If):
            arms = [self._block(arm, live, at_break, at_continue) for arm in tree.blocks(node)]
            return self._digests[node.test].reads | arms[0] | arms[1]
        if isinstance(node, tree.LOOPS):
            return self._loop(node, live, self._block(node.orelse, live, at_break, at_continue))
        if isinstance(node, gast.Break | gast.Continue):
            return at_break if isinstance(node, gast.Break) else at_continue
        if type(node) is gast.With:
            live = self._block(node.body, live, at_break, at_continue)
            return live.difference(tree.stores(node.items)) | tree.reads(node.items)
        used, bound = self._digests[node].reads, self._digests[node].stores
        if isinstance(node, gast.Return | gast.Raise):
            return used
        if tree.blocks(node):
            for inner in tree.blocks(node):
                self._block(inner, live | used, at_break, at_continue)
            return live | used | at_break | at_continue
        return (live - bound) | used

    def _loop(self, loop: Node, after: Names, finished: Names) -> Names:
        is_for = isinstance(loop, gast.For)
        head = finished if is_for else finished | self._digests[loop.test].reads
        targets = self._digests[loop.target].stores if is_for else frozenset()
        while True:
            self.entering[loop] = self._block(loop.body, head, after, head)
            wider = head | (self.entering[loop] - targets)
            if wider == head:
                return head | self._digests[loop.iter].reads if is_for else head
            head = wider

    def while_live(self, block: Block, name: str) -> Iterator[Node]:
        """Yield statements in a row, for as long as one may yet read a variable."""
        for node in block:
            if name not in self.before.get(node, (name,)) and name not in self.captured:
                return
            yield node

    def carried(self, loop: Node) -> list[str]:
        """What an iteration sets and the next one reads, in source order."""
        targets = tree.stores(loop.target) if isinstance(loop, gast.For) else []
        live = self.entering[loop] | (tree.reads(loop.test) if not targets else set())
        changed = dict.fromkeys([*tree.stores(loop.body), *tree.mutated(loop.body)])
        return [one for one in changed if one in live and one not in targets]

    def outliving(self, node: Node) -> list[str]:
        """What a loop or branch sets and later code reads, in source order."""
        changed = dict.fromkeys([*tree.stores(node), *tree.mutated(node)])
        return [one for one in changed if one in self.after[node] or one in self.captured]
