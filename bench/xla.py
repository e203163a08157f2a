"""What it costs to do without XLA where it may differ from eager code: `python -m bench.xla`.

Each TensorFlow model program that `auto_graph` doesn't give to XLA is timed in turns with the same
function under `jit_compile=True`.
"""

from collections.abc import Iterator

from bench import frameworks, workloads
from bench.contenders import graph_of
from bench.tables import number, table
from bench.turns import in_turns
from transpile import TranspileError, auto_graph

_ROUNDS = 20


def _rows() -> Iterator[tuple[str, str]]:
    framework = frameworks.load("tensorflow")
    for name, build in workloads.builders("tensorflow", "programs").items():
        (function, make_args), (twin, _) = build(_ROUNDS), build(_ROUNDS)
        ours, args = auto_graph(function, strict=True), make_args(0)
        forced = auto_graph(twin, strict=True, jit_compile=True)
        ours(*args)  # which makes a model's weights
        if "compiled with XLA" in graph_of(ours).explain(*args).notes:
            continue
        try:
            yield name, number(in_turns(framework, ours, forced, args, budget_s=1).ratio)
        except TranspileError:
            yield name, "XLA can't compile it"


if __name__ == "__main__":
    print(table(("Program", "Later calls, over XLA's"), _rows()))
