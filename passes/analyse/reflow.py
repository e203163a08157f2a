"""The flow of a function that is being rewritten, which evaluates only what an edit has reached."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import gast

from transpile.passes import tree
from transpile.passes.analyse.digests import Digest, Digests
from transpile.passes.analyse.facts import Facts, Scope
from transpile.passes.analyse.flow import Env, Flow
from transpile.passes.analyse.types import Effect, Type
from transpile.passes.tree import Node

_CONTEXTUAL = frozenset((gast.Lambda, gast.NamedExpr, gast.IfExp, *tree.COMPREHENSIONS))
"""The nodes whose type depends on more than the types of the names in them."""
_REMEMBERED = 8


class _Evaluation(NamedTuple):
    """What evaluating an expression read, and all that it wrote."""

    inputs: list[Any]
    rebound: Env
    """The lists and dicts that its calls of methods changed."""
    types: dict[Node, Type]
    effects: dict[Node, list[Effect]]
    calls: dict[Node, Any]
    callees: dict[Node, Any]
    entered: dict[Node, Any]
    frameworks: set[str]
    differentiates: bool


_TABLES = _Evaluation._fields[2:]


class Reflow(Flow):
    """A `Flow` that reuses the results for statements which no edit has touched."""

    def __init__(
        self,
        function: Node,
        arguments: Env,
        scope: Scope,
        facts: Facts,
        declared: Env,
        digests: Digests,
    ) -> None:
        self.digests = digests
        super().__init__(function, arguments, scope, facts, declared)

    def forget(self, nodes: Iterable[Node]) -> None:
        tables: list[dict[Node, Any]] = [self.types, self.effects, self.calls, self.callees]
        tables += [self.entered, self.before, self.after, self.head, self.arms]
        for node in nodes:
            self.dynamic.discard(node)
            for table in tables:
                table.pop(node, None)

    def goes_through(self, statement: Node) -> bool:
        """Analyse a statement from the present `env`. Returns whether control can get past it."""
        return self._block([statement])

    def stores(self, statements: tree.Block) -> set[str]:
        return self.digests.stores(statements)

    def changes(self, block: tree.Block) -> list[str]:
        return [name for digest in self.digests.each(block) for name in digest.changes]

    def whole(self, node: Node, holder: Node) -> Type:
        digest = self.digests[holder]
        if self.closures or "super" in digest.reads or not _CONTEXTUAL.isdisjoint(digest.kinds):
            return self.evaluate(node)
        env, own = self.env, self.locals
        inputs = [env.get(name) or name in own for name in digest.reads]
        for found in digest.evaluations:
            if found.inputs == inputs:
                break
        else:
            found = self._record(node, digest, inputs)
            if not (self.closures or self.recursive or self.read_unbound & digest.reads):
                digest.evaluations = [found, *digest.evaluations[: _REMEMBERED - 1]]
        self._apply(node, found)
        return found.types[node]

    def _record(self, node: Node, digest: Digest, inputs: list[Any]) -> _Evaluation:
        """Evaluate an expression, and keep what it read and wrote so that it can be replayed."""
        usual, self._tables = self._tables, ({}, {}, {}, {}, {}, set(), False)
        self.evaluate(node)
        own, self._tables = self._tables, usual
        env, pairs = self.env, zip(digest.reads, inputs)
        rebound = {name: env[name] for name, old in pairs if env.get(name, old) is not old}
        return _Evaluation(inputs, rebound, *own)

    @property
    def _tables(self) -> tuple[Any, ...]:
        return tuple(map(vars(self).get, _TABLES))

    @_tables.setter
    def _tables(self, tables: tuple[Any, ...]) -> None:
        vars(self).update(zip(_TABLES, tables))

    def _apply(self, node: Node, found: _Evaluation) -> None:
        if node in self.types:  # from an earlier time round a loop
            for table in (self.effects, self.calls, self.callees):
                for one in table.keys() & found.types.keys():
                    del table[one]
        self.types.update(found.types)
        self.calls.update(found.calls)
        self.callees.update(found.callees)
        self.entered.update(found.entered)
        self.frameworks |= found.frameworks
        self.differentiates |= found.differentiates
        self.env.update(found.rebound)
        for one, listed in found.effects.items():
            self.effects[one] = listed[:]
