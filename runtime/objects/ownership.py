"""Let a model own the graphs that were made for it, so that they are collected together.

A graph refers to its model. Kept by the function, it would keep every model alive for ever.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from transpile.runtime import backends

KEPT = "_transpile_graphs"
"""The attribute of a layer that holds them."""


class GraphOwner:
    """Holds the graphs of a model or a function.

    A copy of the model gets no graph, and a pickle has no trace of this package.
    """

    def __init__(self) -> None:
        self.kept: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()
        """What each function keeps, by signature."""
        self.functions: dict[Any, Any] = {}
        """The `tf.function` that stands for each of its decorated methods."""
        self.on_copy: Callable[[dict[int, Any]], GraphOwner | None] | None = None
        """Sets up a deep copy of the model, and gives the copy's owner."""

    def __reduce__(self) -> Any:
        return type(None), ()

    def __deepcopy__(self, memo: dict[int, Any]) -> GraphOwner | None:
        return self.on_copy(memo) if self.on_copy else None


def of_first(values: Iterable[Any]) -> GraphOwner | None:
    """Return the owner of the first model among a call's arguments, or None if there is none."""
    for value in values:
        backend = backends.of_class(type(value))
        if backend is not None and hasattr(value, backend.FORWARD) and backend.layer(value):
            return of(value)
    return None


def of(model: Any) -> GraphOwner:
    vars(model)[KEPT] = vars(model).get(KEPT) or GraphOwner()
    return vars(model)[KEPT]
