"""Make Python numbers and NumPy arrays that live in the graph act as they do in eager code.

    def f(x=ones(3)):
        count = 0
        if tf.reduce_sum(x) > 0:
            count = 2
        return x * count, count

becomes

    def f(x):
        count = 0
        if tf.reduce_sum(x) > 0:
            count = 2
        return x * RT.cast(count, "float32"), RT.as_number(count)

An iteration's index, a count kept under a tensor condition and an array from outside are tensors in
the graph. Each takes the dtype of the tensor that it meets, and a number that is returned is a
Python number again. Any use that would show the difference gives up the rewrite that led to it.
"""

from __future__ import annotations

from collections.abc import Callable

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Known,
    Method,
    Mixed,
    Number,
    Seq,
    Tensor,
    Type,
    element_of,
    is_number,
    is_stackable,
    is_strong,
    is_weak,
    number_kind,
    variety,
    weaken,
)
from transpile.passes.job import Job
from transpile.passes.tree import Node
from transpile.passes.values.stacking import is_returned

_CONVERSIONS = ("builtins.int", "builtins.float", "builtins.bool")
MEETINGS = ("binary", "compare", "where", "clip")
_ORDERINGS = (gast.Lt, gast.LtE, gast.Gt, gast.GtE)
_CARRIERS = (gast.Assign, gast.If, gast.While, gast.For, gast.Expr, gast.Assert)


def run(job: Job) -> None:
    flow = job.flow
    late = flow.effects_in(job.function, (effects.PYTHON,)) if job.jitted else []
    for node in [node for node in flow.effects if late and late[0] in flow.effects[node]][:1]:
        return job.refuse(node, late[0].why)
    weak = [node for node, kind in flow.types.items() if _is_weak(kind)]
    if not weak:
        return None
    fixer = _Fixer(job)
    for node in reversed([n for n in tree.walk(job.function.body) if _is_weak(flow.type(n))]):
        if not isinstance(getattr(node, "ctx", None), gast.Store):
            fixer.fix(node)
    for edit in fixer.edits:
        edit()
    for node in list(tree.walk(job.function.body))[::-1]:
        if tree.form(node) == "like":
            node.args[1] = tree.clone(node.args[1])  # it was shared while edits were pending on it
    return job.changed()


def _is_weak(kind: Type) -> bool:
    if isinstance(kind, Seq):
        return any(map(_is_weak, variety(kind)))
    return is_weak(kind)


def _means_another(call: Node) -> bool:
    """Whether an array's method and MindSpore's differ, on floats or for these arguments."""
    name = call.func.attr
    return name in ("any", "all") or (name == "transpose" and len(call.args) == 2)


def _tells_apart(flow: Flow, node: Node) -> bool:
    """Whether a callee asks of a number what only Python's can answer: its type, or its truth."""
    callee = flow.type(getattr(node, "func", None))
    plain = isinstance(callee, Api) and not effects.framework_of(callee.name)
    asked = node.args if plain else [getattr(node, "test", None)]
    floats = type(node) is gast.BinOp and is_weak(flow.type(node)) and not flow.facts.traces
    return any(is_weak(flow.type(one)) for one in asked) or (
        floats and number_kind(flow.type(node)) is float
    )


