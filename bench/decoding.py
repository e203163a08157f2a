"""Greedy decoding with a growing cache, against plain jit and by hand: `python -m bench.decoding`.

The model is the examples' GPT-2, untrained. Ours tests each token against a stop token that never
comes. Plain jit's loop and the hand-written one have no such test.
"""

import argparse
import functools
import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench import frameworks
from bench.isolation import Launcher
from bench.outputs import difference, to_host
from bench.tables import number, table
from bench.turns import in_turns, seconds
from bench.workloads import Function
from examples.gpt2 import untrained
from transpile import auto_graph

BLOCKS, TOKENS, _PROMPT, _NEVER = 12, 64, 8, -1
_ROWS = (
    "Plain jit's first call, s",
    "Our first call, s",
    "First call, times faster",
    "First call less its run time, 640 tokens over 64",
    "A token, ms",
    "A token, over the hand-written loop's",
)


def _load(name: str) -> tuple[frameworks.Framework, Any, Any, Any]:
    framework, module = frameworks.load(name), import_module(f"bench.hand.{name}_decoding")
    import_module(f"transpile.runtime.{name}.backend")
    framework.warm_up(False)
    model = module.GPT2(untrained(BLOCKS, places=_PROMPT + 10 * TOKENS))
    return framework, module, model, module.tensor(np.arange(_PROMPT, dtype=np.int32)[None])


def _ours(module: Any, model: Any) -> Function:
    return functools.partial(auto_graph(module.generate, strict=True), model, stop=_NEVER)


def _plain_first(name: str) -> Iterator[float | None]:
    framework, module, model, prompt = _load(name)
    getattr(model, "update_parameters_name", tuple)()

    def decode(ids: Any) -> Any:
        return module.generate(model, ids, TOKENS, None)

    yield None
    yield seconds(framework, framework.jit(decode), (prompt,))


def _first_and_next(name: str, tokens: int) -> Iterator[list[float]]:
    framework, module, model, prompt = _load(name)
    ours = _ours(module, model)
    first, *later = (seconds(framework, ours, (prompt, tokens)) for _ in range(4))
    yield [first, min(later)]


def _tokens(name: str) -> Iterator[list[float]]:
    framework, module, model, prompt = _load(name)
    functions, args = (_ours(module, model), module.by_hand(model)), (prompt, TOKENS)
    expected = to_host(framework, module.generate(model, *args, None))
    for function in functions:
        if problem := difference(to_host(framework, function(*args)), expected):
            raise ValueError(problem)
    found = in_turns(framework, *functions, args)
    yield [found.seconds * 1e3 / TOKENS, found.ratio]


def _column(name: str, limit_s: float) -> list[str]:
    with Launcher(f"bench.hand.{name}_decoding", Path(os.devnull)) as launcher:
        (first, later), (long_first, long_later) = (
            launcher.value(_first_and_next, name, count) for count in (TOKENS, 10 * TOKENS)
        )
        rest = (long_first - long_later) / (first - later), *launcher.value(_tokens, name)
        plain = launcher.run(_plain_first, name, limit_s=limit_s)
    if plain.error:
        return [f"fails: {plain.error}", number(first), "", *map(number, rest)]
    over, plain_s = "over " * plain.capped, plain.value or limit_s
    firsts = over + number(plain_s), number(first), over + number(plain_s / first)
    return [*firsts, *map(number, rest)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.decoding", description=__doc__)
    every = frameworks.FRAMEWORKS
    parser.add_argument("--framework", nargs="+", choices=every, default=every)
    parser.add_argument("--limit", type=float, default=400, help="seconds for plain jit")
    options = parser.parse_args()
    columns = [_column(name, options.limit) for name in options.framework]
    print(table(("", *options.framework), zip(_ROWS, *columns)))


if __name__ == "__main__":
    main()
