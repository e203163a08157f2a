"""The types that the neutral forms give. `runtime/forms/plain.py` defines what they do."""

from __future__ import annotations

from transpile.passes.analyse import shapes
from transpile.passes.analyse.builtins import listed, zipped
from transpile.passes.analyse.types import (
    UNKNOWN,
    WEAK_DTYPES,
    Known,
    Number,
    Seq,
    Size,
    Tensor,
    Type,
    data,
    element_of,
    is_number,
    is_python,
    is_strong,
    length_of,
    number_kind,
    of_data,
    sequence,
    weaken,
)

_SCALAR_BOOL = Tensor((), "bool", "number")


def call_form(name: str, args: list[Type]) -> Type | None:
    """Return the type that a neutral form gives, or None to leave it to the catalogue."""
    first = args[0] if args else UNKNOWN
    x = first if isinstance(first, Tensor) else Tensor()
    if name == "iterations":
        return zipped(args)
    if name == "take":
        return _take(first, args[1], data(args[2]) if len(args) > 2 else 0)
    if name == "length":
        return Number(int)
    if name == "as_size":
        return Size(number_kind(first))
    if name == "size":
        return Tensor((), "int64", "number")
    if name == "span":
        return Tensor((None,), "int64", "number")
    if name == "sizes":
        return shapes.shape_of(x)
    if name == "aligned":
        cut = [_of_any_length(one) for one in args]
        return sequence(tuple, cut) if cut[1:] else cut[0]
    if name in ("put", "put_where"):
        return Tensor(x.shape, x.dtype)
    if name == "column":
        pairs = getattr(first, "items", None) or [element_of(first)]
        items = sequence(list, (pair.items[data(args[1])] for pair in pairs))
        return items if getattr(first, "items", None) else Seq(list, items.item, length_of(first))
    if name == "numbers":
        kind = number_kind(element_of(first))
        return Tensor((length_of(first),), WEAK_DTYPES[kind], "number")
    if name == "number":
        dtype = data(args[1]) if len(args) > 1 else getattr(weaken(first), "dtype", None)
        return Tensor(() if is_number(first) else x.shape, dtype, "number")
    if name == "item":
        return Tensor((), data(args[1]), "number")
    if name == "like":
        other = args[1] if isinstance(args[1], Tensor) else Tensor()
        fits = other.floating or (not x.floating and other.dtype != "bool")
        return Tensor(() if is_number(first) else x.shape, other.dtype if fits else None)
    if name == "truth":
        return _SCALAR_BOOL
    if name in ("both", "either", "negate"):
        shape = shapes.broadcast([one.shape if isinstance(one, Tensor) else () for one in args])
        return Tensor(shape, "bool", "number")
    if name == "detach":
        return first
    if name == "cast":
        return Tensor(() if is_number(first) else x.shape, data(args[1]))
    if name == "rows":
        return listed(tuple if len(args) > 1 else list, first)
    if name == "grid":
        return Seq(list, listed(list, element_of(first)), length_of(first))
    if name == "compress":
        return Seq(list, element_of(first))
    if name == "broadcast_to":
        return x.shaped(data(args[1]))
    if name == "lookup":
        picks = getattr(args[1], "shape", None)
        return x.shaped(None if picks is None or not x.shape else (*picks, *x.shape[1:]))
    if name == "filled":
        return Tensor(data(first), data(args[2]))
    if name == "reduce":
        start, term = args[1], element_of(args[2])
        if data(first) in ("any", "all"):
            return _SCALAR_BOOL
        if is_strong(term) and length_of(args[2]):
            return term if start == Known(None) else shapes.elementwise([start, term])
        return UNKNOWN
    if name in (
        "as_argument",
        "as_list",
        "as_record",
        "as_grid",
        "as_tuple",
        "as_number",
        "regrouped",
        "checked",
        "writing",
        "table",
        "anchor",
        "assign",
    ):
        return UNKNOWN
    return None


def _of_any_length(rows: Type) -> Type:
    if isinstance(rows, Tensor):
        return rows.shaped(rows.shape and (None, *rows.shape[1:]))
    return Seq(list, element_of(rows))


def _take(source: Type, keys: Type, axis: int) -> Type:
    key, count = element_of(keys), length_of(keys)
    if is_python(element_of(source)):
        values, wanted = data(source), data(keys)
        if UNKNOWN in (values, wanted) or not all(-len(values) <= k < len(values) for k in wanted):
            return Seq(list, element_of(source), count)
        return of_data([values[k] for k in wanted])
    if isinstance(source, Tensor):
        key = Number(slice) if getattr(key, "shape", None) else key
        item = shapes.index(source, [*[Known(slice(None))] * axis, key])
        if item.sizes is not None and count is not None:
            return item.shaped((count, *item.sizes))
        if item.shape is not None and isinstance(keys, Tensor):
            return item.shaped((count, *item.shape))
        return Seq(list, item, count)
    if isinstance(source, Seq) and is_number(key) and number_kind(key) is not slice:
        wanted = data(keys)
        if source.items is not None and wanted is not UNKNOWN:
            if all(-len(source.items) <= k < len(source.items) for k in wanted):
                return sequence(list, (source.items[k] for k in wanted))
        return Seq(list, source.item, count)
    return Seq(list, UNKNOWN, count)
