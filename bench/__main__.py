"""Run the benchmark: `python -m bench --help`."""

import argparse
import sys
from pathlib import Path
from time import perf_counter

from bench import plan, report, runner
from bench.contenders import is_ours
from bench.isolation import Launcher
from bench.options import parser
from bench.records import Job, Measurement, Results


def main(argv: list[str] | None = None) -> int:
    options = parser().parse_args(argv)
    options.out.mkdir(parents=True, exist_ok=True)
    log = options.out / "bench.log"
    log.write_text("")
    machine = [report.describe_machine()]
    results: Results = {}
    start = perf_counter()
    try:
        for framework in options.framework:
            _run_framework(framework, options, log, machine, results)
    except KeyboardInterrupt:
        machine.append("The run was interrupted")
    if not results:
        print("Nothing was measured.", *machine[1:], sep="\n", file=sys.stderr)
        return 2
    print(report.write(options.out, machine, results))
    print(f"Took {perf_counter() - start:.0f} s. The files are in {options.out}", file=sys.stderr)
    faults = {job: result for job, result in results.items() if _is_fault(job, result)}
    for job, result in faults.items():
        print(f"{job}: {result.status}: {result.note}", file=sys.stderr)
    return 1 if faults else 0


def _run_framework(
    framework: str, options: argparse.Namespace, log: Path, machine: list[str], results: Results
) -> None:
    selection = plan.Selection(options.mode, options.contender, options.rounds)
    with Launcher(f"bench.frameworks.{framework}_adapter", log, options.fork) as launcher:
        for device in options.device:
            outcome = launcher.run(runner.survey, framework, device, options.workload)
            if outcome.value is None:
                machine.append(f"{framework} could not be loaded: {outcome.error or 'timed out'}")
                return
            found: runner.Survey = outcome.value
            state = "present" if found.present else "absent"
            machine.append(f"{framework} {found.version} on {device}: {state}")
            if not found.present:
                continue
            known = {word for workload in found.workloads for word in workload}
            if unknown := [name for name in options.workload if name not in known]:
                machine.append(f"{framework} has no workload named {', '.join(unknown)}")
            if jobs := list(plan.jobs(selection, framework, device, found.workloads)):
                runner.run_jobs(launcher, jobs, options.limit, results)


def _is_fault(job: Job, result: Measurement) -> bool:
    """Plain jit's failures are findings about the framework, not faults of this project."""
    if result.status == "capped":
        return is_ours(job.contender)
    return result.status in ("wrong", "failed") and not job.contender.startswith("jit")


if __name__ == "__main__":
    sys.exit(main())
