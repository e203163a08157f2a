"""MindSpore, as the call boundary sees it."""

from __future__ import annotations

import itertools
import operator
import sys
import time
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops
from mindspore.graph.api import _JitExecutor, _pynative_executor, ms_compile_cache

from transpile.runtime import modules
from transpile.runtime import signature as structure
from transpile.runtime.backends import Context, Input, Recipe
from transpile.runtime.errors import BuildError, TranspileError
from transpile.runtime.mindspore.layers import anatomy, layer, sublayers, weight_key
from transpile.runtime.mindspore.reuse import stand_in, stand_ins
from transpile.runtime.mindspore.staging import Abstract
from transpile.runtime.mindspore.values import differentiable

__all__ = ["anatomy", "layer", "stand_in", "stand_ins", "sublayers", "weight_key"]

NAME = "mindspore"
FORWARD = "construct"

_EAGER, _GRADIENT = Context(), Context(gradient=True)
_FEW = 16
_numbers = itertools.count()
_dead: list[str] = []


def classify(cls: type) -> str | None:
    if issubclass(cls, ms.Parameter):
        return "variable"
    if issubclass(cls, Tensor | Abstract):
        return "tensor"
    return "dtype" if issubclass(cls, ms.Type) else None


signature: Callable[[Any], Hashable] = operator.attrgetter("shape", "dtype")


def obstacle(tensor: Any) -> str | None:
    dynamic = isinstance(tensor, Abstract) and any(size < 0 for size in tensor.shape)
    return (
        "an argument's shape is dynamic, and MindSpore's loops need it fixed" if dynamic else None
    )


def describe(tensor: Any) -> tuple[tuple[int | None, ...] | None, str]:
    shape = tuple(None if size < 0 else size for size in tensor.shape)
    return None if -2 in tensor.shape else shape, dtype_name(tensor.dtype)


def dtype_name(dtype: Any) -> str:
    return str(dtype).lower().removeprefix("mindspore.").rstrip("_")


def context() -> Context:
    if not _pynative_executor.requires_grad():
        return _EAGER
    frame: Any = sys._getframe()
    tapes = 0
    while frame := frame.f_back:  # the executor doesn't tell how many gradients it is recording
        tapes += frame.f_code.co_name == "_pynative_func_grad_forward"
    return _GRADIENT if tapes < 2 else Context(gradient=True, second_order=True)


def device() -> str:
    return str(ms.get_context("device_target")).lower()


def from_numpy(array: Any) -> Any:
    return Tensor(np.asarray(array))


def to_numpy(tensor: Any) -> Any:
    return (tensor.float() if tensor.dtype == ms.bfloat16 else tensor).asnumpy()


def stack(tensors: Sequence[Any]) -> Any:
    # The first `ops.stack` of each length compiles a kernel, in time that grows with the length.
    many = len(tensors) > _FEW and tensors[0].dtype != ms.bfloat16
    if many and not context().gradient and device() == "cpu":
        return Tensor(np.array([tensor.asnumpy() for tensor in tensors]))
    return ops.stack(tensors)


def unstack(tensor: Any) -> Sequence[Any]:
    return ops.unstack(tensor) if tensor.shape[0] else ()


def hold(tensor: Any, weight: Any) -> Any:
    if weight is None:
        return ms.Parameter(tensor, name=f"constants_{next(_numbers)}", requires_grad=False)
    assign(weight, tensor)
    return weight


def storage(weights: Sequence[Any]) -> list[int]:
    """`set_data` gives a weight new memory, and a graph goes on reading the old in silence."""
    return [*map(Tensor.data_ptr, weights)]


def assign(target: Any, value: Any) -> None:
    if isinstance(target, ms.Parameter):
        ops.assign(target, value)
    else:
        target[...] = value


def call_as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def build(recipe: Recipe) -> Callable[..., Any]:
    if int(np.__version__.partition(".")[0]) > 1:
        raise TranspileError(
            f"MindSpore {ms.__version__} fails in eager mode with NumPy {np.__version__}\n"
            '  help: pip install "numpy<2"'
        )
    try:
        if recipe.context.second_order:
            raise TypeError("MindSpore can't differentiate a compiled graph twice")
        return _Graph(recipe)
    except Exception as error:
        raise BuildError from error


