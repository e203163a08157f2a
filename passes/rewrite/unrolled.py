"""Let a loop that stays as written walk a tensor, which TensorFlow's graphs refuse.

    for row in x: ...      →      for row in rows(x): ...
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Tensor
from transpile.passes.job import Job
from transpile.passes.tree import Node

_WALKERS = frozenset("zip enumerate reversed list tuple sum min max any all".split())


def run(job: Job) -> None:
    if job.framework != "tensorflow":
        return
    walked: list[Node] = []
    for node in tree.walk(job.function.body):
        if isinstance(node, gast.For | gast.comprehension):
            walked.append(node.iter)
        elif isinstance(node, gast.Assign) and isinstance(node.targets[0], gast.Tuple | gast.List):
            walked.append(node.value)
        elif isinstance(node, gast.Call) and tree.identifier(node.func) in _WALKERS:
            walked += node.args if node.func.id == "zip" else node.args[:1] * (len(node.args) == 1)
    tensors = [node for node in walked if getattr(job.flow.type(node), "shape", None) and isinstance(job.flow.type(node), Tensor)]
    for node in reversed(tensors):
        tree.wrap(node, "RT.rows(_)")
    if tensors:
        job.changed()
