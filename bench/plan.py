"""Decide which jobs to run, in what order, and which are not worth starting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from bench.contenders import ALL, FORCED, PEERS, is_ours
from bench.records import Job, Results
from bench.workloads import WHOLE_MODELS, WITH_HAND_REWRITES

MODES = ("forward", "gradient")
ROUNDS = (20, 200, 2000)
HEADLINE_ROUNDS = 200
ROUNDS_PER_BLOCK = 8
DEPTHS = (6, 12, 25, 48, 96)
# Eager is the reference and ours is the subject, so the limit on peers must not cut them short.
PATIENCE = 10


@dataclass(frozen=True)
class Selection:
    """Without `rounds`, gradients and forced strategies are measured at one size only."""

    modes: Sequence[str] = MODES
    contenders: Sequence[str] = ALL
    rounds: Sequence[int] | None = None


def jobs(
    selection: Selection, framework: str, device: str, workloads: Sequence[tuple[str, str]]
) -> Iterator[Job]:
    """Smaller sizes come first, and at each size eager, which the others are checked against."""
    modes = [mode for mode in MODES if mode in selection.modes]
    cells = [
        (mode, group, name, rounds)
        for mode, (group, name) in product(modes, workloads)
        for rounds in sorted(set(selection.rounds or _usual_sizes(group, name)))
    ]
    for mode, group, name, rounds in cells:
        eager = Job(framework, device, mode, group, name, rounds, "eager")
        candidates = [replace(eager, contender=contender) for contender in ALL]
        wanted = [job for job in candidates if _is_wanted(job, selection)]
        if wanted:
            yield from dict.fromkeys([eager, *wanted])


def _usual_sizes(group: str, name: str) -> Sequence[int]:
    if name == "layer_chain":
        return [ROUNDS_PER_BLOCK * depth for depth in DEPTHS]
    return [HEADLINE_ROUNDS] if group in WHOLE_MODELS else ROUNDS


def _is_wanted(job: Job, selection: Selection) -> bool:
    forced = FORCED.get(job.contender)
    if job.contender not in selection.contenders:
        return False
    if (forced or job.gradient) and not selection.rounds and job.rounds != HEADLINE_ROUNDS:
        return False
    if job.contender in PEERS:
        usual = job.rounds == HEADLINE_ROUNDS and job.group in WITH_HAND_REWRITES
        return usual and not job.gradient and job.framework == PEERS[job.contender][0]
    if forced:
        fits = job.workload == forced.workload and job.framework in forced.frameworks
        return fits and job.mode == ("forward" if "forward" in selection.modes else "gradient")
    return job.contender != "hand" or job.group in WITH_HAND_REWRITES


def limit_for(job: Job, limit_s: float) -> float:
    patient = job.contender == "eager" or is_ours(job.contender) or job.group in WHOLE_MODELS
    return limit_s * PATIENCE if patient else limit_s


def reason_to_skip(job: Job, results: Results, limit_s: float) -> str | None:
    """Why the first call would pass `limit_s`, going by the same job at smaller sizes."""
    smaller = {
        other.rounds: result
        for other, result in results.items()
        if other.rounds < job.rounds and replace(other, rounds=job.rounds) == job
    }
    for rounds, result in smaller.items():
        if result.cap_s is not None:
            return f"capped at {rounds} rounds"
    points = sorted((n, result.first_s) for n, result in smaller.items() if result.first_s)
    if len(points) < 2:
        return None
    (n0, t0), (n1, t1) = points[-2:]
    predicted_s = t1 + (t1 - t0) * (job.rounds - n1) / (n1 - n0)
    return f"about {predicted_s:.0f} s, going by smaller sizes" if predicted_s > limit_s else None
