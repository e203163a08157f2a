"""Look on disk before building a graph, and leave it there once it has run.

The code is always generated again, and is part of the key. So is each strategy that failed before:
its entry holds the error, which is raised again without the build that led to it.
"""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import importlib
import os
import platform
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from transpile.runtime import build_context, settings
from transpile.runtime.backends import Backend, GraphSpec, Observed
from transpile.runtime.disk import code
from transpile.runtime.disk.code import Uncacheable
from transpile.runtime.disk.key import Describer, Key
from transpile.runtime.disk.store import Record, Store
from transpile.runtime.errors import BuildError, summary
from transpile.runtime.objects import signature

LOADED = "loaded from the cache on disk"

_PASSING = re.compile("memory|alloc|ResourceExhausted|RecursionError|OSError", re.IGNORECASE)
"""Errors that say more about the moment than about the graph."""

_unpolished: dict[str, tuple[int, Store, Archive]] = {}


class Archive(Describer, Protocol):
    """The `archive` module of a framework's package, which stores and loads its graphs."""

    def save(self, graph: Any, result: Any, key: Key, taped: bool) -> Record: ...
    def load(self, record: Record, spec: GraphSpec, key: Key) -> Callable[..., Any]: ...
    def polish(self, record: Record) -> Record:
        """Finish a record that is marked `rough`. That is slow, so it waits for the exit."""


class Lookup:
    """The disk look-ups for one call, from the first strategy to the one that builds."""

    def __init__(self) -> None:
        folder = settings.cache_dir()
        store = Store(folder, settings.current.cache_size) if folder else None
        self._store = store if store and store.open() else None
        self._failures: dict[str, Record] = {}
        self.loaded = False
        self.refusal = ""
        """Why the graph isn't kept."""
        self.extra: dict[str, Any] = {}
        """What the caller keeps beside the graph. It may add to this until the first run."""
        self.files: list[str] = []

    @property
    def is_open(self) -> bool:
        return self._store is not None

    def notes(self) -> list[str]:
        refused = [f"not kept on disk: {self.refusal}"] if self.refusal else []
        return [LOADED] if self.loaded else refused

    def without_disk(self, backend: Backend, spec: GraphSpec, why: str) -> Callable[..., Any]:
        self.loaded, self.refusal = False, why if self._store else ""
        return backend.build(spec)

    def build(
        self,
        backend: Backend,
        spec: GraphSpec,
        also: Any = None,
        shared_calls: Iterable[tuple[Any, Any]] = (),
        keyed: GraphSpec | None = None,
    ) -> Callable[..., Any]:
        """Load a graph from disk, or build it and save it after its first run.

        Its key covers `also`, and `keyed` if that is given in place of `spec`.
        """
        keyed = keyed or spec
        self.loaded, self.refusal, self.extra = False, "", {}
        if self._store is None:
            return backend.build(spec)
        if not backend.STORES_GRAPHS:
            return self.without_disk(
                backend, spec, f"this release of {backend.NAME} can't store it"
            )
        archive: Any = importlib.import_module(f"transpile.runtime.{backend.NAME}.archive")
        key = Key(archive, shared_calls)
        try:
            name = key.of(_versions(), archive.state(spec), also, *_described(keyed, backend))
        except Exception as error:
            self.refusal = _reason(error)
            return backend.build(spec)
        self.files = key.files
        attempt = _Attempt(
            self, self._store, archive, key, name, spec.observed, spec.context.gradient
        )
        path = keyed.body.__code__.co_filename
        record = self._store.read(name)
        if record is not None and "error" in record.header:
            return _fail_again(record.header, path)
        try:
            graph = (record and attempt.load(record, spec)) or backend.build(spec)
        except BuildError as error:
            self._failures |= _failure(name, error, path, late=False)
            raise
        # Only now: an error that every strategy meets is the user's, and may be gone next time.
        while self._failures:
            self._store.write(*self._failures.popitem())
        return graph if self.loaded or self.refusal else _FirstRun(graph, attempt, path, spec.xla)


