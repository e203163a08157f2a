"""What code learns about objects: `getattr` and `type`."""

from __future__ import annotations

import re

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.expressions import Expressions
from transpile.passes.analyse.types import (
    UNKNOWN,
    Changing,
    Known,
    Type,
    data,
    instance_of,
    is_number,
    join_all,
    number_kind,
    options_of,
)
from transpile.passes.tree import Node

_INTEGER = r"-?\d+"


def of_getattr(flow: Expressions, call: Node, args: list[Type]) -> Type | None:
    """Return the type of any attribute that a `getattr` call can name, or None if those aren't
    known.
    """
    owner, name, *default = args
    if type(data(name)) is str and not default:
        return flow.attribute(owner, data(name))
    written = len(call.args) == len(args) and not tree.contains(call.args, gast.Starred)
    pattern = _pattern(flow, call.args[1]) if written else None
    found: list[Type] = []
    for one in options_of(owner):
        instance = instance_of(one)
        names = flow.facts.attribute_names(instance) if instance else None
        if pattern is None or names is None:
            return None
        kinds = [flow.attribute(one, key) for key in sorted(names) if re.fullmatch(pattern, key)]
        found += kinds if kinds and data(name) is not UNKNOWN else [*kinds, *default]
    if not found or any(getattr(kind, "via", "") == "property" for kind in found):
        return None
    for kind in found if len(found) > 1 else ():
        if type(kind) is Changing:
            flow.note(call, effects.CHANGING, "it reads a number that changes", kind.slot)
    return join_all(found)


def of_type(flow: Expressions, call: Node, value: Type) -> Type | None:
    """Return the type of `type(value)` for an object.

    A tensor or a list may have another class in a graph.
    """
    instances = [instance_of(one) for one in options_of(value)]
    if None in instances or not flow.facts.sees_values:
        return None
    flow.note(call, effects.MISREAD, effects.MISREAD_WHY)
    return join_all(flow.facts.attribute(one or Known(None), "__class__") for one in instances)


def _pattern(flow: Expressions, node: Node) -> str | None:
    """A regular expression for the text that an expression gives, where only integers vary."""
    if type(text := data(flow.type(node))) is str:
        return re.escape(text)
    parts: list[str | None] = [None]
    if type(node) is gast.JoinedStr:
        parts = [_piece(flow, part) for part in node.values]
    elif type(node) is gast.BinOp and type(node.op) is gast.Add:
        parts = [_pattern(flow, node.left), _pattern(flow, node.right)]
    elif type(node) is gast.BinOp and type(node.op) is gast.Mod:
        parts = [_filled(flow, node.left, "%[ds]", "%", getattr(node.right, "elts", [node.right]))]
    elif type(node) is gast.Call and not node.keywords:
        if tree.method_call(node)[1] == "format":
            parts = [_filled(flow, node.func.value, r"\{\d*\}", "{", node.args)]
        elif tree.identifier(node.func) == "str" and len(node.args) == 1:
            parts = [_INTEGER if _is_integer(flow, node.args[0]) else None]
    return None if None in parts else "".join(map(str, parts))


def _piece(flow: Expressions, part: Node) -> str | None:
    if type(part) is gast.Constant:
        return re.escape(part.value)
    if part.format_spec is not None or part.conversion != -1:
        return None
    return _INTEGER if _is_integer(flow, part.value) else _pattern(flow, part.value)


def _filled(
    flow: Expressions, template: Node, hole: str, mark: str, values: list[Node]
) -> str | None:
    text = data(flow.type(template))
    if type(text) is not str or not all(_is_integer(flow, one) for one in values):
        return None
    pieces = re.split(hole, text)
    return None if mark in "".join(pieces) else _INTEGER.join(map(re.escape, pieces))


def _is_integer(flow: Expressions, node: Node) -> bool:
    return is_number(flow.type(node)) and number_kind(flow.type(node)) is int
