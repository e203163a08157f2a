"""Pick each loop's strategy: the cheapest one that is safe, fits in memory, and builds."""

from __future__ import annotations

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import (
    UNKNOWN,
    UNSET,
    Known,
    Mixed,
    Seq,
    Tensor,
    Type,
    is_number,
    is_ragged,
    is_weak,
)
from transpile.passes.branches.selects import as_tensor, is_graph_value
from transpile.passes.costs import BATCHED, GROWING, UNROLLED, Table
from transpile.passes.job import Job
from transpile.passes.loops import broadcast, chunks, ordering
from transpile.passes.loops.batching import promotes_by_rank
from transpile.passes.loops.collections import collected
from transpile.passes.loops.footprint import Footprint, is_taped
from transpile.passes.normalise import exits, loops
from transpile.passes.tree import Block, Node

ROLLED = ("while", "scan", "map_fn")
_SLOWER_ROLLED = 'a rolled loop is slower a step, and `optimize` is "steps"'


def run(job: Job) -> None:
    for block, loop in job.in_turn(job.loops(tree.LOOPS, inner_first=True)):
        if job.must_wait(loop):
            continue
        if isinstance(loop, gast.While) or state_of(job, loop):
            _carried(job, block, loop)
        else:
            _independent(job, block, loop)
            if loop not in block:
                job.changed()


def state_of(job: Job, loop: Node) -> list[str]:
    """The variables that a rolled loop hands from iteration to iteration."""
    names = dict.fromkeys([*job.live.carried(loop), *job.live.outliving(loop)])
    return [name for name in names if name not in collected(loop)]


def _rolled_name(job: Job, loop: Node, stateless: bool) -> str:
    if isinstance(loop, gast.While):
        return "while"
    return job.dialect.map_fn if stateless else job.dialect.scan


def is_uneven(job: Job, loop: Node) -> bool:
    kinds = {source: job.flow.type(source) for _, source in loops.sources(loop)}
    unsure = [source for source, kind in kinds.items() if not broadcast.can_stack(kind)]
    return any(map(is_ragged, kinds.values())) or bool(tree.reads(unsure) & job.loop_state.uneven)


def _give_up(job: Job, loop: Node, reason: str) -> None:
    failed = sites.key_of(loop) in job.plan.failed
    job.keep(loop, "no rewrite of it builds" if failed else reason, "L203" if failed else "")


def _is_faster_unrolled(job: Job, loop: Node) -> bool:
    """Whether `optimize="steps"` rules a rolled loop out. Only XLA makes one as fast as jit."""
    if job.plan.optimize != "steps" or job.plan.forced(sites.key_of(loop)) in ROLLED:
        return False
    if not isinstance(loop, gast.For) or loop in job.flow.dynamic or exits.stop_flag(loop):
        return False
    if job.dynamic and job.flow.trip_count(loop) is None:
        return False
    risky = job.flow.effects_in(job.function.body, effects.ANY - {effects.COSTLY})
    plain = job.target.gradient or job.flow.differentiates or bool(risky)
    return not job.dialect.has_xla or plain or job.target.deterministic


def _carried(job: Job, block: Block, loop: Node) -> None:
    flow, state = job.flow, state_of(job, loop)
    start, head, end = flow.before[loop], flow.head[loop], flow.arms[loop][0] or {}
    strategy = _rolled_name(job, loop, stateless=False)
    remark = job.loop_state.remarks.get(sites.key_of(loop), "")
    if not job.plan.candidates(sites.key_of(loop), [strategy]):
        return _give_up(job, loop, "")
    if isinstance(loop, gast.While) and loop not in flow.dynamic:
        return job.keep(loop, "its condition is on Python values, and isn't a plain count")
    if isinstance(loop, gast.For) and is_uneven(job, loop):
        uneven = f"it carries `{state[0]}` over tensors that differ in shape or dtype"
        return job.keep(loop, uneven + remark)
    if _is_faster_unrolled(job, loop):
        return job.keep(loop, _SLOWER_ROLLED)
    after = flow.after.get(loop, {})
    for name in state:
        kind = end.get(name, UNKNOWN)
        if is_number(kind) and is_weak(after.get(name, UNKNOWN)):
            continue
        if not (is_graph_value(kind) or isinstance(kind, Mixed)):
            return job.keep(loop, f"it carries `{name}`, which isn't made of tensors alone")
    entering = [start.get(name, UNSET) for name in state]
    weights = [name for name in state if getattr(head.get(name), "variable", False)]
    if weights and flow.effects_in(loop, (effects.STATE,)):
        return job.keep(loop, f"`{weights[0]}` is a weight, which the loop may update")
    peels = any(
        kind is UNSET or kind == Known(None) or isinstance(head.get(name), Mixed)
        for name, kind in zip(state, entering)
    )
    before: Block = []
    for name, kind in zip(state, entering):
        wanted = after.get(name, UNKNOWN)
        if not (peels and isinstance(loop, gast.While)):
            before += as_tensor(name, kind, wanted, loop)
        last = Known(0) if peels and is_weak(wanted) else end[name]
        position = len(loop.body) - bool(exits.stop_flag(loop))
        loop.body[position:position] = as_tensor(name, last, wanted, loop)
    tree.splice(block, loop, [*before, loop])
    job.choices.outlined[loop] = strategy
    carried = job.live.carried(loop)
    shown = [name for name in state if name in carried] or state
    own = [name for name in shown if name in job.own_variables]
    generated = job.target.front_end == "file" or bool(own)
    names = ", ".join(f"`{one}`" for one in (own if generated else shown)) or "a value"
    code = "L105" if isinstance(loop, gast.While) else "L102"
    job.use(loop, code, strategy, f"it carries {names}{remark}")
    return job.changed()


