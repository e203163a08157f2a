"""Spare MindSpore's compiler the Python in which it checks an operator's constant arguments.

It compiles those checks as it does any code, for each operator that takes an axis or a shape. That
is most of the time that a small graph takes, and on a plain number they only hand it back.
Some of its functions, and its parser, are corrected in the same way.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from mindspore import nn, ops

from transpile.runtime import build_context
from transpile.runtime.mindspore import (
    measuring,
    padding,
    positions,
    seeds,
    source_fixes,
    weight_items,
)
from transpile.runtime.mindspore._internals import (
    SHORTCUTS,
    ClipByGlobalNorm,
    JitExecutor,
    arg_dtype_cast,
    arg_handler,
    do_type_cast,
    find,
    nn_func,
    normalize_integers,
    standard_method,
    tensor_method,
    tensor_transpose,
)
from transpile.runtime.mindspore.staging import python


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
    return data if all(type(item) is int for item in items) and measuring.may_fold() else None


def _cast(data: Any, wanted: Any, _operator: Any) -> Any:
    return (data,) if type(data) is int and arg_dtype_cast.is_tuple(wanted) else None


_as_integers = _Shortcut(normalize_integers, _integers)
_as_type = _Shortcut(do_type_cast, _cast)


def _do_type_cast(data: Any, wanted: Any, operator: Any) -> Any:
    """Call the shortcut for `do_type_cast`, where the compiler insists on a function."""
    return _as_type(data, wanted, operator)


_list, _tuple = standard_method.list_func, standard_method.tuple_func
_make_list, _make_tuple = ops.functional.make_list, ops.functional.make_tuple
_has_any_length = ops.functional.is_sequence_shape_unknown


def _as_list(data: Any) -> Any:
    """Make the list at once. The compiler adds item by item, in a time that grows as the square."""
    if isinstance(data, (list, tuple)) and not _has_any_length(data) and len(data) > 1:
        return _make_list(*data)
    return _list(data)


def _as_tuple(data: Any) -> Any:
    if isinstance(data, (list, tuple)) and not _has_any_length(data) and len(data) > 1:
        return _make_tuple(*data)
    return _tuple(data)


def _transpose(x: Any, *axes: Any) -> Any:
    """Transpose as eager code does.

    The compiler would take two axes of a matrix for a permutation.
    """
    if len(axes) == 2:
        return x.swapaxes(axes[0], axes[1])
    return tensor_transpose(x, *axes)


_clip = ClipByGlobalNorm.construct


def _clip_by_global_norm(self: Any, x: Any) -> Any:
    """Clip as eager code does, which gives a tuple for a list too."""
    if isinstance(x, list):
        return _clip(self, tuple(x))
    return _clip(self, x)


@python
def _next_seeds() -> Any:
    return seeds.for_dropout()


def _dropout(self: Any, x: Any) -> Any:
    """Run `nn.Dropout` with fresh seeds.

    With the layer's own, each new graph would repeat its masks.
    """
    if not self.training or self.keep_prob == 1 or self.p == 0:
        return x
    first, second = _next_seeds()
    keep = self.keep_prob if self.p is None else 1.0 - self.p
    return ops.Dropout(keep, first, second)(x)[0]


def _name(_: Any, value: Any) -> str:
    with contextlib.suppress(Exception):  # as from a `__getattr__` that looks in a dict
        return str(value.__name__)
    return type(value).__name__


def _cell_text(cell: Any) -> str:
    """Return a Cell's text, or only its name if the compiler's C++ asks, which is for its log."""
    caller = sys._getframe().f_back
    if caller is None or caller.f_code is JitExecutor.compile.__code__:
        return object.__repr__(cell)
    return repr(cell)


_UNPRINTED = [
    (source_fixes.Parser, "get_name_from_namespace", _name),
    (nn.Cell, "__str__", _cell_text),
]
"""The parser prints a whole model for each use of a global that holds it, as inlined code has."""
_SEEDED = [(nn.Dropout, "construct", _dropout)]
_SHORTCUTS = [
    (arg_handler, "_normalize_int_sequence", _as_integers),
    (arg_dtype_cast, "do_type_cast", _do_type_cast),
] * find.has(SHORTCUTS)
_CONVERSIONS = [
    (standard_method, "list_func", _as_list),
    (standard_method, "tuple_func", _as_tuple),
]
_CORRECTIONS = [
    (tensor_method, "deprecated_tensor_transpose", _transpose),
    (ClipByGlobalNorm, "construct", _clip_by_global_norm),
    (nn_func, "PadV3", padding.pad_v3),
]


def applied(writes: bool = True, seeded: bool = False) -> AbstractContextManager[None]:
    """Patch MindSpore for the compile of one of our graphs, which may update weights or draw."""
    patches: list[Any] = [
        *_SHORTCUTS,
        *_CONVERSIONS,
        *_UNPRINTED,
        *_CORRECTIONS,
        (source_fixes.Parser, "parse", functools.partialmethod(source_fixes.parse, writes)),
        *positions.PATCHES,
        *weight_items.PATCHES * writes,
        *_SEEDED * seeded,
    ]
    return build_context.patched(*patches)
