"""Find the models of a module whose layers repeat, and which `auto_graph` is therefore put on.

Which layers are alike shows only in the live model, so no rewrite of the text could share them.
"""

from __future__ import annotations

import builtins

import gast

from transpile.passes import tree
from transpile.passes.tree import Node
from transpile.source import triage
from transpile.source.module import Analysis, Definition, Module

_CONTAINERS = ("Sequential", "SequentialCell")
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
