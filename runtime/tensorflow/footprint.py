"""Measure the memory of an iteration of unknown shapes, as TensorFlow traces it."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.forms import plain
from transpile.runtime.tensorflow.values import is_tensor

Step = Callable[..., Any]

_VIEWS = frozenset(("Identity", "Reshape", "ExpandDims", "Squeeze", "StopGradient"))


def within(
    function: Step,
    rounds: int,
    memory: int,
    relative: bool = False,
    reduced: bool = False,
    outputs: int = 1,
) -> Step:
    """Wrap `function` so that it gives up if a batch of `rounds` calls would need over `memory`
    bytes.

    Their inputs don't count, nor do their results unless those are only `reduced`. With `relative`,
    the batch may also take as much as what doesn't count. It also gives up unless each of the
    `outputs` is a tensor.
    """

    def measured(*items: Any) -> Any:
        graph = tf.compat.v1.get_default_graph()
        start = len(graph.get_operations())
        result = function(*items)
        if not all(map(is_tensor, plain.parts(result, outputs))):
            raise build_context.ConditionFailed(plain.NO_TENSOR)
        results = 0 if reduced else sum(map(_size, tf.nest.flatten(result)))
        need = rounds * (_peak(graph.get_operations()[start:], items) - results)
        if need > max(memory, relative * rounds * (sum(map(_size, items)) + results)):
            build_context.give_up(f"all iterations at once would take about {need:,} bytes")
        return result

    vars(measured)["unmeasured"] = function
    return measured


def _size(tensor: Any) -> int:
    if not isinstance(tensor, tf.Tensor) or tensor.dtype in (tf.resource, tf.variant, tf.string):
        return 0
    return int((tensor.shape.num_elements() or 0) * tensor.dtype.size)


def _peak(operations: Sequence[Any], items: Sequence[Any]) -> int:
    """The most that is held at once of what depends on the items, if all run in order."""
    homes = {id(item): id(item) for item in items}  # the tensor whose memory each one uses
    readers: collections.Counter[int] = collections.Counter()
    steps = []
    for operation in operations:
        read = [homes[id(one)] for one in operation.inputs if id(one) in homes]
        if read and operation.type in _VIEWS:
            homes[id(operation.outputs[0])] = read[0]
        elif read:
            homes |= {id(one): id(one) for one in operation.outputs}
            readers.update(read)
            steps.append((read, operation.outputs))
    peak, held = 0, dict[int, int]()
    for read, outputs in steps:
        held |= {id(one): _size(one) for one in outputs}
        peak = max(peak, sum(held.values()))
        readers.subtract(read)
        for spent in (one for one in read if not readers[one]):
            held.pop(spent, None)
    return peak
