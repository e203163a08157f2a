"""Training code with Python effects: a classifier's step, and an actor-critic episode."""

import logging
import types
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bench.workloads import Arguments, Function
from bench.workloads.cart import STEPS, Cart

log = logging.getLogger(__name__)


def _network(*widths: int) -> Any:
    hidden = [keras.layers.Dense(width, "relu") for width in widths[1:-1]]
    return keras.Sequential([keras.Input(widths[:1]), *hidden, keras.layers.Dense(widths[-1])])


def training_step(effects: bool) -> tuple[Function, Arguments]:
    model, optimizer = _network(784, 512, 512, 10), keras.optimizers.Adam()
    criterion = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer.build(model.trainable_variables)
    state = types.SimpleNamespace(steps=0, history=[])

    def plain(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = criterion(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    def noisy(x: Any, y: Any) -> Any:
        state.steps += 1
        with tf.GradientTape() as tape:
            loss = criterion(y, model(x, training=True))
        state.history.append(loss)
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        log.info("step %d: loss %.3f", state.steps, loss.numpy().item())
        return loss

    random = np.random.default_rng(0)
    batch = random.random((128, 784), np.float32), random.integers(0, 10, 128, np.int32)
    return noisy if effects else plain, tuple(map(tf.constant, batch))


def episode() -> Function:
    model, optimizer, world = _network(4, 128, 128, 3), keras.optimizers.Adam(), Cart()
    optimizer.build(model.trainable_variables)

    def run() -> Any:
        state, chosen, values, rewards = world.reset(), [], [], []
        with tf.GradientTape() as tape:
            for _ in range(STEPS):
                out = model(tf.constant(state)[None])
                action = tf.random.categorical(out[:, :2], 1)[0, 0]
                chosen.append(tf.nn.log_softmax(out[0, :2])[action])
                values.append(out[0, 2])
                state, reward, done = world.step(int(action))
                rewards.append(reward)
                if done:
                    break
            returns = tf.constant(np.cumsum(rewards[::-1], dtype=np.float32)[::-1] / STEPS)
            advantage = returns - tf.stack(values)
            loss = tf.reduce_mean(advantage**2 - tf.stack(chosen) * tf.stop_gradient(advantage))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    return run
