"""Print a tree, check that the text means the same, and put the user's comments back."""

from __future__ import annotations

import ast
import sys
from dataclasses import dataclass, field

import astor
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


class _Generator(astor.SourceGenerator):
    """astor predates Python 3.9's subscripts, and puts brackets round each part of one."""

    def visit_Subscript(self, node: ast.Subscript) -> None:
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        self.write(node.value, "[")
        for position, part in enumerate(parts):
            astor.code_gen.set_precedence(astor.op_util.Precedence.Comma, part)
            self.write(", " if position else "", part)
        lone = isinstance(node.slice, ast.Tuple) and len(parts) < 2
        self.write(("," if parts else "()") if lone else "", "]")

    def visit_ListComp(self, node: ast.ListComp) -> None:
        astor.code_gen.set_precedence(astor.op_util.Precedence.Comma, node.elt)
        super().visit_ListComp(node)


def _string(text: str, *_: object, **__: object) -> str:
    shown = repr(text)
    return f'"{shown[1:-1]}"' if '"' not in text and shown[0] == "'" else shown


def _with_astor(node: ast.AST) -> str:
    return astor.to_source(
        node, pretty_source="".join, pretty_string=_string, source_generator_class=_Generator
    )


def _checked_text(node: ast.stmt, width: int) -> tuple[str, ast.stmt]:
    wanted = ast.dump(ast.fix_missing_locations(node))
    for render, limit in ((_with_astor, width), (ast.unparse, width), (ast.unparse, sys.maxsize)):
        try:
            lines = render(node).split("\n")
            text = "\n".join(part for line in lines for part in wrap(line, limit))
            (parsed,) = ast.parse(text).body
        except (AttributeError, AssertionError, SyntaxError, TypeError, ValueError):
            continue  # astor can't print some modern syntax
        if ast.dump(parsed) == wanted:
            return text, parsed
    raise ValueError("the printed code doesn't mean the same as its tree")


def to_text(
    node: Node, comments: dict[int, Comment], indent: str = "", unit: str = "    "
) -> Printed:
    """Print one statement. The comments that it takes are removed from `comments`."""
    standard = gast.gast_to_ast(node)
    origins = [
        getattr(one, "lineno", 0) or 0 for one in ast.walk(standard) if isinstance(one, ast.stmt)
    ]
    text, parsed = _checked_text(standard, _WIDTH - len(indent))
    starts: dict[int, int] = {}
    for origin, one in zip(origins, (one for one in ast.walk(parsed) if isinstance(one, ast.stmt))):
        starts.setdefault(one.lineno, origin)
    function_ends = {one.end_lineno for one in ast.walk(parsed) if isinstance(one, ast.FunctionDef)}
    printed, origin = Printed(), origins[0]
    for number, line in enumerate(text.rstrip("\n").split("\n"), 1):
        code = line.lstrip(" ")
        depth = len(line) - len(code)
        lead = indent + unit * (depth // 4) + " " * (depth % 4)
        if number in starts:
            origin = starts[number]
            if number - 1 in function_ends and printed.lines[-1]:
                printed.add("", origin)
            first = origin - origin % tree.LINES_PER_FILE
            for place in sorted(one for one in comments if first < one <= origin):
                comment = comments.pop(place)
                if comment.trailing and place == origin:
                    code += f"  {comment.text}"
                else:
                    printed.add(lead + comment.text, origin)
        printed.add(lead + code.rstrip() if code else "", origin)
    return printed
