"""Put a module's rewrites together: bodies, decorators, helpers and imports. Then check them."""

from __future__ import annotations

import re
from collections.abc import Sequence

import gast

from transpile.passes.emit import printer
from transpile.passes.emit.emitter import import_line
from transpile.passes.results import Transpiled
from transpile.passes.tree import Node
from transpile.runtime.errors import Problem, TranspileError
from transpile.source import splice
from transpile.source.decisions import Outcome
from transpile.source.module import Module, first_line
from transpile.source.splice import Edit

_ENDING = re.compile(r"\r\n|\r|\n")
_HEADER = re.compile(r"#!|[ \t\f]*#.*coding[:=]")


def rewritten(module: Module, outcomes: Sequence[Outcome]) -> tuple[list[Edit], Module]:
    """The edits in order, and the module that they make."""
    edits: list[Edit] = []
    imports: dict[str, str] = {}
    rewrites = [(one.function.node, one.transpiled) for one in outcomes if one.transpiled]
    body, position = module.node.body, 0
    for node, transpiled in rewrites:
        while body[position].end_lineno < node.lineno:
            position += 1
        imports |= transpiled.preamble.imports
        for statement in transpiled.preamble.prelude:
            line = _above_comments(module, position)
            edits.append(Edit(line, line, (*printer.to_text(statement, {}).lines, "", "")))
        if transpiled.has_boundary:
            line = node.lineno - 1
            indent = splice.indent_of(module.lines[line])
            edits.append(Edit(line, line, (indent + _decorator(transpiled),)))
        edits += splice.edits(module, node, transpiled)
    for node in (one.function.node for one in outcomes if one.decorated):
        line = node.lineno - 1
        edits.append(Edit(line, line, (splice.indent_of(module.lines[line]) + "@auto_graph",)))
        if not module.facts.module.defines("auto_graph"):
            imports["auto_graph"] = "transpile.auto_graph"
    edits.sort(key=lambda edit: edit.start)
    if edits:
        edits.insert(
            0, _imports(module, imports | _imported_late(module, rewrites), edits[0].start)
        )
    new = Module(_applied(module.lines, edits), module.filename, module.framework, module.project)
    _verify(new, outcomes)
    return edits, new


def _decorator(transpiled: Transpiled) -> str:
    given = {"stack": transpiled.interface.stacked, "writes": transpiled.interface.written}
    parts = [
        f"{key}=[{', '.join(f'{chr(34)}{n}{chr(34)}' for n in names)}]"
        for key, names in given.items()
        if names
    ]
    parts += ["xla=True"] * (transpiled.survey.xla and transpiled.framework == "tensorflow")
    return f"@{transpiled.preamble.runtime_name}.jit" + (f"({', '.join(parts)})" if parts else "")


def _above_comments(module: Module, position: int) -> int:
    """Where code goes that is to stand before a top-level statement, counted from 0."""
    body = module.node.body
    floor, line = body[position - 1].end_lineno if position else 0, first_line(body[position]) - 1
    while line > floor and (above := module.lines[line - 1]).startswith("#"):
        if line <= 2 and _HEADER.match(above):
            break
        line -= 1
    return line


def _imported_late(module: Module, rewrites: list[tuple[Node, Transpiled]]) -> dict[str, str]:
    """The runtime, where the module imports it only below a function that now needs it."""
    found = {}
    for node, transpiled in rewrites:
        bound = module.facts.module.bindings.get(transpiled.preamble.runtime_name)
        if bound and bound[0].lineno > node.lineno:
            found[transpiled.preamble.runtime_name] = f"transpile.runtime.{transpiled.framework}"
    return found


def _imports(module: Module, imports: dict[str, str], limit: int) -> Edit:
    """Return the edit that adds imports, after the last one that stands before every other edit."""
    body, line = module.node.body, 0
    for position, node in enumerate(body):
        if node.end_lineno > limit:
            break
        docstring = position == 0 and isinstance(getattr(node, "value", None), gast.Constant)
        if docstring or isinstance(node, gast.Import | gast.ImportFrom):
            line = node.end_lineno
        elif node.lineno == line:  # after a semicolon
            line = node.end_lineno
    line = line or min(limit, _above_comments(module, 0))
    lines = [import_line(name, dotted) for name, dotted in sorted(imports.items())]
    crowded = lines and line == limit or lines and module.lines[line].startswith(("def", "class"))
    return Edit(line, line, (*lines, *["", ""] * bool(crowded)))


def _applied(lines: list[str], edits: list[Edit]) -> str:
    """Return the edited text.

    New lines end as their neighbours do, and a bare last line stays bare.
    """
    pieces, position = [], 0
    for edit in edits:
        near = _ENDING.search("".join(lines[max(edit.start - 1, 0) : edit.start + 1]))
        ending = near[0] if near else "\n"
        pieces += lines[position : edit.start]
        if pieces and edit.lines and not pieces[-1].endswith(("\r", "\n")):
            pieces.append(ending)
        pieces += [line + ending for line in edit.lines]
        position = max(position, edit.stop)
    text = "".join(pieces + lines[position:])
    return text if lines[-1].endswith(("\r", "\n")) else text.rstrip("\r\n")


def _verify(new: Module, outcomes: Sequence[Outcome]) -> None:
    """Raise unless each function of the new text is the tree that the passes made."""
    names = {one.function.name for one in outcomes}
    found = {(one.name, splice.shape(one.node.body)) for one in new.functions if one.name in names}
    for outcome in outcomes:
        function, transpiled = outcome.function, outcome.transpiled
        if transpiled and (function.name, splice.shape(transpiled.function.body)) not in found:
            cause = f"the new text of `{function.name}` doesn't mean what its rewrite does"
            fix = "leave it out with `# transpile: keep`, and report this as a bug"
            raise TranspileError(Problem(new.filename, function.node.lineno, "", cause, fix))
