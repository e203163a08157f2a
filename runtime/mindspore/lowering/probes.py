"""Find the shape of a result that no rule predicts, by running the operator on zeros.

That can't be done during a compile, which an operator's error would corrupt.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime.mindspore import _internals
from transpile.runtime.mindspore.lowering.values import (
    Kind,
    Untraceable,
    Value,
    is_constant,
    mapped,
    thread,
)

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


class Unasked(Untraceable):
    """The trace could go on after a probe."""


class Probe:
    """Runs each operator once for each signature."""

    def __init__(self) -> None:
        self.may_run = False
        self._answers: dict[Any, Any] = {}

    def ask(self, callee: Any, args: Any, kwargs: Any, why: str) -> Any:
        """Return what a rule would for an `Op` with these fields, or else raise, saying `why`."""
        if type(callee) is not str and not _is_harmless(callee):
            raise Untraceable(why)
        name = callee if type(callee) is str else (type(callee), _settings(callee))
        key = name, repr(mapped(_told, (args, kwargs)))
        if key not in self._answers:
            if not self.may_run:
                raise Unasked(why)
            self._answers[key] = _run(_function(callee), args, kwargs)
        if self._answers[key] is None:
            raise Untraceable(why)
        return self._answers[key]


def _run(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    trace, thread.trace = thread.trace, None
    try:
        args, kwargs = mapped(_example, (args, kwargs))
        result = function(*args, **kwargs)
        _internals.pynative_executor.sync()
        return _kinds(result)
    except Exception:
        return None
    finally:
        thread.trace = trace


def _settings(op: Any) -> str:
    return repr([(name, getattr(op, name, given)) for name, given in op.init_attrs.items()])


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
        return None
    return mapped(lambda one: Kind(tuple(one.shape), one.dtype), result)
