"""Do in Python, for all iterations at once, whatever depends on the iteration and on no tensor.

    def f(xs=ones(4, 3), beta=0.9):
        return [xs[i - 1] * (1 - beta**i) for i in range(1, 4)]

becomes

    @RT.python
    def f_schedule(beta):
        number_table = [1 - beta ** i for i in range(1, 4)]
        return RT.numbers(number_table)
    def f(xs, beta):
        values = []
        number_table = f_schedule(beta)
        for xs_i, number_now in RT.iterations(RT.take(xs, range(3)), number_table):
            values.append(xs_i * number_now)
        return values

Numbers keep Python's precision that way, and indices are checked before the graph runs.
"""

from __future__ import annotations

from typing import Any

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.growth import SHORT
from transpile.passes.analyse.types import (
    UNKNOWN,
    Known,
    Mapping,
    Number,
    Seq,
    Tensor,
    Type,
    data,
    element_of,
    is_number,
    is_python,
    length_of,
    number_kind,
    sizes_of,
)
from transpile.passes.job import Job
from transpile.passes.loops.columns import (
    Column,
    Columns,
    UnevenSlices,
    Unschedulable,
    check_bounds,
    whole_ranges,
)
from transpile.passes.normalise import exits, expand, loops
from transpile.passes.tree import Block, Node
from transpile.passes.values.tables import is_static


def run(job: Job) -> None:
    done: set[Node] = set()
    while pending := [pair for pair in job.loops() if pair[1] not in done]:
        inner = {node for _, loop in pending for _, node in tree.each_statement(loop.body)}
        for block, loop in job.in_turn([pair for pair in pending if pair[1] not in inner]):
            done.add(loop)
            if not job.must_wait(loop):
                _schedule(job, block, loop)
        if not job.restart:
            expand.run(job)  # a condition on the iteration is now one on a tensor
            loops.uncount(job)
        if job.restart:
            break


def _schedule(job: Job, block: Block, loop: Node) -> None:
    body = tree.clone(loop.body)
    try:
        _Scheduler(job, block, loop).run()
    except Unschedulable as error:
        loop.body = body  # so that the loops after it can be judged
        if isinstance(error, UnevenSlices) and _slices_as_it_runs(job, loop):
            job.plan.sliced.add(sites.key_of(loop))
            job.start_again(loop)
        else:
            job.keep(loop, str(error))
    job.changed()


def _slices_as_it_runs(job: Job, loop: Node) -> bool:
    """Whether a loop is long enough to repay the dynamic axis of a slice such as `keys[:t]`."""
    fresh = sites.key_of(loop) not in job.plan.sliced and job.target.front_end == "call"
    return fresh and job.plan.optimize != "steps" and (job.flow.trip_count(loop) or 0) >= SHORT


