"""Eager MindSpore programs. Each builder takes a size and returns `(function, make_args)`.

`make_args(seed)` gives fresh values of the same shapes, so a stale result shows.
"""

# The programs under test stay unannotated, as users write them.
# mypy: allow-untyped-defs, no-check-untyped-defs

from collections.abc import Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from bench.workloads import Arguments, MakeArguments, Workload

WIDTH = 16


def normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return Tensor((rng.standard_normal(shape) * 0.3).astype(np.float32))


def arguments(build: Callable[[np.random.Generator], Arguments]) -> MakeArguments:
    return lambda seed: build(np.random.default_rng(seed))


def list_add(n: int) -> Workload:
    def add_pairs(left, right):
        out = []
        for a, b in zip(left, right):
            out.append(ops.add(a, b))
        return out

    def scalars(rng):
        return [Tensor(int(v)) for v in rng.integers(0, 1000, n)]

    return add_pairs, arguments(lambda r: (scalars(r), scalars(r)))


def list_map(n: int) -> Workload:
    def blend(xs, ys):
        return [ops.tanh(x) * y + 0.5 * x for x, y in zip(xs, ys)]

    def vectors(rng):
        return [normal(rng, WIDTH) for _ in range(n)]

    return blend, arguments(lambda r: (vectors(r), vectors(r)))


def row_map(n: int) -> Workload:
    def encode(rows, w, b):
        out = []
        for i in range(rows.shape[0]):
            h = ops.tanh(ops.matmul(rows[i], w) + b)
            out.append(h / (h.abs().sum() + 1.0))
        return ops.stack(out)

    return encode, arguments(
        lambda r: (normal(r, n, WIDTH), normal(r, WIDTH, WIDTH), normal(r, WIDTH))
    )


def branch_map(n: int) -> Workload:
    def soften(rows):
        out = []
        for row in rows:
            total = row.sum()
            if total > 0:
                y = row * ops.sqrt(total)
            else:
                y = row * 0.1
            out.append(y)
        return ops.stack(out)

    return soften, arguments(lambda r: (normal(r, n, WIDTH),))


def constant_list(n: int) -> Workload:
    scales = [Tensor(1.0 + i / n, ms.float32) for i in range(n)]

    def rescale(x, offsets):
        return ops.stack([x * s + o for s, o in zip(scales, offsets)])

    return rescale, arguments(lambda r: (normal(r, WIDTH), [normal(r, 1) for _ in range(n)]))


def branch_steps(n: int) -> Workload:
    def settle(x, target):
        for _ in range(n):
            if x.sum() > target.sum():
                x = x * 0.9 - 0.01
            else:
                x = x + 0.05
        return x

    return settle, arguments(lambda r: (normal(r, WIDTH), normal(r, WIDTH)))


def recurrence(n: int) -> Workload:
    def run(xs, h, w_in, w_rec):
        states = ()
        for t in range(xs.shape[0]):
            h = ops.tanh(ops.matmul(xs[t], w_in) + ops.matmul(h, w_rec))
            states += (h,)
        return ops.stack(states), h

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
            loss += (error**2).mean()
        return loss / n

    return column_loss, arguments(
        lambda r: (normal(r, 4, n, WIDTH), normal(r, 4, n, WIDTH), normal(r, 4, n))
    )


def item_assignment(n: int) -> Workload:
    def distances(points, centres):
        out = ops.zeros((points.shape[0], centres.shape[0]), ms.float32)
        for i in range(points.shape[0]):
            for j in range(centres.shape[0]):
                out[i, j] = ((points[i] - centres[j]) ** 2).sum()
        return out

    return distances, arguments(lambda r: (normal(r, n // 4, WIDTH), normal(r, 4, WIDTH)))


def ragged_list(n: int) -> Workload:
    """A list whose elements have eight different shapes, so it cannot be stacked."""

    def shrink(grads):
        return [g / ops.sqrt((g * g).sum() + 1.0) for g in grads]

    return shrink, arguments(lambda r: ([normal(r, 1 + i % 8, WIDTH) for i in range(n)],))


class Block(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm((width,)), nn.LayerNorm((width,))
        self.query, self.key, self.value = (nn.Dense(width, width) for _ in range(3))
        self.up, self.down = nn.Dense(width, 4 * width), nn.Dense(4 * width, width)

    def construct(self, x):
        h = self.norm1(x)
        scores = ops.matmul(self.query(h), self.key(h).swapaxes(-1, -2)) / 8.0
        x = x + ops.matmul(ops.softmax(scores, -1), self.value(h))
        return x + self.down(ops.gelu(self.up(self.norm2(x))))


class Encoder(nn.Cell):
    def __init__(self, depth, width):
        super().__init__()
        self.blocks = nn.CellList([Block(width) for _ in range(depth)])

    def construct(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def layer_chain(n: int) -> Workload:
    """A transformer encoder with one block for every 8 of `n`."""
    return Encoder(n // 8, 64), arguments(lambda r: (normal(r, 2, 32, 64),))


FIRST = (list_add, list_map, row_map, branch_map, constant_list)
CARRIED = (branch_steps, recurrence, reduction, item_assignment)
RAGGED = (ragged_list,)
MODELS = (layer_chain,)
