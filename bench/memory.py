"""Peak memory and step time of large loops, against plain jit: `python -m bench.memory`."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bench import contenders, frameworks
from bench.gradient import with_gradient
from bench.isolation import Launcher
from bench.measure import peak_mib
from bench.outputs import Outputs, difference, to_host
from bench.workloads.large import LOOPS

STEPS = 5
LIMIT_S = 240.0
UNLIMITED = "1 TiB"


@dataclass(frozen=True)
class Result:
    peak_mib: float
    """How far the process's peak rose from just before the first call."""
    step_s: float
    outputs: Outputs
    ran: str


def measure(
    name: str, loop: str, options: argparse.Namespace, ours: dict[str, Any] | None
) -> Iterator[Result | None]:
    """Runs in a process of its own. `ours` has the options of `auto_graph`, or is None for jit."""
    framework = frameworks.load(name)
    framework.use_device("cpu")
    auto_graph = import_module("transpile").auto_graph
    backend = import_module(f"transpile.runtime.{name}.backend")
    load = import_module("transpile.runtime.modules").load
    framework.warm_up(options.gradient)
    function, random = load(loop, LOOPS[loop].source(name), {}).f, np.random.default_rng(0)
    shapes = (options.rounds, *LOOPS[loop].row), LOOPS[loop].shared
    args = [backend.from_numpy(random.standard_normal(shape, np.float32)) for shape in shapes]
    before = peak_mib()
    yield None

    graph: Any = framework.jit(function) if ours is None else auto_graph(function, **ours)
    call = with_gradient(framework, graph, []) if options.gradient else graph
    times = []
    for _ in range(1 + STEPS):
        start = perf_counter()
        outputs = to_host(framework, call(*args))
        times.append(perf_counter() - start)
    peak = peak_mib() - before
    ran = "" if ours is None else _what_ran(graph, args, options.gradient)
    yield Result(peak, statistics.median(times[1:]), outputs, ran)


def _what_ran(graph: Any, args: Any, gradient: bool) -> str:
    if graph.cache_info().eager_calls:
        raise contenders.Rejected("it ran eagerly")
    if gradient:
        return ""  # `explain` would describe the graph for no gradient
    sites = [site for site in graph.explain(*args).sites if site.kind == "loop"]
    return ", ".join(site.strategy + " in chunks" * ("in chunks" in site.reason) for site in sites)


def _row(launcher: Launcher, name: str, loop: str, options: argparse.Namespace) -> list[str]:
    """Raises `Rejected` unless each contender ran, and gave plain jit's result."""

    def run(ours: dict[str, Any] | None) -> Result:
        outcome = launcher.run(measure, name, loop, options, ours, limit_s=LIMIT_S)
        if outcome.value is None:
            raise contenders.Rejected(outcome.error or f"it took over {LIMIT_S:g} s")
        return outcome.value

    plain = run(None)
    ours, whole = (run({"memory": memory}) for memory in (options.memory, UNLIMITED))
    cells = [f"{plain.peak_mib:.0f} MiB, {plain.step_s * 1000:.3g} ms"]
    for one in (ours, whole):
        if problem := difference(one.outputs, plain.outputs, options.gradient):
            raise contenders.Rejected(problem)
        cells += [
            f"{one.peak_mib / max(plain.peak_mib, 1):.2f}",
            f"{one.step_s / plain.step_s:.2f}",
        ]
    return [*cells, ours.ran]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.memory", description=__doc__)
    add = parser.add_argument
    add("--framework", nargs="+", choices=frameworks.FRAMEWORKS, default=frameworks.FRAMEWORKS)
    add("--loop", nargs="+", choices=list(LOOPS), default=list(LOOPS))
    add("--rounds", type=int, default=200)
    add("--memory", help='a budget for `auto_graph`, such as "16 MiB"')
    add("--gradient", action="store_true", help="measure the forward and the backward pass")
    options = parser.parse_args(arguments)
    headings = ["Framework", "Loop", "Plain jit", "Memory", "Step"]
    headings += ["Memory, no limit", "Step, no limit", "What ran"]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for name in options.framework:
            with Launcher(f"bench.frameworks.{name}_adapter", Path(folder, "log")) as launcher:
                for loop in options.loop:
                    try:
                        cells = _row(launcher, name, loop, options)
                    except contenders.Rejected as error:
                        cells, failed = [f"failed: {error}"], True
                    print(f"| {' | '.join([name, loop, *cells])} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(import_module("bench.memory").main())  # a worker must find `measure` by that name
