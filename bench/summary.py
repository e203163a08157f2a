"""The ratios that the project's targets are stated in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import geometric_mean

from bench.plan import HEADLINE_ROUNDS, ROUNDS
from bench.records import Job, Measurement, Results

SPEED_UP_TARGETS = {
    ("mindspore", "first"): 20,
    ("mindspore", "carried"): 20,
    ("tensorflow", "first"): 8,
    ("tensorflow", "carried"): 10,
}
LATER_TARGET = 1.25
GROWTH_TARGET = 2


@dataclass(frozen=True)
class Figure:
    """One ratio over a group's workloads.

    `value` covers `measured` of its `total` workloads. It is a `bound` where a capped peer's limit
    stands in for its time, so that the true value is better. `met` is None if that can't be told.
    """

    framework: str
    device: str
    mode: str
    group: str
    name: str
    value: float
    bound: bool
    at_least: bool
    target: float | None
    measured: int
    total: int
    met: bool | None


Ratio = tuple[float, bool]  # the value, and whether it is only a bound
RatioOf = Callable[[Job, Results], Ratio | None]
_MISSING = Measurement("not run")


def speed_up(job: Job, results: Results) -> Ratio | None:
    ours, jit = results[job], results.get(replace(job, contender="jit"), _MISSING)
    jit_s = jit.first_s or jit.cap_s
    return (jit_s / ours.first_s, jit.first_s is None) if jit_s and ours.first_s else None


def later_ratio(job: Job, results: Results) -> Ratio | None:
    ours, jit = results[job], results.get(replace(job, contender="jit"), _MISSING)
    jit_s = jit.later_s or (jit.first_s and jit.cap_s)
    return (ours.later_s / jit_s, jit.later_s is None) if jit_s and ours.later_s else None


def growth(job: Job, results: Results) -> Ratio | None:
    small, large = _build_s(results[job]), _build_s(results.get(replace(job, rounds=ROUNDS[-1])))
    return (large / small, False) if small and large else None


def compiles(job: Job, results: Results) -> Ratio | None:
    count = results[job].compiles
    return None if count is None else (count, False)


def _build_s(result: Measurement | None) -> float | None:
    """The first call less its run time, unless noise in the run time has swallowed it."""
    if result and result.first_s and result.later_s and result.first_s > result.later_s:
        return result.first_s - result.later_s
    return None


def figures(results: Results) -> Iterator[Figure]:
    groups: dict[tuple[str, str, str, str], list[Job]] = {}
    for job, result in results.items():
        if job.contender == "ours" and job.rounds == HEADLINE_ROUNDS and result.status != "n/a":
            groups.setdefault((job.framework, job.device, job.mode, job.group), []).append(job)
    for key, jobs in groups.items():
        yield from _group_figures(key, jobs, results)


def _group_figures(
    key: tuple[str, str, str, str], jobs: list[Job], results: Results
) -> Iterator[Figure]:
    speed_up_target = SPEED_UP_TARGETS.get((jobs[0].framework, jobs[0].group))
    grown = f"first call less its run time, {ROUNDS[-1]:,} rounds over {HEADLINE_ROUNDS}"
    rows: list[tuple[str, RatioOf, Callable[[list[float]], float], float | None]] = [
        ("first call, jit over ours: geometric mean", speed_up, geometric_mean, speed_up_target),
        ("first call, jit over ours: worst", speed_up, min, 1),
        ("later calls, ours over jit: geometric mean", later_ratio, geometric_mean, LATER_TARGET),
        ("later calls, ours over jit: worst", later_ratio, max, None),
        (f"{grown}: geometric mean", growth, geometric_mean, GROWTH_TARGET),
        (f"{grown}: worst", growth, max, GROWTH_TARGET),
        ("compiles: most", compiles, max, 1),
    ]
    for name, ratio_of, combine, target in rows:
        ratios = [ratio for job in jobs if (ratio := ratio_of(job, results))]
        if not ratios:
            continue
        value = combine([value for value, _ in ratios])
        bound = any(bound for _, bound in ratios)
        at_least = ratio_of is speed_up
        target = target if speed_up_target else None
        met = None
        if target is not None and len(ratios) == len(jobs):
            reached = value >= target if at_least else value <= target
            met = None if bound and not reached else reached
        yield Figure(*key, name, value, bound, at_least, target, len(ratios), len(jobs), met)
