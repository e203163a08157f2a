"""What the passes know about each framework, as data. No pass tests a framework's name."""

from __future__ import annotations

import functools
import re

from transpile.passes.dialects import mindspore, tensorflow
from transpile.passes.dialects.dialect import Dialect

DIALECTS: dict[str, Dialect] = {one.name: one for one in (mindspore.DIALECT, tensorflow.DIALECT)}
FRAMEWORKS = {package: one.name for one in DIALECTS.values() for package in one.packages}
"""The framework that each top-level package belongs to."""


@functools.cache
def is_listed(kind: str, name: str) -> bool:
    """Whether a dotted name is one of a kind that its framework's `Names` has."""
    dialect = DIALECTS.get(FRAMEWORKS.get(name.partition(".")[0], ""))
    return dialect is not None and re.fullmatch(getattr(dialect.names, kind), name) is not None
