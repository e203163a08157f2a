"""Turn an accumulator into a collection and one reduction after the loop.

    def f(loss=ones(3), xs=ones(4, 3)):
        for x in xs:
            loss = loss + tf.square(x)
        return loss

becomes

    def f(loss, xs):
        loss_terms = []
        for x, in RT.iterations(xs):
            loss_terms.append(tf.square(x))
        loss = RT.reduce("sum", loss, loss_terms)
        return loss
"""

from __future__ import annotations

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects, memory
from transpile.passes.analyse.types import UNKNOWN, Mixed, Tensor, is_number, is_strong
from transpile.passes.job import Job
from transpile.passes.loops import footprint, ordering, strategies
from transpile.passes.normalise import exits
from transpile.passes.tree import Node

Match = tuple[Node, str, str, Node]
"""A statement, its accumulator, the kind of reduction, and the term."""

_OPERATORS = {gast.Add: "sum", gast.Sub: "sum", gast.Mult: "prod"}
_CALLS = {"add": "sum", "mul": "prod", "multiply": "prod", "maximum": "max", "minimum": "min"}
_FORMS = {"both": "all", "either": "any"}


def run(job: Job) -> None:
    for block, loop in job.in_turn(job.loops(inner_first=True)):
        if exits.stop_flag(loop) or job.flow.effects_in(loop.body, (effects.STATE,)):
            continue
        found = [match for node in loop.body if (match := _match(job, loop, node))]
        if not found or {name for _, name, _, _ in found} != _accumulators(job, loop):
            continue  # the loop carries something else, so a table of terms would save nothing
        if why := _obstacle(job, loop, found):
            job.loop_state.remarks[sites.key_of(loop)] = f"; {why}"
            continue
        for node, name, kind, term in found:
            holes = {"terms": job.fresh(f"{name}_terms"), "acc": name, "kind": tree.literal(kind)}
            job.loop_state.reduced.add(holes["terms"])
            tree.become(node, tree.statement("terms.append(term)", node, term=term, **holes))
            start = tree.statement("terms = []", loop, **holes)
            end = tree.statement("acc = RT.reduce(kind, acc, terms)", node, **holes)
            tree.splice(block, loop, [start, loop, end])
            job.report(loop, "L103", "reduce", "its terms are independent")
        job.changed()


def _obstacle(job: Job, loop: Node, found: list[Match]) -> str | None:
    """Why the loop must go on adding one term at a time."""
    flow, needs, size = job.flow, footprint.Footprint(job, loop), 0
    for node, name, kind, _ in found:
        total = flow.after[node].get(name, UNKNOWN)
        if job.target.deterministic and kind in ("sum", "prod") and ordering.rounds_off(total):
            noun = "sum" if kind == "sum" else "product"
            return f"a reduction would reorder that {noun} of floats, {ordering.BECAUSE}"
        if memory.size_of(total) is None and _is_rolled_anyway(job, loop):
            return "its terms can't be batched, and a table of them may be large"
        size += needs.size(total)
    excess = needs.excess(size)
    return excess and f"a table of all its terms {excess}"


def _is_rolled_anyway(job: Job, loop: Node) -> bool:
    if job.target.front_end == "file" or strategies.is_uneven(job, loop):
        return False
    if not job.dialect.trusts_vmap:
        return bool(job.flow.effects_in(loop.body, (effects.FOREIGN,)))
    return "vmap" in job.plan.failed.get(sites.key_of(loop), ())


def _accumulators(job: Job, loop: Node) -> set[str]:
    start = job.flow.before[loop]
    return {name for name in job.live.carried(loop) if not hasattr(start.get(name), "item")}


def _match(job: Job, loop: Node, node: Node) -> Match | None:
    flow = job.flow
    if isinstance(node, gast.AugAssign):
        name, op, sides = tree.identifier(node.target), node.op, [node.target, node.value]
    elif name := tree.assigned_name(node):
        op = getattr(node.value, "op", None)
        sides = getattr(node.value, "args", None) or tree.children(node.value)
    if not isinstance(node, gast.Assign | gast.AugAssign) or name is None:
        return _through_inner_reduction(job, loop, node)
    if tree.form(node.value) == "reduce":
        return _through_inner_reduction(job, loop, node)
    call = flow.calls.get(node.value) if op is None else None
    kind = _OPERATORS.get(type(op)) or _FORMS.get(tree.form(node.value) or "")
    # NumPy's and Keras' functions promote their operands, and the operators of `reduce` don't.
    if call is not None and call.library not in ("method", "numpy") and not node.value.keywords:
        kind = _CALLS.get(call.name)
    if kind is None or len(sides) != 2:
        return None
    if kind in ("max", "min") and (job.target.gradient or flow.differentiates):
        return None  # a reduction shares the gradient among equals, and the loop doesn't
    if (
        isinstance(node, gast.AugAssign)
        and name in job.arguments
        and flow.type(node.target) is UNKNOWN
    ):
        return None  # it may be a list or an array, which the caller sees change
    own = [side for side in sides if tree.identifier(_bare(side)) == name]
    negated = isinstance(op, gast.Sub)
    if len(own) != 1 or (negated and own[0] is not sides[0]):
        return None
    if len(tree.mentions(loop.body, name)) != (1 if isinstance(node, gast.AugAssign) else 2):
        return None
    term = sides[own[0] is sides[0]]
    start, item = flow.before[loop].get(name, UNKNOWN), flow.type(term)
    if kind not in ("any", "all"):
        if not (is_strong(item) or item is UNKNOWN) or getattr(item, "dtype", None) == "bool":
            return None
        if not (
            isinstance(start, Mixed) or is_strong(start) or is_number(start) or start is UNKNOWN
        ):
            return None
        inexact = kind == "prod" or (kind != "sum" and job.dialect.inexact_reductions)
        if inexact and ordering.rounds_off(item):
            return None  # another order may overflow, or treat NaN in another way
        if negated and not (isinstance(item, Tensor) and item.floating):
            return None
    return node, name, kind, tree.expression("-x", term, x=term) if negated else term


def _bare(node: Node) -> Node:
    return node.args[0] if tree.form(node) == "truth" else node


def _through_inner_reduction(job: Job, loop: Node, node: Node) -> Match | None:
    """`acc = reduce(kind, acc, terms)`, which an inner loop left, gives the outer loop one term."""
    name = tree.assigned_name(node)
    if (
        name is None
        or tree.form(node.value) != "reduce"
        or len(tree.mentions(loop.body, name)) != 2
    ):
        return None
    kind, start, terms = node.value.args
    if tree.identifier(start) != name or not getattr(job.flow.type(terms), "length", None):
        return None
    return node, name, kind.value, tree.expression("RT.reduce(k, None, t)", node, k=kind, t=terms)
