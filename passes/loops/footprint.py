"""How much memory a loop's iterations take, and how much they may take at once.

The loop as written holds its inputs, its results and the temporaries of one iteration. A batch
holds the temporaries of every iteration. So a batch stays within twice the memory of the loop as
long as those are no larger than the inputs and results.
"""

from __future__ import annotations

from collections.abc import Iterable

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.memory import FREE, amount, size_of
from transpile.passes.analyse.types import UNKNOWN, Tensor, Type, element_of
from transpile.passes.costs import Work
from transpile.passes.job import Job
from transpile.passes.loops.collections import collected
from transpile.passes.normalise import loops
from transpile.passes.tree import Block, Node

_USUAL = 256
"""Stands for a trip count that isn't known, and for the size of a dynamic axis."""

_VIEWS = ("reshape", "expand", "squeeze")
_COMPUTED = (gast.Call, gast.BinOp, gast.UnaryOp, gast.Compare, gast.Subscript)


class Footprint:
    """An estimate for one normalised loop. Sizes are in bytes, and those of one iteration."""

    def __init__(self, job: Job, loop: Node, by_rules: bool = True) -> None:
        """Estimate the loop's memory, batched by our own rules if `by_rules`, and otherwise by
        vmap.
        """
        self._by_rules = by_rules
        self.job, self.flow, self.loop = job, job.flow, loop
        self.count = self.flow.trip_count(loop)
        self.iterations = _USUAL if self.count is None else self.count
        self.exact = not self.flow.effects_in(loop.body, (effects.FOREIGN,))
        """Whether the facts show the size of everything that an iteration computes."""
        self._open = self.count is None
        self.computed = self._largest = 0
        self._own = set(tree.stores(loop))
        walked = (element_of(self.flow.type(source)) for _, source in loops.sources(loop))
        self.inputs = sum(map(self.size, walked))
        self.peak = self._block(loop.body)
        reduced = job.loop_state.reduced
        kept = (item for name, item in collected(loop).items() if name not in reduced)
        self.results = sum(self.size(self.flow.type(item)) for item in kept)
        self.extra = max(0, self.peak - self.results)
        """What an iteration holds besides its inputs and results."""

    @property
    def allowance(self) -> int:
        """What all iterations together may hold, besides their inputs and results."""
        if self.job.target.memory is not None:
            return self.job.target.memory
        held = self.inputs + self.results + (self.computed if is_taped(self.job) else 0)
        return max(FREE, self.iterations * held)

    def excess(self, size: int) -> str | None:
        """Why there is no room for `size` more bytes in every iteration, or None if there is."""
        budget = self.job.target.memory
        if budget is not None and self._open and size:
            return "may take more than `memory`, as a size isn't fixed"
        if self.iterations * size <= self.allowance:
            return None
        limit = "over twice what the loop needs" if budget is None else "more than `memory`"
        if self._open:
            return f"may take {limit}"
        return f"would take about {amount(self.iterations * size)}, {limit}"

    def work(self) -> Work:
        """Return the loop's size for the cost table.

        Only a product reads its weights once for a whole batch.
        """
        costly = self.flow.effects_in(self.loop.body, (effects.COSTLY,))
        shared = {tree.text(node): self.flow.type(node) for node in self._shared() if costly}
        return Work(
            self.iterations, self.computed, sum(size_of(one) or 0 for one in shared.values())
        )

    def _shared(self) -> Iterable[Node]:
        """The reads of tensors that are the same in every iteration."""
        pending = list(self.loop.body)
        while pending:
            node = pending.pop()
            if not (tree.is_path(node) and isinstance(self.flow.type(node), Tensor)):
                pending += tree.children(node)
            elif tree.base_name(node) not in self._own:
                yield node

    def size(self, kind: Type) -> int:
        """Return the bytes of a value. A tensor of unknown shape counts as the largest so far."""
        size = size_of(kind)
        self.exact &= size is not None
        if size is None and self.job.dynamic and isinstance(kind, Tensor) and kind.shape:
            self._open = True
            size = size_of(kind.shaped([_USUAL if one is None else one for one in kind.shape]))
        self._largest = max(self._largest, size or 0)
        return self._largest if size is None else size

    def _block(self, block: Block) -> int:
        """The most that the statements hold at once."""
        peak, named = 0, dict[str, int]()
        for node in block:
            if node not in self.flow.before:
                continue
            live = self.job.live.before[node]
            named = {name: size for name, size in named.items() if name in live}
            held = sum(named.values())
            if isinstance(node, gast.For):
                iterations, before = self.flow.trip_count(node) or 1, self.computed
                batched = self.job.choices.outlined.get(node) == "vmap"
                need = self._block(node.body) * (iterations if batched else 1)
                self.computed += (self.computed - before) * (iterations - 1)
                for name, item in collected(node).items():
                    named[name] = iterations * self.size(self.flow.type(item))
            elif tree.blocks(node):  # a select computes both arms
                need = sum(map(self._block, tree.blocks(node)))
                after = self.flow.after.get(node, {})
                named |= {
                    name: size_of(after.get(name, UNKNOWN)) or 0 for name in tree.stores(node)
                }
            else:
                need, result = self._expression(getattr(node, "value", None) or node)
                if isinstance(node, gast.Expr):  # a collection holds on to what is added
                    named[tree.method_call(node.value)[0] or ""] = result
                else:
                    named |= dict.fromkeys(tree.stores(node)[:1], result)
            peak = max(peak, held + need)
        return peak

    def _expression(self, node: Node) -> tuple[int, int]:
        """The most that computing it holds at once, and what is left of that."""
        if tree.reads(node).isdisjoint(self._own):
            return 0, 0
        peak = held = 0
        for child in tree.children(node):
            need, result = self._expression(child)
            peak, held = max(peak, held + need), held + result
        kind = self.flow.type(node)
        view = getattr(self.flow.calls.get(node), "family", "") in _VIEWS
        if not isinstance(node, _COMPUTED) or view or tree.method_call(node)[1] == "append":
            return peak, held
        self.exact &= node not in self.flow.callees
        size = self.size(kind)
        self.computed += size
        return max(peak, held + size + self._copied(node)), size

    def _copied(self, node: Node) -> int:
        """Return the bytes of a product's shared operand, which MindSpore copies for every
        iteration.
        """
        call = self.flow.calls.get(node)
        if isinstance(getattr(node, "op", None), gast.MatMult):
            sides = [node.left, node.right]
        elif call is not None and call.family in ("matmul", "matvec", "tensordot"):
            sides = [call.nodes["x"], call.nodes.get("y", node)]
        else:
            return 0
        shared = [side for side in sides if tree.reads(side).isdisjoint(self._own)]
        ranks = [len(getattr(self.flow.type(side), "shape", None) or ()) for side in sides]
        flat = max(ranks) <= 2 or (shared == sides[1:] and ranks[1] == 2)
        if not self.job.dialect.copies_shared_matrix or not shared or (flat and self._by_rules):
            return 0
        return self.size(self.flow.type(shared[0]))


def is_taped(job: Job) -> bool:
    """Whether a gradient is surely taken, so that the loop as written holds every iteration too."""
    return job.flow.differentiates or (job.target.gradient and job.target.replays)


def measured(job: Job, loop: Node, function: str) -> Node:
    """Return what vmap is to call: the function, under a memory limit if its size isn't known."""
    if loop not in job.loop_state.limits:
        return tree.name(function, loop)
    budget = job.target.memory
    holes = {"n": tree.literal(job.loop_state.limits[loop]), "size": tree.literal(budget or FREE)}
    flags = ", relative=True" * (budget is None)
    flags += ", reduced=True" * (not job.loop_state.reduced.isdisjoint(collected(loop)))
    flags += f", outputs={len(collected(loop))}" * (len(collected(loop)) != 1)
    template = f"RT.within(f, rounds=n, memory=size{flags})"
    return tree.expression(template, loop, f=function, **holes)
