"""Give Keras' batch norm, outside training, TensorFlow's fused operator in place of fifteen.

Those are half of all the operators in a convolutional model's forward pass, and a trace takes about
as long for any one.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context

_LEAST_EPSILON = 1.001e-5
"""cuDNN raises a smaller one to this."""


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
