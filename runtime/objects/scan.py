"""Find everything that a graph can bake in, and the way to each.

A `Scan` follows the names in a function's code to the globals, closure cells and attributes behind
them, and on through the user's other functions and objects. It may find more than it must.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import functools
import inspect
import io
import operator
import sys
import types
import weakref
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Mapping,
    MappingView,
    MutableMapping,
    MutableSequence,
    MutableSet,
    Sequence,
)
from itertools import repeat
from typing import Any

from transpile.runtime import backends
from transpile.runtime.objects import changes, signature
from transpile.runtime.objects.changes import Place
from transpile.runtime.objects.functions import (
    LIFECYCLE,
    closed_over,
    is_library,
    is_patch,
    read_by_library,
    unwrap,
    wrapped,
)

ABSENT = object()
_LEAFLESS = (signature.PLAIN, signature.FLOAT, signature.OBJECT, signature.VARIABLE)
"""The kinds of value that hold no tensor, for which `baked` makes no difference."""
_CALLED = frozenset(("__call__", "construct", "call"))
IMPLICIT = frozenset(
    f"__{name}__" for name in "len bool iter contains index hash eq ne lt le gt ge str".split()
)
"""The methods that code calls without naming them, and that aren't a reason to stay eager."""
_HOOKS = frozenset(("__getattr__", "__getattribute__", "__get__"))
_HOOKS_OF_LAYERS = frozenset(("bprop", "compute_mask", "update_state", "result", "update_step"))
_OVERRIDABLE = (types.FunctionType, functools.cached_property)
_FUNCTION = ["__code__", "__defaults__", "__kwdefaults__"]
_SETTINGS = {"keras.src.backend.config": ("_FLOATX", "_EPSILON", "_IMAGE_DATA_FORMAT")}
"""The globals of libraries that their functions read."""
_CONTAINERS = (MutableSequence, MutableSet, MutableMapping, MappingView, types.MappingProxyType)
_GLOBAL, _CLOSURE = Place("", "the global"), Place("", "the closure variable")


class TooMuchCode(Exception):
    """A scan has met more functions than its limit."""


def settings_of(value: Any, idle: Collection[str]) -> list[str]:
    """The attributes of a framework's object that the framework's methods may read."""
    read = read_by_library(value.__class__)
    return [name for name in getattr(value, "__dict__", ()) if name in read and name not in idle]


@functools.cache
def _names(code: types.CodeType) -> frozenset[str]:
    found = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found |= _names(constant)
        elif isinstance(constant, str) and {"getattr", "hasattr"} & set(code.co_names):
            found |= {constant, "?" + constant}
    return frozenset(found)


def items_of(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, Mapping) else tuple(container)


def step_to(container: Any, items: Sequence[Any], position: int) -> str:
    """The text that reaches one of `items_of`. Keys, and the members of a set, have none."""
    if isinstance(container, Mapping):
        position -= len(items) // 2
        return changes.subscript(items[position], position) if position >= 0 else ""
    return "" if isinstance(container, MutableSet) else f"[{position}]"


def _is_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType)


