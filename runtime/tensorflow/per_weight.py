"""Trace what is done for each weight once, and call that function with each weight's handles.

The function's inputs have ranks and no sizes, so a few traces serve a whole model. While it is
traced, proxies stand for the variables and note what the code asks of them. Code that reads a size
is traced for each shape, and code that asks which weight it has is traced for each weight.
"""

from __future__ import annotations

import collections
import copy
import functools
import sys
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.objects import signature
from transpile.runtime.tensorflow import calling
from transpile.runtime.tensorflow._internals import (
    BaseResourceVariable,
    handle_data_util,
    record,
    variable_accessed,
)
from transpile.runtime.tensorflow.layers import variable, weight_key
from transpile.runtime.tensorflow.seeds import has_seeded_random_op
from transpile.runtime.tensorflow.tracing import OURS

Row = Sequence[Any]
"""The arguments for one weight: variables, tensors and plain values."""

_FEWEST = 4
"""The fewest calls that repay a function."""
_OPERATORS = ("tensorflow.", *(f"keras.src.{part}" for part in ("ops", "backend", "utils", "tree")))
"""The modules that work on a tensor of any size, and ask a variable's name only to label it."""
_ANONYMOUS = frozenset(
    "__class__ dtype ndim value read_value assign assign_add assign_sub scatter_add scatter_sub"
    " scatter_update".split()
)
"""The attributes of a variable that don't tell it from another of the same dtype and rank."""
_SIZES = frozenset(("shape", "get_shape"))


class NeedsSizes(BaseException):
    """The code has read a size. It passes through the handlers of the code that is traced."""


class NeedsIdentity(BaseException):
    """The code has asked which weight it is working on."""


def for_each(
    rows: Sequence[Row],
    traced: Callable[..., Any],
    usual: Callable[..., Any],
    fewest: int = 0,
    by_shape: bool = False,
) -> tuple[list[Any], int]:
    """Return `usual(*row)` for each row, and how many rows called a shared trace of `traced`.

    A trace is called only if it has the `fewest` operators. Its result has sizes only if the
    traces are made `by_shape`. Under a tape none is made, since `traced` may have a tape too.
    """
    if record.could_possibly_record():
        return [usual(*row) for row in rows], 0
    results: list[Any] = []
    functions: dict[Hashable, Any] = {}
    ways = [True] if by_shape else [False, True]
    keys = [[key_of(row, sized) for row in rows] for sized in ways]
    counts, shared = collections.Counter(key for some in keys for key in some if key), 0
    for row, *own in zip(rows, *keys):
        for sized, key in zip(ways, own):
            if key not in functions:
                functions[key] = (
                    trace(traced, row, sized, fewest) if counts[key] >= _FEWEST else None
                )
            if functions[key] is not NeedsSizes:
                break
        if serves(functions[key], row):
            results.append(call(functions[key], row))
            shared += 1
        else:
            results.append(usual(*row))
    return results, shared


def serves(function: Any, row: Row) -> bool:
    """Whether it is a trace that captures none of the row's variables.

    It would take such a one for two, and not keep its reads and writes in order.
    """
    if not isinstance(function, tf.types.experimental.ConcreteFunction):
        return False
    handles = {id(variable(one).handle) for one in row if _is_variable(one)}
    return handles.isdisjoint(map(id, function.captured_inputs))


def _is_variable(value: Any) -> bool:
    return signature.kind_of(value) == signature.VARIABLE


def _is_input(value: Any) -> bool:
    return _is_variable(value) or isinstance(value, tf.Tensor)


def key_of(row: Row, sized: bool) -> Hashable:
    """Return a key that is equal for rows which one trace can serve, or None if none can."""
    parts: list[Any] = [sized]
    handles = [id(variable(one)) for one in row if _is_variable(one)]
    for one in row:
        if _is_input(one):
            shape = tf.TensorShape(one.shape)
            if shape.rank is None or (_is_variable(one) and weight_key(one) is None):
                return None
            parts.append((type(one), one.dtype, tuple(shape) if sized else shape.rank))
        elif signature.kind_of(one) in (signature.PLAIN, signature.FLOAT):
            parts.append(signature.flatten(one, []))
        else:
            return None
    return tuple(parts) if len(set(handles)) == len(handles) else None


