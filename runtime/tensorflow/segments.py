"""Cut a functional Keras model into segments, which can then be shared as layers are.

Such a model is one flat graph of layers, in which a residual block is no object of its own. A
segment is the run of nodes between two places where a single tensor is all that is still needed.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from transpile.runtime.objects.functions import closed_over

BOOKKEEPING = frozenset(("nodes", "first", "last", "model", "operation_fn", "call"))
"""The attributes of a segment that say nothing about what it computes."""

_cuts: weakref.WeakKeyDictionary[Any, list[Segment]] = weakref.WeakKeyDictionary()


def _tree() -> Any:
    return sys.modules["keras"].tree


class Segment:
    """Nodes that take one tensor and give one, unless they are the model's first or last."""

    def __init__(self, model: Any, nodes: Sequence[Any], first: Any, last: Any) -> None:
        self.model, self.nodes, self.first, self.last = weakref.ref(model), nodes, first, last
        self.operation_fn: Any = None
        numbers = {id(first): 0}
        for tensor in (one for node in nodes for one in node.outputs):
            numbers[id(tensor)] = len(numbers)

        def numbered(value: Any) -> Any:
            is_tensor = hasattr(value, "_keras_history")
            return f"tensor {numbers.get(id(value), id(value))}" if is_tensor else value

        self.operations = [node.operation for node in nodes]
        given = [(node.arguments.args, node.arguments.kwargs) for node in nodes]
        self.wiring = _tree().map_structure(numbered, given), numbers.get(id(last))

    def layers(self) -> list[Any]:
        return [one for one in self.operations if hasattr(one, "_flatten_layers")]

    def _flatten_layers(self) -> list[Any]:
        return [inner for one in self.layers() for inner in one._flatten_layers()]

    def call(self, x: Any, *context: Any) -> Any:
        """Run the nodes. `context` is what the model hands down to them, such as `training`."""
        tensors = {id(self.first): x}
        self.run(tensors)
        return tensors[id(self.last)]

    def run(self, tensors: dict[int, Any]) -> None:
        for node in self.nodes:
            args, kwargs = node.arguments.fill_in(tensors)
            outputs = self.operation_fn(node.operation)(*args, **kwargs)
            tensors.update(zip(map(id, node.outputs), _tree().flatten(outputs)))


def parts(model: Any) -> list[Any]:
    """Return a functional model's segments of several layers, and the layers outside those."""
    if model not in _cuts:
        _cuts[model] = _cut(model)
    return [part for one in _cuts[model] for part in ([one] if _is_block(one) else one.layers())]


def _is_block(segment: Segment) -> bool:
    return len(segment.nodes) > 1 and segment.first is not None and segment.last is not None


def _cut(model: Any) -> list[Segment]:
    depths = sorted(model._nodes_by_depth, reverse=True)
    nodes = [one for depth in depths for one in model._nodes_by_depth[depth]]
    nodes = [one for one in nodes if one.operation and not one.is_input]
    last_use = {id(one): k for k, node in enumerate(nodes) for one in node.input_tensors}
    last_use |= dict.fromkeys(map(id, model.outputs), len(nodes))
    live, start, found = list(model.inputs), 0, []
    first = live[0] if len(live) == 1 else None
    for position, node in enumerate(nodes):
        live = [one for one in (*live, *node.outputs) if last_use.get(id(one), -1) > position]
        last = live[0] if len(live) == 1 else None
        if last is not None or position == len(nodes) - 1:
            found.append(Segment(model, nodes[start : position + 1], first, last))
            start, first = position + 1, last
    return found


def runner(model: Any) -> Callable[..., Any]:
    """Return what takes the place of the model's `_run_through_graph`, and calls its segments."""
    usual = model._run_through_graph

    def run(inputs: Any, operation_fn: Any = lambda operation: operation, **others: Any) -> Any:
        if others:
            return usual(inputs, operation_fn, **others)
        tensors = dict(zip(map(id, model.inputs), _tree().flatten(inputs)))
        for one in _cuts[model]:
            one.operation_fn = operation_fn
            try:
                if _is_block(one):
                    context = closed_over(operation_fn)
                    tensors[id(one.last)] = one.call(tensors[id(one.first)], *context)
                else:
                    one.run(tensors)
            finally:
                one.operation_fn = None
        outputs = [tensors[id(one)] for one in model.outputs]
        return _tree().pack_sequence_as(model._outputs_struct, outputs)

    return run
