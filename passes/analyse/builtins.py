"""The types that Python's built-in functions, `math` and container methods give."""

from __future__ import annotations

import builtins
import math
from typing import Any

from transpile.passes.analyse.arithmetic import fold
from transpile.passes.analyse.types import (
    PYTHON,
    UNKNOWN,
    WEAK_DTYPES,
    Api,
    Known,
    Mapping,
    Number,
    Record,
    Seq,
    Size,
    Tensor,
    Type,
    data,
    element_of,
    is_number,
    is_python,
    is_strong,
    join,
    join_all,
    length_of,
    mapping,
    number_kind,
    of_data,
    sequence,
)

_NUMERIC = frozenset("abs min max sum round pow divmod int float bool any all".split())
_TEXTUAL = frozenset("str repr format sorted slice set frozenset ord chr".split())
_SCALAR_CLASSES: dict[str, Any] = {"int": int, "float": float, "bool": bool}
_CLASSES = {"list": list, "tuple": tuple, "dict": dict, "str": str, **_SCALAR_CLASSES}


def zipped(sources: list[Type]) -> Seq:
    lengths = [length_of(source) for source in sources]
    length = None if None in lengths else min((one or 0 for one in lengths), default=0)
    return Seq(list, sequence(tuple, map(element_of, sources)), length)


def listed(kind: type, source: Type) -> Seq:
    if isinstance(source, Seq):
        return Seq(kind, source.item, source.length, source.items)
    if isinstance(source, Mapping) and source.items is not None:
        return sequence(kind, (of_data(key) for key, _ in source.items))
    return Seq(kind, element_of(source), length_of(source))


def call_builtin(name: str, args: list[Type], keywords: dict[str, Type]) -> Type | None:
    """The result, or None if the call may have an effect or need a tensor's value in Python."""
    first = args[0] if args else UNKNOWN
    if name == "len":
        length = len(first.fields) if isinstance(first, Record) else length_of(first)
        unknown = Size(int) if isinstance(first, Tensor) else Number(int)
        return unknown if length is None else Known(length)
    if name == "range":
        counted = any(isinstance(one, Tensor) for one in args)
        return fold(range, *args) or Seq(
            list, Tensor((), "int64", "number") if counted else Number(int)
        )
    if name == "zip":
        return zipped(args)
    if name == "enumerate":
        return Seq(list, sequence(tuple, [Number(int), element_of(first)]), length_of(first))
    if name == "reversed":
        rows = listed(list, first)
        return Seq(list, rows.item, rows.length, rows.items and rows.items[::-1])
    if name in ("list", "tuple"):
        return listed(_CLASSES[name], first) if args else sequence(_CLASSES[name], ())
    if name == "dict":
        if not args:
            return mapping(keywords.items())
        pair = element_of(first)
        value = pair.items[-1] if isinstance(pair, Seq) and pair.items else UNKNOWN
        return first if isinstance(first, Mapping) and not keywords else Mapping(value)
    if name == "isinstance" and len(args) == 2:
        return _isinstance(first, args[1])
    if name in ("hasattr", "callable", "issubclass"):
        return Number(bool)
    if name in _NUMERIC | _TEXTUAL and all(map(is_python, [*args, *keywords.values()])):
        folded = None if keywords or "set" in name else fold(getattr(builtins, name), *args)
        return folded or (_numeric(name, args) if name in _NUMERIC else PYTHON)
    return _on_tensors(name, args) if name in _NUMERIC and args and not keywords else None


def _numeric(name: str, args: list[Type]) -> Type:
    if name in ("min", "max", "abs", "sum"):
        values = [element_of(one) if not is_number(one) else one for one in args]
        kind = number_kind(join_all(values))
        return Number(int if kind is bool and name in ("sum", "abs") else kind)
    if name == "divmod":
        return sequence(tuple, [Number(), Number()])
    return Number(bool if name in ("any", "all") else _SCALAR_CLASSES.get(name))


def _on_tensors(name: str, args: list[Type]) -> Type | None:
    first = args[0]
    if name in _SCALAR_CLASSES:
        if isinstance(first, Tensor):
            return Tensor((), WEAK_DTYPES[_SCALAR_CLASSES[name]], "number")
        return Number(_SCALAR_CLASSES[name]) if first is UNKNOWN else None
    if name == "abs":
        return first.shaped(first.shape) if isinstance(first, Tensor) else UNKNOWN
    if name in ("any", "all"):
        return Tensor((), "bool", "number") if isinstance(element_of(first), Tensor) else UNKNOWN
    if name == "sum":
        item = element_of(first)
        return Tensor() if is_strong(item) and length_of(first) else UNKNOWN
    if name in ("min", "max"):
        return join_all(args) if len(args) > 1 else element_of(first)
    return None


