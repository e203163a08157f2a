"""Make a list of an iterator that has a name, where nothing could tell.

    def f(h=ones(3), xs=ones(4, 3)):
        steps = enumerate(xs)
        for i, x in steps:
            h = tf.tanh(h * x)
        return h

becomes

    def f(h, xs):
        steps = list(enumerate(xs))
        for i, x in steps:
            h = tf.tanh(h * x)
        return h

The other passes take `zip`, a generator and their kin for lists. That is right for one that is used
up on the spot, and for one that is read once, later. Any other rules out the rewrites.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Api, Method
from transpile.passes.job import Job
from transpile.passes.sites import Obstacle, Refusal
from transpile.passes.tree import Node

_MAKERS = frozenset(f"builtins.{name}" for name in ("zip", "enumerate", "reversed"))
_VIEWS = frozenset(("items", "keys", "values"))
_CONSUMERS = (gast.For, gast.comprehension, gast.Call, gast.keyword, gast.Starred, gast.Compare)


def _is_lazy(job: Job, node: Node) -> bool:
    callee = job.flow.type(node.func) if type(node) is gast.Call else None
    if isinstance(callee, Api | Method):
        return callee.name in (_MAKERS if isinstance(callee, Api) else _VIEWS)
    return type(node) is gast.GeneratorExp and node in job.flow.types


def once(job: Job) -> bool:
    """Make a list of each named iterator. Returns whether anything changed."""
    lazy = [node for node in job.nodes(gast.Call, gast.GeneratorExp) if _is_lazy(job, node)]
    parents = job.parents() if lazy else {}
    changed = False
    for node in lazy:
        parent = parents[node]
        unpacked = isinstance(parent, gast.Assign) and isinstance(parent.targets[0], gast.Tuple)
        if isinstance(parent, _CONSUMERS) or unpacked:
            continue
        if not _is_read_once(job, parent, parents):
            cause = f"{tree.quote(node)} is an iterator that outlives its statement"
            obstacle = Obstacle.REWRITE if job.facts.traces else Obstacle.EFFECT
            raise Refusal("F304", node.lineno, cause, "put `list(...)` around it", obstacle)
        tree.wrap(node, "list(_)")
        changed = True
    return changed


def _is_read_once(job: Job, statement: Node, parents: dict[Node, Node]) -> bool:
    body, name = job.function.body, tree.assigned_name(statement)
    uses = [one for one in tree.mentions(body, name or "") if isinstance(one.ctx, gast.Load)]
    if len(uses) != 1 or not isinstance(parents[uses[0]], _CONSUMERS):
        return False
    reader, inner = uses[0], uses[0]
    while parents[reader] is not parents[statement]:
        inner, reader = reader, parents[reader]
        repeats = isinstance(reader, (*tree.LOOPS, *tree.FUNCTIONS, *tree.COMPREHENSIONS))
        first = getattr(reader, "generators", [None])[0]
        if (
            reader is job.function
            or repeats
            and inner not in (getattr(reader, "iter", None), first)
        ):
            return False
    block = next(one for one in tree.blocks(parents[statement]) or [body] if statement in one)
    between = (
        block[block.index(statement) + 1 : block.index(reader) + 1] if reader in block else block
    )
    return not tree.reads(statement.value) & tree.writes(between)
