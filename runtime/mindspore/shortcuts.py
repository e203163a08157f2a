"""Spare MindSpore's compiler the Python in which it checks an operator's constant arguments.

It compiles those checks as it does any code, for each operator that takes an axis or a shape. That
is most of the time that a small graph takes, and on a plain number they only hand it back.
One of its functions, and its parser, are corrected in the same way.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from mindspore import ops
from mindspore.ops import tensor_method
from mindspore.ops._utils import arg_dtype_cast, arg_handler

from transpile.runtime.mindspore import corrections


class _Shortcut(ops.PrimitiveWithInfer):
    """Gives what `answer` does for constant arguments. If that is None, the graph calls `usual`."""

    def __init__(self, usual: Callable[..., Any], answer: Callable[..., Any]) -> None:
        super().__init__(usual.__name__)
        self.set_const_prim(True)
        self.add_prim_attr("constexpr_prim", True)
        self.add_prim_attr("forbid_reuse_result", True)
        self.fn, self.answer = usual, answer

    def __infer__(self, *args: Any) -> dict[str, Any]:
        value = self.answer(*[arg["value"] for arg in args])
        found = {"dtype": None, "shape": None, "value": value}
        return found | {"fn": (self.fn,)} if value is None else found

    def __call__(self, *args: Any) -> Any:
        return self.fn(*args)


def _integers(_operator: Any, _name: Any, data: Any) -> Any:
    items = data if type(data) is tuple else [data]
    return data if all(type(item) is int for item in items) else None


def _cast(data: Any, wanted: Any, _operator: Any) -> Any:
    return (data,) if type(data) is int and arg_dtype_cast.is_tuple(wanted) else None


_as_integers = _Shortcut(arg_handler._normalize_int_sequence, _integers)
_as_type = _Shortcut(arg_dtype_cast.do_type_cast, _cast)


def _do_type_cast(data: Any, wanted: Any, operator: Any) -> Any:
    """The compiler insists on a function here."""
    return _as_type(data, wanted, operator)


_permute = tensor_method.deprecated_tensor_transpose


def _transpose(x: Any, *axes: Any) -> Any:
    """Eager code swaps two axes, where the compiler takes those of a matrix for a permutation."""
    if len(axes) == 2:
        return x.swapaxes(axes[0], axes[1])
    return _permute(x, *axes)


_SHORTCUTS = [
    (arg_handler, "_normalize_int_sequence", _as_integers),
    (arg_dtype_cast, "do_type_cast", _do_type_cast),
    (tensor_method, "deprecated_tensor_transpose", _transpose),
    (corrections.Parser, "parse", corrections.parse),
]


@contextlib.contextmanager
def taken() -> Iterator[None]:
    """For the compile of one of our graphs. Nobody else's finds MindSpore changed."""
    usual = [getattr(module, name) for module, name, _ in _SHORTCUTS]
    for module, name, shortcut in _SHORTCUTS:
        setattr(module, name, shortcut)
    try:
        yield
    finally:
        for (module, name, _), one in zip(_SHORTCUTS, usual):
            setattr(module, name, one)
