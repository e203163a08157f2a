"""One worker under `msrun`. It runs each case with and without `auto_graph`, and writes JSON."""

import json
import warnings
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import communication, nn, ops

from transpile import FallbackWarning, auto_graph

ms.set_device("CPU")
communication.init("mccl")
RANK = communication.get_rank()
X = ms.Tensor(np.random.default_rng(RANK).standard_normal((8, 4)).astype(np.float32))
all_reduce = ops.AllReduce()


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Dense(4, 4), nn.Dense(4, 4)

    def construct(self, x):
        return x + self.down(ops.tanh(self.up(x)))


def step(decorate):
    ms.set_seed(0)
    model = nn.SequentialCell([Block() for _ in range(3)])
    optimizer = nn.Adam(model.trainable_params(), 0.05)
    reducer = nn.DistributedGradReducer(optimizer.parameters, mean=True, degree=2)

    def forward(x):
        return (model(x) ** 2).mean()

    differentiate = ms.value_and_grad(forward, None, optimizer.parameters)

    @decorate
    def train(x):
        loss, gradients = differentiate(x)
        optimizer(reducer(gradients))
        return loss

    for _ in range(3):
        train(X)
    return train, model.trainable_params()


def collective_in_a_loop(decorate):
    @decorate
    def summed(x):
        return ops.stack([all_reduce(ops.tanh(row)) * row for row in x])

    return summed, [summed(X)]


def collective_in_a_branch(decorate):
    @decorate
    def guarded(x):
        if x.min() > 0:
            x = all_reduce(x)
        return x * 2

    # One worker alone makes the first call, and would hang if the arm that isn't taken ran.
    alone = [guarded(-X.abs())] if RANK == 0 else []
    return guarded, [*alone, guarded(X.abs())]


def numbers(tensors):
    return [number for one in tensors for number in one.asnumpy().ravel().tolist()]


def observe(case):
    expected = numbers(case(lambda function: function)[1])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function, result = case(auto_graph)
    report = function.explain(X)
    return {
        "expected": expected,
        "actual": numbers(result),
        "warnings": [str(one.message) for one in caught if one.category is FallbackWarning],
        "sites": [site.strategy for site in report.sites],
        "report": str(report),
    }


if __name__ == "__main__":
    cases = step, collective_in_a_loop, collective_in_a_branch
    Path(f"{RANK}.json").write_text(json.dumps({case.__name__: observe(case) for case in cases}))
