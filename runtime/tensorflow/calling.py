"""Call a traced function with only as much of TensorFlow's graph optimiser as it repays."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.objects.functions import is_library
from transpile.runtime.tensorflow._internals import (
    TUNING,
    FunctionCallOptions,
    custom_gradient,
    eager_context,
    find,
)

_LARGE = 1000
"""From this many operators on, the optimiser's second pass takes long and finds next to nothing."""
_FREE = frozenset(("Placeholder", "Const", "Identity", "NoOp"))


def runner(concrete: Any, taped: bool) -> Callable[..., Any]:
    """Return `concrete._call_flat`, with the optimiser's settings for it and its backward pass."""
    if not find.has(TUNING):
        return concrete._call_flat
    graph, config = concrete.graph, _config()
    rewrites = config.graph_options.rewrite_options
    if is_mostly_calls(graph):
        # It infers shapes through every call of a function anew: half of a first call.
        rewrites.disable_meta_optimizer = True
    elif taped and _holds_loop(graph):
        # It regroups a loop's chain of broadcast additions, and the gradient is then wrong.
        rewrites.arithmetic_optimization = rewrites.OFF
    elif len(graph.get_operations()) >= _LARGE:
        rewrites.meta_optimizer_iterations = rewrites.ONE
    else:
        return concrete._call_flat
    options = FunctionCallOptions(config_proto=config)

    def run(function: Any, *args: Any) -> Any:
        with _using(options):
            return type(function)._call_flat(function, *args)

    def forward(*args: Any) -> Any:
        outputs = run(concrete, *args)
        for one in concrete._first_order_tape_functions.values():
            vars(one._backward).setdefault("_call_flat", functools.partial(run, one._backward))
        return outputs

    return forward


def unoptimised() -> contextlib.AbstractContextManager[None]:
    """Return a context in which the calls that are traced leave their function as it is."""
    if not find.has(TUNING):
        return contextlib.nullcontext()
    config = _config()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return _using(FunctionCallOptions(config_proto=config))


def without_custom_gradients() -> contextlib.AbstractContextManager[None]:
    """Return a context in which this thread's traces keep only the forward part of each.

    Setting one up takes several times as long as tracing an activation such as `silu` does.
    """
    if not find.has(TUNING):
        return contextlib.nullcontext()
    usual, thread = custom_gradient._graph_mode_decorator, threading.get_ident()

    def decorate(function: Any, args: Any, kwargs: Any) -> Any:
        ours = threading.get_ident() == thread and is_library(function)
        if not ours or kwargs or not all(isinstance(one, tf.Tensor | float) for one in args):
            return usual(function, args, kwargs)
        return function(*map(tf.convert_to_tensor, args))[0]

    return build_context.patched((custom_gradient, "_graph_mode_decorator", decorate))


def _config() -> Any:
    config = eager_context.context().config
    config.allow_soft_placement = True
    return config


@contextlib.contextmanager
def _using(options: Any) -> Iterator[None]:
    state = eager_context.context()
    usual, state.function_call_options = state.function_call_options, options
    try:
        yield
    finally:
        state.function_call_options = usual


def is_mostly_calls(graph: Any) -> bool:
    """Whether nearly all of a graph's work is in functions that are optimised by themselves."""
    own = called = 0
    for op in graph.get_operations():
        function = graph._get_function(op.get_attr("f").name) if "Partitioned" in op.type else None
        if function is not None and "_noinline" in function.cached_definition.attr:
            called += len(function.cached_definition.node_def)
        else:
            own += op.type not in _FREE
    return called > 8 * own


def _holds_loop(graph: Any) -> bool:
    inner = (one.cached_definition.node_def for one in graph._functions.values())
    kinds = {op.type for op in graph.get_operations()} | {n.op for some in inner for n in some}
    return not kinds.isdisjoint(("While", "StatelessWhile"))
