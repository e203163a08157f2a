"""Find the fewest whole statements to replace, so that a function's text becomes its rewrite.

The old and the new block are matched statement by statement, and a compound statement that is
still there is matched in its turn. What matches keeps its bytes. In what doesn't, each simple
statement that came through unchanged keeps the user's spelling, and every comment survives.
"""

from __future__ import annotations

import ast
import difflib
import itertools
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import gast

from transpile.frontend import comments
from transpile.passes import tree
from transpile.passes.emit import printer
from transpile.passes.normalise import syntax
from transpile.passes.results import Transpiled
from transpile.passes.tree import Block, Node
from transpile.source.module import Module, first_line

_BLOCKS = ("body", "orelse", "finalbody")
_MAY_SPAN = re.compile(r"\\$|'''|" + '"""')
"""What a string of several lines needs. Indenting such a string would change it."""
_SPLITTABLE = (gast.If, gast.For, gast.While, gast.With)


@dataclass(frozen=True)
class Edit:
    """New lines, without endings, for those from `start` up to `stop`, counted from 0."""

    start: int
    stop: int
    lines: tuple[str, ...]


def shape(node: Any, without: tuple[str, ...] = ()) -> Hashable:
    """What two trees have in common if they mean the same, whatever their positions."""
    if type(node) is list:
        return tuple(map(shape, node))
    if type(node) is gast.Constant:
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = (getattr(node, one, None) for one in node._fields if one not in without)
    return type(node), *(shape(one) if one else None for one in fields)


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t\f"))].rpartition("\f")[2]


def edits(module: Module, node: Node, transpiled: Transpiled) -> list[Edit]:
    """The edits for the function's body. They must give the tree `transpiled.function`."""
    _keep_spellings(node, transpiled)
    splicer = _Splicer(module, node)
    return splicer.block(node.body, transpiled.function.body) or []


def _keep_spellings(original: Node, transpiled: Transpiled) -> None:
    """Put back the statements that were only respelled for the passes' convenience."""
    in_graph = transpiled.framework == "mindspore"
    forms: dict[int, list[tuple[Block, Node]]] = {}
    for _, node in tree.each_statement(original.body):
        if not tree.blocks(node) and (form := _respelled(node, transpiled, in_graph)):
            forms.setdefault(node.lineno, []).append((form, node))
    blocks = [transpiled.function.body]
    for block in blocks:
        blocks += [inner for node in block for inner in tree.blocks(node)]
        if not in_graph:
            blocks += [node.body for node in block if type(node) is gast.FunctionDef]
        for position, node in reversed(list(enumerate(block))):
            for form, old in forms.get(getattr(node, "lineno", 0), ()):
                moved_super = block is not transpiled.function.body and "super" in tree.reads(old)
                if shape(block[position : position + len(form)]) == shape(form) and not moved_super:
                    block[position : position + len(form)] = [old]


def _respelled(node: Node, transpiled: Transpiled, for_mindspore: bool) -> Block | None:
    """What the normalisers make of a statement, where the framework takes it as it was written."""
    if for_mindspore:  # its graphs take tuple assignment, and nothing else that was respelled
        is_assignment = type(node) is gast.Assign
        return syntax.simple_assignments(tree.clone(node), str) if is_assignment else None
    holder = tree.detach(transpiled.function)
    holder.body = [tree.clone(node)]
    if type(node) is gast.AugAssign:
        old = tree.with_context(tree.clone(node.target), gast.Load)
        value = gast.BinOp(old, node.op, tree.clone(node.value))
        holder.body = [tree.assign(tree.clone(node.target), value, node)]
    syntax.desugar(holder, transpiled.scope.class_name, str, outside_class=False)
    return holder.body if shape(holder.body) != shape([node]) else None


def _key(node: Node) -> Hashable:
    if type(node) in _SPLITTABLE:
        filled = tuple(bool(getattr(node, field, None)) for field in _BLOCKS)
        return node.lineno, type(node).__name__, filled
    return getattr(node, "lineno", 0), shape(node)


