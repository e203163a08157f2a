"""Break a long line where a person would: before its loosest operators, or after its commas."""

from __future__ import annotations

import ast

_STEP = "    "


def wrap(line: str, width: int) -> list[str]:
    """The lines for one simple statement. Anything else comes back as it is."""
    code = line.lstrip(" ")
    indent = line[: len(line) - len(code)]
    if len(line) <= width or not code.isascii():  # columns count bytes
        return [line]
    try:
        (node,) = ast.parse(code).body
    except (SyntaxError, ValueError):
        return [line]
    value = getattr(node, "value", None)
    if not isinstance(value, ast.expr) or value.end_col_offset != len(code):
        return [line]
    head = indent + code[: value.col_offset]
    if isinstance(value, ast.Call):
        return _expression(code, value, head, indent, "", width)
    return [
        head + "(",
        *_expression(code, value, indent + _STEP, indent + _STEP, "", width),
        indent + ")",
    ]


def _source(code: str, node: ast.AST) -> str:
    return code[node.col_offset : node.end_col_offset]  # type: ignore[attr-defined]


def _expression(
    code: str, node: ast.expr, head: str, indent: str, tail: str, width: int
) -> list[str]:
    whole = head + _source(code, node) + tail
    if len(whole) <= width:
        return [whole]
    if isinstance(node, ast.Call) and (node.args or node.keywords):
        parts: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
        opening = code[node.col_offset : parts[0].col_offset]
        if opening.rstrip("(") + "(" == opening and _source(code, node).endswith(
            _source(code, parts[-1]) + ")"
        ):
            inner = indent + _STEP
            joined = inner + ", ".join(_source(code, part) for part in parts)
            lines = (
                [joined]
                if len(joined) <= width
                else [
                    line
                    for part in parts
                    for line in _expression(code, part, inner, inner, ",", width)  # type: ignore[arg-type]
                ]
            )
            return [head + opening, *lines, indent + ")" + tail]
    if isinstance(node, ast.BinOp) and head.strip() == "":
        return _chain(code, node, indent, tail)
    return [whole]


def _chain(code: str, node: ast.BinOp, indent: str, tail: str) -> list[str]:
    """Return the lines for `a + b - c`, with one term on each."""
    additive = isinstance(node.op, ast.Add | ast.Sub)
    cuts, part = [], node
    while True:
        gap = code[part.left.end_col_offset : part.right.col_offset]
        cuts.append((part.left.end_col_offset or 0) + gap.index(" "))
        left = part.left
        if not isinstance(left, ast.BinOp) or gap.startswith(")"):
            break
        if isinstance(left.op, ast.Add | ast.Sub) != additive:
            break
        part = left
    edges = [node.col_offset, *reversed(cuts), node.end_col_offset]
    lines = [indent + code[start:end].strip() for start, end in zip(edges, edges[1:])]
    return [*lines[:-1], lines[-1] + tail]
