"""What eager code gives, and how far a file's outputs are from that."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from transpile.compile.verify import Comparison, Values
from transpile.export import ports
from transpile.export.call import Call, Tensors, like
from transpile.export.errors import CannotExport
from transpile.export.ports import Steps
from transpile.runtime import backends
from transpile.runtime.call.boundary import ALL_EAGER
from transpile.runtime.objects import signature

_MOST_LATE_ERRORS = 10_000
_PARTS = {"complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True)
class Output:
    array: Any
    dtype: str
    """The name of the dtype.

    Empty for a Python number, which a file gives as a tensor without axes.
    """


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


def output(value: Any) -> Output:
    if is_number(value):
        return Output(np.array(value), "")
    backend: Any = backends.of_class(type(value))
    return Output(np.array(backend.to_numpy(value)), backend.describe(value)[1])


@contextlib.contextmanager
def _all_eager() -> Iterator[None]:
    """Run decorated callees eagerly too, or they would compile for each size that is tried."""
    token = ALL_EAGER.set(True)
    try:
        yield
    finally:
        ALL_EAGER.reset(token)


class Reference:
    """Runs the function eagerly, and puts back the weights that it changes."""

    def __init__(self, call: Call, weights: Sequence[Any], calls: int) -> None:
        self.call, self.backend = call, call.backend
        self.calls = calls
        """How many calls in a row are compared. Only a second shows what the first has updated."""
        self._trifle = self.backend.from_numpy(np.zeros(1, np.float32))
        self._saved = [(one, np.array(self.backend.to_numpy(one))) for one in weights]

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        try:
            yield
        finally:
            late = self._late_errors()
            for weight, saved in self._saved:
                if np.asarray(self.backend.to_numpy(weight)).tobytes() != saved.tobytes():
                    self.backend.assign(weight, like(self.backend, saved, weight))
        if late:
            raise late[0]

    def _late_errors(self) -> list[Exception]:
        """Return the errors of MindSpore's pending operators, which run behind Python and raise
        late.
        """
        found: list[Exception] = []
        while len(found) < _MOST_LATE_ERRORS:
            try:
                self.backend.to_numpy(self.backend.stack([self._trifle]))
                break
            except Exception as error:
                found.append(error)
        return found

    def __call__(self, inputs: Tensors) -> list[Outputs]:
        with self._restoring(), _all_eager():
            return [self._once(inputs) for _ in range(self.calls)]

    def _once(self, inputs: Tensors) -> Outputs:
        found = returned(self.call.eager(inputs))
        return {steps: output(leaf) for steps, leaf in found.items()}


def differences(comparison: Comparison, got: Output, wanted: Output, where: str) -> Iterator[str]:
    dtype = wanted.dtype or ("float32" if wanted.array.dtype.kind == "f" else "int64")
    pair = [(got.array, got.dtype if wanted.dtype else dtype), (wanted.array, dtype)]
    if got.dtype == dtype and dtype in _PARTS:
        pair = [(np.stack([x.real, x.imag], -1), _PARTS[dtype]) for x, _ in pair]
    return comparison.differences(Values(*pair[0]), Values(*pair[1]), where)


def blank(one: Output) -> Output:
    """Return an output without its values, which is all that can be compared of random numbers."""
    return Output(np.zeros_like(one.array), one.dtype)
