"""A file has a flat list of named tensors, where a function has arguments and containers."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from transpile.export.errors import CannotExport
from transpile.runtime.objects import signature

Steps = tuple[Hashable, ...]
"""The way to a value through containers: positions, keys and fields."""
Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Port:
    """One input or output of a file."""

    name: str
    dtype: str
    shape: Shape
    """None stands for a size that may vary."""

    def __str__(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name}={self.dtype}[{sizes}]"


def walk(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """What the containers hold, in the order of `signature.flatten`."""
    kind = signature.kind_of(value)
    parts: Iterable[tuple[Hashable, Any]]
    if kind == signature.SEQUENCE:
        parts = enumerate(value)
    elif kind == signature.MAPPING:
        parts = value.items()
    elif kind == signature.RECORD:
        parts = ((name, getattr(value, name)) for name in signature.fields(value))
    else:
        yield steps, value
        return
    for step, part in parts:
        yield from walk(part, (*steps, step))


def names(ways: Sequence[Steps], noun: str, chosen: Sequence[str] | None) -> list[str]:
    """Names that every format takes. TensorFlow doesn't tell them apart by case."""
    if chosen is not None:
        if len(chosen) != len(ways):
            found = ", ".join(names(ways, noun, None))
            cause = f"`{noun}s` has {len(chosen)} names, and the file has {len(ways)}: {found}"
            raise CannotExport(cause, "give one name for each")
        return list(chosen)
    taken: dict[str, str] = {}
    for steps in ways:
        stem = re.sub(r"\W", "_", "_".join(map(str, steps)), flags=re.ASCII)
        if not stem[:1].isalpha() or stem == "self":
            stem = f"{noun}_{stem}".removesuffix("_")
        name, count = stem, 1
        while name.lower() in taken:
            count += 1
            name = f"{stem}_{count}"
        taken[name.lower()] = name
    return list(taken.values())


def common(shapes: Sequence[Shape]) -> Shape:
    """The shape that stands for all of these."""
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes))


def spell(ports: Sequence[Port], most: int = 8) -> str:
    more = f" and {len(ports) - most} more" if len(ports) > most else ""
    return " ".join(map(str, ports[:most])) + more