def _cell(cell: types.CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return (ABSENT,)


def _optional(name: str, holder: Any) -> tuple[Any, ...]:
    return (getattr(holder, name, ABSENT),)


class IfSet:
    """Like `itemgetter`, for names that would hide others if they were set."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def __call__(self, space: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(map(space.get, self.names, repeat(ABSENT)))


def _has(holder: Any, name: str) -> bool:
    try:
        return hasattr(holder, name)
    except LookupError:  # as from a `__getattr__` that looks in a dict
        return False


def _itself(value: Any) -> Any:
    return value


def _is_built_in(value: Any) -> bool:
    """Whether it is Python's own, and not something that the program has put in `builtins`."""
    return getattr(value, "__module__", None) in ("builtins", "io", "_io", "_sitebuiltins")


def _tried(holder: Any, name: str) -> Any:
    with contextlib.suppress(Exception):
        return getattr(holder, name)
    return ABSENT


@functools.lru_cache(maxsize=1024)
def _properties(cls: Any) -> frozenset[str]:
    """The computed attributes of a class of Python's library, whose state we can't see."""
    if not is_library(cls) or backends.of_class(cls) is not None:
        return frozenset()
    members = (pair for base in cls.__mro__ for pair in vars(base).items())
    return frozenset(
        name for name, one in members if inspect.isdatadescriptor(one) and name[0] != "_"
    )


def _reads_all(holder: Any, implied: Collection[str]) -> bool:
    """Whether the code calls a library's method that looks at every attribute, as `==` may."""
    cls = type(holder)
    if not (implied and hasattr(holder, "__dict__")) or backends.of_class(cls) is not None:
        return False
    return any(
        is_library(base) and name in vars(base) for base in cls.__mro__[:-1] for name in implied
    )


def _called_by_libraries(cls: type) -> frozenset[str]:
    """The members of a user's class that a framework may use, such as `compute_mask`."""
    if backends.of_class(cls) is None:
        return frozenset()
    own = {name for base in cls.__mro__ if not is_library(base) for name in vars(base)}
    return IMPLICIT | own & (read_by_library(cls) | _HOOKS_OF_LAYERS) - LIFECYCLE


def _every_attribute(holder: Any, methods: bool) -> set[str]:
    """What `getattr` may be asked for, by a name that isn't in the code."""
    backend = backends.of_class(type(holder))
    layer = backend and backend.layer(holder)
    if layer:
        return set(layer.own)
    names = () if isinstance(holder, types.ModuleType | types.FunctionType) else dir(holder)
    cls = holder if isinstance(holder, type) else type(holder)
    data = (one for one in names if methods or not callable(getattr(cls, one, None)))
    return {name for name in data if not name.startswith("__")}


class Findings:
    """What scans have found. Each check is a reader, its holder, what it gave, and `baked`."""

    def __init__(self) -> None:
        self.checks: list[list[Any]] = []
        self.labels: list[tuple[Place, Sequence[str] | None]] = []
        """For each check, its holder and the step to each value. A container has no fixed steps."""
        self.marks: set[Any] = set()
        self.tensors = False
        """Whether a tensor or an array was met."""
        self.contents: list[tuple[Callable[[], Any], bytes]] = []
        self.content_labels: list[Place] = []
        self.places: dict[int, Place] = {}
        """The first way found to each object, which is through the user's own code."""
        self.implied: set[str] = set()
        """The methods of `IMPLICIT` that the code is known to call."""
        self.variables: list[Any] = []
        self.wrappers: list[Any] = []
        """What `auto_graph` or a jit has made of a function that the roots can reach."""
        self.codes: dict[types.CodeType, types.FunctionType] = {}
        """The user's functions that the roots can reach."""
        self.frameworks: set[str] = set()
        self.names: set[str] = set()
        """Every global and attribute name in those functions."""
        self.reached: dict[int, Any] = {}
        """Each object that was met, by its `id`, until the graph is built."""
        self.iterators: list[str] = []
        """How the user would name each Python iterator among them."""
        self.most_functions = sys.maxsize
        self.live: Mapping[types.CodeType, Collection[str]] = {}
        """For the functions that were analysed, the names in the parts that can run."""
        self.is_read: Callable[[Any], bool] = lambda _: True
        """Whether the user's code may read the values of an array or a tensor of this shape."""


class Scan:
    def __init__(self, found: Findings, baked: bool) -> None:
        self.found, self.baked = found, baked
        self.names: set[str] = set(_CALLED)
        self.asks = False
        self.seen: dict[int, Any] = {}
        self.members: dict[type, set[str]] = {}
        """For some classes, all the names worth asking for, besides an instance's own."""
        self.holders: list[tuple[Any, set[str], Place]] = []
        self.from_libraries: dict[types.ModuleType, set[str]] = {}
        """The names that the code which reads a library's module has."""
        self.arrays: list[tuple[Any, Place]] = []
        """The arrays and tensors that can be changed in place."""
        self.in_layers: set[int] = set()
        """The `id` of each value that a framework's own code reads."""

    def run(self, roots: Iterable[Any]) -> None:
        for root in signature.objects(list(roots)):  # the signature covers the rest of an argument
            self.visit(root, Place("", root=id(root)))
        for name in _SETTINGS.keys() & sys.modules.keys():
            self._library_module(sys.modules[name], _SETTINGS[name])
        asked: dict[int, int] = {}  # how many names there were when each holder was last asked
        while due := [one for one in self.holders if asked.get(id(one)) != len(self.names)]:
            for holder in due:
                asked[id(holder)] = len(self.names)
                self._attributes(*holder)
        for name in sorted(self.found.frameworks or backends.imported()):
            if read := backends.load(name).ambient(self.names):
                self.check(read, read, Place(name), [".summary"] * len(read(None)), follow=False)
        self._contents()
        for weight in self.found.variables:  # a program may keep attributes of its own on one
            own = [name for name in vars(weight).keys() & self.names if name[0] != "_"]
            self._slots(
                operator.attrgetter, weight, sorted(own), self.found.places[id(weight)], False
            )
        self.found.reached |= self.seen
        for module, names in self.from_libraries.items():
            space = vars(module)
            members = sorted(name for name in names if not _is_module(space[name]))
            self._slots(operator.itemgetter, space, members, Place(module.__name__), follow=False)

    def _contents(self) -> None:
        for value, place in self.arrays:
            if id(value) in self.in_layers or self.found.is_read(value.shape):
                backend = backends.of_class(type(value))
                read = functools.partial(backend.to_numpy if backend else _itself, value)
                self.found.contents.append((read, read().tobytes()))
                self.found.content_labels.append(place)

    def check(
        self,
        read: Callable[[Any], tuple[Any, ...]],
        holder: Any,
        place: Place,
        steps: Sequence[str] | None = None,
        follow: bool = True,
    ) -> None:
        values = read(holder)
        mark = id(holder), steps and tuple(steps)
        leafless = self.baked and all(signature.kind_of(one) in _LEAFLESS for one in values)
        if not leafless or mark not in self.found.marks:
            self.found.marks.add(mark)
            self.found.checks.append([read, holder, values, self.baked])
            self.found.labels.append((place, steps))
        if not follow:
            return
        alike = not self.baked and len(values) > 1 and signature.tensor_class(values)
        for k, value in enumerate(values[: 1 if alike else len(steps or values)]):
            if signature.kind_of(value) not in (signature.PLAIN, signature.FLOAT):
                self.visit(value, place.at(steps[k] if steps else step_to(holder, values, k)))

    def _slots(
        self, getter: Any, holder: Any, names: list[str], place: Place, follow: bool = True
    ) -> None:
        if names:
            steps = names if place is _GLOBAL else [f".{name}" for name in names]
            self.check(getter(*names, *names[:1] * (len(names) == 1)), holder, place, steps, follow)

    def visit(self, value: Any, place: Place) -> None:
        kind = signature.kind_of(value)
        if kind in (signature.PLAIN, signature.FLOAT) or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if not isinstance(value, tuple):
            place = self.found.places.setdefault(id(value), place)
        backend = backends.of_class(type(value))
        if kind in (signature.TENSOR, signature.VARIABLE) and backend is not None:
            self.found.frameworks.add(backend.NAME)
        if kind == signature.ITERATOR and backend is None and not isinstance(value, io.IOBase):
            self.found.iterators.append(str(place))
        if kind == signature.VARIABLE and backend is not None:
            self.found.variables.append(value)
            self._slots(operator.attrgetter, value, backend.settings(value), place)
        elif kind in (signature.TENSOR, signature.ARRAY):
            self.found.tensors = True
            if self.baked and (backend is None or backend.NAME == "mindspore"):
                self.arrays += [(value, place)] * (backend is not None or not value.dtype.hasobject)
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self._getter(value)
        elif type(value) in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                self.visit(value.__repr__.__self__, place)
        elif isinstance(value, tuple | frozenset | list | dict) or (
            isinstance(value, _CONTAINERS) and is_library(type(value))
        ):
            self._container(value, place)
        elif isinstance(value, types.MethodType):
            self.visit(value.__func__, place)
            self.visit(value.__self__, place.at(".__self__"))
        elif isinstance(value, functools.partial):
            self.visit(value.func, place.at(".func"))
            self.visit(value.args, place.at(".args"))
            self.visit(value.keywords, place.at(".keywords"))
        elif isinstance(value, functools.cached_property | functools.partialmethod):
            self.visit(value.func, place)
        elif isinstance(value, staticmethod | classmethod | property):
            self.visit(getattr(value, "fget", None) or value.__func__, place)  # type: ignore[union-attr]
        elif unwrap(value) is not value:
            self.found.wrappers.append(value)
            self.visit(unwrap(value), place)
        elif inside := wrapped(value):
            for inner in inside:
                self.visit(inner, Place(getattr(inner, "__name__", type(inner).__name__)))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif type(value).__name__ == "_lru_cache_wrapper":
            self.visit(value.__wrapped__, place)
        else:
            self._object(value, backend, place)

    def _getter(self, getter: Any) -> None:
        """Take the attributes of an `attrgetter` or `methodcaller` for names in the code."""
        maker, given = getter.__reduce__()
        texts = [one for one in (*getattr(maker, "args", ()), *given) if type(one) is str]
        names = {name for text in texts for name in text.split(".")}
        self.names |= names
        self.found.names |= names

    def _container(self, value: Any, place: Place) -> None:
        if isinstance(value, tuple | frozenset):
            for position, item in enumerate(value):
                self.visit(item, place.at(f"[{position}]"))
        else:
            self.check(items_of, value, place)
        if not is_library(type(value)):
            self.members[type(value)] = set(dir(type(value)))
            self._holder(value, (), place)
        elif type(value) is collections.deque:
            self._slots(operator.attrgetter, value, ["maxlen"], place)

    def _library_module(self, module: Any, names: Iterable[str]) -> None:
        """Guard the members of a library's module, which a program may replace and which may hold
        state.
        """
        space, known = vars(module), self.from_libraries.setdefault(module, set())
        for name in (space.keys() & names) - known:
            member = space[name]
            if member is not sys.modules:
                known.add(name)
                if _is_module(member):
                    self._library_module(member, names)
                elif is_patch(member) or isinstance(member, _CONTAINERS):
                    self.visit(member, Place(f"{module.__name__}.{name}"))

    def _function(self, function: types.FunctionType) -> None:
        if is_library(function):
            return
        names = _names(code := function.__code__)
        if code in self.found.live:
            live = self.found.live[code]
            names = frozenset(one for one in names if one in live or "?" + one.lstrip("?") in names)
        self.names |= names
        self.asks |= not names.isdisjoint(("getattr", "hasattr"))
        self.found.names |= names
        self.found.codes[code] = function
        if len(self.found.codes) > self.found.most_functions:
            raise TooMuchCode
        space = function.__globals__
        defined = sorted(names & space.keys())
        self._slots(operator.itemgetter, space, defined, _GLOBAL)
        inherited = sorted(names & vars(builtins).keys() - {*defined})
        self._slots(IfSet, space, inherited, _GLOBAL)
        added = [name for name in inherited if not _is_built_in(vars(builtins)[name])]
        self._slots(IfSet, vars(builtins), added, _GLOBAL)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if name in self.found.live.get(code, (name,)) or name == "__class__":
                self.check(_cell, cell, _CLOSURE, [name])
        for module in filter(_is_module, (*map(space.get, defined), *closed_over(function))):
            if is_library(module):
                self._library_module(module, names)
        place = Place(function.__name__)
        self.holders.append((function, set(_CALLED), place))
        self._slots(operator.attrgetter, function, _FUNCTION, place)  # `%autoreload` swaps them

    def _object(self, value: Any, backend: backends.Backend | None, place: Place) -> None:
        if isinstance(value, types.ModuleType | type):
            if not is_library(value):
                self.holders.append((value, set(), place))
                self.visit(type(value), place)  # a metaclass has attributes too
            return
        layer = backend and backend.layer(value)
        if layer and backend:
            self.found.frameworks.add(backend.NAME)
            cls = type(value)
            if cls not in self.members and is_library(getattr(cls, "__getattr__", object)):
                self.members[cls] = set(dir(cls))
            self._holder(value, layer.watched, place)
            for part in (*layer.children, *layer.weights):
                self.visit(part, place.at(f".<{type(part).__name__}>"))
        elif backend and (watched := backend.settings(value)):
            self.members[type(value)] = set(dir(type(value)))
            self._holder(value, watched, place)
        elif not is_library(type(value)):
            self._holder(value, (), place)
        elif not type(value).__module__.startswith("transpile."):
            self.members[type(value)] = set() if backend else {*_properties(value.__class__)}
            self.holders.append((value, set(), place))

    def _holder(self, value: Any, watched: Sequence[str], place: Place) -> None:
        self._slots(operator.attrgetter, value, [*watched, "__class__"], place)
        if self.baked:
            held = [getattr(value, name) for name in watched]
            held += [item for one in held if isinstance(one, list | tuple) for item in one]
            self.in_layers.update(map(id, held))
        self.holders.append((value, {*watched, "__class__"}, place))

    def _possible(self, holder: Any, names: set[str]) -> set[str]:
        """Return the names that a layer may have, among these. Asking it for the others is slow."""
        cls = type(holder)
        if not names or cls not in self.members:
            return names
        asked = {name for name in names if name[:1] == "?"} if self.asks else set()
        return names & self.members[cls] | names & getattr(holder, "__dict__", {}).keys() | asked

    def _attributes(self, holder: Any, done: set[str], place: Place) -> None:
        wanted = self.names
        if "getattr" in wanted and "getattr" not in done:
            wanted = wanted | _every_attribute(holder, methods=not self.found.live)
        if isinstance(holder, type):
            wanted = wanted | _HOOKS | self.found.implied | _called_by_libraries(holder)
        elif isinstance(holder, types.ModuleType):
            wanted = wanted | {"__getattr__"}
        elif "__dict__" not in done and _reads_all(holder, self.found.implied):
            done.add("__dict__")
            self.check(items_of, vars(holder), place.at(".__dict__"))
        fresh = sorted(self._possible(holder, wanted - done))
        done |= wanted
        if isinstance(holder, types.ModuleType | type):
            owners = getattr(holder, "__mro__", [holder])
            inherited = {name[1:] for name in fresh if name[:1] == "?"}  # which may come to be
            for owner in reversed(owners):
                inherited |= vars(owner).keys() & fresh
                if not is_library(owner):
                    self._slots(IfSet, vars(owner), sorted(inherited), Place(owner.__name__))
            return
        data, methods = [], []
        for name in fresh:
            if name.startswith("?"):
                if not _has(holder, name[1:]):
                    self.check(
                        functools.partial(_optional, name[1:]), holder, place, [f".{name[1:]}"]
                    )
                continue
            member = getattr(type(holder), name, None)
            own = name in getattr(holder, "__dict__", ())
            computed = hasattr(type(member), "__get__") and not isinstance(
                member, types.MemberDescriptorType
            )
            if computed and not own and name in _properties(holder.__class__):
                computed = signature.kind_of(_tried(holder, name)) not in _LEAFLESS[:2]
            if (own or not computed) and _has(holder, name):
                data.append(name)
            elif isinstance(member, _OVERRIDABLE) and hasattr(holder, "__dict__"):
                methods.append(name)
        if methods:
            self._slots(IfSet, vars(holder), methods, place)
        self._slots(operator.attrgetter, holder, data, place)
