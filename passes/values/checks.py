"""Gather the `assert`s on tensors into one flag, which the call boundary reads.

    def f(x=ones(3)):
        assert tf.reduce_sum(x) > 0
        return tf.math.log(x)

becomes

    def f(x):
        holds = True
        holds = RT.both(holds, RT.truth(tf.reduce_sum(x) > 0))
        return RT.checked(holds, tf.math.log(x))

When the flag is false the call runs again eagerly, and so raises what eager code raises. XLA drops
a real assert, and a vmap can't hold one.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import Api, is_weak
from transpile.passes.job import Job
from transpile.passes.sites import Obstacle


def _guard_divisions(job: Job) -> None:
    """Assert that no Python number is divided by zero, where the tensor that stands for it would
    give inf.
    """
    flow = job.flow
    for block, statement in job.statements(gast.stmt):
        own = [child for child in tree.children(statement) if isinstance(child, gast.expr)]
        for node in tree.walk(own):
            if isinstance(node, gast.BinOp) and isinstance(
                node.op, gast.Div | gast.FloorDiv | gast.Mod
            ):
                if getattr(flow.type(node), "weak", "") == "number" and is_weak(
                    flow.type(node.right)
                ):
                    check = tree.statement("assert x != 0", statement, x=node.right)
                    block.insert(block.index(statement), check)
                    job.changed()


def _guard_conversions(job: Job) -> None:
    """Assert that `int` isn't taken of NaN or inf, where a cast would give some number."""
    flow = job.flow
    if job.target.front_end != "call" or not job.target.prologue or not job.target.replays:
        return
    for block, statement in job.statements((gast.Assign, gast.Expr, gast.Return, gast.If)):
        own = [child for child in tree.children(statement) if isinstance(child, gast.expr)]
        for node in tree.walk(own):
            if type(node) is gast.Call and flow.type(node.func) == Api("builtins.int"):
                kind = flow.type(node.args[0]) if node.args else None
                lazy = tree.contains(
                    own, (gast.IfExp, gast.BoolOp, gast.Lambda, *tree.COMPREHENSIONS)
                )
                if getattr(kind, "floating", False) and not lazy and _may_run_twice(job):
                    check = tree.statement(
                        "assert x * 0 == 0", statement, x=tree.clone(node.args[0])
                    )
                    block.insert(block.index(statement), check)
                    job.changed()


def _may_run_twice(job: Job) -> bool:
    return not job.flow.effects_in(job.function, (effects.STATE, effects.RANDOM))


def run(job: Job) -> None:
    _guard_divisions(job)
    _guard_conversions(job)
    found = [pair for pair in job.statements(gast.Assert) if job.flow.tests_tensor(pair[1].test)]
    for block, node in found:
        flag = flag_of(job, node)
        if flag is None:
            return
        template = "holds = RT.both(holds, RT.truth(test))"
        tree.splice(block, node, tree.statements(template, node, holds=flag, test=node.test))
    if found:
        job.changed()


def flag_of(job: Job, node: tree.Node) -> str | None:
    """The function's flag, made on first use. None if a call can't be run twice."""
    if job.interface.checked is None:
        if not job.target.replays or job.flow.effects_in(job.function, (effects.STATE,)):
            job.refuse(
                node,
                "it needs a check on a tensor's value, which this graph can't hold",
                Obstacle.CHECK,
            )
            return None
        job.interface.checked = job.fresh("holds")
        body = job.function.body
        first = isinstance(body[0], gast.Expr) and isinstance(body[0].value, gast.Constant)
        body.insert(first, tree.statement("holds = True", body[first], holds=job.interface.checked))
        if not isinstance(body[-1], gast.Return):
            body.append(tree.statement("return None", body[-1]))
        for _, leave in tree.each_statement(body):
            if isinstance(leave, gast.Return):
                value = leave.value or tree.literal(None, leave)
                leave.value = tree.expression(
                    "RT.checked(h, v)", leave, h=job.interface.checked, v=value
                )
    return job.interface.checked
