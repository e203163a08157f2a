"""Real models, forward and as a training step, against plain jit: `python -m bench.models`.

Each first call has a fresh process, in which the framework is imported and the model is made. Later
calls are timed in turns with plain jit's, in the process of ours. `bench.zoo` checks the results.
"""

from __future__ import annotations

import argparse
import gc
import math
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import transpile
from bench import frameworks, workloads
from bench.isolation import Launcher
from bench.measure import peak_mib
from bench.tables import number, table
from bench.turns import in_turns, seconds
from bench.workloads import Arguments, Function
from transpile.runtime.call.rebuilding import Rebuilding
from transpile.runtime.disk import lookup

CALLS = (1, 100, 10_000)
_SUITES, _ROUNDS = ("models", "optimizers", "programs"), 20
"""The real models, their steps with other optimizers, and programs of this many iterations."""
_TRIAL = 16
"""More calls than it takes to build a second graph and to choose between the two."""


@dataclass
class Timing:
    first_s: float
    peak_mib: float
    step_s: float = 0.0
    step_ratio: float = 0.0
    """The median of its time over plain jit's."""
    rebuilt_at: float = math.inf
    """The call at which a second graph, inlined and unrolled, is built."""
    rebuild_s: float = 0.0
    last_ratio: float = 0.0
    """Like `step_ratio`, from then on."""


@dataclass
class Row:
    framework: str
    case: str
    jit: Timing
    ours: Timing
    warm: Timing | None

    def total_ratio(self, calls: int) -> float:
        """Return our time for that many calls over plain jit's, extrapolated from the median."""
        ours, plain = self.ours, self.ours.step_s / self.ours.step_ratio
        early = min(calls, ours.rebuilt_at) - 1
        steps = early * ours.step_ratio + (calls - 1 - early) * ours.last_ratio
        total = ours.first_s + steps * plain + ours.rebuild_s * (calls >= ours.rebuilt_at)
        return total / (self.jit.first_s + (calls - 1) * plain)

    def ratios(self) -> list[float]:
        first = [self.jit.first_s / one.first_s for one in (self.ours, self.warm) if one]
        memory = max(self.ours.peak_mib, 1) / max(self.jit.peak_mib, 1)
        steps = self.ours.step_ratio, self.ours.last_ratio
        return [*first, *steps, *map(self.total_ratio, CALLS[1:]), memory]


def _module(framework: str) -> str:
    return f"bench.workloads.{framework}_models"


def _names(framework: str, suite: str) -> Iterator[list[str]]:
    if suite == "programs":
        yield list(workloads.builders(framework, suite))
    else:
        module = import_module(_module(framework))
        yield module.names() if suite == "models" else getattr(module, "OTHER_STEPS", [])


def _case(framework: str, suite: str, name: str) -> tuple[Function, Arguments]:
    if suite != "programs":
        return import_module(_module(framework)).case(name, timed=True)
    function, make_args = workloads.builders(framework, suite)[name](_ROUNDS)
    function(*make_args(0))  # which makes any lazy weights
    return function, make_args(0)


def _time(name: str, suite: str, case: str, ours: bool, cache: str | None) -> Iterator[Timing]:
    framework = frameworks.load(name)
    import_module(f"transpile.runtime.{name}.backend")
    decorate: Any = transpile.auto_graph(strict=True) if ours else framework.jit
    transpile.configure(cache_dir=cache)
    framework.warm_up(False)
    function, args = _case(name, suite, case)

    memory = peak_mib()
    found = Timing(seconds(framework, fast := decorate(function), args), peak_mib() - memory)
    lookup.polish()  # as a process does when it exits
    if ours and cache is None:
        plain = framework.jit(function)
        found.step_s, found.step_ratio = in_turns(framework, fast, plain, args)
        found.last_ratio = found.step_ratio
        for graph in [one for one in gc.get_objects() if type(one) is Rebuilding]:
            found.rebuilt_at, graph.due = graph.due, graph.calls + 1  # so as not to wait for it
            trial = [seconds(framework, fast, args) for _ in range(_TRIAL)]
            found.rebuild_s = sum(trial) - _TRIAL * found.step_s
            found.last_ratio = in_turns(framework, fast, plain, args).ratio
    yield found


def _rows(framework: str, suite: str, words: list[str] | None, warm: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        with Launcher(_module(framework), Path(folder, "log")) as launcher:

            def timed(case: str, cache: str | None = None) -> Timing:
                return launcher.value(_time, framework, suite, case, True, cache)

            for case in launcher.value(_names, framework, suite):
                if words is None or any(word in case for word in words):
                    plain = launcher.run(_time, framework, suite, case, False, None)
                    if plain.value is None:
                        print(f"{case}: plain jit fails", flush=True)
                        continue
                    again = [timed(case, f"{folder}/cache") for _ in range(2 * warm)]
                    yield Row(
                        framework, case, plain.value, timed(case), again[-1] if again else None
                    )


def _plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(row.framework for row in rows))
    figure, calls = Figure(figsize=(5.5 * len(names), 3.6), layout="constrained"), CALLS[-1]
    counts = [round(calls ** (k / 40)) for k in range(41)]
    for position, name in enumerate(names, 1):
        axes = figure.add_subplot(1, len(names), position, xscale="log", title=name)
        axes.axhline(1, color="black", linewidth=0.8)
        for k, row in enumerate(row for row in rows if row.framework == name):
            style = "--" if row.case.endswith("train") else "-"
            ratios = [*map(row.total_ratio, counts)]
            axes.plot(counts, ratios, style, color=f"C{k // 2}", label=row.case)
        axes.legend(fontsize=7, ncols=2)
    figure.supxlabel("calls (extrapolated from the first call and the median of later ones)")
    figure.supylabel("total time, over plain jit's")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.models", description=__doc__)
    every = frameworks.FRAMEWORKS
    parser.add_argument("--framework", nargs="+", choices=every, default=every)
    parser.add_argument("--suite", choices=_SUITES, default=_SUITES[0])
    parser.add_argument("--case", nargs="+", help="only those whose name has one of these words")
    parser.add_argument(
        "--warm", action="store_true", help="time a second process with a cache too"
    )
    parser.add_argument("--plot", type=Path, default=Path("bench/results/total_time.png"))
    options = parser.parse_args(argv)
    header = ["Case", "Plain jit, s", "Ours, s", "First call, times faster"]
    header += ["With the cache"] * options.warm + [
        "Later calls",
        "In the end",
        "100 calls",
        "10,000 calls",
        "Memory",
    ]
    done: list[Row] = []
    for framework in options.framework:
        rows = list(_rows(framework, options.suite, options.case, options.warm))
        if not rows:
            continue
        lines = [
            (row.case, *map(number, (row.jit.first_s, row.ours.first_s, *row.ratios())))
            for row in rows
        ]
        means = map(statistics.geometric_mean, zip(*(row.ratios() for row in rows)))
        print(
            framework,
            table(header, [*lines, ("Geometric mean", "", "", *map(number, means))]),
            sep="\n\n",
            flush=True,
        )
        done += rows
    _plot(done, options.plot)


if __name__ == "__main__":
    main()