def _is_empty(kind: Type) -> bool:
    return isinstance(kind, Tensor) and 0 in (kind.shape or ())


def _unbatchable(job: Job, loop: Node) -> str | None:
    """Why the iterations can't all run at once."""
    flow = job.flow
    kinds = {effects.RANDOM, effects.STATE}
    if not job.dialect.trusts_vmap or job.target.front_end != "call":
        kinds.add(effects.FOREIGN)  # MindSpore's vmap unrolls what it can't batch, in silence
    found = flow.effects_in(loop.body, kinds)
    if found:
        return found[0].why
    if flow.effects_in(loop.body, (effects.COSTLY,)) and job.has_masks():
        return "a batch would lose a Keras mask"
    if not job.dialect.trusts_vmap and any(map(_is_empty, map(flow.type, tree.walk(loop.body)))):
        return "some kernels fail on a batch of tensors that have no elements"
    inner = [
        job.choices.outlined[node] for node in tree.walk(loop.body) if node in job.choices.outlined
    ]
    if any(strategy in ("cond", "hypermap", *ROLLED) for strategy in inner):
        return "its body holds a real conditional or a rolled loop"
    targets = (n for n in tree.walk(loop.body) if isinstance(n, gast.Subscript))
    if any(
        isinstance(n.ctx, gast.Store) and not isinstance(flow.type(n.value), Seq) for n in targets
    ):
        return "its body writes into a tensor"
    reordered = ordering.obstacle(job, loop.body, set(tree.stores(loop)))
    return reordered or broadcast.dispute(job, loop.body)


def _beyond_vmap(job: Job, loop: Node) -> str | None:
    """Why vmap can't be trusted with the body, where our own batching rules still may be."""
    flow = job.flow
    calls = (node for node in tree.walk(loop.body) if isinstance(node, gast.Call))
    opaque = [
        node
        for node in calls
        if node in flow.callees
        or tree.form(node) in ("item", "detach")
        or getattr(flow.calls.get(node), "name", "") in ("tensor_dot", "tensordot", "stop_gradient")
    ]
    if opaque and not job.dialect.trusts_vmap:
        return f"vmap may unroll {tree.quote(opaque[0].func)}, or get it wrong"
    if job.dialect.promotes_by_rank:
        own = set(tree.stores(loop))
        for node in tree.walk(loop.body):
            operands = tree.children(node) if type(node) in (gast.BinOp, gast.Call) else ()
            if promotes_by_rank(flow, operands, lambda one: not own.isdisjoint(tree.reads(one))):
                return f"a batch of scalars would change the dtype of {tree.quote(node)}"
    return None


def _independent(job: Job, block: Block, loop: Node) -> None:
    flow, key = job.flow, sites.key_of(loop)
    walked = [flow.type(source) for _, source in loops.sources(loop)]
    ordered = flow.effects_in(loop.body, (effects.RANDOM, effects.STATE))
    if not collected(loop) and not ordered:
        return job.keep(loop, "nothing that it computes is used")
    if any(one.kind == effects.STATE for one in ordered):
        items = [getattr(kind, "item", kind) for kind in walked]
        if any(item is UNKNOWN or getattr(item, "variable", False) for item in items):
            return job.keep(loop, f"it walks weights, and {ordered[0].why}")
    obstacle = _unbatchable(job, loop)
    rolled = _rolled_name(job, loop, stateless=True)
    hypermap = ["hypermap"] if job.dialect.has_hypermap and not ordered else []
    reason = obstacle or "its iterations are independent"
    if is_uneven(job, loop):
        job.loop_state.uneven.update(collected(loop))
        columns = [kind.items for kind in walked if isinstance(kind, Seq) and kind.items]
        groups = not columns or len(set(zip(*columns))) < min(map(len, columns))
        preferred = hypermap or (
            ["vmap"] if not job.dialect.has_hypermap and groups and not obstacle else []
        )
        reason = "its tensors differ in shape or dtype" + (
            "" if hypermap else ", so like ones are grouped"
        )
    else:
        doubt = None if obstacle else _beyond_vmap(job, loop)
        batched = [] if obstacle else ["broadcast"] if doubt else ["broadcast", "vmap"]
        preferred = [*batched, rolled, *hypermap]
    candidates = job.plan.candidates(key, preferred)
    if job.plan.forced(key) in ROLLED:
        candidates.sort(key=lambda strategy: strategy != rolled)
    code = _whole_tensor_code(job, loop) if "broadcast" in candidates else None
    if code is None and "broadcast" in candidates:
        reason = (candidates[0] == "broadcast" and _beyond_vmap(job, loop)) or reason
        candidates.remove("broadcast")
    if not candidates:
        return _give_up(job, loop, obstacle or "no two of its tensors have the same shape")
    return _take_cheapest(job, block, loop, candidates, code, reason)


