"""Trace a function over a flat list of tensors. Python values in its result stay outside."""

from __future__ import annotations

import gc
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.backends import Context, GraphSpec, Input
from transpile.runtime.errors import EffectSeen
from transpile.runtime.objects import signature
from transpile.runtime.objects.functions import closed_over
from transpile.runtime.tensorflow import trace_limits
from transpile.runtime.tensorflow.layers import has_mask, layer
from transpile.runtime.tensorflow.losses import Losses

OURS = "traced_by_transpile"
"""An attribute of each graph that is traced here."""
_MOST_SEARCHED = 10_000


class Ports:
    """How a call's inputs become a graph's arguments, and its outputs the call's result.

    A variable among the inputs is captured, and the others are arguments. The graph also takes the
    Keras masks of its inputs. It returns those of its results, and then the losses that it adds.
    """

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.passed = [k for k, one in enumerate(inputs) if _is_passed(one)]
        self.masked = [k for k in self.passed if has_mask(inputs[k])]
        self.is_plain = not self.masked and all(isinstance(one, tf.Tensor) for one in inputs)
        """Whether the graph's arguments are just the inputs."""
        self.template: Any = None
        self.masks: dict[int, int] = {}
        """The output that holds the mask of each output that has one."""
        self.losses = Losses()

    def arguments(self, inputs: Sequence[Any]) -> list[Any]:
        """The flat tensors that the graph is called with."""
        if self.is_plain:
            return list(inputs)
        given = [*(inputs[k] for k in self.passed), *(inputs[k]._keras_mask for k in self.masked)]
        return tf.nest.flatten(given, expand_composites=True)

    def result(self, outputs: Sequence[Any], layers: Sequence[Any] = ()) -> Any:
        for position, mask in self.masks.items():
            outputs[position]._keras_mask = outputs[mask]
        if layers:
            self.losses.replay(layers, outputs)
        return _filled(self.template, outputs)


class Trace(Ports):
    def __init__(self, spec: GraphSpec, **options: Any) -> None:
        """Trace the spec's body."""
        super().__init__(inputs := spec.inputs)
        held = [spec]  # until the trace is made

        def flat(*tensors: Any) -> list[Any]:
            setattr(tf.compat.v1.get_default_graph(), OURS, True)
            with tf.variable_creator_scope(trace_limits.refuse_variable):
                return self._outputs(held[0], tensors)

        flat.__name__ = spec.body.__name__
        specs = [_spec(inputs[k], spec.dynamic_shapes.get(k)) for k in self.passed]
        for k in self.masked:
            mask, shape = inputs[k]._keras_mask, spec.dynamic_shapes.get(k)
            specs.append(_spec(mask, shape and shape[: len(mask.shape)]))
        self.concrete = tf.function(flat, autograph=False, **options).get_concrete_function(*specs)
        held.clear()

    def _outputs(self, spec: GraphSpec, tensors: Sequence[Any]) -> list[Any]:
        given = dict(enumerate(spec.inputs)) | dict(zip(self.passed, tensors))
        for position, mask in zip(self.masked, tensors[len(self.passed) :]):
            given[position]._keras_mask = mask
        given |= {position: given[first] for position, first in enumerate(spec.twins)}
        outputs: list[Any] = []

        def fill(leaf: Any) -> Any:
            return given[leaf.position] if type(leaf) is Input else leaf

        def slot(leaf: Any) -> Any:
            if not _is_passed(leaf):
                return _outside_the_graph(leaf)
            outputs.append(leaf)
            position = len(outputs) - 1
            if has_mask(leaf):
                self.masks[position] = len(outputs)
                outputs.append(leaf._keras_mask)
            return Input(position)

        args, kwargs = signature.rebuild((spec.args, spec.kwargs), fill)
        before = _contents((args, kwargs))
        with self.losses.recorded(spec.layers, outputs):
            self.template = signature.rebuild(spec.body(*args, **kwargs), slot)
        if _contents((args, kwargs)) != before:
            raise EffectSeen("it changes a list or a dict that it is given")
        return outputs

    @classmethod
    def of_call(
        cls, body: Callable[..., Any], args: Any, kwargs: Any, layers: Sequence[Any], inlined: bool
    ) -> Trace:
        """Trace a call that is made inside a graph.

        Unless it is `inlined`, it is also optimised only once.
        """
        tensors: list[Any] = []
        signature.flatten((args, kwargs), tensors, arrays=False)
        positions = itertools.count()
        args, kwargs = signature.rebuild(
            (args, kwargs), lambda x: Input(next(positions)) if _is_passed(x) else x
        )
        spec = GraphSpec(body, args, kwargs, tensors, Context(), layers=layers)
        return cls(spec, experimental_attributes={} if inlined else {"_noinline": True})


def _is_passed(value: Any) -> bool:
    return signature.kind_of(value) in (signature.TENSOR, signature.COMPOSITE)


def _spec(value: Any, shape: Any) -> Any:
    if not isinstance(value, tf.Tensor):
        return value._type_spec
    return tf.TensorSpec(value.shape if shape is None else shape, value.dtype)


def _contents(value: Any) -> Any:
    tensors: list[Any] = []
    return signature.flatten(value, tensors), [*map(id, tensors)]


def _outside_the_graph(value: Any) -> Any:
    """Return a result that isn't a tensor, or raise if it holds one.

    Every call gets this very object.
    """
    pending, seen = [value], set[int]()
    while pending and len(seen) < _MOST_SEARCHED:
        one = pending.pop()
        if id(one) in seen or isinstance(one, type | types.ModuleType | tf.Graph | tf.Variable):
            continue
        seen.add(id(one))
        if tf.is_symbolic_tensor(one) or signature.kind_of(one) == signature.ITERATOR:
            raise build_context.ConditionFailed(
                f"it returns a `{type(value).__name__}`, which would still refer to the graph"
            )
        if isinstance(one, types.FunctionType):
            pending += closed_over(one)
        elif not layer(one):
            pending += gc.get_referents(one)
    return value


def _filled(template: Any, outputs: Sequence[Any]) -> Any:
    """A function's result, from its graph's outputs."""
    if type(template) is Input:
        return outputs[0]

    def fill(leaf: Any) -> Any:
        if type(leaf) is Input:
            return outputs[leaf.position]
        return leaf.copy() if type(leaf) is np.ndarray else leaf

    return signature.rebuild(template, fill)
