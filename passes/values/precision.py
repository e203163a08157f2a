"""Keep Python's precision in arithmetic on Python floats, which MindSpore's graphs do in float32.

    beta = 0.99999999

    def f(x=ones(3)):
        return ops.tanh(x) * (1 - beta)

becomes

    def f(x):
        return ops.tanh(x) * 1.0000000050247593e-08

Where the value isn't known yet, the expression moves to a function that Python runs while the graph
is built. So does an f-string, whose format MindSpore misreads.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import UNKNOWN, Known, is_number, is_python, number_kind
from transpile.passes.job import Job
from transpile.passes.tree import Node
from transpile.passes.values.stacking import is_returned
from transpile.passes.values.tables import Table, is_static


def run(job: Job) -> None:
    if not job.dialect.rounds_floats or not job.jitted:
        return
    flow, parents = job.flow, tree.parents(job.function)

    def inexact(node: Node) -> bool:
        kinds = [flow.type(one) for one in (node, *tree.children(node))]
        floats = any(is_number(kind) and number_kind(kind) in (float, None) for kind in kinds)
        return floats and isinstance(node, gast.BinOp | gast.Compare | gast.Call)

    def cancels(node: Node) -> bool:
        """Whether this is `1 - beta` with an unknown `beta`, which would lose digits in float32."""
        if not isinstance(node, gast.BinOp) or not isinstance(node.op, gast.Sub):
            return False
        unknown = flow.type(node.right) is UNKNOWN and tree.is_path(node.right)
        outer = tree.base_name(node.right) not in tree.stores(job.function.body)
        return unknown and outer and isinstance(node.left, gast.Constant)

    def change(node: Node) -> Node | None:
        kind, new = flow.type(node), None
        if not isinstance(node, gast.expr) or isinstance(getattr(node, "ctx", None), gast.Store):
            return None
        computes = (
            is_number(kind) and is_static(job, node, ()) and any(map(inexact, tree.walk(node)))
        )
        if computes and isinstance(kind, Known):
            new = tree.literal(kind.value, node)
        elif computes or cancels(node) or isinstance(node, gast.JoinedStr) and node in flow.types:
            table = Table(job, (), node)
            body = tree.statements("return value", node, value=table.adopt(node))
            new = table.define("in_python", body)
        exact = isinstance(kind, Known) and type(kind.value) is not float
        if is_python(kind) and not exact and is_returned(node, parents, job.function):
            if job.has_boundary and not isinstance(node, gast.Tuple | gast.List | gast.Dict):
                return tree.expression("RT.as_number(x)", node, x=new or node)
        return new

    tree.replace(job.function.body, change)
    job.changed()
