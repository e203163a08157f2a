"""What can be known about a value before the program runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from transpile.passes import tree
from transpile.passes.analyse.causes import Cause

Shape = tuple[int | None, ...]

PLAIN = (bool, int, float, str, bytes, range, slice, type(None), type(...))
WEAK_DTYPES: dict[type | None, str] = {
    bool: "bool",
    int: "int64",
    float: "float64",
    None: "float64",
}


class Type:
    """The base of all types."""


@dataclass(frozen=True)
class Special(Type):
    name: str


UNKNOWN: Type = Special("unknown")
UNSET: Type = Special("unset")
"""Nothing yet: the items of an empty list, or a variable before its first value."""
PYTHON: Type = Special("python")
"""Some plain Python value, such as a string or a dtype. Never a tensor."""


@dataclass(frozen=True, eq=False)
class Known(Type):
    """One particular Python object."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if type(other) is not Known or type(other.value) is not type(self.value):
            return False
        return self.value is other.value or (
            type(self.value) in PLAIN and repr(self.value) == repr(other.value)
        )

    def __hash__(self) -> int:
        return hash(type(self.value)) if type(self.value) in PLAIN else id(self.value)


@dataclass(frozen=True)
class Number(Type):
    """A Python number whose value isn't known."""

    kind: type | None = None


@dataclass(frozen=True)
class Changing(Number):
    """The number in a global or an attribute, which is to be read anew on every call."""

    slot: Any = None


@dataclass(frozen=True)
class Size(Number):
    """The size of an axis, which may depend on a tensor's values."""


@dataclass(frozen=True)
class DType(Type):
    name: str


@dataclass(frozen=True)
class Tensor(Type):
    """A value in the graph.

    `weak` says what eager code has in its place: "number" for a Python number, "array" for a NumPy
    array. Such a value takes the dtype of the tensor that it meets.
    """

    shape: Shape | None = None
    dtype: str | None = None
    weak: str = ""
    variable: bool = False

    @property
    def sizes(self) -> tuple[int, ...] | None:
        """The shape, if all of it is known."""
        return None if self.shape is None or None in self.shape else self.shape  # type: ignore[return-value]

    @property
    def settled(self) -> bool:
        return self.sizes is not None and self.dtype is not None

    @property
    def floating(self) -> bool:
        return "float" in (self.dtype or "")

    def shaped(self, shape: Sequence[int | None] | None) -> Tensor:
        return Tensor(None if shape is None else tuple(shape), self.dtype, self.weak)


@dataclass(frozen=True)
class Mixed(Type):
    """A Python number on some paths and a tensor on others, like a loss that starts at 0."""

    tensor: Tensor


@dataclass(frozen=True)
class Seq(Type):
    """A list or tuple. `item` covers every element; `items` has each one, where that is known."""

    kind: type
    item: Type = UNKNOWN
    length: int | None = None
    items: tuple[Type, ...] | None = None


@dataclass(frozen=True)
class Mapping(Type):
    item: Type = UNKNOWN
    items: tuple[tuple[Any, Type], ...] | None = None


@dataclass(frozen=True)
class Record(Type):
    """A named tuple or a dataclass instance."""

    cls: Any
    fields: tuple[tuple[str, Type], ...]


@dataclass(frozen=True)
class Partial(Type):
    """A `functools.partial` that was made outside the function."""

    function: Type
    args: tuple[Type, ...]
    keywords: tuple[tuple[str, Type], ...]


@dataclass(frozen=True)
class Api(Type):
    """A module, function or class of a library, by its dotted name."""

    name: str


@dataclass(frozen=True)
class Effect(Type):
    """Something that an expression does besides giving a value. See `effects.py` for the kinds."""

    kind: str
    text: str
    line: int = 0
    subject: Any = field(default=None, compare=False)
    cause: Cause = Cause.OTHER

    @property
    def why(self) -> str:
        """The text, with the subject's source in place of `{}`. Most are never asked for."""
        return self.text.replace("{}", tree.quote(self.subject)) if "{}" in self.text else self.text


@dataclass(frozen=True)
class Operator(Type):
    """An instance of a framework's operator or layer class."""

    name: str
    settings: tuple[tuple[str, Type], ...] = ()
    effects: tuple[Effect, ...] = ()
    instance: Known | None = None
    children: tuple[Type, ...] = ()
    """What its own code calls."""
    chain: bool = False
    """Whether it calls its children one after another, and does nothing else."""
    keys: tuple[str, ...] = ()
    """The name of each child, if it is a dict of layers."""


@dataclass(frozen=True)
class Method(Type):
    """A method of a tensor or of a built-in container."""

    receiver: Type
    name: str


