"""Trace a function over a flat list of tensors. Python values in its result stay outside."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from transpile.runtime import signature
from transpile.runtime.backends import Input

OURS = "traced_by_transpile"
"""An attribute of each graph that is traced here."""


class Trace:
    def __init__(
        self,
        body: Callable[..., Any],
        call: Any,
        inputs: Sequence[Any],
        open_shapes: Mapping[int, Any] | None = None,
        **options: Any,
    ) -> None:
        """`call` is `(args, kwargs)`, in which each `Input` stands for one of the inputs.

        An input that is a variable is captured, and the others are the function's arguments.
        """
        self.passed = [k for k, value in enumerate(inputs) if isinstance(value, tf.Tensor)]
        self.template: Any = None
        held = {"body": body, "call": call, "inputs": inputs}  # until the trace is made

        def flat(*tensors: Any) -> list[Any]:
            setattr(tf.compat.v1.get_default_graph(), OURS, True)
            given = dict(enumerate(held["inputs"])) | dict(zip(self.passed, tensors))
            outputs: list[Any] = []

            def fill(leaf: Any) -> Any:
                return given[leaf.position] if type(leaf) is Input else leaf

            def slot(leaf: Any) -> Any:
                if not tf.is_tensor(leaf) or isinstance(leaf, tf.Variable):
                    return leaf
                outputs.append(leaf)
                return Input(len(outputs) - 1)

            args, kwargs = signature.rebuild(held["call"], fill)
            self.template = signature.rebuild(held["body"](*args, **kwargs), slot)
            return outputs

        flat.__name__ = body.__name__
        shapes = open_shapes or {}
        specs = [
            tf.TensorSpec(shapes.get(k, inputs[k].shape), inputs[k].dtype) for k in self.passed
        ]
        self.concrete = tf.function(flat, autograph=False, **options).get_concrete_function(*specs)
        held.clear()

    @classmethod
    def of_call(cls, body: Callable[..., Any], args: Any, kwargs: Any, inlined: bool) -> Trace:
        """For a call inside a graph. Unless it is `inlined`, it is also optimised only once."""
        tensors: list[Any] = []
        signature.flatten((args, kwargs), tensors, arrays=False)
        positions = itertools.count()
        call = signature.rebuild(
            (args, kwargs), lambda x: Input(next(positions)) if isinstance(x, tf.Tensor) else x
        )
        attributes = {} if inlined else {"_noinline": True}
        return cls(body, call, tensors, experimental_attributes=attributes)

    def result(self, outputs: Sequence[Any]) -> Any:
        return filled(self.template, outputs)


def filled(template: Any, outputs: Sequence[Any]) -> Any:
    """A function's result, from its graph's outputs."""
    if type(template) is Input:
        return outputs[0]

    def fill(leaf: Any) -> Any:
        if type(leaf) is Input:
            return outputs[leaf.position]
        return leaf.copy() if type(leaf) is np.ndarray else leaf

    return signature.rebuild(template, fill)


def is_mostly_calls(graph: Any) -> bool:
    """Whether nearly all of a graph's work is in functions that are optimised by themselves."""
    own = called = 0
    for op in graph.get_operations():
        function = graph._get_function(op.get_attr("f").name) if "Partitioned" in op.type else None
        if function is not None and "_noinline" in function.cached_definition.attr:
            called += len(function.cached_definition.node_def)
        else:
            own += op.type not in ("Placeholder", "Const", "Identity", "NoOp")
    return called > 8 * own


def _holds_loop(graph: Any) -> bool:
    inner = (one.cached_definition.node_def for one in graph._functions.values())
    kinds = {op.type for op in graph.get_operations()} | {n.op for some in inner for n in some}
    return not kinds.isdisjoint(("While", "StatelessWhile"))


def under_a_tape(concrete: Any) -> Callable[..., Any]:
    """`concrete._call_flat`, with less of TensorFlow's optimiser for it and its backward pass."""
    config = context.context().config
    config.allow_soft_placement = True
    rewrites = config.graph_options.rewrite_options
    if is_mostly_calls(concrete.graph):
        # It infers shapes through every call of a function anew: half of a first call.
        rewrites.disable_meta_optimizer = True
    elif _holds_loop(concrete.graph):
        # It regroups a loop's chain of broadcast additions, and the gradient is then wrong.
        rewrites.arithmetic_optimization = rewrites.OFF
    else:
        return concrete._call_flat
    options = context.FunctionCallOptions(config_proto=config)

    def run(function: Any, *args: Any) -> Any:
        state = context.context()
        usual, state.function_call_options = state.function_call_options, options
        try:
            return type(function)._call_flat(function, *args)
        finally:
            state.function_call_options = usual

    def forward(*args: Any) -> Any:
        outputs = run(concrete, *args)
        for taped in concrete._first_order_tape_functions.values():
            vars(taped._backward).setdefault("_call_flat", functools.partial(run, taped._backward))
        return outputs

    return forward
