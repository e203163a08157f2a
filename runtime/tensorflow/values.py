"""Python numbers, truth values and constants in a TensorFlow graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.forms import results
from transpile.runtime.tensorflow._internals import GraphOrParentsInXlaContext

_WEAK = {bool: "bool", int: "int64", float: "float64"}


def is_tensor(value: Any) -> bool:
    """Whether the value is a tensor, or a variable that reads as one."""
    return isinstance(value, tf.Tensor | tf.Variable) or (
        type(value).__name__ == "Variable" and hasattr(value, "__tf_tensor__")
    )


def refuse_masks(value: Any) -> Any:
    """The value, which is to cross the edge of a loop or a conditional, where a mask is lost."""
    if any(getattr(leaf, "_keras_mask", None) is not None for leaf in tf.nest.flatten(value)):
        raise build_context.ConditionFailed("a value that it hands on carries a Keras mask")
    return value


def in_xla() -> bool:
    return bool(GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()))


def in_graph() -> bool:
    """Whether the helpers are to roll and batch."""
    return not tf.executing_eagerly() and build_context.current() != build_context.PLAIN


def python(function: Callable[..., Any]) -> Callable[..., Any]:
    """Python runs this function while the graph is built, as it does any other in TensorFlow."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def constant(function: Callable[[], Any]) -> Callable[[], Any]:
    """A function whose tensors are built once."""

    @functools.cache
    def built() -> Any:
        with tf.init_scope():
            return function()

    @python
    def get() -> Any:
        return list(built()) if isinstance(built(), list) else built()

    return get


def numbers(values: Sequence[Any]) -> Any:
    """One Python number for each iteration, at Python's precision."""
    array = np.asarray(values)
    if array.dtype.kind not in "bif":
        raise OverflowError("a Python number doesn't fit in 64 bits")
    return tf.constant(array, {"b": tf.bool, "i": tf.int64, "f": tf.float64}[array.dtype.kind])


def number(value: Any, dtype: str | None = None) -> Any:
    """The tensor that stands for a Python number."""
    if is_tensor(value):
        return value if dtype is None else tf.cast(value, dtype)
    return tf.constant(np.asarray(value, dtype or _WEAK[type(value)]))


def item(value: Any, dtype: str) -> Any:
    """`int(value)` or `float(value)`."""
    if not is_tensor(value):
        return number(value, dtype)
    return tf.stop_gradient(tf.cast(tf.reshape(value, ()), dtype))


def like(value: Any, other: Any) -> Any:
    """What stands for a Python number, as that number would be when it meets `other`."""
    if not is_tensor(value):
        return value
    if not is_tensor(other):
        return value.numpy().item()  # fails in a graph, and the call then runs eagerly
    dtype = tf.as_dtype(other.dtype)
    return value if value.dtype.is_floating and not dtype.is_floating else tf.cast(value, dtype)


def truth(value: Any) -> Any:
    if not is_tensor(value):
        return bool(value)
    value = tf.convert_to_tensor(value)
    return tf.cast(value if value.shape.rank == 0 else tf.reshape(value, ()), tf.bool)


def both(a: Any, b: Any) -> Any:
    if not is_tensor(a):
        return a and b
    return tf.logical_and(a, b)


def either(a: Any, b: Any) -> Any:
    if not is_tensor(a):
        return a or b
    return tf.logical_or(a, b)


def negate(a: Any) -> Any:
    """Return `not a`, spelled so that Grappler can't turn `not x < y` into `x >= y`, which NaN
    would show.
    """
    return tf.equal(a, False) if is_tensor(a) else not a


def as_number(value: Any) -> Any:
    """A result that the caller is to get as a Python number, or a list of them."""
    return results.NUMBER, value
