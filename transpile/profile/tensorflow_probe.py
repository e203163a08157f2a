"""Watch `tf.function`.

Every call goes through `_maybe_define_function`, and a miss through `_create_concrete_function`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from transpile.profile import plain_jit
from transpile.profile.patching import around
from transpile.profile.plain_jit import PlainJit, Request
from transpile.profile.recorder import Recorder
from transpile.runtime.backends import Context
from transpile.runtime.objects import changes, signature
from transpile.runtime.objects.functions import is_library, unwrap
from transpile.runtime.tensorflow._internals import (
    concrete_function,
    polymorphic_function,
    save_context,
    tf_method_target,
    tf_stack,
    tracing_compilation,
)

_TAG = "_transpile_owner"
"""Where a `tf.function`, what it traces and its concrete functions keep their `_Owner`."""
_VARIABLES = changes.Change("its first trace created variables, so TensorFlow traces it again")
_SAVING = changes.Change("it is being saved, for which TensorFlow traces it again")
_AUTOGRAPH_CAUSE = re.compile(r"in user code:\n\n(?:.+\n)+\n +(.{1,200})")
"""AutoGraph puts a traceback before an error's own message."""


class _Owner(NamedTuple):
    function: Any
    number: int


class _WithoutOurFrames(tf_stack.StackTraceFilter):
    """Keeps the profiler out of the stack that an error says a tensor was defined in."""

    FILES = frozenset({"<string>", *map(str, Path(__file__).parent.glob("*.py"))})

    def get_filtered_filenames(self) -> frozenset[str]:
        return self.FILES | self.parent.get_filtered_filenames()


def install(recorder: Recorder, graphs: str) -> None:
    jit, thread = PlainJit(recorder, "tf.function", _sketch), threading.local()
    wrappers, traces = itertools.count(), itertools.count(1)

    @around(polymorphic_function.Function, "_generate_tracing_options")
    def options(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
        made = original(self, *args, **kwargs)
        vars(made.python_function)[_TAG] = owner_of(self)
        return made

    def owner_of(wrapper: Any) -> _Owner | None:
        if _TAG not in vars(wrapper):
            function, _ = _target(wrapper.python_function)
            vars(wrapper)[_TAG] = function and _Owner(function, next(wrappers))
        return vars(wrapper)[_TAG]

    @around(tracing_compilation, "_maybe_define_function")
    def look_up(original: Callable[..., Any], args: Any, kwargs: Any, options: Any) -> Any:
        thread.arguments = args, kwargs
        try:
            return original(args, kwargs, options)
        finally:
            thread.arguments = (), {}

    @around(tracing_compilation, "_create_concrete_function")
    def trace(
        original: Callable[..., Any], kind: Any, context: Any, graph: Any, options: Any
    ) -> Any:
        owner = getattr(options.python_function, _TAG, None)
        if owner is None:
            return original(kind, context, graph, options)
        with jit.compile(
            owner.function, lambda: _request(owner, options, *thread.arguments)
        ) as span:
            try:
                with _WithoutOurFrames():
                    concrete = original(kind, context, graph, options)
            except Exception as error:
                if span is not None and (cause := _AUTOGRAPH_CAUSE.match(str(error))):
                    span.detail = cause[1]
                raise
            vars(concrete)[_TAG] = owner
            if span is not None:
                with recorder.aside("measure or save a TensorFlow graph"):
                    definition = concrete.graph.as_graph_def()
                    inner = sum(len(one.node_def) for one in definition.library.function)
                    span.nodes = len(definition.node) + inner
                    if graphs:
                        name = re.sub(r"\W", "_", f"{next(traces):03}_{options.name}")
                        folder = os.path.join(graphs, "tensorflow")
                        tf.io.write_graph(definition, folder, f"{name}.pbtxt")
            return concrete

    def call(owner: _Owner | None) -> contextlib.AbstractContextManager[Any]:
        return jit.call(owner.function) if owner else contextlib.nullcontext()

    @around(polymorphic_function.Function, "_call")
    def call_function(original: Callable[..., Any], self: Any, /, *args: Any, **kw: Any) -> Any:
        with call(owner_of(self)):
            return original(self, *args, **kw)

    @around(concrete_function.ConcreteFunction, "_call_impl")
    def call_concrete(original: Callable[..., Any], self: Any, args: Any, kwargs: Any) -> Any:
        with call(vars(self).get(_TAG)):
            return original(self, args, kwargs)


def _target(wrapped: Any) -> tuple[types.FunctionType | None, Any]:
    """The Python function behind what `tf.function` was given, and the object it is bound to."""
    target: Any = tf.__internal__.decorator.unwrap(wrapped)[1]
    receiver: Any = None
    while isinstance(target, functools.partial):
        target = target.func
    if isinstance(target, types.MethodType):
        receiver, target = target.__self__, target.__func__
    elif not isinstance(unwrap(target), types.FunctionType):
        receiver, cls = target, type(target)
        target = getattr(cls, "call", None) or cls.__call__
    if isinstance(receiver, tf_method_target.TfMethodTarget):
        receiver = receiver.target
    function = unwrap(target)
    while isinstance(function, types.FunctionType) and is_library(function):
        if "__wrapped__" not in vars(function):
            break
        function = unwrap(vars(function)["__wrapped__"])  # such as `do_not_convert`
    function = getattr(function, "__func__", function)
    return function if isinstance(function, types.FunctionType) else None, receiver


def _request(owner: _Owner, options: Any, args: Any, kwargs: Any) -> Request:
    _, receiver = _target(options.python_function)
    arguments = {} if receiver is None else {"self": receiver}
    if options.input_signature is None:
        arguments |= plain_jit.named(options.polymorphic_type, args, kwargs)
    second = options.scope_type is tracing_compilation.ScopeType.NO_VARIABLE_CREATION
    context = Context(nested=tf.inside_function())
    suspects = [_SAVING] if save_context.in_save_context() else [_VARIABLES] * second
    return Request(arguments, owner.number, context, suspects)


def _sketch(value: Any) -> changes.Sketch:
    if not (isinstance(value, tf.TensorSpec) or tf.is_symbolic_tensor(value)):
        return changes.sketch(value)
    shape = None if value.shape.rank is None else tuple(value.shape)
    key = shape, value.dtype.as_datatype_enum, False
    return changes.Sketch(signature.TENSOR, "tensor", key, shape=shape, dtype=value.dtype.name)
