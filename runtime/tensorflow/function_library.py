"""A traced function and those that it calls, as definitions that another process can take in.

The first function of a library is the one to call. If it has a gradient, that is the second.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from transpile.runtime.disk.code import Uncacheable
from transpile.runtime.tensorflow._internals import (
    FunctionDefLibrary,
    MetaGraphDef,
    eager_context,
    tf_optimizer,
)

_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
_LOWER = "_lower_using_switch_merge"
_CONTROL_FLOW = ("If", "While", "Case", "StatelessIf", "StatelessWhile", "StatelessCase")
_numbers = itertools.count()


def of(names: list[str]) -> Any:
    library = FunctionDefLibrary()
    for name in names:
        library.function.append(eager_context.context().get_function_def(name))
        for node in library.function[-1].node_def:
            _check(node)
            names += {one.name: None for one in _callees(node) if one.name not in names}
    return library


def _check(node: Any) -> None:
    if "PyFunc" in node.op:
        raise Uncacheable(f"its graph calls back into Python, through `{node.op}`")
    if "seed2" in node.attr and (node.attr["seed"].i or node.attr["seed2"].i):
        raise Uncacheable(f"`{node.op}` has a seed, which depends on what was traced before it")
    named = "shared_name" in node.attr and node.attr["shared_name"].s
    if named or node.op.startswith("Collective"):
        raise Uncacheable(f"`{node.op}` shares state by a name that another process may not have")


def _callees(node: Any) -> Iterator[Any]:
    for value in node.attr.values():
        yield from [value.func] if value.HasField("func") else value.list.func


def config(optimise: bool, taped: bool) -> bytes:
    chosen = eager_context.context().config
    chosen.allow_soft_placement = True
    if taped:  # it regroups a loop's chain of broadcast additions, and the gradient is then wrong
        rewrites = chosen.graph_options.rewrite_options
        rewrites.arithmetic_optimization = rewrites.OFF
    if not optimise:
        chosen.graph_options.rewrite_options.disable_meta_optimizer = True
    return chosen.SerializeToString()


class Added:
    """A library that this process has, under new names, for as long as this object lives."""

    def __init__(self, library: Any, config: bytes) -> None:
        suffix, eager, names = f"_stored_{next(_numbers)}", eager_context.context(), list[str]()
        weakref.finalize(self, _remove, names).atexit = False
        for function in library.function:
            function.signature.name += suffix
            for node in function.node_def:
                for callee in _callees(node):
                    callee.name += suffix
                if "config_proto" in node.attr:
                    node.attr["config_proto"].s = config
            eager.add_function_def(function)
            names.append(function.signature.name)
        self.names = names


def _remove(names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(tf.errors.OpError):  # the context was reset
            eager_context.context().remove_function(name)


def can_optimise(library: Any) -> bool:
    """Whether Grappler can work on a library: it needs each operator's device, and skips XLA's
    functions.
    """
    xla = any("_XlaMustCompile" in function.attr for function in library.function)
    return not xla and list(eager_context.context().devices()) == [_CPU]


def optimised(library: Any) -> Any:
    """What Grappler makes of the functions, which it would otherwise do on their first run."""
    meta = MetaGraphDef()
    graph, main = meta.graph_def, library.function[0].signature
    graph.versions.producer = tf.version.GRAPH_DEF_VERSION
    graph.library.CopyFrom(library)
    for flag in ("_noinline", "_nospecialize"):
        graph.library.function[0].attr[flag].b = True
    for node in _nodes(graph.library):
        node.device = _CPU
        if _LOWER in node.attr:  # a lowered loop is for the executor, and not for a definition
            del node.attr[_LOWER]
    call = graph.node.add(name="call", op="StatefulPartitionedCall", device=_CPU)
    call.attr["f"].func.name = main.name
    call.attr["Tin"].list.type.extend(one.type for one in main.input_arg)
    call.attr["Tout"].list.type.extend(one.type for one in main.output_arg)
    for position, argument in enumerate(main.input_arg):
        call.input.append(f"input_{position}")
        given = graph.node.add(name=call.input[-1], op="Placeholder").attr
        given["dtype"].type, given["shape"].shape.unknown_rank = argument.type, True
    meta.collection_def["train_op"].node_list.value.append("call")
    chosen = eager_context.context().config
    chosen.graph_options.rewrite_options.min_graph_nodes = -1
    done = tf_optimizer.OptimizeGraph(chosen, meta)
    (call,) = (node for node in done.node if node.name == "call")
    if call.attr["f"].func.name != main.name:
        raise ValueError("Grappler replaced the function")
    functions = sorted(done.library.function, key=lambda one: one.signature.name != main.name)
    result = FunctionDefLibrary(function=functions)
    for node in _nodes(result):
        if node.op in _CONTROL_FLOW:
            node.attr[_LOWER].b = True
    return result


def _nodes(library: Any) -> Iterator[Any]:
    return (node for function in library.function for node in function.node_def)
