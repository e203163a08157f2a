"""Decide which axes and numbers of a new graph are dynamic, from the options and earlier calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from transpile.passes.sites import NeedsStaticValue
from transpile.runtime.call.shapes import Shape, Shapes
from transpile.runtime.objects import patterns, signature
from transpile.runtime.objects.guards import Slot
from transpile.runtime.objects.patterns import Axes, Pattern

STATIC_SHAPES = 2
"""How many shapes get a graph of their own, as a full batch and the last one of an epoch do."""
_MOST_DYNAMIC_TENSORS = 32
_MOST_REMEMBERED = 128


@dataclass(frozen=True)
class _Argument:
    shapes: tuple[Shape, ...]
    """The shape of each tensor in the argument.

    A list of like tensors has one, that of their stack.
    """
    stack: bool
    numbers: dict[type, tuple[Any, ...]]
    skeleton: Hashable
    """Its key, without sizes or numbers."""


def _take_apart(value: Any, key: Hashable) -> _Argument:
    if patterns.is_stack(value, key):
        item = patterns.placeholder(value[0])
        skeleton = list, len(item.shape), item[1:]
        return _Argument(((len(value), *value[0].shape),), True, {}, skeleton)
    shapes: list[Shape] = []
    numbers: dict[type, tuple[Any, ...]] = {}

    def erase(leaf: Any) -> Any:
        if signature.is_number(leaf):
            numbers[type(leaf)] = (*numbers.get(type(leaf), ()), leaf)
            return patterns.AnyNumber(type(leaf))
        if not patterns.has_shape(leaf):
            return leaf
        found = patterns.placeholder(leaf)
        shapes.append(found.shape)  # type: ignore[arg-type]
        return found._replace(shape=(None,) * len(found.shape))

    skeleton = signature.flatten(signature.rebuild(value, erase), [])
    return _Argument(tuple(shapes), False, numbers, skeleton)


@dataclass
class _Family:
    """What is known of the calls that differ only in sizes and numbers."""

    first: list[_Argument]
    sizes: set[Hashable] = field(default_factory=set)
    varied: set[tuple[int, int, int]] = field(default_factory=set)
    """Each axis that has changed between calls, as an argument, a tensor in it, and an axis."""
    changed: set[tuple[int, type]] = field(default_factory=set)
    slots: set[Slot] = field(default_factory=set)
    baked: set[Hashable] = field(default_factory=set)
    """The arguments and slots whose numbers, or whose length, the graph needs to know."""
    loose: set[Hashable] = field(default_factory=set)
    """Those that were baked and kept changing, which a graph is to hold as tensors throughout."""
    tried: set[Hashable] = field(default_factory=set)
    """Those that have ever been loose."""
    growing: bool = False
    """Whether an axis has got longer by one from call to call, as that of a cache does."""
    modest: bool = False
    """Whether `dynamic=True` is narrowed to the axes that change, because layers need the others.
    """
    failures: int = 0
    refusal: NeedsStaticValue | None = None
    """Why no axis can be dynamic."""

    def observe(self, arguments: list[_Argument]) -> None:
        if len(self.sizes) <= STATIC_SHAPES:
            self.sizes.add(tuple(one.shapes for one in arguments))
        for position, (old, new) in enumerate(zip(self.first, arguments)):
            self.changed |= {(position, t) for t in new.numbers if new.numbers[t] != old.numbers[t]}
            for tensor, pair in enumerate(zip(old.shapes, new.shapes)):
                axes = (axis for axis, (a, b) in enumerate(zip(*pair)) if a != b)
                self.varied |= {(position, tensor, axis) for axis in axes}
                self.growing |= any(b == a + 1 for a, b in list(zip(*pair))[1:])


def is_bucket(shapes: Shapes, given: Mapping[str, Any]) -> bool:
    found = tuple(_shape(given[name]) for name in shapes.buckets)
    return found in zip(*shapes.buckets.values())


def _shape(value: Any) -> Shape | None:
    if type(value) is list and value and patterns.has_shape(value[0]):
        return (len(value), *value[0].shape)
    return tuple(value.shape) if patterns.has_shape(value) else None


class Choice:
    """The pattern for one call. It gets narrower with each thing that a graph turns out to need."""

    def __init__(
        self,
        names: Sequence[str],
        values: Sequence[Any],
        shapes: Shapes,
        family: _Family,
        arguments: list[_Argument],
        restless: set[Hashable],
    ) -> None:
        self.restless = restless
        """The arguments and slots whose numbers have had too many values to compile for each."""
        self.names, self.shapes, self.family, self.arguments = names, shapes, family, arguments
        self.bare = list(map(signature.is_number, values))
        self.static = is_bucket(shapes, dict(zip(names, values)))
        """Whether this call gets a graph for its very shapes."""

    @property
    def asked(self) -> bool:
        """Whether the user asked for dynamic axes."""
        return bool(self.shapes.dynamic or self.shapes.buckets)

    @property
    def slots(self) -> set[Slot]:
        return self.family.slots - self.family.baked

    @property
    def refusal(self) -> NeedsStaticValue | None:
        return None if self.static else self.family.refusal

    def _axes(self, position: int, tensor: int, shape: Shape) -> Axes:
        name, family = self.names[position], self.family
        axes = set(self.shapes.axes(name, len(shape)))
        if self.shapes.dynamic is True:
            axes = set() if family.modest else {0} if self.arguments[position].stack else axes
        for bucket in self.shapes.buckets.get(name, ())[:1]:
            axes |= {axis for axis, (a, b) in enumerate(zip(bucket, shape)) if a != b}
        settled = (
            len(family.sizes) > STATIC_SHAPES or self.asked or self.shapes.relaxed or family.growing
        )
        if self.shapes.dynamic in (None, True) and settled:
            axes |= {
                axis for axis in range(len(shape)) if (position, tensor, axis) in family.varied
            }
        return tuple(sorted(axes))

    def pattern(self) -> Pattern:
        axes, lengths, numbers = [], [], []
        for position, (name, one) in enumerate(zip(self.names, self.arguments)):
            free = name not in self.family.baked
            for kind in one.numbers if free else ():
                if self.bare[position] or (position, kind) in self.family.changed:
                    numbers.append((position, kind))
            each = tuple(self._axes(position, *pair) for pair in enumerate(one.shapes))
            if self.static or self.family.refusal or not any(each):
                continue
            if any(not shape[axis] for shape, some in zip(one.shapes, each) for axis in some):
                self.static = True
                return self.pattern()
            if one.stack and each[0] == (0,):
                lengths += [position] * free
                continue
            if one.stack:
                each = (tuple(axis - 1 for axis in each[0] if axis),) * one.shapes[0][0]
            if (
                len(each) <= _MOST_DYNAMIC_TENSORS
                or name in self.shapes.names
                or self.family.growing
            ):
                axes.append((position, each))
        return Pattern(tuple(axes), tuple(lengths), tuple(numbers))

    def failed(self, pattern: Pattern, has_run: bool, cause: str) -> None:
        """Note that a dynamic graph failed.

        Once may be the caller's fault, and one that never ran is given up.
        """
        self.family.failures = 0 if has_run else self.family.failures + 1
        if self.family.failures > 1:
            self.narrow(
                pattern, NeedsStaticValue(0, f"its dynamic graph fails as it runs ({cause})")
            )

    def narrow(self, pattern: Pattern, why: NeedsStaticValue) -> None:
        """Make static what `why` names.

        If it names nothing, that is the axes first, and then the numbers.
        """
        family, loose = self.family, self.family.loose
        if fresh := set(why.subjects) & self.restless - family.tried:
            family.loose, family.tried = loose | fresh, family.tried | fresh
        elif set(why.subjects) - family.baked:
            family.baked |= set(why.subjects)
            family.loose = loose - family.baked
        elif loose:
            family.baked, family.loose = family.baked | loose, set()
        elif pattern.is_dynamic and self.shapes.dynamic is True and not self.family.modest:
            self.family.modest = True
        elif pattern.is_dynamic:
            self.family.refusal = why
        else:
            self.family.baked |= {self.names[k] for k, _ in pattern.numbers} | self.family.slots


class Variation:
    """One function's memory of its calls. Only a call that finds no graph comes here."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._families: dict[Hashable, _Family] = {}
        self._numbers: dict[str, set[Any]] = {}
        """The first few values of each argument that is a number."""
        self._slot_changes: Counter[Slot] = Counter()

    def choose(
        self, values: Sequence[Any], keys: Sequence[Hashable], shapes: Shapes, slots: set[Slot]
    ) -> Choice:
        """Return what is to be dynamic for a call.

        `slots` are the globals and attributes that have changed.
        """
        arguments = list(map(_take_apart, values, keys))
        skeleton = tuple(one.skeleton for one in arguments)
        family = self._families.setdefault(skeleton, _Family(arguments))
        if len(self._families) > _MOST_REMEMBERED:
            del self._families[next(iter(self._families))]
        family.observe(arguments)
        family.slots |= slots
        self._slot_changes.update(slots)
        for name, value in zip(self.names, values):
            if signature.is_number(value) and len(self._numbers.get(name, ())) <= STATIC_SHAPES:
                self._numbers.setdefault(name, set()).add(value)
        most = 1 if shapes.relaxed or family.growing else STATIC_SHAPES
        restless: set[Hashable] = {
            name
            for name, value in zip(self.names, values)
            if signature.is_number(value) and len(self._numbers[name]) > most
        }
        restless |= {slot for slot, count in self._slot_changes.items() if count >= most}
        family.baked -= restless - family.tried
        return Choice(self.names, values, shapes, family, arguments, restless)
