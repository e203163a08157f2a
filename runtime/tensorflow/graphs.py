"""Trace a recipe with TensorFlow, and run the graph."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.backends import Recipe
from transpile.runtime.call.replicas import Inline
from transpile.runtime.errors import BuildError, NeedsAutoGraph
from transpile.runtime.tensorflow import trace_limits, xla
from transpile.runtime.tensorflow._internals import pywrap_tfe, values_util, variable_accessed
from transpile.runtime.tensorflow.tracing import Trace, under_a_tape
from transpile.runtime.tensorflow.watcher import Watcher

_WAITED = "`merge_call` called while defining a new graph"
"""How TensorFlow refuses a replica that would wait for the others. It does so before waiting."""

is_paused: Callable[[], bool] = pywrap_tfe.TFE_Py_TapeSetIsStopped
"""Whether recording is paused, as it is in the forward pass of `tf.recompute_grad`."""


def build(recipe: Recipe) -> Callable[..., Any]:
    try:
        with (
            trace_limits.logs_held(),
            trace_limits.finite_datasets(),
            trace_limits.scope_restored(),
        ):
            with build_context.unlocked() if recipe.runs_replicas else contextlib.nullcontext():
                return _Replicas(recipe) if recipe.context.replica else _Graph(recipe)
    except tf.errors.OperatorNotAllowedInGraphError as error:
        raise NeedsAutoGraph from error
    except Exception as error:
        if recipe.context.replica and _WAITED in str(error):
            return Inline(recipe, error)
        raise BuildError from error


class _Graph:
    def __init__(self, recipe: Recipe) -> None:
        # A tape outside a compiled loop can't take its gradient.
        unasked = recipe.xla and not recipe.context.gradient and "jit_compile" not in recipe.options
        try:
            self._trace(recipe, unasked)
        except xla.Unfit:
            self._trace(recipe, False)
        self.layers = recipe.layers
        self.concrete = self.trace.concrete
        self.ran = False
        taped = recipe.context.gradient and not recipe.context.nested
        self.run = under_a_tape(self.concrete) if taped else self.concrete._call_flat

    def _trace(self, recipe: Recipe, for_xla: bool) -> None:
        options, watcher = (
            {"jit_compile": for_xla or None} | recipe.options,
            Watcher(recipe, for_xla),
        )
        with watcher.watching():
            self.trace = Trace(recipe, **options)
        self.xla = recipe.observed.xla = bool(options["jit_compile"])
        self.seeds = seeds = watcher.seeds
        if seeds.draws:  # in another graph, each call of it would be a copy with the same seeds
            once = recipe.context.nested and seeds.streams
            recipe.observed.seeds_hold = (lambda: False) if once else seeds.holds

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


class _Replicas:
    """A graph for each replica, since it holds that replica's variables and its number."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.mode = dataclasses.replace(recipe, inputs=[]), build_context.current()
        self.graphs = {_replica(): _Graph(recipe)}

    def __call__(self, *inputs: Any) -> Any:
        replica = _replica()
        if replica not in self.graphs:
            try:
                with build_context.mode(self.mode):
                    self.graphs[replica] = _Graph(
                        dataclasses.replace(self.recipe, inputs=[*inputs])
                    )
            except Exception as error:
                raise BuildError from error
        return self.graphs[replica](*inputs)


def _replica() -> Hashable:
    return tf.distribute.get_strategy(), values_util.get_current_replica_id_as_int()
