"""Tell a Cell that only hands its input back, as dropout and stochastic depth do in eval mode."""

from __future__ import annotations

import ast
import functools
import types
from collections.abc import Set
from typing import Any

from mindspore import nn

from transpile.runtime.mindspore import layers
from transpile.runtime.mindspore.lifting import definition
from transpile.runtime.objects import signature
from transpile.runtime.objects.functions import unwrap
from transpile.runtime.objects.repeated import CannotShare

_TESTS = (ast.BoolOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.Attribute, ast.Name)


def passes_through(cell: Any) -> tuple[dict[str, Any], Set[types.CodeType]] | None:
    """If a Cell returns its one argument at once: the settings in it, and its code."""
    construct = unwrap(type(cell).construct) if isinstance(cell, nn.Cell) else None
    if not isinstance(construct, types.FunctionType) or (test := _early_return(construct)) is None:
        return None
    names, code = test
    values = {name: getattr(cell, name, cell) for name in names}
    if not all(map(_is_plain, values.values())) or layers.more_than_construct(cell):
        return None
    if not eval(code, {construct.__code__.co_varnames[0]: types.SimpleNamespace(**values)}):
        return None
    cells = [one for _, one in cell.cells_and_names()]
    if any(one._params or one._buffers or layers.has_hooks(one) for one in cells):
        return None
    found = [(name, one) for inner in cells for name, one in layers.own_attributes(inner)]
    settings = {name: [one for other, one in found if other == name] for name, _ in found}
    return settings, frozenset([construct.__code__])


def _is_plain(value: Any) -> bool:
    return signature.kind_of(value) in (signature.PLAIN, signature.FLOAT)


@functools.lru_cache(maxsize=256)
def _early_return(construct: Any) -> tuple[list[str], Any] | None:
    """For code that starts `if test: return x`, the attributes of `self` in the test, and that."""
    try:
        node = definition(construct) if construct.__code__.co_argcount == 2 else None
    except CannotShare:
        return None
    if node is None or construct.__kwdefaults__:
        return None
    receiver, given = construct.__code__.co_varnames[:2]
    first = node.body[bool(ast.get_docstring(node)) and len(node.body) > 1]
    test, step = (
        (first.test, first.body[0]) if type(first) is ast.If else (ast.Constant(True), first)
    )
    if type(step) is not ast.Return or getattr(step.value, "id", "") != given:
        return None
    parts = [one for one in ast.walk(test) if isinstance(one, ast.expr)]
    read = [one for one in parts if type(one) is ast.Attribute]
    own = all(getattr(one.value, "id", "") == receiver for one in read)
    names = sum(type(one) is ast.Name for one in parts)
    if not (own and names == len(read) and all(isinstance(one, _TESTS) for one in parts)):
        return None
    expression = ast.fix_missing_locations(ast.Expression(test))
    return [one.attr for one in read], compile(expression, "<test>", "eval")
