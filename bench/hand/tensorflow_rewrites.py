"""Hand rewrites of the TensorFlow workloads."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from bench.frameworks import tensorflow_adapter
from bench.workloads import Function

graph = partial(tensorflow_adapter.jit, autograph=False)
xla = partial(graph, jit_compile=True)


def differentiable_xla(function: Function) -> Function:
    """A tape cannot reach into a loop that XLA compiled, so the backward pass reruns it inside."""
    forward = xla(function)

    @xla
    def backward(args: tuple[tf.Tensor, ...], upstream: list[tf.Tensor]) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(args)
            outputs = tf.nest.flatten(function(*args))
        return tape.gradient(outputs, args, upstream, tf.UnconnectedGradients.ZERO)

    @tf.custom_gradient
    def call(*args: tf.Tensor) -> tuple[Any, Function]:
        outputs = forward(*map(tf.stop_gradient, args))
        return outputs, lambda *upstream: backward(args, list(upstream))

    return call


def list_add(n: int) -> Function:
    add = graph(lambda left, right: left + right)
    return lambda left, right: tf.unstack(add(tf.stack(left), tf.stack(right)))


def list_map(n: int) -> Function:
    blend = graph(lambda xs, ys: tf.tanh(xs) * ys + 0.5 * xs)
    return lambda xs, ys: tf.unstack(blend(tf.stack(xs), tf.stack(ys)))


def row_map(n: int) -> Function:
    @graph
    def encode(rows: tf.Tensor, w: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        h = tf.tanh(rows @ w + b)
        return h / (tf.reduce_sum(tf.abs(h), 1, keepdims=True) + 1.0)

    return encode


def branch_map(n: int) -> Function:
    @graph
    def soften(rows: tf.Tensor) -> tf.Tensor:
        total = tf.reduce_sum(rows, 1, keepdims=True)
        # sqrt(0.01) is the other arm's factor, and the root never sees a negative number.
        return rows * tf.sqrt(tf.where(total > 0, total, 0.01))

    return soften


def constant_list(n: int) -> Function:
    scales = tf.constant(1.0 + np.arange(n).reshape(n, 1) / n, tf.float32)
    rescale = graph(lambda x, offsets: x * scales + offsets)
    return lambda x, offsets: rescale(x, tf.stack(offsets))


def branch_steps(n: int, jit: Function = xla) -> Function:
    def settle(x: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        goal = tf.reduce_sum(target)

        def step(i: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return i + 1, tf.where(tf.reduce_sum(x) > goal, x * 0.9 - 0.01, x + 0.05)

        return tf.while_loop(lambda i, x: i < n, step, (0, x), maximum_iterations=n)[1]

    return jit(settle)


def branch_steps_gradient(n: int) -> Function:
    return branch_steps(n, differentiable_xla)


def recurrence(n: int, jit: Function = xla) -> Function:
    def run(
        xs: tf.Tensor, h: tf.Tensor, w_in: tf.Tensor, w_rec: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        states = tf.scan(lambda h, x: tf.tanh(x + h @ w_rec), xs @ w_in, h)
        return states, states[-1]

    return jit(run)


def recurrence_gradient(n: int) -> Function:
    return recurrence(n, differentiable_xla)


def reduction(n: int) -> Function:
    @graph
    def column_loss(pred: tf.Tensor, truth: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square((pred - truth) * tf.expand_dims(weight, 2)))

    return column_loss


def nested_map(n: int) -> Function:
    @graph
    def distances(points: tf.Tensor, centres: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(tf.expand_dims(points, 1) - centres), 2)

    return distances


def ragged_list(n: int) -> Function:
    @graph
    def shrink_rows(rows: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
        squares = tf.math.unsorted_segment_sum(tf.reduce_sum(rows * rows, 1, True), owners, n)
        return rows / tf.gather(tf.sqrt(squares + 1.0), owners)

    def shrink(grads: list[tf.Tensor]) -> list[tf.Tensor]:
        sizes = [g.shape[0] for g in grads]
        owners = tf.constant(np.repeat(np.arange(n, dtype=np.int32), sizes))
        return tf.split(shrink_rows(tf.concat(grads, 0), owners), sizes)

    return shrink
