"""Turn `return`, `break` and `continue` into plain branches.

    def f(h=ones(3), xs=ones(4, 3)):
        for x in xs:
            if tf.reduce_sum(h) > 9:
                break
            h = h * x
        return h

becomes

    def f(h, xs):
        done = False
        for x, in RT.iterations(xs):
            if tf.reduce_sum(h) > 9:
                done = True
            else:
                h = h * x
            if done:
                break
        return h

That last statement is the only exit that later passes meet.
"""

from __future__ import annotations

from collections.abc import Callable

import gast

from transpile.passes import tree
from transpile.passes.job import Job
from transpile.passes.normalise.syntax import Namer
from transpile.passes.sites import Obstacle, Refusal
from transpile.passes.tree import Block, Node

_MOST_COPIED = 5_000


def returns(job: Job) -> None:
    """Leave one `return`, if any other depends on a tensor."""
    inside = [
        node
        for _, node in job.statements((gast.If, *tree.LOOPS))
        if tree.contains(node, gast.Return)
    ]
    flow = job.flow
    tests = (node.test for node in inside if hasattr(node, "test"))
    if any(map(flow.tests_tensor, tests)) or any(map(job.is_rolled, inside)):
        result = single_exit(job.function.body, job.fresh, "result")
        job.function.body.append(
            tree.statement("return result", job.function.body[-1], result=result)
        )
        job.changed()


def single_exit(body: Block, fresh: Namer, stem: str) -> Node:
    """Rewrite a function's body to run to its end. Gives the expression that holds its result."""
    if not _always(body, gast.Return):
        body.append(tree.statement("return None", body[-1]))
    found = [node for node in tree.walk(body, into_functions=False) if type(node) is gast.Return]
    if found == body[-1:]:
        return body.pop().value or tree.literal(None, found[0])
    widths = {_width(node.value) for node in found}
    width = widths.pop() if len(widths) == 1 else 0
    names = [fresh(f"{stem}_{k}") for k in range(width)] or [fresh(stem)]

    def store(node: Node) -> Block:
        values = node.value.elts if width else [node.value or tree.literal(None, node)]
        pairs = [(a, b) for a, b in zip(names, values) if a != tree.identifier(b)]
        return [tree.assign(target, value, node) for target, value in pairs]

    result = tree.pack(names, found[0]) if width else tree.name(names[0], found[0])
    for block, loop in list(tree.each_statement(body)):
        if isinstance(loop, tree.LOOPS) and tree.contains(loop.body, gast.Return):
            flag = fresh("returned")
            _break_out(loop, flag, store)
            start = [tree.statement("one = RT.UNSET", loop, one=one) for one in names]
            start += tree.statements("flag = False", loop, flag=flag)
            leave = tree.statement("if flag:\n return result", found[0], flag=flag, result=result)
            tree.splice(block, loop, [*start, loop, leave])
    _sink(body, (gast.Return,), store)
    return result


def _width(value: Node) -> int:
    plain = isinstance(value, gast.Tuple) and not tree.contains(value, gast.Starred)
    return len(value.elts) if plain else 0


def _break_out(loop: Node, flag: str, store: Callable[[Node], Block]) -> None:
    for block, node in list(tree.each_statement(loop.body, inner_first=True)):
        if isinstance(node, gast.Return):
            leave = tree.statements("flag = True\nbreak", node, flag=flag)
            tree.splice(block, node, store(node) + leave)
        elif isinstance(node, tree.LOOPS) and flag in tree.stores(node):
            last = [n for n in tree.walk(node) if isinstance(n, gast.Break)][-1]
            tree.splice(block, node, [node, tree.statement("if flag:\n break", last, flag=flag)])


def run(job: Job) -> None:
    jumps = (gast.Break, gast.Continue)
    for block, loop in job.loops(tree.LOOPS, inner_first=True):
        breaks = [node for _, node in tree.jumps(loop.body, (gast.Break,))]
        if not loop.orelse and not tree.jumps(loop.body, jumps):
            continue
        before, after, loop.orelse = list[Node](), loop.orelse, []
        done = job.fresh("done") if breaks else ""

        def store(node: Node, done: str = done) -> Block:
            return (
                tree.statements("done = True", node, done=done) if type(node) is gast.Break else []
            )

        _sink(loop.body, jumps, store)
        if breaks:
            before = tree.statements("done = False", loop, done=done)
            loop.body.append(tree.statement("if done:\n break", breaks[0], done=done))
            if after:
                after = tree.statements("if not done:\n rest", breaks[0], done=done, rest=after)
        tree.splice(block, loop, [*before, loop, *after])
        job.changed()


def stop_flag(loop: Node) -> str | None:
    """The variable that ends the loop early."""
    last = loop.body[-1]
    if isinstance(last, gast.If) and [type(one) for one in last.body] == [gast.Break]:
        return tree.identifier(last.test)
    return None


def _always(block: Block, kind: type) -> bool:
    last = block[-1] if block else None
    if isinstance(last, gast.If):
        return _always(last.body, kind) and _always(last.orelse, kind)
    return isinstance(last, kind | gast.Raise)


def _sink(block: Block, kinds: tuple[type, ...], store: Callable[[Node], Block]) -> None:
    """Move whatever follows a conditional exit into the arms that don't take it."""
    for position, node in enumerate(block):
        if isinstance(node, kinds):
            block[position:] = store(node) or ([] if position else tree.statements("pass", node))
            return
        if isinstance(node, gast.Raise):
            del block[position + 1 :]
            return
        if not tree.jumps([node], kinds):
            continue
        rest = block[position + 1 :]
        if not isinstance(node, gast.If) or sum(1 for _ in tree.walk(rest)) > _MOST_COPIED:
            fix = "set a flag here, and leave at the end of the block"
            raise Refusal(
                "F304",
                node.lineno,
                "a graph can't jump out of this statement",
                fix,
                Obstacle.REWRITE,
            )
        del block[position + 1 :]
        for arm in (node.body, node.orelse):
            arm += tree.clone(rest)
            _sink(arm, kinds, store)
        if [type(one) for one in node.orelse] == [gast.Pass]:
            node.orelse = []
        return
