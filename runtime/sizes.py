"""Amounts of memory and disk, as people write them."""

from __future__ import annotations

import re
from typing import Any

from transpile.runtime.errors import TranspileError

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])(i?))?B?\s*", re.IGNORECASE)


def parse(name: str, value: Any) -> int:
    """Bytes, from a number of them or from text such as "512 MiB" or "2GB"."""
    size = value if type(value) is int else 0
    if isinstance(value, str) and (found := _SIZE.fullmatch(value)):
        power = " KMGT".index((found[2] or " ").upper())
        size = int(float(found[1]) * (1024 if found[3] else 1000) ** power)
    if size <= 0:
        raise TranspileError(
            f"`{name}` can't be {value!r}\n"
            '  help: give a positive number of bytes, or text such as "512 MiB"'
        )
    return int(size)
