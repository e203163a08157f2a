"""Say how a value differs from an earlier one, in the user's terms.

A `Sketch` is what a graph depends on in a value. It keeps no tensor or object alive.
"""

from __future__ import annotations

import reprlib
import types
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transpile.runtime import backends
from transpile.runtime.objects import signature

NUMBER, VALUE, TYPE, SHAPE, DTYPE, STRUCTURE, IDENTITY, CONTENTS, MODE, DROPPED, OTHER = (
    "number value type shape dtype structure identity contents mode dropped other".split()
)
"""The aspects in which a thing can change."""
STORAGE = "storage"

_DEEPEST = 16
_MOST_SAID = 3
_CONTAINERS = (signature.SEQUENCE, signature.MAPPING, signature.RECORD)


class Place(NamedTuple):
    """How the user would name a value."""

    path: str
    scope: str = ""
    """Such as "the global"."""
    root: int | None = None
    """The `id` of the argument that `path` starts from, until its name is known."""

    def at(self, step: str) -> Place:
        return Place(self.path + step, self.scope, self.root)

    def __str__(self) -> str:
        return f"{self.scope} `{self.path}`".lstrip()


class Change(NamedTuple):
    """One reason for a compile."""

    text: str
    aspect: str = OTHER
    subject: str = ""
    """The thing that changed, as `text` names it."""


def change(place: Place, aspect: str, predicate: str) -> Change:
    return Change(f"{place} {predicate}", aspect, str(place))


def say(changes: Sequence[Change]) -> str:
    said, rest = [one.text for one in changes[:_MOST_SAID]], len(changes) - _MOST_SAID
    return "; ".join(said + [f"and {rest} more"] * (rest > 0))


@dataclass
class Sketch:
    kind: int
    noun: str
    key: Hashable = None
    plain: Any = None
    """The value itself, if it is a number, a string or the like."""
    shape: tuple[int | None, ...] | None = None
    dtype: str = ""
    identity: int | None = None
    items: dict[str, Sketch] = field(default_factory=dict)
    """By the text that reaches each, such as `[0]` or `.bias`."""

    def __str__(self) -> str:
        if self.kind in (signature.PLAIN, signature.FLOAT):
            return _brief(self.plain)
        return f"{'an' if self.noun[:1].lower() in 'aeiou' else 'a'} {self.noun}"

    def objects(self, path: str) -> Iterator[tuple[int, str]]:
        """The `id` and path of each thing in it that is keyed by identity."""
        if self.identity is not None:
            yield self.identity, path
        for step, item in self.items.items():
            yield from item.objects(path + step)


def _brief(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    return reprlib.repr(value) if isinstance(value, str | bytes) else str(value)


def subscript(key: Any, position: int) -> str:
    """The step to a mapping's value. An object's `repr` is the user's code, so it isn't asked."""
    plain = signature.kind_of(key) in (signature.PLAIN, signature.FLOAT)
    return f"[{_brief(key)}]" if plain else f"[<key {position}>]"


def sketch(value: Any, arrays: bool = True, depth: int = 0) -> Sketch:
    kind, noun = signature.kind_of(value), type(value).__name__
    if kind in _CONTAINERS:
        return Sketch(kind, noun, items=_items(value, kind, arrays, depth + 1))
    found = Sketch(kind, noun, signature.flatten(value, [], arrays))
    if kind in (signature.PLAIN, signature.FLOAT):
        found.plain = value
    elif kind == signature.TENSOR and (backend := backends.of_class(type(value))):
        found.noun = "tensor"
        found.shape, found.dtype = backend.describe(value)
    elif kind == signature.ARRAY:
        found.noun, found.shape, found.dtype = "NumPy array", value.shape, value.dtype.name
    else:
        found.identity = id(value)
        if isinstance(value, types.FunctionType | types.MethodType):
            found.plain = getattr(value, "__name__", None)
    return found


def _items(value: Any, kind: int, arrays: bool, depth: int) -> dict[str, Sketch]:
    if depth > _DEEPEST:
        return {}
    if kind == signature.RECORD:
        pairs = [(f".{name}", getattr(value, name)) for name in signature.fields(value)]
    elif kind == signature.MAPPING:
        pairs = [(subscript(key, k), item) for k, (key, item) in enumerate(value.items())]
    else:
        sketches = signature.each(value, lambda item: sketch(item, arrays, depth))
        return {f"[{k}]": one for k, one in enumerate(sketches)}
    return {step: sketch(item, arrays, depth) for step, item in pairs}


def differences(place: Place, old: Sketch, new: Sketch) -> Iterator[Change]:
    if old.kind != new.kind or old.noun != new.noun:
        yield _retyped(place, old, new)
    elif old.kind in _CONTAINERS:
        yield from _inside(place, old, new)
    elif old.key == new.key:
        return
    elif old.kind in (signature.PLAIN, signature.FLOAT):
        number = isinstance(new.plain, int | float) and not isinstance(new.plain, bool)
        yield change(place, NUMBER if number else VALUE, f"changed from {old} to {new}")
    elif old.kind in (signature.TENSOR, signature.ARRAY):
        yield from _between_tensors(place, old, new)
    elif old.plain != new.plain:
        yield change(place, IDENTITY, f"changed from `{old.plain}` to `{new.plain}`")
    else:
        yield change(place, IDENTITY, f"is another {new.noun}")


def _retyped(place: Place, old: Sketch, new: Sketch) -> Change:
    if str(old) == str(new):
        return change(place, TYPE, f"changed type from {old.noun} to {new.noun}")
    return change(place, TYPE, f"changed from {old} to {new}")


def _between_tensors(place: Place, old: Sketch, new: Sketch) -> Iterator[Change]:
    if old.shape != new.shape:
        yield change(place, SHAPE, f"changed shape from {old.shape} to {new.shape}")
    if old.dtype != new.dtype:
        yield change(place, DTYPE, f"changed dtype from {old.dtype} to {new.dtype}")
    if (old.shape, old.dtype) == (new.shape, new.dtype):
        if new.kind == signature.ARRAY:
            yield change(place, CONTENTS, "holds other values")
        else:
            yield change(place, TYPE, "is another kind of tensor")


def _inside(place: Place, old: Sketch, new: Sketch) -> Iterator[Change]:
    if list(old.items) == list(new.items):
        for step, item in new.items.items():
            yield from differences(place.at(step), old.items[step], item)
    elif old.kind == signature.SEQUENCE:
        yield change(place, STRUCTURE, f"changed length from {len(old.items)} to {len(new.items)}")
    else:
        yield change(place, STRUCTURE, rekeyed(list(old.items), list(new.items)))


def rekeyed(old: Sequence[str], new: Sequence[str]) -> str:
    """What happened to a mapping or record, from the steps to its items."""
    before, after = set(old), set(new)
    gained = [step for step in new if step not in before]
    lost = [step for step in old if step not in after]
    said = [
        f"{verb} `{steps[0]}`" + f" and {len(steps) - 1} more" * (len(steps) > 1)
        for verb, steps in (("gained", gained), ("lost", lost))
        if steps
    ]
    return ", and ".join(said) or "changed its keys or their order"
