"""Notice when something that a graph baked in has changed.

A `Watch` follows the names in a function's code to the globals, closure cells and attributes behind
them, and on through the user's other functions and objects.
It may watch more than it must.
"""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable, MutableMapping, MutableSequence, MutableSet
from typing import Any

from transpile.runtime import backends, signature

LIBRARIES = frozenset({*backends.PACKAGES, "numpy", "transpile", *sys.stdlib_module_names})
ORIGINAL = "__transpile_original__"
"""The attribute in which our wrappers keep the function that they wrap."""

_ABSENT = object()
_CALLED = frozenset(("__call__", "construct", "call"))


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
        if own.get(ORIGINAL, (None,))[0] is function:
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
        self._contents: list[tuple[Callable[[], Any], bytes]] = []
        self.variables: list[Any] = []
        self.frameworks: set[str] = set()

    def add(self, roots: Iterable[Any], *, baked: bool) -> None:
        """Watch what the roots can reach. If not `baked`, only the shapes of tensors matter."""
        _Scan(self, baked).run(roots)

    def holds(self) -> bool:
        for check in self._checks:
            read, holder, expected, baked = check
            try:
                now = read(holder)
            except (AttributeError, KeyError):
                return False
            if len(now) != len(expected):
                return False
            if not all(map(operator.is_, now, expected)):
                if not all(_equivalent(a, b, baked) for a, b in zip(now, expected)):
                    return False
                check[2] = now
        return all(read().tobytes() == contents for read, contents in self._contents)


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
        self.seen: dict[int, Any] = {}
        self.holders: list[tuple[Any, set[str]]] = []

    def run(self, roots: Iterable[Any]) -> None:
        for root in signature.objects(list(roots)):  # the signature covers the rest of an argument
            self.visit(root)
        known = -1
        while known != (known := len(self.names) + len(self.holders)):
            for holder, done in list(self.holders):
                self._attributes(holder, done)

    def check(self, read: Callable[[Any], tuple[Any, ...]], holder: Any) -> None:
        values = read(holder)
        self.watch._checks.append([read, holder, values, self.baked])
        alike = not self.baked and len(values) > 1 and signature.tensor_class(values)
        for value in values[:1] if alike else values:
            self.visit(value)

    def _slots(self, getter: Any, holder: Any, names: list[str]) -> None:
        if names:
            self.check(getter(*names, *names[:1] * (len(names) == 1)), holder)

    def visit(self, value: Any) -> None:
        kind = signature.kind_of(value)
        if kind in (signature.PLAIN, signature.FLOAT) or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        backend = backends.of_class(type(value))
        if kind in (signature.TENSOR, signature.VARIABLE) and backend is not None:
            self.watch.frameworks.add(backend.NAME)
        if kind == signature.VARIABLE:
            self.watch.variables.append(value)
        elif kind in (signature.TENSOR, signature.ARRAY):
            if self.baked and (backend is None or backend.NAME == "mindspore"):
                read = functools.partial(backend.to_numpy, value) if backend else lambda: value
                self.watch._contents.append((read, read().tobytes()))
        elif isinstance(value, tuple):
            for item in value:
                self.visit(item)
        elif (
            isinstance(value, MutableSequence | MutableSet | MutableMapping)
            and is_library(type(value))
            or isinstance(value, list | dict)
        ):
            self.check(_items, value)
        elif isinstance(value, types.MethodType):
            self.visit(value.__func__)
            self.visit(value.__self__)
        elif isinstance(value, functools.partial):
            self.visit((value.func, value.args, tuple(value.keywords.values())))
        elif isinstance(value, staticmethod | classmethod | property):
            self.visit(getattr(value, "fget", None) or value.__func__)  # type: ignore[union-attr]
        elif unwrap(value) is not value:
            self.visit(unwrap(value))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        else:
            self._object(value, backend)

    def _function(self, function: types.FunctionType) -> None:
        if is_library(function):
            return
        names = _names(function.__code__)
        self.names |= names
        self._slots(
            operator.itemgetter, function.__globals__, sorted(names & function.__globals__.keys())
        )
        for cell in function.__closure__ or ():
            self.check(_cell, cell)
        self.holders.append((function, set(_CALLED)))
        self.visit(function.__defaults__)
        self.visit(function.__kwdefaults__)

    def _object(self, value: Any, backend: backends.Backend | None) -> None:
        if isinstance(value, types.ModuleType | type):
            if not is_library(value):
                self.holders.append((value, set()))
            return
        layer = backend and backend.layer(value)
        if layer and backend:
            self.watch.frameworks.add(backend.NAME)
            self._slots(operator.attrgetter, value, layer.watched)
            self.visit((*layer.children, *layer.weights))
        if layer or not is_library(type(value)) or type(value).__name__.endswith("Namespace"):
            self.holders.append((value, set(layer.watched) if layer else set()))
            self.visit(type(value))

    def _attributes(self, holder: Any, done: set[str]) -> None:
        wanted = self.names | _every_attribute(holder) if "getattr" in self.names else self.names
        fresh = sorted(wanted - done)
        done.update(fresh)
        if isinstance(holder, types.ModuleType | type):
            for owner in getattr(holder, "__mro__", [holder]):
                if not is_library(owner):
                    self._slots(
                        operator.itemgetter, vars(owner), [n for n in fresh if n in vars(owner)]
                    )
            return
        data, methods = [], []
        for name in fresh:
            if name.startswith("?"):
                if not hasattr(holder, name[1:]):
                    self.check(functools.partial(_optional, name[1:]), holder)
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
            self.check(functools.partial(_overrides, methods), vars(holder))
        self._slots(operator.attrgetter, holder, data)
