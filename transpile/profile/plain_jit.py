"""What the probes of the frameworks' own compilers share.

Neither says why it compiles, so each compile's arguments are compared with those of earlier ones.
"""

from __future__ import annotations

import contextlib
import inspect
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from transpile.profile import events
from transpile.profile.recorder import Recorder, Span, Subject
from transpile.runtime import backends
from transpile.runtime.backends import Context
from transpile.runtime.diagnostics import history
from transpile.runtime.objects import signature
from transpile.runtime.objects.changes import Change, Sketch
from transpile.runtime.objects.functions import is_library, unwrap
from transpile.runtime.objects.guards import Guards

REWRAPPED, CONSTANTS = "rewrapped", "constants"
"""Aspects of a change that only plain jit knows."""
CURES = {
    REWRAPPED: "wrap it once, outside the loop, and call that",
    CONSTANTS: "pass `ms.mutable(...)` of {}, or use `@auto_graph`",
}

_REMEMBERED = 32
_UNKNOWN = Change("no cause was found: its arguments look like those of an earlier compile")


@dataclass
class Request:
    """The call that a framework is asked to compile a function for."""

    arguments: Mapping[str, Any]
    wrapper: Hashable
    """Tells apart the wrappers of one function, each of which has a cache of its own."""
    context: Context = Context()
    suspects: list[Change] = field(default_factory=list)
    """The cause, where no argument seems to have changed."""


def named(parameters: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    try:
        bound = parameters.bind(*args, **kwargs)
    except TypeError:
        return {"args": tuple(args), "kwargs": dict(kwargs)}
    bound.apply_defaults()
    return dict(bound.arguments)


class PlainJit:
    def __init__(self, recorder: Recorder, compiler: str, sketch: Callable[[Any], Sketch]) -> None:
        self._recorder, self._compiler, self._sketch = recorder, compiler, sketch
        self._subjects: weakref.WeakKeyDictionary[Any, Subject] = weakref.WeakKeyDictionary()
        self._earlier: dict[Subject, deque[tuple[Hashable, history.Occasion]]]
        self._earlier = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def _subject(self, function: types.FunctionType) -> Subject | None:
        """Return what a compile counts towards.

        None for a library's function that works for another.
        """
        if str(function.__globals__.get("__name__")).startswith(("transpile.", "transpiled_")):
            return None
        library = is_library(function)
        if library and self._recorder.current not in (None, self._subjects.get(function)):
            return None
        if function not in self._subjects:
            name = function.__code__.co_qualname
            if library:
                with self._recorder.aside(f"find what `{name}` serves"):
                    served = [getattr(x, "__name__", type(x).__name__) for x in _held(function)]
                    name = " of ".join([name.rpartition("<locals>.")[2], *served[:1]])
            subject = self._recorder.subject(name, function.__code__, self._compiler, library)
            self._subjects[function] = subject
        return self._subjects[function]

    def call(self, function: types.FunctionType) -> contextlib.AbstractContextManager[Any]:
        subject = self._subject(function)
        return self._recorder.call(subject) if subject else contextlib.nullcontext()

    @contextlib.contextmanager
    def compile(
        self, function: types.FunctionType, ask: Callable[[], Request]
    ) -> Iterator[Span | None]:
        """Gives the compile that the graph belongs to, which for our own graphs is the outer."""
        subject = self._subject(function)
        if subject is None:
            yield self._recorder.compiling
            return
        why = [_UNKNOWN]
        with self._recorder.aside(f"find why `{subject.name}` compiled"):
            request = ask()
            why = self._why(subject, request)
        if why == [history.FIRST_CALL]:
            with self._recorder.aside(f"find what `{subject.name}` calls"):
                self._reach(subject, function, request)
        with self._recorder.compile(subject, why, retry=False) as span:
            yield span

    def _why(self, subject: Subject, request: Request) -> list[Change]:
        sketches: Any = {name: self._sketch(value) for name, value in request.arguments.items()}
        now = history.Occasion(sketches, sketches, {self._compiler: request.context})
        earlier = list(self._earlier[subject])
        self._earlier[subject].appendleft((request.wrapper, now))
        if not earlier:
            return [history.FIRST_CALL]
        alike = [pair for pair in earlier if pair[1].keys.keys() == now.keys.keys()]
        cached = [old for wrapper, old in alike if wrapper == request.wrapper]
        if cached:
            return now.since(min(cached, key=now.distance)) or request.suspects or [_UNKNOWN]
        receiver = [
            one for _, old in alike[:1] for one in now.since(old) if one.subject == "`self`"
        ]
        return receiver or [Change(f"it was given to `{self._compiler}` again", REWRAPPED)]

    def _reach(self, subject: Subject, function: types.FunctionType, request: Request) -> None:
        guards = Guards()
        held = _held(function) if subject.library else []
        guards.add([function, *held, *request.arguments.values()], baked=False)
        places = sorted({(code.co_filename, code.co_firstlineno) for code in guards.codes})
        for file, _ in places:
            self._recorder.keep(file)
        self._recorder.write(events.Reaches(subject.number, places))


def _held(function: types.FunctionType) -> list[Any]:
    """The user's functions and the models that a library's function closes over."""
    found, pending = [], [function]
    for one in pending:
        for cell in one.__closure__ or ():
            try:
                value = unwrap(cell.cell_contents)
            except ValueError:
                continue
            value = value.__self__ if isinstance(value, types.MethodType) else value
            if isinstance(value, types.FunctionType) and is_library(value):
                pending += [value] * (value not in pending)
            elif isinstance(value, types.FunctionType) or _is_layer(value):
                found.append(value)
    return found


def _is_layer(value: Any) -> bool:
    plain = signature.kind_of(value) != signature.OBJECT
    forward = any(hasattr(type(value), name) for name in ("construct", "call"))
    return not plain and forward and backends.of_class(type(value)) is not None
