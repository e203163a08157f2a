"""Notice when something that a graph baked in has changed.

A `Watch` follows the names in a function's code to the globals, closure cells and attributes behind
them, and on through the user's other functions and objects.
It may watch more than it must. It keeps the way to each, so that it can say what changed.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import re
import sys
import types
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    MutableSequence,
    MutableSet,
    Sequence,
)
from itertools import chain, cycle, repeat
from typing import Any

from transpile.runtime import backends, changes, signature
from transpile.runtime.changes import Change, Place

LIBRARIES = frozenset({*backends.PACKAGES, "numpy", "transpile", *sys.stdlib_module_names})
ORIGINAL = "__transpile_original__"
"""The attribute in which our wrappers keep the function that they wrap."""

Slot = tuple[int, str]
"""A global, a closure cell or an attribute: the `id` of what holds it, and its name."""

_ABSENT = object()
_LEAFLESS = (signature.PLAIN, signature.FLOAT, signature.OBJECT, signature.VARIABLE)
"""For these, it makes no difference whether the graph has baked tensors in."""
_CALLED = frozenset(("__call__", "construct", "call"))
_GLOBAL, _CLOSURE = Place("", "the global"), Place("", "the closure variable")
_REGISTRY = re.compile(r"\._(?:cells|params)\['(\w+)'\]")
"""Where a Cell keeps what the user knows as its attributes."""


def is_library(value: Any) -> bool:
    """Whether a module, class or function is part of Python, NumPy, a framework or this package."""
    if isinstance(value, types.FunctionType):
        name = value.__globals__.get("__name__")
    else:
        name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return str(name).partition(".")[0] in LIBRARIES


def unwrap(function: Any) -> Any:
    """The Python function under our own wrapper, `ms.jit` or `tf.function`."""
    while True:
        own = getattr(function, "__dict__", {})
        if ORIGINAL in own and own[ORIGINAL][0] is function:
            function = own[ORIGINAL][1]
        elif (
            isinstance(function, types.FunctionType)
            and is_library(function)
            and "__wrapped_by_jit__" in own
        ):
            function = function.__wrapped__  # type: ignore[attr-defined]
        elif type(function).__name__ == "Function" and "_python_function" in own:
            function = function.python_function
        else:
            return function


def wrapped(function: Any, depth: int = 4) -> list[Any]:
    """The user's functions and the layers that a framework's function has closed over.

    That is how `value_and_grad`, `custom_gradient` and `recompute_grad` hold what they call.
    """
    if isinstance(function, types.FunctionType) and is_library(function):
        contents = [_cell(cell)[0] for cell in function.__closure__ or ()]
    elif type(function).__name__ == "Bind" and is_library(type(function)):
        contents = [function._f]
    else:
        return []
    found: list[Any] = []
    for held in filter(callable, contents if depth else ()):
        inner, backend = unwrap(getattr(held, "__func__", held)), backends.of_class(type(held))
        own = isinstance(inner, types.FunctionType) and not is_library(inner)
        found += [held] if own or (backend and backend.layer(held)) else wrapped(inner, depth - 1)
    return found


def codes(code: types.CodeType) -> list[types.CodeType]:
    """A function's code, and that of the functions nested in it."""
    inner = [one for one in code.co_consts if isinstance(one, types.CodeType)]
    return [code, *(found for one in inner for found in codes(one))]


@functools.cache
def _names(code: types.CodeType) -> frozenset[str]:
    found = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found |= _names(constant)
        elif isinstance(constant, str) and {"getattr", "hasattr"} & set(code.co_names):
            found |= {constant, "?" + constant}
    return frozenset(found)


def _items(container: Any) -> tuple[Any, ...]:
    return (
        (*container, *container.values())
        if isinstance(container, MutableMapping)
        else tuple(container)
    )


