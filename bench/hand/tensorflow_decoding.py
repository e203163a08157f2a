"""Greedy decoding as people write it for `tf.function`: a cache of fixed size, and a mask."""

from typing import Any

import tensorflow as tf

from bench.workloads import Function
from examples.decode_tensorflow import GPT2, generate

__all__ = ["GPT2", "by_hand", "generate", "tensor"]
tensor = tf.constant


def _block(block: Any, x: Any, keys: Any, values: Any, place: Any) -> Any:
    batch, _, width = x.shape
    qkv = tf.reshape(block.qkv(block.norm_1(x)), (batch, 1, 3, block.heads, -1))
    q, k, v = tf.unstack(tf.transpose(qkv, (2, 0, 3, 1, 4)))
    places = tf.range(keys.shape[2])
    here = (places == place)[:, None]
    keys, values = tf.where(here, k, keys), tf.where(here, v, values)
    scores = tf.matmul(q, keys, transpose_b=True) * (width // block.heads) ** -0.5
    weights = tf.nn.softmax(tf.where(places <= place, scores, -1e9))
    x = x + block.out(tf.reshape(weights @ values, (batch, 1, width)))
    return x + block.down(tf.nn.gelu(block.up(block.norm_2(x)), approximate=True)), (keys, values)


def by_hand(model: Any) -> Function:
    """Return a function of the prompt and the number of new tokens."""

    def step(place: Any, ids: Any, cache: Any) -> Any:
        x = tf.gather(model.words, ids[:, place, None]) + tf.gather(model.places, place)
        presents = []
        for block, (keys, values) in zip(model.blocks, cache):
            x, present = _block(block, x, keys, values, place)
            presents.append(present)
        logits = tf.matmul(model.norm(x)[:, -1], model.words, transpose_b=True)
        latest = tf.argmax(logits, -1, output_type=tf.int32)[:, None]
        return place + 1, tf.where(tf.range(ids.shape[1]) == place + 1, latest, ids), presents

    @tf.function
    def decode(prompt: Any, most: int) -> Any:
        logits, cache = model(prompt)
        first = tf.argmax(logits, -1, output_type=tf.int32)[:, None]
        ids = tf.pad(tf.concat([prompt, first], 1), [[0, 0], [0, most - 1]])
        room = [[0, 0], [0, 0], [0, most], [0, 0]]
        start = prompt.shape[1], ids, [(tf.pad(k, room), tf.pad(v, room)) for k, v in cache]
        return tf.while_loop(lambda place, *_: place < ids.shape[1] - 1, step, start)[1]

    return decode
