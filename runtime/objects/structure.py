"""Compute structural keys, which are equal for layers that compute one function of their weights.

Such layers are of one class, and alike in every attribute that can matter, all the way down.
Whatever isn't understood is compared by identity, so a doubt keeps two layers apart.
"""

from __future__ import annotations

import collections
import functools
import hashlib
import itertools
import types
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from transpile.runtime import backends
from transpile.runtime.objects import signature
from transpile.runtime.objects.functions import codes, is_library, unwrap

_ANY_NAME = frozenset(("getattr", "hasattr", "vars", "__dict__"))
_CLASS_TESTS = frozenset(("isinstance", "type", "__class__"))
_DATA = frozenset((bool, int, float, str, type(None)))
_BARE = frozenset((list, tuple, dict, set, collections.OrderedDict))
_PLAIN = (signature.PLAIN, signature.FLOAT)


@dataclass(eq=False)
class Attribute:
    """An attribute of a Keras layer that holds a float."""

    owner: Any
    name: str

    def read(self) -> float:
        return float(vars(self.owner)[self.name])


class Structure(NamedTuple):
    key: Any
    """Equal for objects that are alike."""
    weights: tuple[Any, ...] = ()
    """Each weight once, in an order that objects which are alike share."""
    plain: tuple[int, ...] = ()
    """The `id` of each object in it that is no layer, and was compared by its attributes."""
    floats: tuple[Attribute, ...] = ()
    """Those that a shared block could take as inputs, in an order that like objects share."""
    loose: Any = None
    """If there are `floats`, a key that leaves their values out."""


