"""Hide from TensorFlow's graph optimiser the few patterns that it gets wrong.

| Written | What it would make of that |
|---|---|
| `1 - p + 1e-8` | `(1 + 1e-8) - p`, which is 0 where the offset was to prevent that |
| `truncatediv(x, 1.0)` | `x` |
| `reduce_max(sqrt(x))` | `sqrt(reduce_max(x))`, which drops a NaN |
| `argmax(relu(x))` | `argmax(x)`, which breaks ties in another way |
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from transpile.runtime.tensorflow.xla import Unfit

_SUMS = frozenset(("Add", "AddV2", "Sub"))
_PARTIAL = frozenset("Sqrt Rsqrt Log Log1p Acos Acosh Asin Atanh".split())
_MONOTONIC = _PARTIAL | frozenset(
    """
    Asinh Atan Ceil Elu Erf Erfc Exp Expm1 Floor Relu Relu6 Rint Selu Sigmoid Sign Sinh Softsign
    Softplus Tanh
    """.split()
)
_SWAPPED = dict.fromkeys(("Max", "Min", "MaxPool"), _PARTIAL)
_SWAPPED |= dict.fromkeys(("ArgMax", "ArgMin"), _MONOTONIC)

EXPOSED = _SUMS | _SWAPPED.keys() | {"TruncateDiv"}


def shielded(op_type: str, inputs: Any, for_xla: bool) -> Any:
    """The inputs for one of `EXPOSED`. XLA sees through the shield, so it is `Unfit` there."""
    first, *rest = inputs
    if not first.dtype.is_floating:
        return inputs
    if op_type in _SWAPPED:
        return [_fenced(first), *rest] if _maker(first) in _SWAPPED[op_type] else inputs
    if op_type == "TruncateDiv":
        return [first, tf.raw_ops.PlaceholderWithDefault(input=rest[0], shape=rest[0].shape)]
    if "Const" not in map(_maker, inputs):
        return inputs
    inner = [one for one in inputs if _maker(one) in _SUMS or _maker(one) == "BiasAdd"]
    if for_xla and any("Const" in map(_maker, one.op.inputs) for one in inner):
        raise Unfit
    return [_fenced(one) if any(one is other for other in inner) else one for one in inputs]


def _maker(tensor: Any) -> str:
    return str(tensor.op.type) if tf.is_symbolic_tensor(tensor) else "Const"


def _fenced(tensor: Any) -> Any:
    """The tensor, behind an operator that copies nothing and that the optimiser leaves alone."""
    return tf.raw_ops.EnsureShape(input=tensor, shape=tensor.shape)
