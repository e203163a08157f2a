"""Ask the framework for the shapes and dtypes that one call of a catalogued operator gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from transpile.passes.analyse.types import UNKNOWN, Seq, Tensor, Type, data, sequence
from transpile.runtime import backends

_MOST_ELEMENTS = 1 << 20
"""The most elements in an operand that is probed, since MindSpore has to run the operator."""


class _NoExample(Exception):
    """Too little is known of an argument."""


@functools.lru_cache(maxsize=4096)
def result_of(
    framework: str, callee: Any, args: tuple[Type, ...], keywords: tuple[tuple[str, Type], ...]
) -> Type:
    """Return the type that a call gives, or `UNKNOWN` if it raises.

    A string stands for a tensor's method.
    """
    backend = backends.load(framework)
    try:
        with backend.probing() as make:
            values = [_example(one, make) for one in args]
            function = getattr(values.pop(0), callee) if isinstance(callee, str) else callee
            result = function(*values, **{name: _example(one, make) for name, one in keywords})
            return _type(result, backend)
    except Exception:
        return UNKNOWN


def _example(kind: Type, make: Callable[..., Any]) -> Any:
    if data(kind) is not UNKNOWN:
        return data(kind)
    if isinstance(kind, Seq) and kind.items is not None:
        return kind.kind(_example(item, make) for item in kind.items)
    if isinstance(kind, Tensor) and kind.settled and not kind.weak:
        if math.prod(kind.sizes or ()) <= _MOST_ELEMENTS:
            return make(kind.sizes, kind.dtype)
    raise _NoExample


def _type(value: Any, backend: backends.Backend) -> Type:
    if isinstance(value, list | tuple):
        return sequence(type(value), (_type(item, backend) for item in value))
    return Tensor(*backend.describe(value))
