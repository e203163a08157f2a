"""Put a callee's body in place of its call, so that every pass sees through it.

    def scale(v, k=2):
        return v * k

    def f(x=ones(3)):
        return scale(tf.exp(x))

becomes

    def f(x):
        v = tf.exp(x)
        return v * 2
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import Api, Function, Known, Mapping, Seq, Tensor
from transpile.passes.job import Job
from transpile.passes.normalise import exits, syntax
from transpile.passes.tree import Block, Node

_MOST_COPIES = 64
_CLASS = "<class>"
"""Stands for a class method's class until the call is inlined."""
_BARRIERS = (gast.Yield, gast.YieldFrom, gast.Global, gast.Try, gast.ClassDef)


def can_inline(job: Job, call: Node, *, conditional: bool) -> bool:
    callee = job.flow.callees.get(call)
    if callee is None or callee.via in ("opaque", "property") or not isinstance(call, gast.Call):
        return False
    if callee.scope is None:
        helper = job.target.front_end == "file" and not isinstance(callee.node, gast.Lambda)
        if helper or callee.enclosing is not job.flow:  # a file keeps its named helpers
            return False
    elif job.target.front_end == "file" or tree.contains(callee.node.body, gast.Nonlocal):
        return False
    if callee.node in job.flow.recursive:
        if conditional or job.inlined.count(callee.node) >= _MOST_COPIES or callee.scope is None:
            return False
    if tree.contains(callee.node.body, _BARRIERS):
        return False
    if callee.via == "keras" and not _keras_adds_nothing(job, call, callee):
        return False
    return _arguments(job, call, callee) is not None


def _keras_adds_nothing(job: Job, call: Node, callee: Function) -> bool:
    """Whether a Keras layer's `call` may be inlined, since its `__call__` would do nothing more
    here.

    That method casts floats, clears losses, and hands `training` and masks down.
    """
    if job.has_masks() or job.effects(effects.LOSS, call):
        return False
    named = {keyword.arg: job.flow.type(keyword.value) for keyword in call.keywords}
    if "mask" in (*tree.parameters(callee.node), *named) or None in named:
        return False
    # Inlined, the layers inside get the mode of the call around this one, so the two must agree.
    if "training" in named:
        if job.flow.known_truth(named.pop("training")) is not job.facts.training:
            return False
    elif "training" in tree.parameters(callee.node):
        if job.facts.training or tree.literal_defaults(callee.node).get("training", True):
            return False
    kinds = [*map(job.flow.type, call.args), *named.values()]
    kinds = [kind for kind in kinds if kind != Known(None)]
    tensors = [kind.item if isinstance(kind, Seq) else kind for kind in kinds]
    return all(
        isinstance(one, Tensor)
        and not one.weak
        and one.dtype in ("float32", "int32", "int64", "bool")
        for one in tensors
    )


def _receiver(job: Job, call: Node, callee: Function) -> Node | None:
    func = call.func
    owner: Node = func.value if isinstance(func, gast.Attribute) else None
    inherited = isinstance(owner, gast.Call) and tree.identifier(owner.func) == "super"
    if job.flow.type(func) == callee.receiver:
        return func
    if job.flow.type(owner) == callee.receiver:
        return owner
    if isinstance(getattr(callee.receiver, "value", None), type):
        # A class method gets its class however it is reached, and the call may not name that.
        plain = inherited or not tree.contains(func, (gast.Call, gast.NamedExpr))
        return tree.name(_CLASS, call) if plain else None
    return owner.args[1] if inherited and owner.args else None


