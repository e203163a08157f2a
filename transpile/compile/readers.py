"""Read, on every call, what a generated function takes besides the user's arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from transpile.compile.generate import Generated
from transpile.frontend.live import LiveScope
from transpile.passes.results import Captured
from transpile.runtime.backends import Backend

Reader = Callable[[Sequence[Any]], Any]
"""A function that takes the arguments of a call, and gives a value."""


class Readers:
    def __init__(self, names: list[str], generated: Generated, scope: LiveScope) -> None:
        self.names, self.generated, self.scope = names, generated, scope

    def _reader(self, root: str) -> Reader:
        scope, prelude = self.scope, self.generated.transpiled.preamble.prelude
        if root in self.names:
            position = self.names.index(root)
            return lambda values: values[position]
        if any(
            getattr(one, "id", "") == root for n in prelude for one in getattr(n, "targets", ())
        ):
            constant = getattr(self.generated.module, root)
            return lambda _: constant
        if root in scope.made:
            return lambda _: scope.made[root]
        owner, name = scope.aliases.get(root, (scope, root))
        if name in owner.cells:
            cell = owner.cells[name]
            return lambda _: cell.cell_contents
        namespace = owner.function.__globals__
        return lambda _: namespace[name]

    def captured(self) -> Callable[[Sequence[Any]], list[Any]]:
        """Return the reader of the tensors in globals, closure cells and attributes."""
        readers = [
            (self._reader(one.root), one) for one in self.generated.transpiled.interface.captured
        ]

        def fetch(root: Any, one: Captured) -> Any:
            whole = functools.reduce(getattr, one.attributes, root)
            return whole if one.key is None else whole[one.key]

        return lambda values: [fetch(read(values), one) for read, one in readers]

    def prologue(self, backend: Backend) -> Callable[[Sequence[Any]], list[Any]] | None:
        """Return the reader of the tensors that stand for Python's numbers, or None if there are
        none.
        """
        found = self.generated.transpiled.interface.prologue
        if found is None:
            return None
        from transpile.runtime.call.prologue import Prologue  # it imports NumPy

        function = getattr(self.generated.module, found.name)
        readers = list(map(self._reader, found.roots))
        dtypes = [kind.dtype or "" for kind in found.results.values()]
        return Prologue(backend, lambda values: function(*[r(values) for r in readers]), dtypes)
