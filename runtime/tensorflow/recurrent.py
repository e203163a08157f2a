"""Roll the loop of a Keras RNN that has `unroll=True`, whose trace would grow with the sequence."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.backends import Observed

_SHORT = 16
"""A shorter sequence is traced as soon, and runs faster unrolled."""


@contextlib.contextmanager
def rolled(observed: Observed) -> Iterator[None]:
    """Have this thread's traces roll each long sequence, until the block ends."""
    keras: Any = sys.modules.get("keras")
    if keras is None:
        yield
        return
    usual, thread = keras.layers.RNN.call, threading.get_ident()

    def call(layer: Any, sequences: Any, *args: Any, **kwargs: Any) -> Any:
        steps = sequences.shape[1] if isinstance(sequences, tf.Tensor) else None
        if not layer.unroll or (steps or 0) < _SHORT or threading.get_ident() != thread:
            return usual(layer, sequences, *args, **kwargs)
        observed.notes.append(f"the {steps} steps of `{layer.name}` are a rolled loop")
        with build_context.undone_by(lambda: vars(layer).update(unroll=True)):
            vars(layer)["unroll"] = False
            return usual(layer, sequences, *args, **kwargs)

    with build_context.patched((keras.layers.RNN, "call", call)):
        yield
