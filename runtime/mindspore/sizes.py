"""Loops over axes whose size only the running graph knows. MindSpore compiles this file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime import build_context
from transpile.runtime.mindspore._internals import TensorToScalar
from transpile.runtime.mindspore.staging import Opaque, decides, is_tensor

_range, _as_tensor, _gather_nd = ops.Range(), ops.ScalarToTensor(), ops.GatherNd()
_as_scalar = TensorToScalar()
_ONE = Tensor(1, ms.int64)


@decides
def any_dynamic(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(any_dynamic, value.values() if isinstance(value, dict) else value))
    return is_tensor(value) and any(size < 0 for size in value.shape)


@decides
def _fixed_span(bounds: Sequence[Any]) -> Any:
    if any(isinstance(bound, Opaque) for bound in bounds[2:]):
        raise build_context.ConditionFailed("the step of a range depends on a dynamic axis")
    fixed = not any(isinstance(bound, Opaque) for bound in bounds)
    return fixed and Tensor(list(range(*bounds)), ms.int64)


def span(*bounds: Any) -> Any:
    """The integers of `range(*bounds)`, as a tensor."""
    fixed = _fixed_span(bounds)
    if isinstance(fixed, Tensor):
        return fixed
    if len(bounds) == 1:
        return _range(0, bounds[0], 1)
    return _range(bounds[0], bounds[1], (bounds + (1,))[2])


@decides
def _fixed_count(sources: Sequence[Any]) -> int:
    """The trip count, or 0 if it is dynamic."""
    lengths = [one.shape[0] if is_tensor(one) else len(one) for one in sources]
    if 0 in lengths:
        raise build_context.ConditionFailed("a loop has no iterations")
    return max(0, min(lengths))


def length(value: Any) -> Any:
    """`len(value)`, which gives garbage for a dynamic axis."""
    if isinstance(value, Tensor):
        return value.shape[0]
    return len(value)


def as_size(number: Any) -> Any:
    """What stands for a Python integer, in the form in which any operator or callee takes one."""
    if isinstance(number, Tensor):
        return _as_scalar(number)
    return number


def count_of(tensor: Any, dtype: Any) -> Any:
    return _as_tensor(tensor.shape[0], dtype)


def rows_at(tensor: Any, positions: Any) -> Any:
    """A gather on the first axis. `Gather` has no gradient for some mixes of dynamic axes."""
    if not positions.ndim:
        return ops.squeeze(_gather_nd(tensor, ops.reshape(positions, (1, 1))), 0)
    return _gather_nd(tensor, ops.expand_dims(positions, -1))


def pick(rows: Any, keys: Any) -> Any:
    """`rows_at`, for indices that may be negative."""
    return rows_at(rows, ops.select(keys < 0, keys + count_of(rows, keys.dtype), keys))


def aligned(*sources: Any) -> Any:
    """What a loop walks, cut to its trip count. With no iterations, the graph fails."""
    count = _fixed_count(sources)
    if count:
        cut = [one if length(one) == count else one[:count] for one in sources]
    else:
        tensors = [one if isinstance(one, Tensor) else ops.stack(one) for one in sources]
        least = count_of(tensors[0], ms.int64)
        for other in tensors[1:]:
            least = ops.minimum(least, count_of(other, ms.int64))
        iterations = _range(0, ops.maximum(least, _ONE), 1)
        cut = [rows_at(one, iterations) for one in tensors]
    return cut[0] if len(cut) == 1 else tuple(cut)