@dataclasses.dataclass
class _Attempt:
    start: Lookup
    store: Store
    archive: Archive
    key: Key
    name: str
    observed: Observed
    taped: bool

    def load(self, record: Record, spec: GraphSpec) -> Callable[..., Any] | None:
        if "refusal" in record.header:
            self.start.refusal = record.header["refusal"]
            return None
        try:
            graph = self.archive.load(record, spec, self.key)
        except OSError:
            return None
        except Exception as error:
            self._refuse(f"it failed to load ({summary(error.__cause__ or error)})")
            return None
        self.start.loaded, self.start.extra = True, record.header["extra"]
        self.observed.xla, acts, self.observed.notes = record.header["observed"]
        self.observed.effects.update([("", 0)] * acts)
        self._polish_later(record)
        return graph

    def save(self, graph: Any, result: Any) -> None:
        try:
            record = self.archive.save(graph, result, self.key, self.taped)
        except Exception as error:
            self._refuse(_reason(error))
            return
        record.header["extra"] = self.start.extra
        record.header["observed"] = (
            self.observed.xla,
            bool(self.observed.effects),
            self.observed.notes,
        )
        self.store.write(self.name, record)
        self._polish_later(record)

    def _refuse(self, why: str) -> None:
        self.start.refusal = why
        self.store.write(self.name, Record({"refusal": why}))

    def _polish_later(self, record: Record) -> None:
        if record.header.get("rough"):
            _unpolished[self.name] = os.getpid(), self.store, self.archive
            atexit.unregister(polish)
            atexit.register(polish)  # last in, so that it runs before the framework shuts down


class _FirstRun:
    """A graph that is saved once it has run, and so is known to work."""

    def __init__(self, graph: Any, attempt: _Attempt, path: str, xla: bool) -> None:
        self.graph, self.pending = graph, [(attempt, path, xla)]

    def __call__(self, *inputs: Any) -> Any:
        if not self.pending:
            return self.graph(*inputs)
        with build_context.LOCK:
            pending, self.pending = self.pending, []
        try:
            result = self.graph(*inputs)
        except BuildError as error:
            for attempt, path, xla in pending:
                for pair in _failure(attempt.name, error, path, late=True).items() if xla else ():
                    attempt.store.write(*pair)
            raise
        for attempt, *_ in pending:
            with build_context.scope():
                attempt.save(self.graph, result)
        return result


def polish() -> None:
    """Do the work on stored graphs that would have slowed a call."""
    while _unpolished:
        name, (owner, store, archive) = _unpolished.popitem()
        record = store.read(name) if owner == os.getpid() else None
        if record is not None and record.header.get("rough"):
            with contextlib.suppress(Exception):  # the rough one serves
                store.write(name, archive.polish(record))


def _versions() -> Any:
    numpy = getattr(sys.modules.get("numpy"), "__version__", None)
    chosen = {k: one for k, one in vars(settings.current).items() if not k.startswith("cache_")}
    python = sys.version, sys.flags.optimize, sys.platform, platform.machine()
    return code.own_version(), python, numpy, chosen, build_context.current()


def _described(spec: GraphSpec, backend: Backend) -> list[Any]:
    """Every field of a graph spec, with the shape and dtype of a tensor in place of its values."""
    if spec.context.nested or spec.context.replica:
        raise Uncacheable("it is part of another graph, or of a distributed step")
    if signature.COMPOSITE in map(signature.kind_of, spec.inputs):
        raise Uncacheable("it takes a ragged tensor or the like")
    if any(getattr(one, "const_arg", False) for one in spec.inputs):
        raise Uncacheable("an argument is marked `const_arg`, so its values are in the graph")
    inputs = [
        (one,)
        if signature.kind_of(one) == signature.VARIABLE
        else (spec.dynamic_shapes.get(k, backend.describe(one)[0]), backend.describe(one)[1])
        for k, one in enumerate(spec.inputs)
    ]
    # A number that has become an input is still passed, to a parameter that nothing reads.
    numbers = {k for k, one in enumerate(spec.args) if type(one) in (int, float)}
    unread = numbers and numbers & code.unread(spec.body.__code__)
    args = [None if k in unread else one for k, one in enumerate(spec.args)]
    return [
        *(
            vars(spec)
            | {"inputs": inputs, "args": args, "observed": None, "repeats": bool(spec.repeats)}
        ).items()
    ]


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Uncacheable) else f"that failed ({summary(error)})"


def _failure(name: str, error: BuildError, path: str, late: bool) -> dict[str, Record]:
    """The record of an error, with the lines of the generated file that it passed through."""
    cause = error.__cause__ or error
    lines = [f.lineno for f in traceback.extract_tb(cause.__traceback__) if f.filename == path]
    lines += map(int, re.findall(re.escape(path) + r'(?::|", line )(\d+)', str(cause)))
    header = {"error": summary(cause), "lines": lines, "late": late}
    return {} if _PASSING.search(summary(cause)) else {name: Record(header)}


def _fail_again(header: dict[str, Any], path: str) -> Callable[..., Any]:
    """Fail as the earlier process did: now, or for XLA on the first run."""
    kind, _, text = header["error"].partition(": ")
    places = "".join(f"\n{path}:{line}:" for line in header["lines"])
    fail = functools.partial(_raise, type(kind, (Exception,), {})(text + places))
    return fail if header["late"] else fail()


def _raise(cause: Exception, *_: Any) -> Any:
    raise BuildError from cause
