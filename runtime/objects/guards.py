"""Notice when something that a graph baked in has changed, and say what."""

from __future__ import annotations

import contextlib
import functools
import operator
import re
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from itertools import compress, cycle, repeat
from typing import Any

from transpile.runtime import backends
from transpile.runtime.backends import Backend, Observed
from transpile.runtime.objects import changes, signature
from transpile.runtime.objects.changes import Change, Place
from transpile.runtime.objects.scan import ABSENT, Findings, Scan, step_to
from transpile.runtime.objects.watch import Watch

Slot = tuple[int, str]
"""A global, a closure cell or an attribute: the `id` of what holds it, and its name."""

_REGISTRY = re.compile(r"\._(?:cells|params)\['(\w+)'\]")
"""Where a Cell keeps what the user knows as its attributes."""
_MOVED = Change("`set_data` gave a weight new memory", changes.STORAGE)
_HOOKED = Change("a weight's hooks changed", changes.OTHER)
_RESEEDED = Change("it draws random numbers, and the seed was set", changes.OTHER)
_PLAIN = (signature.PLAIN, signature.FLOAT)


class Guards(Findings):
    def __init__(self) -> None:
        super().__init__()
        self._conditions: list[tuple[Callable[[], bool], Change]] = []
        self._watch: Watch | None = None
        self.dynamic_slots: Collection[Slot] = ()
        """The slots whose number may change without a new compile."""

    def add(self, roots: Iterable[Any], *, baked: bool) -> None:
        """Guard what the roots can reach. If not `baked`, only the shapes of tensors matter."""
        if self.tensors or not baked or not self.checks:  # or else a second scan finds no more
            Scan(self, baked).run(roots)
            self._watch = None

    def imply(self, methods: set[str], roots: Iterable[Any]) -> None:
        """Also guard what these special methods read.

        They are left out unless the code calls them.
        """
        if not methods <= self.implied:
            self.implied |= methods
            self.add(roots, baked=False)

    def alike(self) -> Guards:
        """Return new, empty guards that skip the same dead code."""
        other = Guards()
        other.live = self.live
        return other

    def clear(self) -> None:
        """Forget all that has been found, to scan again."""
        Findings.__init__(self)
        self._watch = None

    def drop(self, attribute: str) -> None:
        """Stop guarding an attribute of weights, unless the user's code may read it."""
        if self.names.isdisjoint((attribute, "getattr")):
            kept = [steps != [f".{attribute}"] for _, steps in self.labels]
            self.checks[:], self.labels[:] = (
                compress(self.checks, kept),
                compress(self.labels, kept),
            )
            self._watch = None

    def pin(
        self, run: Callable[..., Any], backend: Backend, observed: Observed, updates: bool
    ) -> Callable[..., Any]:
        """Guard the seed, and where the weights lie. Returns what to call in place of `run`."""
        if observed.seeds_hold is not None:
            self._conditions.append((observed.seeds_hold, _RESEEDED))
        weights = {
            id(one): one for one in self.variables if backends.of_class(type(one)) is backend
        }
        if not (weights and (pinned := backend.pin(run, [*weights.values()], updates))):
            return run
        self._conditions += [(pinned.holds, _MOVED), (pinned.has_its_hooks, _HOOKED)]
        return pinned

    def holds(self) -> bool:
        watch = self._watch = self._watch or Watch(self.checks)
        if not watch.holds(self._is_equivalent):
            return False
        for condition, _ in self._conditions:
            if not condition():
                return False
        return all(_is_as_before(*pair) for pair in self.contents)

    def plain_values(self) -> list[Any]:
        """The numbers and text that the code reads outside the framework's own objects.

        They go into the key on disk, so that no process loads a graph that a guard would refuse.
        """
        found = []
        for (_, holder, values, _), (_, steps) in zip(self.checks, self.labels):
            if backends.of_class(type(holder)) is None and not isinstance(holder, Set):
                for step, value in zip(cycle(steps or [""]), values):
                    is_dynamic = (id(holder), step.lstrip(".")) in self.dynamic_slots
                    if signature.kind_of(value) in _PLAIN and not is_dynamic:
                        found.append(f"{step} {value!r}")
        return found

    def _is_equivalent(self, positions: Iterable[int]) -> bool:
        for position in positions:
            check, (_, steps) = self.checks[position], self.labels[position]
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
        """Return what a check last saw, brought up to date in the dynamic slots."""
        if not self.dynamic_slots:
            return check[2]
        found = {k for k, slot in _new_numbers(check, steps, now) if slot in self.dynamic_slots}
        return [now[k] if k in found else value for k, value in enumerate(check[2])]

    def changed_numbers(self) -> set[Slot]:
        found: set[Slot] = set()
        for check, (_, steps) in zip(self.checks, self.labels):
            with contextlib.suppress(AttributeError, KeyError):
                found |= {slot for _, slot in _new_numbers(check, steps, check[0](check[1]))}
        return found

    def changes(self, names: Mapping[int, str]) -> list[Change]:
        """Return why the guards don't hold. `names` names the roots, by their `id`."""

        def named(place: Place) -> Place:
            root = "" if place.root is None else names.get(place.root, "<argument>")
            return Place(root + place.path, place.scope)

        found = [
            change
            for check, (place, steps) in zip(self.checks, self.labels)
            for change in _failures(check, named(place), steps)
        ]
        found += [
            changes.change(named(place), changes.CONTENTS, "was changed in place")
            for (read, contents), place in zip(self.contents, self.content_labels)
            if not _is_as_before(read, contents)
        ]
        found += [change for condition, change in self._conditions if not condition()]
        tidy = functools.partial(_REGISTRY.sub, r".\1")
        tidied = (Change(tidy(one.text), one.aspect, tidy(one.subject)) for one in found)
        return list(dict.fromkeys(tidied))


def _is_as_before(read: Callable[[], Any], contents: bytes) -> bool:
    """Whether an array still has these bytes. It compares without a copy."""
    now = read().ravel()
    return now.nbytes == len(contents) and contents.startswith(now.view("u1").data)


def _new_numbers(
    check: list[Any], steps: Sequence[str] | None, now: Sequence[Any]
) -> Iterator[tuple[int, Slot]]:
    """The position and slot of each int or float that has been replaced by another."""
    for k, (step, was, value) in enumerate(zip(cycle(steps or ()), check[2], now)):
        if signature.is_number(value) and type(was) is type(value) and repr(was) != repr(value):
            yield k, (id(check[1]), step.lstrip("."))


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
        steps, old = ([step_to(holder, one, k) for k in range(len(one))] for one in (now, before))
        if steps != old:
            resized = f"changed length from {len(before)} to {len(now)}"
            keyed = isinstance(holder, Mapping)
            what = changes.rekeyed(old, steps) if keyed else resized
            yield changes.change(place, changes.STRUCTURE, what)
            return
    for step, was, value in zip(steps, before, now):
        yield from _replaced(place.at(step), was, value, baked)


def _replaced(place: Place, was: Any, value: Any, baked: bool) -> list[Change]:
    with contextlib.suppress(RecursionError):  # a container that holds itself
        if _equivalent(value, was, baked):
            return []
    if was is ABSENT or value is ABSENT:
        return [changes.change(place, changes.TYPE, "was set" if was is ABSENT else "was deleted")]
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
