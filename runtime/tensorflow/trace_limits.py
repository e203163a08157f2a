"""Keep a trace from doing what can't be taken back: making variables, logging, or never ending."""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.errors import EffectSeen
from transpile.runtime.tensorflow._internals import OwnedIterator

_MOST_BATCHES = 256


def refuse_variable(_create: Callable[..., Any], **_: Any) -> Any:
    """Refuse to create a variable in a trace. An eager first call is to make the weights."""
    raise EffectSeen("it creates a weight", first_use=True)


@contextlib.contextmanager
def logs_held() -> Iterator[None]:
    """Hold what TensorFlow logs in this thread, and show it only if the block succeeds."""
    logger, thread, held = tf.get_logger(), threading.get_ident(), list[logging.LogRecord]()

    def lets_through(record: logging.LogRecord) -> bool:
        held.extend([record] * (record.thread == thread))
        return record.thread != thread

    with build_context.undone_by(lambda: logger.removeFilter(lets_through)):
        logger.addFilter(lets_through)
        yield
    for record in held:
        logger.handle(record)


@contextlib.contextmanager
def finite_datasets() -> Iterator[None]:
    """Raise on a Python loop over a dataset, whose iterator never ends in a graph."""
    usual, thread, count = OwnedIterator.__next__, threading.get_ident(), itertools.count()

    def counted(iterator: Any) -> Any:
        if threading.get_ident() == thread and next(count) > _MOST_BATCHES:
            raise tf.errors.OperatorNotAllowedInGraphError("a Python loop walks a dataset")
        return usual(iterator)

    with build_context.patched((OwnedIterator, "__next__", counted)):
        yield


@contextlib.contextmanager
def scope_restored() -> Iterator[None]:
    """Restore the setting that a failed trace of `tf.map_fn` leaves, which breaks
    `tf.recompute_grad`.
    """
    scope = tf.compat.v1.get_variable_scope()
    with build_context.patched((scope, "_caching_device", scope.caching_device)):
        yield
