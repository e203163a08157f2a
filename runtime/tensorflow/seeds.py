"""Keep the random operators of seeded graphs independent, as they are in eager code.

TensorFlow numbers a graph's random operators from zero in each function and loop body, so under a
global seed two loops, or two traces, draw the same numbers. So do two operators with one `seed=`.
Here each operator claims a stream that no other has had since the last `tf.random.set_seed`.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable
from typing import Any

from transpile.runtime.tensorflow._internals import eager_context, graph_to_seed_dict

_STRIDE = 1 << 32
"""TensorFlow's own seeds are below this."""

_claims: weakref.WeakKeyDictionary[Any, set[Hashable]] = weakref.WeakKeyDictionary()
"""The streams in use, by the generator that each `set_seed` makes anew."""


def _period() -> Any:
    return getattr(eager_context.context(), "_rng", None) or eager_context.context()


class Seeds:
    """The streams of one graph."""

    def __init__(self) -> None:
        self.draws = False
        self.streams: set[Hashable] = set()
        self._seed, self._period = eager_context.global_seed(), _period()
        self._numbered: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def assign(self, graph: Any, op_type: str, attrs: dict[str, Any]) -> None:
        """Give a random operator that is about to be created a stream of its own."""
        self.draws, first, second = True, attrs["seed"].i, attrs["seed2"].i
        if not (first or second):
            return
        count = graph_to_seed_dict.get(graph, 0)
        automatic, self._numbered[graph] = count != self._numbered.get(graph, 0), count
        # Eager code has a kernel for each type of operator, so a program can shuffle features
        # and labels alike by giving both one `seed=`.
        kernel = None if automatic else (op_type, *sorted((k, v.type) for k, v in attrs.items()))
        taken = _claims.setdefault(self._period, set())
        turn = next(k for k in itertools.count() if (kernel, first, second, k) not in taken)
        self.streams.add(stream := (kernel, first, second, turn))
        taken.add(stream)
        attrs["seed2"].i = second + turn * _STRIDE

    def holds(self) -> bool:
        """Whether the graph may still run. `set_seed` has by itself restarted its kernels."""
        if (period := _period()) is self._period:
            return True
        taken = _claims.setdefault(period, set())
        if eager_context.global_seed() != self._seed or not taken.isdisjoint(self.streams):
            return False
        taken |= self.streams
        self._period = period
        return True


def has_seeded_random_op(graph: Any) -> bool:
    """Whether each call of a function would be a copy that draws the same numbers."""
    bodies = [graph, *(one.graph for one in graph._functions.values() if one.graph is not None)]
    return any(
        "seed2" in op.node_def.attr and (op.get_attr("seed") or op.get_attr("seed2"))
        for body in bodies
        for op in body.get_operations()
        if op.op_def.is_stateful
    )
