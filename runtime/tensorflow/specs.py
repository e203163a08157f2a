"""Arguments and the `tf.TypeSpec`s that describe them."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from transpile.runtime.tensorflow._internals import nest


def convert(specs: Any, value: Any, what: str) -> Any:
    """The value as a `tf.function` with these specs takes it. Raises `TypeError` if it can't."""

    def one(spec: Any, given: Any) -> Any:
        if isinstance(spec, tf.TensorSpec) and not isinstance(given, tf.Tensor):
            given = tf.convert_to_tensor(given, dtype_hint=spec.dtype)
        if not spec.is_compatible_with(given):
            raise ValueError(f"it is {tf.type_spec_from_value(given)}")
        return given

    try:
        if isinstance(specs, tf.TypeSpec):
            return one(specs, value)
        return nest.map_structure_up_to(specs, one, specs, value, check_types=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} doesn't fit its `input_signature`, {specs}: {error}") from None


def of(value: Any) -> Any:
    """The value, with a spec in place of each tensor."""

    def spec(leaf: Any) -> Any:
        composite = isinstance(leaf, tf.__internal__.CompositeTensor)
        tensor = isinstance(leaf, tf.Tensor) or (composite and not isinstance(leaf, tf.Variable))
        return tf.type_spec_from_value(leaf) if tensor else leaf

    return tf.nest.map_structure(spec, value)