class _Fixer:
    def __init__(self, job: Job) -> None:
        self.job, self.flow = job, job.flow
        self.parents = tree.parents(job.function)
        self.edits: list[Callable[..., object]] = []
        self.items = {n for _, loop in job.loops(tree.LOOPS) for n in tree.stores(loop)}

    def wrap(self, node: Node, template: str, **holes: object) -> None:
        self.edits.append(lambda: tree.wrap(node, template, **holes))

    def around(self, call: Node, operand: Node, template: str, **holes: object) -> None:
        """Replace a call by a template around one of its operands."""
        self.edits.append(lambda: tree.become(call, operand))
        self.wrap(call, template, **holes)

    def fix(self, node: Node) -> None:
        kind, parent = self.flow.type(node), self.parents[node]
        if isinstance(node, gast.Call) and isinstance(kind, Tensor):
            self._conversion(node, kind)
        if isinstance(parent, gast.keyword):
            parent = self.parents[parent]
        if not self._allowed(node, kind, parent):
            what = "a NumPy array" if getattr(kind, "weak", "") == "array" else "a Python number"
            shown = (
                parent
                if isinstance(parent, gast.expr) and not isinstance(parent, gast.Slice)
                else node
            )
            self.job.refuse(
                node, f"{tree.quote(shown)} needs {what} that a graph holds as a tensor"
            )

    def _conversion(self, node: Node, kind: Tensor) -> None:
        callee = self.flow.type(node.func)
        if isinstance(callee, Api) and callee.name in _CONVERSIONS:
            value = node.args[0]
        elif isinstance(callee, Method) and callee.name == "item":
            value = node.func.value
        else:
            return
        if kind.dtype == "bool":
            self.around(node, value, "RT.truth(_)")
        else:
            self.around(node, value, "RT.item(_, dtype)", dtype=tree.literal(kind.dtype))

    def _allowed(self, node: Node, kind: Type, parent: Node) -> bool:
        job, flow = self.job, self.flow
        if is_returned(node, self.parents, job.function):
            if isinstance(node, gast.Tuple | gast.List):
                return True
            if getattr(kind, "weak", "") != "number" or not job.returns_numbers:
                return False
            self.wrap(node, "RT.as_number(_)")
            return True
        if tree.form(parent) in ("as_list", "as_tuple"):
            return False
        if tree.form(parent):
            return tree.form(parent) != "reduce" or getattr(kind, "weak", "") != "array"
        if isinstance(parent, gast.Assign) and isinstance(parent.targets[0], gast.Subscript):
            target = parent.targets[0].value
            return isinstance(flow.type(target), Seq) or self._meet(node, kind, [target])
        if isinstance(parent, _CARRIERS):
            return True
        if isinstance(parent, gast.Tuple | gast.List):
            outer = self.parents[parent]
            indexes = isinstance(outer, gast.Subscript) and outer.slice is parent
            return indexes or _is_weak(flow.type(parent))  # which is checked in its turn
        if isinstance(parent, gast.Slice):
            return self._bound(node, kind, parent)
        if isinstance(parent, gast.Subscript):
            if node is not parent.value:
                return self._index(node, kind, parent)
            # NumPy takes a list for a set of rows, and TensorFlow for one index on each axis.
            listed = any(isinstance(flow.type(one), Seq) for one in tree.index_parts(parent))
            return not (listed and isinstance(kind, Tensor) and not job.dialect.indexes_by_list)
        if isinstance(parent, gast.Call):
            return self._argument(node, kind, parent) or self._passes_size(node, parent)
        if not isinstance(kind, Tensor):
            return (
                isinstance(parent, gast.Attribute)
                and parent.attr == "append"
                or (isinstance(parent, gast.BinOp) and isinstance(flow.type(parent), Seq))
            )
        if isinstance(parent, gast.UnaryOp):
            return isinstance(parent.op, gast.USub | gast.UAdd) and kind.dtype != "bool"
        if isinstance(parent, gast.Attribute):
            call = self.parents[parent]
            alike = call in flow.calls and is_weak(flow.type(call)) and not _means_another(call)
            return parent.attr in ("shape", "ndim", "T") or (
                kind.weak == "array" and kind.floating and alike
            )
        if isinstance(parent, gast.BinOp | gast.AugAssign) or len(getattr(parent, "ops", ())) == 1:
            return self._arithmetic(node, kind, parent)
        return False

    def _index(self, node: Node, kind: Type, subscript: Node) -> bool:
        owner = self.flow.type(subscript.value)
        if isinstance(node, gast.Tuple):
            return isinstance(owner, Tensor) or owner is UNKNOWN
        if not isinstance(kind, Tensor) or "int" not in (kind.dtype or ""):
            return False
        if isinstance(owner, Seq) and isinstance(subscript.ctx, gast.Load):
            if is_number(owner.item):
                self.wrap(subscript.value, "RT.numbers(_)")
                return True
            self.wrap(subscript.value, "RT.stack(_)")
            return is_stackable(owner)
        if owner is UNKNOWN and isinstance(subscript.ctx, gast.Load):
            return (
                tree.identifier(subscript.value) in self.items
                or tree.method_call(self.parents.get(self.parents[subscript]))[1] == "assign"
            )
        return isinstance(owner, Tensor)

    def _bound(self, node: Node, kind: Type, window: Node) -> bool:
        """Whether a number can be an end of a slice, whose length is then dynamic."""
        subscript = self.parents[window]
        subscript = self.parents[subscript] if type(subscript) is gast.Tuple else subscript
        if self.job.target.front_end == "file" or type(subscript.ctx) is not gast.Load:
            return False
        owner = self.flow.type(subscript.value)
        if not is_strong(owner) or number_kind(kind) is not int or window.step is not None:
            return False
        self.job.survey.varying_sizes = True
        self.wrap(node, "RT.as_size(_)")
        return True

    def _passes_size(self, node: Node, call: Node) -> bool:
        """Hand a number, or those in a display, to code that takes Python's, if it can't tell."""
        job, flow = self.job, self.flow
        numbers = [one for one in getattr(node, "elts", [node]) if _is_weak(flow.type(one))]
        allowed = (int, float) if job.facts.traces else (int,)
        for kind in map(flow.type, numbers):
            if number_kind(kind) not in allowed or kind != weaken(Number(number_kind(kind))):
                return False
        callee = flow.type(call.func)
        if job.target.front_end == "file" or node is call.func:
            return False
        if isinstance(callee, Api) and not effects.framework_of(callee.name):
            return False
        if call not in flow.entered and not isinstance(callee, Api) and call not in flow.calls:
            return False
        for inner in (one for first in flow.entered.get(call, ()) for one in first.with_callees()):
            if any(_tells_apart(inner, one) for one in tree.walk(inner.function.body)):
                return False
        job.survey.varying_sizes = True
        for one in numbers:
            self.wrap(one, "RT.as_size(_)")
        return True

    def _arithmetic(self, node: Node, kind: Tensor, parent: Node) -> bool:
        flow = self.flow
        (other,) = (side for side in tree.children(parent) if side is not node)
        beside = flow.type(other)
        if isinstance(parent, gast.Compare) and not isinstance(
            flow.type(parent), Tensor | type(UNKNOWN)
        ):
            return isinstance(parent.ops[0], gast.Is | gast.IsNot) and beside == Known(None)
        if beside is UNKNOWN and kind.dtype == "int64" and self._is_limit(parent, other):
            for side in (node, other):  # float64 holds the count, and whatever kind the limit is
                self.wrap(side, 'RT.number(_, "float64")')
            return True
        if not (is_number(beside) or is_weak(beside)):
            return self._meet(node, kind, [other])
        if "array" in (kind.weak, getattr(beside, "weak", "")):
            result = flow.type(parent)
            return kind.floating and isinstance(result, Tensor) and result.dtype == kind.dtype
        op = getattr(parent, "op", None)
        kinds = {number_kind(kind), number_kind(beside)}
        if None in kinds or isinstance(parent, gast.AugAssign):
            return False
        wanted = "float64" if float in kinds or isinstance(op, gast.Div) else "int64"
        if isinstance(parent, gast.BinOp):
            wanted = getattr(flow.type(parent), "dtype", None) or ""
            if wanted == "int64" and isinstance(op, gast.Pow | gast.LShift):
                return False  # Python's integers don't overflow
        if not wanted:
            return False
        if kind.dtype != wanted:
            self.wrap(node, "RT.number(_, dtype)", dtype=tree.literal(wanted))
        if is_number(beside) and (wanted == "float64" or number_kind(beside) is bool):
            self.wrap(other, "RT.number(_, dtype)", dtype=tree.literal(wanted))
        return True

    def _is_limit(self, comparison: Node, other: Node) -> bool:
        """Whether it is the `n` of a condition `count < n`, of which a file says nothing."""
        user = self.parents[comparison]
        decides = tree.form(user) == "truth" or getattr(user, "test", None) is comparison
        ordered = isinstance(getattr(comparison, "ops", [None])[0], _ORDERINGS)
        steady = tree.is_path(other) and not tree.reads(other) & self.items
        return self.job.target.front_end == "file" and decides and ordered and steady

    def _meet(self, node: Node, kind: Type, others: list[Node]) -> bool:
        """Give the value the dtype of the first of `others` that is a tensor."""
        if not isinstance(kind, Tensor):
            return False
        for other in others:
            beside = self.flow.type(other)
            vouched = beside is UNKNOWN and bool(tree.reads(other) & self.items)
            if not (is_strong(beside) or vouched) or isinstance(beside, Mixed):
                continue
            dtype = getattr(beside, "dtype", None)
            if kind.weak == "array" and not self.job.dialect.converts_arrays:
                dtype = kind.dtype  # MindSpore converts an array as it is, and then promotes
            elif dtype is not None and (dtype == "bool" or kind.floating and "float" not in dtype):
                dtype = None
            if (dtype, kind.dtype, kind.weak) == ("float64", "float64", "number"):
                if self.job.dialect.rounds_floats:  # whose eager code rounds a Python float so
                    self.wrap(node, 'RT.cast(_, "float32")')
            if dtype is not None:
                self.wrap(node, "RT.cast(_, dtype)", dtype=tree.literal(dtype))
            elif self.flow.effects_in(other, effects.IMPURE):
                return False
            else:
                self.edits.append(lambda other=other: self._like(node, other))
            return True
        return False

    def _like(self, node: Node, other: Node) -> None:
        # An earlier edit may have moved the operand into a statement of its own.
        parents, statement = tree.parents(self.job.function), node
        holders = {one: block for block, one in tree.each_statement(self.job.function.body)}
        while statement not in holders:
            statement = parents[statement]
        simple = isinstance(statement, gast.Assign) and not tree.contains(
            statement, (gast.IfExp, gast.BoolOp)
        )
        if simple and not tree.is_path(other) and not tree.contains(statement, tree.COMPREHENSIONS):
            holder, block = self.job.fresh("operand"), holders[statement]
            block.insert(block.index(statement), tree.assign(holder, tree.detach(other), other))
            tree.become(other, tree.name(holder, other))
        tree.wrap(node, "RT.like(_)")
        node.args.append(other)

    def _argument(self, node: Node, kind: Type, call: Node) -> bool:
        flow = self.flow
        callee, known = flow.type(call.func), flow.calls.get(call)
        if isinstance(callee, Api) and callee.name in (
            *_CONVERSIONS,
            "builtins.abs",
            "builtins.len",
        ):
            return True
        if isinstance(callee, Api) and callee.name in (
            "builtins.zip",
            "builtins.enumerate",
            "builtins.list",
            "builtins.reversed",
        ):
            return True
        if isinstance(callee, Method) and callee.name == "append":
            return True
        if isinstance(callee, Method) and callee.name in ("read", "write") and node is call.args[0]:
            self.wrap(node, 'RT.cast(_, "int32")')
            return True
        if known is not None and known.family == "constant":
            dtype = getattr(flow.type(call), "dtype", None)
            template = "RT.cast(_, d)" if isinstance(kind, Tensor) else "RT.cast(RT.stack(_), d)"
            self.around(call, node, template, d=tree.literal(dtype))
            return dtype is not None and (isinstance(kind, Tensor) or is_stackable(kind))
        if not isinstance(kind, Tensor):
            return known is not None and getattr(element_of(kind), "weak", "") == "array"
        if known is not None and known.family in MEETINGS:
            if known.nodes.get("condition") is node:
                return True
            others = [n for p, n in known.nodes.items() if n is not node and p != "condition"]
            return self._meet(node, kind, others)
        if kind.weak == "array":
            return bool(
                self.job.dialect.converts_arrays
                and isinstance(callee, Api)
                and effects.framework_of(callee.name)
            )
        if known is None:
            return False
        return (known.family, known.nodes.get("x") is node) in (
            ("cast", True),
            ("gather", False),
            ("one_hot", True),
        )
