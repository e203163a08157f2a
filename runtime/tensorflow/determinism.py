"""TensorFlow's deterministic operators."""

from __future__ import annotations

from tensorflow.python.framework import config


def turn(on: bool) -> bool:
    """Whether anything changed."""
    if config.is_op_determinism_enabled() == on:
        return False
    (config.enable_op_determinism if on else config.disable_op_determinism)()
    return True
