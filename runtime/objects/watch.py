"""Tell quickly which of a model's thousands of guards have to be looked at again."""

from __future__ import annotations

import gc
import operator
import threading
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any

from transpile.runtime.objects import words
from transpile.runtime.objects.functions import is_library
from transpile.runtime.objects.scan import ABSENT, IfSet, items_of

Reader = Callable[[Any], Any]

_MANY = 100
"""Fewer checks than this are read in less time than their words are."""


class Watch:
    """Watches the word that records a change wherever there is one, and reads the other values."""

    def __init__(self, checks: list[list[Any]]) -> None:
        self._by_word: dict[int, list[int]] = {}
        self._owners: list[Any] = []
        self._read: dict[int, list[Reader]] = {}
        self._members: dict[type, dict[str, Any]] = {}
        self._checks, by_words = checks, words.AVAILABLE and len(checks) >= _MANY
        for position, (read, holder, expected, _) in enumerate(checks):
            addresses, rest = self._divided(read, holder, expected) if by_words else ([], [read])
            for address in addresses:
                self._by_word.setdefault(address, []).append(position)
            if rest:
                self._read[position] = rest
        self._behind = [*self._by_word.values()]
        self._owners += [holder for _, holder, _, _ in checks]
        self._changed = words.watcher([*self._by_word], self._owners) if self._behind else list
        self._unchanged: Callable[[], bool] = bool
        self._suspects, self._lock = set(range(len(checks))), threading.RLock()

    def holds(self, verify: Callable[[list[int]], bool]) -> bool:
        """Whether `verify` passes the checks that may have changed since it last passed them."""
        with self._lock:
            for word in self._changed():
                self._suspects.update(self._behind[word])
            if not self._unchanged():
                self._suspects.update(self._read)
                pairs = ((r, self._checks[k][1]) for k, some in self._read.items() for r in some)
                self._unchanged = _identity_test(pairs)
            if self._suspects and verify(sorted(self._suspects)):
                self._suspects.clear()
            return not self._suspects

    def _divided(self, read: Reader, holder: Any, expected: Any) -> tuple[list[int], list[Reader]]:
        """Return the words that cover a check, and readers of what they leave open."""
        cls = type(holder)
        if isinstance(read, operator.attrgetter):
            return self._attributes(read, holder, expected)
        if cls is types.MappingProxyType and isinstance(read, IfSet):
            return [self._class_version(holder)], []
        if issubclass(cls, dict) and (read is items_of or cls is dict):
            order = [words.order_of(holder)] if issubclass(cls, OrderedDict) else []
            return [words.version_of(holder), *order], []
        if issubclass(cls, list) and read is items_of and not expected:
            return [words.length_of(holder)], []
        return [], [read]

    def _class_version(self, proxy: Any) -> int:
        self._owners += (found := gc.get_referents(proxy))
        return words.version_of(found[0])

    def _attributes(self, read: Any, holder: Any, expected: Any) -> tuple[list[int], list[Reader]]:
        cls = type(holder)
        if cls not in self._members:
            self._members[cls] = {k: v for base in cls.__mro__[::-1] for k, v in vars(base).items()}
        members = self._members[cls]
        usual = members["__getattribute__"] is vars(object)["__getattribute__"]
        addresses = words.of_instance(holder) if usual else []
        if not addresses:
            return [], [read]
        self._owners.append(space := vars(holder))
        addresses += [self._class_version(vars(base)) for base in cls.__mro__[:-1]]
        rest = []
        for name, value in zip(read.__reduce__()[1], expected):
            member = members.get(name, ABSENT)
            if name == "__class__" and value is cls:
                continue
            if hasattr(type(member), "__get__"):
                rest.append(name)
            elif member is ABSENT and name not in space:
                registry = _registry(members.get("__getattr__"), space, name, value)
                self._owners.append(registry)
                addresses += [] if registry is None else [words.version_of(registry)]
                rest += [name] * (registry is None)
        # With `__class__`, one name gives a tuple too. A property may be slow to read twice.
        return addresses, [operator.attrgetter(*{*rest}, "__class__")] if rest else []


def _registry(hook: Any, space: dict[str, Any], name: str, value: Any) -> dict[str, Any] | None:
    """Return the dict in which a library's `__getattr__` finds an attribute, as a Cell's does."""
    if not (isinstance(hook, types.FunctionType) and is_library(hook)):
        return None
    held = (space[one] for one in hook.__code__.co_consts if type(one) is str and one in space)
    found = (one for one in held if issubclass(type(one), dict) and name in one)
    return next((one for one in found if one[name] is value), None)


def _identity_test(pairs: Iterable[tuple[Reader, Any]]) -> Callable[[], bool]:
    """Return a test, which loops in C, of whether each reader gives the same objects as now."""
    reads: list[Reader] = []
    holders: list[Any] = []
    for read, holder in pairs:
        parts: list[Any] = [read]
        if read is items_of and issubclass(type(holder), dict):
            kind = OrderedDict if isinstance(holder, OrderedDict) else dict  # it has its own order
            parts = [kind.keys, kind.values]
        elif read is items_of and not isinstance(holder, Mapping):
            parts = [tuple]
        reads += parts
        holders += [holder] * len(parts)
    try:
        before = [*map(operator.call, reads, holders)]
    except (AttributeError, KeyError):
        return bool
    sizes, values = [*map(len, before)], [*chain.from_iterable(before)]

    def unchanged() -> bool:
        try:
            now = [*map(operator.call, reads, holders)]
        except (AttributeError, KeyError):
            return False
        return [*map(len, now)] == sizes and all(map(operator.is_, chain(*now), values))

    return unchanged
