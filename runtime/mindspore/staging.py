"""Run Python while MindSpore builds a graph.

MindSpore parses what a graph calls, and that is slow, rounds floats to 32 bits and takes little of
the language. So the helpers leave every decision to a `python` function, which it does not parse.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import mindspore as ms
from mindspore import ops

from transpile.runtime import build_context

_inferring: list[bool] = []
_failure: list[str] = []


@dataclass(frozen=True)
class Abstract:
    """A tensor in the graph that is being built. A size that isn't fixed is negative."""

    shape: tuple[int, ...]
    dtype: Any
    is_weight: bool = field(default=False, compare=False, repr=False, kw_only=True)


class Opaque:
    """Something in the graph whose value Python can't see: a function, or a mutable number."""


def is_tensor(value: Any) -> bool:
    return isinstance(value, ms.Tensor | Abstract)


def in_graph() -> bool:
    """For a `python` function: whether a graph called it, and its helpers are to roll and batch."""
    return bool(_inferring) and build_context.current() != build_context.PLAIN


def _value(shape: Any, dtype: Any, value: Any) -> Any:
    if isinstance(dtype, type(ms.dtype.tensor_type)):
        return Abstract(
            tuple(shape), dtype.element_type(), is_weight=type(dtype).__name__ == "RefType"
        )
    if isinstance(dtype, list | tuple):
        if isinstance(value, dict):
            return dict(zip(value, map(_value, shape, dtype, value.values())))
        values = value if isinstance(value, list | tuple) else [None] * len(dtype)
        items = map(_value, shape or [None] * len(dtype), dtype, values)
        return (list if isinstance(value if value is not None else dtype, list) else tuple)(items)
    return Opaque() if value is None and dtype is not None and str(dtype) != "None" else value


def holds(value: Any, kind: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(
            holds(item, kind) for item in (value.values() if isinstance(value, dict) else value)
        )
    return isinstance(value, kind)


class _BuildTime(ops.PrimitiveWithInfer):
    def __init__(self, function: Callable[..., Any], sees_tensors: bool) -> None:
        super().__init__(function.__name__)
        self.set_const_prim(True)
        self.add_prim_attr("constexpr_prim", True)
        self.add_prim_attr("forbid_reuse_result", True)
        self.fn, self.sees_tensors = function, sees_tensors

    def __infer__(self, *args: Any) -> dict[str, Any]:
        values = [_value(arg["shape"], arg["dtype"], arg["value"]) for arg in args]
        if not self.sees_tensors and holds(values, Abstract | Opaque):
            if holds(values, Opaque) and build_context.current() == build_context.STRICT:
                _failure[:] = ["Python needs the size of a dynamic axis"]
                return {"dtype": None, "shape": None, "value": None, "fn": (_fail,)}
            return {"dtype": None, "shape": None, "value": None, "fn": (self.fn,)}
        _inferring.append(True)
        try:
            return {"dtype": None, "shape": None, "value": self.fn(*values)}
        except build_context.ConditionFailed as error:
            # Raised from here it would name no line. Raised by the graph, it names the whole stack.
            _failure[:] = [str(error)]
            return {"dtype": None, "shape": None, "value": None, "fn": (_fail,)}
        finally:
            _inferring.pop()

    def __call__(self, *args: Any) -> Any:
        return self.fn(*args)


def python(function: Callable[..., Any]) -> Any:
    """Python runs this function while the graph is built. Given a tensor, the graph does."""
    return _BuildTime(function, sees_tensors=False)


def decides(function: Callable[..., Any]) -> Any:
    """Like `python`, for a function that looks at the shapes and dtypes of its arguments."""
    return _BuildTime(function, sees_tensors=True)


@python
def _last_failure() -> str:
    return _failure[0]


def _fail(*_: Any) -> None:
    raise TypeError(_last_failure())


def constant(function: Callable[[], Any]) -> Any:
    """A function whose tensors are built once for all graphs. Eager code gets its own."""
    built = functools.cache(function)

    @functools.wraps(function)
    def get() -> Any:
        return built() if _inferring else function()

    return python(get)
