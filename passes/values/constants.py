"""Take constant tensors out of the graph's code.

    scales = [ones(3), ones(3)]

    def f(x=ones(3)):
        return x * scales[0] + tf.constant([1.0, 2.0, 3.0])

becomes

    @RT.constant
    def f_constant():
        return tf.constant([1.0, 2.0, 3.0])
    def f(x, scales):
        return x * scales[0] + f_constant()

A tensor or list of tensors from a global, a closure cell or an attribute becomes an input, which
the call boundary fetches on every call. So it can't go stale, and a list can be stacked outside the
graph. A constant that the function builds from Python data is built once, outside it.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import arrays, effects
from transpile.passes.analyse.flow import Flow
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
    is_weak,
    sizes_of,
    variety,
)
from transpile.passes.job import Job
from transpile.passes.results import Captured
from transpile.passes.tree import Node
from transpile.passes.values.tables import Table


def _holds_tensors(kind: Type) -> bool:
    if isinstance(kind, Seq | Mapping):
        inner = variety(kind)
        return any(map(_holds_tensors, inner)) and all(
            _holds_tensors(k) or is_python(k) for k in inner
        )
    return isinstance(kind, Tensor) and not kind.variable


def _part_of_array(job: Job, node: Node) -> int | slice | str | None:
    """The key of `data[3]` or `store["gain"]`, so that a call needn't copy a large array."""
    if type(node) is not gast.Subscript or type(node.ctx) is not gast.Load:
        return None
    whole, key = job.flow.type(node.value), data(job.flow.type(node.slice))
    if isinstance(whole, Seq | Mapping):
        return key if type(key) in (int, str) and arrays.shapes_in(whole) else None
    large = arrays.is_large(whole) and is_weak(whole) and type(key) in (int, slice)
    return key if large and sizes_of(job.flow.type(node)) and job.target.prologue else None


def outer_tensors(flow: Flow) -> bool:
    """Whether a function reads a tensor that is no weight, from a global or an attribute."""
    return any(
        _holds_tensors(kind)
        for node, kind in flow.types.items()
        if type(node) is gast.Attribute or (type(node) is gast.Name and node.id not in flow.locals)
    )


def capture(job: Job) -> None:
    if job.target.front_end != "call":
        return
    flow, found = job.flow, dict[tuple[str, ...], str]()
    if not outer_tensors(flow):
        return
    outer = set(tree.free_names(job.function.body))
    rebound = set(tree.stores(job.function.body))

    def change(node: Node) -> Node | None:
        sized: Node = arrays.measured(node)
        if arrays.is_large(flow.type(sized)):
            if tree.is_path(sized if _part_of_array(job, sized) is None else sized.value):
                return node
        part = _part_of_array(job, node)
        root, path = node if part is None else node.value, list[str]()
        if not tree.is_path(root) or not _holds_tensors(flow.type(node)):
            return None
        while isinstance(root, gast.Attribute):
            if not isinstance(flow.type(root.value), Known | Operator):
                return None
            root, path = root.value, [root.attr, *path]
        if root not in outer or root.id in rebound or (root.id in job.arguments and not path):
            return None
        key = (root.id, *path, repr(part))
        if key not in found:
            stem = [root.id, *path][-1].strip("_")
            found[key] = job.fresh(stem) if path or part is not None else root.id
            job.interface.captured.append(Captured(found[key], root.id, tuple(path), part))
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
        if many and job.target.front_end == "call":
            job.preamble.prelude.append(tree.assign(made, value, node))
            job.interface.captured.append(Captured(made, made, ()))
            job.arguments[made] = kind
            job.function.args.args.append(gast.Name(made, gast.Param(), None, None))
            return tree.name(made, node)
        job.preamble.prelude += tree.statements(
            "@RT.constant\ndef f():\n return v", node, f=made, v=value
        )
        job.declared[made] = Operator("form.constant", (("value", kind),))
        return tree.expression("f()", node, f=made)

    before = len(job.preamble.prelude)
    tree.replace(job.function.body, change)
    if len(job.preamble.prelude) > before:
        job.changed()


def forward_aliases(job: Job) -> None:
    """Replace reads of `xs`, after `xs = captured`, by reads of `captured`, so that it can be
    stacked.
    """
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