class StructuralKeys:
    def __init__(
        self, names: Set[str], gradient: bool, functions: Collection[types.CodeType] = ()
    ) -> None:
        """Compare objects for code that has these `names`, and so can read no other attribute."""
        self.names, self.any_name = names, bool(_ANY_NAME & names)
        self.gradient = gradient
        self.names_outside = functools.cache(
            lambda own: {
                n for one in functions if one not in own for c in codes(one) for n in c.co_names
            }
        )
        self.code: dict[int, Any] = {}
        """The user's classes and functions that were met."""
        self._structures: dict[int, tuple[Any, Structure]] = {}
        self._numbers: dict[Any, int] = {}
        self._layouts: dict[Any, tuple[int, list[str], list[str]]] = {}
        self._open: list[int] = []
        self._functions: list[types.FunctionType] = []

    def of(self, value: Any) -> Structure:
        kind = signature.kind_of(value)
        if kind in _PLAIN:
            return Structure(signature.flatten(value, []))
        if id(value) in self._structures:
            return self._structures[id(value)][1]
        if id(value) in self._open:
            # A layer may refer to itself. Through one further out, it can reach any weight.
            return Structure("itself" if id(value) == self._open[-1] else object())
        if isinstance(value, types.MethodType):
            return self._joined("method", [value.__func__, value.__self__])
        if isinstance(value, dict | list | tuple | set | frozenset):
            if not is_library(type(value)) and (own := getattr(value, "__dict__", None)):
                items = dict(value) if isinstance(value, dict) else [*value]
                return self._joined(type(value), [items, dict(own)])
            return self._container(value) if value else Structure(type(value))
        if callable(value) and isinstance(unwrap(value), types.FunctionType):
            return self._function(unwrap(value))
        self._open.append(id(value))
        look = self._object(value, kind)
        self._open.pop()
        self._structures[id(value)] = value, look
        return look

    def number(self, key: Any) -> int:
        """Return a short key that stands for a long one."""
        return self._numbers.setdefault(key, len(self._numbers))

    def difference(self, a: Any, b: Any) -> str:
        """The path to the first attribute in which two objects differ, if there is one."""
        if isinstance(a, dict) and isinstance(b, dict):
            pairs = [(f".{name}", a[name], b[name]) for name in a if name in b]
        elif type(a) is type(b) and id(a) in self._structures and hasattr(a, "__dict__"):
            _, data, others = self._layouts.get(_layout(a), (0, [], []))
            names = sorted([*data, *others], key=lambda name: name.startswith("_"))
            pairs = [(f".{name}", vars(a)[name], vars(b).get(name)) for name in names]
        else:
            return ""
        for step, left, right in pairs:
            if self.of(left).key != self.of(right).key and left is not a:
                step = "" if step in ("._cells", "._params") else step
                return step + self.difference(left, right)
        return ""

    def _container(self, value: Any) -> Structure:
        if isinstance(value, dict):
            return self._joined((type(value), repr([*value])), value.values())
        items = value if isinstance(value, list | tuple) else sorted(value, key=repr)
        if _DATA.issuperset(map(type, items)):
            return Structure((type(value), repr([*items])))
        return self._joined(type(value), items)

    def _joined(self, tag: Any, parts: Iterable[Any]) -> Structure:
        keys: list[Any] = [tag]
        weights: dict[int, tuple[int, Any]] = {}
        plain: dict[int, None] = {}  # each once, or they would double with each residual link
        floats: dict[Attribute, int] = {}
        loosened: dict[int, Any] = {}
        for part in parts:
            key, found, objects, attributes, loose = self.of(part)
            if attributes:
                places = [floats.setdefault(one, len(floats)) for one in attributes]
                loosened[len(keys)] = loose, *places
            keys.append(key)
            plain |= dict.fromkeys(objects)
            if found:  # their positions say which are tied
                slots = [weights.setdefault(id(one), (len(weights), one))[0] for one in found]
                keys.append(tuple(slots))
        held = tuple(one for _, one in weights.values())
        loose = self.number(tuple(map(loosened.get, range(len(keys)), keys))) if floats else None
        return Structure(self.number(tuple(keys)), held, tuple(plain), tuple(floats), loose)

    def _function(self, function: types.FunctionType) -> Structure:
        if is_library(function) and not function.__closure__:
            return Structure(function)
        if function in self._functions:
            return Structure(function)
        self.code.setdefault(id(function.__code__), function)
        try:
            held = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:
            return Structure(function)
        self._functions.append(function)
        own = {name: one for name, one in vars(function).items() if name in self.names}
        parts = [*held, function.__defaults__, function.__kwdefaults__, own]
        look = self._joined((id(function.__code__), id(function.__globals__)), parts)
        self._functions.pop()
        return look

    def _object(self, value: Any, kind: int) -> Structure:
        cls = type(value)
        backend = backends.of_class(cls)
        if kind == signature.VARIABLE and backend is not None:
            own = sorted(vars(value).keys() & self.names)
            marks = [(name, self.of(vars(value)[name]).key) for name in own if name[0] != "_"]
            return Structure((backend.weight_key(value) or object(), *marks), (value,))
        if kind == signature.TENSOR and backend is not None:
            watchable = self.gradient and backend.NAME == "tensorflow" and value.dtype.is_floating
            itself = watchable or backend.describe(value)[1] in ("resource", "variant")
            return Structure((cls, id(value) if itself else _digest(backend.to_numpy(value))))
        if kind == signature.ARRAY:
            return Structure((cls, _digest(value)))
        anatomy = backend.anatomy(value) if backend else None
        if anatomy is None and not _is_all_in_dict(value):
            return Structure((cls, id(value)))
        if backend and (idle := backend.passes_through(value)) is not None:
            return self._idle(value, *idle)
        every = vars(value)
        layout = _layout(value)
        if layout not in self._layouts:
            self._layouts[layout] = self._telling(value, anatomy or backends.Anatomy())
        tag, data, others = self._layouts[layout]
        read = every.__getitem__
        held = [*map(read, others)]
        filled = [type(one) not in _BARE or bool(one) for one in held]  # most containers are empty
        takes = anatomy and backend and backend.NAME == "tensorflow" and hasattr(cls, "call")
        floats = [name for name in data if type(every[name]) is float] if takes else []
        plain = repr([every[name] for name in data if name not in floats]), bytes(filled)
        look = self._joined((tag, *plain), itertools.compress(held, filled))
        if floats:
            look = look._replace(
                key=self.number((look.key, *floats, repr([*map(read, floats)]))),
                floats=(*look.floats, *(Attribute(value, name) for name in floats)),
                loose=self.number(("loose", look.loose if look.floats else look.key, *floats)),
            )
        return look if anatomy else look._replace(plain=(*look.plain, id(value)))

    def _idle(self, layer: Any, settings: dict[str, Any], code: Set[types.CodeType]) -> Structure:
        """Return the structure of a layer that hands its input back, as dropout does in eval mode.

        Its `settings` count only if some function besides its own `code` may read them.
        """
        named = self.names_outside(code)
        read = {name: one for name, one in settings.items() if name in named or self.any_name}
        cls = type(layer) if named & _CLASS_TESTS else None
        return self._joined(("idle", cls), [read])

    def _telling(self, value: Any, anatomy: backends.Anatomy) -> tuple[int, list[str], list[str]]:
        """The attributes that can change what an object computes: plain data, and the others."""
        cls, every = type(value), vars(value)
        if not is_library(cls):
            self.code[id(cls)] = cls
        names = every.keys() - anatomy.bookkeeping - (anatomy.labels - self.names)
        data = {name for name in names if type(every[name]) in _DATA}
        others = sorted(names - data)
        if not self.any_name and anatomy.base is not None:
            data &= anatomy.base | self.names
        tag = self.number((cls, *sorted(data), "", *others))
        return tag, sorted(data), others


def _layout(value: Any) -> Any:
    return type(value), tuple(vars(value)), tuple(map(type, vars(value).values()))


def _is_all_in_dict(value: Any) -> bool:
    """Whether an object keeps no state in slots, or in a base class that is written in C."""
    cls = type(value)
    bare = cls.__basicsize__ == StructuralKeys.__basicsize__ and not cls.__itemsize__
    return hasattr(value, "__dict__") and (bare or cls is types.SimpleNamespace)


def _digest(array: Any) -> Any:
    return array.dtype.str, array.shape, hashlib.blake2b(array.tobytes()).digest()
