"""Run a function's Python arithmetic before its graph, and pass the results in as tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from transpile.runtime.backends import Backend
from transpile.runtime.call.compiled import CheckFailed
from transpile.runtime.forms import positions
from transpile.runtime.objects import signature

_KINDS = {"f": "biuf", "i": "biu", "u": "biu", "b": "b"}
"""What each kind of dtype holds without a change of meaning."""


class Prologue:
    def __init__(
        self, backend: Backend, compute: Callable[[Sequence[Any]], Any], dtypes: Sequence[str]
    ) -> None:
        """`compute` takes the call's arguments, and gives one value for each dtype."""
        self.backend, self.compute = backend, compute
        self.dtypes = [np.dtype(one) for one in dtypes]
        self._last: list[tuple[Any, Any]] = [(None, None)] * len(dtypes)
        """Each input's latest number and its tensor, since making a tensor costs more than all the
        rest.
        """

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        """Return the graph's extra inputs.

        Any error becomes `CheckFailed`, so that eager code raises it.
        """
        try:
            results = self.compute(values)
            results = (results,) if len(self.dtypes) == 1 else results or ()
            return [self._tensor(*pair) for pair in enumerate(results)]
        except Exception as error:
            raise CheckFailed from error

    def _tensor(self, position: int, value: Any) -> Any:
        last, tensor = self._last[position]
        if type(value) in (int, float) and type(last) is type(value) and last == value != 0:
            return tensor
        is_tensor = signature.kind_of(value) == signature.TENSOR
        exact = self.backend.to_numpy(value) if is_tensor else np.asarray(value)
        if exact.ndim and exact.dtype == object:
            exact = positions.on_any_axis(value)
        dtype = self.dtypes[position]
        with np.errstate(over="ignore"):
            rounds = self.backend.NAME == "mindspore" and isinstance(value, float)
            # Eager MindSpore makes a float32 of a Python float, even beside a float64 tensor.
            array = (exact.astype(np.float32) if rounds else exact).astype(dtype)
        if exact.dtype.kind not in _KINDS[dtype.kind] or (
            dtype.kind != "f" and not np.array_equal(array, exact)
        ):
            raise OverflowError(f"{dtype} can't hold {value}")
        self._last[position] = value, (tensor := self.backend.from_numpy(array))
        return tensor
