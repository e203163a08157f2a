"""How large a function may be. The passes' time grows faster than a function's size does."""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.tree import Node

MOST_NODES = 20_000
DEEPEST = 100
DEEPEST_LOOPS = 6
MOST_SITES = 64

_LOOPS = (*tree.LOOPS, gast.comprehension)


def excess(function: Node) -> str | None:
    """The limit on size or nesting that the function is beyond."""
    level, count = [(function, 0)], 0
    for _ in range(DEEPEST):
        count += len(level)
        if count > MOST_NODES:
            return f"it has more than {MOST_NODES:,} syntax nodes"
        below = []
        for node, loops in level:
            if type(node) is not gast.Name:
                loops += type(node) in _LOOPS
                if loops > DEEPEST_LOOPS:
                    return f"its loops nest more than {DEEPEST_LOOPS} deep"
                below += [(child, loops) for child in tree.children(node)]
        if not below:
            return None
        level = below
    return f"it nests more than {DEEPEST} levels deep"
