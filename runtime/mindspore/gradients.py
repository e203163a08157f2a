"""Put another function inside what `ms.grad` or `ms.value_and_grad` has returned."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from transpile.runtime.objects.functions import wrapped


def differentiating(gradient: Any, change: Callable[[Any], Any]) -> Callable[..., Any] | None:
    code, inside = getattr(gradient, "__code__", None), wrapped(gradient)
    if code is None or len(inside) != 1 or "fn_" not in code.co_freevars:
        return None
    cells = dict(zip(code.co_freevars, gradient.__closure__))
    cells["fn_"] = types.CellType(change(inside[0]))
    return types.FunctionType(code, gradient.__globals__, closure=tuple(cells.values()))
