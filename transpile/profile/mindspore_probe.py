"""Watch `ms.jit` and `GRAPH_MODE`.

Both executors call `compile` on every call, and `_check_recompile` once it has missed the cache.
"""

from __future__ import annotations

import contextlib
import inspect
import re
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from mindspore import Tensor, nn

from transpile.profile import events, plain_jit
from transpile.profile.patching import around
from transpile.profile.plain_jit import PlainJit, Request
from transpile.profile.recorder import Recorder, Span
from transpile.runtime.backends import Context
from transpile.runtime.mindspore._internals import dump_func_graph, graph_api
from transpile.runtime.objects import changes, signature
from transpile.runtime.objects.functions import unwrap

_UNSEEN = 'the script uses `ms.jit` with a `capture_mode` other than "ast", which isn\'t profiled'


@dataclass
class _Lookup:
    """One call of an executor's `compile`."""

    jit: PlainJit
    function: types.FunctionType
    receiver: Any
    wrapper: int
    stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    span: Span | None = None


def install(recorder: Recorder, graphs: str) -> None:
    """Set the probes. MindSpore learns of the folder `graphs` through the environment."""
    jit, graph_mode = (PlainJit(recorder, name, _sketch) for name in ("ms.jit", "GRAPH_MODE"))
    thread = threading.local()

    @contextlib.contextmanager
    def looking_up(lookup: _Lookup) -> Iterator[_Lookup]:
        outer, thread.lookup = getattr(thread, "lookup", None), lookup
        try:
            with lookup.stack:
                yield lookup
        finally:
            thread.lookup = outer

    def measure(lookup: _Lookup, executor: Any, phase: str) -> None:
        if lookup.span is not None:
            with recorder.aside("measure a MindSpore graph"):
                text = dump_func_graph(executor._graph_executor.get_func_graph(phase))
                lookup.span.nodes = int(re.findall(r"Total number of cnodes: (\d+)", text)[0])

    @around(graph_api, "_check_recompile")
    def missed(original: Callable[..., Any], obj: Any, args: Any, kwargs: Any, *more: Any) -> Any:
        lookup = getattr(thread, "lookup", None)
        if lookup is not None:
            compiling = lookup.jit.compile(lookup.function, lambda: _request(lookup, args, kwargs))
            lookup.span = lookup.stack.enter_context(compiling)
        return original(obj, args, kwargs, *more)

    @around(graph_api._JitExecutor, "compile")
    def compile_function(original: Callable[..., Any], self: Any, /, *args: Any, **kw: Any) -> Any:
        receiver = getattr(self.fn, "__self__", self.obj)
        with looking_up(_Lookup(jit, _function(self.fn), receiver, self._create_time)) as lookup:
            phase = original(self, *args, **kw)
            measure(lookup, self, phase)
            return phase

    @around(graph_api._CellGraphExecutor, "compile")
    def compile_cell(
        original: Callable[..., Any], self: Any, cell: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        with looking_up(_Lookup(graph_mode, _function(cell.construct), cell, 0)) as lookup:
            result = original(self, cell, *args, **kwargs)
            measure(lookup, self, result[0])
            return result

    @around(graph_api._JitExecutor, "__call__")
    def call_function(original: Callable[..., Any], self: Any, /, *args: Any, **kw: Any) -> Any:
        with jit.call(_function(self.fn)):
            return original(self, *args, **kw)

    @around(nn.Cell, "compile_and_run")
    def call_cell(original: Callable[..., Any], cell: Any, /, *args: Any, **kwargs: Any) -> Any:
        with graph_mode.call(_function(cell.construct)):
            return original(cell, *args, **kwargs)

    def unseen(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        recorder.write(events.Noted(_UNSEEN))
        return original(*args, **kwargs)

    for capture in ("_jit_trace", "PIJitCaptureContext"):
        around(graph_api, capture)(unseen)


def _function(target: Any) -> Any:
    function = unwrap(getattr(target, "__func__", target))
    return function if isinstance(function, types.FunctionType) else nn.Cell.construct


def _request(lookup: _Lookup, args: Any, kwargs: Any) -> Request:
    bound = () if lookup.receiver is None else (lookup.receiver,)
    arguments = plain_jit.named(inspect.signature(lookup.function), (*bound, *args), kwargs)
    suspects = [
        changes.change(changes.Place(name), plain_jit.CONSTANTS, "holds other constant tensors")
        for name, value in arguments.items()
        if _is_constant(value)
    ]
    if isinstance(lookup.receiver, nn.Cell):
        arguments["self.phase"] = lookup.receiver.phase
    context = Context(gradient=graph_api._pynative_executor.requires_grad())
    return Request(arguments, lookup.wrapper, context, suspects)


def _is_constant(value: Any, contained: bool = False) -> bool:
    """Whether MindSpore bakes in the contents of a tensor or array in this argument."""
    kind = signature.kind_of(value)
    if _is_mutable(value):
        return False
    if kind in (signature.SEQUENCE, signature.MAPPING):
        items = value.values() if kind == signature.MAPPING else value
        return any(_is_constant(item, contained=True) for item in items)
    if kind == signature.TENSOR:
        return contained or bool(getattr(value, "const_arg", False))
    return kind == signature.ARRAY


def _is_mutable(value: Any) -> bool:
    possible = isinstance(value, int | float | list | tuple | dict | Tensor)
    return possible and bool(getattr(value, "__ms_mutable__", False))


def _sketch(value: Any) -> changes.Sketch:
    """Return the sketch of an argument, without the value of a number in `ms.mutable`."""
    if isinstance(value, int | float) and _is_mutable(value):
        return changes.Sketch(signature.OBJECT, "mutable number")
    return changes.sketch(value)
