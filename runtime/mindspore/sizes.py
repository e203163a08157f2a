"""Loops over axes whose size only the running graph knows. MindSpore compiles this file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime import building
from transpile.runtime.mindspore.staging import Opaque, decides, is_tensor

_range, _as_tensor, _gather = ops.Range(), ops.ScalarToTensor(), ops.Gather()
_ONE = Tensor(1, ms.int64)


@decides
def _fixed_span(bounds: Sequence[Any]) -> Any:
    if any(isinstance(bound, Opaque) for bound in bounds[2:]):
        raise building.ConditionFailed("the step of a range depends on a dynamic axis")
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
        raise building.ConditionFailed("a loop has no rounds")
    return max(0, min(lengths))


def count_of(tensor: Any, dtype: Any) -> Any:
    return _as_tensor(tensor.shape[0], dtype)


def aligned(*sources: Any) -> Any:
    """What a loop walks, cut to its trip count. With no rounds, the graph fails."""
    count = _fixed_count(sources)
    if count:
        cut = [one if len(one) == count else one[:count] for one in sources]
    else:
        tensors = [one if isinstance(one, Tensor) else ops.stack(one) for one in sources]
        least = count_of(tensors[0], ms.int64)
        for other in tensors[1:]:
            least = ops.minimum(least, count_of(other, ms.int64))
        rounds = _range(0, ops.maximum(least, _ONE), 1)
        cut = [_gather(one, rounds, 0) for one in tensors]
    return cut[0] if len(cut) == 1 else tuple(cut)
