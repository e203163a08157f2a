"""TensorFlow, as the call boundary sees it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from typing import Any

import tensorflow as tf

from transpile.runtime import determinism
from transpile.runtime import settings as process
from transpile.runtime.backends import Context, LayerEffect
from transpile.runtime.tensorflow import precision
from transpile.runtime.tensorflow._internals import (
    CACHE,
    ag_ctx,
    autograph,
    find,
    pywrap_tfe,
    record,
    summary_ops_v2,
)
from transpile.runtime.tensorflow.functions import Function, is_saved
from transpile.runtime.tensorflow.graphs import build, is_paused
from transpile.runtime.tensorflow.layers import (
    IDLE,
    anatomy,
    has_losses,
    has_mask,
    layer,
    settings,
    sublayers,
    training,
    weight_key,
)
from transpile.runtime.tensorflow.shared_blocks import shared_call, shared_calls
from transpile.runtime.tensorflow.values import in_xla

__all__ = [
    "IDLE",
    "Function",
    "anatomy",
    "build",
    "has_losses",
    "has_mask",
    "is_saved",
    "layer",
    "settings",
    "shared_call",
    "shared_calls",
    "sublayers",
    "weight_key",
]

NAME = "tensorflow"
FORWARD = "call"
LOWERS = False
STORES_GRAPHS = find.has(CACHE)

_EAGER, _DETERMINISTIC = Context(), Context(deterministic=True)
_WIDEST = 256
"""The most tensors in one eager stack or split, whose first run takes time in proportion to them.
"""


def classify(cls: type) -> str | None:
    if issubclass(cls, tf.Tensor):
        return "tensor"
    if issubclass(cls, tf.Variable) or (
        cls.__name__ == "Variable" and hasattr(cls, "__tf_tensor__")
    ):
        return "variable"
    if issubclass(cls, tf.__internal__.CompositeTensor):
        return "composite"
    return "dtype" if issubclass(cls, tf.DType) else None


def signature(tensor: Any) -> Hashable:
    mask = tensor.__dict__.get("_keras_mask")
    return tensor._shape_tuple(), tensor.dtype._type_enum, mask is not None and signature(mask)


def obstacle(tensor: Any) -> str | None:
    return None


def describe(tensor: Any) -> tuple[tuple[int | None, ...] | None, str]:
    shape = tf.TensorShape(tensor.shape)
    return None if shape.rank is None else tuple(shape), tf.as_dtype(tensor.dtype).name


def dtype_name(dtype: Any) -> str:
    return str(dtype.name)


def context() -> Context:
    if not find.has():
        return Context(switched_off=True)
    nested, trains = not tf.executing_eagerly(), training()
    gradient = nested or record.could_possibly_record() or is_paused()
    replica = tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()
    if deterministic := process.current.deterministic:
        determinism.ensure(NAME)
    switched_off = tf.config.functions_run_eagerly()
    if not (gradient or trains or replica or switched_off):
        return _DETERMINISTIC if deterministic else _EAGER
    return Context(
        gradient,
        nested,
        trains,
        replica=replica,
        deterministic=deterministic,
        precision=precision.current() if nested else None,
        xla=nested and in_xla(),
        forward_mode=gradient and _has_accumulator(),
        switched_off=switched_off,
    )


def _has_accumulator() -> bool:
    return bool(pywrap_tfe.TFE_Py_PackJVPs([])[0])


def passes_through(value: Any) -> None:
    """Return None, since a Keras layer learns its mode only when it is called."""


def differentiating(gradient: Any, change: Callable[[Any], Any]) -> None:
    """TensorFlow takes gradients with a tape, and has no such function."""


def copying_methods(names: Set[str]) -> list[str]:
    return []


def ambient(names: Set[str]) -> Callable[[Any], tuple[Any, ...]] | None:
    return _summary_state if "summary" in names else None


def _summary_state(_: Any) -> tuple[Any, ...]:
    """Return the default summary writer and step, which a traced summary bakes in."""
    state = summary_ops_v2._summary_state
    return state.writer, state.step, state.is_recording


def hidden_effects(callee: Any) -> Iterable[LayerEffect]:
    """Return no effects, since the trace shows them all: see `watcher.py`."""
    return ()


@contextlib.contextmanager
def probing() -> Iterator[Callable[..., Any]]:
    with record.stop_recording(), tf.__internal__.FuncGraph("probe").as_default():
        yield lambda shape, dtype: tf.raw_ops.Placeholder(dtype=dtype, shape=shape)


def storage(tensor: Any, whole: bool = False) -> Hashable:
    return id(tensor)


def converted(body: Callable[..., Any]) -> Callable[..., Any]:
    enabled = ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED)
    return autograph.convert(recursive=True, conversion_ctx=enabled)(body)


def device() -> str:
    return "gpu" if tf.config.list_logical_devices("GPU") else "cpu"


def from_numpy(array: Any) -> Any:
    return tf.constant(array)


def zeros(shape: Sequence[int], dtype: Any) -> Any:
    return tf.zeros(shape, dtype)


def to_numpy(tensor: Any) -> Any:
    return tensor.numpy()


def stack(tensors: Sequence[Any]) -> Any:
    if len(tensors) <= _WIDEST:
        return tf.raw_ops.Pack(values=tensors)
    starts = range(0, len(tensors), _WIDEST)
    return tf.concat([stack(tensors[start : start + _WIDEST]) for start in starts], 0)


def unstack(tensor: Any) -> Sequence[Any]:
    whole, rest = divmod(tensor.shape[0] or 0, _WIDEST)
    if whole + bool(rest) < 2:
        return tf.unstack(tensor)
    parts = tf.split(tensor, [_WIDEST] * whole + [rest] * bool(rest))
    return [row for part in parts for row in tf.unstack(part)]


def hold(tensor: Any, weight: Any) -> Any:
    if weight is None:
        return tf.Variable(tensor, trainable=False)
    weight.assign(tensor)
    return weight


def pin(run: Callable[..., Any], weights: Sequence[Any], updates: bool) -> None:
    """Return None, since a graph finds a variable through its handle wherever its values lie."""


def assign(target: Any, value: Any) -> None:
    target.assign(value)


def call_as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function to call.

    Inside someone else's graph it gets the AutoGraph that it would have had.
    """
    if tf.executing_eagerly():
        return function
    return autograph.tf_convert(function, ag_ctx.control_status_ctx())
