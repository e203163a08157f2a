"""Find the random operators that MindSpore's eager tape would run a second time.

The backward pass of a compiled call reuses what the top-level graph computed, but runs each loop,
branch and `no_inline` function again. State is replayed from copies. A random operator just draws
again, so the gradient would be that of another dropout mask than the result's.
"""

from __future__ import annotations

import re
from typing import Any

from transpile.runtime.mindspore import mindir

_MARKS = frozenset(("side_effect_hidden", "seed", "Seed0"))
_NAMES = re.compile("Dropout|Rand")


def check(executor: Any, phase: str) -> None:
    """Raise unless every random operator of a compiled graph is at its top level."""
    model = mindir.model_of(executor, phase)
    inner = {node.op_type for function in model.functions for node in function.node}
    for primitive in model.primitives:
        marked = not _MARKS.isdisjoint(attribute.name for attribute in primitive.attribute)
        if (marked or _NAMES.search(primitive.op_type)) and f"REF::{primitive.name}" in inner:
            raise TypeError(
                f"a tape outside the graph would run `{primitive.op_type}` again for the gradient"
            )