def _take_cheapest(
    job: Job, block: Block, loop: Node, safe: list[str], code: Block | None, reason: str
) -> None:
    """Give the loop the cheapest of the `safe` strategies.

    `code` is what `broadcast` makes of it.
    """
    needs, table = Footprint(job, loop, by_rules=code is not None), _table(job)
    rolled = _rolled_name(job, loop, stateless=True)
    grouped = (
        f"; it runs once for each of {job.loop_state.copies[loop]} groups"
        if loop in job.loop_state.copies
        else ""
    )
    strategy, verdict = _cheapest(job, loop, safe, needs)
    if strategy in BATCHED and (excess := needs.excess(needs.extra)):
        reason, forced = f"all iterations at once {excess}", job.plan.forced(sites.key_of(loop))
        if table and forced != strategy and table.repays_turn(rolled, needs.work()):
            reason += f", and by {table.name} chunks gain nothing at this size"
        elif rolled in safe and (size := chunks.size_for(job, loop, needs)):
            reason += f", so it runs in chunks of {size}"
            return _in_chunks(job, block, loop, strategy, size, reason + verdict + grouped)
        strategy, verdict = _cheapest(job, loop, [one for one in safe if one not in BATCHED], needs)
    if strategy == UNROLLED:
        slower = rolled in safe and _is_faster_unrolled(job, loop)
        return job.keep(loop, (_SLOWER_ROLLED if slower else reason) + verdict)
    job.use(loop, "L101", strategy, reason + verdict + grouped)
    if strategy == "broadcast" and code is not None:
        return _replace(job, block, loop, code)
    job.choices.outlined[loop] = strategy
    unsure = strategy == "vmap" and not (needs.exact or is_uneven(job, loop) or is_taped(job))
    if unsure and job.dialect.trusts_vmap and job.target.front_end == "call":
        job.loop_state.limits[loop] = needs.iterations  # a trace of one iteration shows the shapes
    return None


def _whole_tensor_code(job: Job, loop: Node) -> Block | None:
    nested = any(node in job.choices.outlined for node in tree.walk(loop))
    return None if nested else broadcast.whole_tensor_code(job, loop)


def _table(job: Job) -> Table | None:
    return next((one for one in job.target.costs if one.framework == job.framework), None)


def _cheapest(job: Job, loop: Node, safe: list[str], needs: Footprint) -> tuple[str, str]:
    """Return the strategy that the cost table puts first, and why if that isn't the usual one."""
    candidates = [*safe, UNROLLED]
    if _is_faster_unrolled(job, loop):
        candidates = list(
            dict.fromkeys(UNROLLED if strategy in ROLLED else strategy for strategy in candidates)
        )
    usual, table, forced = candidates[0], _table(job), job.plan.forced(sites.key_of(loop))
    if table is None or forced == usual or (forced in ROLLED and usual in ROLLED):
        return usual, ""
    if needs.count is None:  # only a loop of fixed length can be spelled out
        candidates = [
            strategy for strategy in candidates if strategy == usual or strategy not in GROWING
        ]
    chosen = (table.order(candidates, needs.work(), job.plan.optimize) or [UNROLLED])[0]
    return chosen, "" if chosen == usual else f"; {table.why(chosen, usual)}"


def _in_chunks(job: Job, block: Block, loop: Node, strategy: str, size: int, reason: str) -> None:
    for holder, inner in chunks.cut(job, block, loop, size):
        code = _whole_tensor_code(job, inner) if strategy == "broadcast" else None
        if code is not None:
            _replace(job, holder, inner, code)
            job.changed()
        elif strategy == "vmap":
            job.choices.outlined[inner] = strategy
        else:
            return job.keep(loop, reason)
    job.choices.outlined[loop] = _rolled_name(job, loop, stateless=True)
    job.use(loop, "L101", strategy, reason)
    return job.choices.used[sites.key_of(loop)].append(job.choices.outlined[loop])


def _replace(job: Job, block: Block, loop: Node, code: Block) -> None:
    drop_starts(block, loop)
    position = block.index(loop) + len(code)
    tree.splice(block, loop, code)
    for name, item in collected(loop).items():
        broadcast.settle(job, block, position, name, job.flow.type(item))


def drop_starts(block: Block, loop: Node) -> None:
    """Remove the `c = []` of each of the loop's collections."""
    for name in collected(loop):
        starts = [n for n in block[: block.index(loop)] if tree.assigned_name(n) == name]
        block.remove(starts[-1])
