"""Eager TensorFlow programs. Each builder takes a size and returns `(function, make_args)`.

`make_args(seed)` gives fresh values of the same shapes, so a stale result shows.
"""

# The programs under test stay unannotated, as users write them.
# mypy: allow-untyped-defs, no-check-untyped-defs

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from bench.workloads import Arguments, MakeArguments, Workload

WIDTH = 16


def normal(rng: np.random.Generator, *shape: int) -> tf.Tensor:
    return tf.constant((rng.standard_normal(shape) * 0.3).astype(np.float32))


def arguments(build: Callable[[np.random.Generator], Arguments]) -> MakeArguments:
    return lambda seed: build(np.random.default_rng(seed))


def list_add(n: int) -> Workload:
    def add_pairs(left, right):
        out = []
        for a, b in zip(left, right):
            out.append(tf.add(a, b))
        return out

    def scalars(rng):
        return [tf.constant(int(v)) for v in rng.integers(0, 1000, n)]

    return add_pairs, arguments(lambda r: (scalars(r), scalars(r)))


def list_map(n: int) -> Workload:
    def blend(xs, ys):
        return [tf.tanh(x) * y + 0.5 * x for x, y in zip(xs, ys)]

    def vectors(rng):
        return [normal(rng, WIDTH) for _ in range(n)]

    return blend, arguments(lambda r: (vectors(r), vectors(r)))


def row_map(n: int) -> Workload:
    def encode(rows, w, b):
        out = []
        for i in range(rows.shape[0]):
            h = tf.tanh(tf.tensordot(rows[i], w, 1) + b)
            out.append(h / (tf.reduce_sum(tf.abs(h)) + 1.0))
        return tf.stack(out)

    return encode, arguments(
        lambda r: (normal(r, n, WIDTH), normal(r, WIDTH, WIDTH), normal(r, WIDTH))
    )


def branch_map(n: int) -> Workload:
    def soften(rows):
        out = []
        for i in range(len(rows)):
            total = tf.reduce_sum(rows[i])
            if total > 0:
                y = rows[i] * tf.sqrt(total)
            else:
                y = rows[i] * 0.1
            out.append(y)
        return tf.stack(out)

    return soften, arguments(lambda r: (normal(r, n, WIDTH),))


def constant_list(n: int) -> Workload:
    scales = [tf.constant(1.0 + i / n) for i in range(n)]

    def rescale(x, offsets):
        return tf.stack([x * s + o for s, o in zip(scales, offsets)])

    return rescale, arguments(lambda r: (normal(r, WIDTH), [normal(r, 1) for _ in range(n)]))


def branch_steps(n: int) -> Workload:
    def settle(x, target):
        for _ in range(n):
            if tf.reduce_sum(x) > tf.reduce_sum(target):
                x = x * 0.9 - 0.01
            else:
                x = x + 0.05
        return x

    return settle, arguments(lambda r: (normal(r, WIDTH), normal(r, WIDTH)))


def recurrence(n: int) -> Workload:
    def run(xs, h, w_in, w_rec):
        states = ()
        for t in range(xs.shape[0]):
            h = tf.tanh(xs[t] @ w_in + h @ w_rec)
            states += (h,)
        return tf.stack(states), h

    return run, arguments(
        lambda r: (
            normal(r, n, 4, WIDTH),
            normal(r, 4, WIDTH),
            normal(r, WIDTH, WIDTH),
            normal(r, WIDTH, WIDTH),
        )
    )


def reduction(n: int) -> Workload:
    def column_loss(pred, truth, weight):
        loss = 0
        for j in range(n):
            error = (pred[:, j] - truth[:, j]) * weight[:, j : j + 1]
            loss += tf.reduce_mean(error**2)
        return loss / n

    return column_loss, arguments(
        lambda r: (normal(r, 4, n, WIDTH), normal(r, 4, n, WIDTH), normal(r, 4, n))
    )


def nested_map(n: int) -> Workload:
    def distances(points, centres):
        table = []
        for i in range(points.shape[0]):
            row = []
            for j in range(centres.shape[0]):
                row.append(tf.reduce_sum((points[i] - centres[j]) ** 2))
            table.append(tf.stack(row))
        return tf.stack(table)

    return distances, arguments(lambda r: (normal(r, n // 4, WIDTH), normal(r, 4, WIDTH)))


def ragged_list(n: int) -> Workload:
    """A list whose elements have eight different shapes, so it cannot be stacked."""

    def shrink(grads):
        return [g / tf.sqrt(tf.reduce_sum(g * g) + 1.0) for g in grads]

    return shrink, arguments(lambda r: ([normal(r, 1 + i % 8, WIDTH) for i in range(n)],))


class Block(keras.layers.Layer):
    def __init__(self, width):
        super().__init__()
        dense = keras.layers.Dense
        self.norm1, self.norm2 = (keras.layers.LayerNormalization() for _ in range(2))
        self.query, self.key, self.value = (dense(width) for _ in range(3))
        self.up, self.down = dense(4 * width), dense(width)

    def call(self, x):
        h = self.norm1(x)
        scores = tf.matmul(self.query(h), self.key(h), transpose_b=True) / 8.0
        x = x + tf.nn.softmax(scores) @ self.value(h)
        return x + self.down(tf.nn.gelu(self.up(self.norm2(x))))


class Encoder(keras.Model):
    def __init__(self, depth, width):
        super().__init__()
        self.blocks = [Block(width) for _ in range(depth)]

    def call(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def layer_chain(n: int) -> Workload:
    """A transformer encoder with one block for every 8 of `n`."""
    model = Encoder(n // 8, 64)
    model(tf.zeros((2, 32, 64)))
    return model, arguments(lambda r: (normal(r, 2, 32, 64),))


def small_cnn(n: int) -> Workload:
    """Nothing to rewrite, so this must cost what plain `tf.function` costs. Ignores `n`."""
    layers = keras.layers
    stack = [keras.Input((32, 32, 3))]
    for filters in (32, 64):
        stack += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
    stack += [layers.Conv2D(128, 3, activation="relu"), layers.Flatten()]
    stack += [layers.Dense(units, activation="relu") for units in (128, 64)]
    model = keras.Sequential([*stack, layers.Dense(10, activation="softmax")])

    def classify(model, images):
        return model(images)

    return classify, arguments(lambda r: (model, normal(r, 64, 32, 32, 3)))


FIRST = (list_add, list_map, row_map, branch_map, constant_list)
CARRIED = (branch_steps, recurrence, reduction, nested_map)
RAGGED = (ragged_list,)
MODELS = (layer_chain, small_cnn)
