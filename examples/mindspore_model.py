"""Two eager MindSpore functions whose loops `ms.jit` would unroll."""

import numpy as np
from mindspore import Tensor, ops


def encode(rows: Tensor, w: Tensor) -> Tensor:
    """Project each row, and shrink those that come out too long."""
    out = []
    for row in rows:
        h = ops.tanh(ops.matmul(row, w))
        energy = (h * h).sum()
        if energy > 4.0:
            h = h / ops.sqrt(energy)
        out.append(h)
    return ops.stack(out)


def recur(xs: Tensor, h: Tensor, w_in: Tensor, w_rec: Tensor) -> Tensor:
    """The states of a plain recurrent network."""
    states = []
    for t in range(xs.shape[0]):
        h = ops.tanh(ops.matmul(xs[t], w_in) + ops.matmul(h, w_rec))
        states.append(h)
    return ops.stack(states)


def make_inputs(seed: int, rounds: int = 100) -> dict[str, tuple[Tensor, ...]]:
    """Arguments for each function above."""
    rng = np.random.default_rng(seed)

    def normal(*shape: int) -> Tensor:
        return Tensor(rng.normal(0, 0.4, shape).astype(np.float32))

    return {
        "encode": (normal(rounds, 16), normal(16, 16)),
        "recur": (normal(rounds, 4, 16), normal(4, 16), normal(16, 16), normal(16, 16) / 2),
    }
