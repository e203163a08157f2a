"""The types that Python's operators give: on plain data, on containers, and on tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import gast

from transpile.passes.analyse import shapes
from transpile.passes.analyse.types import (
    PYTHON,
    UNKNOWN,
    UNSET,
    WEAK_DTYPES,
    DType,
    Known,
    Mapping,
    Mixed,
    Number,
    Seq,
    Tensor,
    Type,
    data,
    is_number,
    is_python,
    is_strong,
    join,
    number_kind,
    of_data,
    options_of,
    sequence,
)
from transpile.passes.tree import Node

OPERATORS: dict[type, Callable[..., Any]] = {
    getattr(gast, node): getattr(operator, function)
    for node, function in (
        pair.split(":")
        for pair in (
            "Add:add Sub:sub Mult:mul Div:truediv FloorDiv:floordiv Mod:mod Pow:pow LShift:lshift"
            " RShift:rshift BitAnd:and_ BitOr:or_ BitXor:xor MatMult:matmul USub:neg UAdd:pos"
            " Invert:invert Not:not_ Eq:eq NotEq:ne Lt:lt LtE:le Gt:gt GtE:ge"
        ).split()
    )
}
OPERATORS[gast.In] = lambda item, within: item in within
OPERATORS[gast.NotIn] = lambda item, within: item not in within
_LARGEST_FOLD = 100_000


def fold(function: Callable[..., Any], *kinds: Type) -> Type | None:
    """Apply a pure function to plain data. None if the data isn't known or the function fails."""
    values = [data(kind) for kind in kinds]
    if any(value is UNKNOWN for value in values):
        return None
    if function in (operator.pow, operator.lshift, operator.mul, pow):
        huge = 64 if function is not operator.mul else _LARGEST_FOLD
        grows = function is not operator.mul or not all(map(is_number, kinds))
        if grows and type(values[0]) is not float and type(values[1]) is int and values[1] > huge:
            return None
    try:
        return of_data(function(*values))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None


def arithmetic_kind(op: Node, left: Type, right: Type) -> type | None:
    """Whether Python gives a bool, an int or a float."""
    kinds = {number_kind(left), number_kind(right)}
    if isinstance(op, gast.Div) or float in kinds:
        return float
    if None in kinds or (isinstance(op, gast.Pow) and not isinstance(right, Known)):
        return None
    if isinstance(op, gast.Pow) and data(right) < 0:
        return float
    logical = isinstance(op, gast.BitAnd | gast.BitOr | gast.BitXor)
    return bool if logical and kinds == {bool} else int


def _numeric(kind: Type) -> bool:
    return is_number(kind) or (isinstance(kind, Tensor) and kind.weak == "number")


def item_of(owner: Type, key: Type) -> Type:
    wanted = data(key)
    if isinstance(owner, Seq):
        if type(wanted) is slice and owner.length is not None and wanted.step != 0:
            if owner.items is not None:
                return sequence(owner.kind, owner.items[wanted])
            return Seq(owner.kind, owner.item, len(range(owner.length)[wanted]))
        if type(wanted) is slice or key == Number(slice):
            return Seq(owner.kind, owner.item)
        if type(wanted) is int and owner.items and -len(owner.items) <= wanted < len(owner.items):
            return owner.items[wanted]
        return UNKNOWN if owner.item is UNSET else owner.item
    if isinstance(owner, Mapping):
        found = [value for name, value in owner.items or () if name == wanted]
        return found[0] if found else owner.item
    return fold(operator.getitem, owner, key) or (PYTHON if is_python(owner) else UNKNOWN)


def combine_sequences(op: Node, left: Type, right: Type) -> Type:
    if isinstance(op, gast.Add) and isinstance(left, Seq) and isinstance(right, Seq):
        if left.items is not None and right.items is not None:
            return sequence(left.kind, left.items + right.items)
        lengths = (left.length, right.length)
        total = None if None in lengths else sum(size or 0 for size in lengths)
        return Seq(left.kind, join(left.item, right.item), total)
    rows, times = (left, right) if isinstance(left, Seq) else (right, left)
    if isinstance(op, gast.Mult) and isinstance(rows, Seq) and is_number(times):
        count = data(times)
        if rows.items is not None and type(count) is int and count <= _LARGEST_FOLD:
            return Seq(rows.kind, rows.item, len(rows.items * count), rows.items * count)
        return Seq(rows.kind, rows.item)
    return UNKNOWN


def combine_tensors(op: Node, left: Type, right: Type, *, test: bool = False) -> Type:
    divides = isinstance(op, gast.Div)
    if is_strong(left) or is_strong(right):
        if isinstance(op, gast.MatMult):
            x, y = (side if isinstance(side, Tensor) else Tensor() for side in (left, right))
            return shapes.matmul(x, y)
        return shapes.elementwise([left, right], divides=divides, test=test)
    if _numeric(left) and _numeric(right):
        shape = shapes.broadcast([getattr(side, "shape", ()) for side in (left, right)])
        kind = bool if test else arithmetic_kind(op, left, right)
        return Tensor(shape, WEAK_DTYPES[kind] if kind else None, "number")
    if all(isinstance(side, Tensor | Mixed) or is_number(side) for side in (left, right)):
        if Mixed in (type(left), type(right)):
            return Mixed(shapes.elementwise([left, right], divides=divides, test=test))
        plain = [Tensor(s.shape, s.dtype) if isinstance(s, Tensor) else s for s in (left, right)]
        result = shapes.elementwise(plain, divides=divides, test=test)
        return Tensor(result.shape, result.dtype, "array")
    return UNKNOWN


def compare(op: Node, left: Type, right: Type) -> Type:
    if isinstance(op, gast.Is | gast.IsNot):
        for this, other in ((left, right), (right, left)):
            if this == Known(None) and other not in (UNKNOWN, PYTHON, UNSET):
                answers = {option == this for option in options_of(other)}
                if len(answers) == 1:
                    return Known(answers.pop() is isinstance(op, gast.Is))
        return Number(bool)
    if (
        isinstance(left, DType)
        and isinstance(right, DType)
        and isinstance(op, gast.Eq | gast.NotEq)
    ):
        return Known((left == right) is isinstance(op, gast.Eq))
    if isinstance(op, gast.In | gast.NotIn):
        if isinstance(right, Mapping) and right.items is not None:
            right = of_data([key for key, _ in right.items])
        on_tensor = isinstance(left, Tensor) or isinstance(right, Tensor)
        return fold(OPERATORS[type(op)], left, right) or (UNKNOWN if on_tensor else Number(bool))
    if is_python(left) and is_python(right):
        shapes_compared = (
            isinstance(left, Seq) and isinstance(right, Seq) and left.kind is not right.kind
        )
        return (None if shapes_compared else fold(OPERATORS[type(op)], left, right)) or Number(bool)
    if any(isinstance(side, Known) and not is_number(side) for side in (left, right)):
        return Number(bool)
    return combine_tensors(op, left, right, test=True)
