"""Find the source of a live function, and the user's line behind a line of a tree."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
import time
import types
from dataclasses import dataclass

import gast

from transpile.frontend import comments
from transpile.passes import tree
from transpile.passes.emit.printer import Comment
from transpile.passes.tree import Node
from transpile.runtime.objects.functions import codes

_files: dict[str, int] = {}
_written: dict[str, tuple[Source, list[int]]] = {}
"""For the file of each function that we have written: its tree, and the origin of each line."""
_STARTED = time.time() - time.process_time() - 60


class NoSource(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix


@dataclass(frozen=True)
class Source:
    node: Node
    comments: dict[int, Comment]
    directives: dict[int, str]


def place(line: int) -> tuple[str, int]:
    """The file and line that a tree's line stands for."""
    number, line = divmod(line, tree.LINES_PER_FILE)
    return next((name for name, k in _files.items() if k == number), ""), line


def line_in(file: str, number: int) -> int:
    """The line of a tree that stands for a line of a file."""
    if file in _written:
        return _written[file][1][number - 1]
    return _files.setdefault(file, len(_files) + 1) * tree.LINES_PER_FILE + number


def line(code: types.CodeType) -> int:
    return line_in(code.co_filename, code.co_firstlineno)


def is_ours(file: str) -> bool:
    return file.startswith(os.path.dirname(__file__) + os.sep)


def text(function: types.FunctionType) -> list[str]:
    """The lines of its definition, if its file is there."""
    lines = linecache.getlines(function.__code__.co_filename)
    return inspect.getblock(lines[function.__code__.co_firstlineno - 1 :]) if lines else []


def register(code: types.CodeType, source: Source, origins: list[int]) -> None:
    """Record the source of a function that we have written, with the user's lines behind it."""
    _written[code.co_filename] = source, origins


def of(function: types.FunctionType) -> Source:
    code = function.__code__
    if code.co_filename in _written:
        return _written[code.co_filename][0]
    return _read(code, code.co_filename, code.co_firstlineno, _Namespace(function.__globals__))


class _Namespace:
    """Globals that ride along in a cache's key without being part of it."""

    def __init__(self, names: dict[str, object]) -> None:
        self.names = names

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Namespace)

    def __hash__(self) -> int:
        return 0


@functools.lru_cache(maxsize=1024)
def _read(code: types.CodeType, file: str, first: int, namespace: _Namespace) -> Source:
    linecache.checkcache(file)
    lines = linecache.getlines(file, namespace.names)
    namespace.names = {}
    if not lines:
        fix = "define it in a file or a notebook cell, not at a prompt or through `exec`"
        raise NoSource("its source isn't available", fix)
    offset = line_in(file, 0)
    try:
        if _edited(code, file, lines):
            raise SyntaxError
        if code.co_name == "<lambda>":
            node, text = _lambda(code, ast.parse("".join(lines))), ""
        else:
            text = "".join(inspect.getblock(lines[first - 1 :]))
            indented = text[:1] in " \t"
            module: Node = ast.parse("if 1:\n" * indented + text)
            node = module.body[0].body[0] if indented else module.body[0]
            ast.increment_lineno(node, first - 1 - indented)
        if getattr(node, "name", "<lambda>") != code.co_name:
            raise SyntaxError
    except (SyntaxError, IndexError):
        fix = "import the module again, or restart the program"
        raise NoSource("its file has changed since it was imported", fix) from None
    kept, directives = comments.read(text, file, first)
    return Source(
        gast.ast_to_gast(ast.increment_lineno(node, offset)),
        {line + offset: comment for line, comment in kept.items()},
        {line + offset: word for line, word in directives.items()},
    )


def _fingerprint(code: types.CodeType) -> tuple[object, ...]:
    constants = [
        _fingerprint(c) if isinstance(c, types.CodeType) else repr(c) for c in code.co_consts
    ]
    return code.co_name, code.co_code, code.co_names, constants


def _edited(code: types.CodeType, file: str, lines: list[str]) -> bool:
    """Whether the file no longer holds the code that runs. Only a recent file is checked."""
    try:
        if os.stat(file).st_mtime < _STARTED:
            return False
    except OSError:
        return False  # a notebook's cell, which never changes
    if any(name.startswith("@py") for one in codes(code) for name in one.co_names):
        return False  # pytest has rewritten its asserts
    whole = compile("".join(lines), file, "exec", dont_inherit=True)
    same_line = (one for one in codes(whole) if one.co_firstlineno == code.co_firstlineno)
    return _fingerprint(code) not in map(_fingerprint, same_line)


def _lambda(code: types.CodeType, module: ast.Module) -> ast.AST:
    found = [
        n for n in ast.walk(module) if isinstance(n, ast.Lambda) and n.lineno == code.co_firstlineno
    ]
    if len(found) > 1 and hasattr(code, "co_positions"):
        spots = [(line, column) for line, _, column, end in code.co_positions() if line and end]

        def holds(body: ast.expr) -> bool:
            start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            return all(start <= spot <= end for spot in spots)

        found = [node for node in found if holds(node.body)][-1:]
    if len(found) != 1:
        raise NoSource("its line holds several lambdas", "give this lambda a line of its own")
    return found[0]
