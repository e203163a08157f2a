"""What each strategy costs on a device, and the order of preference that follows from that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

UNROLLED = "unrolled"
"""The strategy that leaves a loop as written. It is always the last choice."""
GROWING = ("hypermap", UNROLLED)
"""The strategies whose first call grows with the trip count."""
BATCHED = ("broadcast", "vmap")

MARGIN = 2.0
"""How many times cheaper a strategy must be to pass one above it. Noise is well below this."""
_RESOLUTION = 0.5
"""The microseconds an iteration below which a cost counts as noise, which a long loop would
magnify.
"""
_CALLS = {"first_call": 0, "balanced": 1_000, "steps": 1_000_000}
"""How many later calls each `optimize` expects."""


@dataclass(frozen=True)
class Work:
    """The size of a loop."""

    iterations: int
    own: int = 0
    """The bytes that one iteration computes."""
    shared: int = 0
    """The bytes that every iteration reads, and that a batch reads once."""


@dataclass(frozen=True)
class Cost:
    """The time of one strategy, in microseconds."""

    first: float
    first_per_round: float
    step: float
    step_per_round: float
    step_per_mib: float


@dataclass(frozen=True)
class Table:
    """What is known of one framework on one device."""

    framework: str
    name: str
    """What a report calls it."""
    costs: tuple[tuple[str, Cost], ...] = ()
    avoid: tuple[str, ...] = ()
    """The strategies that are used only on request."""

    def order(self, preferred: Sequence[str], work: Work, optimize: str) -> list[str]:
        """Sort the strategies, less those to avoid. One passes only those that it clearly beats."""
        ordered: list[str] = []
        for strategy in (one for one in preferred if one not in self.avoid):
            position = len(ordered)
            while position and self._beats(strategy, ordered[position - 1], work, optimize):
                position -= 1
            ordered.insert(position, strategy)
        return ordered

    def _beats(self, strategy: str, other: str, work: Work, optimize: str) -> bool:
        if not {strategy, other} <= dict(self.costs).keys():
            return False
        (first, step), (its_first, its_step) = self._times(strategy, work), self._times(other, work)
        if optimize == "balanced":
            if step > its_step or (strategy in GROWING and other not in GROWING):
                return False
        calls = _CALLS[optimize]
        return MARGIN * (first + calls * step) < its_first + calls * its_step

    def _times(self, strategy: str, work: Work) -> tuple[float, float]:
        """Return the microseconds of the first call and of a later one."""
        cost, iterations = dict(self.costs)[strategy], work.iterations
        per_iteration = max(cost.step_per_round, _RESOLUTION)
        moved = iterations * work.own + work.shared * (1 if strategy in BATCHED else iterations)
        step = cost.step + iterations * per_iteration + moved / 2**20 * cost.step_per_mib
        return cost.first + iterations * cost.first_per_round + step, step

    def repays_turn(self, rolled: str, work: Work) -> bool:
        """Whether an iteration is so large that a rolled loop's overhead is slight, and a batch
        can't gain.
        """
        cost = dict(self.costs).get(rolled)
        if cost is None:
            return False
        added = cost.step_per_round + work.shared / 2**20 * cost.step_per_mib
        return MARGIN * added < work.own / 2**20 * cost.step_per_mib

    def why(self, chosen: str, usual: str) -> str:
        if usual in self.avoid:
            return f"{self.name} advises against {usual}"
        return f"{self.name} has {chosen} over {MARGIN:g} times cheaper than {usual} at this size"
