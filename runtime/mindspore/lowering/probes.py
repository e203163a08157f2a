"""Find the shape of a result that no rule predicts, by running the operator on zeros."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime.mindspore import _internals
from transpile.runtime.mindspore.lowering.values import Kind, Value, is_constant, mapped, thread

_COMPUTING = (".array_ops", ".math_ops", ".nn_ops", ".image_ops", ".gen_ops_prim", ".ops_def")
"""The modules whose primitives may be pure. Others communicate, print or call Python."""
_UNFIT = re.compile(
    "Rand|Drop|Bernoulli|Multinomial|^Normal|Uniform|Cauchy|Sampl|Fractional|Generator|Empty"
    "|Apply|Adam|SGD|Fused|Assign|Inplace|^_?Scatter|^IndexAdd|Put|Copy|Cache|Paged|^Embedding$"
    "|BatchNorm|InstanceNorm|Comm|Mem$|Memory|Signal|Moe|AllGather|AllReduce|ReduceScatter"
    "|[GS]etData|GetNext|^Free|UpdateTo|Status|Dump|Check|Loop|^Scan$"
    "|Unique|NonZero|MaskedSelect|Suppression|Bincount|^Segment|Range|ListDiff"
)
"""Operators that draw, write, communicate or size their result by values. Not all say so."""
INTEGERS = (ms.int32, ms.int64)
_MOST_RESULTS = 16
"""More rows are for a loop, which is to be rolled."""


def is_pure(cls: Any) -> bool:
    """Whether a class of primitives gives a result of a fixed shape, and does nothing else."""
    return cls.__module__.endswith(_COMPUTING) and not _UNFIT.search(cls.__name__)


class Probe:
    """Runs each operator once for each signature."""

    def __init__(self, allowed: bool) -> None:
        """It isn't `allowed` under a tape, which an operator's error would wipe."""
        self.allowed = allowed
        self._answers: dict[Any, Any] = {}

    def ask(self, callee: Any, args: Any, kwargs: Any) -> Any:
        """Return what a rule would for an `Op` with these fields. Raises if that isn't known."""
        if not self.allowed or (type(callee) is not str and not _is_harmless(callee)):
            raise ValueError
        name = callee if type(callee) is str else (type(callee), repr(vars(callee)))
        key = name, repr(mapped(_told, (args, kwargs)))
        if key not in self._answers:
            trace, thread.trace = thread.trace, None
            try:
                given, named = mapped(_example, (args, kwargs))
                result = _function(callee)(*given, **named)
                _internals.pynative_executor.sync()
                self._answers[key] = _kinds(result)
            finally:
                thread.trace = trace
        return self._answers[key]


def _is_harmless(op: Any) -> bool:
    if not (isinstance(op, ops.Primitive) and is_pure(type(op))):
        return False
    return not any(value and "side_effect" in name for name, value in op.attrs.items())


def _function(callee: Any) -> Callable[..., Any]:
    if type(callee) is not str:
        return callee
    if callee.startswith("{}."):
        return lambda x, /, *args, **kwargs: getattr(x, callee[3:])(*args, **kwargs)
    expression = callee.format("given[0]", "given[1]")
    return lambda *given: eval(expression, {"given": given})


def _holds_sizes(one: Any) -> bool:
    return is_constant(one) and len(one.kind.shape) < 3 and one.kind.dtype in INTEGERS


def _told(one: Any) -> Any:
    if type(one) is not Value:
        return one
    return (one.kind, one.source.asnumpy().tobytes()) if _holds_sizes(one) else one.kind


def _example(one: Any) -> Any:
    if type(one) is not Value:
        return one
    assert one.kind is not None
    return one.source if _holds_sizes(one) else ops.zeros(*one.kind)


def _kinds(result: Any) -> Any:
    parts = result if type(result) is tuple else (result,)
    fit = all(isinstance(one, Tensor) and 0 not in one.shape for one in parts)  # as after a mask
    if not fit or len(parts) > _MOST_RESULTS:
        raise ValueError
    return mapped(lambda one: Kind(tuple(one.shape), one.dtype), result)
