"""Two eager TensorFlow functions whose loops `tf.function` would unroll."""

import numpy as np
import tensorflow as tf


def encode(rows: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
    """Project each row, and shrink those that come out too long."""
    out = []
    for i in range(rows.shape[0]):
        h = tf.tanh(tf.tensordot(rows[i], w, 1))
        energy = tf.reduce_sum(h * h)
        if energy > 4.0:
            h = h / tf.sqrt(energy)
        out.append(h)
    return tf.stack(out)


def recur(xs: tf.Tensor, h: tf.Tensor, w_in: tf.Tensor, w_rec: tf.Tensor) -> tf.Tensor:
    """The states of a plain recurrent network."""
    states = []
    for t in range(xs.shape[0]):
        h = tf.tanh(xs[t] @ w_in + h @ w_rec)
        states.append(h)
    return tf.stack(states)


def make_inputs(seed: int, rounds: int = 200) -> dict[str, tuple[tf.Tensor, ...]]:
    """Arguments for each function above."""
    rng = np.random.default_rng(seed)

    def normal(*shape: int) -> tf.Tensor:
        return tf.constant(rng.normal(0, 0.4, shape).astype(np.float32))

    return {
        "encode": (normal(rounds, 16), normal(16, 16)),
        "recur": (normal(rounds, 4, 16), normal(4, 16), normal(16, 16), normal(16, 16) / 2),
    }
