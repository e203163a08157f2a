"""A mode of precision as casts around operators, put in by an op callback as a graph is traced.

Every tensor that the traced code sees keeps its dtype, so loops, branches and layers need no
change. Grappler's mixed precision can't serve: it can do nothing in silence, as under XLA, and a
saved graph doesn't hold its casts. A Keras dtype policy would change the user's layers.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import tensorflow as tf

from transpile.runtime.backends import GraphSpec
from transpile.runtime.objects import signature
from transpile.runtime.precision import Outcome, Policy, families
from transpile.runtime.tensorflow._internals import (
    ControlFlowFuncGraph,
    attr_value_pb2,
    eager_context,
    kernels,
    record,
)
from transpile.runtime.tensorflow.tracing import OURS

PRODUCTS = families("""
    MatMul/BatchMatMul/BatchMatMulV2/BatchMatMulV3/Einsum
    Conv2D/Conv2DBackpropInput/Conv2DBackpropFilter/DepthwiseConv2dNative/Conv
    Conv3D/Conv3DBackpropInputV2/Conv3DBackpropFilterV2
""")
ARITHMETIC = families("""
    Add/AddV2/AddN/BiasAdd Sub Mul Div/RealDiv/DivNoNan
    Pow Square SquaredDifference Sqrt Rsqrt Reciprocal/Inv
    Exp Expm1 Log Log1p Sin Cos Tan Sinh Cosh Tanh Erf Erfc
    Sigmoid Softplus Softsign Relu/Relu6/LeakyRelu Elu/Selu
    Softmax LogSoftmax Sum Mean Prod Cumsum Cumprod AvgPool/AvgPool3D
""")

_HALVES = (tf.float16, tf.bfloat16)
_thread = threading.local()


def operators() -> Collection[str]:
    return [name for name in dir(tf.raw_ops) if name[0].isupper()]


def _device() -> str:
    return "GPU" if tf.config.list_logical_devices("GPU") else "CPU"


@functools.cache
def _has_kernel(operator: str, dtype: Any) -> bool:
    return any(
        all(
            dtype.as_datatype_enum in limit.allowed_values.list.type
            for limit in kernel.constraint
            if limit.name in ("T", "Ta", "Tb", "Tout")
        )
        for kernel in kernels.get_registered_kernels_for_op(operator).kernel
        if kernel.device_type == _device() and not kernel.label
    )


@functools.cache
def supports(dtype: str) -> bool:
    try:
        with tf.init_scope(), record.stop_recording():
            ones = tf.ones((2, 2), dtype)
            tf.matmul(ones, ones)
    except tf.errors.OpError:
        return False
    return _has_kernel("MatMul", tf.as_dtype(dtype))  # or else it was moved to the CPU


def current() -> Policy | None:
    """The policy of the graph that this thread is tracing."""
    caster = getattr(_thread, "caster", None)
    return caster.policy if caster and caster.reaches(tf.compat.v1.get_default_graph()) else None


def apply(spec: GraphSpec, policy: Policy, wrappers: Iterable[Any]) -> Outcome:
    outcome = Outcome(told=True)
    spec.body = _with_casts(spec.body, policy, outcome)
    return outcome


def _with_casts(body: Callable[..., Any], policy: Policy, outcome: Outcome) -> Callable[..., Any]:
    def with_precision(*args: Any, **kwargs: Any) -> Any:
        outer, state = getattr(_thread, "caster", None), eager_context.context()
        caster = _thread.caster = _Caster(policy, outcome)
        state.add_op_callback(caster)
        try:
            result = body(*args, **kwargs)
            outcome.unreached.update(caster.unreached())
            return signature.rebuild(result, caster.widened)
        finally:
            _thread.caster = outer
            state.remove_op_callback(caster)

    with_precision.__name__ = body.__name__
    return with_precision


class _Caster:
    def __init__(self, policy: Policy, outcome: Outcome) -> None:
        self.policy, self.outcome, self.dtype = policy, outcome, tf.as_dtype(policy.dtype)
        self.changed = _HALVES if self.dtype == tf.float32 else (tf.float32,)
        self.root = tf.compat.v1.get_default_graph()
        self._computed: dict[Any, Any] = {}
        """For each result that was cast back, what it was cast from."""

    def __call__(
        self, kind: str, _: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> Any:
        own = getattr(_thread, "caster", None) is self  # replicas' threads share their callbacks
        if own and kind in self.policy.cast and self.reaches(graph):
            return self._again(graph.get_operation_by_name(op_name)) or outputs
        return outputs

    def reaches(self, graph: Any) -> bool:
        """Whether the policy covers a graph.

        A user's own `tf.function` keeps its trace, so it isn't touched.
        """
        while graph is not self.root:
            if not (isinstance(graph, ControlFlowFuncGraph) or hasattr(graph, OURS)):
                return False
            graph = graph.outer_graph
        return True

    def _concerns(self, op: Any) -> bool:
        if op.type not in self.policy.cast:
            return False
        floats = {one.dtype for one in (*op.inputs, *op.outputs) if one.dtype.is_floating}
        return len(floats) == 1 and op.outputs[0].dtype in self.changed

    def _again(self, op: Any) -> list[Any]:
        """The operator's results, from a copy in the policy's dtype. The original is never run."""
        if not self._concerns(op):
            return []
        if not _has_kernel(op.type, self.dtype):
            self.outcome.without_kernel.add(op.type)
            return []
        self.outcome.cast.add(op.type)
        usual = op.outputs[0].dtype
        wanted = attr_value_pb2.AttrValue(type=self.dtype.as_datatype_enum)
        attrs = {
            name: wanted if value.type == usual.as_datatype_enum else value
            for name, value in op.node_def.attr.items()
        }
        # A tape inside the graph records the original, and its gradient's operators are cast too.
        with record.stop_recording():
            inputs = [self._converted(one) if one.dtype == usual else one for one in op.inputs]
            name = f"{op.name}_{self.dtype.name}/"
            copy = op.graph._create_op_internal(op.type, inputs, name=name, attrs=attrs)
            result = tf.cast(copy.outputs[0], usual)
        self._computed[result.ref()] = copy.outputs[0]
        return [result]

    def _converted(self, tensor: Any) -> Any:
        computed = self._computed.get(tensor.ref())
        return tf.cast(tensor, self.dtype) if computed is None else computed

    def widened(self, value: Any) -> Any:
        if not isinstance(value, tf.Tensor) or value.dtype not in _HALVES:
            return value
        # In the caller's own graph, a tape knows only the tensors that the traced code saw.
        unrounded = self.dtype == tf.float32 and hasattr(self.root, OURS)
        return self._converted(value) if unrounded else tf.cast(value, tf.float32)

    def unreached(self) -> Iterator[str]:
        """The called functions that have an operator which should have been cast."""
        for function in self.root._functions.values():
            inner = function.graph
            if inner is None or "backward" in inner.name:
                continue
            foreign = not (isinstance(inner, ControlFlowFuncGraph) or hasattr(inner, OURS))
            if foreign and any(map(self._concerns, inner.get_operations())):
                yield inner.name
