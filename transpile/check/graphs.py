"""Which of a module's functions end up in a graph.

A *forward function* is the `construct` or `call` of a layer. A function is *jitted* if `ms.jit` or
`tf.function` is put on it, or called with it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Api
from transpile.passes.tree import Node
from transpile.source.module import Analysis, Definition, Module

_JIT = re.compile(r"mindspore\.(jit|ms_function)|tensorflow\.function")
_MODE = re.compile("eager|graph|function|trac|jit|compil|(^|_)tf(_|$)")


def _is_jit(function: Definition, node: Node) -> bool:
    kind = function.scope.evaluate(node) if tree.is_path(node) else None
    return isinstance(kind, Api) and bool(_JIT.fullmatch(kind.name))


def jitted(module: Module) -> Iterator[tuple[Definition, Node]]:
    """Each function that is given to a framework's jit, with the place where it is."""
    for function in module.functions:
        for decorator in function.node.decorator_list:
            if _is_jit(function, getattr(decorator, "func", decorator)):
                yield function, decorator
    if not re.search(r"(jit|function)\(\s*[\w.]+\s*[,)]", module.text):
        return
    named: dict[str, list[Definition]] = {}
    for function in module.functions:
        named.setdefault(function.node.name, []).append(function)
    for node in tree.walk(module.node):
        if type(node) is gast.Call and node.args and tree.is_path(node.args[0]):
            if tree.stem(node) in ("jit", "ms_function", "function"):
                found = named.get(getattr(node.args[0], "attr", None) or node.args[0].id, [])
                if len(found) == 1 and _is_jit(found[0], node.func):
                    yield found[0], node


def sets_graph_mode(module: Module) -> bool:
    if "GRAPH_MODE" not in module.text:
        return False
    calls = (node for node in tree.walk(module.node) if type(node) is gast.Call)
    keywords = (one for call in calls if tree.stem(call) == "set_context" for one in call.keywords)
    return any(one.arg == "mode" and tree.stem(one.value) == "GRAPH_MODE" for one in keywords)


def _is_ours(module: Module, function: Definition) -> bool:
    """Whether a function has a decorator of ours, which avoids hazards by running eagerly."""
    return any(name.startswith("transpile.") for name in module.decorators(function))


def with_callees(module: Module, roots: list[Definition]) -> dict[Definition, None]:
    by_node = {one.node: one for one in module.functions} if roots else {}
    found: dict[Definition, None] = {}
    while roots:
        function = roots.pop()
        if function not in found and not _is_ours(module, function):
            found[function] = None
            analysis = module.analyse(function)
            callees = analysis.flow.callees.values() if isinstance(analysis, Analysis) else ()
            reached = (by_node[one.node] for one in callees if one.node in by_node)
            roots += [one for one in reached if not _is_behind_switch(function.node, one.node.name)]
    return found


def _is_behind_switch(function: Node, callee: str) -> bool:
    """Whether each call of a callee is under a question such as `if tf.executing_eagerly():`."""
    made = (node for node in tree.walk(function) if type(node) is gast.Call)
    calls = {node for node in made if tree.stem(node) == callee.strip("_")}
    switches = (n for n in tree.walk(function) if type(n) is gast.If and _asks_mode(n.test))
    return bool(calls) and calls <= {one for switch in switches for one in tree.walk(switch)}


def _asks_mode(test: Node) -> bool:
    test = getattr(test, "operand", test)
    bare = type(test) is gast.Call and not (test.args or test.keywords)
    return bare and bool(_MODE.search(tree.stem(test)))
