"""Have a graph read and write parts of a weight as eager code does.

The compiler's slice of a weight doesn't wait for an earlier write. And its `weight[key] = value`
changes the weight only for some keys: for a slice or a mask it makes a new tensor, and drops that.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from mindspore import Parameter, ops

from transpile.runtime.build_context import Patch
from transpile.runtime.mindspore._internals import compile_utils, index_by_slice, index_by_tuple

_SETTERS = re.compile(
    "tensor_setitem_by_((slice|bool|ellipsis_with_[a-z]+)|list|(tensor|tuple)_with_[a-z]+)"
)
"""The functions behind `x[key] = value`. Those in the second group never write in place."""


def _loaded(data: Any) -> Any:
    """Return a weight through an operator that waits for earlier writes."""
    if isinstance(data, Parameter):
        return ops.reshape(data, data.shape)
    return data


def _index_by_slice(data: Any, index: Any) -> Any:
    return index_by_slice(_loaded(data), index)


def _index_by_tuple(data: Any, index: Any) -> Any:
    return index_by_tuple(_loaded(data), index)


def _storing(usual: Callable[..., Any], always: bool) -> Callable[..., Any]:
    def setter(data: Any, *args: Any) -> Any:
        new = usual(data, *args)
        if not isinstance(data, Parameter):
            return new
        if always or not isinstance(new, Parameter):
            ops.assign(data, new)
        return data

    return setter


PATCHES: list[Patch] = [
    (compile_utils, "tensor_index_by_slice", _index_by_slice),
    (compile_utils, "tensor_index_by_tuple", _index_by_tuple),
    *(
        (compile_utils, name, _storing(usual, bool(found[2])))
        for name, usual in vars(compile_utils).items()
        if (found := _SETTERS.fullmatch(name))
    ),
]
