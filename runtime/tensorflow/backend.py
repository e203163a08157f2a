"""TensorFlow, as the call boundary sees it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import values_util
from tensorflow.python.eager import record

from transpile.runtime import building
from transpile.runtime.backends import Context, Recipe
from transpile.runtime.errors import BuildError
from transpile.runtime.replicas import Inline
from transpile.runtime.tensorflow.layers import (
    anatomy,
    has_mask,
    layer,
    sublayers,
    training,
    weight_key,
)
from transpile.runtime.tensorflow.reuse import stand_in, stand_ins
from transpile.runtime.tensorflow.tracing import Trace, is_mostly_calls, without_grappler

__all__ = ["anatomy", "layer", "stand_in", "stand_ins", "sublayers", "weight_key"]

NAME = "tensorflow"
FORWARD = "call"

_EAGER = Context()
_WAITED = "`merge_call` called while defining a new graph"
"""How TensorFlow refuses a replica that would wait for the others. It does so before waiting."""
_WIDEST = 256
"""The first eager run of an operator takes time in proportion to its inputs and outputs."""


def classify(cls: type) -> str | None:
    if issubclass(cls, tf.Tensor):
        return "tensor"
    if issubclass(cls, tf.Variable) or (
        cls.__name__ == "Variable" and hasattr(cls, "__tf_tensor__")
    ):
        return "variable"
    return "dtype" if issubclass(cls, tf.DType) else None


def signature(tensor: Any) -> Hashable:
    return tensor._shape_tuple(), tensor.dtype._type_enum, hasattr(tensor, "_keras_mask")


def obstacle(tensor: Any) -> str | None:
    masked = has_mask(tensor)
    return "an argument carries a Keras mask, which a graph's input would lose" if masked else None


def describe(tensor: Any) -> tuple[tuple[int | None, ...] | None, str]:
    shape = tf.TensorShape(tensor.shape)
    return None if shape.rank is None else tuple(shape), tf.as_dtype(tensor.dtype).name


def dtype_name(dtype: Any) -> str:
    return str(dtype.name)


def context() -> Context:
    nested, trains = not tf.executing_eagerly(), training()
    gradient = nested or record.could_possibly_record()
    replica = tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()
    return (
        Context(gradient, nested, trains, replica=replica)
        if gradient or trains or replica
        else _EAGER
    )


def device() -> str:
    return "gpu" if tf.config.list_logical_devices("GPU") else "cpu"


def from_numpy(array: Any) -> Any:
    return tf.constant(array)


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


def storage(weights: Sequence[Any]) -> list[int]:
    return []


def assign(target: Any, value: Any) -> None:
    target.assign(value)


def call_as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """Inside someone else's graph, the function gets the AutoGraph that it would have had."""
    if tf.executing_eagerly():
        return function
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx())


def build(recipe: Recipe) -> Callable[..., Any]:
    try:
        return _Replicas(recipe) if recipe.context.replica else _Graph(recipe)
    except Exception as error:
        if recipe.context.replica and _WAITED in str(error):
            return Inline(recipe, error)
        raise BuildError from error


class _Graph:
    def __init__(self, recipe: Recipe) -> None:
        # A tape outside a compiled loop can't take its gradient.
        self.xla = recipe.xla and not recipe.context.gradient
        call = recipe.args, recipe.kwargs
        self.trace = Trace(recipe.body, call, recipe.inputs, jit_compile=self.xla or None)
        self.concrete = self.trace.concrete
        self.all_passed = len(self.trace.passed) == len(recipe.inputs)
        self.ran = False
        taped = recipe.context.gradient and not recipe.context.nested
        self.run = self.concrete._call_flat
        if taped and is_mostly_calls(self.concrete.graph):
            self.run = without_grappler(self.concrete)

    def __call__(self, *inputs: Any) -> Any:
        tensors = list(inputs) if self.all_passed else [inputs[k] for k in self.trace.passed]
        try:
            outputs = self.run(tensors, self.concrete.captured_inputs)
        except Exception as error:
            # XLA compiles on the first run, and a tape builds the backward graph just before it.
            if not self.ran and (self.xla or not isinstance(error, tf.errors.OpError)):
                raise BuildError from error
            raise
        self.ran = True
        return self.trace.result(outputs)


class _Replicas:
    """A graph for each replica, since it holds that replica's variables and its number."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.mode = dataclasses.replace(recipe, inputs=[]), building.current()
        self.graphs = {_replica(): _Graph(recipe)}

    def __call__(self, *inputs: Any) -> Any:
        replica = _replica()
        if replica not in self.graphs:
            try:
                with building.mode(self.mode):
                    self.graphs[replica] = _Graph(
                        dataclasses.replace(self.recipe, inputs=[*inputs])
                    )
            except Exception as error:
                raise BuildError from error
        return self.graphs[replica](*inputs)


def _replica() -> Hashable:
    return tf.distribute.get_strategy(), values_util.get_current_replica_id_as_int()
