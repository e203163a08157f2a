"""Use the facts to simplify: drop the arms that can't run, and spell updates one way.

    def f(h=ones(3), training=False):
        if training:
            h = ops.dropout(h)
        h += 1
        return h

becomes

    def f(h, training):
        h = h + 1
        return h
"""

from __future__ import annotations

import math

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Known,
    Mixed,
    Seq,
    Tensor,
    data,
    is_number,
    is_strong,
    number_kind,
    sizes_of,
)
from transpile.passes.dialects import is_listed
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node

_FOLDED = frozenset((gast.IfExp, gast.BoolOp, gast.JoinedStr, gast.Compare, gast.Call))


def once(job: Job) -> bool:
    """Simplify what the facts allow. Returns whether anything changed."""
    changed = False
    for block, node in job.statements(gast.stmt, inner_first=True):
        for child in tree.children(node):
            if isinstance(child, gast.expr):
                changed |= _expressions(job, child)
        replacement = _statement(job, node)
        if replacement is not None:
            tree.splice(
                block, node, replacement or tree.statements("pass", node)[: len(block) == 1]
            )
            changed = True
    for block, node in list(tree.each_statement(job.function.body)):
        if isinstance(node, gast.Return | gast.Raise) and node in block[:-1]:
            del block[block.index(node) + 1 :]
    return changed


def _decided(job: Job, test: Node) -> bool | None:
    """The truth of a test that may be dropped."""
    if job.flow.effects_in(test, ("python", "random", "state")) or tree.stores(test):
        return None
    return job.flow.known_truth(job.flow.type(test))


def _statement(job: Job, node: Node) -> Block | None:
    flow = job.flow
    if isinstance(node, gast.If):
        decided = _decided(job, node.test)
        if decided is not None:
            job.report(node, "B200", "kept", "its condition is known before the graph is built")
            return node.body if decided else node.orelse
        raises = [type(one) for one in node.body] == [gast.Raise]
        if raises and isinstance(flow.type(node.test), Tensor) and job.target.replays:
            return [tree.statement("assert not test", node, test=node.test), *node.orelse]
    elif isinstance(node, gast.For) and flow.trip_count(node) == 0:
        if not flow.effects_in(node.iter, ("python", "random", "state")):
            job.report(node, "L200", "kept", "it has no iterations")
            return node.orelse
    elif isinstance(node, gast.Assert) and _decided(job, node.test):
        return []
    elif isinstance(node, gast.AugAssign):
        kind = flow.type(node.target)
        # MindSpore's graphs update a tensor in place, where its eager mode makes a new one.
        unsure = (
            kind is UNKNOWN
            and job.dialect.updates_in_place
            and not isinstance(flow.type(node.value), Seq)
        )
        in_place = getattr(kind, "weak", "") == "array"
        in_place |= getattr(kind, "variable", False) and not job.dialect.updates_in_place
        in_place |= job.target.device == "ascend" and isinstance(kind, Tensor)
        if (isinstance(kind, Tensor | Mixed) or is_number(kind) or unsure) and not in_place:
            if not flow.effects_in(node.target, ("random", "state")):
                old = tree.with_context(tree.clone(node.target), gast.Load)
                value = tree.locate(gast.BinOp(old, node.op, node.value), node)
                return [tree.assign(node.target, value, node)]
    elif isinstance(node, gast.Assign) and isinstance(node.targets[0], gast.Subscript):
        outer, inner = node.targets[0], node.targets[0].value
        if isinstance(inner, gast.Subscript) and is_strong(flow.type(inner.value)):
            kinds = [flow.type(part) for part in tree.index_parts(inner)]
            if all(is_number(kind) and number_kind(kind) is int for kind in kinds):
                outer.slice = tree.pack(tree.index_parts(inner) + tree.index_parts(outer), node)
                outer.value = inner.value
                return [node]
    return None


def _expressions(job: Job, root: Node) -> bool:
    flow, changed = job.flow, False
    for node in list(tree.walk(root))[::-1]:
        if type(node) not in _FOLDED or node not in flow.types:
            continue
        other = None
        if isinstance(node, gast.IfExp) and (decided := _decided(job, node.test)) is not None:
            job.report(node, "B200", "kept", "its condition is known before the graph is built")
            other = node.body if decided else node.orelse
        elif (
            isinstance(node, gast.BoolOp) and (decided := _decided(job, node.values[0])) is not None
        ):
            rest = node.values[1:]
            other = rest[0] if len(rest) == 1 else tree.locate(gast.BoolOp(node.op, rest), node)
            other = node.values[0] if decided is isinstance(node.op, gast.Or) else other
        elif isinstance(node, gast.JoinedStr) and isinstance(flow.type(node), Known):
            if not any(node is getattr(one, "format_spec", None) for one in tree.walk(root)):
                other = tree.literal(flow.type(node).value, node)  # type: ignore[attr-defined]
        elif isinstance(node, gast.Compare) and len(node.ops) > 1 and flow.tests_tensor(node):
            other = _unchained(job, node)
        elif (sized := _known_sizes(job, node)) is not None:
            other, job.choices.settled_sizes = sized, True
        elif _is_test_of_flag(job, node):
            same = flow.type(node.comparators[0]) == Known(type(node.ops[0]) is gast.Is)
            other = tree.expression("x" if same else "not x", node, x=node.left)
        elif _is_flat_search(job, node):
            template = f"x.reshape(-1).{flow.calls[node].name}(0)"
            other = tree.expression(template, node, x=flow.calls[node].nodes["x"])
        elif _is_matrix_swap(job, node):
            other = tree.clone(node)
            other.func.attr = "swapaxes"
        elif _is_positional_extreme(job, node):
            names = ("dim", "keepdim")
            node.keywords[:0] = [gast.keyword(*pair) for pair in zip(names, node.args)]
            node.args, changed = [], True
        elif isinstance(node, gast.Call) and flow.type(node.func) == Api("builtins.dict"):
            if not node.args and all(keyword.arg for keyword in node.keywords):
                keys = [tree.literal(keyword.arg, node) for keyword in node.keywords]
                other = tree.locate(
                    gast.Dict(keys, [keyword.value for keyword in node.keywords]), node
                )
        elif isinstance(node, gast.Call) and tree.identifier(node.func) in ("list", "tuple"):
            same = (
                isinstance(flow.type(node), Seq) and len(node.args) == 1 and node.func.id == "list"
            )
            if same and isinstance(node.args[0], gast.GeneratorExp | gast.ListComp):
                other = tree.locate(
                    gast.ListComp(node.args[0].elt, node.args[0].generators), node.args[0]
                )
        if other is not None:
            tree.become(node, other)
            flow.types.pop(node)
            flow.effects[node] = flow.effects.get(other, [])
            changed = True
    return changed


