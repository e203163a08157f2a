"""`python -m bench.warm`: the first call of `layer_chain` in a first process, and in a second.

Each contender gets an empty folder and two new interpreters, one after the other. They give the
model different weights, so a cache that kept the first one's shows as a wrong result.
"""

import argparse
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
from importlib import import_module
from time import perf_counter
from typing import Any, NamedTuple

from bench import contenders, frameworks, workloads
from bench.outputs import difference, to_host

WORKLOAD = "layer_chain"
LATER_CALLS = 10


class Contender(NamedTuple):
    name: str
    environment: dict[str, str]
    """In these, `{}` is the folder for a cache."""
    ours: bool = False
    xla: bool = False


_OURS = [
    Contender("ours, no cache", {}, ours=True),
    Contender("ours, cache_dir", {"TRANSPILE_CACHE_DIR": "{}"}, ours=True),
]
CONTENDERS = {
    "mindspore": [
        Contender("ms.jit", {}),
        Contender(
            "ms.jit, its own cache",
            {"MS_COMPILER_CACHE_ENABLE": "1", "MS_COMPILER_CACHE_PATH": "{}"},
        ),
        *_OURS,
    ],
    "tensorflow": [
        Contender("tf.function", {}),
        Contender("tf.function with XLA", {}, xla=True),
        Contender(
            "tf.function with XLA, its own cache",
            {"TF_XLA_FLAGS": "--tf_xla_persistent_cache_directory={}"},
            xla=True,
        ),
        *_OURS,
    ],
}


class Timing(NamedTuple):
    first_s: float = float("nan")
    later_s: float = float("nan")
    fault: str = ""


def measure(name: str, contender: Contender, rounds: int, seed: int) -> Timing:
    """This is the work of one process."""
    framework: Any = frameworks.load(name)
    framework.use_device("cpu")
    auto_graph = import_module("transpile").auto_graph
    import_module(f"transpile.runtime.{name}.backend")
    framework.warm_up(False)
    _seed(name, seed)
    model, make_args = workloads.builders(name, "models")[WORKLOAD](rounds)
    args, options = make_args(0), {"jit_compile": True} if contender.xla else {}
    gc.collect()
    gc.freeze()

    start = perf_counter()
    call = auto_graph(model) if contender.ours else framework.jit(model, **options)
    outputs = to_host(framework, call(*args))
    first_s, later = perf_counter() - start, []
    for _ in range(LATER_CALLS):
        start = perf_counter()
        to_host(framework, call(*args))
        later.append(perf_counter() - start)

    if contender.ours:
        contenders.checked_strategies("ours", contenders.graph_of(call), args)
    eager = contenders.graph_of(call).eager if contender.ours else model
    wrong = difference(outputs, to_host(framework, eager(*args)))
    return Timing(first_s, statistics.median(later), f"WRONG: {wrong}" if wrong else "")


def _seed(name: str, seed: int) -> None:
    """Only for the weights. TensorFlow's global seed is part of what a graph depends on."""
    import_module("numpy").random.seed(seed)
    import_module("random").seed(seed)
    if name == "mindspore":
        import_module(name).set_seed(seed)


def _process(name: str, number: int, folder: str, seed: int, options: Any) -> Timing:
    unset = {"TRANSPILE_CACHE_DIR", "TRANSPILE_DISABLE", "MS_COMPILER_CACHE_ENABLE"}
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    environment |= {k: v.format(folder) for k, v in CONTENDERS[name][number].environment.items()}
    command = [sys.executable, "-m", "bench.warm", "--framework", name]
    command += ["--rounds", str(options.rounds), "--measure", str(number), str(seed)]
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=options.cap
        )
    except subprocess.TimeoutExpired:
        return Timing(fault=f"over {options.cap:g} s")
    answers = [line for line in done.stdout.splitlines() if line.startswith('{"first_s"')]
    if not answers:
        last = done.stderr.strip().rpartition("\n")[2]
        return Timing(fault=f"failed with status {done.returncode}: {last[:120]}")
    return Timing(**json.loads(answers[0]))


def _pair(name: str, number: int, options: Any) -> list[Timing]:
    with tempfile.TemporaryDirectory() as folder:
        return [_process(name, number, folder, seed, options) for seed in (1, 2)]


def _median(timings: tuple[Timing, ...]) -> Timing:
    firsts, laters, faults = zip(*timings)
    return Timing(statistics.median(firsts), statistics.median(laters), max(faults))


def _table(name: str, options: Any) -> bool:
    """Print one framework's rows, and say whether ours were right."""
    chosen = [k for k, one in enumerate(CONTENDERS[name]) if one.ours or not options.only_ours]
    runs = [[_pair(name, number, options) for number in chosen] for _ in range(options.repeats)]
    print(f"\n{name}, {WORKLOAD} at {options.rounds} rounds, median of {options.repeats}, in ms\n")
    print("| | First process | Second process | Ratio | Later calls | Against eager |")
    print("|---|---|---|---|---|---|")
    right = True
    for number, pairs in zip(chosen, zip(*runs)):
        contender, (cold, warm) = CONTENDERS[name][number], map(_median, zip(*pairs))
        faults = [
            f"{k}: {one.fault}" for k, one in (("first", cold), ("second", warm)) if one.fault
        ]
        right &= not (faults and contender.ours)
        print(
            f"| {contender.name} | {cold.first_s * 1e3:.0f} | {warm.first_s * 1e3:.0f} "
            f"| {cold.first_s / warm.first_s:.1f} "
            f"| {cold.later_s * 1e3:.1f} / {warm.later_s * 1e3:.1f} "
            f"| {'; '.join(faults) or 'same'} |",
            flush=True,
        )
    return right


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} isn't a positive whole number")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.warm", description=__doc__)
    add = parser.add_argument
    add("--framework", nargs="+", choices=frameworks.FRAMEWORKS, default=frameworks.FRAMEWORKS)
    add("--rounds", type=_positive, default=200, help="the model has a block for every 8")
    add("--repeats", type=_positive, default=3, help="pairs of processes for each contender")
    add("--cap", type=_positive, default=300, help="seconds for one process")
    add("--only-ours", action="store_true", help="leave plain jit out")
    add("--measure", nargs=2, type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        (name,), (number, seed) = options.framework, options.measure
        print(json.dumps(measure(name, CONTENDERS[name][number], options.rounds, seed)._asdict()))
        return 0
    right = [_table(name, options) for name in options.framework]
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
