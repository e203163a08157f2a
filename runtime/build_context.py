"""How the helpers are to behave in the graph that is being built.

The state is the process's and not a thread's, because MindSpore infers on threads of its own.
"""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator

STRICT = "strict"
"""A helper whose conditions fail raises, so that the planner can pick another rung and say so."""
ADAPTIVE = "adaptive"
"""A helper whose conditions fail runs the plain loop."""
PLAIN = "plain"
"""Every helper runs the plain loop."""

LOCK = threading.RLock()
_modes = [ADAPTIVE]
_thread = threading.local()
_scopes: list[contextlib.ExitStack] = []


class ConditionFailed(TypeError):
    pass


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """The making of one graph, from its source to its compile."""
    with LOCK, contextlib.ExitStack() as stack:
        _scopes.append(stack)
        stack.callback(_scopes.pop)
        if gc.isenabled():  # one full collection of a framework's heap takes longer than a build
            gc.disable()
            stack.callback(gc.enable)
        yield


@contextlib.contextmanager
def unlocked() -> Iterator[None]:
    """Let go of the lock, for a trace that waits for threads which may build graphs too."""
    state = LOCK._release_save()  # type: ignore[attr-defined]
    try:
        yield
    finally:
        LOCK._acquire_restore(state)  # type: ignore[attr-defined]


def has_fallback() -> bool:
    """Whether the graph that is being built is ours, so that eager code can run in its place."""
    return bool(_scopes)


def afterwards(tidy: Callable[[], object]) -> None:
    """Call this when the graph is made. In someone else's graph that is unknown, so never."""
    if _scopes:
        _scopes[0].callback(tidy)


@contextlib.contextmanager
def mode(chosen: str) -> Iterator[None]:
    with LOCK, thread_mode(None):
        _modes.append(chosen)
        try:
            yield
        finally:
            _modes.pop()


@contextlib.contextmanager
def thread_mode(chosen: str | None) -> Iterator[None]:
    """A mode for this thread alone, which may wait for others and so must not take the lock."""
    usual, _thread.mode = getattr(_thread, "mode", None), chosen
    try:
        yield
    finally:
        _thread.mode = usual


def current() -> str:
    return getattr(_thread, "mode", None) or _modes[-1]


def give_up(reason: str) -> bool:
    """Called by a helper before it falls back. Returns False, for use as its answer."""
    if current() == STRICT:
        raise ConditionFailed(reason)
    return False
