"""Predict the shape and dtype of an operator's result. One that has no rule here is probed.

A rule gets the operator, or None for a method or a function, and then the arguments, with a `Kind`
for each tensor. It raises for a case that it doesn't cover. The graph checks each prediction, so
a wrong one costs time and no result. Those of `RESHAPES` and `TRANSPOSES` become the operator's
arguments, and a test compares them with eager code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
import numpy as np

from transpile.runtime.mindspore.lowering.values import Kind

Rule = Callable[..., Any]

OPERATORS: dict[str, Rule] = {}
"""By the name of a primitive."""
METHODS: dict[str, Rule] = {}
"""By the name of a tensor's method, or of a function that is written in C++."""
FLOATS = (ms.float32, ms.float16, ms.bfloat16, ms.float64)
DRAWS = frozenset(("Dropout", "UniformReal", "StandardNormal"))


def _for(operators: str, methods: str = "") -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        OPERATORS.update(dict.fromkeys(operators.split(), rule))
        METHODS.update(dict.fromkeys(methods.split(), rule))
        return rule

    return register


def _need(condition: Any) -> None:
    if not condition:
        raise ValueError


def outline(x: Kind) -> Any:
    """Return an array of this shape whose items take no memory."""
    return np.empty(x.shape, np.dtype([]))


def _sizes(given: Sequence[Any]) -> tuple[int, ...]:
    """Return the integers of `f(2, 3)` or `f((2, 3))`."""
    sizes = given[0] if len(given) == 1 and type(given[0]) in (tuple, list) else given
    _need(all(type(one) is int for one in sizes))
    return tuple(sizes)


def _broadcast(operands: Sequence[Any]) -> tuple[int, ...]:
    _need(all(type(one) in (Kind, int, float) for one in operands))
    shapes = {one.shape for one in operands if type(one) is Kind}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


@_for(
    """ReLU ReLU6 GeLU GeluExt FastGeLU SiLU Sigmoid HSigmoid HSwish Mish Tanh Softplus Softsign Elu
    SeLU PReLU LeakyReLUExt Softmax LogSoftmax Exp Log Log1p Sqrt Rsqrt Erf Sin Cos Reciprocal Floor
    Round BiasAdd L2Normalize LRN ClampScalar Muls""",
    "sigmoid tanh exp log sqrt rsqrt erf sin cos floor gelu clamp",
)
def _on_floats(_: Any, x: Kind, *settings: Any, **named: Any) -> Kind:
    _need(x.dtype in FLOATS and "dtype" not in named)
    return x


@_for(
    """Identity StopGradient Neg Abs Square ZerosLike OnesLike Contiguous MaskedFill Roll ReverseV2
    Tril Triu LogicalNot""",
    "__neg__ abs neg square contiguous masked_fill roll triu",
)
def _same(_: Any, x: Kind, *settings: Any, **named: Any) -> Kind:
    return x


@_for(
    "Add Sub Mul Maximum Minimum AddExt SubExt",
    "__add__ __sub__ __mul__ add sub mul maximum minimum",
)
def _arithmetic(_: Any, a: Any, b: Any, alpha: Any = 1) -> Kind:
    dtypes = [one.dtype for one in (a, b) if type(one) is Kind]
    floats = {one for one in dtypes if one in FLOATS}
    whole = len(set(dtypes)) == 1 and dtypes[0] != ms.bool_ and float not in (type(a), type(b))
    _need(len(floats) == 1 or (whole and not floats))
    return Kind(_broadcast((a, b)), floats.pop() if floats else dtypes[0])


@_for("Div RealDiv Pow", "__truediv__ __pow__ div pow")
def _division(_: Any, a: Any, b: Any) -> Kind:
    return _on_floats(None, _arithmetic(None, a, b))


@_for(
    "Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr",
    "__eq__ __ne__ __lt__ __le__ __gt__ __ge__",
)
def _comparison(_: Any, a: Any, b: Any) -> Kind:
    return Kind(_broadcast((a, b)), ms.bool_)


@_for("Select", "where")
def _select(_: Any, condition: Kind, a: Kind, b: Kind) -> Kind:
    _need(a.dtype == b.dtype and condition.dtype == ms.bool_)
    return Kind(_broadcast((condition, a, b)), a.dtype)


@_for("Cast", "astype to")
def _cast(_: Any, x: Any, dtype: Any) -> Kind:
    _need(isinstance(dtype, ms.Type))
    return Kind(_broadcast([x]), dtype)


METHODS["float"] = lambda _, x: Kind(x.shape, ms.float32)


@_for("Reshape", "reshape view")
def _reshape(_: Any, x: Kind, *shape: Any) -> Kind:
    return Kind(outline(x).reshape(_sizes(shape)).shape, x.dtype)


@_for("Transpose", "permute")
def _permute(_: Any, x: Kind, *axes: Any) -> Kind:
    return Kind(outline(x).transpose(_sizes(axes)).shape, x.dtype)


@_for("", "swapaxes")
def _swap(_: Any, x: Kind, first: int, second: int) -> Kind:
    return Kind(outline(x).swapaxes(first, second).shape, x.dtype)


