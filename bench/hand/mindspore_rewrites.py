"""Hand rewrites of the MindSpore workloads."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from bench.workloads import Function

# Writing one row in a rolled loop copies the whole output, so long loops run a chunk at a time.
CHUNK = 100


def list_add(n: int) -> Function:
    @ms.jit
    def add(left: Tensor, right: Tensor) -> Tensor:
        return left + right

    return lambda left, right: list(ops.unstack(add(ops.stack(left), ops.stack(right))))


def list_map(n: int) -> Function:
    @ms.jit
    def blend(xs: Tensor, ys: Tensor) -> Tensor:
        return ops.tanh(xs) * ys + 0.5 * xs

    return lambda xs, ys: list(ops.unstack(blend(ops.stack(xs), ops.stack(ys))))


def row_map(n: int) -> Function:
    @ms.jit
    def encode(rows: Tensor, w: Tensor, b: Tensor) -> Tensor:
        h = ops.tanh(ops.MatMul()(rows, w) + b)
        return h / (ops.ReduceSum(True)(ops.abs(h), 1) + 1.0)

    return encode


def branch_map(n: int) -> Function:
    @ms.jit
    def soften(rows: Tensor) -> Tensor:
        total = ops.ReduceSum(True)(rows, 1)
        # sqrt(0.01) is the other arm's factor, and the root never sees a negative number.
        return rows * ops.sqrt(ops.select(total > 0, total, ops.ones_like(total) * 0.01))

    return soften


def constant_list(n: int) -> Function:
    scales = Tensor(1.0 + np.arange(n).reshape(n, 1) / n, ms.float32)

    @ms.jit
    def rescale(x: Tensor, offsets: Tensor) -> Tensor:
        return x * scales + offsets

    return lambda x, offsets: rescale(x, ops.stack(offsets))


def branch_steps(n: int) -> Function:
    @ms.jit
    def settle(x: Tensor, target: Tensor, step: Tensor) -> Tensor:
        goal = ops.ReduceSum()(target)
        while step < n:
            x = ops.select(ops.ReduceSum()(x) > goal, x * 0.9 - 0.01, x + 0.05)
            step = step + 1
        return x

    return lambda x, target: settle(x, target, Tensor(0, ms.int32))


def recurrence(n: int) -> Function:
    @ms.jit
    def run_chunk(
        xs: Tensor, h: Tensor, w_in: Tensor, w_rec: Tensor, t: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs = ops.MatMul()(xs.reshape(-1, xs.shape[2]), w_in).reshape(xs.shape)
        states = ops.zeros_like(inputs)
        while t < xs.shape[0]:
            h = ops.tanh(ops.gather(inputs, t, 0) + ops.MatMul()(h, w_rec))
            states = ops.tensor_scatter_update(states, t.reshape(1, 1), h.expand_dims(0))
            t = t + 1
        return states, h

    def run(xs: Tensor, h: Tensor, w_in: Tensor, w_rec: Tensor) -> tuple[Tensor, Tensor]:
        chunks = []
        for start in range(0, n, CHUNK):
            states, h = run_chunk(xs[start : start + CHUNK], h, w_in, w_rec, Tensor(0, ms.int32))
            chunks.append(states)
        return ops.concat(chunks), h

    return run


def reduction(n: int) -> Function:
    @ms.jit
    def column_loss(pred: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
        error = (pred - truth) * ops.expand_dims(weight, 2)
        return ops.ReduceMean()(error * error)

    return column_loss


def item_assignment(n: int) -> Function:
    @ms.jit
    def distances(points: Tensor, centres: Tensor) -> Tensor:
        offsets = ops.expand_dims(points, 1) - centres
        return ops.ReduceSum()(offsets * offsets, 2)

    return distances


def ragged_list(n: int) -> Function:
    @ms.jit
    def shrink_rows(rows: Tensor, owners: Tensor) -> Tensor:
        squares = ops.unsorted_segment_sum(ops.ReduceSum(True)(rows * rows, 1), owners, n)
        return rows / ops.gather(ops.sqrt(squares + 1.0), owners, 0)

    def shrink(grads: list[Tensor]) -> list[Tensor]:
        sizes = [g.shape[0] for g in grads]
        owners = Tensor(np.repeat(np.arange(n, dtype=np.int32), sizes))
        return list(ops.split(shrink_rows(ops.concat(grads), owners), sizes))

    return shrink
