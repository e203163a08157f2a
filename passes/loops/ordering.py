"""Which rewrites would add or multiply floats in another order, for `deterministic=True`.

A kernel picks its order by the shape that it is given. So a batch reorders not only a sum over the
iterations, but also each sum within an iteration, and each sum that a gradient takes.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import UNKNOWN, Mixed, Tensor, Type, is_number, number_kind
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node

BECAUSE = "and `deterministic` is set"

_ADDING = ("reduce", "along", "matmul", "matvec", "tensordot", "dense", "norm")
_CHOOSING = ("max", "min", "amax", "amin", "any", "all")


def rounds_off(kind: Type) -> bool:
    """Whether the value may be a float, whose sum depends on the order."""
    kind = kind.tensor if isinstance(kind, Mixed) else kind
    if is_number(kind):
        return number_kind(kind) not in (int, bool)
    if isinstance(kind, Tensor):
        return not (kind.dtype or "").startswith(("int", "uint", "bool"))
    return kind is UNKNOWN


def guards_gradient(job: Job) -> bool:
    return job.target.deterministic and (job.target.gradient or job.flow.differentiates)


def obstacle(job: Job, code: Node | Block, own: set[str]) -> str | None:
    """Return why batching this code would reorder a sum, or None.

    `own` names what varies by iteration.
    """
    if not job.target.deterministic:
        return None
    floats = [node for node in tree.walk(code) if node in job.flow.types]
    for node in floats:
        if _adds(job, node):
            return f"a batch may reorder the additions in {tree.quote(node)}, {BECAUSE}"
    for node in floats if guards_gradient(job) else ():
        if (spread := _spread(job, node, own)) is not None:
            return (
                f"a batch would reorder the sum in the gradient of {tree.quote(spread)}, {BECAUSE}"
            )
    return None


def _adds(job: Job, node: Node) -> bool:
    """Whether it may add floats up. So may any operator that isn't in the catalogue."""
    flow = job.flow
    if not rounds_off(flow.type(node)) or is_number(flow.type(node)):
        return node in flow.callees  # whose result may be a comparison of sums
    if not isinstance(node, gast.Call):
        return isinstance(getattr(node, "op", None), gast.MatMult)
    call = flow.calls.get(node)
    if call is None:
        known = tree.identifier(node.func) == "abs" or tree.method_call(node)[1] == "append"
        return not (known or tree.form(node))
    return call.family in _ADDING and call.name.rpartition("_")[2] not in _CHOOSING


def _spread(job: Job, node: Node, own: set[str]) -> Node | None:
    """A float operand that is used for many results, so that its gradient is their sum."""
    result = job.flow.type(node)
    if not isinstance(result, Tensor) or not rounds_off(result) or own.isdisjoint(tree.reads(node)):
        return None
    call = job.flow.calls.get(node)
    widens = isinstance(node, gast.BinOp) or getattr(call, "family", "") in (
        "binary",
        "where",
        "clip",
    )
    receiver = [node.func.value] if getattr(call, "library", "") == "method" else []
    for operand in (*receiver, *tree.children(node)):
        for part in getattr(operand, "elts", [operand]):
            kind = job.flow.type(part)
            if isinstance(kind, Tensor) and not kind.weak and rounds_off(kind):
                if own.isdisjoint(tree.reads(part)) or (widens and kind.shape != result.shape):
                    return part
    return None
