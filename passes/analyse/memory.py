"""The memory that a value takes."""

from __future__ import annotations

import math
import re

from transpile.passes.analyse.types import UNKNOWN, Mixed, Seq, Tensor, Type, variety

FREE = 32 << 20
"""The bytes that a batch may always take by default, which is little beside a framework's own."""


def size_of(kind: Type) -> int | None:
    """The bytes of a value's tensors, if the facts show them."""
    kind = kind.tensor if isinstance(kind, Mixed) else kind
    if isinstance(kind, Seq):
        sizes = [size_of(one) for one in variety(kind)]
        return None if None in sizes else max(filter(None, sizes), default=0) * (kind.length or 1)
    if not isinstance(kind, Tensor):
        return None if kind is UNKNOWN else 0
    bits = re.search(r"\d+$", "8" if kind.dtype == "bool" else kind.dtype or "32")
    return None if kind.sizes is None else math.prod(kind.sizes) * int(bits[0] if bits else 32) // 8


def amount(size: int) -> str:
    """A number of bytes as people write it, such as "1.5 MiB"."""
    power = min(3, max(0, size.bit_length() - 1) // 10)
    return f"{size / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"