@dataclass(frozen=True)
class Function(Type):
    """A function of the user's. `scope` is None for one that the function in hand defines."""

    node: Any
    scope: Any = None
    receiver: Type | None = None
    via: str = ""
    """How it is reached: "" directly, or through a "property", a "cell", a "keras" layer, or
    something "opaque" that does more than call it, such as a hook or a decorator."""
    enclosing: Any = field(default=None, compare=False)


@dataclass(frozen=True)
class OneOf(Type):
    """One of several objects, like the elements of a list of layers."""

    options: tuple[Type, ...]


_OBJECTS = (Known, Api, Operator, Function, OneOf, Method)


def options_of(kind: Type) -> tuple[Type, ...]:
    return kind.options if isinstance(kind, OneOf) else (kind,)


def instance_of(kind: object) -> Known | None:
    """The one object that a type stands for, unless that is plain data."""
    known = kind.instance if isinstance(kind, Operator) else kind
    return known if isinstance(known, Known) and type(known.value) not in PLAIN else None


def is_object(kind: Type) -> bool:
    """Whether the value is a layer, a function, a class or the like."""
    return isinstance(kind, _OBJECTS) and not is_python(kind)


def is_callable(kind: Type) -> bool | None:
    """Whether the value can be called, or None if that isn't known."""
    options = options_of(kind)
    answers: set[bool | None] = {callable(one.value) for one in options if isinstance(one, Known)}
    answers |= {
        type(one) in (Function, Operator) or None for one in options if type(one) is not Known
    }
    return answers.pop() if len(answers) == 1 else None


def sequence(kind: type, items: Iterable[Type]) -> Seq:
    listed = tuple(items)
    distinct = dict(zip(map(id, listed), listed)).values()
    return Seq(kind, join_all(distinct), len(listed), listed)


def variety(kind: Seq | Mapping) -> list[Type]:
    """The types of a container's items, without most repeats."""
    if kind.items is None:
        return [kind.item]
    items: Any = kind.items if isinstance(kind, Seq) else [value for _, value in kind.items]
    return list(dict(zip(map(id, items), items)).values())


def holds(kind: Type, test: Callable[[Type], bool]) -> bool:
    """Whether a value, or any item of it at any depth, passes a test."""
    if isinstance(kind, Seq | Mapping):
        return any(holds(item, test) for item in variety(kind))
    return test(kind)


def mapping(items: Iterable[tuple[Any, Type]]) -> Mapping:
    listed = tuple(items)
    return Mapping(join_all(value for _, value in listed), listed)


def of_data(value: Any) -> Type:
    """The type of plain data."""
    if type(value) in (list, tuple):
        return sequence(type(value), map(of_data, value))
    return Known(value)


def data(kind: Type) -> Any:
    """The plain data that a type stands for, or `UNKNOWN`."""
    if isinstance(kind, Known) and type(kind.value) in PLAIN:
        return kind.value
    if isinstance(kind, Seq) and kind.items is not None:
        values = []
        for item in kind.items:
            values.append(data(item))
            if values[-1] is UNKNOWN:
                return UNKNOWN
        return kind.kind(values)
    return UNKNOWN


def is_number(kind: Type) -> bool:
    return isinstance(kind, Number) or (
        isinstance(kind, Known) and type(kind.value) in (bool, int, float)
    )


def number_kind(kind: Type) -> type | None:
    if isinstance(kind, Tensor):
        return {"bool": bool, "int64": int, "float64": float}.get(kind.dtype or "")
    return type(kind.value) if isinstance(kind, Known) else getattr(kind, "kind", None)


def is_python(kind: Type) -> bool:
    """Whether the value is plain Python data through and through."""
    if isinstance(kind, Seq | Mapping):
        return is_python(kind.item)
    if isinstance(kind, Known):
        return type(kind.value) in PLAIN
    return kind is PYTHON or isinstance(kind, Number | DType)


def is_weak(kind: Type) -> bool:
    return isinstance(kind, Tensor) and bool(kind.weak)


def is_strong(kind: Type) -> bool:
    """Whether the value is a tensor in eager code too."""
    return isinstance(kind, Tensor) and not kind.weak


def may_be_tensor(kind: Type) -> bool:
    return kind is UNKNOWN or isinstance(kind, Tensor | Mixed)


def sizes_of(kind: Type) -> tuple[int, ...] | None:
    return kind.sizes if isinstance(kind, Tensor) else None


def weaken(kind: Type) -> Type:
    """What a Python number becomes once its value depends on a tensor."""
    return Tensor((), WEAK_DTYPES[number_kind(kind)], "number") if is_number(kind) else kind


