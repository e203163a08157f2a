"""What eager code gives, and how far a file's outputs are from that."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from transpile.export import ports
from transpile.export.call import Call, Tensors, like
from transpile.export.errors import CannotExport
from transpile.export.ports import Steps
from transpile.runtime import signature
from transpile.runtime.backends import Backend
from transpile.verify import TOLERANCES


@dataclass(frozen=True)
class Output:
    array: Any
    dtype: str
    """Empty for a Python number, which a file gives as a tensor without axes."""


Outputs = dict[Steps, Output]


def is_number(value: Any) -> bool:
    return isinstance(value, bool | int | float | np.number | np.bool_ | np.ndarray)


def returned(result: Any) -> dict[Steps, Any]:
    """The parts of a result that a file gives. It leaves None out."""
    found = {steps: leaf for steps, leaf in ports.walk(result) if leaf is not None}
    for leaf in found.values():
        if not (signature.is_leaf(leaf) or is_number(leaf)):
            cause = f"it returns a {type(leaf).__name__}, and a file can only give tensors"
            raise CannotExport(cause, "export a function that returns just the tensors")
    if not found:
        raise CannotExport("it returns no tensor", "return what the file is to compute")
    return found


def output(backend: Backend, value: Any) -> Output:
    if is_number(value):
        return Output(np.array(value), "")
    return Output(np.array(backend.to_numpy(value)), backend.describe(value)[1])


class Reference:
    """Runs the function eagerly, and puts back the weights that it changes."""

    def __init__(self, call: Call, weights: Sequence[Any], calls: int) -> None:
        self.call, self.backend = call, call.backend
        self.calls = calls
        """How many calls in a row are compared. Only a second shows what the first has updated."""
        self._saved = [(one, np.array(self.backend.to_numpy(one))) for one in weights]

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        try:
            yield
        finally:
            for weight, saved in self._saved:
                if np.asarray(self.backend.to_numpy(weight)).tobytes() != saved.tobytes():
                    self.backend.assign(weight, like(self.backend, saved, weight))

    def __call__(self, inputs: Tensors) -> list[Outputs]:
        with self._restoring():
            return [self._once(inputs) for _ in range(self.calls)]

    def _once(self, inputs: Tensors) -> Outputs:
        found = returned(self.call.eager(inputs))
        return {steps: output(self.backend, leaf) for steps, leaf in found.items()}


class Differs(Exception):
    """The message says how, as what follows the name of an output."""


def check_form(got: Output, wanted: Output) -> None:
    if got.array.shape != wanted.array.shape or wanted.dtype not in ("", got.dtype):
        raise Differs(
            f"is {got.dtype} {got.array.shape}, and eager code gives "
            f"{wanted.dtype or 'a number of shape'} {wanted.array.shape}"
        )


def error(got: Output, wanted: Output, least_tolerance: float = 0.0) -> float:
    """The largest difference, over the largest finite value. Raises if that is too much."""
    check_form(got, wanted)
    if wanted.dtype not in TOLERANCES and wanted.array.dtype.kind not in "fc":
        if count := np.count_nonzero(got.array != wanted.array):
            raise Differs(f"differs from eager code's in {count} of {wanted.array.size} places")
        return 0.0
    wide = np.complex128 if wanted.array.dtype.kind == "c" else np.float64
    a, b = got.array.astype(wide), wanted.array.astype(wide)
    finite = np.isfinite(b)
    if (
        not np.array_equal(a[~finite], b[~finite], equal_nan=True)
        or not np.isfinite(a[finite]).all()
    ):
        raise Differs("has infinities or NaNs in other places than eager code's")
    found = np.abs(a[finite] - b[finite]).max(initial=0) / np.abs(b[finite]).max(initial=1e-2)
    allowed = max(TOLERANCES.get(wanted.dtype, TOLERANCES["float32"]), least_tolerance)
    if found > allowed:
        raise Differs(
            f"differs from eager code's by {found:.2g} of its largest value, "
            f"where {allowed:.0e} is allowed"
        )
    return float(found)
