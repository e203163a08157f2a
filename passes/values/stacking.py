"""Keep a list of like tensors as one stacked tensor for as long as its uses allow.

    def f(xs=ones(4, 3)):
        return tf.stack([tf.tanh(x) for x in xs])

becomes

    def f(xs):
        values = []
        for x, in RT.iterations(xs):
            values_item = tf.tanh(x)
            values.append(values_item)
        return RT.stack(values)

A list that comes in is stacked by the call boundary, and one that is returned is split by it, so
the graph never holds a node for each element.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.operators import Call
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Number,
    Seq,
    Tensor,
    data,
    is_number,
    is_stackable,
    is_strong,
    number_kind,
)
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node
from transpile.passes.values import checks

Edit = tuple[Node, Node]


def parameters(job: Job) -> None:
    """Have the boundary stack the list arguments that are only walked, indexed or stacked."""
    lists = (isinstance(kind, Seq) or kind is UNKNOWN for kind in job.arguments.values())
    if not job.has_boundary or not any(lists):
        return
    body, edits = job.function.body, list[Edit]()
    uses = _Uses(job, job.parents())
    rebound = tree.writes(body) | job.live.captured
    for name, kind in list(job.arguments.items()):
        like = (
            isinstance(kind, Seq) and is_stackable(kind) and not getattr(kind.item, "variable", 0)
        )
        unknown = job.target.front_end == "file" and (kind is UNKNOWN or isinstance(kind, Seq))
        if not (like or unknown) or name in rebound:
            continue
        mentions = tree.mentions(body, name)
        found = uses.of(mentions, returnable=False)
        walked = any(uses.is_walked(node) for node in mentions)
        if found is None or not (walked or (like and mentions)):
            continue
        edits += found
        job.interface.stacked.append(name)
        if isinstance(kind, Seq) and isinstance(kind.item, Tensor) and like:
            job.arguments[name] = kind.item.shaped((kind.length, *(kind.item.shape or ())))
            code, strategy = (
                ("C101", "stack") if job.plan.constants == "stack" else ("C102", "parameter")
            )
            job.report(mentions[0], code, strategy, f"`{name}` enters the graph as one tensor")
    if job.interface.stacked:
        _apply(job, edits)


def collections(job: Job) -> None:
    """Drop each `rows` whose result is used only in ways that suit a stacked tensor too."""
    seen: set[Node] = set()
    while not job.restart:
        found = job.statements(gast.Assign)
        pending = [p for p in found if tree.form(p[1].value) == "rows" and p[1] not in seen]
        if not pending:
            break
        _fuse_apart(job, pending, seen)
    for block, node in job.statements(gast.Assign):
        if tree.form(node.value) == "grid" and job.has_boundary:
            mentions = _reached(job, block, node, node.targets[0].id)
            parents = tree.parents(job.function)
            if mentions and all(is_returned(one, parents, job.function) for one in mentions):
                block.remove(node)
                _apply(
                    job, [(one, tree.expression("RT.as_grid(x)", one, x=one)) for one in mentions]
                )


def _fuse_apart(job: Job, pending: list[tuple[Block, Node]], seen: set[Node]) -> None:
    """Fuse, on one analysis, the lists whose uses don't meet. Adds each one tried to `seen`."""
    parents, rewritten, edited = job.parents(), set[Node](), False
    checked = job.interface.checked
    for block, node in pending:
        name = tree.assigned_name(node)
        mentions = _reached(job, block, node, name) if name else None
        if job.restart or not rewritten.isdisjoint([node.value, *(mentions or ())]):
            continue
        seen.add(node)
        uses = _Uses(job, parents, tuple if node.value.args[1:] else list)
        if (edits := _fuse(job, block, node, uses, mentions)) is None:
            continue
        for old, new in edits:
            tree.become(old, new)
            rewritten.update(tree.walk(old))
        edited = True
        if job.interface.checked != checked:  # the first check changes every `return`
            break
    if edited:
        job.changed()


