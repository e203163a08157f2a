"""Parse a module within the stated limits, and turn its tree into gast's at little cost."""

from __future__ import annotations

import ast
import warnings
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.tree import Node
from transpile.runtime.errors import Problem, TranspileError

LARGEST_FILE = 16 << 20
"""The size of the largest file, in bytes, or in characters for a string."""


def too_large(filename: str) -> TranspileError:
    cause = f"it is larger than {LARGEST_FILE >> 20} MiB"
    return TranspileError(Problem(filename, 0, "", cause, "split the module, or exclude it"))


def parse(text: str, filename: str) -> ast.Module:
    if len(text) > LARGEST_FILE:
        raise too_large(filename)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text, filename)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", 0) or text.count("\n", 0, max(text.find("\0"), 0)) + 1
        cause = f"syntax error: {getattr(error, 'msg', error)}"
        fix = "fix the syntax, or run transpile with the Python that this file is written for"
        raise TranspileError(Problem(filename, line, "", cause, fix)) from None
    except (RecursionError, MemoryError):
        cause, fix = "the code nests too deep for Python", "split the longest expression"
        raise TranspileError(Problem(filename, 0, "", cause, fix)) from None


_MARKS = {
    kind: getattr(gast, kind.__name__)()
    for base in (ast.expr_context, ast.operator, ast.unaryop, ast.cmpop, ast.boolop)
    for kind in base.__subclasses__()
    if hasattr(gast, kind.__name__)
}
_PARAMETER, _STORE = gast.Param(), gast.Store()


class _Twins(dict[type, tuple[type, tuple[str, ...], dict[str, Any]]]):
    """gast's class for each of Python's, the fields that both have, and those only gast has."""

    def __missing__(self, kind: Any) -> tuple[type, tuple[str, ...], dict[str, Any]]:
        twin = getattr(gast, kind.__name__)
        more = {field: None for field in twin._fields if field not in kind._fields}
        self[kind] = twin, () if kind is ast.Constant else kind._fields, more
        return self[kind]


_TWINS = _Twins()


def adopt(root: ast.AST, line_offset: int = 0) -> Node:
    """What `gast.ast_to_gast` gives, made in place of `root`: ten times as fast, at any depth."""
    pending: list[Any] = [root]
    while pending:
        node = pending.pop()
        kind, fields = type(node), node.__dict__
        if line_offset and "lineno" in fields:
            fields["lineno"] += line_offset
            fields["end_lineno"] += line_offset
        if kind is ast.Name:
            node.__class__ = gast.Name
            fields["ctx"] = _MARKS[type(fields["ctx"])]
            fields["annotation"] = fields["type_comment"] = None
            continue
        if kind is ast.arg:
            node.__class__, node.id, node.ctx = gast.Name, fields.pop("arg"), _PARAMETER
            pending += filter(None, [node.annotation])
            continue
        node.__class__, shared, more = _TWINS[kind]
        for field in shared:
            value = fields.get(field)
            if type(value) is list:
                if field == "ops":
                    fields[field] = [_MARKS[type(one)] for one in value]
                else:
                    pending += [one for one in value if isinstance(one, ast.AST)]
            elif type(value) in _MARKS:
                fields[field] = _MARKS[type(value)]
            elif isinstance(value, ast.AST):
                pending.append(value)
        for field in more:
            fields[field] = [] if field == "type_params" else None
        if kind is ast.ExceptHandler and node.name:
            node.name = tree.locate(gast.Name(node.name, _STORE, None, None), node)
    return root
