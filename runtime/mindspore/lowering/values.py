"""The tensors and operators of a trace."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mindspore import Parameter

thread = threading.local()


def current() -> Any:
    """Return the `Trace` that this thread is recording, or None."""
    return getattr(thread, "trace", None)


class Untraceable(BaseException):
    """The code does something that a trace can't record. No `except Exception` may hide that."""


class Kind(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


@dataclass(eq=False)
class Value:
    kind: Kind | None
    """None for a result that no code may look at, such as dropout's packed mask."""
    source: Any = None
    """The weight or constant that it stands for, unless the graph computes it."""


@dataclass(eq=False)
class Op:
    callee: Any
    """An operator, a function, or the text of an expression with a `{}` for each argument."""
    args: tuple[Any, ...]
    result: Any
    """A `Value`, or a tuple of them."""
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def updates(self) -> bool:
        return self.name == "BatchNorm" and bool(self.callee.is_training)

    @property
    def name(self) -> str:
        return self.callee if type(self.callee) is str else getattr(self.callee, "name", "")


def is_constant(one: Any) -> bool:
    return type(one) is Value and one.source is not None and not isinstance(one.source, Parameter)


def mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    """Return a copy of nested tuples, lists and dicts, with a function applied to the rest."""
    if type(nest) in (tuple, list):
        return type(nest)([mapped(change, item) for item in nest])
    if type(nest) is dict:
        return {key: mapped(change, item) for key, item in nest.items()}
    return change(nest)


def values_in(nest: Any) -> Iterator[Value]:
    if type(nest) is Value:
        yield nest
    elif type(nest) in (tuple, list, dict):
        for item in nest.values() if type(nest) is dict else nest:
            yield from values_in(item)
