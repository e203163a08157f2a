"""Sizes that only the running graph knows, and loops over such axes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.tensorflow._internals import tensor_types
from transpile.runtime.tensorflow.values import is_tensor


def _arithmetic(operation: Callable[[Any, Any], Any], swapped: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if is_tensor(other):
            sides = [tf.convert_to_tensor(self, other.dtype), other]
            return operation(*sides[:: -1 if swapped else 1])
        if not isinstance(other, Size | int | float):
            return NotImplemented
        exact = not isinstance(other, float) and operation is not operator.truediv
        exact = exact and not any(
            isinstance(x, Size) and x.dtype.is_floating for x in (self, other)
        )
        dtype = tf.int64 if exact else tf.float64
        sides = [tf.cast(x.value, dtype) if isinstance(x, Size) else x for x in (self, other)]
        if operation in (operator.truediv, operator.floordiv, operator.mod):
            if swapped or isinstance(other, Size) or not other:
                with tf.control_dependencies([_holds(sides[not swapped] != 0, "division by zero")]):
                    sides[0] = tf.identity(sides[0])
        sides = [tf.convert_to_tensor(one, dtype) for one in sides]
        return Size(operation(*sides[:: -1 if swapped else 1]))

    return method


def _holds(condition: Any, otherwise: str) -> Any:
    return tf.debugging.Assert(tf.reduce_all(condition), [otherwise])


def _comparison(operation: Callable[[Any, Any], Any]) -> Any:
    def method(self: Size, other: Any) -> Any:
        if not is_tensor(other):
            self.needed()
        return operation(tf.convert_to_tensor(self, other.dtype), other)

    return method


class Size(tensor_types.Tensor):
    """A Python number that depends on a size. Like one, it takes the dtype that it is asked for."""

    shape = tf.TensorShape(())
    __array_priority__ = 200

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def dtype(self) -> Any:
        return tf.float32 if self.value.dtype.is_floating else tf.int32

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        dtype = tf.as_dtype(dtype or self.dtype)
        if self.dtype.is_floating and not dtype.is_floating or dtype.is_bool:
            raise TypeError(f"a Python {self.dtype.name[:-2]} can't be converted to {dtype.name}")
        return tf.cast(self.value, dtype)

    def needed(self, *_: Any) -> Any:
        raise build_context.ConditionFailed("Python needs the size of a dynamic axis")

    __bool__ = __index__ = __int__ = __float__ = __hash__ = __str__ = __format__ = needed
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Size:
        return Size(-self.value)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and not self.dtype.is_floating and exponent >= 0:
            self.needed()  # Python's integers don't overflow
        return _arithmetic(operator.pow)(self * 1.0, exponent)


class Shape(tuple[Any, ...]):
    """What eager code's `TensorShape` is used for."""

    rank = ndims = property(len)

    def as_list(self) -> list[Any]:
        return list(self)

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return Shape(found) if isinstance(key, slice) else found

    def __add__(self, other: Any) -> Shape:
        return Shape((*self, *other))

    def __radd__(self, other: Any) -> Shape:
        return Shape((*other, *self))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, list | tuple | tf.TensorShape) and list(self) == list(other)

    def __ne__(self, other: Any) -> bool:
        return not self == other


def sizes(tensor: Any) -> Any:
    """`tensor.shape`, with a `Size` where that has None."""
    if not isinstance(tensor, tf.Tensor) or tensor.shape.is_fully_defined():
        return tensor.shape
    if tensor.shape.rank is None:
        raise build_context.ConditionFailed(
            "Python needs the shape of a tensor whose rank is dynamic"
        )
    running = tf.shape(tensor)
    return Shape(Size(running[k]) if size is None else size for k, size in enumerate(tensor.shape))


def as_size(number: Any) -> Any:
    """What stands for a Python number, in the form in which any operator or callee takes one."""
    return Size(number) if is_tensor(number) else number


def span(*bounds: Any) -> Any:
    """The integers of `range(*bounds)`, as a tensor."""
    if not any(isinstance(bound, Size) for bound in bounds):
        return tf.constant(range(*bounds), tf.int64)
    start, stop, step = ((0,) * (len(bounds) == 1) + bounds + (1,))[:3]
    ends = [tf.convert_to_tensor(one, tf.int64) for one in (start, stop)]
    last = (tf.maximum if operator.index(step) > 0 else tf.minimum)(*ends)
    return tf.range(ends[0], last, step, tf.int64)


def pick(source: Any, keys: Any, axis: int) -> Any:
    """`source` at a tensor of indices. A gather on a GPU gives zeros for one that is outside."""
    size = tf.shape(source, keys.dtype)[axis]
    inside = _holds((keys >= -size) & (keys < size), "an index is out of range")
    with tf.control_dependencies([inside]):
        # The gradient of a bare gather is sparse, where that of eager code's slices is dense.
        dense = tf.ensure_shape(tf.reshape(source, tf.shape(source)), source.shape)
    return tf.gather(dense, tf.where(keys < 0, keys + size, keys), axis=axis)


def aligned(*sources: Any) -> Any:
    """What a loop walks, cut to its trip count. With no iterations, the graph fails."""
    lengths = [one.shape[0] if is_tensor(one) else len(one) for one in sources]
    if None not in lengths:
        if not min(lengths):
            raise build_context.ConditionFailed("a loop has no iterations")
        cut = [
            x if size == min(lengths) else x[: min(lengths)] for x, size in zip(sources, lengths)
        ]
    else:
        tensors = [one if is_tensor(one) else tf.stack(one) for one in sources]
        count = tf.reduce_min([tf.shape(one)[0] for one in tensors])
        with tf.control_dependencies([_holds(count > 0, "a loop over a dynamic axis is empty")]):
            cut = [tf.identity(one)[:count] for one in tensors]
    return cut[0] if len(cut) == 1 else tuple(cut)
