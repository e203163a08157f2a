"""Batching rules: how to compute an expression for all iterations at once.

    def f(rows=ones(4, 3), mean=ones(3)):
        return ops.stack([(row - mean).abs().sum() for row in rows])

becomes

    def f(rows, mean):
        values = (rows - mean).abs().sum(1)
        return values

A batched value has the iterations as a new first axis. A wrong broadcast would be silent, so every
rule needs the shapes of its operands, and gives up without them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse import shapes
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.operators import Call
from transpile.passes.analyse.types import (
    DType,
    Known,
    Seq,
    Tensor,
    data,
    is_number,
    is_python,
)
from transpile.passes.job import Job
from transpile.passes.normalise import loops
from transpile.passes.tree import Node

Sizes = tuple[int | None, ...]

_MOST_AXES = 6  # what the frameworks' element-wise kernels broadcast over
_WHOLE_OR_NEW = (Known(slice(None)), Known(None))
_ELEMENTWISE = ("unary", "test", "clip", "binary", "compare", "where")


class NoRule(Exception):
    """The expression can't be batched by these rules."""


def promotes_by_rank(flow: Flow, operands: Sequence[Node], varies: Callable[[Node], bool]) -> bool:
    """Whether a batch may change the dtype. MindSpore widens nothing for a scalar tensor's sake."""
    tensors = [(one, kind) for one in operands if isinstance(kind := flow.type(one), Tensor)]
    for (node, scalar), (beside, other) in itertools.permutations(tensors, 2):
        gains_axis = varies(node) or (other.shape == () and varies(beside))
        if scalar.shape == () and gains_axis and not (scalar.weak or other.weak):
            if scalar.dtype is None:  # such as a count
                return other.dtype not in (None, "bool", "int64", "float32", "float64")
            if other.dtype is None:
                return scalar.dtype == "float64"
            if scalar.floating == other.floating and "bool" not in (scalar.dtype, other.dtype):
                return scalar.dtype != other.dtype
    return False