def _isinstance(value: Type, classes: Type) -> Type:
    options = classes.items if isinstance(classes, Seq) and classes.items else (classes,)
    names = [one.name.rpartition(".")[2] if isinstance(one, Api) else "" for one in options]
    if not all(name in _CLASSES or name == "Tensor" for name in names):
        return Number(bool)
    if is_strong(value) and not getattr(value, "variable", False):
        return Known("Tensor" in names)
    actual = value.kind if isinstance(value, Seq | Number) else None
    if isinstance(value, Known) and is_python(value):
        actual = type(value.value)
    if actual is None:
        return Number(bool)
    return Known(any(name in _CLASSES and issubclass(actual, _CLASSES[name]) for name in names))


def call_math(module: str, name: str, args: list[Type]) -> Type | None:
    """The result of a `math` or NumPy function, or None if it might read a tensor's value."""
    if module == "numpy":
        if not all(map(is_python, args)):
            return None
        scalar = args and all(map(is_number, args)) and name in ("sqrt", "log", "exp", "cos", "sin")
        return (fold(getattr(math, name), *args) or Number(float)) if scalar else PYTHON
    if any(isinstance(one, Tensor) for one in args) or not hasattr(math, name):
        return None
    whole = name in ("floor", "ceil", "trunc", "gcd", "comb", "factorial", "isqrt")
    kind = int if whole else bool if name.startswith("is") else None if name == "prod" else float
    cheap = name not in ("factorial", "comb", "perm")
    return (fold(getattr(math, name), *args) if cheap else None) or Number(kind)


def call_method(receiver: Type, name: str, args: list[Type]) -> tuple[Type, Type] | None:
    """The result of a container's method, and the container afterwards."""
    first = args[0] if args else UNKNOWN
    if isinstance(receiver, Mapping):
        return _dict_method(receiver, name, args)
    if not isinstance(receiver, Seq):
        method = getattr(data(receiver), name, None)
        pure = is_python(receiver) and all(map(is_python, args))
        return ((method and fold(method, *args)) or PYTHON, receiver) if pure else None
    if name in ("copy", "as_list"):
        return listed(list, receiver), receiver
    if name in ("index", "count", "num_elements"):
        return Number(int), receiver
    if name in ("append", "extend", "insert") and args:
        more = listed(list, first) if name == "extend" else sequence(list, args[-1:])
        if name != "insert" and receiver.items is not None and more.items is not None:
            return Known(None), sequence(list, receiver.items + more.items)
        lengths = (receiver.length, more.length)
        total = None if None in lengths else sum(size or 0 for size in lengths)
        return Known(None), Seq(list, join(receiver.item, more.item), total)
    if name == "reverse":
        return Known(None), Seq(list, receiver.item, receiver.length)
    if name == "pop":
        return receiver.item, Seq(list, receiver.item, receiver.length and receiver.length - 1)
    return None


def _dict_method(receiver: Mapping, name: str, args: list[Type]) -> tuple[Type, Type] | None:
    result: Type
    if name == "keys":
        result = listed(list, receiver)
    elif name in ("values", "items"):
        pairs = receiver.items
        if pairs is None:
            pair = sequence(tuple, [PYTHON, receiver.item])
            result = Seq(list, pair if name == "items" else receiver.item)
        elif name == "items":
            result = sequence(list, (sequence(tuple, [of_data(k), v]) for k, v in pairs))
        else:
            result = sequence(list, (value for _, value in pairs))
    elif name == "get" and args:
        default = args[1] if len(args) > 1 else Known(None)
        if receiver.items is None or data(args[0]) is UNKNOWN:
            result = join(receiver.item, default)
        else:
            result = dict(receiver.items).get(data(args[0]), default)
    elif name == "copy":
        result = receiver
    elif name == "update" and len(args) == 1 and isinstance(args[0], Mapping):
        return Known(None), Mapping(join(receiver.item, args[0].item))
    else:
        return None
    return result, receiver
