"""Keras' batch norm, which is most of the operators in a convolutional model.

A trace takes about as long for any operator. Outside training, one fused operator takes the place
of fifteen. In training that one would round in another way, which small batches magnify. So there
Keras' own code is traced once for each rank, and every layer calls that function.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Hashable, Iterator
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.backends import Observed
from transpile.runtime.tensorflow import per_weight

_LEAST_EPSILON = 1.001e-5
"""cuDNN raises a smaller one to this."""
FEWEST_WEIGHTS = 24
"""A graph with fewer has too few layers to repay a function."""
_WEIGHTS = ("gamma", "beta", "moving_mean", "moving_variance")


def fused() -> contextlib.AbstractContextManager[None]:
    """Fuse in this thread's traces, until the block ends. The statistics then get no gradient."""
    module: Any = sys.modules.get("keras.src.backend.tensorflow.nn")
    if module is None:
        return contextlib.nullcontext()
    usual, thread = module.batch_normalization, threading.get_ident()

    def normalise(
        x: Any,
        mean: Any,
        variance: Any,
        axis: int,
        offset: Any = None,
        scale: Any = None,
        epsilon: Any = 1e-3,
    ) -> Any:
        fits = threading.get_ident() == thread and _fits(x, axis, epsilon)
        if not (fits and all(_is_weight(one, x) for one in (mean, variance, offset, scale))):
            return usual(x, mean, variance, axis, offset, scale, epsilon)
        weights = {"scale": scale, "offset": offset, "mean": mean, "variance": variance}
        return tf.raw_ops.FusedBatchNormV3(x=x, **weights, epsilon=epsilon, is_training=False).y

    return build_context.patched((module, "batch_normalization", normalise))


def _fits(x: Any, axis: Any, epsilon: Any) -> bool:
    """Whether it is a batch of float32 images, with their channels last."""
    if not (tf.is_symbolic_tensor(x) and x.dtype == tf.float32 and x.shape.rank == 4):
        return False
    return axis in (-1, 3) and type(epsilon) is float and epsilon >= _LEAST_EPSILON


def _is_weight(vector: Any, x: Any) -> bool:
    read = tf.is_symbolic_tensor(vector) and vector.op.type == "ReadVariableOp"
    return read and vector.dtype == x.dtype and vector.shape.as_list() == [x.shape[3]]


@contextlib.contextmanager
def shared(observed: Observed) -> Iterator[None]:
    """Share the layers that train in this thread's traces, until the block ends."""
    cls: Any = getattr(getattr(sys.modules.get("keras"), "layers", None), "BatchNormalization", 0)
    layers, thread = _Shared(cls and cls.call), threading.get_ident()

    def call(layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        ours = threading.get_ident() == thread and type(layer) is cls and mask is None
        result = layers.train(layer, inputs) if ours and training is True else None
        return layers.usual(layer, inputs, training, mask) if result is None else result

    with build_context.patched(*[(cls, "call", call)] * bool(cls)):
        yield
    if layers.count:
        observed.calls = True
        observed.notes.append(f"calls of batch norm that share their code: {layers.count}")


class _Shared:
    """The functions of one graph. `usual` is Keras' own `call`."""

    def __init__(self, usual: Any) -> None:
        self.usual, self.count = usual, 0
        self._functions: dict[Hashable, Any] = {}

    def train(self, layer: Any, x: Any) -> Any:
        """Return the layer's result from a shared function, or None if it can't have one."""
        numbers = layer.momentum, layer.epsilon
        special = layer.synchronized or getattr(layer, "renorm", False) or not layer.trainable
        if special or {*map(type, numbers)} != {float} or tf.distribute.has_strategy():
            return None
        if not (tf.is_symbolic_tensor(x) and x.shape.rank):
            return None
        names = [name for name in _WEIGHTS if getattr(layer, name, None) is not None]
        row = x, *(getattr(layer, name) for name in names)
        last = layer.axis in (-1, x.shape.rank - 1)  # for any other, Keras reads a size
        axis = -1 if last else layer.axis

        def traced(x: Any, *weights: Any) -> Any:
            twin = object.__new__(type(layer))
            vars(twin).update(vars(layer), axis=axis, **dict(zip(names, weights)))
            return self.usual(twin, x, True)

        if (kinds := per_weight.key_of(row, sized=not last)) is None:
            return None
        key = kinds, axis, numbers, layer.compute_dtype, *names
        if key not in self._functions:
            self._functions[key] = per_weight.trace(traced, row, sized=not last)
        if not per_weight.serves(self._functions[key], row):
            return None
        self.count += 1
        result = per_weight.call(self._functions[key], row)
        result.set_shape(x.shape)
        return result
