"""MindSpore, as the call boundary sees it."""

from __future__ import annotations

import contextlib
import itertools
import operator
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from transpile.runtime import determinism
from transpile.runtime import settings as process
from transpile.runtime.backends import Context
from transpile.runtime.mindspore._internals import CACHE, LOWERING, find, pynative_executor
from transpile.runtime.mindspore.effects import of_callee as hidden_effects
from transpile.runtime.mindspore.gradients import differentiating
from transpile.runtime.mindspore.graphs import build
from transpile.runtime.mindspore.idle import passes_through
from transpile.runtime.mindspore.layers import IDLE, anatomy, layer, settings, sublayers, weight_key
from transpile.runtime.mindspore.lowering import values as traces
from transpile.runtime.mindspore.nesting import entries
from transpile.runtime.mindspore.pinning import Pinned as pin
from transpile.runtime.mindspore.shared_blocks import shared_call, shared_calls
from transpile.runtime.mindspore.source_fixes import copying_methods
from transpile.runtime.mindspore.staging import Abstract

__all__ = [
    "IDLE",
    "anatomy",
    "build",
    "copying_methods",
    "entries",
    "hidden_effects",
    "layer",
    "passes_through",
    "pin",
    "settings",
    "differentiating",
    "shared_call",
    "shared_calls",
    "sublayers",
    "weight_key",
]

NAME = "mindspore"
FORWARD = "construct"
LOWERS = find.has(LOWERING)
STORES_GRAPHS = find.has(CACHE)

_EAGER, _DETERMINISTIC = Context(), Context(deterministic=True)
_FEW = 16
_numbers = itertools.count()


def classify(cls: type) -> str | None:
    if issubclass(cls, ms.Parameter):
        return "variable"
    if issubclass(cls, Tensor | Abstract):
        return "tensor"
    return "dtype" if issubclass(cls, ms.Type) else None


signature: Callable[[Any], Hashable] = operator.attrgetter("shape", "dtype")


def obstacle(tensor: Any) -> str | None:
    unranked = isinstance(tensor, Abstract) and -2 in tensor.shape
    return "an argument's rank is dynamic, and MindSpore's loops need it" if unranked else None


def describe(tensor: Any) -> tuple[tuple[int | None, ...] | None, str]:
    shape = tuple(None if size < 0 else size for size in tensor.shape)
    return None if -2 in tensor.shape else shape, dtype_name(tensor.dtype)


def dtype_name(dtype: Any) -> str:
    return str(dtype).lower().removeprefix("mindspore.").rstrip("_")


def context() -> Context:
    if traces.current():
        raise traces.Untraceable("it calls a decorated function")
    if deterministic := process.current.deterministic:
        determinism.ensure(NAME)
    if not find.has() or os.environ.get("MS_JIT") == "0":
        return Context(switched_off=True)
    if not pynative_executor.requires_grad():
        return _DETERMINISTIC if deterministic else _EAGER
    frame: Any = sys._getframe()
    tapes = 0
    while frame := frame.f_back:  # the executor doesn't tell how many gradients it is recording
        tapes += frame.f_code.co_name == "_pynative_func_grad_forward"
    return Context(gradient=True, second_order=tapes > 1, deterministic=deterministic)


def device() -> str:
    return str(ms.get_context("device_target")).lower()


def from_numpy(array: Any) -> Any:
    return Tensor(np.asarray(array))


def zeros(shape: Sequence[int], dtype: Any) -> Any:
    return Tensor(np.zeros(shape), dtype)


def to_numpy(tensor: Any) -> Any:
    return (tensor.float() if tensor.dtype == ms.bfloat16 else tensor).asnumpy()


def stack(tensors: Sequence[Any]) -> Any:
    # The first `ops.stack` of each length compiles a kernel, in time that grows with the length.
    many = len(tensors) > _FEW and tensors[0].dtype != ms.bfloat16
    if many and not context().gradient and device() == "cpu":
        return Tensor(np.array([tensor.asnumpy() for tensor in tensors]))
    return ops.stack(tensors)


def unstack(tensor: Any) -> Sequence[Any]:
    if not tensor.size:  # on which the kernel fails
        return [zeros(tensor.shape[1:], tensor.dtype) for _ in range(tensor.shape[0])]
    return ops.unstack(tensor)


def hold(tensor: Any, weight: Any) -> Any:
    if weight is None:
        return ms.Parameter(tensor, name=f"constants_{next(_numbers)}", requires_grad=False)
    assign(weight, tensor)
    return weight


def has_mask(tensor: Any) -> bool:
    return False


def has_losses(value: Any) -> bool:
    return False


def ambient(names: Set[str]) -> None:
    """Return None, since a graph bakes in none of MindSpore's own state."""


@contextlib.contextmanager
def probing() -> Iterator[Callable[..., Any]]:
    with ms._no_grad():
        yield lambda shape, dtype: Tensor(np.ones(shape, dtype))


def storage(tensor: Any, whole: bool = False) -> Hashable:
    return None if whole and not tensor.is_contiguous() else tensor.untyped_storage().data_ptr()


def converted(body: Callable[..., Any]) -> Callable[..., Any]:
    return body  # the compiler converts whatever it parses


def assign(target: Any, value: Any) -> None:
    if isinstance(target, ms.Parameter):
        ops.assign(target, value)
    else:
        target[...] = value


def call_as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    return function
