"""Turn writes to a different slot in each iteration into a collection and one write after the loop.

    def f(xs=ones(4, 3)):
        out = ops.zeros((4, 3))
        for i in range(4):
            out[i] = ops.tanh(xs[i])
        return out

becomes

    def f(xs):
        out = ops.zeros((4, 3))
        out_rows = []
        for i, in RT.iterations(range(4)):
            out_rows.append(ops.tanh(xs[i]))
        out = RT.stack(out_rows)
        return out

The same goes for a list, a dict, `array = array.write(i, v)` and `variable[i].assign(v)`. Any other
write stays in the loop, which then carries what it writes to.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import shapes
from transpile.passes.analyse.types import (
    UNKNOWN,
    Known,
    Mapping,
    Method,
    Seq,
    Tensor,
    data,
    element_of,
    is_number,
    is_python,
    is_strong,
    sizes_of,
)
from transpile.passes.job import Job
from transpile.passes.normalise import exits, loops
from transpile.passes.tree import Block, Node
from transpile.passes.values.tables import Table, is_static


def run(job: Job) -> None:
    for block, loop in job.loops(inner_first=True):
        for node in [] if exits.stop_flag(loop) else list(loop.body):
            write = _Write.match(job, loop, node)
            rows = write and job.fresh(f"{tree.stem(write.base)}_rows")
            after = write and rows and write.afterwards(rows)
            if write and rows and after:
                tree.become(node, tree.statement("c.append(v)", node, c=rows, v=write.value))
                tree.splice(block, loop, [tree.statement("c = []", loop, c=rows), loop, *after])
                job.report(loop, "L104", "kept", "its writes are disjoint")
                job.changed()


class _Write:
    def __init__(
        self, job: Job, loop: Node, node: Node, base: Node, parts: list[Node], value: Node
    ):
        self.job, self.flow, self.loop, self.node = job, job.flow, loop, node
        self.base, self.parts, self.value = base, parts, value
        self.rereads = False
        """Whether an iteration reads its own slot before it writes it."""

    @classmethod
    def match(cls, job: Job, loop: Node, node: Node) -> _Write | None:
        value: Node = getattr(node, "value", None)
        receiver, method = tree.method_call(value)
        slot = None
        if isinstance(node, gast.Assign) and isinstance(node.targets[0], gast.Subscript):
            slot = node.targets[0]
        elif isinstance(node, gast.Expr) and method == "assign" and len(value.args) == 1:
            slot, value = value.func.value, value.args[0]
            if not isinstance(job.flow.type(getattr(slot, "value", None)), Tensor):
                return None  # the item is a variable of its own
        elif method == "write" and receiver == tree.assigned_name(node) and len(value.args) == 2:
            if receiver and len(tree.mentions(loop.body, receiver)) == 2:
                return cls(job, loop, node, value.func.value, value.args[:1], value.args[1])
        if not isinstance(slot, gast.Subscript) or not tree.is_path(slot.value):
            return None
        name = tree.base_name(slot) or ""
        earlier = loop.body[: loop.body.index(node) + 1]
        own = [n for n in tree.walk(earlier) if isinstance(n, gast.Subscript) and n is not slot]
        own = [n for n in own if isinstance(n.ctx, gast.Load) and tree.same(n, slot)]
        if getattr(job.flow.type(slot.value), "variable", False):
            used = [job.flow.type(n) for n in tree.walk(loop.body) if n in job.flow.types]
            readers = sum(getattr(kind, "variable", False) for kind in used)
            opaque = any(n in job.flow.callees for n in tree.walk(loop.body))
            if readers > 1 + len(own) or opaque:
                return None  # another name may be the same variable
        elif len(tree.mentions(loop.body, name)) > 1 + len(own):
            return None
        write = cls(job, loop, node, slot.value, tree.index_parts(slot), value)
        write.rereads = bool(own)
        return write

    def afterwards(self, rows: str) -> Block | None:
        """The statements that do all the writes at once, or None if they must stay in the loop."""
        return self._by_range(rows) or self._by_table(rows)

    def _by_table(self, rows: str) -> Block | None:
        """Return the one write for keys that Python can compute ahead, along one axis."""
        job, flow, loop = self.job, self.flow, self.loop
        owner, item = flow.type(self.base), flow.type(self.value)
        *whole, key = self.parts
        walked = {n: s for n, s in loops.sources(loop) if is_python(element_of(flow.type(s)))}
        varying = tree.writes(loop) - (walked.keys() - set(tree.stores(loop.body)))
        plain = all(flow.type(part) == Known(slice(None)) for part in whole)
        if not (plain and is_static(job, key, varying) and tree.reads(key) & walked.keys()):
            return None
        if not isinstance(owner, Tensor) or owner.sizes is None or not is_strong(item):
            return None
        table = Table(job, walked, loop)
        holes = {
            "key": table.adopt(key),
            "names": tree.pack(walked),
            "walked": table.adopt(list(walked.values())),
        }
        code = tree.statements("return [key for names in zip(walked)]", loop, **holes)
        keys, size = table.evaluate(code), owner.sizes[len(whole)]
        if keys is UNKNOWN or not all(
            type(k) is slice or type(k) is int and -size <= k < size for k in keys
        ):
            return None
        slots = [range(size)[k] if type(k) is slice else [k % size] for k in keys]
        slot = shapes.index(owner, [*map(flow.type, whole), Known(keys[0])]).sizes
        overlap = len({one for some in slots for one in some}) < sum(map(len, slots))
        if (
            len(set(map(len, slots))) > 1
            or not slots[0]
            or (overlap and self.rereads)
            or not self._fit(slot)
        ):
            return None
        holes = {
            "out": self.base,
            "keys": table.define(f"{tree.stem(self.base)}_keys", code),
            "rows": rows,
        }
        put = tree.expression(
            "RT.put(out, keys, rows, axis)", self.node, axis=tree.literal(len(whole)), **holes
        )
        template = (
            "out.assign(v)"
            if isinstance(self.node, gast.Expr)
            else "out[...] = v"
            if owner.variable
            else "out = v"
        )
        return tree.statements(template, self.node, out=self.base, v=put)

    def _fit(self, slot: tuple[int, ...] | None) -> bool:
        """Broadcast the written value to the slot's shape, as the write would."""
        sizes = sizes_of(self.flow.type(self.value))
        if slot is None or sizes is None:
            return False
        if sizes != slot:
            if shapes.broadcast([sizes, slot]) != slot or isinstance(self.node, gast.Expr):
                return False
            shape = tree.literal(slot)
            self.value = tree.expression("RT.broadcast_to(v, s)", self.node, v=self.value, s=shape)
        return True

    def _by_range(self, rows: str) -> Block | None:
        walked, changing = dict(loops.sources(self.loop)), tree.writes(self.loop)
        moving = [part for part in self.parts if tree.reads(part) & changing]
        if len(moving) != 1 or tree.identifier(moving[0]) not in walked:
            return None
        if moving[0].id in tree.stores(self.loop.body):
            return None
        owner, keys = self.flow.type(self.base), walked[moving[0].id]
        if not is_python(element_of(self.flow.type(keys))):
            return None
        span, item = data(self.flow.type(keys)), self.flow.type(self.value)
        holes = {"out": self.base, "rows": rows, "keys": keys}
        if isinstance(owner, Mapping | Seq):
            distinct = type(span) in (range, list, tuple) and len(set(span)) == len(span)
            if not is_strong(item) or not distinct or (isinstance(owner, Seq) and min(span) < 0):
                return None
            if isinstance(owner, Seq) and span == range(owner.length or 0):
                return tree.statements("out = rows", self.node, **holes)
            holes |= {"k": self.job.fresh("key"), "v": self.job.fresh("value")}
            return tree.statements("for k, v in zip(keys, rows):\n out[k] = v", self.node, **holes)
        if self.job.dynamic and tree.stem(keys) == "range" and len(getattr(keys, "args", ())) == 1:
            if span is UNKNOWN and moving[0] is self.parts[0]:
                return self._into_rows(owner, keys.args[0], rows)
        if type(span) is not range or span.start < 0 or span.step < 0:
            return None
        if isinstance(owner, Method):
            holes["keys"] = tree.expression("list(k)", keys, k=keys)
            template = "out = out.scatter(keys, RT.stack(rows))"
            fits = is_strong(item) and item.settled  # type: ignore[attr-defined]
            return tree.statements(template, self.node, **holes) if fits else None
        return self._into_tensor(owner, self.parts.index(moving[0]), span, rows)

    def _into_rows(self, owner: object, count: Node, rows: str) -> Block | None:
        """Return the one write into the first rows of a tensor, however many a dynamic axis makes
        them.
        """
        kinds, item = [self.flow.type(part) for part in self.parts], self.flow.type(self.value)
        if not isinstance(owner, Tensor) or owner.variable or not is_strong(item):
            return None
        slot = shapes.index(owner, kinds)
        basic = all(is_number(kind) or type(data(kind)) is slice for kind in kinds)
        if not basic or not slot.settled or getattr(item, "dtype", None) != slot.dtype:
            return None
        if tree.reads(count) & tree.writes(self.loop) or not self._fit(slot.sizes):
            return None
        parts = [gast.Slice(None, tree.clone(count), None), *self.parts[1:]]
        target = gast.Subscript(self.base, tree.pack_if_many(parts, self.node), gast.Load())
        return tree.statements("out = RT.stack(rows)", self.node, out=target, rows=rows)

    def _into_tensor(self, owner: object, position: int, span: range, rows: str) -> Block | None:
        kinds = [self.flow.type(part) for part in self.parts]
        item = self.flow.type(self.value)
        if not isinstance(owner, Tensor) or not isinstance(item, Tensor) or item.weak:
            return None
        if not (owner.settled or (self.job.dynamic and owner.dtype)) or not owner.shape:
            return None
        slot, size = shapes.index(owner, kinds).sizes, owner.shape[position:][:1]
        basic = all(is_number(kind) or type(data(kind)) is slice for kind in kinds)
        if slot is None or not basic or span[-1] >= (size[0] or 0) or not self._fit(slot):
            return None
        axis = sum(
            isinstance(kind, Known) and type(kind.value) is slice for kind in kinds[:position]
        )
        template = "RT.stack(rows, axis)" if axis else "RT.stack(rows)"
        stacked = tree.expression(template, self.node, rows=rows, axis=tree.literal(axis))
        if item.dtype != owner.dtype and not isinstance(self.node, gast.Expr):
            stacked = tree.expression(
                "RT.cast(x, d)", self.node, x=stacked, d=tree.literal(owner.dtype)
            )
        covered = len(span) == size[0] and (*slot[:axis], len(span), *slot[axis:]) == owner.sizes
        bounds = [span.start or None, span.stop, None if span.step == 1 else span.step]
        parts = list(self.parts)
        parts[position] = gast.Slice(
            *(bound and tree.literal(bound, self.node) for bound in bounds)
        )
        target = self.base
        if not covered or owner.variable and not isinstance(self.node, gast.Expr):
            target = gast.Subscript(self.base, tree.pack_if_many(parts, self.node), gast.Load())
        template = "out.assign(rows)" if isinstance(self.node, gast.Expr) else "out = rows"
        return tree.statements(template, self.node, out=target, rows=stacked)
