"""The shape and dtype that each family of operators gives. When unsure, a rule says less."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from transpile.passes.analyse.operators import Call
from transpile.passes.analyse.types import (
    UNKNOWN,
    DType,
    Known,
    Mixed,
    Number,
    Seq,
    Shape,
    Size,
    Tensor,
    Type,
    data,
    element_of,
    is_number,
    is_python,
    is_ragged,
    is_strong,
    length_of,
    number_kind,
    sequence,
    weaken,
)

_KEEP_INTEGERS = frozenset(
    "abs absolute neg negative square sign relu stop_gradient identity zeros_like ones_like".split()
)
_DIVISIONS = frozenset("div divide truediv true_divide real_div atan2".split())


def broadcast(shapes: Sequence[Shape | None]) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    rank = max(map(len, known), default=0)
    result: list[int | None] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in known)):
        wide = {size for size in sizes if size not in (1, None)}
        if len(wide) > 1:
            return None
        result.append(wide.pop() if wide else None if None in sizes else 1)
    return tuple(result)


def elementwise(operands: Sequence[Type], *, divides: bool = False, test: bool = False) -> Tensor:
    """The result of combining tensors and Python numbers, of which one at least is a tensor."""
    values = [one.tensor if isinstance(one, Mixed) else one for one in operands]
    shape = broadcast(
        [v.shape if isinstance(v, Tensor) else () if is_number(v) else None for v in values]
    )
    if test:
        return Tensor(shape, "bool")
    dtypes = {v.dtype for v in values if isinstance(v, Tensor) and not v.weak}
    others = [v for v in values if not is_strong(v)]
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    if dtype is None or not all(is_number(v) or isinstance(v, Tensor) for v in others):
        return Tensor(shape)
    if any(isinstance(v, Tensor) and v.weak == "array" and v.dtype != dtype for v in others):
        return Tensor(shape)
    if "float" not in dtype:
        wanted = bool if dtype == "bool" else int
        if divides or any(number_kind(v) is not wanted for v in others):
            return Tensor(shape)
    return Tensor(shape, dtype)


def axes(value: Any, rank: int) -> tuple[int, ...] | None:
    """An axis argument as non-negative axes."""
    listed = (value,) if type(value) is int else value
    if not isinstance(listed, tuple | list):
        return None
    if not all(type(axis) is int and -rank <= axis < rank for axis in listed):
        return None
    return tuple(axis % rank for axis in listed)


def one_axis(call: Call, rank: int, default: int | None) -> int | None:
    value = call.value("axis", default)
    return value % rank if type(value) is int and -rank <= value < rank else None


def reduced_axes(call: Call, rank: int) -> tuple[int, ...] | None:
    value = call.value("axis")
    if value is None:
        return tuple(range(rank))
    return axes(value, rank) or None  # the libraries disagree about an empty tuple


def gives_pair(call: Call) -> bool:
    """Whether this is one of MindSpore's spellings of `max` that also gives the positions."""
    if call.name not in ("max", "min"):
        return False
    by_position = call.library == "method" and "axis" in call.types and "axis" not in call.keywords
    return by_position or call.library == "ops" or (call.library == "mint" and "axis" in call.types)


def permutation(call: Call, rank: int) -> tuple[int, ...] | None:
    if call.family == "swap":
        pair = axes((call.value("first"), call.value("second")), rank)
    else:
        value = call.value("perm")
        if value is None:
            return tuple(reversed(range(rank)))
        pair = axes(value, rank)
        swaps = call.name == "transpose" and call.library in ("mint", "method")
        if not (swaps and len(call.types["perm"]) == 2):
            return pair if pair is not None and len(pair) == rank else None
        if call.library == "method" and rank == 2:
            return None  # `x.transpose(0, 1)` may be a swap or a permutation
    if pair is None:
        return None
    order = list(range(rank))
    order[pair[0]], order[pair[1]] = pair[1], pair[0]
    return tuple(order)


def matmul(x: Tensor, y: Tensor, flip_x: Any = False, flip_y: Any = False) -> Tensor:
    dtype = x.dtype if x.dtype == y.dtype else None
    if not x.shape or not y.shape or UNKNOWN in (flip_x, flip_y):
        return Tensor(None, dtype)
    rows = x.shape[-1:] if flip_x else x.shape[-2:-1]
    columns = () if len(y.shape) == 1 else y.shape[-2:-1] if flip_y else y.shape[-1:]
    inner = {x.shape[-2:][0 if flip_x else -1], y.shape[-2:][-1 if flip_y else 0]} - {None}
    batch = broadcast([x.shape[:-2], y.shape[:-2]])
    return Tensor(None if batch is None or len(inner) > 1 else (*batch, *rows, *columns), dtype)


