"""Keep dtypes in step where the paths of a graph join. MindSpore compiles this file.

Under a `precision`, an operator's result stays in half precision. So one arm of a branch, or one
iteration of a loop, may give float16 where another gives float32. Both are then made float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime import build_context
from transpile.runtime.mindspore.staging import decides, is_tensor

_HALF, _DOUBLE = Tensor(0, ms.float16), Tensor(0, ms.float64)


@decides
def _has_precision(probe: Any) -> bool:
    """Whether this part of the graph is under a `precision`.

    Every policy casts this operator's input.
    """
    return bool(probe.dtype != ms.float16)


PROBE = _has_precision.name


@decides
def _holds_half(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_half, value.values() if isinstance(value, dict) else value))
    return is_tensor(value) and value.dtype in (ms.float16, ms.bfloat16)


def has_precision() -> bool:
    return _has_precision(_HALF)


def widened(value: Any) -> Any:
    if not _holds_half(value):
        return value
    if isinstance(value, Tensor):
        return ops.cast(value, ms.float32)
    if isinstance(value, dict):
        return {key: widened(item) for key, item in value.items()}
    items = [widened(item) for item in value]
    return items if isinstance(value, list) else tuple(items)


def arm(function: Callable[..., Any]) -> Callable[..., Any]:
    if not _has_precision(_HALF):
        return function

    def wide_arm(*args: Any) -> Any:
        return widened(function(*args))

    return wide_arm


def loop(step: Callable[..., Any], state: Any) -> Any:
    """The step and the first state to use for a loop."""
    if not state or not _has_precision(_HALF):
        return step, state
    return arm(step), widened(state)


@decides
def _is_double(total: Any) -> bool:
    if total.dtype != ms.float64:
        raise build_context.ConditionFailed(
            "`precision` would round a Python float that it computes"
        )
    return True


def check_doubles() -> None:
    """Give up if a `precision` would round the float64 tensor that stands for a Python float."""
    if _has_precision(_HALF):
        _is_double(ops.add(_DOUBLE, _DOUBLE))
