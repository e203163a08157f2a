"""What the code around a graph that is being built rules out."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from transpile.runtime import build_context
from transpile.runtime.mindspore._internals import JitExecutor, pynative_executor
from transpile.runtime.objects.functions import closed_over

_MAPS = frozenset(("vmap", "jacrev", "jacfwd"))
_MAPPED = ("_Vmap.__call__.<locals>.", "jacrev.<locals>.", "jacfwd.<locals>.")


def _compiling() -> Iterator[Any]:
    """The functions that `ms.jit` is compiling. It may be asking from another thread."""
    frame: Any
    for frame in sys._current_frames().values():
        while frame is not None:
            if frame.f_code is JitExecutor.compile.__code__:
                yield frame.f_locals["self"].fn
            frame = frame.f_back


def _is_mapped(function: Any) -> bool:
    return str(getattr(function, "__qualname__", "")).startswith(_MAPPED)


def _maps(function: Any) -> bool:
    """Whether it is a vmap, names one, or calls one directly."""
    code = getattr(function, "__code__", None)
    if code is None:
        return False
    if not _MAPS.isdisjoint(code.co_names):
        return True
    reached = [function, *map(function.__globals__.get, code.co_names), *closed_over(function)]
    return any(map(_is_mapped, reached))


def is_under_vmap() -> bool:
    """Whether someone else's graph is being built, and is seen to hold a vmap."""
    return not build_context.has_fallback() and any(map(_maps, _compiling()))


def obstacle(draws: bool) -> str | None:
    """Why a loop mustn't be rolled."""
    if draws and pynative_executor.requires_grad():
        return "MindSpore's tape would draw other random numbers for the gradient"
    if is_under_vmap():
        return "MindSpore crashes on a vmap of the gradient of a rolled loop"
    return None
