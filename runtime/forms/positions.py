"""Check a loop's indices in Python, before any graph can clamp them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


def of(keys: Sequence[Any], size: int) -> Any:
    """The positions that integers or equally long slices pick, as an array. None for other keys."""
    if len(keys) and all(type(key) is slice for key in keys):
        windows = [range(size)[key] for key in keys]
        same = len({len(window) for window in windows}) == 1 and len(windows[0])
        return np.array(windows, np.int32) if same else None
    found = np.asarray(keys) if all(isinstance(key, int | np.integer) for key in keys) else None
    if found is None or found.dtype.kind != "i":
        return None
    outside = found[(found < -size) | (found >= size)]
    if len(outside):
        return None  # indexing one by one raises the framework's own error
    return (found % size).astype(np.int32)


def on_any_axis(keys: Sequence[Any]) -> Any:
    """Like `of`, for an axis of unknown size. Whatever gathers them must fail on one outside."""
    if all(isinstance(key, int | np.integer) for key in keys):
        return np.array(keys, np.int64)
    if not all(type(key) is slice and key.stop is not None for key in keys):
        return None
    bounds = [bound or 0 for key in keys for bound in (key.start, key.stop, key.step)]
    return of(keys, max(bounds)) if min(bounds) >= 0 else None


def after_writes(keys: Sequence[Any], size: int) -> Any:
    """Where each slot's last value lies, among the old values followed by the written ones."""
    sources = list(range(size))
    for position, slot in enumerate(of(keys, size).flat, size):
        sources[slot] = position
    return np.array(sources, np.int32)
