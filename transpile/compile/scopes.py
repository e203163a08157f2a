"""Load a function that we have written into the scope of the user's, which it stands in for."""

from __future__ import annotations

import ast
import types
from collections.abc import Mapping
from typing import Any

from transpile.frontend import sources
from transpile.frontend.live import LiveFacts
from transpile.passes import tree
from transpile.passes.emit import printer
from transpile.passes.tree import Node
from transpile.runtime import modules


class Scope:
    """The globals and closure cells of the user's function, and names of our own beside them."""

    def __init__(self, facts: LiveFacts) -> None:
        live = facts.scope
        self.function, self.directives = live.function, facts.directives
        self.cells = dict(live.cells)
        for alias, (owner, name) in live.aliases.items():
            self.cells[alias] = owner.cells.get(name) or types.CellType(owner.value(name))
        self.define(live.made)

    def define(self, values: Mapping[str, Any]) -> None:
        self.cells |= {name: types.CellType(value) for name, value in values.items()}

    def python(self, node: Node, name: str) -> types.FunctionType:
        """Return a function to run. Tracebacks, logs and warnings show the user's lines."""
        text, origins = self._text(node)
        module: Any = ast.parse(text)
        own = self.function.__code__
        file, lines = sources.place(node.lineno)[0], [sources.place(node.lineno)[1]]
        for place in map(sources.place, origins):
            lines.append(place[1] if place[0] == file else lines[-1])
        for one in ast.walk(module):
            if isinstance(one, ast.stmt | ast.expr | ast.arg | ast.keyword | ast.excepthandler):
                one.lineno = one.end_lineno = lines[one.lineno]
                one.col_offset = one.end_col_offset = 0
        code = _inner(compile(module, file, "exec", dont_inherit=True))
        return self._function(_renamed(code, code.co_qualname, name).replace(co_name=own.co_name))

    def source(self, node: Node) -> types.FunctionType:
        """Return a function to compile. It has a file of its own, which MindSpore may parse."""
        text, origins = self._text(node)
        path = modules.write(node.name, text)
        code = _inner(compile(text, path, "exec", dont_inherit=True))
        sources.register(code, sources.Source(node, {}, self.directives), origins)
        return self._function(code)

    def _text(self, node: Node) -> tuple[str, list[int]]:
        """Return a module that defines the function inside another, and each line's origin."""
        declared = {name for one in tree.walk(node) for name in getattr(one, "names", ())}
        free = sorted((tree.reads(node) | declared) & self.cells.keys())
        printed = printer.to_text(node, {}, indent="    ")
        lines = [f"def scope({', '.join(free)}):", *printed.lines, ""]
        return "\n".join(lines), [node.lineno, *(one or node.lineno for one in printed.origins)]

    def _function(self, code: types.CodeType) -> types.FunctionType:
        closure = tuple(self.cells[name] for name in code.co_freevars)
        return types.FunctionType(code, self.function.__globals__, None, None, closure)


def _inner(module: types.CodeType) -> types.CodeType:
    """Return the code of the function that a module defines inside its only other one."""
    for _ in range(2):
        module = next(one for one in module.co_consts if isinstance(one, types.CodeType))
    return module


def _renamed(code: types.CodeType, old: str, new: str) -> types.CodeType:
    """Return a function's code with another qualified name, for the functions inside it too."""
    parts = (
        _renamed(one, old, new) if isinstance(one, types.CodeType) else one
        for one in code.co_consts
    )
    return code.replace(co_qualname=code.co_qualname.replace(old, new, 1), co_consts=(*parts,))
