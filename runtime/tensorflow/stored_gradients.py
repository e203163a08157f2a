"""Keep the forward and backward functions of a graph that a tape records, and record them again.

Those functions serve one tape that is used once. Anything more needs the graph itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from transpile.runtime.disk.code import Uncacheable
from transpile.runtime.errors import TranspileError
from transpile.runtime.tensorflow._internals import pywrap_tfe, record

_FIRST_ORDER = 1
"""What TensorFlow answers when one tape that isn't persistent is watching."""
_PARTS = {"none": 0, "dense": 1, "sparse": 3}


def describe(concrete: Any, captured: Callable[[Any], Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the names of a graph's forward and backward functions, and how they fit together.

    `captured` describes a tensor from outside the graph.
    """
    made = [*concrete._first_order_tape_functions.values()]
    if len(made) != 1 or made[0]._num_forwardprop_outputs:
        raise Uncacheable("no tape watches it, or several do, or a persistent one")
    backward, results = made[0]._backward, concrete.graph.outputs[: made[0]._num_inference_outputs]
    if any(one.dtype in (tf.resource, tf.variant) or one.dtype.is_complex for one in results):
        raise Uncacheable("it returns a handle or a complex tensor under a tape")
    positions = {id(one): k for k, one in enumerate(made[0]._forward_graph.outputs)}
    kinds = [
        "none" if one is None else "dense" if isinstance(one, tf.Tensor) else "sparse"
        for one in backward.structured_outputs
    ]
    floating = [k for k, one in enumerate(results) if one.dtype.is_floating]
    fits = len(floating) + len(backward.captured_inputs) == len(backward.inputs)
    if not fits or sum(map(_PARTS.__getitem__, kinds)) != len(backward.outputs):
        raise Uncacheable("its gradient has an unusual form")
    saved = [
        positions[id(one)] if id(one) in positions else captured(one)
        for one in backward.captured_inputs
    ]
    names = [
        one.cached_definition.signature.name
        for one in (made[0]._forward, backward._inference_function)
    ]
    return names, {"results": len(results), "floating": floating, "saved": saved, "kinds": kinds}


def suffice(inputs: Sequence[Any]) -> bool:
    """Whether the stored functions can give all the derivatives that may be asked of a call."""
    _, tangents = pywrap_tfe.TFE_Py_PackJVPs(inputs)
    order = pywrap_tfe.TFE_Py_TapeSetPossibleGradientTypes(inputs)
    return order <= _FIRST_ORDER and not tangents and not pywrap_tfe.TFE_Py_TapeSetIsStopped()


def recorded(
    inputs: list[Any],
    outputs: Sequence[Any],
    layout: dict[str, Any],
    backward: Callable[[list[Any]], Sequence[Any]],
) -> Sequence[Any]:
    """Put a call of the forward function on the tape, and return the graph's own results.

    In `layout["saved"]`, a number is a position among the `outputs`, and the rest are tensors.
    """
    results = outputs[: layout["results"]]

    def gradients(*given: Any) -> list[Any]:
        slopes = [
            tf.zeros_like(results[k]) if given[k] is None else tf.convert_to_tensor(given[k])
            for k in layout["floating"]
        ]
        saved = [outputs[one] if type(one) is int else one for one in layout["saved"]]
        flat = backward(slopes + saved) if set(layout["kinds"]) - {"none"} else []
        record.record_operation("StoredGradient", flat, slopes + saved, _refuse)
        parts, found = iter(flat), list[Any]()
        for kind in layout["kinds"]:
            own = [next(parts) for _ in range(_PARTS[kind])]
            found.append(tf.IndexedSlices(*own) if own[1:] else own[0] if own else None)
        return found

    record.record_operation("StoredGraph", results, inputs, gradients)
    return results


def _refuse(*_: Any) -> Any:
    raise TranspileError(
        "a gradient from the cache on disk can't be differentiated by a tape that missed the call\n"
        "  help: open both tapes before the call"
    )
