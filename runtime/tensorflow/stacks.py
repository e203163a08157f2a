"""Operations on rows, which are either a list of tensors or one tensor that stacks them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context, settings
from transpile.runtime.forms import plain, positions
from transpile.runtime.tensorflow.sizes import Size, pick
from transpile.runtime.tensorflow.values import both, either, is_tensor

_REDUCTIONS = {
    "sum": (operator.add, tf.reduce_sum),
    "prod": (operator.mul, tf.reduce_prod),
    "max": (tf.maximum, tf.reduce_max),
    "min": (tf.minimum, tf.reduce_min),
    "any": (either, tf.reduce_any),
    "all": (both, tf.reduce_all),
}


def look(tensor: Any) -> tuple[Any, Any]:
    shape = tf.TensorShape(tensor.shape)
    return None if shape.rank is None else tuple(shape), tf.as_dtype(tensor.dtype)


def are_like(items: Any) -> bool:
    """Whether this is a list of tensors that can be stacked."""
    if not isinstance(items, list | tuple) or not items or not all(map(is_tensor, items)):
        return False
    (shape, _), *others = set(map(look, items))
    return not others and shape is not None and None not in shape


def length(value: Any) -> Any:
    if not is_tensor(value):
        return len(value)
    return Size(tf.shape(value)[0]) if value.shape[0] is None else value.shape[0]


def rows(value: Any, kind: type = list) -> Any:
    return kind(tf.unstack(value) if is_tensor(value) else value)


def _moved(tensor: Any, source: int, destination: int) -> Any:
    order = [axis for axis in range(tensor.shape.rank) if axis != source]
    order.insert(destination % tensor.shape.rank, source)
    return tensor if order == sorted(order) else tf.transpose(tensor, order)


def grid(value: Any) -> Any:
    return [rows(row) for row in rows(value)]


def _read(items: Any) -> list[Any]:
    """Return the items, with each variable read: `tf.stack` can't take one of Keras'."""
    return [tf.convert_to_tensor(one) if is_tensor(one) else one for one in items]


def stack(value: Any, axis: int = 0) -> Any:
    if not is_tensor(value):
        return tf.stack(_read(value), axis)
    return _moved(value, 0, axis) if axis else value


def concat(value: Any, axis: int = 0) -> Any:
    if not is_tensor(value):
        return tf.concat(_read(value), axis)
    axis = range(value.shape.rank - 1)[axis]
    moved = _moved(value, 0, axis)
    sizes = moved.shape.as_list() if moved.shape.is_fully_defined() else tf.unstack(tf.shape(moved))
    return tf.reshape(moved, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])


def take(source: Any, keys: Sequence[Any], axis: int = 0) -> Any:
    if is_tensor(keys):
        return _moved(pick(tf.convert_to_tensor(stack(source)), keys, axis), axis, 0)
    size = source.shape[axis] if is_tensor(source) else None
    found = None if size is None else positions.of(keys, size)
    if size is None and is_tensor(source) and build_context.current() == build_context.STRICT:
        if (picks := positions.on_any_axis(keys)) is not None:
            return take(source, tf.constant(picks), axis)
    if found is None:
        return plain.take(source, keys, axis)
    source = tf.convert_to_tensor(source)
    if found.ndim == 1 and found.tolist() == list(range(found[0], found[0] + len(found))):
        window = slice(int(found[0]), int(found[-1]) + 1)
        return _moved(
            source if len(found) == size else source[(*[slice(None)] * axis, window)], axis, 0
        )
    # The gradient of a bare gather is sparse, where that of eager code's slices is dense.
    return _moved(tf.gather(tf.reshape(source, tf.shape(source)), found, axis=axis), axis, 0)


def put(target: Any, keys: Sequence[Any], values: Any, axis: int = 0) -> Any:
    """What `target` holds after each of `values` is written at its key, in order."""
    values = concat(values, axis) if type(keys[0]) is slice else stack(values, axis)
    joined = tf.concat([target, values], axis)
    return tf.gather(joined, positions.after_writes(keys, target.shape[axis]), axis=axis)


def lookup(table: Any, indices: Any) -> Any:
    """`table[k]` for each `k`, negative ones too."""
    table = tf.reshape(table, tf.shape(table))
    return tf.gather(table, tf.where(indices < 0, indices + length(table), indices))


def compress(value: Any, mask: Any) -> Any:
    return tf.boolean_mask(stack(value), stack(mask))


def reduce(kind: str, start: Any, terms: Any) -> Any:
    combine, whole = _REDUCTIONS[kind]
    if not (is_tensor(terms) or are_like(terms)):
        return plain.reduce(combine, start, terms)
    terms = stack(terms)
    if settings.current.deterministic and kind in ("sum", "prod") and not terms.dtype.is_integer:
        first = terms[0] if start is None else combine(start, terms[0])
        return tf.foldl(combine, terms[1:], first)
    total = whole(terms, 0)
    return total if start is None else combine(start, total)