def index(x: Tensor, parts: Sequence[Type]) -> Tensor:
    """The result of `x[parts]`."""
    if x.shape is None:
        return x.shaped(None)
    used = sum(part not in (Known(None), Known(...)) for part in parts)
    rest, result = list(x.shape), list[int | None]()
    if used > len(rest):
        return x.shaped(None)
    for part in parts:
        if part == Known(None):
            result.append(1)
        elif part == Known(...):
            count = len(x.shape) - used
            result, rest = result + rest[:count], rest[count:]
        elif isinstance(part, Known) and type(part.value) is slice:
            size = rest.pop(0)
            valid = size is not None and part.value.step != 0
            result.append(len(range(size or 0)[part.value]) if valid else None)
        elif part == Number(slice):
            rest.pop(0)
            result.append(None)
        elif is_number(part) and number_kind(part) is int:
            size = rest.pop(0)
            if isinstance(part, Known) and size is not None and not -size <= part.value < size:
                return x.shaped(None)
        elif isinstance(part, Tensor) and part.shape == () and "int" in (part.dtype or ""):
            rest.pop(0)
        else:
            return x.shaped(None)
    return x.shaped(result + rest)


def _dtype(call: Call, default: str | None) -> str | None:
    given = call.types.get("dtype", Known(None))
    if given == Known(None):
        return default
    return given.name if isinstance(given, DType) else None


def _shape_argument(call: Call) -> Shape | None:
    given = call.types["shape"] if "shape" in call.types else UNKNOWN
    if isinstance(given, list):
        given = given[0] if len(given) == 1 else sequence(tuple, given)
    if is_number(given):
        given = sequence(tuple, [given])
    if not isinstance(given, Seq) or given.items is None:
        return None
    return tuple(data(one) if type(data(one)) is int else None for one in given.items)


def _unary(call: Call) -> Type:
    x = call.tensor()
    if not all(map(is_python, call.types.get("setting", ()))):
        return Tensor()
    if call.name.endswith("_like") and "setting" in call.types:
        return Tensor(x.shape)
    keeps = (x.floating or call.name in _KEEP_INTEGERS) and x.weak != "number"
    return Tensor(x.shape, x.dtype if keeps else None)


def _reduce(call: Call) -> Type:
    x, keep = call.tensor(), call.value("keepdims", False)
    keeps = x.floating or call.library in ("tf", "form") or call.name[-3:] in ("max", "min")
    dtype = "bool" if call.name[-3:] in ("any", "all") else x.dtype if keeps else None
    gone = None if x.shape is None else reduced_axes(call, len(x.shape))
    result = Tensor(None, dtype)
    if x.shape is not None and gone is not None and keep is not UNKNOWN:
        kept = [1 if k in gone else size for k, size in enumerate(x.shape) if keep or k not in gone]
        result = Tensor(tuple(kept), dtype)
    elif "axis" not in call.types and keep is False:
        result = Tensor((), dtype)
    if gives_pair(call):
        return (
            UNKNOWN
            if call.library == "method"
            else sequence(tuple, [result, Tensor(result.shape, "int64")])
        )
    return result


def _arg(call: Call) -> Type:
    shape = call.tensor().shape
    dtype = {"tf": "int64", "mint": "int64", "ops": "int64", "method": "int64"}.get(call.library)
    if call.name == "argmin" and call.library in ("ops", "method"):
        dtype = "int32"
    if call.library == "object":
        return Tensor()
    if "axis" not in call.types and call.library != "tf":
        return Tensor((), dtype)
    axis = one_axis(call, len(shape), 0) if shape else None
    return Tensor(None if not shape or axis is None else shape[:axis] + shape[axis + 1 :], dtype)


def _along(call: Call) -> Type:
    x = call.tensor()
    flattens = call.name.startswith("cum") and "axis" not in call.types and call.library != "tf"
    return Tensor(None if flattens else x.shape, x.dtype if x.floating else None)


def _matvec(call: Call) -> Type:
    y = call.tensor("y")
    column = y.shaped(None if y.shape is None else (*y.shape, 1))
    result = matmul(call.tensor(), column, call.value("transpose_a", False))
    return result.shaped(result.shape[:-1] if result.shape else None)


def _tensordot(call: Call) -> Type:
    x, y, count = call.tensor(), call.tensor("y"), call.value("axes")
    dtype = x.dtype if x.dtype == y.dtype else None
    if x.shape is None or y.shape is None or type(count) is not int:
        return Tensor(None, dtype)
    split = len(x.shape) - count
    fits = split >= 0 and x.shape[split:] == y.shape[:count]
    return Tensor(x.shape[:split] + y.shape[count:] if fits else None, dtype)


