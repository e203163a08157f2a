"""Python numbers and truth values in a MindSpore graph. MindSpore compiles this file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from transpile.runtime import build_context
from transpile.runtime.forms import results
from transpile.runtime.mindspore import widening
from transpile.runtime.mindspore.staging import decides, is_tensor, python

_WEAK = {bool: "bool", int: "int64", float: "float64"}
_NUMBER, _DICT = results.NUMBER, results.DICT


@python
def numbers(values: Sequence[Any]) -> Any:
    """One Python number for each iteration, at Python's precision."""
    array = np.asarray(values)
    if array.dtype.kind not in "bif":
        raise OverflowError("a Python number doesn't fit in 64 bits")
    return Tensor(array)


@python
def _dtype(name: str) -> Any:
    return ms.bool_ if name == "bool" else getattr(ms, name)


@python
def _scalar(value: Any, dtype: str | None) -> Any:
    return Tensor(np.asarray(value, dtype or _WEAK[type(value)]))


def number(value: Any, dtype: str | None = None) -> Any:
    """The tensor that stands for a Python number."""
    if dtype == "float64":
        widening.check_doubles()
    if not isinstance(value, Tensor):
        return _scalar(value, dtype)
    if dtype is None:
        return value
    return ops.cast(value, _dtype(dtype))


def item(value: Any, dtype: str) -> Any:
    """`int(value)` or `float(value)`."""
    if not isinstance(value, Tensor):
        return _scalar(value, dtype)
    return ops.stop_gradient(ops.cast(ops.reshape(value, ()), _dtype(dtype)))


@decides
def _meeting_dtype(value: Any, other: Any) -> Any:
    if value.dtype in ms.dtype.float_type and other.dtype not in ms.dtype.float_type:
        return ms.float32
    return value.dtype if other.dtype == ms.bool_ else other.dtype


@decides
def _as_eager_takes(value: Any) -> Any:
    """Round a Python float to float32, as eager code does even beside a float64 tensor."""
    return ms.float32 if value.dtype == ms.float64 else value.dtype


@decides
def _python_number(value: Any) -> Any:
    return value.item()  # fails in a graph, and the call then runs eagerly


def like(value: Any, other: Any) -> Any:
    """What stands for a Python number, as that number would be when it meets `other`."""
    if not isinstance(value, Tensor):
        return value
    if not isinstance(other, Tensor):
        return _python_number(value)
    return ops.cast(ops.cast(value, _as_eager_takes(value)), _meeting_dtype(value, other))


@decides
def _is_flag(value: Any) -> bool:
    return value.shape == () and value.dtype == ms.bool_


def truth(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return bool(value)
    if _is_flag(value):
        return value
    return ops.cast(ops.reshape(value, ()), ms.bool_)


def both(a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor):
        return a and b
    return ops.logical_and(a, number(b))


def either(a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor):
        return a or b
    return ops.logical_or(a, number(b))


def negate(a: Any) -> Any:
    if isinstance(a, Tensor):
        return ops.logical_not(a)
    return not a


@decides
def _holds_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_tensor, value))
    return is_tensor(value)


def detached(value: Any) -> Any:
    """The value with no gradient, if it is or holds a tensor."""
    if _holds_tensor(value):
        return ops.stop_gradient(value)
    return value


def length(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape[0]
    return len(value)


@decides
def _has_items(count: int, value: Any) -> bool:
    sizes = (
        value.shape if is_tensor(value) else [len(value)] if type(value) in (list, tuple) else []
    )
    if sizes and sizes[0] != count:
        raise build_context.ConditionFailed(f"a value that is unpacked may not have {count} items")
    return True


def unpacked(count: int, value: Any) -> Any:
    """The value, which is about to be given that many names."""
    _has_items(count, value)
    return value


_stash = python(results.stash)


def as_number(value: Any) -> Any:
    """A result that the caller is to get as Python data."""
    if _holds_tensor(value):
        return _NUMBER, value
    return _stash(value)


@decides
def _is_awkward(value: Any) -> bool:
    return (
        value is None
        or isinstance(value, str)
        or (isinstance(value, list | tuple | dict) and not value)
    )


@decides
def _needs_marks(value: Any) -> bool:
    inside = isinstance(value, list | tuple) and any(map(_needs_marks, value))
    return inside or isinstance(value, dict) or _is_awkward(value)


def differentiable(value: Any) -> Any:
    """A result with marks in place of the Python values that would break its gradient."""
    if not _needs_marks(value):
        return value
    if _is_awkward(value):
        return _stash(value)
    if isinstance(value, dict):
        return _DICT, _stash(tuple(value.keys())), differentiable(tuple(value.values()))
    items = [differentiable(item) for item in value]
    return items if isinstance(value, list) else tuple(items)