def _known_sizes(job: Job, node: Node) -> Node | None:
    """Return a condition such as `tf.size(x) > 4` with the number in it, if the shape is fixed.

    The arm that isn't taken may not build for this shape.
    """
    if type(node) is not gast.Compare or job.target.front_end == "file":
        return None
    sides = [_size(job, one) for one in (node.left, *node.comparators)]
    if None in sides or not is_strong(job.flow.type(node)):
        return None
    operators = node.ops
    if getattr(job.parents().get(node), "test", None) is not node:
        return None
    left, *rest = (tree.literal(one, node) for one in sides)
    return tree.locate(gast.Compare(left, operators, rest), node)


def _size(job: Job, node: Node) -> int | None:
    flow = job.flow
    if type(number := data(flow.type(node))) is int:
        return number
    axis = data(flow.type(node.slice)) if type(node) is gast.Subscript else None
    call = node if axis is None else node.value
    callee = flow.type(getattr(call, "func", None))
    if not (isinstance(callee, Api) and is_listed("tensor_sizes", callee.name)) or not call.args:
        return None
    sizes, name = sizes_of(flow.type(call.args[0])), callee.name.rpartition(".")[2]
    if sizes is None or not tree.is_path(call.args[0]):
        return None
    if axis is None:
        return {"size": math.prod(sizes), "rank": len(sizes)}.get(name)
    inside = name == "shape" and type(axis) is int and -len(sizes) <= axis < len(sizes)
    return sizes[axis] if inside else None


def _is_test_of_flag(job: Job, node: Node) -> bool:
    """Whether this is `flag is True`, which would never hold once a graph keeps the flag as a
    tensor.
    """
    if type(node) is not gast.Compare or not isinstance(node.ops[0], gast.Is | gast.IsNot):
        return False
    flag, other = job.flow.type(node.left), [*map(job.flow.type, node.comparators)]
    in_python = is_number(flag) or getattr(flag, "weak", "") == "number"
    return in_python and number_kind(flag) is bool and other in ([Known(True)], [Known(False)])


def _is_flat_search(job: Job, node: Node) -> bool:
    """Whether this is `x.argmax()`, which searches all of `x` in eager MindSpore and one axis in a
    graph.
    """
    call = job.flow.calls.get(node)
    if not job.dialect.misreads or call is None or call.family != "arg":
        return False
    return call.library == "method" and "axis" not in call.types


def _is_matrix_swap(job: Job, node: Node) -> bool:
    """Whether this is `x.transpose(0, 1)`, which swaps axes in eager MindSpore and permutes in a
    graph.
    """
    if not job.dialect.misreads or tree.method_call(node)[1] != "transpose" or node.keywords:
        return False
    x, axes = job.flow.type(node.func.value), [job.flow.type(one) for one in node.args]
    matrix = isinstance(x, Tensor) and not x.weak and (x.shape is None or len(x.shape) == 2)
    return matrix and len(axes) == 2 and all(map(is_number, axes))


def _is_positional_extreme(job: Job, node: Node) -> bool:
    """Whether this is `x.max(0)`, which gives the positions too in eager MindSpore, and not in a
    graph.
    """
    call = job.flow.calls.get(node)
    if not job.dialect.misreads or call is None or call.library != "method":
        return False
    by_name = not call.keywords - {"keepdim"} and 0 < len(node.args) <= 2
    return call.name in ("max", "min") and by_name and is_number(job.flow.type(node.args[0]))


def _unchained(job: Job, node: Node) -> Node:
    sides, tests = [node.left, *node.comparators], []
    for position, op in enumerate(node.ops):
        left, right = sides[position], sides[position + 1]
        if position + 1 < len(node.ops) and job.flow.effects_in(right, ("random", "state")):
            holder = job.fresh("middle")
            sides[position + 1] = tree.name(holder, node)
            right = tree.expression("(x := value)", node, x=holder, value=right)
        tests.append(tree.locate(gast.Compare(tree.clone(left), [op], [tree.clone(right)]), node))
    return tree.locate(gast.BoolOp(gast.And(), tests), node)
