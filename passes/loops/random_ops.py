"""Under MindSpore's eager tape, make every random draw at the top level of the graph.

    drop = nn.Dropout(p=0.5).set_train()

    def f(h=ones(3), xs=ones(4, 3)):  # under a tape
        for x in xs:
            h = drop(h * x)
        return h

becomes

    def f(h, xs):
        every_mask = drop(RT.filled((4, 3), 1, "float32"))
        for x, mask in zip(xs, every_mask):
            h = h * x * mask
        return h

The tape runs each rolled loop and real conditional again for the gradient, and would draw other
numbers then. A gradient that the function takes itself has no such fault.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import UNKNOWN, Tensor, data
from transpile.passes.job import Job
from transpile.passes.sites import Refusal
from transpile.passes.tree import Block, Node

_FIX = "take the gradient inside the decorated function"


def _is_taped(job: Job) -> bool:
    return job.dialect.tape_redraws and job.target.taped


def _repeated(node: Node) -> Block:
    """The part of a loop or a branch that doesn't run exactly once."""
    if isinstance(node, gast.While):
        return [node.test, *node.body]
    return list(node.body if isinstance(node, gast.For) else node.body + node.orelse)


def ahead(job: Job) -> None:
    """Move random operators before the loop, for all iterations at once, and before the branch."""
    if not _is_taped(job) or job.target.casts:
        return
    for block, node in job.statements((gast.For, gast.If), inner_first=True):
        count = job.flow.trip_count(node)
        branches = isinstance(node, gast.If) and job.flow.tests_tensor(node.test)
        if not (branches or (count and _has_zip(job))) or sites.key_of(node) in job.choices.reused:
            continue
        draws = [
            call for call in _once_an_iteration(_repeated(node)) if _is_movable(job, call, node)
        ]
        if draws and not job.is_kept(node):
            for draw in reversed(draws):
                _move(job, block, node, draw, count)
            job.changed()


def _has_zip(job: Job) -> bool:
    return "zip" not in job.flow.locals and not job.scope.defines("zip")


def _once_an_iteration(block: Block) -> Iterator[Node]:
    """The calls that aren't in a loop or a function of their own, outermost first."""
    for node in block:
        if type(node) is gast.Call:
            yield node
        if not isinstance(node, (*tree.LOOPS, *tree.FUNCTIONS, *tree.COMPREHENSIONS)):
            yield from _once_an_iteration(tree.children(node))


def _is_movable(job: Job, call: Node, out_of: Node) -> bool:
    flow, result = job.flow, job.flow.type(call)
    way = effects.elementwise_draw(getattr(flow.type(call.func), "name", ""))
    drawn = any(one.kind == effects.RANDOM for one in flow.effects.get(call, ()))
    if not (way and drawn and isinstance(result, Tensor) and result.settled and result.floating):
        return False
    others = [*call.args[way != "shape" :], *(keyword.value for keyword in call.keywords)]
    plain = all(data(flow.type(one)) is not UNKNOWN for one in others)
    if way == "like" and flow.effects_in(call.args[0], effects.IMPURE):
        return False
    steady = [call.func, *others[len(call.args) * (way == "shape") :]]
    moves = tree.is_path(call.func) and not flow.effects_in(others, effects.IMPURE)
    return plain and moves and tree.writes(out_of).isdisjoint(tree.reads(steady))


def _move(job: Job, block: Block, out_of: Node, call: Node, count: int | None) -> None:
    kind: Any = job.flow.type(call)
    way = effects.elementwise_draw(job.flow.type(call.func).name)  # type: ignore[attr-defined]
    shape = tree.literal(kind.shape if count is None else (count, *kind.shape), call)
    whole, stem = tree.detach(call), "mask" if way == "mask" else "noise"
    ones = tree.expression("RT.filled(shape, 1, d)", call, shape=shape, d=tree.literal(kind.dtype))
    whole.args = [shape] if way == "shape" else [ones, *call.args[1:]]
    name = table = job.fresh(stem)
    if count is not None:
        table = job.fresh(f"every_{stem}")
        out_of.target = tree.with_context(tree.pack([out_of.target, name], out_of), gast.Store)
        walked = [out_of.iter, tree.name(table, call)]
        out_of.iter = tree.locate(gast.Call(tree.name("zip", call), walked, []), out_of.iter)
    block.insert(block.index(out_of), tree.assign(table, whole, call))
    drawn = tree.name(name, call)
    if way == "mask":
        drawn = tree.locate(gast.BinOp(call.args[0], gast.Mult(), drawn), call)
    tree.become(call, drawn)


def refuse_others(job: Job) -> None:
    """Keep unrolled each loop that still holds a random operator, and refuse a branch that holds
    one.
    """
    if not _is_taped(job):
        return
    flow = job.flow
    for _, node in job.statements((gast.If, *tree.LOOPS)):
        found = flow.effects_in(_repeated(node), (effects.RANDOM,))
        if not found:
            continue
        cause = f"{found[0].why}, and a tape outside the graph would draw others for the gradient"
        if node in flow.dynamic or (isinstance(node, gast.If) and flow.tests_tensor(node.test)):
            raise Refusal("F304", node.lineno, cause, _FIX)
        if job.is_rolled(node):
            job.loop_state.rolled.remove(sites.key_of(node))
            job.report(node, "L202", "kept", f"{cause}; {_FIX}")
