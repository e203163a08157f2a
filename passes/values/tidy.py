"""Remove what the other passes left behind: constants and copies that nothing reads.

    def f(x=ones(3)):
        unused = 0
        y = tf.tanh(x)
        return y

becomes

    def f(x):
        return tf.tanh(x)
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.job import Job


def run(job: Job) -> None:
    live, flow, changed = job.live, job.flow, False
    for block, node in job.statements((gast.Assign, gast.Pass)):
        name = tree.assigned_name(node)
        if isinstance(node, gast.Assign):
            call = flow.calls.get(node.value)
            cheap = isinstance(node.value, gast.Constant) or getattr(call, "family", "") == "zeros"
            if not name or not cheap or name in live.after[node] or name in live.captured:
                continue
        if len(block) > 1 and not job.is_spared(node):
            block.remove(node)
            changed = True
    for block, node in job.statements((gast.Assign, gast.Return)):
        position = block.index(node)
        earlier = block[position - 1] if position else None
        if tree.form(node.value) == "number" and isinstance(
            getattr(earlier, "value", None), gast.Constant
        ):
            if (
                tree.assigned_name(earlier)
                == tree.identifier(node.value.args[0])
                == tree.assigned_name(node)
            ):
                node.value.args[0], changed = block.pop(position - 1).value, True
                continue
        name = tree.identifier(node.value)
        if name and position and tree.assigned_name(block[position - 1]) == name:
            if name not in live.captured and (
                type(node) is gast.Return or name not in live.after[node]
            ):
                if job.is_spared(node) and job.is_spared(earlier):
                    continue
                if not any(tree.mentions(target, name) for target in getattr(node, "targets", ())):
                    earlier = block.pop(position - 1)
                    node.value, changed = earlier.value, True
                    tree.locate(node, earlier)
    if changed:
        job.changed()
