"""Give the caller back the very container that it passed in.

    def f(x=ones(3), state=[ones(3)]):
        return tf.tanh(x), state

becomes

    def f(x, state):
        return tf.tanh(x), RT.as_argument(1)

A graph would return a copy, and a later change to one wouldn't show in the other.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Mapping, Record, Seq
from transpile.passes.job import Job
from transpile.passes.values.stacking import is_returned


def run(job: Job) -> None:
    kinds = (Seq, Mapping, Record)
    containers = [name for name, kind in job.arguments.items() if isinstance(kind, kinds)]
    if not (containers and job.target.front_end == "call" and job.target.prologue):
        return
    body, names = job.function.body, tree.parameters(job.function)
    parents, changed = tree.parents(job.function), tree.writes(body)
    for name in containers:
        if name not in changed and getattr(job.arguments[name], "kind", list) is list:
            for node in tree.mentions(body, name):
                if type(node.ctx) is gast.Load and is_returned(node, parents, job.function):
                    position = tree.literal(names.index(name))
                    tree.become(node, tree.expression("RT.as_argument(k)", node, k=position))
                    job.interface.returns_arguments = True
                    job.changed()
