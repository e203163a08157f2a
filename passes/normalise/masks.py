"""Spell a write through a boolean mask so that MindSpore's graphs can take its gradient.

    def f(x=ones(3), z=ones(3)):  # under a tape
        out, mask = x * 2, z > 0
        out[mask] = z[mask]
        return out

becomes

    def f(x, z):
        out = x * 2
        mask = z > 0
        out = RT.put_where(out, mask, z[mask])
        return out
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Tensor, is_strong
from transpile.passes.job import Job


def run(job: Job) -> None:
    flow = job.flow
    if not job.dialect.fragile_gradients or not (job.target.gradient or flow.differentiates):
        return
    for block, node in job.statements(gast.Assign):
        target = node.targets[0]
        if type(target) is not gast.Subscript or not tree.identifier(target.value):
            continue
        owner, mask, value = map(flow.type, (target.value, target.slice, node.value))
        masked = isinstance(mask, Tensor) and is_strong(mask) and mask.dtype == "bool"
        plain = isinstance(owner, Tensor) and is_strong(owner) and not owner.variable
        if masked and plain and is_strong(value) and getattr(value, "shape", None) != ():
            holes = {"x": target.value.id, "mask": target.slice, "value": node.value}
            tree.splice(
                block, node, tree.statements("x = RT.put_where(x, mask, value)", node, **holes)
            )
            job.changed()
