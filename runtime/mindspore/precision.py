"""A mode of precision as an `AmpStrategy`, by which MindSpore's compiler casts operators' inputs.

The strategy hangs on one function, and holds for all that it calls. No Cell is touched.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Collection, Iterable
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from transpile.runtime import build_context, modules
from transpile.runtime.backends import Context, GraphSpec, Input
from transpile.runtime.errors import BuildError
from transpile.runtime.mindspore import function_table, graphs, widening
from transpile.runtime.mindspore._internals import (
    AMP_AUTO_BLACK_LIST,
    AmpLevel,
    create_amp_strategy,
)
from transpile.runtime.objects.functions import unwrap
from transpile.runtime.precision import Outcome, Policy, families

PRODUCTS = families("""
    MatMul/MatMulExt/BatchMatMul/BatchMatMulExt/Dense/Einsum/Addmm/Addbmm/Addmv/Baddbmm/Mm/Mv
    Conv2D/Conv2DExt/Conv2DPadding/Conv2DTranspose/Conv2DBackpropInput/ConvTranspose2D/Convolution
    Conv3D/Conv3DExt/Conv3DPadding/Conv3DTranspose
""")
ARITHMETIC = families("""
    Add/AddExt/AddScalar/AddN/BiasAdd Sub/SubExt/SubScalar Mul/Muls Div/Divs/RealDiv/DivNoNan
    Pow/PowTensorScalar/PowScalarTensor Square SquaredDifference Sqrt Rsqrt Reciprocal/Inv
    Exp Expm1 Log Log1p Sin Cos Tan Sinh Cosh Tanh Erf Erfc
    Sigmoid Softplus/SoftplusExt Softsign Relu/ReLU/ReLU6/LeakyReLUExt Elu/EluExt/SeLU/SeLUExt
    Softmax LogSoftmax/LogSoftmaxExt
    Sum/ReduceSum/SumExt Mean/ReduceMean/MeanExt Prod/ReduceProd/ProdExt
    Cumsum/CumSum/CumsumExt Cumprod/CumProd AvgPool/AvgPool2D/AvgPool3D
    GeLU/GeluExt/FastGeLU SiLU LayerNorm/LayerNormExt
""")

_SENSITIVE = {"ReduceSum", "ReduceMean", "MeanExt", "Square"} | {
    operator.__name__ for operator in AMP_AUTO_BLACK_LIST
}
"""The operators that a mixed mode computes in float32 even when their inputs are in half precision.
"""
_ALWAYS = {"Stack", "StackExt", widening.PROBE}
"""The operators whose inputs are always cast: a stack refuses two dtypes, where others take the
wider.
"""

# A top-level function, since closures over `**kwargs` get each other's keyword arguments.
_SOURCE = """\
def with_precision(*args, **kwargs):
    return widened(getattr(FUNCTIONS, name)(*args, **kwargs))
"""


@functools.cache
def operators() -> Collection[str]:
    classes = (*vars(ops.operations).values(), *vars(ops.auto_generate).values())
    return {c.__name__ for c in classes if isinstance(c, type) and issubclass(c, ops.Primitive)}


def supports(dtype: str) -> bool:
    return _multiplies(ms.get_context("device_target"), dtype)


def _product(x: Any) -> Any:
    return ops.MatMul()(x, x)


@functools.cache
def _multiplies(device: str, dtype: str) -> bool:
    """Whether the device multiplies matrices of a dtype.

    It asks the compiler. An eager operator would fail on another thread, and take later ones along.
    """
    ones = Tensor(np.ones((2, 2), np.float32), getattr(ms, dtype))
    try:
        with ms._no_grad():
            graphs.build(GraphSpec(_product, [Input(0)], {}, [ones], Context()))
    except BuildError:
        return False
    return True


def _listed(names: Iterable[str]) -> list[tuple[str, list[int]]]:
    """Return operators as an `AmpStrategy` lists them, in which no positions means every input."""
    return [(name, []) for name in sorted(names)]


def _strategy(policy: Policy) -> Any:
    if policy.mode == "fp32":
        low, high = frozenset[str](), policy.cast
    elif policy.mode == "fp16":
        low, high = policy.cast, policy.kept
    else:
        low, high = policy.cast, policy.kept | _SENSITIVE
    dtype = ms.bfloat16 if policy.dtype == "bfloat16" else ms.float16
    return create_amp_strategy(AmpLevel.AmpAuto, dtype, _listed(low), _listed(high | _ALWAYS))


def apply(spec: GraphSpec, policy: Policy, wrappers: Iterable[Any]) -> Outcome:
    body, args = spec.body, spec.args
    if args and isinstance(args[0], nn.Cell) and body.__code__.co_varnames[0] == "self":
        body, spec.args = types.MethodType(body, args[0]), args[1:]
    # By name, since MindSpore keeps the wrapper, which mustn't keep the model.
    namespace = {
        "FUNCTIONS": function_table.FUNCTIONS,
        "name": function_table.put(body),
        "widened": widening.widened,
    }
    module = modules.load_for_build("precision", _SOURCE, namespace)
    module.with_precision.amp_strategy = _strategy(policy)
    spec.body = module.with_precision
    for attributes in (vars(unwrap(wrapper)) for wrapper in wrappers):
        if "amp_strategy" in attributes:  # `ms.jit` leaves the strategy of its first call there
            saved = {"amp_strategy": attributes.pop("amp_strategy")}
            build_context.afterwards(functools.partial(attributes.update, saved))
    return Outcome()
