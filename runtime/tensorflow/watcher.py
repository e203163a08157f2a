"""See each operator as a trace creates it, to learn what the graph does and to correct it."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.backends import GraphSpec
from transpile.runtime.objects.functions import is_library_frame
from transpile.runtime.tensorflow import grappler, xla
from transpile.runtime.tensorflow._internals import FuncGraph, WhileBodyFuncGraph, op_def_registry
from transpile.runtime.tensorflow.seeds import Seeds
from transpile.runtime.tensorflow.sizes import sizes
from transpile.runtime.tensorflow.stacks import length

_HARMLESS = frozenset(
    """
    ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp Empty
    LookupTableFindV2 LookupTableSizeV2 Assert CheckNumerics CheckNumericsV2 While If Case
    """.split()
)
"""Operators that are marked as stateful, and may run more or less often than the source says.
The operators inside a loop or a branch are seen by themselves."""
_CALL = "StatefulPartitionedCall"


class Watcher:
    def __init__(self, spec: GraphSpec, for_xla: bool) -> None:
        """Watch the trace of `spec`.

        `for_xla` says that we chose XLA for it, which must then be safe.
        """
        self.spec, self.observed, self.seeds = spec, spec.observed, Seeds()
        self.for_xla = for_xla

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the operators that this thread creates, until the block ends."""
        usual, thread = FuncGraph._create_op_internal, threading.get_ident()

        def create(graph: Any, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return usual(graph, *args, **kwargs)
            return self._create(functools.partial(usual, graph), graph, *args, **kwargs)

        patches: list[Any] = [(FuncGraph, "_create_op_internal", create)]
        patches += [(tf.Tensor, "shape", self._noting_shape())] * self.spec.tests_sizes
        patches += [(tf.Tensor, "shape", _shape_with_sizes(thread))] * self.spec.varying_sizes
        with build_context.patched(*patches):
            yield

    def _create(
        self, usual: Any, graph: Any, op_type: str, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if _has_effect(op_type) and (op_type != _CALL or _calls_effect(graph, args, kwargs)):
            self.observed.effects.update(_stack())
            if "attrs" in kwargs and "seed2" in kwargs["attrs"]:
                self.seeds.assign(graph, op_type, kwargs["attrs"])
        elif self.spec.differentiated and _is_lookup(op_type, inputs) and _is_in_loop(graph):
            raise build_context.ConditionFailed("a rolled loop would make a sparse gradient dense")
        if op_type in grappler.EXPOSED:
            inputs = grappler.shielded(op_type, inputs, self.for_xla)
        op = usual(op_type, inputs, *args, **kwargs)
        if not self.for_xla:
            return op
        self.for_xla = False  # for the operators of the repair
        try:
            return xla.repaired(op)
        finally:
            self.for_xla = True

    def _noting_shape(self) -> property:
        """A `Tensor.shape` that notes where the user's code gets None for a size."""
        usual = tf.Tensor.shape

        def shape(tensor: Any) -> Any:
            found, caller = usual.fget(tensor), sys._getframe(1)
            caller = sys._getframe(2) if caller.f_code is length.__code__ else caller
            if not is_library_frame(caller) and not found.is_fully_defined():
                self.observed.unknown_sizes.add((caller.f_code.co_filename, caller.f_lineno))
            return found

        return property(shape)


def _shape_with_sizes(thread: int) -> property:
    """A `Tensor.shape` that gives the user's code a `Size` where the usual one has None."""
    usual = tf.Tensor.shape

    def shape(tensor: Any) -> Any:
        found = usual.fget(tensor)
        if found.is_fully_defined() or is_library_frame(sys._getframe(1)):
            return found
        return sizes(tensor) if threading.get_ident() == thread else found

    return property(shape)


@functools.cache
def _has_effect(op_type: str) -> bool:
    definition = op_def_registry.get(op_type)
    return definition is None or (definition.is_stateful and op_type not in _HARMLESS)


def _calls_effect(graph: Any, args: Any, kwargs: Any) -> bool:
    """Whether a call of a traced function has an effect.

    It may have been traced before we watched.
    """
    attrs = kwargs.get("attrs") or (args[3] if args[3:] else None)
    function = graph._get_function(attrs["f"].func.name) if attrs else None
    if function is None:
        return True
    inner = (one.cached_definition.node_def for one in (function, *function.children))
    return any(_has_effect(node.op) and node.op != _CALL for nodes in inner for node in nodes)


def _is_lookup(op_type: str, inputs: Any) -> bool:
    """Whether it gathers rows of a variable, whose gradient is then `IndexedSlices`."""
    if op_type != "GatherV2" or not tf.is_symbolic_tensor(inputs[0]):
        return op_type == "ResourceGather"
    return bool(inputs[0].op.type == "ReadVariableOp" and tf.get_static_value(inputs[2]) == 0)


def _is_in_loop(graph: Any) -> bool:
    while isinstance(graph, FuncGraph) and not isinstance(graph, WhileBodyFuncGraph):
        graph = graph.outer_graph
    return isinstance(graph, WhileBodyFuncGraph) and any(map(_is_our_loop, _frames()))


def _is_our_loop(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).endswith("runtime.tensorflow.loops")


def _frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _stack() -> Iterator[tuple[str, int]]:
    return ((frame.f_code.co_filename, frame.f_lineno) for frame in _frames())
