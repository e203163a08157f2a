"""The dynamic parts of a graph's arguments, by which it serves more than one signature."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from transpile.runtime import backends
from transpile.runtime.objects import signature

Axes = tuple[int, ...]


@signature.plain
class Placeholder(NamedTuple):
    """Any tensor of this shape and dtype. A size of None may be any but 0."""

    shape: tuple[int | None, ...]
    dtype: str
    framework: str | None
    """None for a NumPy array."""
    traits: Hashable = None
    """Whatever else the framework's signature holds."""


@signature.plain
class AnyList(NamedTuple):
    """A list of one or more like tensors."""

    item: Placeholder


@signature.plain
class AnyNumber(NamedTuple):
    kind: type


class _Misfit(Exception):
    """No graph with these dynamic axes takes the value."""


_dtypes: dict[Any, tuple[str, str | None]] = {}


def placeholder(tensor: Any, axes: Axes = ()) -> Placeholder:
    key = signature.flatten(tensor, [])
    if signature.kind_of(tensor) == signature.ARRAY:
        key = key[1:]
    shape, traits = list(key[0]), (type(tensor), key[1:])
    if traits not in _dtypes:
        backend = backends.of_class(type(tensor))
        found = (backend.describe(tensor)[1], backend.NAME) if backend else None
        _dtypes[traits] = found or (tensor.dtype.name, None)
    for axis in axes:
        if axis >= len(shape) or not shape[axis]:  # an empty loop leaves Python values behind
            raise _Misfit
        shape[axis] = None
    return Placeholder(tuple(shape), *_dtypes[traits], key[1:])


def has_shape(value: Any) -> bool:
    """Whether it is one of the tensors or arrays whose axes a pattern counts."""
    return signature.kind_of(value) in (signature.TENSOR, signature.ARRAY) and signature.is_leaf(
        value
    )


def is_stack(value: Any, key: Any) -> bool:
    """Whether it is a list of like tensors, which may enter a graph as one."""
    if type(value) is not list or not value or signature.kind_of(value[0]) != signature.TENSOR:
        return False
    return bool(key[1].count(key[1][0]) == len(value))


class Pattern(NamedTuple):
    """Which axes, lengths and numbers of the arguments are dynamic.

    Arguments go by their position.
    """

    axes: tuple[tuple[int, tuple[Axes, ...]], ...] = ()
    """The dynamic axes of each tensor in the argument."""
    lengths: tuple[int, ...] = ()
    """The lists whose length is dynamic."""
    numbers: tuple[tuple[int, type], ...] = ()
    """The arguments in which every number of one type is dynamic."""

    @property
    def is_dynamic(self) -> bool:
        return bool(self.axes or self.lengths)

    def placeholders(self, values: Sequence[Any], keys: Sequence[Hashable]) -> dict[int, Any]:
        """Return the arguments that have something dynamic, with a placeholder for that."""
        found: dict[int, Any] = {}
        for position in self.lengths:
            if not is_stack(values[position], keys[position]):
                raise _Misfit
            found[position] = AnyList(placeholder(values[position][0]))
        for position, each in self.axes:
            found[position] = _with_axes(values[position], each)
        for position, kind in self.numbers:
            found[position] = _with_any(found.get(position, values[position]), kind)
        return found

    def keys(self, values: Sequence[Any], keys: Sequence[Hashable]) -> list[Hashable] | None:
        """A key for each argument that is the same for all calls that one graph serves."""
        general = list(keys)
        try:
            for position, value in self.placeholders(values, keys).items():
                general[position] = signature.flatten(value, [])
        except _Misfit:
            return None
        return general


EXACT = Pattern()


def _with_axes(value: Any, each: tuple[Axes, ...]) -> Any:
    pending = itertools.chain(each, itertools.repeat(()))

    def change(leaf: Any) -> Any:
        axes = next(pending) if has_shape(leaf) else ()
        return placeholder(leaf, axes) if axes else leaf

    return signature.rebuild(value, change)


def _with_any(value: Any, kind: type) -> Any:
    anything = AnyNumber(kind)
    if type(value) is kind:
        return anything
    return signature.rebuild(value, lambda leaf: anything if type(leaf) is kind else leaf)
