"""Let a model own the graphs that were made for it, so that they are collected together.

A graph refers to its model. Kept by the function, it would keep every model alive for ever.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

KEPT = "_transpile_graphs"
"""The attribute of a layer that holds them."""


class Anchor:
    """A copy of the model gets none, and a pickle has no trace of this package."""

    def __init__(self) -> None:
        self.kept: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()
        """What each function keeps, by signature."""
        self.on_copy: Callable[[dict[int, Any]], None] | None = None

    def __reduce__(self) -> Any:
        return type(None), ()

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        if self.on_copy is not None:
            self.on_copy(memo)


def of(layer: Any) -> Anchor:
    if vars(layer).get(KEPT) is None:
        vars(layer)[KEPT] = Anchor()
    return vars(layer)[KEPT]


def first(values: Iterable[Any], is_layer: Callable[[Any], Any]) -> Anchor | None:
    return next((of(value) for value in values if is_layer(value)), None)
