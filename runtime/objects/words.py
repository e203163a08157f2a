"""Read the words in which CPython records that an object has changed, thousands at a time.

A dict has a version that every write to it moves on (PEP 509). An object has its class and the
address of its attributes, and a list its length. Nothing is ever written here.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

AVAILABLE = sys.implementation.name == "cpython" and sys.version_info < (3, 13)
"""Later releases set an attribute without moving the version on, or keep no version."""
AVAILABLE &= sys.maxsize > 2**32

_WORD, _HEADER = 8, object.__basicsize__
_MANAGED_DICT = 1 << 4
"""The flag of a class whose instances keep their dict three words before themselves."""


def version_of(mapping: dict[Any, Any]) -> int:
    return id(mapping) + _HEADER + _WORD


def order_of(mapping: dict[Any, Any]) -> int:
    """Return where an `OrderedDict` counts its changes, since `move_to_end` keeps the version."""
    return id(mapping) + dict.__basicsize__ + 5 * _WORD


def length_of(sequence: list[Any]) -> int:
    return id(sequence) + _HEADER


def of_instance(value: Any) -> list[int]:
    """Return the addresses of its class, its dict and that dict's version, or none if unsure."""
    cls, space = type(value), getattr(value, "__dict__", None)
    offset = -3 * _WORD if cls.__flags__ & _MANAGED_DICT else max(cls.__dictoffset__, 0)
    if type(space) is not dict or not offset:
        return []
    if ctypes.c_uint64.from_address(id(value) + offset).value != id(space):
        return []
    return [id(value) + _HEADER - _WORD, id(value) + offset, version_of(space)]


def watcher(addresses: Sequence[int], owners: object) -> Callable[[], list[int]]:
    """Return a function that gives the positions of the words that changed since it last ran.

    It keeps `owners`, which must hold every object that an address is in.
    """
    import numpy

    first = min(addresses)
    size = max(addresses) - first + _WORD
    # Only the listed words of this span are ever touched.
    memory = numpy.frombuffer((ctypes.c_char * size).from_address(first), numpy.uint64)
    positions = (numpy.array(addresses, numpy.int64) - first) // _WORD
    seen = memory.take(positions)

    def changed(_: object = owners) -> list[int]:
        nonlocal seen
        before, seen = seen, memory.take(positions)
        return (before != seen).nonzero()[0].tolist()

    return changed
