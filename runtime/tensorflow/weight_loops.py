"""A loop that updates weights, whose body the passes have made a function."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.backends import Observed
from transpile.runtime.forms import plain
from transpile.runtime.tensorflow.layers import has_mask
from transpile.runtime.tensorflow.per_weight import NeedsIdentity, for_each

_FEWEST_OPERATORS = 7
"""A call takes about as long to trace as a shorter body does."""

_thread = threading.local()


@contextlib.contextmanager
def shared(observed: Observed) -> Iterator[None]:
    """Share the bodies of the loops that this thread traces, until the block ends."""
    usual = getattr(_thread, "observed", None)
    with build_context.undone_by(lambda: setattr(_thread, "observed", usual)):
        _thread.observed = observed
        yield


def each_weight(
    function: Callable[..., Any], *lists: Any, length: Any = None, collects: bool = False
) -> list[Any]:
    """Run `plain.each_weight`, with one trace of `function` for the weights that are alike.

    If it `collects`, the list that it gives has the function's results.
    """
    if not all(isinstance(one, list | tuple) for one in lists):
        raise build_context.ConditionFailed(plain.NO_LIST)
    observed, rows = getattr(_thread, "observed", None), list[Any]()
    plain.each_weight(lambda *row: rows.append(row), lists, length)
    if observed is None or tf.distribute.has_strategy():
        return [function(*row) for row in rows]

    def traced(*row: Any) -> Any:
        result = function(*row)
        if collects and (not isinstance(result, tf.Tensor) or has_mask(result)):
            raise NeedsIdentity
        return result

    results, count = for_each(rows, traced, function, _FEWEST_OPERATORS, by_shape=collects)
    observed.note_shared("a loop's body", count)
    return results
