"""What Python effects cost: `python -m bench.effects`.

A training step with a counter, a history, a log line and an `.item()` meets the same step without
them. An actor-critic episode with a Python environment meets eager code.
"""

import logging
import os
import statistics
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from bench import frameworks
from bench.isolation import Launcher
from bench.tables import number, table
from bench.turns import in_turns, seconds
from transpile import auto_graph

_PROCESSES = 5
_ROWS = (
    "Step: first call, over ours without the effects",
    "Step: later calls, over plain jit's without the effects",
    "Step: later calls, ms",
    "Episode: times faster than eager",
    "Episode: ms",
)


def _load(name: str) -> tuple[frameworks.Framework, Any]:
    framework, workloads = frameworks.load(name), import_module(f"bench.workloads.{name}_effects")
    import_module(f"transpile.runtime.{name}.backend")
    workloads.log.addHandler(logging.FileHandler(os.devnull))
    workloads.log.setLevel(logging.INFO)
    workloads.log.propagate = False
    framework.warm_up(True)
    return framework, workloads


def _first_call(name: str, effects: bool) -> Iterator[float]:
    framework, workloads = _load(name)
    step, args = workloads.training_step(effects)
    yield seconds(framework, auto_graph(step, strict=True), args)


def _later_calls(name: str) -> Iterator[list[float]]:
    framework, workloads = _load(name)
    (noisy, args), (plain, _) = map(workloads.training_step, (True, False))
    step = in_turns(framework, auto_graph(noisy, strict=True), framework.jit(plain), args)
    episode = in_turns(framework, auto_graph(workloads.episode()), workloads.episode())
    yield [step.ratio, step.seconds * 1e3, 1 / episode.ratio, episode.seconds * 1e3]


def _column(name: str) -> list[str]:
    with Launcher(f"bench.workloads.{name}_effects", Path(os.devnull)) as launcher:
        firsts = [
            launcher.value(_first_call, name, True) / launcher.value(_first_call, name, False)
            for _ in range(_PROCESSES)
        ]
        return [*map(number, (statistics.median(firsts), *launcher.value(_later_calls, name)))]


def main() -> None:
    print(table(("", *frameworks.FRAMEWORKS), zip(_ROWS, *map(_column, frameworks.FRAMEWORKS))))


if __name__ == "__main__":
    main()