def length_of(kind: Type) -> int | None:
    if isinstance(kind, Tensor):
        return kind.shape[0] if kind.shape else None
    if isinstance(kind, Known) and type(kind.value) in (range, str):
        return len(kind.value)
    if isinstance(kind, Mapping) and kind.items is not None:
        return len(kind.items)
    return kind.length if isinstance(kind, Seq) else None


def element_of(kind: Type) -> Type:
    """What a `for` over the value yields."""
    if isinstance(kind, Tensor):
        return kind.shaped(kind.shape[1:] if kind.shape else None)
    if isinstance(kind, Known) and type(kind.value) is range:
        return Number(int)
    if isinstance(kind, Mapping) and kind.items is not None:
        return join_all(of_data(key) for key, _ in kind.items)
    if isinstance(kind, Record):
        return join_all(value for _, value in kind.fields)
    return kind.item if isinstance(kind, Seq) else UNKNOWN


def is_stackable(kind: Type) -> bool:
    """Whether the value is a list of tensors that are known to agree in shape and dtype."""
    return isinstance(kind, Seq) and isinstance(kind.item, Tensor) and kind.item.settled


def is_dynamic(kind: Type) -> bool:
    """Whether an argument holds a tensor with a dynamic axis, or is a list of any length."""
    if isinstance(kind, Seq | Mapping):
        return kind.items is None or any(map(is_dynamic, variety(kind)))
    if isinstance(kind, Record):
        return any(is_dynamic(value) for _, value in kind.fields)
    return isinstance(kind, Tensor) and None in (kind.shape or ())


def is_ragged(kind: Type) -> bool:
    """Whether the value is a list whose elements are known to differ."""
    if not isinstance(kind, Seq) or kind.items is None or is_python(kind):
        return False
    looks = {(i.shape, i.dtype) if isinstance(i, Tensor) else type(i) for i in variety(kind)}
    return len(looks) > 1


def join_all(kinds: Iterable[Type]) -> Type:
    listed = list(kinds)
    if len(listed) > 2 and all(isinstance(k, _OBJECTS) and not is_python(k) for k in listed):
        return _one_of(listed)  # a long list of layers, in one step
    return functools.reduce(join, listed, UNSET)


def _one_of(kinds: Sequence[Type]) -> Type:
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    options = [o for one in kinds for o in (one.options if type(one) is OneOf else (one,))]
    return OneOf(tuple(dict.fromkeys(options)))


def join(a: Type, b: Type) -> Type:
    """The most that is known of a value that is either `a` or `b`."""
    if a is b or b is UNSET or a == b:
        return a
    if a is UNSET:
        return b
    if is_number(a) and is_number(b):
        return Number(number_kind(a) if number_kind(a) is number_kind(b) else None)
    if isinstance(a, Tensor | Mixed) or isinstance(b, Tensor | Mixed):
        return _join_tensors(a, b)
    if isinstance(a, Seq) and isinstance(b, Seq) and a.kind is b.kind:
        if a.length == b.length and a.items is not None and b.items is not None:
            return sequence(a.kind, map(join, a.items, b.items))
        return Seq(a.kind, join(a.item, b.item), a.length if a.length == b.length else None)
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        if a.items and b.items and [k for k, _ in a.items] == [k for k, _ in b.items]:
            return mapping((k, join(x, y)) for (k, x), (_, y) in zip(a.items, b.items))
        return Mapping(join(a.item, b.item))
    if isinstance(a, Record) and isinstance(b, Record) and a.cls is b.cls:
        return Record(a.cls, tuple((k, join(x, y)) for (k, x), (_, y) in zip(a.fields, b.fields)))
    if is_python(a) and is_python(b):
        return PYTHON
    if isinstance(a, _OBJECTS) and isinstance(b, _OBJECTS):
        return _one_of((a, b))
    return UNKNOWN


def _join_tensors(a: Type, b: Type) -> Type:
    mixed = isinstance(a, Mixed) or isinstance(b, Mixed)
    left, right = (weaken(one.tensor if isinstance(one, Mixed) else one) for one in (a, b))
    if not isinstance(left, Tensor) or not isinstance(right, Tensor):
        return UNKNOWN
    if left.weak != right.weak:
        weak, strong = (left, right) if left.weak else (right, left)
        if strong.weak:  # a number and an array, neither of which may leave the graph
            return Tensor(None, (left if left.weak == "array" else right).dtype, "array")
        return Mixed(strong) if weak.weak == "number" else UNKNOWN
    shape = None
    if left.shape is not None and right.shape is not None and len(left.shape) == len(right.shape):
        shape = tuple(x if x == y else None for x, y in zip(left.shape, right.shape))
    dtype = left.dtype if left.dtype == right.dtype else None
    joined = replace(left, shape=shape, dtype=dtype, variable=left.variable or right.variable)
    return Mixed(joined) if mixed else joined
