"""Which tensors of a ragged list are alike, so that the call boundary can stack each group."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

Layout = Sequence[Sequence[int]]
"""The positions in the list of each group's tensors."""


class Groups:
    def __init__(
        self,
        layouts: Sequence[Layout] = (),
        arguments: Mapping[int, int] | None = None,
        positioned: Sequence[int] = (),
    ) -> None:
        self._layouts, self._positioned = layouts, positioned
        self.arguments = arguments or {}
        """The number of each grouped argument's layout, by the argument's position."""
        self._inverses = [_inverse([*chain(*layout)]) for layout in layouts]

    def of(self, argument: int) -> Layout:
        return self._layouts[self.arguments[argument]]

    def in_order(self, layout: int, groups: Iterable[Sequence[Any]]) -> list[Any]:
        """The list whose groups these are."""
        items = [*chain(*groups)]
        return [items[k] for k in self._inverses[layout]]

    def positions(self) -> Iterator[list[Any]]:
        """For each layout that the graph reads: an array for each group, and then the inverse."""
        import numpy

        for k in self._positioned:
            yield [numpy.array(one, numpy.int32) for one in (*self._layouts[k], self._inverses[k])]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