class _Scheduler:
    def __init__(self, job: Job, block: Block, loop: Node) -> None:
        self.job, self.flow, self.block, self.loop = job, job.flow, block, loop
        pairs = loops.sources(loop)
        self.walked = {n: s for n, s in pairs if is_python(element_of(self.flow.type(s)))}
        self.stops = exits.stop_flag(loop)
        self.statements, self.static = self._static_statements()
        self.varying = tree.writes(loop) - self.static
        self.stateful = bool(self.flow.effects_in(loop.body, (effects.STATE,)))
        self.found = Columns(job, loop, self.walked, self.static)
        self.seen: dict[Any, str] = {}
        self.guards: list[Node] = []
        self.unsure = bool(self.stops)
        """Whether eager code may skip the code being visited, for a reason that only a tensor
        decides.
        """

    def _static_statements(self) -> tuple[list[Node], set[str]]:
        if not self.job.target.tables and self.flow.trip_count(self.loop) is None:
            return [], set()
        simple = (gast.Assign, gast.AugAssign, gast.If, gast.Assert)
        chosen = [node for node in self.loop.body if isinstance(node, simple)]
        while True:
            others = tree.writes([node for node in self.loop.body if node not in chosen])
            static = (set(self.walked) | set(tree.stores(chosen))) - others - {self.stops or ""}
            varying = tree.writes(self.loop) - static
            still = [node for node in chosen if self._is_static(node, varying)]
            if still == chosen:
                return chosen, static
            chosen = still

    def _is_static(self, node: Node, varying: set[str]) -> bool:
        if isinstance(node, gast.If | gast.Assert):
            inner = [one for arm in tree.blocks(node) for one in arm]
            test = self._fits(node.test, varying)
            return test and all(self._is_static(one, varying) for one in inner)
        if not isinstance(node, gast.Assign | gast.AugAssign) or tree.mutated(node):
            return isinstance(node, gast.Pass)
        return not tree.writes(node) & varying and self._fits(node.value, varying)

    def _fits(self, node: Node, varying: set[str]) -> bool:
        """Like `is_static`, but a varying tensor may be asked for a size that is known."""
        if is_static(self.job, node, varying):
            return True
        if not is_python(self.flow.type(node)) or isinstance(node, gast.Name):
            return False
        if isinstance(node, gast.BinOp | gast.Compare | gast.UnaryOp):
            return all(self._fits(child, varying) for child in tree.children(node))
        sized = isinstance(node, gast.Subscript) and getattr(node.value, "attr", "") == "shape"
        return sized and isinstance(self.flow.type(node), Known)

    def run(self) -> None:
        job, loop = self.job, self.loop
        live = job.live.after[loop]
        carried = [one for one in job.live.carried(loop) if one in self.static]
        outliving = sorted(self.static & live)
        body: Block = []
        for name in sorted(set(self.walked) - self.static):
            body.append(
                tree.assign(name, self._number(tree.name(name, loop), Number(int), name), loop)
            )
        for node in loop.body:
            if node in self.statements:
                self.found.steps.append(self.found.table.adopt(node))
                self.seen.clear()
                for inner in tree.walk(node):
                    if isinstance(inner, gast.If):
                        job.report(
                            inner, "B200", "kept", "it is settled for each iteration in advance"
                        )
            else:
                self._visit_statement(node)
                body.append(node)
        end = self.flow.arms[loop][0] or {}
        if self.stops:
            for name in outliving:
                last = self._number(tree.name(name, loop), end.get(name, UNKNOWN), name)
                body.insert(-1, tree.assign(name, last, loop))
            outliving = []
        loop.body = body or tree.statements("pass", loop)
        before, after = self.found.attach(carried, outliving, end)
        tree.splice(self.block, loop, [*before, loop, *after])

    def _visit_statement(self, node: Node) -> None:
        unsure, depth = self.unsure, len(self.guards)
        static_test = isinstance(node, gast.If) and self._fits(node.test, self.varying)
        test = (
            self.found.table.adopt(node.test) if static_test and self._depends(node.test) else None
        )
        for field in ("test", "iter", "value", "targets", "target", "items"):
            if getattr(node, field, None):
                setattr(node, field, tree.replace(getattr(node, field), self._visit))
        for inner in tree.blocks(node):
            if test is not None:
                negated = inner is node.orelse
                self.guards.append(tree.expression("not t", node, t=test) if negated else test)
            elif not isinstance(node, gast.For) or not self.flow.trip_count(node):
                self.unsure = True
            for statement in inner:
                self._visit_statement(statement)
            self.unsure, self.guards = unsure, self.guards[:depth]

    def _depends(self, node: Node) -> bool:
        return bool(tree.reads(node) & self.static)

    def _visit(self, node: Node) -> Node | None:
        if not isinstance(node, gast.expr) or not self._depends(node):
            return node if isinstance(node, gast.expr) else None
        kind = self.flow.type(node)
        if isinstance(node, (gast.Lambda, *tree.COMPREHENSIONS)) and not is_number(kind):
            raise Unschedulable(f"{tree.quote(node)} uses a value that differs in each iteration")
        if isinstance(node, gast.Subscript) and not is_python(kind):
            return self._subscript(node)
        if isinstance(kind, Known) and is_number(kind) and is_static(self.job, node, ()):
            return tree.literal(kind.value, node)
        if is_number(kind) and number_kind(kind) is not slice and self._fits(node, self.varying):
            return self._number(node, kind, tree.stem(node, "number"))
        if isinstance(node, gast.Name):
            raise Unschedulable(f"`{node.id}` is a Python value that differs in each iteration")
        if isinstance(node, gast.IfExp | gast.BoolOp):
            first, *rest = tree.children(node)
            unsure, self.unsure = self.unsure, True
            seen = {one: tree.replace(one, self._visit) for one in rest}
            self.unsure = unsure
            seen[first] = tree.replace(first, self._visit)
            return tree.replace(node, lambda one: seen.get(one))
        return None

    def _span(self, node: Node) -> tuple[Node, range | None] | None:
        """The range that `i`, `i + k` or `i - k` walks."""
        shift: Any = 0
        if isinstance(node, gast.BinOp) and isinstance(node.op, gast.Add | gast.Sub):
            shift = data(self.flow.type(node.right))
            if type(shift) is not int:
                return None
            node, shift = node.left, shift if isinstance(node.op, gast.Add) else -shift
        name = tree.identifier(node)
        if name not in self.walked or name in tree.stores(self.loop.body):
            return None
        source = self.walked[name]
        span = data(self.flow.type(source))
        if type(span) is range:
            span = range(span.start + shift, span.stop + shift, span.step)
            return loops.range_literal(span, node), span
        return None if shift else (tree.clone(source), None)

    def _record(self, column: Column, node: Node, filler: Any) -> None:
        """Have the table collect the expression's value in each iteration."""
        value = self.found.table.adopt(node)
        risky = any(
            isinstance(n, gast.Subscript | gast.Call | gast.BinOp) for n in tree.walk(value)
        )
        if self.guards and (risky or column.base is not None):
            guard = gast.BoolOp(gast.And(), self.guards) if self.guards[1:] else self.guards[0]
            holes = {"value": value, "guard": guard, "filler": tree.literal(filler)}
            value = tree.expression("value if guard else filler", node, **holes)
        self.found.steps.append(tree.statement("c.append(value)", node, c=column.name, value=value))

    def _key(self, *parts: Any) -> tuple[Any, ...]:
        return (*parts, *map(tree.text, self.guards))

    def _number(self, node: Node, kind: Type, stem: str, limit: int | None = None) -> Node:
        if not is_number(kind):
            raise Unschedulable(
                f"{tree.quote(node)} is a Python value that differs in each iteration"
            )
        if self.unsure and self.job.target.front_end == "file":
            if self.flow.effects_in(node, (effects.PARTIAL,)) or tree.contains(
                node, gast.Subscript
            ):
                raise Unschedulable(f"{tree.quote(node)} may fail in an iteration that skips it")
        span = self._span(node)
        key = (tree.text(node),) if span else self._key(tree.text(node))
        if key not in self.seen:
            plain = (
                tree.identifier(node) in self.walked
                and span
                and node.id not in self.job.live.after[self.loop]
            )
            item = self.seen[key] = node.id if plain else self.job.fresh(f"{stem}_now")
            column = self.found.columns[item] = Column(self.job.fresh(f"{stem}_table"), kind)
            if span:
                column.values = span[0]
            else:
                self._record(column, node, (number_kind(kind) or int)(0))
        column = self.found.columns[self.seen[key]]
        if limit is not None and span and span[1] is not None:
            check_bounds(span[1], limit, node)
        elif limit is not None:
            column.limit = min(limit, column.limit or limit)
        return tree.name(self.seen[key], node)

    def _subscript(self, node: Node) -> Node | None:
        owner, parts = self.flow.type(node.value), tree.index_parts(node)
        kinds = [self.flow.type(part) for part in parts]
        shape = getattr(owner, "shape", None)
        rest = sum(kind not in (Known(None), Known(...)) for kind in kinds)
        axis = 0
        for position, (part, kind) in enumerate(zip(parts, kinds)):
            if kind == Known(...):
                if shape is None:
                    return None
                axis += len(shape) - rest
            elif self._depends(part) and self._fits_part(part):
                size = shape[axis] if shape and axis < len(shape) else length_of(owner)
                taken = self._take(node, position, axis, size, kinds)
                if taken is None and not isinstance(part, gast.Slice) and is_number(kind):
                    limit = (
                        None if self.unsure or self.guards or isinstance(owner, Mapping) else size
                    )
                    parts[position] = self._number(part, kind, tree.stem(part, "index"), limit)
                    rest_of = [
                        p if p is parts[position] else tree.replace(p, self._visit) for p in parts
                    ]
                    node.slice = tree.pack_if_many(rest_of, node)
                    node.value = tree.replace(node.value, self._visit)
                    return node
                return taken
            elif kind != Known(None):
                axis += 1
        return None

    def _fits_part(self, part: Node) -> bool:
        bounds = tree.children(part) if isinstance(part, gast.Slice) else [part]
        return all(self._fits(bound, self.varying) for bound in bounds)

    def _take(
        self, node: Node, position: int, axis: int, size: int | None, kinds: list[Type]
    ) -> Node | None:
        """Make the subscript's base one of the loop's sources."""
        base, parts = node.value, tree.index_parts(node)
        owner, key = self.flow.type(base), parts[position]
        steady = tree.is_path(base) and tree.base_name(base) not in tree.writes(self.loop)
        item = owner.item if isinstance(owner, Seq | Mapping) else owner
        fancy = any(
            not is_number(kind) and not is_python(kind) and sizes_of(kind) != () for kind in kinds
        )
        if not steady or isinstance(node.ctx, gast.Store) or fancy:
            return None
        if not (isinstance(item, Tensor) or item is UNKNOWN):
            raise Unschedulable(f"it picks from {tree.quote(base)}, whose items aren't tensors")
        if self.stateful and (getattr(item, "variable", False) or item is UNKNOWN):
            return None
        window = isinstance(key, gast.Slice)
        if window and sites.key_of(self.loop) in self.job.plan.sliced and isinstance(owner, Tensor):
            return None
        if window and isinstance(owner, Seq):
            raise Unschedulable(f"{tree.quote(node)} is another list in each iteration")
        span = self._span(key.lower if window and self._is_single(key) else key)
        inside = bool(span and span[1] is not None and size is not None)
        if span and span[1] is not None and size is not None:
            ends = (*span[1][:1], *span[1][-1:])
            inside = all((0 if window else -size) <= end < size for end in ends)
            if not inside and not (window or self.unsure or self.guards):
                check_bounds(span[1], size, node)
        elif span and not window:
            inside = tree.text(span[0]) in whole_ranges(base, axis)
        if self.unsure and not inside and not window and self.job.target.front_end == "file":
            return None
        if span and not inside and (window or self.guards or self.unsure):
            if self.unsure and not window and span[1] is not None and size is not None:
                return None
            span = None
        identity = (tree.text(base), axis, tree.text(span[0])) if span else None
        identity = identity or self._key(tree.text(base), axis, tree.text(tree.pack([key])))
        if identity not in self.seen:
            index = min(tree.reads(key) & self.static)
            name = self.seen[identity] = self.job.fresh(f"{tree.stem(base)}_{index}")
            keys = self.job.fresh(f"{tree.stem(base)}_keys")
            kind = Number(slice) if window and not span else Number(int)
            column = self.found.columns[name] = Column(keys, kind, tree.clone(base), axis, size)
            column.may_be_dict = owner is UNKNOWN or isinstance(owner, Mapping)
            if span:
                column.values = span[0]
            elif window and self.guards:
                raise Unschedulable(f"only some iterations take {tree.quote(node)}")
            else:
                self._record(column, key, 0)
        others = [tree.replace(part, self._visit) for part in parts if part is not key]
        if window:
            others.insert(
                position, tree.literal(None, node) if span else gast.Slice(None, None, None)
            )
        while others and isinstance(others[-1], gast.Slice) and not tree.children(others[-1]):
            others.pop()
        result = tree.name(self.seen[identity], node)
        if not others or [self.flow.type(one) for one in others] == [Known(...)]:
            return result
        return tree.locate(
            gast.Subscript(result, tree.pack_if_many(others, node), gast.Load()), node
        )

    def _is_single(self, key: Node) -> bool:
        """Whether a key is the slice `i : i + 1`."""
        if key.lower is None or key.upper is None or key.step is not None:
            return False
        return tree.same(key.upper, tree.expression("i + 1", key, i=key.lower))
