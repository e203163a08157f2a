"""Measure one job. This runs in a process of its own, in which no graph has been built yet."""

import os
import resource
import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

from bench import contenders, frameworks, workloads
from bench.gradient import NotDifferentiable, with_gradient
from bench.outputs import Outputs, difference, to_host
from bench.records import Job, Measurement

# The first call and the next are compared with eager. They get different arguments.
CHECKED_CALLS = 2
MAX_LATER_CALLS = 100
LATER_BUDGET_S = 0.3
MODEL_BUDGET_S = 2.0

Progress = tuple[Measurement, list[Outputs]]


class Wrong(Exception):
    """A result differs from eager's."""


def measure(job: Job, expected: list[Outputs]) -> Iterator[Progress | None]:
    """Yield None when set up, and then what is known after each call.

    The time limit starts afresh at each yield. Eager also hands back its outputs, which are the
    other contenders' `expected`.
    """
    os.environ.pop("TRANSPILE_CACHE_DIR", None)
    print(f"--- {job}", flush=True)
    try:
        yield from _calls(job, expected)
    except NotDifferentiable as error:
        yield Measurement("n/a", note=str(error)), []
    except Wrong as error:
        yield Measurement("wrong", note=str(error)), []
    except contenders.Rejected as error:
        yield Measurement("failed", note=str(error)), []


def _calls(job: Job, expected: list[Outputs]) -> Iterator[Progress | None]:
    framework = frameworks.load(job.framework)
    framework.use_device(job.device)
    decorate = contenders.prepare(job, framework)
    framework.warm_up(job.gradient)
    framework.seed()
    function, make_args = workloads.builders(job.framework, job.group)[job.workload](job.rounds)
    ours = contenders.is_ours(job.contender)
    whole = job.group in workloads.WHOLE_MODELS
    weights = framework.weights([function, *make_args(0)])
    reference: list[Outputs] = []

    def check(seed: int, outputs: Outputs) -> None:
        if job.contender == "eager":
            reference.append(outputs)
        elif problem := difference(outputs, expected[seed], bool(weights) and job.gradient):
            raise Wrong(f"call {seed + 1}: {problem}")

    def compiles(decorated: Any) -> int:
        if ours:
            return contenders.graph_of(decorated).cache_info().compiles
        return framework.compiles() - compiles_before

    args = make_args(0)
    compiles_before, memory_before = framework.compiles(), peak_mib()
    yield None

    start = perf_counter()
    decorated = decorate(function)
    call = with_gradient(framework, decorated, weights) if job.gradient else decorated
    outputs = to_host(framework, call(*args))
    first_s = perf_counter() - start
    raised_mib, first_compiles = peak_mib() - memory_before, compiles(decorated)
    check(0, outputs)
    result = Measurement("ok", first_s, compiles=first_compiles, peak_mib=raised_mib)
    # Ours has no figure until its report is checked. That comes last, so that it warms nothing.
    yield None if ours else (result, [])

    times: list[float] = []
    deadline = perf_counter() + (MODEL_BUDGET_S if whole else LATER_BUDGET_S)
    for seed in range(1, MAX_LATER_CALLS + 1):
        args = make_args(seed)
        start = perf_counter()
        outputs = to_host(framework, call(*args))
        times.append(perf_counter() - start)
        if seed < CHECKED_CALLS:
            check(seed, outputs)
        if perf_counter() > deadline or compiles(decorated) > first_compiles:
            break
    result = replace(
        result,
        later_s=statistics.median(times),
        later_calls=len(times),
        compiles=compiles(decorated),
    )
    if ours:
        graph = contenders.graph_of(decorated)
        strategies = contenders.checked_strategies(job.contender, graph, args)
        note = contenders.account(graph, args) if job.group == "real" else ""
        result = replace(result, strategies=strategies, note=note)
    yield result, reference


def peak_mib() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
