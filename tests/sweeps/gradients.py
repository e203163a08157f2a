"""The gradient of every public operator, through a batch or a rolled loop."""

import random
import zlib

import numpy as np

from tests import oracle
from tests.sweeps import operators
from tests.sweeps.common import IMPORTS, Verdict, attempt, jit_of, listening, why_loud
from transpile import auto_graph

_WRONG_IN_EAGER = ("ifftshift", "real", "Real", "ReduceProd")
"""Eager MindSpore's gradient of these isn't the numerical one, so it is no oracle."""


def cases(framework):
    left_out = _WRONG_IN_EAGER if framework == "mindspore" else ()
    return [name for name in operators.cases(framework) if name.split(".")[-1] not in left_out]


def check(framework, name, seed, folder):
    rng = random.Random(zlib.crc32(f"{name} {seed}".encode()))
    values = np.random.default_rng(seed).uniform(0.1, 0.9, (2, operators.ROUNDS, 3, 3))
    arrays = (*values.astype("float32"), np.array([1, 0, 2], "int32"))

    def inputs():
        return [oracle.tensor(framework, one) for one in arrays]

    def slopes(function):
        return oracle.gradients(framework, function, inputs())

    for start, call in operators.calls(name, rng):
        start = IMPORTS[framework] + start
        if attempt(operators.gives_tensors, start, call, *inputs()) != (True,):
            continue
        module = oracle.load(start + operators.PROGRAM.format(call=call), folder)
        eager = getattr(module, rng.choice(["mapped", "recurrence"]))
        expected, twin = attempt(slopes, eager), attempt(slopes, eager)
        if expected is None or repr(expected) != repr(twin) or not np.any(expected[0]):
            return Verdict.UNUSABLE  # it has no gradient, or it draws
        fast = auto_graph(eager, optimize="first_call")
        with listening() as said:
            actual, again = attempt(slopes, fast), attempt(slopes, fast)
        if said or actual is None:
            return why_loud(said, lambda: slopes(jit_of(framework)(eager)), expected[0])  # noqa: B023
        try:
            oracle.assert_same((actual, again), (expected, twin), f"{call}, {eager.__name__}", 50)
        except AssertionError:  # the twins of an operator that draws one bit may agree by chance
            if any(repr(attempt(slopes, eager)) != repr(expected) for _ in range(20)):
                return Verdict.UNUSABLE
            raise
        return Verdict.EQUAL
    return Verdict.UNUSABLE
