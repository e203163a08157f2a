"""What we cost besides the graph: `python -m bench.overheads`.

The call boundary is timed in turns with plain jit, and the passes alone on a long function. Last
comes a count of the compiles in calls whose lengths, floats and list values all change.
"""

import inspect
import statistics
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from bench import frameworks
from bench.outputs import difference, to_host
from bench.workloads import Function, long_function
from transpile import auto_graph
from transpile.compile.generate import generate
from transpile.frontend.live import LiveFacts
from transpile.passes.sites import Plan
from transpile.passes.target import Target
from transpile.runtime import backends, build_context, modules

TURNS, CALLS_A_TURN, TRANSPILES, CHANGING_CALLS = 60, 50, 9, 100


def three_tensors(a: Any, b: Any, c: Any) -> Any:
    return a * b + c


def changing(rows: Any, offsets: Any, rate: float) -> Any:
    total = 0
    for row, offset in zip(rows, offsets):
        total = total + (row * rate + offset)
    return total


def _seconds(call: Function, times: int) -> float:
    start = perf_counter()
    for _ in range(times):
        call()
    return (perf_counter() - start) / times


def _check(framework: frameworks.Framework, ours: Any, args: Sequence[Any]) -> None:
    actual, expected = (to_host(framework, one(*args)) for one in (ours, ours.eager))
    if problem := difference(actual, expected):
        raise SystemExit(f"{ours.__name__}: {problem}")


def boundary(framework: frameworks.Framework, tensor: Function) -> tuple[float, float]:
    """The time of a call under plain jit, and how much longer ours takes."""
    args = [tensor(4) for _ in range(3)]
    plain, ours = framework.jit(three_tensors), auto_graph(three_tensors, strict=True)
    calls = [lambda f=f: framework.to_numpy(f(*args)) for f in (plain, ours)]
    turns = [[_seconds(call, CALLS_A_TURN) for call in calls] for _ in range(TURNS + 1)][1:]
    return statistics.median(a for a, _ in turns), statistics.median(b - a for a, b in turns)


def transpiling(name: str, function: Any, args: list[Any]) -> float:
    """From the function to the loaded module."""

    def once() -> None:
        facts = LiveFacts(function, training=False)
        kinds = map(facts.describe, args)
        arguments = dict(zip(inspect.signature(function).parameters, kinds))
        with build_context.scope():
            generate(function, arguments, facts, Target(name, "call", gradient=False), Plan())

    return statistics.median(_seconds(once, 1) for _ in range(TRANSPILES))


_PAIRS = {
    "half of them fill a list": "ys = [h * x for x in xs]\n    h = ys[-1]",
    "half of them are kept": "for i in range(1, 5):\n        h = h * xs[:i][-1]",
}
"""What follows each loop that carries a tensor."""


def _with_loops(count: int, other: str) -> Any:
    pairs = (f"    for x in xs:\n        h = h * x + {k}\n    {other}\n" for k in range(count // 2))
    return modules.load("loops", f"def f(xs, h):\n{''.join(pairs)}    return h\n", {}).f


def compiles(framework: frameworks.Framework, tensor: Function) -> int:
    ours = auto_graph(changing, strict=True)
    for step in range(CHANGING_CALLS):
        length = 5 + step * 7 % 40
        args = tensor(length, 8), [tensor(8) for _ in range(length)], 0.99**step
        _check(framework, ours, args)
    return int(ours.cache_info().compiles)


def rows(name: str) -> Iterator[tuple[str, str, str]]:
    framework, random = frameworks.load(name), np.random.default_rng(0)

    def tensor(*shape: int) -> Any:
        return backends.load(name).from_numpy(random.standard_normal(shape, np.float32) * 0.3)

    plain, more = boundary(framework, tensor)
    value = f"{more * 1e6:+.0f} µs, on {plain * 1e6:.0f} µs"
    yield "Call boundary, three tensors, over plain jit", value, "+20 µs"
    function = long_function.build(name)
    args = [tensor(*shape) for shape in long_function.SHAPES]
    _check(framework, auto_graph(function, strict=True), args)
    lines = len(inspect.getsourcelines(function)[0])
    yield f"Transpiling {lines} lines", f"{transpiling(name, function, args) * 1e3:.0f} ms", "30 ms"
    for label, other in _PAIRS.items():
        functions = (_with_loops(count, other) for count in (6, 60))
        few, many = (transpiling(name, one, [tensor(20, 4), tensor(4)]) for one in functions)
        yield f"Transpiling 60 loops, over 6, where {label}", f"{many / few:.0f} times", "10 times"
    yield f"Compiles in {CHANGING_CALLS} changing calls", str(compiles(framework, tensor)), "3"


def main() -> None:
    print("| Framework | What | Value | Target: at most |\n|---|---|---|---|")
    for name in frameworks.FRAMEWORKS:
        for row in rows(name):
            print(f"| {' | '.join((name, *row))} |", flush=True)


if __name__ == "__main__":
    main()
