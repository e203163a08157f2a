"""Marks on a graph's results, which tell the call boundary how to finish them outside the graph.

A mark is a tuple that starts with one of these numbers, since a graph can return little else.
"""

from __future__ import annotations

import pickle
from typing import Any

_BASE = 0x7A115F00
_MARKS = range(_BASE, _BASE + 11)
LIST, TUPLE, GRID, RECORD, NUMBER, STASHED, DICT, CHECKED, WRITING, REGROUPED, ARGUMENT = _MARKS

_stash: dict[int, Any] = {}
_stash_keys: dict[bytes, int] = {}


def as_list(rows: Any) -> Any:
    """A list, or a tensor whose rows are to be returned as one."""
    return LIST, rows


def as_tuple(rows: Any) -> Any:
    return TUPLE, rows


def as_grid(rows: Any) -> Any:
    """A list of lists."""
    return GRID, rows


def regrouped(layout: int, stacks: Any) -> Any:
    """The rows of one stack for each group, in the order of the ragged list that was grouped."""
    return REGROUPED, layout, stacks


def as_record(name: str, fields: Any) -> Any:
    """An instance of the named tuple or dataclass that the call boundary knows by this name."""
    return RECORD, name, fields


def as_argument(position: int) -> Any:
    """The very object that the caller has passed."""
    return ARGUMENT, position


def checked(holds: Any, value: Any) -> Any:
    """`value`, which is right only if `holds`."""
    return CHECKED, holds, value


def writing(arguments: Any, value: Any) -> Any:
    """`value`, and the new contents of the arguments that the function writes into."""
    return WRITING, arguments, value


def stash(value: Any) -> Any:
    """Plain data that must not pass through the graph, which would round its floats."""
    key = _stash_keys.setdefault(pickle.dumps(value), len(_stash_keys))
    _stash[key] = value
    return STASHED, key


def stashed(key: int) -> Any:
    return _stash[key]


def mark_of(value: Any) -> int | None:
    if type(value) is tuple and len(value) > 1 and type(value[0]) is int:
        return value[0] if value[0] in _MARKS else None
    return None
