"""Emitted files against their originals under plain jit: `python -m bench.emitted`.

Each first call has a fresh process. Later calls are timed in turns, and those that are slower
again after their short loops have been unrolled.
"""

import argparse
import inspect
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

from bench import frameworks, workloads
from bench.isolation import Launcher
from bench.outputs import difference, to_host
from bench.tables import number, table
from bench.turns import in_turns, seconds
from transpile import transpile_source
from transpile.runtime.call import rebuilding

_GROUPS = ["first", "carried", "programs", "models"]
_NOISE = 1.15
_HEADER = ("Workload", "First call, times faster", "Later calls", "After 1,000 calls")


def _emit(name: str, wanted: list[str], folder: str) -> Iterator[list[tuple[str, str]]]:
    cases = workloads.select(name, wanted)
    for group in dict(cases):
        module: Any = inspect.getmodule(next(iter(workloads.builders(name, group).values())))
        Path(folder, f"emitted_{group}.py").write_text(
            transpile_source(inspect.getsource(module)).code
        )
    yield cases


def _time(
    name: str, group: str, case: str, rounds: int, folder: str | None
) -> Iterator[list[float]]:
    """Time the original's first call, or given the emitted files, their first and later calls."""
    framework = frameworks.load(name)
    import_module(f"transpile.runtime.{name}.backend")
    framework.warm_up(False)

    def built(build: workloads.Builder) -> tuple[Any, workloads.Arguments]:
        framework.seed()
        function, make_args = build(rounds)
        return function, make_args(0)

    original, args = built(workloads.builders(name, group)[case])
    expected = to_host(framework, original(*args))
    if folder is None:
        yield [seconds(framework, framework.jit(original), args)]
        return
    sys.path.append(folder)
    with mock.patch.dict(os.environ, TRANSPILE_DISABLE="1"):
        ours, _ = built(getattr(import_module(f"emitted_{group}"), case))
        ours(*args)  # which makes the weights, as it did the original's
    forward = getattr(ours, "construct", getattr(ours, "call", ours))
    decorated = hasattr(forward, "cache_info")
    ours = ours if decorated else framework.jit(ours)
    first = seconds(framework, ours, args)
    if problem := difference(to_host(framework, ours(*args)), expected):
        raise ValueError(problem)
    plain = framework.jit(original)
    ratios = [in_turns(framework, ours, plain, args, budget_s=0.5).ratio]
    if decorated and ratios[0] > _NOISE:
        for _ in range(rebuilding.AFTER_CALLS + 20):
            to_host(framework, ours(*args))
        ratios.append(in_turns(framework, ours, plain, args, budget_s=0.5).ratio)
    yield [first, *ratios]


def _rows(name: str, wanted: list[str], rounds: int) -> Iterator[tuple[str, list[float]]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Launcher(f"bench.workloads.{name}_workloads", Path(os.devnull)) as launcher,
    ):
        for group, case in launcher.value(_emit, name, wanted, folder):
            if (plain := launcher.run(_time, name, group, case, rounds, None).value) is None:
                yield f"{case} (plain jit fails)", []
                continue
            first, *later = launcher.value(_time, name, group, case, rounds, folder)
            yield case, [plain[0] / first, *later]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.emitted", description=__doc__)
    every = frameworks.FRAMEWORKS
    parser.add_argument("--framework", nargs="+", choices=every, default=every)
    parser.add_argument("--workload", nargs="+", default=_GROUPS, help="names or groups")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    for name in options.framework:
        rows = list(_rows(name, options.workload, options.rounds))
        means = map(statistics.geometric_mean, zip(*(row[:2] for _, row in rows if row)))
        cells = [(case, *map(number, row)) for case, row in [*rows, ("Geometric mean", [*means])]]
        print(name, table(_HEADER, [(*row, "", "", "")[:4] for row in cells]), sep="\n\n")


if __name__ == "__main__":
    main()