def _arguments(job: Job, call: Node, callee: Function) -> dict[str, Node] | None:
    """The expression for each parameter, in the order of evaluation."""
    given: list[Node] = [_receiver(job, call, callee)] if callee.receiver else []
    named: dict[str, Node] = {}
    for node in call.args:
        kind = job.flow.type(getattr(node, "value", node))
        if not isinstance(node, gast.Starred):
            given.append(node)
        elif isinstance(kind, Seq) and kind.length is not None and tree.is_path(node.value):
            given += [_item(node.value, k) for k in range(kind.length)]
        else:
            return None
    for keyword in call.keywords:
        kind = job.flow.type(keyword.value)
        if keyword.arg is not None:
            named[keyword.arg] = keyword.value
        elif isinstance(kind, Mapping) and kind.items is not None and tree.is_path(keyword.value):
            named |= {key: _item(keyword.value, key) for key, _ in kind.items}
        else:
            return None
    spec = callee.node.args
    positional = [parameter.id for parameter in (*spec.posonlyargs, *spec.args)]
    by_name = [parameter.id for parameter in (*spec.args, *spec.kwonlyargs)]
    bound = dict(zip(positional, given))
    extra = {key: node for key, node in named.items() if key not in by_name}
    if None in given or bound.keys() & named.keys() or (extra and not spec.kwarg):
        return None
    if spec.vararg:
        bound[spec.vararg.id] = tree.pack(given[len(positional) :], call)
    elif len(given) > len(positional):
        return None
    bound |= {key: node for key, node in named.items() if key in by_name}
    if spec.kwarg:
        keys = [tree.literal(key, call) for key in extra]
        bound[spec.kwarg.id] = tree.locate(gast.Dict(keys, list(extra.values())), call)
    for key, value in tree.literal_defaults(callee.node).items():
        bound.setdefault(key, tree.literal(value, call))
    return bound if len(bound) == len(tree.parameters(callee.node)) else None


def _item(container: Node, key: object) -> Node:
    return tree.expression("c[k]", container, c=container, k=tree.literal(key))


def inline(job: Job, call: Node, out: Block) -> Node:
    """Add the callee's statements to `out`, and give the expression for its result."""
    callee = job.flow.callees[call]
    arguments = _arguments(job, call, callee) or {}
    for value in tree.mentions(list(arguments.values()), _CLASS):
        assert isinstance(callee.receiver, Known)
        value.id = job.fresh(callee.receiver.value.__name__.strip("_") or "cls")
        job.facts.define(value.id, callee.receiver.value, callee.receiver)
    job.inlined.append(callee.node)
    copy = tree.clone(callee.node)
    if isinstance(copy, gast.Lambda):
        body = [tree.locate(gast.Return(copy.body), copy)]
        copy = gast.FunctionDef("item", copy.args, body, [], None, None, [])
    own = tree.local_names(copy)
    if callee.scope is not None:
        syntax.desugar(copy, callee.scope.class_name, job.fresh, outside_class=True)
    outer = {node.id for node in tree.free_names(copy.body)} - tree.local_names(copy)
    rebound = set(tree.stores(copy.body))
    names: dict[str, str] = {}
    paths: dict[str, Node] = {}
    for parameter, value in arguments.items():
        steady = parameter not in rebound and not tree.reads(value) & (rebound - own)
        if steady and tree.identifier(value):
            names[parameter] = value.id
        elif steady and (tree.is_path(value) or isinstance(value, gast.Constant)):
            names[parameter] = job.fresh(f"__{parameter}")
            paths[names[parameter]] = value
        else:
            names[parameter] = job.fresh(parameter)
            out.append(tree.assign(names[parameter], value, call))
    names |= {one: job.fresh(one) for one in sorted(own - names.keys())}
    if callee.scope is not None:
        names |= {one: _import(job, callee, one) for one in sorted(outer)}
    tree.rename(copy.body, names)
    job.names |= {node.id for node in tree.walk(copy) if type(node) is gast.Name}
    body = tree.replace(copy.body, lambda node: tree.clone(paths.get(tree.identifier(node) or "")))
    for block, node in list(tree.each_statement(body)):
        docstring = isinstance(node, gast.Expr) and isinstance(node.value, gast.Constant)
        if isinstance(node, gast.Nonlocal) or docstring:
            tree.splice(block, node, [] if len(block) > 1 else tree.statements("pass", node))
    result = exits.single_exit(body, job.fresh, f"{copy.name.strip('_')}_result")
    out += body
    return result


def _import(job: Job, callee: Function, name: str) -> str:
    """The name by which the function in hand reaches one of the callee's globals."""
    if name not in job.flow.locals:
        value = callee.scope.lookup(name)
        if callee.scope is job.scope or (
            isinstance(value, Api) and value == job.scope.lookup(name)
        ):
            return name
    alias = job.fresh(name.strip("_") or "value")
    job.facts.bind(callee.scope, name, alias)
    return alias
