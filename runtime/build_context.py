"""The context in which a graph is built: it owns the lock, the patches and the helpers' mode.

Whatever a build changes in the process is changed through `scope`, `patched` or `undone_by`, and is
put back when the build ends in any way, an interrupt included. The state is the process's and not
a thread's, because MindSpore infers types on threads of its own. docs/architecture.md lists what
other threads can notice.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

STRICT = "strict"
"""The mode in which a helper whose conditions fail raises, so that another strategy can be tried.
"""
ADAPTIVE = "adaptive"
"""The mode in which a helper whose conditions fail runs the plain loop."""
PLAIN = "plain"
"""The mode in which every helper runs the plain loop."""

_SHORTEST = 3
LOCK = threading.RLock()
_modes = [ADAPTIVE]
_openings: list[tuple[int, list[int]]] = []
_concessions: list[dict[str, list[str]] | None] = [None]
_thread = threading.local()
_scopes: list[contextlib.ExitStack] = []
_interrupts: list[BaseException] = []
_ABSENT = object()

Patch = tuple[Any, str, Any]
"""A module or class, the name of one of its attributes, and the value that it is to have."""


class ConditionFailed(TypeError):
    """A helper can't do what the generated code asks of it, for these shapes and dtypes."""


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """The making of one graph, from its source to its compile. Scopes may nest."""
    with LOCK, _interrupts_noted() as shield, contextlib.ExitStack() as stack:
        try:
            _scopes.append(stack)
            stack.callback(_scopes.remove, stack)
            if gc.isenabled():  # a full collection of a framework's heap takes longer than a build
                stack.callback(gc.enable)
                gc.disable()
            yield
        finally:
            shield()


@contextlib.contextmanager
def _interrupts_noted() -> Iterator[Callable[[], None]]:
    """See that Ctrl-C ends the build, even if a framework catches it or turns it into an error.

    Yields a function after whose call an interrupt waits for the end of the block.
    """
    main = threading.current_thread() is threading.main_thread()
    usual = signal.getsignal(signal.SIGINT) if main and not _scopes else None
    shielded: list[bool] = []
    if not callable(usual):
        yield lambda: None
        return

    def handler(number: int, frame: Any) -> None:
        try:
            usual(number, frame)
        except BaseException as interrupt:
            _interrupts.append(interrupt)
            if not shielded:
                raise

    try:
        signal.signal(signal.SIGINT, handler)
        yield functools.partial(shielded.append, True)
    finally:
        signal.signal(signal.SIGINT, usual)
        noted, _interrupts[:] = _interrupts[:1], []
        for interrupt in noted:
            raise interrupt from None


def check_interrupt() -> None:
    """Raise an interrupt that a framework has swallowed, rather than try the next strategy."""
    for interrupt in _interrupts:
        raise interrupt from None


@contextlib.contextmanager
def undone_by(undo: Callable[[], object]) -> Iterator[None]:
    """Call `undo` when the block ends, or when the build does if an interrupt has prevented that.

    Make the change inside the block. `undo` must be harmless if it was made only in part.
    """
    pending = [undo]

    def finish() -> None:
        for one in pending:
            one()
        pending.clear()

    afterwards(finish)
    try:
        yield
    finally:
        finish()


@contextlib.contextmanager
def patched(*patches: Patch) -> Iterator[None]:
    """Replace attributes of a framework's modules or classes until the block ends."""
    usual = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name, _ in patches]

    def restore() -> None:
        for owner, name, value in usual:
            if value is not _ABSENT:
                setattr(owner, name, value)
            elif name in vars(owner):
                delattr(owner, name)

    with undone_by(restore):
        for owner, name, value in patches:
            setattr(owner, name, value)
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
    """Call `tidy` when the outermost build ends.

    In someone else's graph, whose end is unknown, never.
    """
    if _scopes:
        _scopes[0].callback(tidy)


@contextlib.contextmanager
def mode(chosen: str) -> Iterator[None]:
    """Set the helpers' mode, for every thread."""
    with LOCK, thread_mode(None):
        before = _modes[0]
        with undone_by(lambda: _modes.__setitem__(0, before)):
            _modes[0] = chosen
            yield


@contextlib.contextmanager
def thread_mode(chosen: str | None) -> Iterator[None]:
    """A mode for this thread alone, which may wait for others and so must not take the lock."""
    usual, _thread.mode = getattr(_thread, "mode", None), chosen
    try:
        yield
    finally:
        _thread.mode = usual


def current() -> str:
    return getattr(_thread, "mode", None) or _modes[0]


def unrolls(count: Any) -> bool:
    """Whether an emitted loop is so short that rolling it would only make its steps slower.

    The decorator has weighed that already.
    """
    return type(count) is int and 0 < count <= _SHORTEST and current() != STRICT


@contextlib.contextmanager
def opening(longest: int = 0) -> Iterator[list[int]]:
    """Have the helpers unroll, up to this count, the loops that they could roll.

    Gives a list, to which they add the count of each such loop.
    """
    with LOCK:
        _openings.append((longest, counts := list[int]()))
        try:
            yield counts
        finally:
            _openings.pop()


def opens(count: Any) -> bool:
    """Whether a loop that could be rolled is to be unrolled, with the results of a rolled one."""
    if not (_openings and type(count) is int and count > 0):
        return False
    longest, counts = _openings[-1]
    counts.append(count)
    return count <= longest


@contextlib.contextmanager
def conceding(places: dict[str, list[str]] | None) -> Iterator[None]:
    """Have a loop whose strategy can't be built take another where it stands, and the build go on.

    `places` gets the place of each, with that strategy and the reason. If it is None, they fail.
    """
    before = _concessions[0]
    with undone_by(lambda: _concessions.__setitem__(0, before)):
        _concessions[0] = places
        yield


def concedes(reason: str, count: Any, place: str | None, instead: str = "") -> bool:
    """Whether the loop at a place is to take the strategy `instead`, or else to be unrolled.

    Only the decorator's code gives its helpers a `place`.
    """
    places = _concessions[0]
    if places is None or place is None or type(count) is not int or count <= 0:
        return False
    if current() != STRICT:
        return False
    places[place] = [instead, reason]
    return True


def give_up(reason: str) -> bool:
    """Raise in the strict mode, and otherwise return False.

    A helper calls this before it falls back.
    """
    if current() == STRICT:
        raise ConditionFailed(reason)
    return False
