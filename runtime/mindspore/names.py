"""Give weights that share a name their own while a graph is compiled, which insists on that."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from transpile.runtime import build_context


@contextlib.contextmanager
def made_unique(weights: Sequence[Any]) -> Iterator[None]:
    """Number the second and later weights of each name, until the block ends."""
    named: dict[str, dict[int, Any]] = collections.defaultdict(dict)
    for weight in weights:
        named[weight.name][id(weight)] = weight
    repeats = [(one, name) for name, some in named.items() for one in [*some.values()][1:]]

    def restore() -> None:
        for weight, name in repeats:
            weight.name = name

    with build_context.undone_by(restore):
        for number, (weight, name) in enumerate(repeats, 2):
            weight.name = f"{name}__{number}"
        yield