@_for("", "transpose")
def _transpose(_: Any, x: Kind, *axes: Any) -> Kind:
    return _swap(None, x, *axes) if len(axes) == 2 else _permute(None, x, *axes)


@_for("ExpandDims", "expand_dims unsqueeze")
def _expand(_: Any, x: Kind, axis: int) -> Kind:
    _need(type(axis) is int)
    return Kind(np.expand_dims(outline(x), axis).shape, x.dtype)


@_for("Squeeze", "squeeze")
def _squeeze(op: Any, x: Kind, axis: Any = None) -> Kind:
    axes = axis if op is None else tuple(op.axis)
    axes = None if axes == () else axes
    return Kind(outline(x).squeeze(axes).shape, x.dtype)


@_for("Flatten")
def _flatten(_: Any, x: Kind) -> Kind:
    return _reshape(None, x, x.shape[0], -1)


@_for("", "flatten")
def _flatten_axes(_: Any, x: Kind, start_dim: int = 0, end_dim: int = -1) -> Kind:
    axes = range(len(x.shape))
    _need(axes[start_dim] <= axes[end_dim])
    return _reshape(None, x, *x.shape[:start_dim], -1, *x.shape[end_dim:][1:])


@_for("BroadcastTo", "broadcast_to")
def _broadcast_to(op: Any, x: Kind, shape: Any = None) -> Kind:
    sizes = _sizes([op.shape if op else shape])
    own = (1,) * (len(sizes) - len(x.shape)) + x.shape
    return Kind(tuple(old if new < 0 else new for old, new in zip(own, sizes)), x.dtype)


@_for("Tile", "tile")
def _tile(_: Any, x: Kind, counts: Any) -> Kind:
    _need(len(counts) >= len(x.shape))
    own = (1,) * (len(counts) - len(x.shape)) + x.shape
    return Kind(tuple(map(int.__mul__, own, _sizes([counts]))), x.dtype)


def _resized(x: Kind, axis: int, size: int) -> Kind:
    shape = list(x.shape)
    shape[axis] = size
    return Kind(tuple(shape), x.dtype)


@_for("Concat")
def _concat(op: Any, parts: Sequence[Kind]) -> Kind:
    _need(len({one.dtype for one in parts}) == 1)
    return _resized(parts[0], op.axis, sum(one.shape[op.axis] for one in parts))


@_for("Stack StackExt")
def _stack(op: Any, parts: Sequence[Kind]) -> Kind:
    axis = op.axis if op.name == "Stack" else op.dim
    return _resized(_expand(None, parts[0], axis), axis, len(parts))


