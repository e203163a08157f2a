"""Trace a graph spec with TensorFlow, and run the graph."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context, settings
from transpile.runtime.backends import GraphSpec
from transpile.runtime.call.replicas import Inline
from transpile.runtime.errors import BuildError, NeedsAutoGraph
from transpile.runtime.tensorflow import (
    batch_norm,
    calling,
    optimizers,
    recurrent,
    trace_limits,
    weight_loops,
    xla,
)
from transpile.runtime.tensorflow._internals import (
    PER_WEIGHT,
    find,
    pywrap_tfe,
    values_util,
    variable_accessed,
)
from transpile.runtime.tensorflow.tracing import Trace
from transpile.runtime.tensorflow.watcher import Watcher

_WAITED = "`merge_call` called while defining a new graph"
"""How TensorFlow refuses a replica that would wait for the others. It does so before waiting."""

is_paused: Callable[[], bool] = pywrap_tfe.TFE_Py_TapeSetIsStopped
"""Whether recording is paused, as it is in the forward pass of `tf.recompute_grad`."""


def build(spec: GraphSpec) -> Callable[..., Any]:
    try:
        with (
            trace_limits.logs_held(),
            trace_limits.finite_datasets(),
            trace_limits.scope_restored(),
        ):
            with build_context.unlocked() if spec.runs_replicas else contextlib.nullcontext():
                return _Replicas(spec) if spec.context.replica else _Graph(spec)
    except tf.errors.OperatorNotAllowedInGraphError as error:
        raise NeedsAutoGraph from error
    except Exception as error:
        if spec.context.replica and _WAITED in str(error):
            return Inline(spec, error)
        raise BuildError from error


class _Graph:
    def __init__(self, spec: GraphSpec) -> None:
        # A tape outside a compiled loop can't take its gradient.
        unasked = spec.xla and not spec.context.gradient and "jit_compile" not in spec.options
        try:
            self._trace(spec, unasked)
        except xla.Unfit:
            self._trace(spec, False)
        self.layers = spec.layers
        self.concrete = self.trace.concrete
        self.ran = False
        taped = spec.context.gradient and not spec.context.nested
        tuned = taped or (spec.shares and not (spec.context.nested or self.xla or spec.inlined))
        self.run = calling.runner(self.concrete, taped) if tuned else self.concrete._call_flat

    def _trace(self, spec: GraphSpec, for_xla: bool) -> None:
        options, watcher = (
            {"jit_compile": for_xla or None} | spec.options,
            Watcher(spec, for_xla),
        )
        with contextlib.ExitStack() as stack:
            stack.enter_context(watcher.watching())
            stack.enter_context(build_context.conceding(spec.concessions))
            if spec.shares:
                stack.enter_context(recurrent.rolled(spec.observed))
            if spec.shares and _is_inference(spec) and not settings.current.deterministic:
                stack.enter_context(batch_norm.fused())
                stack.enter_context(calling.without_custom_gradients())
            if spec.shares and not spec.inlined and find.has(PER_WEIGHT):
                stack.enter_context(optimizers.shared(spec.observed))
                stack.enter_context(weight_loops.shared(spec.observed))
                if spec.weights >= batch_norm.FEWEST_WEIGHTS:
                    stack.enter_context(batch_norm.shared(spec.observed))
            self.trace = Trace(spec, **options)
        self.xla = spec.observed.xla = bool(options["jit_compile"])
        self.seeds = seeds = watcher.seeds
        if seeds.draws:  # in another graph, each call of it would be a copy with the same seeds
            spec.observed.seeded = lambda: bool(seeds.streams)
            once = spec.context.nested and seeds.streams
            spec.observed.seeds_hold = (lambda: False) if once else seeds.holds

    def __call__(self, *inputs: Any) -> Any:
        tensors = self.trace.arguments(inputs)
        if self.layers:
            self.trace.losses.check(self.layers)
        if is_paused():  # or `tf.recompute_grad` learns of no variable, and gives each None
            for variable in self.concrete.graph.variables:
                variable_accessed(variable)
        try:
            outputs = self.run(tensors, self.concrete.captured_inputs)
        except Exception as error:
            # XLA compiles on the first run, and a tape builds the backward graph just before it.
            if not self.ran and (self.xla or not isinstance(error, tf.errors.OpError)):
                raise BuildError from error
            raise
        self.ran = True
        return self.trace.result(outputs, self.layers)


def _is_inference(spec: GraphSpec) -> bool:
    return spec.analysed and not (spec.differentiated or spec.context.nested)


def when_needed(spec: GraphSpec) -> Callable[..., Any]:
    """Return a function that traces the spec on its first call, in the helpers' present mode."""
    spec, mode, made = dataclasses.replace(spec, inputs=[]), build_context.current(), list[Any]()

    def run(*inputs: Any) -> Any:
        if not made:
            try:
                with build_context.mode(mode):
                    made.append(_Graph(dataclasses.replace(spec, inputs=[*inputs])))
            except Exception as error:
                raise BuildError from error
        return made[0](*inputs)

    return run


class _Replicas:
    """A graph for each replica, since it holds that replica's variables and its number."""

    def __init__(self, spec: GraphSpec) -> None:
        self.spec, self.mode = dataclasses.replace(spec, inputs=[]), build_context.current()
        self.graphs: dict[Hashable, Callable[..., Any]] = {_replica(): _Graph(spec)}

    def __call__(self, *inputs: Any) -> Any:
        replica = _replica()
        if replica not in self.graphs:
            with build_context.mode(self.mode):
                self.graphs[replica] = when_needed(self.spec)
        return self.graphs[replica](*inputs)


def _replica() -> Hashable:
    return tf.distribute.get_strategy(), values_util.get_current_replica_id_as_int()
