"""Save the Python state that a trace can reach, find what the trace changed, and put it back."""

from __future__ import annotations

import collections
import contextlib
import random
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from transpile.runtime import backends
from transpile.runtime.objects import signature
from transpile.runtime.objects.changes import Place
from transpile.runtime.objects.functions import is_library
from transpile.runtime.objects.scan import ABSENT, Findings, items_of

_CONTAINERS = (list, dict, set, collections.deque)
_ANY_NAME = frozenset(("setattr", "delattr", "vars", "__dict__", "__setattr__"))
_DATA = (signature.PLAIN, signature.FLOAT, signature.TENSOR, signature.VARIABLE, signature.ARRAY)


class Write(NamedTuple):
    """A change that the trace made."""

    text: str
    first_use: bool
    """Whether it looks like a cache that is filled once, or a layer that builds itself."""


class Snapshot:
    """The saved state of the objects that a trace can reach.

    Only attributes that the user's code names are saved, so other threads' work is left alone.
    """

    def __init__(self, found: Findings) -> None:
        self._names = None if _ANY_NAME & found.names else found.names
        self._undo: list[Callable[[], Write | None]] = []
        self._arrays: list[Any] = []
        self._seen: set[int] = set()
        self._generator(random._inst, "`random`")
        if (numpy_random := sys.modules.get("numpy.random")) is not None:
            self._generator(numpy_random.mtrand._rand, "`numpy.random`")
        for key, value in found.reached.items():
            self._save(value, found.places.get(key, Place(type(value).__name__)))

    @contextlib.contextmanager
    def read_only_arrays(self) -> Iterator[None]:
        """Make NumPy arrays read-only for the block, which costs less than a copy of each."""
        for array in self._arrays:
            array.flags.writeable = False
        try:
            yield
        finally:
            for array in sorted(self._arrays, key=lambda one: one.base is not None):
                array.flags.writeable = True

    def restore(self) -> list[Write]:
        """Undo every change, and say what those that matter were."""
        return [write for undo in self._undo if (write := undo())]

    def _save(self, value: Any, place: Place) -> None:
        if signature.kind_of(value) == signature.ARRAY:
            self._arrays += [value] * value.flags.writeable
        elif isinstance(value, types.FunctionType):
            if not is_library(value):
                self._function(value)
        elif isinstance(value, types.ModuleType | type):
            if not is_library(value):
                self._attributes(value, place, self._names)
        elif isinstance(value, random.Random) or type(value).__module__.startswith("numpy.random"):
            self._generator(value, str(place))
        elif signature.kind_of(value) not in _DATA:
            self._object(value, place)

    def _object(self, value: Any, place: Place) -> None:
        backend = backends.of_class(type(value))
        if isinstance(value, _CONTAINERS):
            self._container(value, place, first_use=None)
        if backend is None or isinstance(value, _CONTAINERS):
            self._attributes(value, place, self._names)
            return
        if not is_library(type(value)):
            self._attributes(value, place, self._names and self._names - backend.IDLE)
        self._framework_object(value, place, backend.IDLE)

    def _framework_object(self, value: Any, place: Place | None, idle: frozenset[str]) -> None:
        """Save all of a framework's object, so that a build which is cut short can start again.

        Without a `place` it is the framework's bookkeeping, and is restored in silence.
        """
        if id(value) in self._seen or not hasattr(value, "__dict__"):
            return
        self._seen.add(id(value))
        silent = idle
        if type(value).__module__.startswith(
            "tensorflow."
        ):  # such as an iterator's count of traces
            silent |= {name for name, held in vars(value).items() if type(held) is int}
        self._attributes(value, place, None, first_use=True, silent=silent)
        for name, held in vars(value).items():
            inner = None if place is None or name in idle else place.at(f".{name}")
            if name == "_tracker":
                self._framework_object(held, None, idle)
            elif isinstance(held, _CONTAINERS):
                self._container(held, inner, first_use=True)
                for part in held.values() if place is None and isinstance(held, dict) else ():
                    self._container(part, None, first_use=True)

    def _function(self, function: types.FunctionType) -> None:
        if id(function.__globals__) not in self._seen:
            self._seen.add(id(function.__globals__))
            self._space(function.__globals__, Place("", "the global"), self._names)
        self._attributes(function, Place(function.__name__), self._names)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._cell(cell, Place(name, "the closure variable"))

    def _cell(self, cell: types.CellType, place: Place) -> None:
        if cell != types.CellType():
            before = cell.cell_contents

            def undo() -> Write | None:
                now, cell.cell_contents = cell.cell_contents, before
                return None if _same(now, before) else Write(f"it sets {place}", _is_unset(before))

            self._undo.append(undo)

    def _attributes(self, holder: Any, place: Place | None, names: Any, **how: Any) -> None:
        if hasattr(holder, "__dict__"):
            self._space(vars(holder), place and place.at("."), names, holder, **how)
        for base in type(holder).__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(member, types.MemberDescriptorType) and place is not None:
                    self._slot(holder, member, place.at(f".{name}"))

    def _slot(self, holder: Any, member: Any, place: Place) -> None:
        before = getattr(holder, member.__name__, ABSENT)

        def undo() -> Write | None:
            if _same(getattr(holder, member.__name__, ABSENT), before):
                return None
            member.__delete__(holder) if before is ABSENT else member.__set__(holder, before)
            return Write(f"it sets {place}", _is_unset(before))

        self._undo.append(undo)

    def _space(
        self,
        space: Any,
        place: Place | None,
        names: Any,
        holder: Any = None,
        first_use: bool = False,
        silent: frozenset[str] = frozenset(),
    ) -> None:
        before = dict(space)

        def undo() -> Write | None:
            every = before.keys() | space.keys()
            writes = []
            for name in sorted(every if names is None else every & names):
                old = before.get(name, ABSENT)
                if not _same(space.get(name, ABSENT), old):
                    _put(space, holder, name, old)
                    if place is not None and name not in silent and not name.startswith("__"):
                        writes.append(
                            Write(f"it sets {place.at(name)}", first_use or _is_unset(old))
                        )
            return min(writes, key=lambda write: write.first_use, default=None)

        self._undo.append(undo)

    def _container(self, value: Any, place: Place | None, first_use: bool | None) -> None:
        if id(value) in self._seen or not isinstance(value, _CONTAINERS):
            return
        self._seen.add(id(value))
        before = items_of(value)
        pairs = dict(value) if isinstance(value, Mapping) else None

        def undo() -> Write | None:
            now = items_of(value)
            if len(now) == len(before) and all(map(_same, now, before)):
                return None
            grew = pairs is not None and _holds_all(value, pairs)
            _refill(value, before if pairs is None else pairs)
            return place and Write(f"it changes {place}", first_use or grew)

        self._undo.append(undo)

    def _generator(self, generator: Any, name: str) -> None:
        bits = getattr(generator, "bit_generator", None)
        if bits is not None:
            read, write = lambda: bits.state, lambda state: setattr(bits, "state", state)
        elif hasattr(generator, "get_state"):
            read, write = generator.get_state, generator.set_state
        elif type(generator) is random.Random:
            read, write = generator.getstate, generator.setstate
        else:
            return
        before = read()

        def undo() -> Write | None:
            if _printed(read()) == _printed(before):
                return None
            write(before)
            return Write(f"it draws random numbers in Python, from {name}", False)

        self._undo.append(undo)


def _printed(state: Any) -> Any:
    """A generator's state, in a form that can be compared."""
    return signature.flatten(state, [], arrays=False)


def _same(now: Any, before: Any) -> bool:
    plain = type(now) is type(before) and type(now) in (int, float, str)
    return now is before or (plain and now == before)


def _holds_all(mapping: Any, pairs: dict[Any, Any]) -> bool:
    return all(_same(mapping.get(key, ABSENT), one) for key, one in pairs.items())


def _is_unset(value: Any) -> bool:
    return value is ABSENT or value is None or value is False


def _put(space: Any, holder: Any, name: str, value: Any) -> None:
    if isinstance(holder, type):
        delattr(holder, name) if value is ABSENT else setattr(holder, name, value)
    elif value is ABSENT:
        del space[name]
    else:
        space[name] = value


def _refill(container: Any, items: Any) -> None:
    """Refill a container through its built-in class, since a subclass may track them."""
    if type(container) is not container.__class__:
        container = container.__wrapped__  # the proxy in which TensorFlow tracks a dict
    base: Any = next(
        one for one in (collections.OrderedDict, *_CONTAINERS) if isinstance(container, one)
    )
    base.clear(container)
    (base.update if hasattr(base, "update") else base.extend)(container, items)
