"""Greedy decoding as people write it for `ms.jit`: a step with a fixed cache, and a mask."""

from typing import Any

import mindspore as ms
from mindspore import ops

from bench.workloads import Function
from examples.decode_mindspore import GPT2, generate

__all__ = ["GPT2", "by_hand", "generate", "tensor"]
tensor = ms.Tensor


def _block(block: Any, x: Any, keys: Any, values: Any, here: Any, hidden: Any) -> Any:
    batch, _, width = x.shape
    qkv = block.qkv(block.norm_1(x)).reshape(batch, 1, 3, block.heads, -1)
    q, k, v = ops.unstack(qkv.transpose(2, 0, 3, 1, 4))
    keys, values = keys + here * k, values + here * v
    scores = ops.bmm(q, keys.swapaxes(2, 3)) * (width // block.heads) ** -0.5
    x = x + block.out(ops.bmm(ops.softmax(scores + hidden), values).reshape(batch, 1, width))
    return x + block.down(ops.gelu(block.up(block.norm_2(x)), approximate="tanh")), (keys, values)


def by_hand(model: Any) -> Function:
    """Return a function of the prompt and the number of new tokens."""
    model.update_parameters_name()

    @ms.jit
    def start(prompt: Any, most: int) -> Any:
        logits, cache = model(prompt)
        room = ops.zeros((*cache[0][0].shape[:2], most, cache[0][0].shape[3]))
        padded = [(ops.cat([k, room], 2), ops.cat([v, room], 2)) for k, v in cache]
        return ops.argmax(logits, -1).astype(ms.int32)[:, None], tuple(padded)

    @ms.jit
    def step(place: Any, latest: Any, cache: Any) -> Any:
        places = ops.arange(cache[0][0].shape[2])
        here = (places == place).astype(ms.float32)[:, None]
        hidden = (places > place).astype(ms.float32) * -1e9
        x = ops.gather(model.words, latest, 0) + ops.gather(model.places, place, 0)
        presents = []
        for k, block in enumerate(model.blocks):
            x, present = _block(block, x, cache[k][0], cache[k][1], here, hidden)
            presents.append(present)
        logits = ops.dense(model.norm(x)[:, -1], model.words)
        return place + 1, ops.argmax(logits, -1).astype(ms.int32)[:, None], tuple(presents)

    def decode(prompt: Any, most: int) -> Any:
        latest, cache = start(prompt, most)
        ids, place = [prompt, latest], ms.Tensor(prompt.shape[1])
        for _ in range(most - 1):
            place, latest, cache = step(place, latest, ms.mutable(cache))
            ids.append(latest)
        return ops.cat(ids, 1)

    return decode
