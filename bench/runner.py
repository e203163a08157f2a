"""Run the planned jobs of one framework, one process at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tqdm import tqdm

from bench import frameworks, plan, workloads
from bench.isolation import Launcher, Outcome
from bench.measure import CHECKED_CALLS, measure
from bench.outputs import Outputs
from bench.records import Job, Measurement, Results


@dataclass(frozen=True)
class Survey:
    """What a framework offers on one device."""

    version: str
    present: bool
    workloads: list[tuple[str, str]]


def survey(framework: str, device: str, wanted: list[str]) -> Iterator[Survey]:
    """A task for a `Launcher`, since the main process imports no framework."""
    adapter = frameworks.load(framework)
    yield Survey(adapter.VERSION, adapter.use_device(device), workloads.select(framework, wanted))


def run_jobs(launcher: Launcher, jobs: list[Job], limit_s: float, results: Results) -> None:
    """Fill in `results` job by job, so that an interrupted run keeps what it has."""
    expected: list[Outputs] = []
    progress = tqdm(jobs, unit="job", dynamic_ncols=True)
    for job in progress:
        progress.set_description_str(str(job))
        eager = replace(job, contender="eager")
        cap_s = plan.limit_for(job, limit_s)
        if job == eager:
            expected = []
        if job != eager and len(expected) < CHECKED_CALLS:
            results[job] = _without_reference(results[eager])
        elif reason := plan.reason_to_skip(job, results, cap_s):
            results[job] = Measurement("not run", note=reason)
        else:
            outcome = launcher.run(measure, job, expected, limit_s=cap_s)
            results[job] = interpret(outcome, cap_s)
            if job == eager and outcome.value:
                expected = outcome.value[1]


def interpret(outcome: Outcome, cap_s: float) -> Measurement:
    if outcome.error:
        return Measurement("failed", note=outcome.error)
    if outcome.value is None:
        return Measurement("capped", cap_s=cap_s)
    measurement, _ = outcome.value
    return replace(measurement, cap_s=cap_s) if outcome.capped else measurement


def _without_reference(eager: Measurement) -> Measurement:
    if eager.status == "n/a":
        return eager
    return Measurement("not run", note="no eager result to check against")
