"""Attribute a warning to the user's call, however many of our frames lie in between."""

from __future__ import annotations

import inspect
import types
import warnings


def _users_frame() -> tuple[types.FrameType | None, int]:
    """The nearest frame that isn't ours, and how far it is from our caller."""
    frame, level = inspect.currentframe(), 0
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("transpile."):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(warning: Warning) -> None:
    warnings.warn(warning, stacklevel=_users_frame()[1])


def place() -> tuple[str, int]:
    frame, _ = _users_frame()
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
