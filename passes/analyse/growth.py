"""Find the loops whose state grows, as a decoder's tokens and its cache of keys and values do.

The answer only picks a strategy. Each of those gives eager's result whether the state grows or not.
"""

from __future__ import annotations

from collections.abc import Iterator

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.flow import Flow, appended
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.types import Known, OneOf, Seq, sizes_of
from transpile.passes.tree import Block, Node

_JOINS = ("concat", "cat", "concatenate")
SHORT = 8
"""A loop with fewer iterations is unrolled in less time than its step takes to compile thrice."""


def grown(flow: Flow, live: Liveness, loop: Node) -> str:
    """Return the name of something that gets longer in each iteration, or an empty string."""
    if loop not in flow.head or _walks_layers(flow, loop):
        return ""
    if flow.effects_in(loop.body, (effects.CONVERT,)):  # it is written for the framework's loop
        return ""
    statements = [node for _, node in tree.each_statement(loop.body) if node in flow.before]
    own = set(tree.stores(getattr(loop, "target", [])))
    for name in live.carried(loop):
        if _is_reread_list(flow, loop, name):
            return name
        if sizes_of(flow.head[loop].get(name)) is None:  # type: ignore[arg-type]
            fed = _derived(statements, name)
            for value in _reaching(statements, {name}, own):
                if tree.reads(value) & fed and _gives_joined(flow, value):
                    return name
    callees = (one for node in tree.walk(loop.body) for one in flow.entered.get(node, ()))
    bodies = {inner: inner.function.body for one in callees for inner in one.with_callees()}
    for inner, body in ({flow: loop.body} | bodies).items():
        for node in tree.walk(body):
            for target in getattr(node, "targets", ()):
                kept = [one.attr for one in tree.walk(target) if type(one) is gast.Attribute]
                if kept and any(_gives_joined(inner, one) for one in _sources(inner, node.value)):
                    return kept[0]
    return next((name for name in sorted(tree.reads(loop.body)) if _is_new_cache(flow, name)), "")


def _is_new_cache(flow: Flow, name: str) -> bool:
    """Whether the function makes an object whose methods concatenate to what it holds."""
    made = (node.value for node in flow.before if tree.assigned_name(node) == name)
    for cls in (flow.type(one.func) for one in made if type(one) is gast.Call):
        if isinstance(cls, Known) and isinstance(cls.value, type) and flow.facts.sees_values:
            for method in (flow.facts.attribute(cls, one) for one in vars(cls.value)):
                code = getattr(method, "node", [])
                joins = any(tree.stem(n) in _JOINS for n in tree.walk(code) if type(n) is gast.Call)
                if joins and getattr(code, "name", "") not in ("call", "construct"):
                    return True
    return False


def _walks_layers(flow: Flow, loop: Node) -> bool:
    own = set(tree.stores(getattr(loop, "target", [])))
    uses = (one for one in tree.walk(loop.body) if isinstance(flow.type(one), OneOf))
    return any(tree.reads(one) & own for one in uses)


def _is_reread_list(flow: Flow, loop: Node, name: str) -> bool:
    """Whether the loop adds to a list that it also reads, or has no bound on its length."""
    adds = [found[0] for _, node in tree.each_statement(loop.body) if (found := appended(node))]
    if name not in adds or name in tree.stores(loop.body) and len(adds) != adds.count(name):
        return False
    reread = len(tree.mentions(loop, name)) > adds.count(name) + tree.stores(loop).count(name)
    unbounded = type(loop) is gast.While and loop in flow.dynamic
    return isinstance(flow.before[loop].get(name), Seq) and (reread or unbounded)


def _derived(statements: Block, name: str) -> set[str]:
    """Return the variables whose values may be computed from this one."""
    found = {name}
    while more := {
        one
        for node in statements
        for part in ([node.iter, node.target] if type(node) is gast.For else [node],)
        if not (type(node) is not gast.For and tree.blocks(node)) and tree.reads(part) & found
        for one in tree.writes(part) - found
    }:
        found |= more
    return found


def _reaching(statements: Block, names: set[str], counters: set[str]) -> Iterator[Node]:
    """Yield the expressions whose values end up whole in these variables, or in their items."""
    pending, seen = list(names), set(names)
    while pending:
        name = pending.pop()
        for node in statements:
            adds = appended(node)
            if adds and adds[0] == name:
                value = adds[1]
            elif type(node) is gast.Assign and name in tree.writes(node.targets):
                if tree.reads(node.targets) & counters:
                    continue  # each iteration has an item of its own
                value = node.value
            else:
                continue
            for part in _whole_parts(value):
                if (other := tree.identifier(part)) is None:
                    yield part
                elif other not in seen:
                    seen.add(other)
                    pending.append(other)


def _whole_parts(value: Node) -> list[Node]:
    if isinstance(value, gast.Tuple | gast.List):
        return [part for one in value.elts for part in _whole_parts(one)]
    if isinstance(value, gast.Dict):
        return [part for one in value.values for part in _whole_parts(one)]
    if isinstance(value, gast.IfExp):
        return _whole_parts(value.body) + _whole_parts(value.orelse)
    if isinstance(value, gast.ListComp | gast.GeneratorExp):
        return _whole_parts(value.elt)
    packs = type(value) is gast.Call and tree.identifier(value.func) in ("tuple", "list")
    return _whole_parts(value.args[0]) if packs and value.args else [value]


def _sources(flow: Flow, value: Node) -> list[Node]:
    """Return the expressions that a value of a function may be, or hold."""
    parts, body = _whole_parts(value), flow.function.body
    names = {name for one in parts if (name := tree.identifier(one))}
    statements = [node for _, node in tree.each_statement(body)] if type(body) is list else []
    return [*parts, *_reaching(statements, names, set())]


def _gives_joined(flow: Flow, value: Node, depth: int = 8) -> bool:
    """Whether a value is a concatenation that starts or ends with a whole tensor, or holds one."""
    if type(value) is not gast.Call:
        return False
    if tree.stem(value) in _JOINS and value not in flow.entered:
        parts = getattr(value.args[0], "elts", []) if value.args else []
        cut = [any(type(one) is gast.Subscript for one in _sources(flow, part)) for part in parts]
        return not any(map(_is_window, parts)) and not (cut[2:] and cut[0] and cut[-1])
    for inner in flow.entered.get(value, ()) if depth else ():
        body = inner.function.body
        returns = (n.value for n in tree.walk(body) if type(n) is gast.Return and n.value)
        for result in returns if type(body) is list else [body]:
            if any(_gives_joined(inner, one, depth - 1) for one in _sources(inner, result)):
                return True
    return False


def _is_window(part: Node) -> bool:
    """Whether it is a slice such as `x[1:]`, which drops as much as the loop adds."""
    keys = tree.index_parts(part) if type(part) is gast.Subscript else []
    starts = (one.lower for one in keys if type(one) is gast.Slice)
    return any(type(start) is gast.Constant and start.value for start in starts)
