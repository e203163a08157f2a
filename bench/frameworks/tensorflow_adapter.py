"""The `Framework` protocol on TensorFlow."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bench.workloads import Function

VERSION = tf.__version__
_TYPES = {"cpu": "CPU", "gpu": "GPU", "ascend": "NPU"}
_functions: list[Any] = []


def use_device(device: str) -> bool:
    if device == "cpu":
        tf.config.set_visible_devices([], "GPU")
    return bool(tf.config.list_physical_devices(_TYPES[device]))


def seed() -> None:
    keras.utils.set_random_seed(0)


def _trivial(x: tf.Tensor) -> tf.Tensor:
    return x * x + x


def warm_up(gradient: bool) -> None:
    x = tf.constant([1.0])
    for function in (_trivial, jit(_trivial), jit(_trivial, jit_compile=True)):
        function(x).numpy()
        if gradient:
            gradients(function, [x])[0].numpy()


def jit(function: Function, **options: Any) -> Function:
    _functions.append(tf.function(function, **options))
    return _functions[-1]


def compiles() -> int:
    return sum(function.experimental_get_tracing_count() for function in _functions)


def is_tensor(value: Any) -> bool:
    return tf.is_tensor(value)


def is_float(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_floating


def to_numpy(tensor: tf.Tensor) -> np.ndarray:
    return tensor.numpy()


def total(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.reduce_sum(tf.concat([tf.cast(tf.reshape(t, [-1]), tf.float32) for t in tensors], 0))


def weights(values: Sequence[Any]) -> list[Any]:
    layers = [one for one in values if isinstance(one, keras.layers.Layer)]
    return [one for layer in layers for one in layer.trainable_variables]


def gradients(loss: Function, tensors: Sequence[Any], weights: Sequence[Any] = ()) -> list[Any]:
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        value = loss(*tensors)
    found = tape.gradient(value, [*tensors, *weights], unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in found]
