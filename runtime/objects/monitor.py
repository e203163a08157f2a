"""Watch a build for the Python effects of code that wasn't analysed.

Such an effect would happen once, while the graph is built, and not on each call. Output and calls
of the clock, the system and the like are stopped before they happen. Writes are undone afterwards.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import sysconfig
import threading
import types
from collections.abc import Collection, Iterator
from typing import Any

from transpile.runtime import backends
from transpile.runtime.errors import BuildError, EffectSeen
from transpile.runtime.objects import purity
from transpile.runtime.objects.scan import Findings
from transpile.runtime.objects.snapshot import Snapshot

_TRUSTED = frozenset((*backends.PACKAGES, "transpile", "importlib", "_frozen_importlib", "numpy"))
_RELAYS = frozenset(("converted_call", "_call_unconverted", "print_", "_py_print"))
"""The functions through which AutoGraph makes the calls of the code that it has converted."""
_FORMATTERS = frozenset(("__str__", "__repr__", "__format__"))
_INSTALLED = tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})


@contextlib.contextmanager
def watching(found: Findings, calls: bool) -> Iterator[None]:
    """Raises `EffectSeen` if the block has an effect, and leaves no trace of it either way.

    With `calls`, each call of a function that is written in C is checked, which slows the block.
    """
    for name in found.iterators[:1]:
        raise EffectSeen(f"code that can't be analysed may advance the Python iterator {name}")
    snapshot, stops = Snapshot(found), _Stops(found.codes)
    failure: BaseException | None = None
    try:
        with snapshot.read_only_arrays(), stops.installed(calls):
            yield
    except (BuildError, EffectSeen) as error:
        failure = error
    finally:
        writes = snapshot.restore()
    seen = stops.seen or (failure if isinstance(failure, EffectSeen) else None)
    if seen is not None:
        raise seen from None
    if writes and (failure is None or not all(write.first_use for write in writes)):
        write = min(writes, key=lambda one: one.first_use)
        raise EffectSeen(write.text, first_use=write.first_use)
    if failure is not None:
        raise failure


class _Stops:
    """Stops this thread's effects. The first is kept, in case the code catches the exception."""

    def __init__(self, codes: Collection[types.CodeType]) -> None:
        self.codes, self.thread = codes, threading.get_ident()
        self.seen: EffectSeen | None = None

    @contextlib.contextmanager
    def installed(self, calls: bool) -> Iterator[None]:
        usual: Any = sys.getprofile()
        with contextlib.redirect_stdout(_Output(sys.stdout, self)):
            try:
                if calls:
                    sys.setprofile(self._event)
                yield
            finally:
                if calls and hasattr(usual, "enable"):  # `cProfile`, which isn't a function
                    usual.enable()
                elif calls:
                    sys.setprofile(usual)

    def stop(self, text: str, frame: types.FrameType | None) -> None:
        while frame is not None and not self._is_users(frame):
            frame = frame.f_back
        place = (frame.f_code.co_filename, frame.f_lineno) if frame else None
        self.seen = self.seen or EffectSeen(text, place)
        raise self.seen

    def _is_users(self, frame: types.FrameType) -> bool:
        path = frame.f_code.co_filename
        own = not path.startswith((*_INSTALLED, "<frozen")) and _package(frame) not in _TRUSTED
        return own or frame.f_code in self.codes

    def _event(self, frame: types.FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            owner = function.__self__
            home = function.__module__ or (owner if type(owner) is type else type(owner)).__module__
            if not _is_pure(home, function.__name__):
                self._check(frame, f"{home}.{function.__name__}")
        elif event == "call" and frame.f_code.co_name in _FORMATTERS:
            value = frame.f_locals.get("self")
            backend = backends.of_class(type(value))
            if backend and backend.classify(type(value)) in ("tensor", "variable"):
                caller = frame.f_back
                while caller is not None and caller.f_code.co_name in _RELAYS:
                    caller = caller.f_back
                if caller is not None and self._is_users(caller):
                    self.stop("it formats a tensor as text", frame)

    def _check(self, frame: Any, name: str) -> None:
        """Stop a call that the user's code makes, directly or through Python's library."""
        while frame is not None and not self._is_users(frame):
            if _package(frame) not in _TRUSTED:
                name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
            elif frame.f_code.co_name not in _RELAYS:
                return
            frame = frame.f_back
        shown = name.removeprefix("builtins.").lstrip("_")
        self.stop(f"`{shown}` runs in Python, outside any graph", frame)


class _Output:
    """Standard output, which the thread that is building may not write to."""

    def __init__(self, stream: Any, stops: _Stops) -> None:
        self._stream, self._stops = stream, stops

    def write(self, text: str) -> Any:
        if threading.get_ident() == self._stops.thread:
            self._stops.stop("it prints from Python", sys._getframe())
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _package(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@functools.cache
def _is_pure(module: str, name: str) -> bool:
    return purity.is_pure(f"{module}.{name}")
