"""Compute the key of a graph on disk: a digest of all that it can bake in, equal in every process.

The walk goes from a function to its globals, closure cells and defaults, and on through functions,
classes and objects. A member of the user's own class, object or module counts only if some code
that was reached names it. Weights count by shape and dtype, and are numbered so that another
process can find its own. Whatever isn't understood raises `Uncacheable`.
"""

from __future__ import annotations

import collections
import enum
import functools
import hashlib
import logging
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, Protocol

from transpile.runtime import backends
from transpile.runtime.disk import code
from transpile.runtime.disk.code import Uncacheable
from transpile.runtime.objects import signature
from transpile.runtime.objects.functions import ORIGINAL, is_library, unwrap

_DATA = frozenset((bool, int, float, complex, str, bytes, range, type(None), type(...)))
_ANY_NAME = frozenset("__dict__ __getattribute__ attrgetter dir getattr hasattr vars".split())
_CONSTRUCTS = frozenset(("type", "__class__", "replace"))
_CONSTRUCTORS = frozenset(("__init__", "__post_init__", "__init_subclass__"))
_CONTAINERS = (list, dict, set, frozenset, collections.deque, types.MappingProxyType)
_NATIVE = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_SLOTS = ("member_descriptor", "getset_descriptor", "_tuplegetter", "_abc_data")
_FIELDS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    re.Pattern: ("pattern", "flags"),
    logging.Logger: ("name",),
    logging.RootLogger: ("name",),
}
_HEAP_TYPE, _SLOT_WRAPPER = 1 << 9, types.WrapperDescriptorType
_WRAPPER_OPTIONS = ("options", "stack", "writes", "xla")
_JIT_OPTIONS = ("input_signature", "_jit_compile", "_autograph", "_attributes")


class Describer(Protocol):
    """What a key needs from a framework's `archive` module."""

    HOOKS: frozenset[str]
    """The members that the framework looks for in the user's classes, without having them."""

    def state(self, spec: backends.GraphSpec) -> Any:
        """The versions, device and process-wide settings that shape a graph."""

    def summary(self, value: Any) -> Any:
        """What counts of a weight, a dtype or the like. None for any other class."""

    def is_transparent(self, value: Any) -> bool:
        """Whether an object's attributes tell all about it, although a base is written in C."""

    def is_idle(self, value: Any, name: str) -> bool:
        """Whether an attribute is one that the framework doesn't read as it builds a graph."""

    def check_names(self, names: Set[str]) -> None:
        """Raise `Uncacheable` if code that has these names may bake in a weight's value."""


@dataclass
class _Unnamed:
    """Members that count only if some code names them, and the objects that have them."""

    names: list[str]
    holders: list[tuple[Any, Mapping[str, Any]]]
    found: list[str] = field(default_factory=list)
    done: int = 0
    """How many of the holders have had the `found` members described."""


class _Layout(NamedTuple):
    """The attributes of objects that have the same ones, by how they are described."""

    number: int
    data: list[str]
    containers: list[str]
    others: list[str]
    slots: list[str]
    unnamed: _Unnamed