@_for("Split")
def _split(op: Any, x: Kind) -> tuple[Kind, ...]:
    return (_resized(x, op.axis, x.shape[op.axis] // op.output_num),) * op.output_num


@_for("Unstack")
def _unstack(op: Any, x: Kind) -> tuple[Kind, ...]:
    _need(x.shape[op.axis] <= 16)  # more rows are for a loop, which is to be rolled
    return (_squeeze(None, _resized(x, op.axis, 1), op.axis),) * x.shape[op.axis]


@_for("Slice")
def _slice(_: Any, x: Kind, begin: Any, size: Any) -> Kind:
    sizes = zip(x.shape, _sizes([begin]), _sizes([size]))
    return Kind(tuple(whole - start if n < 0 else n for whole, start, n in sizes), x.dtype)


@_for("StridedSlice")
def _strided_slice(op: Any, x: Kind, *bounds: Any) -> Kind:
    masks = "begin", "end", "ellipsis", "new_axis", "shrink_axis"
    _need(not any(getattr(op, f"{name}_mask") for name in masks))
    return _item(None, x, tuple(map(slice, *(_sizes([one]) for one in bounds))))


def is_plain_index(index: Any) -> bool:
    parts = index if type(index) is tuple else (index,)
    return all(one is None or one is ... or type(one) in (int, slice) for one in parts)


@_for("", "__getitem__")
def _item(_: Any, x: Kind, index: Any) -> Kind:
    if type(index) is Kind:
        _need(index.dtype in (ms.int32, ms.int64))
        return Kind(index.shape + x.shape[1:], x.dtype)
    parts = index if type(index) is tuple else (index,)
    _need(is_plain_index(index))
    return Kind(outline(x)[parts if ... in parts else (*parts, ...)].shape, x.dtype)


@_for("Gather")
def _gather(op: Any, x: Kind, indices: Kind, axis: int) -> Kind:
    _need(op.batch_dims == 0 and type(axis) is int)
    return Kind(x.shape[:axis] + indices.shape + x.shape[axis:][1:], x.dtype)


@_for("GatherD")
def _gather_elements(_: Any, x: Kind, axis: int, indices: Kind) -> Kind:
    return Kind(indices.shape, x.dtype)


@_for("ReduceMean ReduceSum ReduceMax ReduceMin", "mean sum")
def _reduce(op: Any, x: Kind, axis: Any = None, keep_dims: Any = False, **named: Any) -> Kind:
    _need(x.dtype in FLOATS and named.keys() <= {"keepdims", "keepdim"})
    _need(type(keep_dims) is bool and not getattr(op, "skip_mode", False))
    keeps = op.keep_dims if op else keep_dims or any(named.values())
    every = range(len(x.shape))
    axes = {every[one] for one in _sizes([() if axis is None else axis])} or every
    sizes = [1 if k in axes else n for k, n in enumerate(x.shape) if keeps or k not in axes]
    return Kind(tuple(sizes), x.dtype)


@_for("LpNorm")
def _norm(op: Any, x: Kind) -> Kind:
    return _reduce(op, x, op.axis)


@_for("SumExt MeanExt")
def _reduce_to(_: Any, x: Kind, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Kind:
    _need(dtype is None)
    return _reduce(None, x, axis, keepdim)


@_for("MatMul BatchMatMul MatMulExt BatchMatMulExt", "__matmul__ matmul")
def _matmul(op: Any, a: Kind, b: Kind) -> Kind:
    _need(min(len(a.shape), len(b.shape)) > 1 and a.dtype == b.dtype)
    rows = a.shape[-1 if getattr(op, "transpose_a", False) else -2]
    columns = b.shape[-2 if getattr(op, "transpose_b", False) else -1]
    return Kind((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns), a.dtype)


@_for("Dense")
def _dense(_: Any, x: Kind, weight: Kind, bias: Any = None) -> Kind:
    _need(len(weight.shape) == 2)
    return _resized(x, -1, weight.shape[0])


def _windows(x: Kind, mode: str, spans: Any, strides: Any, pads: Sequence[int]) -> Kind:
    """Return how often a window fits along an image's axes. `pads` has two numbers for each."""
    sizes, count = list(x.shape[:2]), len(x.shape) - 2
    for k, (n, span, step) in enumerate(zip(x.shape[2:], spans[-count:], strides[-count:])):
        padded = n + span - 1 if mode.lower() == "same" else n + sum(pads[2 * k : 2 * k + 2])
        sizes.append((padded - span) // step + 1)
    return Kind(tuple(sizes), x.dtype)


@_for("Conv2D")
def _convolution(op: Any, x: Kind, weight: Kind) -> Kind:
    _need(op.format == "NCHW" and x.dtype == weight.dtype)
    spans = [(k - 1) * gap + 1 for k, gap in zip(weight.shape[2:], op.dilation[-2:])]
    return _resized(_windows(x, op.pad_mode, spans, op.stride, op.padding), 1, weight.shape[0])


@_for("MaxPool AvgPool AvgPool3D")
def _pool(op: Any, x: Kind) -> Kind:
    _need(op.init_attrs["data_format"][:2] == "NC" and not getattr(op, "ceil_mode", False))
    pads = getattr(op, "pad_list", ())
    return _windows(x, op.init_attrs["pad_mode"], op.kernel_size, op.strides, pads)


@_for("MaxPool3DWithArgmax")
def _pool_with_indices(op: Any, x: Kind) -> tuple[Kind, Kind]:
    _need(set(op.dilation) == {1} and not op.ceil_mode)
    found = _windows(x, "pad", op.ksize, op.strides, [n for n in op.pads for _ in range(2)])
    return found, Kind(found.shape, op.init_attrs["argmax_type"])


@_for("Pad")
def _pad(op: Any, x: Kind) -> Kind:
    return Kind(tuple(n + sum(pair) for n, pair in zip(x.shape, op.paddings)), x.dtype)


@_for("BatchNorm")
def _batch_norm(_: Any, x: Kind, *weights: Kind) -> tuple[Kind | None, ...]:
    return x, *(None,) * 4


@_for("LayerNorm LayerNormExt GroupNorm")
def _layer_norm(_: Any, x: Kind, *rest: Any) -> tuple[Kind | None, ...]:
    return x, None, None


@_for("Dropout")
def _dropout(_: Any, x: Kind) -> tuple[Kind | None, ...]:
    return _on_floats(None, x), None


@_for("UniformReal StandardNormal")
def _draw(_: Any, shape: Any) -> Kind:
    return Kind(_sizes([shape]), ms.float32)


@_for("Ones Zeros")
def _constant(_: Any, shape: Any, dtype: Any) -> Kind:
    return _cast(None, Kind(_sizes([shape]), None), dtype)


@_for("FillV2")
def _fill(_: Any, shape: Any, value: Kind) -> Kind:
    return Kind(_sizes([shape]), value.dtype)


@_for("ScalarToTensor")
def _scalar(_: Any, value: Any, dtype: Any) -> Kind:
    return _constant(None, (), dtype)


@_for("OneHot")
def _one_hot(op: Any, indices: Kind, depth: int, on: Kind, off: Kind) -> Kind:
    return _resized(_expand(None, Kind(indices.shape, on.dtype), op.axis), op.axis, depth)


RESHAPES = frozenset((_reshape, _expand, _squeeze, _flatten, _flatten_axes))
TRANSPOSES = frozenset((_permute, _swap, _transpose))
"""The rules of operators that one `Reshape`, or one `Transpose`, can stand for."""
