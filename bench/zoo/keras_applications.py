"""Every Keras application, with random weights and without its head, on a small image."""

import keras
import numpy as np
import tensorflow as tf

from bench.workloads import Arguments, Function

FRAMEWORK = "tensorflow"


def names() -> list[str]:
    return [name for name in dir(keras.applications) if name[0].isupper()]


def case(name: str) -> tuple[Function, Arguments]:
    shape = (75, 75, 3) if name.startswith(("Inception", "Xception")) else (32, 32, 3)
    model = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=shape)

    def predict(x: tf.Tensor) -> tf.Tensor:
        return model(x, training=False)

    return predict, (tf.constant(np.random.default_rng(0).random((1, *shape), np.float32)),)
