"""Lay a warning at the user's call, however many of our frames lie in between."""

from __future__ import annotations

import inspect
import warnings


def warn(warning: Warning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("transpile."):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