class Key:
    def __init__(self, archive: Describer, shared_calls: Iterable[tuple[Any, Any]] = ()) -> None:
        """Each shared call comes with the layers that it was made from, which are described in its
        place.
        """
        self.archive = archive
        self.objects: list[Any] = []
        """What was met, in an order that all processes with this key share."""
        self.numbers: dict[int, int] = {}
        """Each object's position there, by its `id`."""
        self.files: list[str] = []
        """The files of the user's functions, in the order in which they were met.

        No path is in the key.
        """
        self._shared_calls = {id(made): roots for made, roots in shared_calls}
        self._words: list[str] = []
        self._queue: collections.deque[tuple[Any, str]] = collections.deque()
        self._names: set[str] = set()
        self._unnamed: list[_Unnamed] = []
        self._layouts: dict[Any, _Layout] = {}
        self._weights: dict[Any, _Unnamed] = {}
        self._describers: dict[type, Callable[[Any], None]] = {}
        self._label = ""

    def of(self, *values: Any) -> str:
        self._add(values)
        while self._queue:
            while self._queue:
                value, self._label = self._queue.popleft()
                self._describe(value)
            self._add_named()
        return hashlib.sha256("\0".join(self._words).encode("utf-8", "surrogatepass")).hexdigest()

    def _add(self, value: Any) -> None:
        cls = type(value)
        if cls in _DATA:
            self._words.append(repr(value))
        elif cls is tuple:
            self._items(value)
        elif cls is types.MethodType:
            self._items(("method", value.__func__, value.__self__))
        else:
            number = self.numbers.setdefault(id(value), len(self.objects))
            self._words.append(f"#{number}")
            if number == len(self.objects):
                self.objects.append(value)
                self._queue.append((value, self._label))

    def _items(self, items: Iterable[Any]) -> None:
        self._words.append("(")
        for item in items:
            self._add(item)
        self._words.append(")")

    def _members(self, members: Mapping[str, Any], names: Iterable[str]) -> None:
        for self._label in names:
            self._words.append(f".{self._label}")
            self._add(members[self._label])

    def _later(self, owner: Any, members: Mapping[str, Any], names: Iterable[str]) -> None:
        self._unnamed.append(_Unnamed([*names], [(owner, members)]))

    def _add_named(self) -> None:
        if not _CONSTRUCTS.isdisjoint(self._names):
            self._names |= _CONSTRUCTORS
        names, every = self._names, not _ANY_NAME.isdisjoint(self._names)
        for group in self._unnamed:
            # The property `phase` is how code reads `_phase`.
            found = [
                name
                for name in group.names
                if name in names
                or (name[:1] == "_" and name[1:] in names)
                or (every and self._is_open(group.holders[0][0], name))
            ]
            if found != group.found:
                group.found, group.done = found, 0
            for owner, members in group.holders[group.done :] if found else ():
                self._words.append(f"in #{self.numbers[id(owner)]}")
                self._members(members, found)
            group.done = len(group.holders)

    def _is_open(self, owner: Any, name: str) -> bool:
        """Whether a name that code computes can be expected to lead here."""
        return not name.startswith("__") and not self.archive.is_idle(owner, name)

    def _describe(self, value: Any) -> None:
        self._words.append("=")
        cls = type(value)
        if id(value) in self._shared_calls:
            self._items(("shared call", *self._shared_calls[id(value)]))
        elif cls in self._describers:
            self._describers[cls](value)
        else:
            self._describers.setdefault(cls, self._describer(value))(value)

    def _describer(self, value: Any) -> Callable[[Any], None]:
        """How to describe the values of this one's class."""
        cls, kind = type(value), signature.kind_of(value)
        if any(base.__name__ == "ObjectProxy" for base in cls.__mro__) and is_library(cls):
            return lambda one: self._add(one.__wrapped__)  # how TensorFlow tracks a dict or tuple
        if isinstance(value, type):
            return self._constructed
        if isinstance(value, types.ModuleType):
            return self._module
        if cls is types.FunctionType or unwrap(value) is not value:
            return self._function
        if isinstance(value, _NATIVE) or cls.__name__ in ("ufunc", "_ArrayFunctionDispatcher"):
            return self._native
        if cls in _FIELDS:
            return lambda one: self._items([cls.__name__, *(getattr(one, k) for k in _FIELDS[cls])])
        if cls is weakref.ref:
            return lambda one: self._add(one())
        if cls.__name__ in _SLOTS or cls is object:
            return lambda _: self._add(cls.__name__)
        if cls.__module__ == "typing" or isinstance(value, types.GenericAlias | types.UnionType):
            return lambda one: self._add(repr(one))
        if isinstance(value, enum.Enum):
            return lambda one: self._items((*self._class(cls), one.name, one.value))
        if self.archive.summary(value) is not None:
            return self._summarised
        if kind == signature.TENSOR or cls.__module__.partition(".")[0] == "numpy":
            return self._array
        if isinstance(value, (*_CONTAINERS, tuple)):
            return self._container
        if self.archive.is_transparent(value) or _is_transparent(cls):
            return self._object
        return self._refuse

    def _refuse(self, value: Any) -> None:
        where = f"`{self._label}`" if self._label else "an argument"
        raise Uncacheable(f"{where} holds a `{type(value).__name__}`, whose state can't be read")

    def _function(self, function: Any) -> None:
        own = getattr(function, "__dict__", {})
        if unwrap(function) is not function:
            ours = getattr(own.get("cache_info"), "__self__", None) if ORIGINAL in own else None
            holder, names = (ours, _WRAPPER_OPTIONS) if ours else (function, _JIT_OPTIONS)
            inner = own[ORIGINAL][1] if ours else unwrap(function)
            self._items(("wrapper", inner, *(getattr(holder, name, None) for name in names)))
            return
        body = function.__code__
        if is_library(function):
            self._library(function.__globals__["__name__"], function.__qualname__)
            if code.is_published(function):
                return
            self._items((body.co_qualname, body.co_firstlineno))
        else:
            self._own_function(function)
        for self._label, cell in zip(body.co_freevars, function.__closure__ or ()):
            held = [cell.cell_contents] if cell != types.CellType() else []
            self._items(self._class(*held) if self._label == "__class__" else held)
        self._items((function.__defaults__, function.__kwdefaults__))
        # A mark such as `no_inline` is for the framework to read.
        self._members(own, [name for name in own if type(own[name]) in _DATA])
        self._later(function, own, [name for name in own if type(own[name]) not in _DATA])

    def _own_function(self, function: types.FunctionType) -> None:
        reading, space = code.read(function.__code__), function.__globals__
        self.archive.check_names(reading.names)
        self._names |= reading.names
        if function.__code__.co_filename not in self.files:
            self.files.append(function.__code__.co_filename)
        self._items((reading.digest, self.files.index(function.__code__.co_filename)))
        used = [name for name in reading.loaded if name in space]
        self._members(space, used)
        for name in reading.imports:
            if not is_library(types.ModuleType(name)) or name not in sys.modules:
                raise Uncacheable(f"`{function.__name__}` imports `{name}` as it runs")
        reached = [*(space[name] for name in used), *map(sys.modules.get, reading.imports)]
        self._library_members(reached, reading.loaded, set())

    def _library_members(
        self, reached: Iterable[Any], names: Iterable[str], seen: set[int]
    ) -> None:
        """What code takes from a library's modules, any of which the program may have replaced."""
        for module in reached:
            if isinstance(module, types.ModuleType) and is_library(module):
                if id(module) not in seen:
                    seen.add(id(module))
                    self._add(module)
                    space = vars(module)
                    used = [name for name in names if name in space]
                    self._members({name: _member(space[name]) for name in used}, used)
                    inner = [space[name] for name in used if _is_inside(space[name], module)]
                    self._library_members(inner, names, seen)

    def _library(self, module: str | None, name: str) -> None:
        code.require_steady(module)
        package = sys.modules.get(str(module).partition(".")[0])
        self._words.append(f"{module}:{name} {getattr(package, '__dict__', {}).get('__version__')}")

    def _native(self, function: Any) -> None:
        owner = getattr(function, "__self__", None)
        home = getattr(function, "__objclass__", function)
        module = getattr(home, "__module__", None) or type(owner or function).__module__
        if not is_library(types.ModuleType(module)):
            self._refuse(function)
        self._library(module, getattr(function, "__qualname__", function.__name__))
        if not isinstance(owner, types.ModuleType) and type(owner).__name__ != "PyCapsule":
            self._add(owner)

    def _module(self, module: types.ModuleType) -> None:
        if is_library(module):
            self._library(module.__name__, "")
        else:
            self._names.add("__getattr__")
            self._later(module, vars(module), vars(module))

    def _constructed(self, cls: type) -> None:
        """Describe a class that code can call, with its constructors."""
        self._items(self._class(cls))
        for base in cls.__mro__:
            if not _is_library(base):
                self._members(vars(base), sorted(_CONSTRUCTORS & vars(base).keys()))

    def _class(self, cls: type) -> tuple[str]:
        """Describe a class, if that is yet to be done, and give the word for it."""
        mro = cls.__mro__
        if id(mro) not in self.numbers:
            self.numbers[id(mro)] = len(self.objects)
            self.objects.append(mro)
            label, members = self._label, vars(cls)
            if _is_library(cls):
                self._library(cls.__module__, cls.__qualname__)
                functions = [k for k, one in members.items() if type(one) is types.FunctionType]
                made = "<locals>" in cls.__qualname__  # it may have closed over the user's values
                self._members(members, [k for k in functions if made or not is_library(members[k])])
            else:
                slots = [one for one in members.values() if type(one) is _SLOT_WRAPPER]
                if not cls.__flags__ & _HEAP_TYPE or any(one.__objclass__ is cls for one in slots):
                    raise Uncacheable(f"the class `{cls.__name__}` isn't written in Python")
                read = _read_by_libraries(cls) | self.archive.HOOKS | {"_fields"}
                now = [
                    name
                    for name, member in members.items()
                    if name not in _CONSTRUCTORS
                    and (hasattr(member, "__get__") if name.startswith("__") else name in read)
                ]
                self._add(cls.__qualname__)
                self._members(members, now)
                self._later(mro, members, [name for name in members if name not in now])
            self._items([self._class(base) for base in cls.__bases__])
            if not _is_library(type(cls)):
                self._items(self._class(type(cls)))
            self._label = label
        return (f"class {self.numbers[id(mro)]}",)

    def _summarised(self, value: Any) -> None:
        self._words += (*self._class(type(value)), repr(self.archive.summary(value)))
        own = getattr(value, "__dict__", {})
        shape = type(value), *own
        if shape not in self._weights:
            self._weights[shape] = _Unnamed([name for name in own if name[:1] != "_"], [])
            self._unnamed.append(self._weights[shape])
        self._weights[shape].holders.append((value, own))

    def _array(self, value: Any) -> None:
        import numpy

        if isinstance(value, numpy.dtype):
            self._add(repr(value))
            return
        backend = backends.of_class(type(value))
        if backend is None and type(value) is not numpy.ndarray and not numpy.isscalar(value):
            self._refuse(value)
        array = numpy.asarray(backend.to_numpy(value) if backend else value)
        if array.dtype.hasobject:
            contents: Any = array.tolist()
        else:
            contents = hashlib.sha256(array.tobytes()).hexdigest()
        self._items((type(value).__name__, str(value.dtype), array.shape, contents))

    def _container(self, value: Any) -> None:
        cls = type(value)
        self._words += self._class(cls)
        if isinstance(value, dict | types.MappingProxyType):
            self._items(chain.from_iterable(value.items()))
            self._add(value.default_factory if isinstance(value, collections.defaultdict) else None)
        elif isinstance(value, set | frozenset) and not _DATA.issuperset(map(type, value)):
            raise Uncacheable(f"`{self._label}` is a set of objects, which has no fixed order")
        else:
            self._items(value)
        if hasattr(value, "__dict__") and not is_library(cls):
            self._members(vars(value), vars(value))

    def _object(self, value: Any) -> None:
        """Describe an object by its attributes.

        Those to read are worked out once for each layout.
        """
        cls, every = type(value), getattr(value, "__dict__", {})
        shape = cls, *every, *map(type, every.values())
        layout = self._layouts.get(shape)
        if layout is None:
            layout = self._layouts[shape] = self._layout(value, every)
        read, words = every.__getitem__, self._words
        words.append(f"{layout.number}{[*map(read, layout.data)]}")
        for self._label in layout.containers:
            items = read(self._label)
            if type(items) is not dict and _DATA.issuperset(map(type, items)):
                words.append(repr([*items]))
            else:
                self._add(items or None)
        for self._label in layout.others:
            self._add(read(self._label))
        for self._label in layout.slots:
            self._items([getattr(value, self._label)] if hasattr(value, self._label) else [])
        layout.unnamed.holders.append((value, every))

    def _layout(self, value: Any, every: dict[str, Any]) -> _Layout:
        cls = type(value)
        whole = is_library(cls) or signature.kind_of(value) == signature.RECORD
        whole = whole and not cls.__name__.endswith("Namespace")
        read = every.keys() if whole else _read_by_libraries(cls) | self.archive.HOOKS
        now = [name for name in every if name in read and not self.archive.is_idle(value, name)]
        kinds = {name: type(every[name]) for name in now}
        data = [name for name in now if kinds[name] in _DATA]
        containers = [name for name in now if _is_bare_container(kinds[name])]
        others = [name for name in now if name not in data and name not in containers]
        self._items((*self._class(cls), *data, 0, *containers, 0, *others))
        self._items([kinds[name].__name__ for name in containers])
        self._unnamed.append(_Unnamed([name for name in every if name not in kinds], []))
        return _Layout(len(self._layouts), data, containers, others, _slots(cls), self._unnamed[-1])


