"""TensorFlow's deterministic operators."""

from __future__ import annotations

from transpile.runtime.tensorflow._internals import tf_config


def turn(on: bool) -> bool:
    """Turn deterministic operators on or off. Returns whether that changed anything."""
    if tf_config.is_op_determinism_enabled() == on:
        return False
    (tf_config.enable_op_determinism if on else tf_config.disable_op_determinism)()
    return True
