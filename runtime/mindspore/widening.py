"""Keep dtypes in step where the paths of a graph join. MindSpore compiles this file.

Under a `precision`, an operator's result stays in half precision. So one arm of a branch, or one
round of a loop, may give float16 where another gives float32. Both are then made float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime import building
from transpile.runtime.mindspore.staging import decides, is_tensor

_HALF = Tensor(0, ms.float16)


@decides
def _has_precision(probe: Any) -> bool:
    """Every policy casts this operator's input, so it knows which part of a graph it is in."""
    return bool(probe.dtype != ms.float16)


PROBE = _has_precision.name


@decides
def _holds_half(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_half, value.values() if isinstance(value, dict) else value))
    return is_tensor(value) and value.dtype in (ms.float16, ms.bfloat16)


def widened(value: Any) -> Any:
    if not _holds_half(value):
        return value
    if isinstance(value, Tensor):
        return ops.cast(value, ms.float32)
    if isinstance(value, dict):
        return {key: widened(item) for key, item in value.items()}
    items = [widened(item) for item in value]
    return items if isinstance(value, list) else tuple(items)


def _arm(function: Callable[..., Any], *args: Any) -> Any:
    return widened(function(*args))


def arm(function: Callable[..., Any]) -> Callable[..., Any]:
    return ops.partial(_arm, function) if _has_precision(_HALF) else function


@decides
def _keeps_doubles(state: Any, result: Any) -> bool:
    """A Python float is carried as a float64 tensor, and a policy would round that too."""
    after = result if isinstance(result, tuple) else (result,)
    for before, later in zip(state, after):
        if is_tensor(before) and is_tensor(later) and ms.float64 == before.dtype != later.dtype:
            raise building.ConditionFailed("`precision` would round a float64 that it carries")
    return True


def _step(function: Callable[..., Any], width: int, *args: Any) -> Any:
    result = function(*args)
    _keeps_doubles(args[:width], result)
    return widened(result)


def loop(step: Callable[..., Any], state: Any) -> Any:
    """The step and the first state to use for a loop."""
    if _has_precision(_HALF):
        return ops.partial(_step, step, len(state)), widened(state)
    return step, state
