"""What each rung costs on a device, and the order of the ladder that follows from that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

UNROLLED = "unrolled"
"""The loop as written, which is the last rung of every ladder."""
GROWING = ("hypermap", UNROLLED)
"""The rungs whose first call grows with the trip count."""
BATCHED = ("broadcast", "vmap")

MARGIN = 2.0
"""How many times cheaper a rung must be to pass one above it. Noise is well below this."""
_RESOLUTION = 0.5
"""Fewer microseconds a round are lost in noise, which a long loop would magnify."""
_CALLS = {"first_call": 0, "balanced": 1_000, "steps": 1_000_000}
"""How many later calls each `optimize` expects."""


@dataclass(frozen=True)
class Work:
    """The size of a loop."""

    rounds: int
    own: int = 0
    """The bytes that one round computes."""
    shared: int = 0
    """The bytes that every round reads, and that a batch reads once."""


@dataclass(frozen=True)
class Cost:
    """The time of one rung, in microseconds."""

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
    """Rungs that are used only on request."""

    def order(self, ladder: Sequence[str], work: Work, optimize: str) -> list[str]:
        """The rungs, less those to avoid. One moves up only past those that it clearly beats."""
        ordered: list[str] = []
        for rung in (one for one in ladder if one not in self.avoid):
            position = len(ordered)
            while position and self._beats(rung, ordered[position - 1], work, optimize):
                position -= 1
            ordered.insert(position, rung)
        return ordered

    def _beats(self, rung: str, other: str, work: Work, optimize: str) -> bool:
        if not {rung, other} <= dict(self.costs).keys():
            return False
        (first, step), (its_first, its_step) = self._times(rung, work), self._times(other, work)
        if optimize == "balanced":
            if step > its_step or (rung in GROWING and other not in GROWING):
                return False
        calls = _CALLS[optimize]
        return MARGIN * (first + calls * step) < its_first + calls * its_step

    def _times(self, rung: str, work: Work) -> tuple[float, float]:
        """Those of the first call, and of a later one."""
        cost, rounds = dict(self.costs)[rung], work.rounds
        per_round = max(cost.step_per_round, _RESOLUTION)
        moved = rounds * work.own + work.shared * (1 if rung in BATCHED else rounds)
        step = cost.step + rounds * per_round + moved / 2**20 * cost.step_per_mib
        return cost.first + rounds * cost.first_per_round + step, step

    def repays_turn(self, rolled: str, work: Work) -> bool:
        """Whether a round is so large that a rolled loop adds little, and a batch can't gain."""
        cost = dict(self.costs).get(rolled)
        if cost is None:
            return False
        added = cost.step_per_round + work.shared / 2**20 * cost.step_per_mib
        return MARGIN * added < work.own / 2**20 * cost.step_per_mib

    def why(self, chosen: str, usual: str) -> str:
        if usual in self.avoid:
            return f"{self.name} advises against {usual}"
        return f"{self.name} has {chosen} over {MARGIN:g} times cheaper than {usual} at this size"