def _entry(recipe: Recipe) -> types.ModuleType:
    """A module whose `entry` takes the tensors one by one.

    Tensors in a list argument would be constants, and each new value of them another compile.
    """
    namespace: dict[str, Any] = {"body": recipe.body}

    def source(value: Any) -> str:
        kind = structure.kind_of(value)
        if type(value) is Input:
            return f"input_{value.position}"
        if kind == structure.SEQUENCE and any(map(_holds_input, value)):
            items = "".join(f"{source(item)}, " for item in value)
            return f"({items})" if isinstance(value, tuple) else f"[{items}]"
        if kind == structure.MAPPING:
            return "{" + ", ".join(f"{source(k)}: {source(v)}" for k, v in value.items()) + "}"
        if kind == structure.RECORD:
            if not recipe.records_as_tuples:
                raise TypeError(f"a MindSpore graph can't take a {type(value).__name__}")
            return source(tuple(getattr(value, name) for name in structure.fields(value)))
        namespace[f"value_{len(namespace)}"] = value
        return f"value_{len(namespace) - 1}"

    args = recipe.args
    if args and isinstance(args[0], nn.Cell) and recipe.body.__code__.co_varnames[0] == "self":
        namespace["body"], args = types.MethodType(recipe.body, args[0]), args[1:]
    given = [source(value) for value in args]
    given += [f"**{source(recipe.kwargs)}"] if recipe.kwargs else []
    parameters = ", ".join(f"input_{k}" for k in range(len(recipe.inputs)))
    call = f"body({', '.join(given)})"
    if recipe.context.gradient:
        namespace["differentiable"], call = differentiable, f"differentiable({call})"
    text = f"def entry({parameters}):\n    return {call}\n"
    return modules.load_for_build("entry", text, namespace)


def _holds_input(value: Any) -> bool:
    found: list[bool] = []
    structure.rebuild(value, lambda leaf: found.append(type(leaf) is Input))
    return any(found) or structure.kind_of(value) == structure.RECORD


class _Graph:
    def __init__(self, recipe: Recipe) -> None:
        module = _entry(recipe)
        # What the lax syntax hands to Python at run time has a gradient of zero.
        syntax = "STRICT" if recipe.context.gradient else "LAX"
        config = ms.JitConfig(jit_level="O0", jit_syntax_level=syntax, options="{}")
        # `ms.jit` makes one of these on every call, and has no way to compile without running.
        self.jitted = _JitExecutor(module.entry, time.time_ns(), jit_config=config)
        self.retries = recipe.pure and recipe.context.gradient
        self.first: list[Any] | None = None
        self.shares: bool | None = None
        """Whether a result is a constant of the graph, which a caller's write would corrupt."""
        phase = self.jitted.compile("entry", *recipe.inputs)
        for name in [name for name in vars(module) if name.startswith(("body", "value_"))]:
            delattr(module, name)  # MindSpore keeps `entry`, which mustn't keep the model
        self.release = weakref.finalize(self, _dead.append, phase)

    def __call__(self, *inputs: Any) -> Any:
        if _dead:
            _release(self.jitted._graph_executor)
        try:
            result = self.jitted(*inputs)
        except Exception as error:
            self.release.detach()  # its kernels may still be running
            # The first run under a gradient builds the backward graph. If that has wiped the tape,
            # no lower rung could give the caller a gradient, and the error must reach them.
            if isinstance(error, RuntimeError) and self.retries and context().gradient:
                raise BuildError from error
            raise
        self.retries = False
        if self.shares is False:
            return result
        tensors: list[Any] = []
        structure.flatten(result, tensors, arrays=False)
        if self.shares is None and self.first is None:
            self.first = tensors
        elif self.shares is None:
            pairs = zip(self.first or (), tensors)
            self.shares = any(_address(a) == _address(b) for a, b in pairs)
            self.first = None
        given = {_address(one) for one in inputs if one.size}

        def copy(value: Any) -> Any:
            own = structure.kind_of(value) == structure.TENSOR and value.size
            return ops.deepcopy(value) if own and _address(value) not in given else value

        return structure.rebuild(result, copy)


def _release(executor: Any) -> None:
    """Free the graphs that were collected. In the collector, or under a tape, that isn't safe."""
    if not _pynative_executor.requires_grad():
        phases = {_dead.pop() for _ in range(len(_dead))}
        ms_compile_cache.difference_update(phases)
        executor.del_net_res(None, phases)


def _address(tensor: Any) -> int:
    return int(to_numpy(tensor).ctypes.data) if device() == "cpu" else int(tensor.data_ptr())
