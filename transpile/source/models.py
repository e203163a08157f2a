"""Find the models of a module whose layers repeat, and which `auto_graph` is therefore put on.

Which layers are alike shows only in the live model, so no rewrite of the text could share them.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterator

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import Api
from transpile.passes.tree import Node
from transpile.source import triage
from transpile.source.module import Analysis, Definition, Module

_CONTAINERS = ("Sequential", "SequentialCell")
_FEWEST = 3
_LOOPS = (gast.For, *tree.COMPREHENSIONS)


class Models:
    def __init__(self, module: Module) -> None:
        self.module = module
        definitions = (n for n in module.node.body if type(n) in (gast.ClassDef, gast.FunctionDef))
        self._named = {node.name: node for node in definitions}
        forwards = {_class_of(one): one for one in module.functions if module.is_forward(one)}
        reach = {cls: self._reach(cls) for cls in forwards if cls in self._named.values()}
        inner = {one for cls, used in reach.items() for one in used if one is not cls}
        self.outermost: set[Definition] = set()
        """The forward methods that are to have the decorator, or have it."""
        self.without_loops: set[Definition] = set()
        """Those of them whose layers are walked by containers alone."""
        self.covered: set[Node] = set()
        """The classes and functions that those lead to, which the decorator rewrites by itself."""
        for cls, used in reach.items():
            forward = forwards[cls]
            ours = all(name == "transpile.auto_graph" for name in module.decorators(forward))
            if ours and cls not in inner:
                own = [one for one in module.functions if {one.node, _class_of(one)} & used]
                walks = any(map(self._walks_layers, own))
                if walks or any(_fills_container(one.node) for one in own):
                    self.outermost.add(forward)
                    self.without_loops |= set() if walks else {forward}
                    self.covered |= used

    def covers(self, function: Definition) -> bool:
        return function.node in self.covered or _class_of(function) in self.covered

    def _reach(self, cls: Node) -> set[Node]:
        """Return a class, and the module's classes and functions that its code leads to."""
        found = [cls]
        for node in found:
            names = {one.id for one in tree.walk(node) if type(one) is gast.Name}
            found += [
                one for name, one in self._named.items() if name in names and one not in found
            ]
        return set(found)

    def _walks_layers(self, function: Definition) -> bool:
        if function.node.name == "__init__" or not tree.contains(function.node.body, gast.For):
            return False
        analysis = self.module.analyse(function)
        if not isinstance(analysis, Analysis):
            return False
        kept = triage.triage(analysis.node, analysis.flow, True).kept
        return any(code == "L106" for code, _ in kept.values())


def holds_no_blocks(module: Module, function: Definition, loop: Node) -> bool:
    """Whether the source shows that the layers which a loop walks would share nothing.

    They are then single layers of the framework's, too few, or made with sizes that differ.
    """
    called = (one.func for one in tree.walk(loop) if type(one) is gast.Call)
    lists = [one for one in called if type(one) is gast.Subscript] or [getattr(loop, "iter", [])]
    walked = {one.attr for part in lists for one in tree.walk(part) if hasattr(one, "attr")}
    methods = (one.node for one in module.functions if _class_of(one) is _class_of(function))
    items = [item for method in methods for item in _items(method, walked)]
    if not items or any(type(item) is not gast.Call for item, _ in items):
        return False
    own = [(call, maker) for call, maker in items if not _is_single_layer(module, call)]
    alike = [call for call, maker in own if maker is not None and not _varies(call, maker)]
    return not alike and sum(maker is None for _, maker in own) < _FEWEST


def _varies(call: Node, loop: Node) -> bool:
    """Whether a loop gives each layer a number of its own, other than an item or an index."""
    source = getattr(loop, "generators", [loop])[0]
    own = {n.id for n in tree.walk(source.target) if type(n) is gast.Name}
    counts = tree.stem(source.iter) == "range"
    given = [
        getattr(one, "value", one) if type(one) is gast.keyword else one
        for one in tree.children(call)[1:]
    ]
    kinds = (gast.BinOp,) if counts else (gast.BinOp, gast.Name)
    sums = (one for one in given if isinstance(one, kinds))
    return any(tree.reads(one) & own and (not counts or _multiplies(one)) for one in sums)


def _multiplies(node: Node) -> bool:
    return any(type(getattr(one, "op", None)) is gast.Mult for one in tree.walk(node))


def _items(method: Node, lists: set[str]) -> Iterator[tuple[Node, Node | None]]:
    """Yield what a method puts into the lists with these names, and the loop that does."""
    loops = (node for node in tree.walk(method) if type(node) is gast.For)
    around = {one: loop for loop in loops for one in tree.walk(loop)}
    assigned = [node for node in tree.walk(method.body) if type(node) is gast.Assign]
    values = [node.value for node in assigned if getattr(node.targets[0], "attr", None) in lists]
    values = [v.args[0] if tree.stem(v) == "CellList" and v.args else v for v in values]
    own = {name for one in values if (name := tree.identifier(one))}
    values += [node.value for node in assigned if tree.assigned_name(node) in own]
    bound = {tree.assigned_name(node): node.value for node in reversed(assigned)}
    for value in values:
        if type(value) is gast.ListComp:
            yield value.elt, value
        elif tree.identifier(value) not in own & bound.keys():
            yield from ((one, None) for one in getattr(value, "elts", [method]))
    for node in tree.walk(method.body):
        receiver, name = tree.method_call(node)
        if name == "append" and node.args:
            if receiver in own or getattr(node.func.value, "attr", None) in lists:
                item = node.args[0]
                yield bound.get(tree.identifier(item) or "", item), around.get(node)


def _is_single_layer(module: Module, call: Node) -> bool:
    root = module.facts.module.lookup(tree.base_name(call.func) or "")
    is_library = isinstance(root, Api) and effects.framework_of(root.name) is not None
    return is_library and tree.stem(call) not in _CONTAINERS


def _class_of(function: Definition) -> Node | None:
    return function.scope.owner.value.node if function.scope.owner else None


def _fills_container(function: Node) -> bool:
    """Whether a function makes blocks of the user's in a loop, and a container for them."""
    calls = [node for node in tree.walk(function.body) if type(node) is gast.Call]
    if not any(tree.stem(call) in _CONTAINERS for call in calls):
        return False
    loops = (node for node in tree.walk(function.body) if isinstance(node, _LOOPS))
    made = (one for loop in loops for one in tree.walk(loop) if type(one) is gast.Call)
    blocks = (tree.identifier(call.func) or "" for call in made if call.keywords or call.args[1:])
    return any(name and not hasattr(builtins, name) for name in blocks)
