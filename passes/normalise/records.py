"""Hold named tuples and dataclasses as plain tuples in a MindSpore graph.

    Output = typing.NamedTuple("Output", [("loss", ms.Tensor), ("logits", ms.Tensor)])

    def f(z=ones(3)):
        out = Output(z.sum(), logits=z)
        return out, out.loss

becomes

    def f(z):
        out = z.sum(), z
        return RT.as_record("Output", out), out[0]

MindSpore builds such objects in Python while the graph runs, and their gradient is then zero.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import (
    UNKNOWN,
    Known,
    Mapping,
    Record,
    Seq,
    Type,
    data,
    mapping,
    sequence,
    variety,
)
from transpile.passes.job import Job
from transpile.passes.sites import Obstacle, Refusal
from transpile.passes.tree import Node
from transpile.passes.values.stacking import is_returned

_FIX = "use a plain tuple here"


def _as_tuples(kind: Type) -> Type:
    if isinstance(kind, Record):
        return sequence(tuple, (_as_tuples(value) for _, value in kind.fields))
    if isinstance(kind, Seq) and kind.items is not None and _holds_record(kind):
        return sequence(kind.kind, map(_as_tuples, kind.items))
    if isinstance(kind, Mapping) and kind.items is not None and _holds_record(kind):
        return mapping((key, _as_tuples(value)) for key, value in kind.items)
    return kind


def _holds_record(kind: Type) -> bool:
    if isinstance(kind, Seq | Mapping):
        return any(map(_holds_record, variety(kind)))
    return isinstance(kind, Record)


def run(job: Job) -> None:
    flow = job.flow
    if not job.dialect.fragile_gradients:
        return
    for effect in flow.effects_in(job.function, (effects.RECORD,)):
        if (
            effect.subject not in flow.types
            or not job.has_boundary
            or job.target.front_end == "file"
        ):
            raise Refusal("F304", effect.line, effect.why, _FIX, Obstacle.REWRITE)
    if not any(map(_holds_record, [*flow.types.values(), *job.arguments.values()])):
        return
    parents = tree.parents(job.function)
    for node in list(tree.walk(job.function.body))[::-1]:
        kind = flow.type(node)
        if isinstance(node, gast.Attribute) and isinstance(owner := flow.type(node.value), Record):
            names = [name for name, _ in owner.fields]
            if node.attr not in names:
                raise _unsupported(node)
            position = tree.literal(names.index(node.attr))
            tree.become(node, tree.expression("x[k]", node, x=node.value, k=position))
        elif isinstance(kind, Record) and isinstance(node, gast.Call):
            tree.become(node, _construction(job, node, kind))
        if _holds_record(kind) and not isinstance(getattr(node, "ctx", None), gast.Store):
            _check_use(job, node, kind, parents)
    job.arguments.update({name: _as_tuples(kind) for name, kind in job.arguments.items()})
    job.changed()


def _unsupported(node: Node) -> Refusal:
    cause = (
        f"{tree.quote(node)} needs a named tuple or dataclass, which MindSpore's graphs can't hold"
    )
    return Refusal("F304", node.lineno, cause, _FIX, Obstacle.REWRITE)


def _construction(job: Job, call: Node, kind: Record) -> Node:
    if job.flow.type(call.func) != Known(kind.cls) or tree.contains(call, gast.Starred):
        raise _unsupported(call)
    given = dict(zip((name for name, _ in kind.fields), call.args))
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    if None in given or any(name not in given and data(v) is UNKNOWN for name, v in kind.fields):
        raise _unsupported(call)
    return tree.pack(
        [given.get(name) or tree.literal(data(v), call) for name, v in kind.fields], call
    )


def _check_use(job: Job, node: Node, kind: Type, parents: dict[Node, Node]) -> None:
    parent = parents[node]
    outer = parents[parent] if isinstance(parent, gast.keyword) else parent
    if isinstance(node, gast.Tuple | gast.List | gast.Dict) and not isinstance(kind, Record):
        return
    if _reaches_caller(job, node, parents):
        nested = isinstance(kind, Record) and any(_holds_record(v) for _, v in kind.fields)
        if not isinstance(kind, Record) or (nested and not isinstance(node, gast.Tuple)):
            raise _unsupported(node)
        name = f"{kind.cls.__name__}" + "_" * sum(
            c is not kind.cls
            for n, c in job.interface.records.items()
            if n.rstrip("_") == kind.cls.__name__
        )
        job.interface.records[name] = kind.cls
        tree.wrap(node, "RT.as_record(name, _)", name=tree.literal(name))
    elif isinstance(outer, gast.Call) and not isinstance(job.flow.type(outer), Record):
        if tree.identifier(outer.func) not in ("len", "zip", "enumerate"):
            if tree.method_call(outer)[1] != "append":
                raise _unsupported(outer)


def _reaches_caller(job: Job, node: Node, parents: dict[Node, Node]) -> bool:
    parent = parents[parents[node]] if isinstance(parents[node], gast.keyword) else parents[node]
    if isinstance(parent, gast.Call) and isinstance(job.flow.type(parent), Record):
        return _reaches_caller(job, parent, parents)
    return is_returned(node, parents, job.function)