def trace(body: Callable[..., Any], row: Row, sized: bool, fewest: int = 0) -> Any:
    """Return the function for rows like this one, `NeedsSizes`, or None if there can be none.

    Under a tape, the proxies aren't trainable. The tape would watch them, and the graph around
    would fail once they were collected.
    """
    watchable = not record.could_possibly_record()

    def shape(value: Any) -> Any:
        return value.shape if sized else [None] * len(value.shape)

    def per_weight(*inputs: Any) -> Any:
        setattr(tf.compat.v1.get_default_graph(), OURS, True)
        given = iter(inputs)
        values = [next(given) if _is_input(one) else one for one in row]
        args = [
            _proxy(a, b, shape(a), sized, watchable) if _is_variable(a) else b
            for a, b in zip(row, values)
        ]
        result = body(*args)
        return result if isinstance(result, tf.Tensor) else None

    specs = [
        tf.TensorSpec([], tf.resource)
        if _is_variable(one)
        else tf.TensorSpec(shape(one), one.dtype)
        for one in filter(_is_input, row)
    ]
    function = tf.function(per_weight, autograph=False, experimental_attributes={"_noinline": True})
    watched = [(tf.Tensor, "shape", _refusing(tf.Tensor.shape))] * (not sized)
    try:
        with build_context.patched(*watched):
            concrete = function.get_concrete_function(*specs)
    except NeedsIdentity:
        return None
    except (NeedsSizes, Exception):  # `usual` raises it again, if the fault is the user's
        return None if sized else NeedsSizes
    graph = concrete.graph
    graph.variables = [one for one in graph.variables if not isinstance(one, _Proxy)]
    short = len(graph.get_operations()) - len(graph.inputs) < fewest
    return None if short or has_seeded_random_op(graph) else concrete


def call(concrete: Any, row: Row) -> Any:
    inputs = []
    for one in filter(_is_input, row):
        if _is_variable(one):
            variable_accessed(variable(one))
        inputs.append(variable(one).handle if _is_variable(one) else one)
    with calling.unoptimised():
        return concrete._call_flat(inputs, concrete.captured_inputs)


def _is_operators(frame: types.FrameType) -> bool:
    name = str(frame.f_globals.get("__name__"))
    return name.startswith((*_OPERATORS, "transpile.")) and not name.endswith(".optimizer")


def _refusing(usual: property) -> property:
    """Return a `Tensor.shape` that gives the traced code no None in place of a size."""
    tracing = tf.compat.v1.get_default_graph()

    def shape(tensor: Any) -> Any:
        found = usual.__get__(tensor)
        inner = tf.is_symbolic_tensor(tensor) and getattr(tensor.graph, "outer_graph", 0) is tracing
        if inner and not _is_operators(sys._getframe(1)) and not found.is_fully_defined():
            raise NeedsSizes
        return found

    return property(shape)


class _Proxy:
    """A variable whose handle is an argument of the function that is being traced."""

    sized = False

    def __getattribute__(self, name: str) -> Any:
        if name not in _ANONYMOUS and not _is_operators(sys._getframe(1)):
            if name not in _SIZES:
                raise NeedsIdentity
            if not self.sized:
                raise NeedsSizes
        return object.__getattribute__(self, name)


@functools.cache
def _proxy_class(base: Any, sized: bool) -> Any:
    return type(base.__name__, (_Proxy, base), {"sized": sized})


def _proxy(weight: Any, handle: Any, shape: Any, sized: bool, watchable: bool) -> Any:
    own = variable(weight)
    described = handle_data_util.create_handle_data(tf.TensorShape(shape), own.dtype)
    handle_data_util.set_handle_data(handle, described)  # or a read would have no rank
    made = _proxy_class(BaseResourceVariable, sized)(
        trainable=own.trainable and watchable,
        shape=shape,
        dtype=own.dtype,
        handle=handle,
        handle_name="weight",
    )
    if own is weight:
        return made
    wrapper = copy.copy(weight)  # Keras' variable
    vars(wrapper).update(_value=made, _shape=tf.TensorShape(shape))
    wrapper.__class__ = _proxy_class(weight.__class__, sized)
    return wrapper
