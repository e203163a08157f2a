"""Spell an assignment to a Cell's weight as the operator that it stands for.

    net = nn.Dense(3, 3)

    def f(x=ones(3)):
        net.bias += x

becomes

    def f(x):
        RT.assign(net.bias, net.bias + x)

After such a statement, MindSpore hands every later use of `net` to Python, which then works on
copies of the weights. Only `self`, in a method that it parses itself, is safe from that.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.flow import Flow
from transpile.passes.job import Job
from transpile.passes.tree import Node


def is_update(flow: Flow, target: Node) -> bool:
    """Whether the node is an attribute that is stored to, and holds a weight."""
    stored = type(target) is gast.Attribute and type(target.ctx) is gast.Store
    return stored and any(one.cause == Cause.UPDATE for one in flow.effects.get(target, ()))


def run(job: Job) -> None:
    flow = job.flow
    for block, node in job.statements((gast.Assign, gast.AugAssign)):
        target = node.target if type(node) is gast.AugAssign else node.targets[0]
        if is_update(flow, target):
            weight, value = tree.with_context(target, gast.Load), node.value
            if type(node) is gast.AugAssign:
                value = tree.locate(gast.BinOp(tree.clone(weight), node.op, value), node)
            tree.splice(block, node, tree.statements("RT.assign(w, v)", node, w=weight, v=value))
            job.changed()
