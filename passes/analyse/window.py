"""Bring a function's analyses up to date after an edit that is confined to one statement.

A pass that rewrites each loop in turn would otherwise analyse the whole function for each.
"""

from __future__ import annotations

from transpile.passes import tree
from transpile.passes.analyse.digests import Digests
from transpile.passes.analyse.flow import Env
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.reflow import Reflow


class Window:
    """One statement of a function's own body, and whatever comes to stand in its place."""

    def __init__(self, flow: Reflow, live: Liveness, following: int) -> None:
        """`following` is how many statements come after it, none of which may be edited."""
        self.flow, self.live, self.following = flow, live, following
        body = flow.function.body
        self._earlier = set(body[: -following - 1])
        self._entering = flow.before[body[-following - 1]]
        self._needed = live.after[body[-following - 1]]

    def update(self, digests: Digests, declared: Env) -> None:
        """Analyse the statement again, and those after it until they get the types that they had.

        What is known of earlier statements, and of the function as a whole, may be stale.
        """
        flow, body = self.flow, self.flow.function.body
        start = end = len(body) - self.following
        while start and body[start - 1] not in self._earlier:
            start -= 1
        self.live.update(body[start:end], self._needed, digests)
        flow.locals |= digests.stores(body[start:end])
        flow.digests = digests
        flow.start(self._entering, declared)
        for position in range(start, len(body)):
            node = body[position]
            if position >= end and node in flow.before:
                before, needed = flow.before[node], self.live.before[node] | self.live.captured
                if all(before.get(name) == flow.env.get(name) for name in needed):
                    return
            flow.forget(tree.walk(node))
            if not flow.goes_through(node):
                return
