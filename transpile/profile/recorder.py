"""Time the compiles and calls that the probes see, in the script's process."""

from __future__ import annotations

import contextlib
import itertools
import linecache
import os
import threading
import time
import types
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from transpile.profile import events
from transpile.runtime.diagnostics import history
from transpile.runtime.errors import summary
from transpile.runtime.objects.changes import Change


@dataclass(eq=False)
class Subject:
    """A function, as one compiler sees it."""

    number: int
    name: str
    library: bool
    unrun: bool = False
    """Whether it has a new graph that has yet to run."""


@dataclass
class Span:
    """A call or compile that is under way."""

    subject: Subject
    outcome: str
    compile: int | None = None
    nodes: int | None = None
    detail: str = ""
    excluded: float = 0.0
    """The time of the compiles inside it, and of our own work."""
    start: float = field(default_factory=time.perf_counter)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.spans: list[Span] = []


class Recorder:
    def __init__(self, log: str) -> None:
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        self._log: int | None = os.open(log, flags)
        self._process = os.getpid()
        self._thread = _Thread()
        self._numbers = itertools.count()
        self._subjects: dict[Hashable, Subject] = {}
        self._files: set[str] = set()

    def write(self, event: events.Event) -> None:
        """Write an event unbuffered, so that a crash loses nothing.

        A forked worker stays silent.
        """
        if self._log is None or os.getpid() != self._process:
            return
        try:
            os.write(self._log, events.encode(event))
        except OSError as error:
            self._log = None
            os.write(2, f"transpile profile: recording stopped: {error.strerror}\n".encode())

    def keep(self, file: str) -> None:
        if file not in self._files:
            self._files.add(file)
            self.write(events.Read(file, "".join(linecache.getlines(file))))

    def subject(self, name: str, code: types.CodeType, compiler: str, library: bool) -> Subject:
        facts = name, code.co_filename, code.co_firstlineno, compiler, library
        if facts not in self._subjects:
            self._subjects[facts] = Subject(next(self._numbers), name, library)
            self.write(events.Defined(self._subjects[facts].number, *facts))
            if not library:
                self.keep(code.co_filename)
        return self._subjects[facts]

    @property
    def current(self) -> Subject | None:
        """The innermost function that is being called or compiled on this thread."""
        return self._thread.spans[-1].subject if self._thread.spans else None

    @property
    def compiling(self) -> Span | None:
        """The innermost compile on this thread."""
        return next((one for one in self._thread.spans[::-1] if one.compile is not None), None)

    @contextlib.contextmanager
    def aside(self, purpose: str) -> Iterator[None]:
        """Mark our own work, which counts towards no function and never fails the script."""
        start = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.write(events.Noted(f"couldn't {purpose} ({summary(error)})"))
        self._exclude(time.perf_counter() - start)

    def _exclude(self, seconds: float) -> None:
        for span in self._thread.spans:
            span.excluded += seconds

    @contextlib.contextmanager
    def compile(self, subject: Subject, why: Sequence[Change], retry: bool) -> Iterator[Span]:
        outer, number = self.compiling, next(self._numbers)
        span = Span(subject, events.BUILT, number)
        inside = outer.compile if outer else None
        self.write(events.Began(number, subject.number, span.start, list(why), inside, retry))
        self._thread.spans.append(span)
        try:
            yield span
        except history.Diverted:
            span.outcome = events.DIVIDED
            raise
        except BaseException as error:
            span.outcome, span.detail = events.FAILED, span.detail or summary(error)
            raise
        finally:
            self._thread.spans.pop()
            end = time.perf_counter()
            seconds = end - span.start - span.excluded
            self._exclude(seconds)
            subject.unrun |= span.outcome == events.BUILT and outer is None
            self.write(events.Ended(number, end, seconds, span.outcome, span.nodes, span.detail))

    @contextlib.contextmanager
    def call(self, subject: Subject) -> Iterator[Span]:
        """Time a call. One that is made while a graph is traced runs nothing, and is left out."""
        span = Span(subject, "")
        if self.compiling:
            yield span
            return
        self._thread.spans.append(span)
        try:
            yield span
        except history.Diverted:
            span.outcome = events.UNFINISHED
            raise
        except BaseException:
            span.outcome = events.RAISED
            raise
        finally:
            end = time.perf_counter()
            self._thread.spans.pop()
            kind = span.outcome or (events.FIRST if subject.unrun else events.STEP)
            if kind in (events.FIRST, events.RAISED):
                subject.unrun = False
            seconds = end - span.start - span.excluded
            self.write(events.Called(subject.number, span.start, end, seconds, kind))
