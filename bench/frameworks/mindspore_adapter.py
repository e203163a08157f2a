"""The `Framework` protocol on MindSpore."""

from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops
from mindspore.graph.api import ms_compile_cache

from bench.trees import leaves
from bench.workloads import Function

VERSION = ms.__version__
_TARGETS = {"cpu": "CPU", "gpu": "GPU", "ascend": "Ascend"}
_FLOATS = (ms.float16, ms.bfloat16, ms.float32, ms.float64)


def use_device(device: str) -> bool:
    try:
        ms.set_device(_TARGETS[device])
        (Tensor([1.0]) + 1).asnumpy()
    except (RuntimeError, ValueError):
        return False
    return True


def seed() -> None:
    ms.set_seed(0)
    np.random.seed(0)


def _trivial(x: Tensor) -> Tensor:
    return x * x + x


def warm_up(gradient: bool) -> None:
    x = Tensor([1.0], ms.float32)
    for function in (_trivial, jit(_trivial)):
        function(x).asnumpy()
        if gradient:
            gradients(function, [x])[0].asnumpy()


def jit(function: Function, **options: Any) -> Function:
    return ms.jit(function.construct if isinstance(function, nn.Cell) else function, **options)


def compiles() -> int:
    """MindSpore adds one key to this set for each graph that it compiles."""
    return len(ms_compile_cache)


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in _FLOATS


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.asnumpy()


def total(tensors: Sequence[Tensor]) -> Tensor:
    return ops.concat([t.reshape(-1).astype(ms.float32) for t in tensors]).sum()


def weights(values: Sequence[Any]) -> list[Any]:
    return [one for cell in values if isinstance(cell, nn.Cell) for one in cell.trainable_params()]


def gradients(loss: Function, tensors: Sequence[Tensor], weights: Sequence[Any] = ()) -> list[Any]:
    return list(leaves(ms.grad(loss, tuple(range(len(tensors))), weights or None)(*tensors)))