def _is_bare_container(cls: type) -> bool:
    """Whether its items are all that there is to it."""
    return cls is dict or (issubclass(cls, list | tuple | set) and is_library(cls))


def _is_library(cls: type) -> bool:
    return is_library(cls) or cls.__module__ == "pybind11_builtins"


def _read_by_libraries(cls: type) -> frozenset[str]:
    bases = [base for base in cls.__mro__[:-1] if is_library(base)]
    return frozenset().union(*map(code.names_in, bases))


def _slots(cls: type) -> list[str]:
    declared = [vars(base) for base in cls.__mro__ if "__slots__" in vars(base)]
    return [k for one in declared for k in one if isinstance(one[k], types.MemberDescriptorType)]


def _is_transparent(cls: type) -> bool:
    """Whether all of an object's state is in attributes, and none in a base written in C."""
    pointers = len(_slots(cls)) + (cls.__weakrefoffset__ > 0) + (cls.__dictoffset__ > 0)
    bare = cls.__basicsize__ == object.__basicsize__ + tuple.__itemsize__ * pointers
    return bare and not cls.__itemsize__


def _member(member: Any) -> Any:
    """What counts of a member of a library's module. The library's own go with its version."""
    if isinstance(member, types.FunctionType):
        own = is_library(member) and is_library(types.ModuleType(str(member.__module__)))
        return f"{member.__module__}:{member.__qualname__}" if own else member
    whole = type(member) in _DATA or isinstance(member, type | functools.partial)
    return member if whole or not _is_library(type(member)) else type(member).__name__


def _is_inside(value: Any, module: types.ModuleType) -> bool:
    package = module.__name__.partition(".")[0]
    return isinstance(value, types.ModuleType) and value.__name__.partition(".")[0] in (
        package,
        *backends.PACKAGES,
    )
