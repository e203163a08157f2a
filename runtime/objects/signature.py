"""Take arguments apart: the tensors that a graph takes, and a key for everything else."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from transpile.runtime import backends

TENSOR, VARIABLE, ARRAY, PLAIN, FLOAT, SEQUENCE, MAPPING, RECORD, ITERATOR, OBJECT = range(10)
COMPOSITE = 10
"""A value that is made of tensors, such as a ragged tensor or a dataset. It is one input."""

T = TypeVar("T")

_SHORT = 4

_kinds: dict[type, int] = dict.fromkeys(
    (bool, int, str, bytes, range, type(None), type(...)), PLAIN
)
_kinds |= {float: FLOAT, list: SEQUENCE, tuple: SEQUENCE, dict: MAPPING}
_signers: dict[type, Callable[[Any], Hashable]] = {}


def plain(cls: type[T]) -> type[T]:
    """Have a class's instances keyed by their value."""
    _kinds[cls] = PLAIN
    return cls


def kind_of(value: Any) -> int:
    cls = type(value)
    if cls not in _kinds:
        _kinds[cls] = _classify(cls)
    return _kinds[cls]


def _classify(cls: type) -> int:
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return RECORD
    backend = backends.of_class(cls)
    if backend is not None:
        _signers[cls] = backend.signature
        kinds = {"tensor": TENSOR, "variable": VARIABLE, "composite": COMPOSITE, "dtype": PLAIN}
        found = kinds.get(backend.classify(cls) or "")
        if found is not None:
            return found
        if issubclass(cls, list | tuple | dict):  # the wrappers that track a layer's containers
            return MAPPING if issubclass(cls, dict) else SEQUENCE
    numpy: Any = sys.modules.get("numpy")
    if numpy is not None and issubclass(cls, numpy.integer | numpy.float64):
        return FLOAT if issubclass(cls, float) else PLAIN
    if numpy is not None and (cls is numpy.ndarray or issubclass(cls, numpy.floating)):
        return ARRAY
    if cls.__name__ == "OrderedDict" and issubclass(cls, dict):
        return MAPPING
    if dataclasses.is_dataclass(cls) and backend is None:
        return RECORD
    return ITERATOR if issubclass(cls, Iterator) else OBJECT


def is_number(value: Any) -> bool:
    """Whether it is an int or a float, or the NumPy float that a schedule's `np.cos` gives."""
    return type(value) is int or kind_of(value) == FLOAT


def tensor_class(items: Any) -> type | None:
    """The class of the items, if they are all tensors of one class. Long lists usually are."""
    classes = set(map(type, items))
    return classes.pop() if len(classes) == 1 and kind_of(items[0]) == TENSOR else None


def _signatures(tensors: Any, sign: Callable[[Any], Hashable]) -> tuple[Hashable, ...]:
    """Return each tensor's signature.

    Like tensors share one, so as not to wake the garbage collector.
    """
    first = sign(tensors[0])
    if all(map(first.__eq__, map(sign, tensors))):
        return (first,) * len(tensors)
    return tuple(map(sign, tensors))


def each(items: Any, describe: Callable[[Any], T]) -> list[T]:
    """`describe` of each item. Of tensors that have one signature, it is asked about only one."""
    shared = tensor_class(items)
    if shared is None:
        return [describe(item) for item in items]
    keys = _signatures(items, _signers[shared])
    if keys.count(keys[0]) == len(keys):
        return [describe(items[0])] * len(items)
    found = {key: describe(item) for key, item in dict(zip(keys, items)).items()}
    return [found[key] for key in keys]


def objects(value: Any) -> Iterator[Any]:
    """Yield the objects in a value that `flatten` keys by identity."""
    kind = kind_of(value)
    if kind in (OBJECT, VARIABLE):
        yield value
    elif kind == RECORD:
        yield type(value)
        yield from objects([getattr(value, name) for name in fields(value)])
    elif kind == MAPPING or (kind == SEQUENCE and tensor_class(value) is None):
        for item in value.values() if kind == MAPPING else value:
            yield from objects(item)


def fields(record: Any) -> list[str]:
    """Return the fields of a record or its class, and whatever else is set on the instance."""
    if hasattr(record, "_fields"):
        return list(record._fields)
    extra = () if isinstance(record, type) else getattr(record, "__dict__", ())
    return list(dict.fromkeys([*(field.name for field in dataclasses.fields(record)), *extra]))


def flatten(value: Any, leaves: list[Any], arrays: bool = True) -> Any:
    """Add the tensors in `value` to `leaves`, and give a key that fixes the rest of it.

    NumPy arrays count as tensors if `arrays`. Otherwise their contents are part of the key.
    """
    cls = type(value)
    kind = _kinds.get(cls)
    if kind is None:
        kind = kind_of(value)
    if kind == TENSOR:
        leaves.append(value)
        return _signers[cls](value)
    if kind == PLAIN:
        return cls, value
    if kind == SEQUENCE:
        if len(value) > _SHORT and (shared := tensor_class(value)) is not None:
            leaves.extend(value)
            return cls, _signatures(value, _signers[shared])
        return cls, tuple([flatten(item, leaves, arrays) for item in value])
    if kind == FLOAT:
        return cls, value.hex()
    if kind == MAPPING:
        return cls, tuple([(type(k), k, flatten(one, leaves, arrays)) for k, one in value.items()])
    if kind == RECORD:
        return cls, tuple([(f, flatten(getattr(value, f), leaves, arrays)) for f in fields(value)])
    if kind == COMPOSITE:
        leaves.append(value)
        return cls, value._type_spec
    if kind == VARIABLE:
        leaves.append(value)
        return VARIABLE, id(value)
    if kind == ARRAY:
        if arrays and value.dtype.kind in "biuf":
            leaves.append(value)
            return cls, value.shape, value.dtype
        return cls, value.shape, value.dtype, value.tobytes()
    if cls.__name__ == "method":  # made anew on every look-up
        return id(value.__func__), id(value.__self__)
    return cls if kind == ITERATOR else (OBJECT, id(value))


def is_leaf(value: Any, arrays: bool = True) -> bool:
    kind = kind_of(value)
    if kind == ARRAY:
        return arrays and value.dtype.kind in "biuf"
    return kind in (TENSOR, VARIABLE, COMPOSITE)


def rebuild(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the containers in `value`, with `change` applied to whatever else is in them."""
    kind = kind_of(value)
    if kind == SEQUENCE:
        items = [rebuild(item, change) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if kind == MAPPING:
        pairs = {key: rebuild(item, change) for key, item in value.items()}
        return type(value)(pairs) if type(value).__name__ == "OrderedDict" else pairs
    if kind == RECORD:
        return make_record(
            type(value), {f: rebuild(getattr(value, f), change) for f in fields(value)}
        )
    return change(value)


def make_record(cls: Any, values: dict[str, Any]) -> Any:
    """An instance with these fields, made without running the user's code."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, values.values())
    record = object.__new__(cls)
    for name, value in values.items():
        object.__setattr__(record, name, value)
    return record
