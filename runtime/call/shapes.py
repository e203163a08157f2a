"""The options `dynamic` and `buckets`, which say which axes of the arguments are dynamic."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from transpile.runtime.errors import TranspileError

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Shapes:
    dynamic: bool | Mapping[str, tuple[int, ...]] | None = None
    """The dynamic axes by argument, or a flag for all.

    None lets an axis that keeps changing become one.
    """
    buckets: Mapping[str, tuple[Shape, ...]] = field(default_factory=dict)
    """The shapes by argument. The lists are equally long: bucket `k` is the `k`th shape of each."""
    relaxed: bool = False
    """Whether an axis becomes dynamic as soon as it has changed once."""

    @property
    def names(self) -> list[str]:
        return [*(self.dynamic if isinstance(self.dynamic, Mapping) else ()), *self.buckets]

    def axes(self, name: str, rank: int) -> tuple[int, ...]:
        """The axes of an argument that `dynamic` names, or in which its buckets differ."""
        if self.dynamic is True:
            return tuple(range(rank))
        named = self.dynamic.get(name, ()) if isinstance(self.dynamic, Mapping) else ()
        for axis in named:
            if not -rank <= axis < rank:
                raise TranspileError(
                    f"`dynamic` names axis {axis} of `{name}`, which has {rank} axes\n"
                    "  help: count axes from 0, or from -1 for the last"
                )
        shapes = [shape for shape in self.buckets.get(name, ()) if len(shape) == rank]
        differing = (k for k, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1)
        return tuple(sorted({*(axis % rank for axis in named), *differing}))


def _integers(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(type(one) is int for one in value)


def _by_name(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) for name in value)


def parse(dynamic: Any = None, buckets: Any = None) -> Shapes:
    if _by_name(dynamic) and all(map(_integers, dynamic.values())):
        dynamic = {name: tuple(axes) for name, axes in dynamic.items()}
    elif not isinstance(dynamic, bool | None):
        raise TranspileError(
            f"`dynamic` can't be {dynamic!r}\n"
            '  help: use True, False, or the axes of each argument, as in {"x": [0]}'
        )
    if buckets is None:
        return Shapes(dynamic)
    if not _by_name(buckets) or not all(map(_is_list_of_shapes, buckets.values())):
        raise TranspileError(
            f"`buckets` can't be {buckets!r}\n"
            '  help: list shapes of one rank for each argument, as in {"x": [(1, 64), (1, 128)]}'
        )
    if len(set(map(len, buckets.values()))) > 1:
        counts = " and ".join(f"{len(shapes)} for `{name}`" for name, shapes in buckets.items())
        raise TranspileError(
            f"`buckets` has {counts}\n"
            "  help: list equally many, since each bucket takes one shape of every argument"
        )
    return Shapes(dynamic, {name: tuple(map(tuple, shapes)) for name, shapes in buckets.items()})


def _is_list_of_shapes(shapes: Any) -> bool:
    if not isinstance(shapes, list | tuple) or not all(map(_integers, shapes)):
        return False
    return len(set(map(len, shapes))) == 1 and all(size >= 0 for one in shapes for size in one)
