"""Find the random draws that MindSpore's eager tape would make a second time.

The backward pass of a compiled call reuses what the top-level graph computed, but runs each loop,
branch and `no_inline` function again. State is replayed from copies. A random operator just draws
again, so the gradient would be that of another dropout mask than the result's.
"""

from __future__ import annotations

import re
from typing import Any

from mindspore.graph.api import _pynative_executor

from transpile.runtime import building
from transpile.runtime.mindspore.staging import decides, in_graph

_CAUSE = "MindSpore's tape would draw other random numbers for the gradient"
_MARKS = frozenset(("side_effect_hidden", "seed", "Seed0"))
_NAMES = re.compile("Dropout|Rand")


def check(executor: Any, phase: str) -> None:
    """Raises unless every draw of a compiled graph is at its top level."""
    from mindspore.train.mind_ir_pb2 import ModelProto

    model = ModelProto.FromString(executor.get_func_graph_proto(phase, "mind_ir", True))
    inner = {node.op_type for function in model.functions for node in function.node}
    for primitive in model.primitives:
        marked = not _MARKS.isdisjoint(attribute.name for attribute in primitive.attribute)
        if (marked or _NAMES.search(primitive.op_type)) and f"REF::{primitive.name}" in inner:
            raise TypeError(f"`{primitive.op_type}` is in a loop, branch or block, and {_CAUSE}")


@decides
def may_roll() -> bool:
    taped = in_graph() and _pynative_executor.requires_grad()
    return not taped or building.give_up(_CAUSE)
