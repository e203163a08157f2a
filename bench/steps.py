"""A whole model's later calls, ours over plain jit's: `python -m bench.steps`.

Between two processes, a shared machine's speed can drift by more than the difference that is looked
for. So here the two take turns in one process, and each pair of calls gives one ratio.
"""

import statistics
from itertools import product
from time import perf_counter
from typing import Any

from bench import frameworks, workloads
from bench.gradient import with_gradient
from bench.outputs import difference, to_host
from bench.plan import HEADLINE_ROUNDS, MODES
from bench.workloads import Builder, Function
from transpile import auto_graph

PAIRS, WARM_UP = 60, 5


def ratios(
    framework: frameworks.Framework, build: Builder, mode: str, optimize: Any
) -> list[float]:
    def contender(decorate: Function) -> Function:
        framework.seed()
        function, make_args = build(HEADLINE_ROUNDS)
        args = make_args(0)
        function(*args)  # makes the weights, which MindSpore leaves until they are needed
        weights, call = framework.weights([function, *args]), decorate(function)
        call = with_gradient(framework, call, weights) if mode == "gradient" else call
        return lambda: to_host(framework, call(*args))

    plain, ours = contender(framework.jit), contender(auto_graph(optimize=optimize, strict=True))
    if problem := difference(ours(), plain(), weights=mode == "gradient"):
        raise SystemExit(f"{build.__name__}, {mode}: {problem}")

    def seconds(call: Function) -> float:
        start = perf_counter()
        call()
        return perf_counter() - start

    return [seconds(ours) / seconds(plain) for _ in range(WARM_UP + PAIRS)][WARM_UP:]


def main() -> None:
    print("| Framework | Workload | Mode | `optimize` | Ours over jit: median | Quartiles |")
    print("|---|---|---|---|---|---|")
    for name in frameworks.FRAMEWORKS:
        framework, builders = frameworks.load(name), workloads.builders(name, "models")
        cases = [*product(builders, MODES, ["balanced"]), ("layer_chain", "forward", "steps")]
        for workload, mode, optimize in cases:
            found = ratios(framework, builders[workload], mode, optimize)
            low, median, high = statistics.quantiles(found)
            cells = name, workload, mode, optimize, f"{median:.2f}", f"{low:.2f} to {high:.2f}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