class Batcher:
    def __init__(
        self, job: Job, count: int | None, batched: Collection[str], dynamic: bool = False
    ) -> None:
        """Batch `count` iterations.

        If `dynamic`, a size of None is a dynamic axis, equal in every iteration.
        """
        self.flow, self.dialect = job.flow, job.dialect
        self.count, self.batched, self.dynamic = count, set(batched), dynamic

    def varies(self, node: Node) -> bool:
        return not self.batched.isdisjoint(tree.reads(node)) and not is_python(self.flow.type(node))

    def batch(self, node: Node) -> Node:
        """A new expression, which has the iterations as its first axis if `varies(node)`."""
        if self.batched.isdisjoint(tree.reads(node)) or isinstance(node, gast.Name):
            return tree.clone(node)
        kind = self.flow.type(node)
        if isinstance(kind, DType) and isinstance(node, gast.Attribute) and tree.is_path(node):
            return tree.clone(node)
        if is_python(kind):
            value = data(kind)
            if isinstance(node, gast.Slice):
                return self._rebuilt(node, {})
            if not isinstance(value, int | float | tuple | list):
                raise NoRule(node)
            return tree.literal(value, node)
        if isinstance(kind, Tensor) and len(self.sizes(node)) >= _MOST_AXES:
            raise NoRule(node)
        rule = getattr(self, "_" + type(node).__name__, None)
        if rule is None:
            raise NoRule(node)
        return rule(node)

    def spread(self, node: Node) -> Node:
        """The batched value of a tensor, also when it is the same in every iteration."""
        if self.varies(node):
            return self.batch(node)
        return self._form("broadcast_to", node, self.batch(node), (self.count, *self.sizes(node)))

    def sizes(self, node: Node) -> Sizes:
        kind = self.flow.type(node)
        found = () if is_number(kind) else kind.shape if isinstance(kind, Tensor) else None
        if found is None or 0 in found or (None in found and not self.dynamic):
            raise NoRule(node)
        return found

    def _form(self, name: str, at: Node, *args: Any) -> Node:
        if any(type(one) is tuple and None in one for one in args):
            raise NoRule(at)
        nodes = [one if isinstance(one, gast.AST) else tree.literal(one, at) for one in args]
        call = tree.expression(f"RT.{name}()", at)
        call.args = nodes
        return call

    def _reshaped(self, value: Node, old: Sizes, new: Sizes, at: Node) -> Node:
        if old == new:
            return value
        if new.count(None) > 1:
            return self._padded(value, old, new, at)
        if new.count(None) == 1:
            new = tuple(-1 if size is None else size for size in new)
        return self._form(
            "reshape", at, value.args[0] if tree.form(value) == "reshape" else value, new
        )

    def _padded(self, value: Node, old: Sizes, new: Sizes, at: Node) -> Node:
        """A reshape that only adds axes of size 1, in a spelling that needs no other size."""
        rest = list(old)
        for axis, size in enumerate(new):
            if rest[:1] == [size]:
                rest.pop(0)
            elif size == 1:
                value = self._form("expand_dims", at, value, axis)
            else:
                raise NoRule(at)
        if rest:
            raise NoRule(at)
        return value

    def _aligned(self, node: Node, rank: int) -> Node:
        """An operand whose axes line up with a batched result of that rank."""
        if is_python(self.flow.type(node)):
            return self.batch(node)
        sizes, value = self.sizes(node), self.batch(node)
        if not self.varies(node):
            return value
        padded = (self.count, *(1,) * (rank - len(sizes)), *sizes)
        return self._reshaped(value, (self.count, *sizes), padded, node)

    def _rebuilt(self, node: Node, given: dict[Node, Node]) -> Node:
        """A copy with some operands replaced, and the others batched."""

        def part(child: Any) -> Any:
            if type(child) is list:
                return [part(one) for one in child]
            if isinstance(child, gast.keyword) or child is getattr(node, "func", 0):
                if not isinstance(child, gast.keyword | gast.Attribute):
                    return tree.clone(child)
                copy = tree.clone(child)
                copy.value = part(child.value)
                return copy
            if not isinstance(child, gast.expr):
                return child
            if child not in given and self.varies(child):
                raise NoRule(child)
            return given[child] if child in given else self.batch(child)

        copy = type(node)(*(part(getattr(node, field)) for field in node._fields))
        return tree.locate(copy, node)

    def _elementwise(self, node: Node, operands: Sequence[Node]) -> Node:
        rank = len(self.sizes(node))
        if self.dialect.promotes_by_rank and promotes_by_rank(self.flow, operands, self.varies):
            raise NoRule(node)
        return self._rebuilt(node, {one: self._aligned(one, rank) for one in operands})

    def _BinOp(self, node: Node) -> Node:
        if isinstance(node.op, gast.MatMult):
            return self._product(node, node.left, node.right)
        return self._elementwise(node, [node.left, node.right])

    def _UnaryOp(self, node: Node) -> Node:
        if isinstance(node.op, gast.Not):
            raise NoRule(node)
        return self._elementwise(node, [node.operand])

    def _Compare(self, node: Node) -> Node:
        if len(node.ops) != 1:
            raise NoRule(node)
        return self._elementwise(node, tree.children(node))

    def _List(self, node: Node) -> Node:
        return self._rebuilt(node, {one: self.spread(one) for one in node.elts})

    _Tuple = _List

    def _Attribute(self, node: Node) -> Node:
        if node.attr != "T":
            raise NoRule(node)
        return self._permuted(node, node.value, range(len(self.sizes(node)))[::-1])

    def _permuted(self, node: Node, x: Node, order: Sequence[int]) -> Node:
        return self._form("transpose", node, self.batch(x), (0, *(axis + 1 for axis in order)))

    def _Subscript(self, node: Node) -> Node:
        owner, parts = self.flow.type(node.value), tree.index_parts(node)
        if isinstance(owner, Seq):
            if type(data(self.flow.type(node.slice))) is not int:
                raise NoRule(node)
            return self._rebuilt(node, {node.value: self.batch(node.value)})
        self.sizes(node)
        if not self.varies(node.value):
            return self._lookup(node, parts)
        if not all(isinstance(self.flow.type(part), Known) for part in parts):
            raise NoRule(node)
        added = [k for k, part in enumerate(parts) if self.flow.type(part) == Known(None)]
        if added and all(self.flow.type(part) in _WHOLE_OR_NEW for part in parts):
            value = self.batch(node.value)  # MindSpore compiles a subscript far more slowly
            for axis in added:
                value = self._form("expand_dims", node, value, axis + 1)
            return value
        value, keys = self.batch(node.value), [*map(self.batch, parts)]
        if self.dialect.fragile_gradients:
            value = self._without_steps(node, value, keys)
        key = tree.pack([gast.Slice(None, None, None), *keys], node)
        return tree.locate(gast.Subscript(value, key, gast.Load()), node)

    def _without_steps(self, node: Node, value: Node, keys: list[Node]) -> Node:
        """Gather in place of each slice with a step, whose gradient fails on MindSpore."""
        sizes, axis = self.sizes(node.value), 0
        parts = [data(self.flow.type(part)) for part in tree.index_parts(node)]
        for position, part in enumerate(parts):
            if type(part) is slice and part.step not in (None, 1) and (size := sizes[axis]):
                span = loops.range_literal(range(size)[part], node)
                taken = self._form("take", node, value, span, axis + 1)
                value = self._form("stack", node, taken, axis + 1)
                keys[position] = gast.Slice(None, None, None)
            if part is ...:
                axis = len(sizes) - sum(one is not None for one in parts[position + 1 :])
            else:
                axis += part is not None
        return value

    def _lookup(self, node: Node, parts: list[Node]) -> Node:
        """`table[k]`, with another `k` in each iteration."""
        if len(parts) != 1 or self.sizes(parts[0]) != ():
            raise NoRule(node)
        return self._form("lookup", node, self.batch(node.value), self.batch(parts[0]))

    def _Call(self, node: Node) -> Node:
        form, call = tree.form(node), self.flow.calls.get(node)
        if form in ("cast", "number", "detach", "like"):
            return self._rebuilt(node, {one: self.batch(one) for one in node.args})
        if form in ("both", "either", "negate"):
            return self._elementwise(node, node.args)
        if form in ("truth", "item"):
            (x, *dtype), n = node.args, self.count
            flat = self._reshaped(self.batch(x), (n, *self.sizes(x)), (n,), node)
            if form == "truth" and getattr(self.flow.type(x), "dtype", None) == "bool":
                return flat
            return self._form("cast", node, self._form("detach", node, flat), *(dtype or ["bool"]))
        if form == "broadcast_to":
            sizes = self.sizes(node)
            return self._form(
                form, node, self._aligned(node.args[0], len(sizes)), (self.count, *sizes)
            )
        if form == "take":
            return self._take(node)
        if tree.identifier(node.func) == "abs" and isinstance(self.flow.type(node), Tensor):
            return self._elementwise(node, node.args)
        if call is None or None in _nodes(call):
            raise NoRule(node)
        if call.family in _ELEMENTWISE:
            return self._elementwise(
                node, [n for n in _nodes(call) if not is_python(self.flow.type(n))]
            )
        rule = getattr(self, "_call_" + call.family, None)
        if rule is None:
            raise NoRule(node)
        return rule(node, call, call.nodes["x"])

    def _take(self, node: Node) -> Node:
        x, keys, *axis = node.args
        rank = len(self.sizes(node))
        if self.varies(keys):
            raise NoRule(node)
        taken = self._form(
            "take", node, self.batch(x), self.batch(keys), axis[0].value + 1 if axis else 1
        )
        return self._form("transpose", node, taken, (1, 0, *range(2, rank + 1)))

    def _same_call(self, node: Node, call: Call, x: Node) -> Node:
        self.sizes(node)
        if not self.sizes(x) and call.family in ("dense", "norm"):
            raise NoRule(node)
        return self._rebuilt(node, {x: self.batch(x)})

    _call_cast = _call_dense = _call_norm = _call_one_hot = _same_call

    def _with_axis(self, node: Node, call: Call, x: Node, axis: Any) -> Node:
        """The user's own call, on other axes."""
        value = tree.literal(axis, node)
        if call.nodes.get("axis") is not None:
            return self._rebuilt(node, {x: self.batch(x), call.nodes["axis"]: value})
        if "axis" in call.types or (call.library == "object" and call.family != "reduce"):
            raise NoRule(node)
        copy = self._rebuilt(node, {x: self.batch(x)})
        if len(copy.args) != (call.library != "method"):
            raise NoRule(node)
        copy.args.append(value)
        return copy

    def _call_reduce(self, node: Node, call: Call, x: Node) -> Node:
        rank = len(self.sizes(x))
        gone = shapes.reduced_axes(call, rank)
        self.sizes(node)
        same = call.name.rpartition("_")[2] in ("sum", "mean", "max", "min", "amax", "amin", "prod")
        if gone == () and same and call.tensor().floating:
            return self.batch(x)
        if not gone or (call.name == "prod" and len(gone) > 1):
            raise NoRule(node)
        axes = tuple(axis + 1 for axis in gone)
        if call.name in ("max", "min") and call.library in ("method", "mint"):
            reduced = self._form(f"reduce_{call.name}", node, self.batch(x), axes)
            kept = tuple(size for k, size in enumerate(self.sizes(x)) if k not in gone)
            return self._reshaped(
                reduced, (self.count, *kept), (self.count, *self.sizes(node)), node
            )
        return self._with_axis(node, call, x, axes if axes[1:] else axes[0])

    def _call_along(self, node: Node, call: Call, x: Node) -> Node:
        rank = len(self.sizes(node))
        usual = -1 if "softmax" in call.name else 0
        if "axis" not in call.types and (
            call.library == "mint" or call.name == "softmax" and call.library == "ops" and rank > 2
        ):
            raise NoRule(node)
        axis = shapes.one_axis(call, rank, usual)
        if axis is None:
            raise NoRule(node)
        if call.value("axis", usual) < 0 and not (
            call.library == "ops" and "axis" not in call.types
        ):
            return self._same_call(node, call, x)
        return self._with_axis(node, call, x, axis + 1)

    def _call_arg(self, node: Node, call: Call, x: Node) -> Node:
        rank = len(self.sizes(x))
        axis = shapes.one_axis(call, rank, 0)
        self.sizes(node)
        if axis is None or ("axis" not in call.types and rank != 1):
            raise NoRule(node)
        return self._with_axis(node, call, x, axis + 1)

    def _call_reshape(self, node: Node, call: Call, x: Node) -> Node:
        n = self.count
        if getattr(self.flow.type(x), "weak", "") and call.library != "form":
            raise NoRule(node)
        old, new = (n, *self.sizes(x)), (n, *self.sizes(node))
        if call.family == "reshape" and None in (*old[1:], *new[1:]):
            raise NoRule(node)  # whether an iteration's sizes fit is known only as the graph runs
        return self._reshaped(self.batch(x), old, new, node)

    _call_expand = _call_squeeze = _call_reshape

    def _call_transpose(self, node: Node, call: Call, x: Node) -> Node:
        order = shapes.permutation(call, len(self.sizes(x)))
        if order is None:
            raise NoRule(node)
        return self._permuted(node, x, order)

    _call_swap = _call_transpose

    def _call_stack(self, node: Node, call: Call, x: Node) -> Node:
        rank = len(self.sizes(node))
        axis = shapes.one_axis(call, rank, 0)
        if axis is None:
            raise NoRule(node)
        if isinstance(self.flow.type(x), Seq):
            return self._form(call.family, node, self.batch(x), axis + 1)
        # The items are the rows of a tensor, and so lie along the batched tensor's second axis.
        order = list(range(1, len(self.sizes(x))))
        order.insert(axis, 0)
        moved = self._permuted(node, x, order) if axis else self.batch(x)
        old = (self.count, *(self.sizes(x)[k] for k in order))
        if None in old[1:] and call.family == "concat":
            raise NoRule(node)
        return self._reshaped(moved, old, (self.count, *self.sizes(node)), node)

    _call_concat = _call_stack

    def _call_split(self, node: Node, call: Call, x: Node) -> Node:
        axis = shapes.one_axis(call, len(self.sizes(x)), 0)
        if axis is None or getattr(self.flow.type(node), "items", None) is None:
            raise NoRule(node)
        if "axis" in call.types:
            return self._with_axis(node, call, x, axis + 1)
        copy = self._rebuilt(node, {x: self.batch(x)})
        if copy.keywords:
            raise NoRule(node)
        copy.args.append(tree.literal(1, node))
        return copy

    def _call_gather(self, node: Node, call: Call, x: Node) -> Node:
        self.sizes(node)
        picks = call.nodes["indices"]
        if self.varies(x) or shapes.one_axis(call, len(self.sizes(x)), 0) != 0:
            raise NoRule(node)
        return self._rebuilt(node, {picks: self.batch(picks)})

    def _call_matmul(self, node: Node, call: Call, x: Node) -> Node:
        flips = (call.value("transpose_a", False), call.value("transpose_b", False))
        general = call.name == "matmul" and call.library != "object"
        return self._product(node, x, call.nodes["y"], *flips, keep=general)

    def _call_matvec(self, node: Node, call: Call, x: Node) -> Node:
        if len(self.sizes(call.nodes["y"])) != 1:
            raise NoRule(node)
        return self._product(node, x, call.nodes["y"], call.value("transpose_a", False), keep=False)

    def _call_tensordot(self, node: Node, call: Call, x: Node) -> Node:
        y = call.nodes["y"]
        if call.value("axes") != 1 or len(self.sizes(y)) > 2:
            raise NoRule(node)
        return self._product(node, x, y, keep=False)

    def _flat_product(
        self, node: Node, rows: Node, sizes: Sizes, matrix: Node, width: int | None
    ) -> Node:
        """Multiply batched rows by one matrix, which MindSpore would copy for each iteration."""
        if not self.dialect.copies_shared_matrix or None in (*sizes, width):
            return self._form("matmul", node, rows, matrix)
        flat = self._form("reshape", node, rows, (-1, sizes[-1]))
        product = self._form("matmul", node, flat, matrix)
        return self._form("reshape", node, product, (self.count or -1, *sizes[:-1], width))

    def _product(
        self,
        node: Node,
        x: Node,
        y: Node,
        flip_x: Any = False,
        flip_y: Any = False,
        keep: bool = True,
    ) -> Node:
        n, result = self.count, self.sizes(node)
        left, right = self.sizes(x), self.sizes(y)
        if not self.varies(y) and len(right) == 2 and not flip_x and (keep or not flip_y):
            if self.dialect.copies_shared_matrix and left[1:] and not flip_y:
                return self._flat_product(node, self.batch(x), left, self.batch(y), right[1])
            if keep:
                return self._rebuilt(node, {x: self.batch(x)})
            return self._form("matmul", node, self.batch(x), self.batch(y))
        if not self.varies(x) and len(left) == 2 and len(right) <= 2 and not flip_y:
            # As the transpose of `y.T @ x.T` this is one product, and not one for each iteration.
            matrix = self.batch(x)
            matrix = matrix if flip_x else self._form("transpose", x, matrix, (1, 0))
            if len(right) == 1:
                return self._form("matmul", node, self.batch(y), matrix)
            columns, rows = self._permuted(y, y, (1, 0)), left[1 if flip_x else 0]
            product = self._flat_product(node, columns, right[::-1], matrix, rows)
            return self._form("transpose", node, product, (0, 2, 1))
        rank = max(len(left), len(right), 2)
        left = (1, *left) if len(left) == 1 else left
        right = (*right, 1) if len(right) == 1 else right
        operands = []
        for side, sizes, flip in ((x, left, flip_x), (y, right, flip_y)):
            lead = (n,) if self.varies(side) else ()
            padded = (*lead, *(1,) * (rank - len(sizes) if lead else 0), *sizes)
            if not lead and set(sizes[:-2]) == {1}:  # MindSpore's gradient fails on such axes
                padded = sizes[-2:]
            value = self._reshaped(self.batch(side), (*lead, *self.sizes(side)), padded, side)
            if flip:
                last = len(padded) - 1
                value = self._form("transpose", side, value, (*range(last - 1), last, last - 1))
            operands.append(value)
        product = self._form("matmul", node, *operands)
        if left[-2 if flip_x else -1] == 1:  # MindSpore's gradient of such a product may fail
            product = tree.expression("a * b", node, a=operands[0], b=operands[1])
        if len(result) == rank:
            return product
        if None not in result:
            return self._form("reshape", node, product, (n or -1, *result))
        for side, axis in ((x, -2), (y, -1)):
            if len(self.sizes(side)) == 1:
                product = self._form("squeeze", node, product, axis)
        return product


def _nodes(call: Call) -> list[Node]:
    given = call.nodes.values()
    return [one for entry in given for one in (entry if isinstance(entry, list) else [entry])]
