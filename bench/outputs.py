"""Bring a call's results to the host, and compare them with eager's."""

from typing import Any

import numpy as np

from bench.frameworks import Framework
from bench.trees import leaves

Outputs = list[Any]

# Relative to the largest value in an array: float32 sums of thousands of terms are reassociated.
TOLERANCE = 1e-3


def to_host(framework: Framework, result: Any) -> Outputs:
    return [framework.to_numpy(x) if framework.is_tensor(x) else x for x in leaves(result)]


def difference(actual: Outputs, expected: Outputs, weights: bool = False) -> str | None:
    """How `actual` differs from `expected`, or None if they agree.

    The gradient of one of a model's `weights` may be zero but for rounding, as that of attention's
    key bias is. Its scale is then taken from the others.
    """
    least = 1e-3 * max([1.0, *(np.abs(one).max() for one in expected if weights)])
    if len(actual) != len(expected):
        return f"{len(actual)} outputs, where eager has {len(expected)}"
    for index, pair in enumerate(zip(actual, expected)):
        got, want = map(np.asarray, pair)
        if (got.shape, got.dtype.kind) != (want.shape, want.dtype.kind):
            return f"output {index} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        if want.dtype.kind == "f":
            scale = np.abs(want[np.isfinite(want)]).max(initial=least)
            same = np.allclose(got, want, rtol=0, atol=TOLERANCE * scale, equal_nan=True)
        else:
            same = np.array_equal(got, want)
        if not same:
            return f"output {index} has other values than eager's"
    return None
