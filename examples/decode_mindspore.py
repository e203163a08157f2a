"""Greedy decoding with a growing cache of keys and values, written as plain eager MindSpore."""

import sys
from pathlib import Path
from typing import Any

import mindspore as ms
from mindspore import nn, ops

sys.path.insert(0, str(Path(__file__).parent.parent))
from examples.gpt2 import Checkpoint, main


def dense(checkpoint: Checkpoint, name: str) -> Any:
    weight, bias = (checkpoint.weights[f"{name}.{part}"] for part in ("weight", "bias"))
    return nn.Dense(*weight.shape, ms.Tensor(weight.T.copy()), ms.Tensor(bias))


def norm(checkpoint: Checkpoint, name: str) -> Any:
    gain, bias = (ms.Tensor(checkpoint.weights[f"{name}.{part}"]) for part in ("weight", "bias"))
    return nn.LayerNorm(gain.shape, gamma_init=gain, beta_init=bias, epsilon=1e-5)


class Block(nn.Cell):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self.heads = checkpoint.heads
        self.norm_1, self.norm_2 = (norm(checkpoint, f"{name}.ln_{k}") for k in (1, 2))
        self.qkv = dense(checkpoint, f"{name}.attn.c_attn")
        self.out = dense(checkpoint, f"{name}.attn.c_proj")
        self.up = dense(checkpoint, f"{name}.mlp.c_fc")
        self.down = dense(checkpoint, f"{name}.mlp.c_proj")

    def construct(self, x: Any, past: Any = None) -> Any:
        batch, new, width = x.shape
        qkv = self.qkv(self.norm_1(x)).reshape(batch, new, 3, self.heads, -1)
        q, k, v = ops.unstack(qkv.transpose(2, 0, 3, 1, 4))
        if past is not None:
            k, v = ops.cat([past[0], k], 2), ops.cat([past[1], v], 2)
        scores = ops.bmm(q, k.swapaxes(2, 3)) * (width // self.heads) ** -0.5
        if new > 1:
            scores += (ops.tril(ops.ones((new, new))) - 1.0) * 1e9
        mixed = ops.bmm(ops.softmax(scores), v).transpose(0, 2, 1, 3)
        x = x + self.out(mixed.reshape(batch, new, width))
        return x + self.down(ops.gelu(self.up(self.norm_2(x)), approximate="tanh")), (k, v)


class GPT2(nn.Cell):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.words = ms.Parameter(ms.Tensor(checkpoint.weights["wte.weight"]))
        self.places = ms.Parameter(ms.Tensor(checkpoint.weights["wpe.weight"]))
        self.blocks = nn.CellList([Block(checkpoint, f"h.{k}") for k in range(checkpoint.blocks)])
        self.norm = norm(checkpoint, "ln_f")

    def construct(self, ids: Any, cache: Any = None) -> Any:
        seen = 0 if cache is None else cache[0][0].shape[2]
        places = ops.arange(ids.shape[1]) + seen
        x = ops.gather(self.words, ids, 0) + ops.gather(self.places, places, 0)
        presents = []
        for k, block in enumerate(self.blocks):
            x, present = block(x, None if cache is None else cache[k])
            presents.append(present)
        return ops.dense(self.norm(x)[:, -1], self.words), presents


def generate(model: GPT2, ids: Any, most: int, stop: int | None) -> Any:
    latest, cache = ids, None
    for _ in range(most):
        logits, cache = model(latest, cache)
        latest = ops.argmax(logits, -1).astype(ms.int32)[:, None]
        ids = ops.cat([ids, latest], 1)
        if stop is not None and latest[0, 0] == stop:
            break
    return ids


if __name__ == "__main__":
    sys.exit(main(GPT2, generate, ms.Tensor))