def _fuse(
    job: Job, block: Block, node: Node, uses: _Uses, mentions: list[Node] | None
) -> list[Edit] | None:
    """Drop one `rows` if its uses allow, and return the edits that those then need."""
    name, rows = tree.assigned_name(node), node.value.args[0]
    earlier = block[block.index(node) - 1]
    uses.varies = tree.form(getattr(earlier, "value", None)) == "compress"
    edits = None if mentions is None else uses.of(mentions, returnable=job.has_boundary)
    if edits is None:
        if uses.varies:
            loop = next(one for one in block[block.index(node) :: -1] if job.is_rolled(one))
            job.keep(loop, f"the length of `{name}` depends on a tensor, and later code needs it")
        return None
    if uses.needs_items and (flag := checks.flag_of(job, node)):
        some = 'RT.reduce("any", None, x)' if uses.varies else "RT.size(x, 0) > 0"
        holes = {"holds": flag, "x": earlier.value.args[1] if uses.varies else rows}
        check = tree.statement(f"holds = RT.both(holds, {some})", node, **holes)
        block.insert(block.index(earlier if uses.varies else node), check)
    if tree.identifier(rows) == name:
        block.remove(node)
    else:
        node.value = rows
    return edits


def _reached(job: Job, block: Block, node: Node, name: str) -> list[Node] | None:
    """The reads that this assignment reaches, if no other reaches them too."""
    found: list[Node] = []
    if name in job.live.captured:
        return None
    rest = block[block.index(node) + 1 :]
    live = [*job.live.while_live(rest, name)]
    for later in live:
        found += [one for one in tree.mentions(later, name) if isinstance(one.ctx, gast.Load)]
        if tree.assigned_name(later) == name:
            return found
        inside = () if isinstance(later, tree.LOOPS) else tree.each_statement([later])
        jumps = (one for _, one in inside if isinstance(one, gast.Break | gast.Continue))
        if name in tree.writes(later) or any(name in job.live.before[one] for one in jumps):
            return None
    leaves = len(live) == len(rest) and type(block[-1]) is not gast.Return
    return None if leaves and name in job.live.after[block[-1]] else found


def _apply(job: Job, edits: list[Edit]) -> None:
    for old, new in edits:
        tree.become(old, new)
    job.changed()


