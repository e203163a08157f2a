"""Train a small transformer and an RNN on TensorFlow, eagerly and then with `@auto_graph`.

Both learn to name the token that came before each one. The exit status is 1 unless the two runs
agree, the loss falls, and the step runs as a graph with its block shared or its time loop rolled.
"""

import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from transpile import auto_graph

VOCABULARY, LENGTH, WIDTH, HEADS, DEPTH = 8, 10, 32, 4, 3
BATCH, STEPS = 16, 50


class Block(keras.layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.attention = keras.layers.MultiHeadAttention(HEADS, WIDTH // HEADS)
        self.before, self.between = (keras.layers.LayerNormalization() for _ in range(2))
        self.up = keras.layers.Dense(2 * WIDTH, activation="gelu")
        self.down = keras.layers.Dense(WIDTH)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        normed = self.before(x)
        x = x + self.attention(normed, normed, use_causal_mask=True)
        return x + self.down(self.up(self.between(x)))


class Transformer(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = keras.layers.Embedding(VOCABULARY, WIDTH)
        self.positions = keras.layers.Embedding(LENGTH, WIDTH)
        self.blocks = [Block() for _ in range(DEPTH)]
        self.norm = keras.layers.LayerNormalization()
        self.head = keras.layers.Dense(VOCABULARY)

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        x = self.tokens(tokens) + self.positions(tf.range(tokens.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


class Cell(keras.layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.gate = keras.layers.Dense(WIDTH, activation="sigmoid")
        self.candidate = keras.layers.Dense(WIDTH, activation="tanh")

    def call(self, x: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        both = tf.concat([x, state], axis=-1)
        gate = self.gate(both)
        return gate * state + (1 - gate) * self.candidate(both)


class Recurrent(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = keras.layers.Embedding(VOCABULARY, WIDTH)
        self.cell = Cell()
        self.head = keras.layers.Dense(VOCABULARY)

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        x = self.tokens(tokens)
        state = tf.zeros((x.shape[0], WIDTH))
        states = []
        for t in range(x.shape[1]):
            state = self.cell(x[:, t], state)
            states.append(state)
        return self.head(tf.stack(states, axis=1))


def training_step(kind: type[keras.Model], rate: float) -> Any:
    """The step of a new model, whose weights are the same every time."""
    keras.utils.set_random_seed(0)
    model, optimizer = kind(), keras.optimizers.Adam(rate)
    criterion = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    @auto_graph
    def step(tokens: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = criterion(targets, model(tokens, training=True))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
        return loss

    return step


def compare(kind: type[keras.Model], rate: float, wanted: str) -> bool:
    """Train both ways. `wanted` is the strategy that the model's loop should get."""
    data = np.random.default_rng(0).integers(VOCABULARY, size=(STEPS, BATCH, LENGTH + 1))
    batches = [(tf.constant(rows[:, 1:]), tf.constant(rows[:, :-1])) for rows in data]

    def train(step: Callable[..., tf.Tensor]) -> list[float]:
        return [float(step(*batch)) for batch in batches]

    eager = train(training_step(kind, rate).eager)
    step = training_step(kind, rate)
    graph = train(step)
    report = step.explain(*batches[0])

    print(kind.__name__, *report.sites, sep="\n  ")
    for k in range(9, STEPS, 10):
        print(f"  step {k + 1}: eager {eager[k]:.6f}, graph {graph[k]:.6f}")
    checks = {
        "the losses agree": np.allclose(graph, eager, rtol=1e-3),
        "the loss fell": graph[-1] < 0.8 * graph[0],
        # Keras makes its variables in the first step, which is therefore eager.
        "the step ran as a graph": step.cache_info() == (STEPS - 2, 1, 1),
        f"the loop became `{wanted}`": any(site.strategy == wanted for site in report.sites),
    }
    for claim, holds in checks.items():
        print(f"  {claim}: {'yes' if holds else 'NO'}")
    return all(checks.values())


if __name__ == "__main__":
    passed = [compare(Transformer, 3e-3, "reuse"), compare(Recurrent, 1e-2, "scan")]
    sys.exit(0 if all(passed) else 1)
