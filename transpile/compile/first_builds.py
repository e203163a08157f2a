"""Which eager calls may be quiet because they only let layers create their weights."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from transpile.passes.sites import Obstacle
from transpile.runtime.objects import signature

_MOST_REMEMBERED = 1024


class FirstBuilds:
    """Counts the quiet eager calls: one for unbuilt layers that the analysis finds, and one for a
    trace's.
    """

    def __init__(self) -> None:
        self._used: dict[tuple[Obstacle, Hashable], None] = {}

    def allows(self, obstacle: Obstacle, values: Sequence[Any]) -> bool:
        first = obstacle in (Obstacle.UNBUILT, Obstacle.FIRST_USE)
        return first and (obstacle, _owners(values)) not in self._used

    def has_run(self, values: Sequence[Any]) -> bool:
        """Whether a layer that is still unbuilt is one that an eager call didn't need."""
        return not self.allows(Obstacle.UNBUILT, values)

    def use(self, obstacle: Obstacle, values: Sequence[Any]) -> None:
        self._used[obstacle, _owners(values)] = None
        if len(self._used) > _MOST_REMEMBERED:
            del self._used[next(iter(self._used))]

    def note_graph(self, values: Sequence[Any]) -> None:
        """Note that a graph was built, so that a later first use may be quiet again."""
        self._used.pop((Obstacle.FIRST_USE, _owners(values)), None)


def _owners(values: Sequence[Any]) -> Hashable:
    return tuple(map(id, signature.objects(list(values))))
