"""Which operators XLA may compile unasked: those that give eager's result for NaN and inf too."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from transpile.runtime.tensorflow._internals import record

SAME = frozenset(
    """
    Abs Neg Square Sign Floor Ceil Round Tanh Sigmoid Exp Expm1 Log Log1p Sqrt Rsqrt Sin Cos Tan
    Sinh Cosh Asin Acos Atan Erf Erfc Elu Selu Softplus Softsign LeakyRelu Reciprocal IsNan IsInf
    IsFinite AddV2 Sub Mul RealDiv Pow SquaredDifference Atan2 DivNoNan FloorDiv FloorMod Equal
    NotEqual Less LessEqual Greater GreaterEqual Sum Mean Prod LogSoftmax Cumsum Cumprod
    """.split()
)
"""The operators that XLA computes as eager code does, which a test checks for each."""
_ARRANGING = frozenset(
    """
    Const Placeholder PlaceholderWithDefault Identity IdentityN NoOp EnsureShape StopGradient
    ReadVariableOp Shape Size Rank Reshape Transpose ExpandDims Squeeze Pack Unpack ConcatV2 Split
    SplitV Slice StridedSlice GatherV2 BroadcastTo Fill ZerosLike OnesLike Range OneHot MatrixDiagV3
    Tile Select SelectV2 TensorStridedSliceUpdate BiasAdd MatMul BatchMatMulV2 BatchMatMulV3 AddN
    While StatelessWhile If StatelessIf PartitionedCall StatefulPartitionedCall
    OptionalFromValue OptionalNone
    """.split()
)
ELEMENTWISE = frozenset(("Maximum", "Minimum", "Relu", "Relu6"))
REDUCTIONS = frozenset(("Max", "Min"))
"""The operators that lose a NaN under XLA, which `repaired` puts back."""


class Unfit(BaseException):
    """The trace has an operator for which XLA may differ. It passes the traced code's handlers."""


def repaired(op: Any) -> Any:
    """The operator, or one that takes its place. Raises `Unfit` if there is neither."""
    name = op.type
    if name in SAME or name in _ARRANGING or name.startswith(("TensorList", "EmptyTensorList")):
        return op
    if all(one.dtype.is_integer or one.dtype.is_bool for one in op.inputs):
        return op
    if name == "Cast" and not op.outputs[0].dtype.is_integer:
        return op
    if name not in ELEMENTWISE | REDUCTIONS or record.could_possibly_record():
        raise Unfit
    lost, result = tf.math.is_nan(op.inputs[0]), op.outputs[0]
    if name in REDUCTIONS:
        lost = tf.raw_ops.Any(input=lost, axis=op.inputs[1], keep_dims=op.get_attr("keep_dims"))
    elif len(op.inputs) > 1:
        lost |= tf.math.is_nan(op.inputs[1])
    return tf.where(lost, tf.constant(np.nan, result.dtype), result).op