def _reshape(call: Call) -> Type:
    x, shape = call.tensor(), _shape_argument(call)
    if shape is None:
        return Tensor(None, x.dtype if call.name == "reshape" else None)
    if x.sizes is None or None in shape:
        return Tensor(tuple(None if size == -1 else size for size in shape), x.dtype)
    given = math.prod(size or 0 for size in shape if size != -1)
    sizes = tuple(math.prod(x.sizes) // max(given, 1) if s == -1 else s or 0 for s in shape)
    return Tensor(sizes if math.prod(sizes) == math.prod(x.sizes) else None, x.dtype)


def _transpose(call: Call) -> Type:
    x = call.tensor()
    order = None if x.shape is None else permutation(call, len(x.shape))
    return _like(call, None if x.shape is None or order is None else [x.shape[k] for k in order])


def _like(call: Call, shape: Sequence[int | None] | None, x: Tensor | None = None) -> Tensor:
    """Return the type of `x` rearranged to `shape`.

    A library makes a real tensor of a weak one, and our forms don't.
    """
    x = x or call.tensor()
    if call.library == "form" or not x.weak:
        return x.shaped(shape)
    return Tensor(x.shaped(shape).shape, x.dtype if x.weak == "array" else None)


def _expand(call: Call) -> Type:
    shape = call.tensor().shape
    axis = None if shape is None else one_axis(call, len(shape) + 1, None)
    return _like(call, None if shape is None or axis is None else (*shape[:axis], 1, *shape[axis:]))


def _squeeze(call: Call) -> Type:
    sizes = call.tensor().sizes
    gone = None if sizes is None else reduced_axes(call, len(sizes))
    if sizes is None or gone is None:
        return _like(call, None)
    return _like(call, [size for k, size in enumerate(sizes) if size != 1 or k not in gone])


def _stack(call: Call) -> Type:
    rows = call.types["x"]
    if isinstance(rows, Tensor) and call.library == "form":
        rows = Seq(list, element_of(rows), length_of(rows))
    if not isinstance(rows, Seq) or not isinstance(rows.item, Tensor):
        return Tensor()
    shape = rows.item.shape
    axis = None if shape is None else one_axis(call, len(shape) + 1, 0)
    if shape is None or axis is None or rows.length == 0:
        return _like(call, None, rows.item)
    return _like(call, (*shape[:axis], rows.length, *shape[axis:]), rows.item)


def _concat(call: Call) -> Type:
    parts = call.types["x"]
    if isinstance(parts, Tensor) and call.library == "form":
        parts = Seq(list, element_of(parts), length_of(parts))
    if not isinstance(parts, Seq) or not isinstance(parts.item, Tensor):
        return Tensor()
    shape = parts.item.shape
    axis = one_axis(call, len(shape), 0) if shape else None
    if shape is None or axis is None:
        return _like(call, None, parts.item)
    each = parts.items if is_ragged(parts) else [parts.item] * (parts.length or 0)
    sizes = [getattr(part, "shape", shape)[axis] for part in each or ()]
    size = sum(filter(None, sizes)) if sizes and None not in sizes else None
    return _like(call, (*shape[:axis], size, *shape[axis + 1 :]), parts.item)


def _split(call: Call) -> Type:
    x, parts = call.tensor(), call.value("parts")
    kind = list if call.library in ("tf", "numpy") else tuple
    axis = one_axis(call, len(x.shape), 0) if x.shape else None
    size = x.shape[axis] if x.shape and axis is not None else None
    if x.shape and axis is not None and size and type(parts) is int and parts > 0:
        by_count = call.name == "chunk" or kind is list
        if size % parts == 0 and call.library != "object":
            count, width = (parts, size // parts) if by_count else (size // parts, parts)
            piece = Tensor((*x.shape[:axis], width, *x.shape[axis + 1 :]), x.dtype)
            return sequence(kind, [piece] * count)
    return Seq(kind, Tensor(None, x.dtype))


def _unstack(call: Call) -> Type:
    x, kind = call.tensor(), list if call.library in ("tf", "numpy") else tuple
    if not x.shape or call.library == "object":
        return Seq(kind, Tensor(None, x.dtype))
    return Seq(kind, Tensor(x.shape[1:], x.dtype), x.shape[0])


def _gather(call: Call) -> Type:
    x, picks = call.tensor(), call.types.get("indices", UNKNOWN)
    inner = () if is_number(picks) else call.tensor("indices").shape
    plain = call.library in ("ops", "object") or (
        call.library == "tf" and not call.nodes.get("axis")
    )
    axis = one_axis(call, len(x.shape), 0) if x.shape and plain else None
    if x.shape is None or axis is None or inner is None:
        return Tensor(None, x.dtype)
    return Tensor((*x.shape[:axis], *inner, *x.shape[axis + 1 :]), x.dtype)


def _one_hot(call: Call) -> Type:
    shape, depth = call.tensor().shape, call.value("depth")
    known = shape is not None and type(depth) is int and depth > 0
    dtype = "float32" if call.library == "tf" else None
    return Tensor((*(shape or ()), depth) if known else None, dtype)


def _full(call: Call) -> Type:
    value = call.types.get("value", UNKNOWN)
    if call.name == "fill" and call.library != "tf":
        return Tensor()
    usual = "float32" if is_number(value) and number_kind(value) is float else None
    return Tensor(_shape_argument(call), _dtype(call, usual))


def _eye(call: Call) -> Type:
    rows = call.value("rows")
    columns = call.value("columns") or rows
    known = type(rows) is int and type(columns) is int
    return Tensor((rows, columns) if known else None, _dtype(call, "float32"))


def _constant(call: Call) -> Type:
    value = call.types["value"]
    shape: list[int | None] = []
    while isinstance(value, Seq):
        shape.append(value.length)
        value = value.item
    if isinstance(value, Tensor) and value.weak != "number":
        inner = None if value.shape is None else (*shape, *value.shape)
        return Tensor(inner, _dtype(call, value.dtype))
    if not is_number(value) and not isinstance(value, Tensor):
        return Tensor(None, _dtype(call, None))
    integer = "int64" if call.library == "ops" else "int32"
    usual = {"float": "float32", "int": integer, "bool": "bool"}.get(
        getattr(number_kind(value), "__name__", "")
    )
    return Tensor(tuple(shape), _dtype(call, usual))


def shape_of(x: Tensor) -> Type:
    if x.shape is None:
        return Seq(tuple, Size(int))
    return sequence(tuple, [Size(int) if size is None else Known(size) for size in x.shape])


def _shape(call: Call) -> Type:
    x = call.tensor()
    if call.library == "tf":
        return Tensor((None if x.shape is None else len(x.shape),), "int32")
    return shape_of(x) if call.library != "numpy" or x.sizes is not None else UNKNOWN


def _layer(call: Call) -> Type:
    """Return the type that a layer gives if it works on the last axis alone, as `Dense` does."""
    x, size, dtype = call.tensor(), call.value("units"), call.types.get("dtype")
    if not x.shape or type(size) is not int:
        return Tensor()
    return Tensor((*x.shape[:-1], size), x.dtype if dtype == DType(x.dtype or "") else None)


def _operands(call: Call) -> list[Type]:
    return [kind for kind in call.types.values() if kind != Known(None)]


def _where(call: Call) -> Type:
    if "y" not in call.types:
        return Tensor() if call.library == "tf" else UNKNOWN
    values = elementwise([call.types.get("x", UNKNOWN), call.types["y"]])
    shape = broadcast([values.shape, call.tensor("condition").shape])
    if call.library == "form":
        first = weaken(call.types["x"])
        return first.shaped(shape) if isinstance(first, Tensor) else Tensor(shape)
    return Tensor(shape, values.dtype)


RULES: dict[str, Callable[[Call], Type]] = {
    "unary": _unary,
    "test": lambda call: Tensor(call.tensor().shape, "bool"),
    "clip": lambda call: elementwise(_operands(call)),
    "binary": lambda call: elementwise(_operands(call), divides=call.name in _DIVISIONS),
    "compare": lambda call: elementwise(_operands(call), test=True),
    "where": _where,
    "cast": lambda call: Tensor(
        () if is_number(call.types["x"]) else call.tensor().shape, _dtype(call, None)
    ),
    "reduce": _reduce,
    "arg": _arg,
    "along": _along,
    "matmul": lambda call: matmul(
        call.tensor(), call.tensor("y"), call.value("transpose_a"), call.value("transpose_b")
    ),
    "matvec": _matvec,
    "tensordot": _tensordot,
    "reshape": _reshape,
    "transpose": _transpose,
    "swap": _transpose,
    "expand": _expand,
    "squeeze": _squeeze,
    "stack": _stack,
    "concat": _concat,
    "split": _split,
    "unstack": _unstack,
    "gather": _gather,
    "one_hot": _one_hot,
    "zeros": lambda call: Tensor(_shape_argument(call), _dtype(call, "float32")),
    "full": _full,
    "eye": _eye,
    "constant": _constant,
    "shape": _shape,
    "dense": _layer,
    "norm": _layer,
}
