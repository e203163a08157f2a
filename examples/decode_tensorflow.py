"""Greedy decoding with a growing cache of keys and values, written as plain eager TensorFlow."""

import sys
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

sys.path.insert(0, str(Path(__file__).parent.parent))
from examples.gpt2 import Checkpoint, main


def loaded(layer: Any, checkpoint: Checkpoint, name: str) -> Any:
    weight, bias = (checkpoint.weights[f"{name}.{part}"] for part in ("weight", "bias"))
    layer.build((None, None, weight.shape[0]))
    layer.set_weights([weight, bias])
    return layer


def dense(checkpoint: Checkpoint, name: str) -> Any:
    return loaded(keras.layers.Dense(len(checkpoint.weights[f"{name}.bias"])), checkpoint, name)


def norm(checkpoint: Checkpoint, name: str) -> Any:
    return loaded(keras.layers.LayerNormalization(epsilon=1e-5), checkpoint, name)


class Block(keras.layers.Layer):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self.heads = checkpoint.heads
        self.norm_1, self.norm_2 = (norm(checkpoint, f"{name}.ln_{k}") for k in (1, 2))
        self.qkv = dense(checkpoint, f"{name}.attn.c_attn")
        self.out = dense(checkpoint, f"{name}.attn.c_proj")
        self.up = dense(checkpoint, f"{name}.mlp.c_fc")
        self.down = dense(checkpoint, f"{name}.mlp.c_proj")
        self.built = True

    def call(self, x: Any, past: Any = None) -> Any:
        batch, new, width = x.shape
        qkv = tf.reshape(self.qkv(self.norm_1(x)), (batch, new, 3, self.heads, -1))
        q, k, v = tf.unstack(tf.transpose(qkv, (2, 0, 3, 1, 4)))
        if past is not None:
            k, v = tf.concat([past[0], k], 2), tf.concat([past[1], v], 2)
        scores = tf.matmul(q, k, transpose_b=True) * (width // self.heads) ** -0.5
        if new > 1:
            scores += (tf.linalg.band_part(tf.ones((new, new)), -1, 0) - 1.0) * 1e9
        mixed = tf.transpose(tf.nn.softmax(scores) @ v, (0, 2, 1, 3))
        x = x + self.out(tf.reshape(mixed, (batch, new, width)))
        return x + self.down(tf.nn.gelu(self.up(self.norm_2(x)), approximate=True)), (k, v)


class GPT2(keras.layers.Layer):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.words = tf.Variable(checkpoint.weights["wte.weight"])
        self.places = tf.Variable(checkpoint.weights["wpe.weight"])
        self.blocks = [Block(checkpoint, f"h.{k}") for k in range(checkpoint.blocks)]
        self.norm = norm(checkpoint, "ln_f")
        self.built = True

    def call(self, ids: Any, cache: Any = None) -> Any:
        seen = 0 if cache is None else cache[0][0].shape[2]
        x = tf.gather(self.words, ids) + tf.gather(self.places, tf.range(ids.shape[1]) + seen)
        presents = []
        for k, block in enumerate(self.blocks):
            x, present = block(x, past=None if cache is None else cache[k])
            presents.append(present)
        return tf.matmul(self.norm(x)[:, -1], self.words, transpose_b=True), presents


def generate(model: GPT2, ids: Any, most: int, stop: int | None) -> Any:
    latest, cache = ids, None
    for _ in range(most):
        logits, cache = model(latest, cache=cache)
        latest = tf.argmax(logits, -1, output_type=tf.int32)[:, None]
        ids = tf.concat([ids, latest], 1)
        if stop is not None and latest[0, 0] == stop:
            break
    return ids


if __name__ == "__main__":
    sys.exit(main(GPT2, generate, tf.constant))
