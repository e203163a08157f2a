"""Keep a loop whose dropped results could put NaN in a gradient.

    for x in xs:
        out.append(1 / x)           is kept, if a gradient may be taken
    return stack(out[1:])

Eager code never differentiates the first iteration. A batch or a rolled loop gives it a gradient of
zero, and zero times an infinite slope is NaN.
"""

from __future__ import annotations

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse.flow import appended
from transpile.passes.analyse.types import UNKNOWN, Known, Seq, data, may_be_tensor
from transpile.passes.branches.selects import is_linear
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node

_SINGULAR = frozenset(
    """
    sqrt rsqrt log log2 log10 log1p reciprocal div divide true_divide truediv pow power asin acos
    atanh atan2 norm std reduce_std xlogy
    """.split()
)
"""The operators whose slope is infinite at some finite input."""


def run(job: Job) -> None:
    if not (job.target.gradient or job.flow.differentiates):
        return
    for _, loop in job.loops():
        added = [found for _, one in tree.each_statement(loop.body) if (found := appended(one))]
        partial = {name for name, _ in added if _is_partly_used(job, loop, name)}
        state = set(job.live.carried(loop)) - {name for name, _ in added}
        if not partial and state.issuperset(set(job.live.outliving(loop)) - dict(added).keys()):
            continue
        dropped = _apart_from(loop.body, state | dict(added).keys() - partial)
        if partial and not state:  # where a NaN among the inputs would get through too
            risky = not is_linear(job, [(appended(one) or ("", one))[1] for one in dropped])
        else:
            risky = any(_is_singular(job, node) for node in tree.walk(dropped))
        if risky:
            job.keep(loop, "an iteration whose result is dropped could put NaN in the gradient")
            job.plan.unrolled.add(sites.key_of(loop))


def _is_partly_used(job: Job, loop: Node, name: str) -> bool:
    """Whether the code after the loop only picks fixed items or slices from the list."""
    parents, inside = job.parents(), set(tree.walk(loop))
    reads = [one for one in tree.mentions(job.function.body, name) if type(one.ctx) is gast.Load]
    users = [parents[one] for one in reads if one not in inside and one in job.flow.types]
    users = [one for one in users if tree.identifier(getattr(one, "func", None)) != "len"]
    if not users or not all(type(one) is gast.Subscript for one in users):
        return False
    whole = job.flow.type(users[0].value)
    keys = [data(job.flow.type(one.slice)) for one in users]
    if UNKNOWN in keys or not isinstance(whole, Seq):
        return False
    every, taken = range(whole.length or 1000), set[int]()
    for key in keys:
        taken.update(every[key] if type(key) is slice else [key % len(every)])
    return len(taken) < len(every)


def _apart_from(body: Block, needed: set[str]) -> Block:
    """The statements that none of the needed variables depends on."""
    others = []
    for node in reversed(body):
        if tree.writes(node) & needed:
            needed = needed | tree.reads(node)
        else:
            others.append(node)
    return others


def _is_singular(job: Job, node: Node) -> bool:
    if not may_be_tensor(job.flow.type(node)):
        return False
    if type(node) is gast.Call:
        return tree.stem(node.func) in _SINGULAR
    right = job.flow.type(getattr(node, "right", None))
    if isinstance(getattr(node, "op", None), gast.Pow):
        return not (isinstance(right, Known) and right.value >= 1)
    return isinstance(getattr(node, "op", None), gast.Div) and may_be_tensor(right)
