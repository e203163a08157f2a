"""Time each strategy on this machine, through `auto_graph`, and fit its cost to the times."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from transpile.decorator import auto_graph
from transpile.passes.costs import GROWING, UNROLLED, Cost
from transpile.runtime import backends, modules
from transpile.runtime.errors import TranspileError

MEASURED = {
    "mindspore": ("broadcast", "vmap", "while", "hypermap", UNROLLED),
    "tensorflow": ("broadcast", "vmap", "map_fn", UNROLLED),
}

_PROBE = """\
{imports}


def probe(xs, w):
    out = []
    for x in xs:  # transpile: {word}
        out.append({library}.tanh(x * w + 1.0) * x)
    return {result}
"""
_OPERATORS = 4
_SPELLINGS = {
    "mindspore": {
        "imports": "from mindspore import ops",
        "library": "ops",
        "result": "ops.stack(out)",
    },
    # An operator that the analyses don't know keeps XLA off, as it is for many real loops.
    "tensorflow": {
        "imports": "import tensorflow as tf",
        "library": "tf",
        "result": "tf.ensure_shape(tf.stack(out), xs.shape)",
    },
}
_MOST_STEPS, _STEP_SECONDS = 30, 0.15


@dataclass(frozen=True)
class Size:
    iterations: int
    width: int


@dataclass(frozen=True)
class Sample:
    """Times in microseconds."""

    first: float
    step: float


def sizes(strategy: str) -> tuple[Size, Size, Size]:
    """A short loop, a long one, and one with large iterations."""
    return Size(4, 16), Size(36 if strategy in GROWING else 1028, 16), Size(16, 1 << 17)


def trials(framework: str, repeats: int) -> Iterator[tuple[str, Size]]:
    """Yield each measurement to make.

    Repeats lie far apart, so that a busy moment spoils only one.
    """
    for _ in range(repeats):
        yield from (
            (strategy, size) for strategy in MEASURED[framework] for size in sizes(strategy)
        )


def measure(framework: str, repeats: int, advance: Callable[[], object]) -> dict[str, Cost]:
    """Return the cost of each strategy on this machine. `advance` is called after each trial."""
    found: dict[tuple[str, Size], list[Sample]] = {}
    _sample(framework, "vmap", Size(3, 3))  # pays the framework's own start
    for strategy, size in trials(framework, repeats):
        found.setdefault((strategy, size), []).append(_sample(framework, strategy, size))
        advance()
    return {
        strategy: fit(strategy, [found[strategy, one] for one in sizes(strategy)])
        for strategy in MEASURED[framework]
    }


def _sample(framework: str, strategy: str, size: Size) -> Sample:
    backend, word = backends.load(framework), "keep" if strategy == UNROLLED else strategy
    module = modules.load("probe", _PROBE.format(word=word, **_SPELLINGS[framework]), {})
    values = np.random.default_rng(0).standard_normal((size.iterations, size.width), np.float32)
    args = backend.from_numpy(values), backend.from_numpy(values[0].copy())
    function = auto_graph(module.probe, strict=True, memory="1 TiB")

    def call() -> float:
        start = perf_counter()
        backend.to_numpy(function(*args))  # waits for the device
        return (perf_counter() - start) * 1e6

    first, deadline = call(), perf_counter() + _STEP_SECONDS
    steps = [call(), call()]
    while len(steps) < _MOST_STEPS and perf_counter() < deadline:
        steps.append(call())
    _confirm(function.explain(*args), strategy)
    return Sample(first, min(steps))


def _confirm(report: Any, strategy: str) -> None:
    ran = [site.strategy for site in report.sites if site.kind == "loop"]
    if ran != ["kept" if strategy == UNROLLED else strategy]:
        why = report.sites[0].reason if report.sites else report.reason
        raise TranspileError(
            f"{strategy} can't be measured here: {why}\n  help: report this as a bug in transpile"
        )


def fit(strategy: str, samples: list[list[Sample]]) -> Cost:
    """Return the cost that explains the samples at `sizes(strategy)`. Noise only adds time."""
    few, many, large = sizes(strategy)
    firsts = [min(max(0, one.first - one.step) for one in some) for some in samples]
    steps = [min(one.step for one in some) for some in samples]

    def line(times: list[float]) -> tuple[float, float]:
        slope = max(0, (times[1] - times[0]) / (many.iterations - few.iterations))
        return max(0, times[0] - few.iterations * slope), slope

    first, first_per_round = line(firsts) if strategy in GROWING else (statistics.median(firsts), 0)
    step, step_per_round = line(steps)
    mib = large.iterations * large.width * 4 * _OPERATORS / 2**20
    step_per_mib = max(0, steps[2] - step - large.iterations * step_per_round) / mib
    figures = first, first_per_round, step, step_per_round, step_per_mib
    return Cost(*(float(f"{one:.2g}") for one in figures))