def _step(container: Any, items: Sequence[Any], position: int) -> str:
    """The text that reaches one of `_items`. Keys, and the members of a set, have none."""
    if isinstance(container, MutableMapping):
        position -= len(items) // 2
        return changes.subscript(items[position], position) if position >= 0 else ""
    return "" if isinstance(container, MutableSet) else f"[{position}]"


def _cell(cell: types.CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return (_ABSENT,)


def _optional(name: str, holder: Any) -> tuple[Any, ...]:
    return (getattr(holder, name, _ABSENT),)


def _overrides(methods: list[str], attributes: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(map(attributes.get, methods))


def _every_attribute(holder: Any) -> set[str]:
    """What `getattr` may be asked for, by a name that isn't in the code."""
    backend = backends.of_class(type(holder))
    layer = backend and backend.layer(holder)
    if layer:
        return set(layer.own)
    names = () if isinstance(holder, types.ModuleType | types.FunctionType) else dir(holder)
    return {name for name in names if not name.startswith("__")}


class Watch:
    def __init__(self) -> None:
        self._checks: list[list[Any]] = []
        self._storage: tuple[Callable[[], list[int]], list[int]] | None = None
        self._marks: set[Any] = set()
        self._unchanged: Callable[[], bool] | None = None
        self._tensors = False
        """Whether a tensor or an array was met."""
        self._contents: list[tuple[Callable[[], Any], bytes]] = []
        self._labels: list[tuple[Place, Sequence[str] | None]] = []
        """For each check, its holder and the step to each value. A container has no fixed steps."""
        self._content_labels: list[Place] = []
        self._places: dict[int, Place] = {}
        """The first way found to each object, which is through the user's own code."""
        self.open_slots: Collection[Slot] = ()
        """Those whose number may change."""
        self.variables: list[Any] = []
        self.wrappers: list[Any] = []
        """What `auto_graph` or a jit has made of a function that the roots can reach."""
        self.codes: set[types.CodeType] = set()
        """The user's functions that the roots can reach."""
        self.frameworks: set[str] = set()
        self.names: set[str] = set()
        """Every global and attribute name in those functions."""

    def add(self, roots: Iterable[Any], *, baked: bool) -> None:
        """Watch what the roots can reach. If not `baked`, only the shapes of tensors matter."""
        if self._tensors or not baked or not self._checks:  # or else a second scan finds no more
            _Scan(self, baked).run(roots)
            self._unchanged = None

    def pin(self, backend: backends.Backend) -> None:
        """The graph has run. From now on, watch where its weights lie."""
        weights = [one for one in self.variables if backends.of_class(type(one)) is backend]
        read = functools.partial(backend.storage, list({id(one): one for one in weights}.values()))
        self._storage = (read, read()) if read() else None

    def holds(self) -> bool:
        if self._unchanged is None or not self._unchanged():
            if not self._is_equivalent():
                return False
            self._unchanged = _identity_test(self._checks)
        if self._storage is not None and self._storage[0]() != self._storage[1]:
            return False
        return all(read().tobytes() == contents for read, contents in self._contents)

    def _is_equivalent(self) -> bool:
        for check, (_, steps) in zip(self._checks, self._labels):
            read, holder, expected, baked = check
            try:
                now = read(holder)
            except (AttributeError, KeyError):
                return False
            if len(now) != len(expected):
                return False
            if not all(map(operator.is_, now, expected)):
                if not all(map(_equivalent, now, self._expected(check, steps, now), repeat(baked))):
                    return False
                check[2] = now
        return True

    def _expected(self, check: list[Any], steps: Sequence[str] | None, now: Any) -> Sequence[Any]:
        """What a check last saw, brought up to date in the open slots."""
        if not self.open_slots:
            return check[2]
        found = {k for k, slot in _new_numbers(check, steps, now) if slot in self.open_slots}
        return [now[k] if k in found else value for k, value in enumerate(check[2])]

    def changed_numbers(self) -> set[Slot]:
        found: set[Slot] = set()
        for check, (_, steps) in zip(self._checks, self._labels):
            with contextlib.suppress(AttributeError, KeyError):
                found |= {slot for _, slot in _new_numbers(check, steps, check[0](check[1]))}
        return found

    def changes(self, names: Mapping[int, str]) -> list[Change]:
        """Why it doesn't hold. `names` names the roots, by their `id`."""

        def named(place: Place) -> Place:
            root = "" if place.root is None else names.get(place.root, "<argument>")
            return Place(root + place.path, place.scope)

        found = [
            change
            for check, (place, steps) in zip(self._checks, self._labels)
            for change in _failures(check, named(place), steps)
        ]
        found += [
            changes.change(named(place), changes.CONTENTS, "was changed in place")
            for (read, contents), place in zip(self._contents, self._content_labels)
            if read().tobytes() != contents
        ]
        if self._storage is not None and self._storage[0]() != self._storage[1]:
            found.append(Change("`set_data` gave a weight new memory", changes.STORAGE))
        tidy = functools.partial(_REGISTRY.sub, r".\1")
        tidied = (Change(tidy(one.text), one.aspect, tidy(one.subject)) for one in found)
        return list(dict.fromkeys(tidied))


def _new_numbers(
    check: list[Any], steps: Sequence[str] | None, now: Sequence[Any]
) -> Iterator[tuple[int, Slot]]:
    """The position and slot of each int or float that has been replaced by another."""
    for k, (step, was, value) in enumerate(zip(cycle(steps or ()), check[2], now)):
        if type(value) in (int, float) and type(was) is type(value) and repr(was) != repr(value):
            yield k, (id(check[1]), step.lstrip("."))


def _identity_test(checks: list[list[Any]]) -> Callable[[], bool]:
    """Whether every value is still the very same object. A model has thousands, so loop in C."""
    reads: list[Callable[[Any], Any]] = []
    holders: list[Any] = []
    for read, holder, _, _ in checks:
        if read is not _items:
            parts = [read]
        elif isinstance(holder, dict):
            parts = [dict.keys, dict.values] if holder else [dict.keys]
        else:
            parts = [_items if isinstance(holder, MutableMapping) else tuple]
        reads += parts
        holders += [holder] * len(parts)
    before = [*map(operator.call, reads, holders)]
    sizes, values = [*map(len, before)], [*chain.from_iterable(before)]

    def unchanged() -> bool:
        try:
            now = [*map(operator.call, reads, holders)]
        except (AttributeError, KeyError):
            return False
        return [*map(len, now)] == sizes and all(map(operator.is_, chain(*now), values))

    return unchanged


def _failures(check: list[Any], place: Place, steps: Sequence[str] | None) -> Iterator[Change]:
    read, holder, before, baked = check
    try:
        now = read(holder)
    except (AttributeError, KeyError):
        has = (
            holder.__contains__
            if isinstance(holder, Mapping)
            else functools.partial(hasattr, holder)
        )
        for step in steps or ():
            if not has(step.lstrip(".")):
                yield changes.change(place.at(step), changes.TYPE, "was deleted")
        return
    if len(now) == len(before) and all(map(operator.is_, now, before)):
        return
    if steps is None:
        steps, old = ([_step(holder, one, k) for k in range(len(one))] for one in (now, before))
        if steps != old:
            resized = f"changed length from {len(before)} to {len(now)}"
            keyed = isinstance(holder, MutableMapping)
            what = changes.rekeyed(old, steps) if keyed else resized
            yield changes.change(place, changes.STRUCTURE, what)
            return
    for step, was, value in zip(steps, before, now):
        yield from _replaced(place.at(step), was, value, baked)


def _replaced(place: Place, was: Any, value: Any, baked: bool) -> list[Change]:
    with contextlib.suppress(RecursionError):  # a container that holds itself
        if _equivalent(value, was, baked):
            return []
    if was is _ABSENT or value is _ABSENT:
        return [changes.change(place, changes.TYPE, "was set" if was is _ABSENT else "was deleted")]
    old, new = changes.sketch(was), changes.sketch(value)
    aspect = changes.CONTENTS if signature.is_leaf(value) else changes.IDENTITY
    return list(changes.differences(place, old, new)) or [
        changes.change(place, aspect, f"is another {new.noun}")
    ]


def _equivalent(now: Any, before: Any, baked: bool) -> bool:
    if now is before:
        return True
    leaves: list[Any] = []
    if signature.flatten(now, leaves) != signature.flatten(before, []):
        return False
    if baked and leaves:
        return False
    # A new container of plain data would have to be watched in its turn.
    return (
        bool(leaves)
        or signature.kind_of(now) in (signature.PLAIN, signature.FLOAT)
        or type(now) is tuple
    )


class _Scan:
    def __init__(self, watch: Watch, baked: bool) -> None:
        self.watch, self.baked = watch, baked
        self.names: set[str] = set(_CALLED)
        self.asks = False
        self.seen: dict[int, Any] = {}
        self.members: dict[type, set[str]] = {}
        """The names in each class of layer that has no `__getattr__` of the user's."""
        self.holders: list[tuple[Any, set[str], Place]] = []

    def run(self, roots: Iterable[Any]) -> None:
        for root in signature.objects(list(roots)):  # the signature covers the rest of an argument
            self.visit(root, Place("", root=id(root)))
        known = -1
        while known != (known := len(self.names) + len(self.holders)):
            for holder, done, place in list(self.holders):
                self._attributes(holder, done, place)

    def check(
        self,
        read: Callable[[Any], tuple[Any, ...]],
        holder: Any,
        place: Place,
        steps: Sequence[str] | None = None,
    ) -> None:
        values = read(holder)
        mark = id(holder), steps and tuple(steps)
        leafless = self.baked and all(signature.kind_of(one) in _LEAFLESS for one in values)
        if not leafless or mark not in self.watch._marks:
            self.watch._marks.add(mark)
            self.watch._checks.append([read, holder, values, self.baked])
            self.watch._labels.append((place, steps))
        alike = not self.baked and len(values) > 1 and signature.tensor_class(values)
        for k, value in enumerate(values[: 1 if alike else len(steps or values)]):
            if signature.kind_of(value) not in (signature.PLAIN, signature.FLOAT):
                self.visit(value, place.at(steps[k] if steps else _step(holder, values, k)))

    def _slots(self, getter: Any, holder: Any, names: list[str], place: Place) -> None:
        if names:
            steps = names if place is _GLOBAL else [f".{name}" for name in names]
            self.check(getter(*names, *names[:1] * (len(names) == 1)), holder, place, steps)

    def visit(self, value: Any, place: Place) -> None:
        kind = signature.kind_of(value)
        if kind in (signature.PLAIN, signature.FLOAT) or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if not isinstance(value, tuple):
            place = self.watch._places.setdefault(id(value), place)
        backend = backends.of_class(type(value))
        if kind in (signature.TENSOR, signature.VARIABLE) and backend is not None:
            self.watch.frameworks.add(backend.NAME)
        if kind == signature.VARIABLE:
            self.watch.variables.append(value)
        elif kind in (signature.TENSOR, signature.ARRAY):
            self.watch._tensors = True
            if self.baked and (backend is None or backend.NAME == "mindspore"):
                read = functools.partial(backend.to_numpy, value) if backend else lambda: value
                self.watch._contents.append((read, read().tobytes()))
                self.watch._content_labels.append(place)
        elif isinstance(value, tuple):
            for position, item in enumerate(value):
                self.visit(item, place.at(f"[{position}]"))
        elif (
            isinstance(value, MutableSequence | MutableSet | MutableMapping)
            and is_library(type(value))
            or isinstance(value, list | dict)
        ):
            self.check(_items, value, place)
        elif isinstance(value, types.MethodType):
            self.visit(value.__func__, place)
            self.visit(value.__self__, place.at(".__self__"))
        elif isinstance(value, functools.partial):
            self.visit(value.func, place.at(".func"))
            self.visit(value.args, place.at(".args"))
            for name, item in value.keywords.items():
                self.visit(item, place.at(f".keywords[{name!r}]"))
        elif isinstance(value, staticmethod | classmethod | property):
            self.visit(getattr(value, "fget", None) or value.__func__, place)  # type: ignore[union-attr]
        elif unwrap(value) is not value:
            self.watch.wrappers.append(value)
            self.visit(unwrap(value), place)
        elif inside := wrapped(value):
            for inner in inside:
                self.visit(inner, Place(getattr(inner, "__name__", type(inner).__name__)))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        else:
            self._object(value, backend, place)

    def _function(self, function: types.FunctionType) -> None:
        if is_library(function):
            return
        names = _names(function.__code__)
        self.names |= names
        self.asks |= not names.isdisjoint(("getattr", "hasattr"))
        self.watch.names |= names
        self.watch.codes.add(function.__code__)
        defined = sorted(names & function.__globals__.keys())
        self._slots(operator.itemgetter, function.__globals__, defined, _GLOBAL)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self.check(_cell, cell, _CLOSURE, [name])
        place = Place(function.__name__)
        self.holders.append((function, set(_CALLED), place))
        self.visit(function.__defaults__, place.at(".__defaults__"))
        self.visit(function.__kwdefaults__, place.at(".__kwdefaults__"))

    def _object(self, value: Any, backend: backends.Backend | None, place: Place) -> None:
        if isinstance(value, types.ModuleType | type):
            if not is_library(value):
                self.holders.append((value, set(), place))
            return
        layer = backend and backend.layer(value)
        if layer and backend:
            self.watch.frameworks.add(backend.NAME)
            cls = type(value)
            if cls not in self.members and is_library(getattr(cls, "__getattr__", object)):
                self.members[cls] = set(dir(cls))
            self._slots(operator.attrgetter, value, layer.watched, place)
            for part in (*layer.children, *layer.weights):
                self.visit(part, place.at(f".<{type(part).__name__}>"))
        if layer or not is_library(type(value)) or type(value).__name__.endswith("Namespace"):
            self.holders.append((value, set(layer.watched) if layer else set(), place))
            self.visit(type(value), place)

    def _possible(self, holder: Any, names: set[str]) -> set[str]:
        """Those of the names that a layer may have. Asking it for the others is slow."""
        cls = type(holder)
        if not names or cls not in self.members:
            return names
        asked = {name for name in names if name[:1] == "?"} if self.asks else set()
        return names & self.members[cls] | names & vars(holder).keys() | asked

    def _attributes(self, holder: Any, done: set[str], place: Place) -> None:
        wanted = self.names | _every_attribute(holder) if "getattr" in self.names else self.names
        fresh = sorted(self._possible(holder, wanted - done))
        done |= wanted
        if isinstance(holder, types.ModuleType | type):
            for owner in getattr(holder, "__mro__", [holder]):
                if not is_library(owner):
                    defined = [name for name in fresh if name in vars(owner)]
                    self._slots(operator.itemgetter, vars(owner), defined, Place(owner.__name__))
            return
        data, methods = [], []
        for name in fresh:
            if name.startswith("?"):
                if not hasattr(holder, name[1:]):
                    self.check(
                        functools.partial(_optional, name[1:]), holder, place, [f".{name[1:]}"]
                    )
                continue
            member = getattr(type(holder), name, None)
            own = name in getattr(holder, "__dict__", ())
            computed = hasattr(type(member), "__get__") and not isinstance(
                member, types.MemberDescriptorType
            )
            if (own or not computed) and hasattr(holder, name):
                data.append(name)
            elif isinstance(member, types.FunctionType) and hasattr(holder, "__dict__"):
                methods.append(name)
        if methods:
            steps = [f".{name}" for name in methods]
            self.check(functools.partial(_overrides, methods), vars(holder), place, steps)
        self._slots(operator.attrgetter, holder, data, place)
