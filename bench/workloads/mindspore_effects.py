"""Training code with Python effects: a classifier's step, and an actor-critic episode."""

import itertools
import logging
import types
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from bench.workloads import Arguments, Function
from bench.workloads.cart import STEPS, Cart

log = logging.getLogger(__name__)


def _network(*widths: int) -> Any:
    hidden = [nn.Dense(*pair, activation="relu") for pair in itertools.pairwise(widths[:-1])]
    return nn.SequentialCell(*hidden, nn.Dense(*widths[-2:]))


def training_step(effects: bool) -> tuple[Function, Arguments]:
    model, criterion = _network(784, 512, 512, 10), nn.CrossEntropyLoss()
    optimizer = nn.Adam(model.trainable_params())
    state = types.SimpleNamespace(steps=0, history=[])

    def loss_of(x: Any, y: Any) -> Any:
        return criterion(model(x), y)

    gradient = ms.value_and_grad(loss_of, None, optimizer.parameters)

    def plain(x: Any, y: Any) -> Any:
        loss, gradients = gradient(x, y)
        optimizer(gradients)
        return loss

    def noisy(x: Any, y: Any) -> Any:
        state.steps += 1
        loss, gradients = gradient(x, y)
        state.history.append(loss)
        optimizer(gradients)
        log.info("step %d: loss %.3f", state.steps, loss.item())
        return loss

    random = np.random.default_rng(0)
    batch = random.random((128, 784), np.float32), random.integers(0, 10, 128, np.int32)
    return noisy if effects else plain, tuple(map(ms.Tensor, batch))


def episode() -> Function:
    model, world = _network(4, 128, 128, 3), Cart()
    optimizer = nn.Adam(model.trainable_params())

    def loss_of() -> Any:
        state, chosen, values, rewards = world.reset(), [], [], []
        for _ in range(STEPS):
            out = model(ms.Tensor(state)[None])[0]
            logs = ops.log_softmax(out[:2])
            action = (ops.rand(1)[0] < ops.exp(logs[1])).astype(ms.int32)
            chosen.append(logs[action])
            values.append(out[2])
            state, reward, done = world.step(int(action))
            rewards.append(reward)
            if done:
                break
        returns = ms.Tensor(np.cumsum(rewards[::-1], dtype=np.float32)[::-1] / STEPS)
        advantage = returns - ops.stack(values)
        return (advantage**2 - ops.stack(chosen) * ops.stop_gradient(advantage)).mean()

    gradient = ms.value_and_grad(loss_of, None, optimizer.parameters)

    def run() -> Any:
        loss, gradients = gradient()
        optimizer(gradients)
        return loss

    return run
