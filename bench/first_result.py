"""Time to first result in a fresh process: `python -m bench.first_result`.

Each process has imported the framework and made the workload's weights and arguments, and nothing
else. The clock then runs until the result is on the host. So it covers the framework's own start,
the import of this package, and reading the file.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

from bench import contenders, frameworks, report, tables, workloads
from bench.options import size
from bench.outputs import Outputs, difference, to_host
from bench.plan import HEADLINE_ROUNDS
from bench.records import Job
from bench.runner import Survey, survey
from bench.trees import leaves

WORKLOADS = ("row_map", "branch_steps", "recurrence", "layer_chain")
CONTENDERS = {"jit": "Plain jit", "cold": "Cold", "warm": "CachedBuild", "file": "Exported"}
"""In the order in which they run. The warm process finds the cache that the cold one has left."""
LIMIT_S = 600.0

Names = tuple[list[str], list[str]]
"""Those of a file's inputs and outputs."""


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Row:
    job: Job
    seconds: dict[str, list[float]]
    export_s: float
    notes: list[str]
    """What the warm process's report says, such as whether its graph came from the cache."""


def _workload(job: Job, cache: str) -> tuple[frameworks.Framework, workloads.Workload]:
    os.environ["TRANSPILE_CACHE_DIR"] = cache
    framework = frameworks.load(job.framework)
    framework.use_device(job.device)
    framework.seed()
    function, make_args = workloads.builders(job.framework, job.group)[job.workload](job.rounds)
    for weight in framework.weights([function, *make_args(0)]):
        framework.to_numpy(weight)  # MindSpore makes a weight when it is first needed
    return framework, (function, make_args)


def prepare(job: Job, path: Path, cache: str) -> tuple[Outputs, Names, float]:
    """Eager's result, and the file. It is exported for other values than it is timed on."""
    framework, (function, make_args) = _workload(job, cache)
    expected = to_host(framework, function(*make_args(0)))
    start = perf_counter()
    graph = contenders.graph_of(import_module("transpile").auto_graph(function))
    exported = graph.export(path, *make_args(1))
    names = [one.name for one in exported.inputs], [one.name for one in exported.outputs]
    return expected, names, perf_counter() - start


def _run_file(path: Path, inputs: dict[str, Any], outputs: list[str]) -> Any:
    """With nothing but the framework."""
    if path.suffix == ".mindir":
        ms = import_module("mindspore")
        return ms.nn.GraphCell(ms.load(str(path)))(*inputs.values())
    loaded = import_module("tensorflow").saved_model.load(str(path))
    found = loaded.signatures["serving_default"](**inputs)
    return [found[name] for name in outputs]


def first_result(
    job: Job, path: Path, names: Names, cache: str
) -> tuple[float, Outputs, list[str]]:
    framework, (function, make_args) = _workload(job, cache)
    args = make_args(0)
    tensors = dict(zip(names[0], filter(framework.is_tensor, leaves(args))))
    start = perf_counter()
    if job.contender == "file":
        result = _run_file(path, tensors, names[1])
    else:
        ours = job.contender != "jit"
        function = (import_module("transpile").auto_graph if ours else framework.jit)(function)
        result = function(*args)
    outputs = to_host(framework, result)
    seconds, notes = perf_counter() - start, []
    if job.contender in ("cold", "warm"):
        graph = contenders.graph_of(function)
        contenders.checked_strategies("ours", graph, args)
        notes = graph.explain(*args).notes
    return seconds, outputs, notes


def _survey(job: Job, wanted: list[str]) -> Survey:
    return next(survey(job.framework, job.device, wanted))


def _answer(sender: Connection, task: Callable[..., Any], *args: Any) -> None:
    sender.send(task(*args))


def _fresh(task: Callable[..., Any], job: Job, *args: Any) -> Any:
    """Run a task in a new interpreter, and let that end as usual: the cache works at exit too."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_answer, args=(sender, task, job, *args))
    child.start()
    sender.close()
    try:
        if not receiver.poll(LIMIT_S):
            raise Failed(f"{job}: no result in {LIMIT_S:.0f} s")
        answer = receiver.recv()
        child.join(LIMIT_S)
        return answer
    except EOFError:
        raise Failed(f"{job}: the process ended without a result") from None
    finally:
        child.kill()
        child.join()
        receiver.close()


def measure(job: Job, repeats: int, folder: Path) -> Row:
    """The contenders take turns, so that a drift in the machine's speed meets them all."""
    path = folder / (job.workload + ".mindir" * (job.framework == "mindspore"))
    expected, names, export_s = _fresh(prepare, job, path, tempfile.mkdtemp(dir=folder))
    row = Row(job, {name: [] for name in CONTENDERS}, export_s, [])
    for _ in range(repeats):
        cache = tempfile.mkdtemp(dir=folder)
        for name in CONTENDERS:
            turn = replace(job, contender=name)
            seconds, outputs, notes = _fresh(first_result, turn, path, names, cache)
            if problem := difference(outputs, expected):
                raise Failed(f"{turn}: {problem}")
            row.seconds[name].append(seconds)
            row.notes.extend(one for one in notes if name == "warm" and one not in row.notes)
    return row


def table(rows: Sequence[Row]) -> str:
    def cells(row: Row) -> list[str]:
        jit, *others = (statistics.median(row.seconds[name]) for name in CONTENDERS)
        timed = [f"{tables.number(1e3 * one)} ({tables.number(jit / one)}x)" for one in others]
        first = [row.job.framework, row.job.workload, tables.number(1e3 * jit)]
        return [*first, *timed, tables.number(1e3 * row.export_s)]

    header = ["Framework", "Workload", *CONTENDERS.values(), "Exporting, once"]
    return tables.table(header, map(cells, rows))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.first_result",
        description="Time to first result: plain jit, auto_graph cold and warm, and an export.",
        epilog="The exit status is 1 if a result is wrong or missing.",
    )
    add = parser.add_argument
    add("--framework", nargs="+", choices=frameworks.FRAMEWORKS, default=frameworks.FRAMEWORKS)
    add("--device", choices=frameworks.DEVICES, default="cpu")
    add("--workload", nargs="+", default=list(WORKLOADS), metavar="NAME", help="or groups")
    add("--rounds", type=size, default=HEADLINE_ROUNDS)
    add("--repeats", type=int, choices=range(1, 100), default=3, metavar="N", help="default: 3")
    options = parser.parse_args(argv)
    rows, faults = list[Row](), list[str]()
    for name in options.framework:
        job = Job(name, options.device, "forward", "", "", options.rounds, "export")
        found = _fresh(_survey, job, options.workload)
        if not found.present or not found.workloads:
            faults.append(f"{name} can't run any of these workloads on {options.device}")
            continue
        for group, workload in found.workloads:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    chosen = replace(job, group=group, workload=workload)
                    rows.append(measure(chosen, options.repeats, Path(folder)))
            except Failed as error:
                faults.append(str(error))
    print(f"{report.describe_machine()}. {options.rounds} rounds on {options.device}.")
    print(f"Milliseconds, the median of {options.repeats}, and plain jit's time over that.\n")
    print(table(rows))
    for row in filter(lambda row: row.notes, rows):
        print(f"- {row.job.framework} {row.job.workload}, warm: {'; '.join(row.notes)}")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
