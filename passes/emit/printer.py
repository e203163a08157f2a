"""Print a tree, check that the text means the same, and put the user's comments back."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.emit.wrapping import wrap
from transpile.passes.tree import Node

_WIDTH = 100


@dataclass(frozen=True)
class Comment:
    text: str
    trailing: bool


@dataclass
class Printed:
    """Lines of code, each with the user's line that it came from."""

    lines: list[str] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)

    def add(self, text: str, origin: int = 0) -> None:
        self.lines.append(text)
        self.origins.append(origin)

    def extend(self, other: Printed) -> None:
        self.lines += other.lines
        self.origins += other.origins


def _unparse(node: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(node))


def _is_same(left: Any, right: Any) -> bool:
    """Whether two trees are equal, apart from their positions."""
    kind = type(left)
    if kind is not type(right):
        return False
    if kind is list:
        return len(left) == len(right) and all(map(_is_same, left, right))
    if not isinstance(left, ast.AST):
        return repr(left) == repr(right)
    for name in kind._fields:
        ours, theirs = getattr(left, name, None), getattr(right, name, None)
        if ours is not theirs and not _is_same(ours, theirs):
            return False
    return True


def _checked_text(node: ast.stmt, width: int) -> tuple[str, ast.stmt]:
    from transpile.passes.emit.spelling import with_astor  # slow to import, and often not needed

    for render, limit in ((with_astor, width), (_unparse, width), (_unparse, sys.maxsize)):
        try:
            lines = render(node).split("\n")
            text = "\n".join(part for line in lines for part in wrap(line, limit))
            (parsed,) = ast.parse(text).body
        except (AttributeError, AssertionError, SyntaxError, TypeError, ValueError):
            continue  # astor can't print some modern syntax
        if _is_same(parsed, node):
            return text, parsed
    raise ValueError("the printed code doesn't mean the same as its tree")


Verbatim = Callable[[Node], list[str] | None]
"""Gives the user's own lines for a simple statement, without their indentation, if it has any."""


def to_text(
    node: Node,
    comments: dict[int, Comment],
    indent: str = "",
    unit: str = "    ",
    verbatim: Verbatim | None = None,
) -> Printed:
    """Print one statement. The comments that it takes are removed from `comments`."""
    text, parsed = _checked_text(gast.gast_to_ast(node), _WIDTH - len(indent))
    pairs = list(zip(_statements(node), _statements(parsed)))
    starts = {printed.lineno: (original, printed) for original, printed in reversed(pairs)}
    function_ends = {one.end_lineno for _, one in pairs if isinstance(one, ast.FunctionDef)}
    printed, origin, done = Printed(), getattr(node, "lineno", 0) or 0, 0
    for number, line in enumerate(text.rstrip("\n").split("\n"), 1):
        if number <= done:
            continue
        code = [line.lstrip(" ").rstrip()]
        depth = len(line) - len(line.lstrip(" "))
        lead = indent + unit * (depth // 4) + " " * (depth % 4)
        if number in starts:
            original, shown = starts[number]
            origin = getattr(original, "lineno", 0) or 0
            if number - 1 in function_ends and printed.lines[-1]:
                printed.add("", origin)
            if verbatim and (own := verbatim(original)):
                code, done = own, shown.end_lineno
            first = origin - origin % tree.LINES_PER_FILE
            for place in sorted(one for one in comments if first < one <= origin):
                comment = comments.pop(place)
                if comment.trailing and place == origin:
                    code[0] += f"  {comment.text}"
                else:
                    printed.add(lead + comment.text, origin)
        for one in code:
            printed.add(lead + one if one else "", origin)
    return printed


def _statements(node: Node) -> Iterator[Node]:
    """A statement and those in it, in source order. It may be gast's or Python's."""
    yield node
    clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    blocks = [getattr(node, "body", ()), *(clause.body for clause in clauses)]
    for block in (*blocks, getattr(node, "orelse", ()), getattr(node, "finalbody", ())):
        for inner in block:
            yield from _statements(inner)
