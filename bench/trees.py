"""Walk the nested containers that functions take and return."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of `tree` with each leaf changed. Dicts are walked in the order of their keys."""
    if isinstance(tree, list | tuple):
        items = [map_leaves(change, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if isinstance(tree, dict):
        changed = {key: map_leaves(change, tree[key]) for key in sorted(tree, key=str)}
        return {key: changed[key] for key in tree}
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        result = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(result, field.name, map_leaves(change, getattr(tree, field.name)))
        return result
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
