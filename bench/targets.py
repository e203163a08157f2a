"""The speed targets that are stated over all the loop workloads together."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import geometric_mean

from bench.plan import HEADLINE_ROUNDS, ROUNDS
from bench.records import Job, Results
from bench.summary import Figure, Ratio, RatioOf, later_ratio, speed_up

GROUPS = ("first", "carried")
SPEED_UPS = {
    "mindspore": {HEADLINE_ROUNDS: 75, ROUNDS[-1]: 500},
    "tensorflow": {HEADLINE_ROUNDS: 20, ROUNDS[-1]: 150},
}
HAND_RATIO, HAND_MARGIN_S = 1.5, 0.025
SLOWEST_LATER, LATER_SPEED_UP = 1.1, 3

Row = tuple[str, int, RatioOf, Callable[[list[float]], float], float, bool]
"""A name, a size, a ratio, how to combine those of the workloads, and a least or most value."""


def over_allowance(job: Job, results: Results) -> Ratio | None:
    """Our first call over what the hand rewrite allows. It counts only if its steps keep up."""
    hand, jit = (results.get(replace(job, contender=one)) for one in ("hand", "jit"))
    ours = results[job].first_s
    if not (ours and hand and hand.first_s and hand.later_s and jit):
        return None
    if jit.later_s and hand.later_s > SLOWEST_LATER * jit.later_s:
        return None
    return ours / max(HAND_RATIO * hand.first_s, hand.first_s + HAND_MARGIN_S), False


def later_speed_up(job: Job, results: Results) -> Ratio | None:
    ratio = later_ratio(job, results)
    return ratio and (1 / ratio[0], ratio[1])


def _rows(framework: str) -> Iterator[Row]:
    for rounds, target in SPEED_UPS[framework].items():
        name = f"first call at {rounds:,} rounds, jit over ours: geometric mean"
        yield name, rounds, speed_up, geometric_mean, target, True
    name = "first call over 1.5 times the hand rewrite's, or 25 ms more: worst"
    yield name, HEADLINE_ROUNDS, over_allowance, max, 1, False
    name = "later calls, ours over jit: worst"
    yield name, HEADLINE_ROUNDS, later_ratio, max, SLOWEST_LATER, False
    name = "later calls, jit over ours: geometric mean"
    yield name, HEADLINE_ROUNDS, later_speed_up, geometric_mean, LATER_SPEED_UP, True


def figures(results: Results) -> Iterator[Figure]:
    ours = [j for j in results if j.contender == "ours" and j.group in GROUPS and not j.gradient]
    for framework, device in dict.fromkeys((job.framework, job.device) for job in ours):
        for name, rounds, ratio_of, combine, target, at_least in _rows(framework):
            place = framework, device, rounds
            jobs = [job for job in ours if (job.framework, job.device, job.rounds) == place]
            ratios = [ratio for job in jobs if (ratio := ratio_of(job, results))]
            if not ratios:
                continue
            value, bound = combine([one for one, _ in ratios]), any(one for _, one in ratios)
            reached = value >= target if at_least else value <= target
            whole = len(ratios) == len(jobs) or ratio_of is over_allowance
            met = reached if whole and (reached or not bound) else None
            figure = name, value, bound, at_least, target, len(ratios), len(jobs), met
            yield Figure(framework, device, "forward", "all loops", *figure)
