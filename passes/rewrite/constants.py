"""Take constant tensors out of the graph's code.

    def f(x):                                 def f(x, scales):
        return [x * s for s in scales]   →        return [x * s for s in scales]

A tensor or list of tensors from a global, a closure cell or an attribute becomes an input, which
the call boundary fetches on every call. So it can't go stale, and a list can be stacked outside the
graph. A constant that the function builds from Python data is built once, outside it.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Known,
    Mapping,
    Operator,
    Seq,
    Tensor,
    Type,
    data,
    is_python,
    variety,
)
from transpile.passes.job import Captured, Job
from transpile.passes.rewrite.tables import Table
from transpile.passes.tree import Node


def _holds_tensors(kind: Type) -> bool:
    if isinstance(kind, Seq | Mapping):
        inner = variety(kind)
        return any(map(_holds_tensors, inner)) and all(
            _holds_tensors(k) or is_python(k) for k in inner
        )
    return isinstance(kind, Tensor) and not kind.variable


def capture(job: Job) -> None:
    if job.target.door != "call":
        return
    flow, found = job.flow, dict[tuple[str, ...], str]()
    foreign = (
        kind
        for node, kind in flow.types.items()
        if type(node) is gast.Attribute or (type(node) is gast.Name and node.id not in flow.locals)
    )
    if not any(map(_holds_tensors, foreign)):
        return
    outer = set(tree.free_names(job.function.body))
    rebound = set(tree.stores(job.function.body))

    def change(node: Node) -> Node | None:
        if not tree.is_path(node) or not _holds_tensors(flow.type(node)):
            return None
        root, path = node, list[str]()
        while isinstance(root, gast.Attribute):
            if not isinstance(flow.type(root.value), Known | Operator):
                return None
            root, path = root.value, [root.attr, *path]
        if root not in outer or root.id in rebound or (root.id in job.arguments and not path):
            return None
        key = (root.id, *path)
        if key not in found:
            found[key] = job.fresh(path[-1].strip("_")) if path else root.id
            job.captured.append(Captured(found[key], root.id, tuple(path)))
            job.arguments[found[key]] = flow.type(node)
            job.function.args.args.append(gast.Name(found[key], gast.Param(), None, None))
        return tree.name(found[key], node)

    tree.replace(job.function.body, change)
    if found:
        job.changed()


def _is_constant(job: Job, node: Node, private: frozenset[str] = frozenset()) -> bool:
    """Whether the expression builds tensors from Python data alone."""
    flow = job.flow
    if isinstance(node, gast.List | gast.Tuple):
        return bool(node.elts) and all(_is_constant(job, one, private) for one in node.elts)
    if isinstance(node, gast.ListComp):
        inputs = [one for clause in node.generators for one in (clause.iter, *clause.ifs)]
        names = private | {
            name for clause in node.generators for name in tree.stores(clause.target)
        }
        return all(_is_data(job, one, names) for one in inputs) and _is_constant(
            job, node.elt, names
        )
    if not isinstance(node, gast.Call) or flow.effects_in(node, effects.IMPURE):
        return False
    call = flow.calls.get(node)
    if call is None or call.family != "constant" or not isinstance(flow.type(node.func), Api):
        return False
    return all(_is_data(job, one, private) for one in call.nodes.values() if one is not None)


def _is_data(job: Job, node: Node, private: frozenset[str]) -> bool:
    if node is None or not is_python(job.flow.type(node)):
        return False
    inputs = (one for one in tree.free_names(node) if one.id not in private)
    kinds = (job.flow.type(one) for one in inputs)
    return all(isinstance(kind, Api) or data(kind) is not UNKNOWN for kind in kinds)


def hoist(job: Job) -> None:
    if not any(call.family == "constant" for call in job.flow.calls.values()):
        return
    flow, parents = job.flow, tree.parents(job.function)
    changing = set(tree.mutated(job.function.body))
    returned = tree.reads([n for n in tree.walk(job.function) if isinstance(n, gast.Return)])
    outer = set(tree.walk(job.function.body, into_functions=False))

    def change(node: Node) -> Node | None:
        if node not in outer or node not in flow.types or not _is_constant(job, node):
            return None
        parent, kind = parents[node], flow.type(node)
        name = tree.assigned_name(parent) or ""
        many = isinstance(kind, Seq)
        if job.is_kept(tree.name("", node)) or name in changing or isinstance(parent, gast.Return):
            return node
        if not many and name in returned and tree.stores(job.function.body).count(name) == 1:
            if any(
                isinstance(parents[one], gast.Return | gast.Tuple)
                for one in tree.mentions(job.function.body, name)
            ):
                return node
        table = Table(job, (), node)
        value = table.adopt(node)
        inputs = {name: tree.literal(found, node) for name, _, found in table.inputs.values()}
        if any(type(found) in (range, slice) for _, _, found in table.inputs.values()):
            return node
        value = tree.replace(value, lambda one: tree.clone(inputs.get(tree.identifier(one) or "")))
        made = job.fresh(f"{name or job.function.name.strip('_')}_constant")
        job.report(tree.name("", node), "C103", "hoist", "it is built once, outside the function")
        if many and job.target.door == "call":
            job.prelude.append(tree.assign(made, value, node))
            job.captured.append(Captured(made, made, ()))
            job.arguments[made] = kind
            job.function.args.args.append(gast.Name(made, gast.Param(), None, None))
            return tree.name(made, node)
        job.prelude += tree.statements("@RT.constant\ndef f():\n return v", node, f=made, v=value)
        job.declared[made] = Operator("form.constant", (("value", kind),))
        return tree.expression("f()", node, f=made)

    before = len(job.prelude)
    tree.replace(job.function.body, change)
    if len(job.prelude) > before:
        job.changed()


def forward_aliases(job: Job) -> None:
    """`xs = captured` followed by reads of `xs` reads `captured`, so that it can be stacked."""
    if not any(isinstance(kind, Seq) for kind in job.arguments.values()):
        return
    body, stores = job.function.body, tree.stores(job.function.body)
    changing = set(tree.mutated(body))
    for block, node in job.statements(gast.Assign):
        name, source = tree.assigned_name(node), tree.identifier(node.value)
        if name and source in job.arguments and isinstance(job.arguments[source], Seq):
            once = stores.count(name) == 1 and name not in job.arguments and source not in stores
            if once and block is body and not {name, source} & changing:
                block.remove(node)
                tree.rename(body, {name: source})
                job.changed()