class _Uses:
    def __init__(self, job: Job, parents: dict[Node, Node], kind: type = list) -> None:
        self.job, self.flow, self.parents, self.kind = job, job.flow, parents, kind
        self.varies = self.needs_items = False

    def of(self, mentions: list[Node], *, returnable: bool) -> list[Edit] | None:
        """The edits that make these uses suit a stacked tensor, or None if one can't."""
        edits: list[Edit] = []
        for node in mentions:
            found = self._use(node, node, returnable)
            if found is None or any(old is other for old, _ in found for other, _ in edits):
                return None
            edits += found
        return edits

    def is_walked(self, node: Node) -> bool:
        parent = self.parents[node]
        if isinstance(parent, gast.Subscript) and isinstance(parent.slice, gast.Slice):
            return self.is_walked(parent)
        return tree.form(parent) in ("iterations", "take")

    def _use(self, node: Node, rows: Node, returnable: bool) -> list[Edit] | None:
        """Return the edits that make one use of the list `node` work on `rows`, a list or one
        tensor.
        """
        parent, flow = self.parents[node], self.flow
        direct = [] if rows is node else [(node, rows)]
        if isinstance(parent, gast.Assign) and tree.assigned_name(parent) and rows is not node:
            template = "RT.rows(x)" if self.kind is list else "RT.rows(x, tuple)"
            return None if self.varies else [(node, tree.expression(template, node, x=rows))]
        if returnable and self._is_returned(node):
            weak = getattr(getattr(flow.type(node), "item", None), "weak", "")
            form = "as_number" if weak == "number" else f"as_{self.kind.__name__}"
            if weak == "array" or (weak and self.kind is tuple):
                return None
            return [(node, tree.expression(f"RT.{form}(x)", node, x=rows))]
        converter = getattr(flow.type(getattr(parent, "func", None)), "name", "")
        if (
            converter in ("builtins.list", "builtins.tuple")
            and returnable
            and self._is_returned(parent)
        ):
            if not getattr(getattr(flow.type(node), "item", None), "weak", ""):
                form = converter.replace("builtins.", "as_")
                return [(parent, tree.expression(f"RT.{form}(x)", parent, x=rows))]
        call = flow.calls.get(parent)
        if call is not None and call.nodes.get("x") is node and call.family in ("stack", "concat"):
            axis = call.value("axis", 0)
            if type(axis) is not int or call.library == "method":
                return None
            if call.library == "form" and rows is node:
                return []
            self.needs_items = self.varies
            template = f"RT.{call.family}(x, axis)" if axis else f"RT.{call.family}(x)"
            new = tree.expression(template, parent, x=rows, axis=tree.literal(axis))
            item = getattr(flow.type(node), "item", None)
            if getattr(item, "weak", ""):
                dtype = item.dtype if item.weak == "array" else None  # type: ignore[union-attr]
                if dtype is None:
                    return None
                new = tree.expression("RT.cast(x, d)", parent, x=new, d=tree.literal(dtype))
            return [(parent, new)]
        if call is not None and call.nodes.get("x") is node and self._converts(call, node):
            self.needs_items = True
            return [(node, tree.expression("RT.stack(x)", node, x=rows))]
        if self.varies:
            return None
        if tree.form(parent) in ("iterations", "reduce") or (
            tree.form(parent) == "take" and node is parent.args[0]
        ):
            return direct
        if isinstance(parent, gast.Call) and flow.type(parent.func) == Api("builtins.len"):
            return direct
        if isinstance(parent, gast.Subscript) and node is parent.value:
            key = flow.type(parent.slice)
            if isinstance(parent.slice, gast.Slice) and not flow.effects_in(
                parent, (effects.PARTIAL,)
            ):
                return self._use(parent, self._sliced(parent, rows), returnable)
            indexed = (is_number(key) and number_kind(key) is int) or getattr(
                key, "weak", ""
            ) == "number"
            return direct if indexed and key != Number(slice) else None
        if isinstance(parent, gast.BinOp) and isinstance(parent.op, gast.Add):
            other = parent.left if node is parent.right else parent.right
            kind = flow.type(other)
            if is_stackable(flow.type(parent)) and returnable and getattr(kind, "items", None):
                stacks = [tree.expression("RT.stack(x)", node, x=one) for one in (rows, other)]
                joined = tree.pack(stacks[:: 1 if node is parent.left else -1], node)
                return self._use(
                    parent, tree.expression("RT.concat(x)", node, x=joined), returnable
                )
        return None

    def _converts(self, call: Call, node: Node) -> bool:
        """Whether an operator stacks a list itself, and only the graph knows the list's length."""
        kind, dialect = self.flow.type(node), self.job.dialect
        unknown = isinstance(kind, Seq) and kind.length is None and is_strong(kind.item)
        live = self.job.target.front_end == "call" and not self.job.dynamic
        return unknown and live and dialect.converts_arrays and call.family == "reduce"

    def _sliced(self, subscript: Node, rows: Node) -> Node:
        window, length = (
            data(self.flow.type(subscript.slice)),
            getattr(self.flow.type(subscript.value), "length", None),
        )
        if type(window) is slice and length is not None:
            span = range(length)[window]
            bounds = [tree.literal(one) for one in (span.start, span.stop, span.step)]
            return tree.expression("RT.take(x, range(b))", subscript, x=rows, b=bounds)
        if subscript.slice.step is not None:  # MindSpore has no gradient for a backward slice
            template = "RT.take(x, range(len(x))[window])"
            return tree.expression(template, subscript, x=rows, window=subscript.slice)
        return tree.expression("x[window]", subscript, x=rows, window=subscript.slice)

    def _is_returned(self, node: Node) -> bool:
        return is_returned(node, self.parents, self.job.function)


def is_returned(node: Node, parents: dict[Node, Node], function: Node) -> bool:
    """Whether the value goes straight to the caller, perhaps inside a tuple, list or dict."""
    parent = parents[node]
    while isinstance(parent, gast.Tuple | gast.List | gast.Dict) or (
        tree.form(parent) in ("checked", "writing", "as_record") and node is parent.args[1]
    ):
        if node in getattr(parent, "keys", ()):
            return False
        node, parent = parent, parents[parent]
    if not isinstance(parent, gast.Return):
        return False
    while not isinstance(parent, tree.FUNCTIONS):
        parent = parents[parent]
    return parent is function
