"""Operations on rows: a list of tensors, or one tensor that stacks them.

MindSpore compiles this file.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from transpile.runtime import build_context, settings
from transpile.runtime.forms import plain, positions
from transpile.runtime.mindspore.sizes import any_dynamic, pick
from transpile.runtime.mindspore.staging import decides, is_tensor
from transpile.runtime.mindspore.values import both, either


def look(tensor: Any) -> tuple[Any, Any]:
    return tuple(tensor.shape), tensor.dtype


def is_fixed(tensor: Any) -> bool:
    return is_tensor(tensor) and all(size >= 0 for size in tensor.shape)


def is_ranked(tensor: Any) -> bool:
    return is_tensor(tensor) and -2 not in tensor.shape


@decides
def are_like(items: Any) -> bool:
    """Whether this is a list of tensors that can be stacked."""
    if not isinstance(items, list | tuple) or not all(map(is_fixed, items)):
        return False
    return len(set(map(look, items))) == 1


def rows(value: Any, kind: Any = list) -> Any:
    if isinstance(value, Tensor):
        value = ops.unstack(value)
    return kind(value)


@decides
def _order(tensor: Any, source: int, destination: int) -> tuple[int, ...]:
    """The permutation that moves one axis, or an empty one if it is in place."""
    order = [axis for axis in range(len(tensor.shape)) if axis != source]
    order.insert(destination % len(tensor.shape), source)
    return () if order == sorted(order) else tuple(order)


def _moved(tensor: Any, source: int, destination: int) -> Any:
    order = _order(tensor, source, destination)
    if order:
        return ops.transpose(tensor, order)
    return tensor


def grid(value: Any) -> Any:
    return [rows(row) for row in rows(value)]


def stack(value: Any, axis: int = 0) -> Any:
    if isinstance(value, Tensor):
        return _moved(value, 0, axis)
    return ops.stack(value, axis)


@decides
def _item_axis(tensor: Any, axis: int) -> int:
    return range(len(tensor.shape) - 1)[axis]


def concat(value: Any, axis: int = 0) -> Any:
    if not isinstance(value, Tensor):
        return ops.concat(value, axis)
    axis = _item_axis(value, axis)
    moved = _moved(value, 0, axis)
    sizes = moved.shape
    return ops.reshape(moved, sizes[:axis] + (sizes[axis] * sizes[axis + 1],) + sizes[axis + 2 :])


@decides
def _positions(source: Any, keys: Sequence[Any], axis: int) -> Any:
    """A tensor of the positions, True if that is all of them in order, or False."""
    fixed = is_tensor(source) and source.shape[axis] >= 0
    found = positions.of(keys, source.shape[axis]) if fixed else None
    if is_tensor(source) and not fixed and build_context.current() == build_context.STRICT:
        found = positions.on_any_axis(keys)
        return found is not None and Tensor(found)
    if found is None:
        return False
    return found.tolist() == list(range(source.shape[axis])) or Tensor(found)


def _picked(source: Any, keys: Any, axis: int) -> Any:
    picked = pick(_moved(source, axis, 0), keys)
    if keys.ndim == 1:
        return picked
    return _moved(picked, 1, axis + 1)  # each window goes back to the axis that it was cut from


def take(source: Any, keys: Sequence[Any], axis: int = 0) -> Any:
    if isinstance(keys, Tensor):
        return _picked(stack(source), keys, axis)
    found = _positions(source, keys, axis)
    if isinstance(found, Tensor) and any_dynamic(source):
        return _picked(source, found, axis)
    if isinstance(found, Tensor):
        return _moved(ops.gather(source, found, axis), axis, 0)
    if found:
        return _moved(source, axis, 0)
    return plain.take(source, keys, axis)


@decides
def _after_writes(target: Any, keys: Sequence[Any], axis: int) -> Any:
    return type(keys[0]) is slice, Tensor(positions.after_writes(keys, target.shape[axis]))


def put(target: Any, keys: Sequence[Any], values: Any, axis: int = 0) -> Any:
    """What `target` holds after each of `values` is written at its key, in order."""
    windows, sources = _after_writes(target, keys, axis)
    values = concat(values, axis) if windows else stack(values, axis)
    return ops.gather(ops.concat((target, ops.cast(values, target.dtype)), axis), sources, axis)


def put_where(target: Any, mask: Any, values: Any) -> Any:
    """What `target` holds after `target[mask] = values`."""
    places = ops.nonzero(mask)
    ones = ops.ones_like(ops.stop_gradient(ops.gather_nd(target, places)))
    return ops.tensor_scatter_update(target, places, ops.cast(values, target.dtype) * ones)


def compress(value: Any, mask: Any) -> Any:
    return ops.gather(stack(value), ops.reshape(ops.nonzero(stack(mask)), (-1,)), 0)


@decides
def _is_float(tensor: Any) -> bool:
    return is_tensor(tensor) and tensor.dtype in ms.dtype.float_type


@decides
def _axes(axis: Any) -> Any:
    return () if axis is None else axis


def sum_of(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """`x.sum(...)`, in an operator that vmap can batch."""
    if _is_float(x) and not x.ndim:
        return x
    if _is_float(x):
        return ops.ReduceSum(keepdims)(x, _axes(axis))
    if isinstance(x, Tensor):
        return ops.ReduceSum(keepdims)(ops.cast(x, ms.int64), _axes(axis))
    return x.sum(axis, keepdims=keepdims)


def max_of(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return ops.amax(x, axis, keepdims)


def min_of(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return ops.amin(x, axis, keepdims)


@decides
def _as_matrices(a: Any, b: Any) -> Any:
    """Shapes of one rank for the operands of a product, and the shape of its result."""
    left = (1, *a.shape) if len(a.shape) == 1 else a.shape
    right = (*b.shape, 1) if len(b.shape) == 1 else b.shape
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    result = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if len(b.shape) > 1 else ()))
    rank = len(batch) + 2
    return (1,) * (rank - len(left)) + left, (1,) * (rank - len(right)) + right, result


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`. Under vmap, a product of operands whose ranks differ is silently wrong."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return a @ b
    left, right, result = _as_matrices(a, b)
    return ops.reshape(ops.matmul(ops.reshape(a, left), ops.reshape(b, right)), result)


def _combine(kind: str, a: Any, b: Any) -> Any:
    if kind == "sum":
        return a + b
    if kind == "prod":
        return a * b
    if kind == "max":
        return ops.maximum(a, b)
    if kind == "min":
        return ops.minimum(a, b)
    if kind == "any":
        return either(a, b)
    return both(a, b)


def _whole(kind: str, terms: Any) -> Any:
    if kind == "sum" and not _is_float(terms):  # `ReduceSum` would add them as floats
        return ops.cumsum(terms, 0, terms.dtype)[-1]
    if kind == "sum":
        return ops.ReduceSum()(terms, 0)
    if kind == "prod":
        return ops.ReduceProd()(terms, 0)
    if kind == "max":
        return ops.amax(terms, 0)
    if kind == "min":
        return ops.amin(terms, 0)
    if kind == "any":
        return ops.ReduceAny()(terms, 0)
    return ops.ReduceAll()(terms, 0)


@decides
def _reduces_whole(kind: str, terms: Any) -> bool:
    if not (is_tensor(terms) or are_like(terms)):
        return False
    dtype = (terms if is_tensor(terms) else terms[0]).dtype
    if settings.current.deterministic and kind in ("sum", "prod"):
        return dtype in ms.dtype.int_type + ms.dtype.uint_type
    if kind in ("max", "min") and dtype in ms.dtype.float_type:
        return False  # `amax` and `maximum` differ on NaN
    return kind in ("any", "all") or dtype != ms.bool_


@decides
def _widens(start: Any, terms: Any) -> bool:
    """Whether the loop accumulates in a wider dtype than its terms have."""
    return start is not None and (
        start.dtype != terms.dtype
        if is_tensor(start)
        else type(start) is float and not _is_float(terms)
    )


def reduce(kind: str, start: Any, terms: Any) -> Any:
    if not _reduces_whole(kind, terms):
        for term in terms:
            start = term if start is None else _combine(kind, start, term)
        return start
    terms = stack(terms)
    if start is None:
        return _whole(kind, terms)
    if _widens(start, terms):
        terms = ops.cast(terms, _combine(kind, start, terms[0]).dtype)
    return _combine(kind, start, _whole(kind, terms))
