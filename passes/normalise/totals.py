"""Hold in variables the items that a loop sets in a dict, so that each has a type of its own.

    def f(xs=ones(4, 3)):
        totals = {"loss": 0.0}
        for x in xs:
            totals["loss"] += tf.reduce_sum(x)
        return totals

becomes

    def f(xs):
        totals_loss = 0.0
        for x in xs:
            totals_loss += tf.reduce_sum(x)
        totals = {"loss": totals_loss}
        return totals
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node


def run(job: Job) -> None:
    body = job.function.body
    for node in [] if job.target.front_end == "file" else list(body):
        name, display = tree.assigned_name(node), getattr(node, "value", None)
        if name and type(display) is gast.Dict and name not in job.live.captured:
            _split(job, body, node, name)


def _split(job: Job, body: Block, start: Node, name: str) -> None:
    keys = [getattr(key, "value", None) for key in start.value.keys]
    if not all(type(key) is gast.Constant for key in start.value.keys) or len({*keys}) < len(keys):
        return
    later, parents = body[body.index(start) + 1 :], job.parents()
    end = next((one for one in later if not _only_items(one, name, keys, parents)), None)
    inside = later[: later.index(end)] if end else later
    if not any(name in tree.mutated(one) for one in inside if isinstance(one, tree.LOOPS)):
        return
    items = [parents[one] for one in tree.mentions(inside, name)]
    names = {key: job.fresh(f"{name}_{key}" if f"_{key}".isidentifier() else name) for key in keys}
    for item in items:
        tree.become(
            item, tree.with_context(tree.name(names[item.slice.value], item), type(item.ctx))
        )
    first = [tree.assign(names[key], value, start) for key, value in zip(keys, start.value.values)]
    start.value.values = [tree.name(names[key], start) for key in keys]
    tree.splice(body, start, first)
    if end is not None:
        body.insert(body.index(end), tree.locate(start, end))
    job.changed()


def _only_items(statement: Node, name: str, keys: list[object], parents: dict[Node, Node]) -> bool:
    """Whether a statement uses the dict only to read and set its items, by constant keys."""
    return all(
        type(use := parents[one]) is gast.Subscript
        and use.value is one
        and type(use.ctx) is not gast.Del
        and type(use.slice) is gast.Constant
        and use.slice.value in keys
        for one in tree.mentions(statement, name)
    )