class _Splicer:
    def __init__(self, module: Module, function: Node) -> None:
        self.lines = module.lines
        self.comments = comments.read(
            module.source(function), module.filename, first_line(function)
        )[0]
        outer, inner = self._indent(function), self._indent(function.body[0])
        self.unit = inner.removeprefix(outer) or "    "

    def _indent(self, node: Node) -> str:
        return indent_of(self.lines[first_line(node) - 1])

    def _starts_line(self, node: Node) -> bool:
        line = self.lines[node.lineno - 1]
        return not line.encode()[: node.col_offset].strip()

    def _is_elif(self, node: Node) -> bool:
        return type(node) is gast.If and self.lines[node.lineno - 1].lstrip().startswith("elif")

    def block(self, old: Block, new: Block) -> list[Edit] | None:
        """Return a block's edits, or None if it shares a line with its header and can't be edited
        alone.
        """
        matcher = difflib.SequenceMatcher(None, [*map(_key, old)], [*map(_key, new)], False)
        kept: dict[int, tuple[int, list[Edit]]] = {}
        for start, other, size in matcher.get_matching_blocks():
            for k in range(size):
                inner = self._inside(old[start + k], new[other + k])
                kept |= {} if inner is None else {start + k: (other + k, inner)}
        self._unmatch_shared_lines(old, kept)
        whole = len(kept) == len(old) == len(new)
        if not whole and (not self._starts_line(old[0]) or self._is_elif(old[0])):
            return None
        found, position, other = [], 0, 0
        for match, (twin, inner) in [*sorted(kept.items()), (len(old), (len(new), []))]:
            if match > position or twin > other:
                found += self._replace(old, position, match, new[other:twin])
            found += inner
            position, other = match + 1, twin + 1
        return found

    def _inside(self, old: Node, new: Node) -> list[Edit] | None:
        if type(old) not in _SPLITTABLE:
            return []
        found: list[Edit] = []
        if shape(old, _BLOCKS) != shape(new, _BLOCKS):
            if not self._starts_line(old.body[0]):
                return None
            found.append(self._header(old, new))
        for pair in zip(tree.blocks(old), tree.blocks(new)):
            inner = self.block(*pair) if pair[0] else []
            if inner is None:
                return None
            found += inner
        return found

    def _header(self, old: Node, new: Node) -> Edit:
        last = first_line(old.body[0]) - 1
        while self.lines[last - 1].strip()[:1] in ("", "#"):
            last -= 1
        bare = tree.detach(new)
        bare.body, bare.orelse = [tree.locate(gast.Pass(), old)], []
        pending = {k: self.comments[k] for k in range(old.lineno, last + 1) if k in self.comments}
        indent = self._indent(old)
        *lines, header, _ = printer.to_text(bare, pending, indent, self.unit).lines
        header = indent + "el" * self._is_elif(old) + header.lstrip()
        inside = [indent + comment.text for comment in pending.values()]
        return Edit(old.lineno - 1, last, (*lines, *inside, header))

    @staticmethod
    def _unmatch_shared_lines(old: Block, kept: dict[int, tuple[int, list[Edit]]]) -> None:
        """Drop the matches that would part statements which semicolons join."""
        starts = [k for k in range(len(old)) if not k or old[k].lineno > old[k - 1].end_lineno]
        for start, stop in itertools.pairwise([*starts, len(old)]):
            shifts = {kept[k][0] - k if k in kept else None for k in range(start, stop)}
            if len(shifts) > 1:
                for k in range(start, stop):
                    kept.pop(k, None)

    def _replace(self, block: Block, start: int, stop: int, new: Block) -> list[Edit]:
        old, indent = block[start:stop], self._indent(block[0])
        if old:
            first, last = first_line(old[0]), old[-1].end_lineno
            while last + 1 in self.comments and self._closes_a_block(last + 1, indent):
                last += 1
        else:
            first = block[start - 1].end_lineno + 1 if start else first_line(block[0])
            last = first - 1
        pending = {k: self.comments[k] for k in range(first, last + 1) if k in self.comments}
        verbatim = self._spellings(old, new, pending)

        def own_lines(node: Node) -> list[str] | None:
            return verbatim.pop(_key(node), None) if not tree.blocks(node) else None

        lines: list[str] = []
        openers = {one.lineno for one in old[1:] if not self.lines[first_line(one) - 2].strip()}
        above = self.lines[first - 2].strip()
        for statement in new:
            origin, defines = statement.lineno, type(statement) is gast.FunctionDef
            crowded = lines[-1] if lines else start and above and not above.startswith("#")
            lines += [""] * bool(crowded and (defines or origin in openers))
            openers.discard(origin)
            lines += printer.to_text(statement, pending, indent, self.unit, own_lines).lines
            lines += [""] * defines
        below = self.lines[last].strip() if last < len(self.lines) else ""
        if lines and not lines[-1] and not below:
            lines.pop()
        lines += [indent + comment.text for comment in pending.values()]
        return [Edit(first - 1, last, tuple(lines))]

    def _closes_a_block(self, line: int, indent: str) -> bool:
        """Whether the line is a comment that belongs to the compound statement above it."""
        deeper = len(indent_of(self.lines[line - 1])) > len(indent)
        return deeper and not self.comments[line].trailing

    def _spellings(
        self, old: Block, new: Block, pending: dict[int, printer.Comment]
    ) -> dict[Hashable, list[str]]:
        """The lines of each simple statement that survives. Its comments are no longer pending."""
        wanted = {_key(node) for node in _simple_statements(new)}
        found: dict[Hashable, list[str]] = {}
        for node in _simple_statements(old):
            lines = [one.rstrip("\r\n") for one in self.lines[node.lineno - 1 : node.end_lineno]]
            rest = lines[-1].encode()[node.end_col_offset :].strip()
            alone = self._starts_line(node) and rest[:1] in (b"", b"#")
            indent = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
            movable = all(one.startswith(indent) or not one.strip() for one in lines)
            spans = len(lines) > 1 and any(map(_MAY_SPAN.search, lines))
            if alone and movable and not spans and _key(node) in wanted:
                found[_key(node)] = [one.removeprefix(indent) for one in lines]
                for line in range(node.lineno, node.end_lineno + 1):
                    pending.pop(line, None)
        return found


def _simple_statements(block: Block) -> list[Node]:
    found = []
    for _, node in tree.each_statement(block):
        if type(node) is gast.FunctionDef:
            found += _simple_statements(node.body)
        elif not hasattr(node, "body") and not tree.blocks(node):
            found.append(node)
    return found
