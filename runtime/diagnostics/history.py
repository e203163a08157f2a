"""Why each compile happened, and who is told. None of this runs on a cache hit."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from transpile.runtime import backends
from transpile.runtime.backends import Context
from transpile.runtime.objects import changes
from transpile.runtime.objects.changes import Change, Place, Sketch
from transpile.runtime.objects.guards import Guards
from transpile.runtime.objects.patterns import EXACT, Pattern

FIRST_CALL = Change("first call")
RAISED = Change("its graph raised an error, after which MindSpore can't run it again")
BUILT = Change("its first call, which ran eagerly, has created its weights")
EVICTED = Change("its graph had been dropped from the full cache", changes.DROPPED)

_MOST_DROPPED = 1024
_MODES = {
    "nested": ("it is no longer inside another graph", "it is now inside another graph"),
    "gradient": ("gradients are no longer recorded", "gradients are now recorded"),
    "second_order": ("one gradient is taken", "a gradient of a gradient is now taken"),
    "forward_mode": ("forward mode has ended", "a forward-mode derivative is now taken"),
    "switched_off": ("the framework's jit is now on", "the framework's jit is now off"),
    "replica": ("it no longer runs in a replica", "it now runs in a replica"),
    "training": ("Keras is no longer training", "Keras is now training"),
    "deterministic": ("`deterministic` is now off", "`deterministic` is now on"),
}


@dataclass
class Miss:
    """A call for which an entry is being made."""

    boundary: Any
    why: Sequence[Change]
    retry: bool
    """Whether the entry replaces one whose graph failed to build on its first run."""
    entry: Any = None
    """The entry, once it is made."""


listeners: list[Callable[[Miss], contextlib.AbstractContextManager[Any]]] = []
"""Functions that are told of each miss. Each gives a context, inside which the entry is made."""


@contextlib.contextmanager
def announced(miss: Miss) -> Iterator[Miss]:
    with contextlib.ExitStack() as stack:
        for listener in listeners:
            stack.enter_context(listener(miss))
        yield miss


@dataclass(frozen=True)
class Occasion:
    """The call that an entry was made for."""

    keys: Mapping[str, Hashable]
    arguments: Mapping[str, Sketch]
    contexts: Mapping[str, Context]
    pattern: Pattern = EXACT
    general: Mapping[Pattern, Sequence[Hashable]] = field(default_factory=dict)
    """The keys under each pattern that fits the call."""

    @classmethod
    def of(
        cls, names: Sequence[str], values: Sequence[Any], keys: Sequence[Hashable], arrays: bool
    ) -> Occasion:
        return cls(
            dict(zip(names, keys)),
            {name: changes.sketch(value, arrays) for name, value in zip(names, values)},
            {name: backends.load(name).context() for name in backends.imported()},
        )

    def distance(self, old: Occasion) -> int:
        return len(self._differing(old)) + (self.contexts != old.contexts)

    def _differing(self, old: Occasion) -> list[str]:
        """The arguments that the old call's graph can't take."""
        fits = old.pattern in self.general
        keys = [one.general[old.pattern] if fits else one.keys.values() for one in (self, old)]
        return [name for name, now, before in zip(self.keys, *keys) if now != before]

    def since(self, old: Occasion) -> list[Change]:
        found: list[Change] = []
        for name in self._differing(old):
            within = changes.differences(Place(name), old.arguments[name], self.arguments[name])
            found += list(within) or [changes.change(Place(name), changes.OTHER, "changed")]
        for name, context in self.contexts.items():
            if name not in old.contexts:
                found.append(Change(f"{name} has been imported"))
            found += _modes(old.contexts.get(name, context), context)
        return list(dict.fromkeys(found))

    def names(self) -> dict[int, str]:
        """The name of each object among the arguments, by its `id`."""
        return dict(pair for name, one in self.arguments.items() for pair in one.objects(name))


def _modes(old: Context, new: Context) -> list[Change]:
    flipped = [mode for mode in _MODES if getattr(old, mode) != getattr(new, mode)]
    if "nested" in flipped:  # which implies that gradients may be taken
        flipped = [mode for mode in flipped if mode != "gradient"]
    return [Change(_MODES[mode][getattr(new, mode)], changes.MODE) for mode in flipped]


class Diverted(BaseException):
    """Ends the search for a graph, since the call is to go another way."""


class Entry(Protocol):
    """What explains a miss, of an entry at the call boundary."""

    guards: Guards
    occasion: Occasion | None


class History:
    """What one function remembers in order to explain a miss."""

    def __init__(self) -> None:
        self._dropped: dict[int, Change] = {}

    def dropped(self, key: Hashable, why: Change) -> None:
        self._dropped[hash(key)] = why
        if len(self._dropped) > _MOST_DROPPED:
            del self._dropped[next(iter(self._dropped))]

    def was_dropped(self, key: Hashable) -> bool:
        return hash(key) in self._dropped

    def why(
        self, cache: Mapping[Hashable, Sequence[Entry]], key: Hashable, now: Occasion
    ) -> list[Change]:
        """How this call differs from the nearest that has an entry, the latest among equals."""
        dropped = self._dropped.pop(hash(key), None)
        if dropped is not None:
            return [dropped]
        if cache.get(key):
            return min(map(_stale, cache[key]), key=len)
        known = [entries[0].occasion for entries in reversed(list(cache.values())) if entries]
        nearest = min(filter(None, known), key=now.distance, default=None)
        if nearest is None:
            return [RAISED if cache else FIRST_CALL]
        return now.since(nearest) or [Change("its arguments changed")]


def _stale(entry: Entry) -> list[Change]:
    found = entry.guards.changes(entry.occasion.names() if entry.occasion else {})
    return found or [Change("a tensor that it reads changed shape or dtype", changes.SHAPE)]
