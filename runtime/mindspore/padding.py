"""Pad with a constant by other operators than `PadV3`. MindSpore compiles this file.

On a CPU that kernel is right only on its first launch if it crops, as its gradient does. So from
the second step on, and in a rolled loop, a graph's gradient through `ops.pad` would be zero.
"""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import ops

from transpile.runtime.mindspore._internals import PadV3
from transpile.runtime.mindspore.staging import decides, is_tensor


@decides
def _plan(x: Any, padding: Any) -> Any:
    """For each side of each axis, how much to add or take. None where `PadV3` has to do it."""
    if is_tensor(padding) or not all(type(one) is int for one in padding) or min(x.shape) <= 0:
        return None
    if min(padding) >= 0 and x.dtype not in ms.dtype.float_type:
        return None
    return tuple((len(x.shape) - 1 - k // 2, k % 2, n) for k, n in enumerate(padding) if n)


@decides
def _resized(x: Any, axis: int, size: int) -> tuple[int, ...]:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def _constant(x: Any, padding: Any, value: Any) -> Any:
    plan = _plan(x, padding)
    if plan is None:
        return PadV3("constant", True)(x, padding, value)
    for axis, after, count in plan:
        if count < 0:
            x = ops.narrow(x, axis, 0 if after else -count, x.shape[axis] + count)
        else:
            edge = ops.broadcast_to(ops.cast(value, x.dtype), _resized(x, axis, count))
            x = ops.concat((x, edge) if after else (edge, x), axis)
    return x


def pad_v3(mode: str, paddings_contiguous: bool) -> Any:
    """Takes the place of the operator's class in `ops.pad`."""
    if mode == "constant":
        return _constant
    return PadV3(mode, paddings_contiguous)
