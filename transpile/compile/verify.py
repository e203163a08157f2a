"""Compare a graph's first call with eager code, without applying any effect twice."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from transpile.report import Report
from transpile.runtime.backends import Backend
from transpile.runtime.errors import Problem, TranspileError
from transpile.runtime.objects import signature

TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-7}
"""The allowed difference for each dtype, relative to the largest finite value in the tensor."""
MODE_TOLERANCES = {"fp32": 5e-2, "fp16": 5e-2, "mixed_fp16": 2e-2, "mixed_bf16": 1e-1}
"""The same under a `precision`. With "fp32" it is eager code that rounds to half precision."""


RANDOM = "draws random numbers", "verify it in evaluation mode"
UNANALYSED = "may have effects that it can't undo", "verify the model by itself"


def unchecked(
    run: Callable[[], Any], place: tuple[str, int], report: Report, why: str, fix: str
) -> Any:
    cause = f"`verify` can't check a function that {why}"
    report.notes.append(cause)
    warnings.warn(str(Problem(*place, "", cause, fix)), stacklevel=2)
    return run()


def against_eager(
    run: Callable[[], Any],
    eager: Callable[[], Any],
    changing: list[Any],
    backend: Backend,
    place: tuple[str, int],
    precision: str = "origin",
    notes: list[str] | None = None,
) -> Any:
    """Return the graph's result, or raise if eager code's differs.

    A `precision`'s error joins the `notes`.
    """
    before = snapshot(changing, backend)
    expected = snapshot((eager(), changing), backend)
    for target, saved in zip(changing, before):
        backend.assign(target, backend.from_numpy(saved.array))
    result = run()
    actual = snapshot((result, changing), backend)
    comparison = Comparison(precision)
    for name, got, wanted in zip(("the result", "the state that it updates"), actual, expected):
        for difference in comparison.differences(got, wanted, name):
            raise TranspileError(
                Problem(*place, "", f"`verify` failed: {difference}", comparison.fix())
            )
    if notes is not None:
        notes += comparison.notes()
    return result


class Values:
    def __init__(self, array: Any, dtype: str) -> None:
        self.array, self.dtype = array, dtype


def snapshot(value: Any, backend: Backend) -> Any:
    """A copy of a result, in the form that `Comparison` takes."""

    def copy(leaf: Any) -> Any:
        if signature.kind_of(leaf) not in (signature.TENSOR, signature.VARIABLE):
            return leaf
        return Values(backend.to_numpy(leaf).copy(), backend.describe(leaf)[1])

    return signature.rebuild(value, copy)


class Comparison:
    """Finds where a graph's result is further from eager code's than a precision allows."""

    def __init__(self, precision: str = "origin") -> None:
        self.precision, self.tolerance = precision, MODE_TOLERANCES.get(precision)
        self.error = 0.0
        """The largest difference so far, on the scale of the tolerance."""
        self._dtypes: set[str] = set()

    def notes(self) -> list[str]:
        if self.tolerance is None:
            return []
        reference = " and ".join(sorted(self._dtypes)) or "float32"
        return [
            f"`verify`: the error against eager {reference} is {self.error:.2g}, "
            f"and {self.precision!r} allows {self.tolerance}"
        ]

    def fix(self) -> str:
        if self.tolerance is None or self.error <= self.tolerance:
            return "mark the loop or branch with `# transpile: keep`, and report this as a bug"
        if self.precision == "fp32":
            return "eager code may be the one that is inexact; if so, turn `verify` off"
        return "name the operators that lose it in `keep_float32`, or use a wider `precision`"

    def differences(self, got: Any, wanted: Any, where: str) -> Iterator[str]:
        kind = signature.kind_of(wanted)
        if type(got) is not type(wanted):
            names = ["tensor" if type(x) is Values else type(x).__name__ for x in (got, wanted)]
            yield f"{where} is a {names[0]}, and eager code gives a {names[1]}"
        elif isinstance(wanted, Values):
            yield from self._tensors(got, wanted, where)
        elif kind in (signature.SEQUENCE, signature.MAPPING, signature.RECORD):
            left, right = _parts(got), _parts(wanted)
            if list(left) != list(right):
                yield f"{where} has the keys {list(left)}, and eager code gives {list(right)}"
            else:
                for key in right:
                    yield from self.differences(left[key], right[key], f"{where}[{key!r}]")
        elif kind == signature.FLOAT and self.tolerance is not None:
            yield from self._tensors(Values(got, "float32"), Values(wanted, "float32"), where)
        elif kind == signature.FLOAT:
            far = abs(got - wanted) > TOLERANCES["float32"] * abs(wanted)
            if far or (got != got) != (wanted != wanted):
                yield f"{where} is {got!r}, and eager code gives {wanted!r}"
        elif kind == signature.PLAIN and got != wanted:
            yield f"{where} is {got!r}, and eager code gives {wanted!r}"

    def _tensors(self, got: Values, wanted: Values, where: str) -> Iterator[str]:
        import numpy as np

        a, b = np.asarray(got.array), np.asarray(wanted.array)
        floats = wanted.dtype in TOLERANCES
        widened = floats and self.tolerance is not None and got.dtype == "float32"
        if a.shape != b.shape or (got.dtype != wanted.dtype and not widened):
            yield (
                f"{where} is {got.dtype} {a.shape}, and eager code gives {wanted.dtype} {b.shape}"
            )
        elif floats:
            self._dtypes.add(wanted.dtype)
            yield from self._floats(a.astype(np.float64), b.astype(np.float64), wanted.dtype, where)
        elif places := np.count_nonzero(a != b):  # rounding may turn a near tie, as in an argmax
            if self._exceeds(places / b.size, self.tolerance or 0):
                yield f"{where} differs from eager code's in {places} places"

    def _floats(self, a: Any, b: Any, dtype: str, where: str) -> Iterator[str]:
        import numpy as np

        finite = np.isfinite(b)
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        if self.precision == "fp32":
            same |= ~finite  # the overflow that the mode is there to avoid
        gap = np.nan_to_num(np.abs(a[~same] - b[~same]), nan=np.inf, posinf=np.inf).max(initial=0)
        error = gap / max(np.abs(b[finite]).max(initial=0), 1e-2)
        if self._exceeds(error, max(TOLERANCES[dtype], self.tolerance or 0)):
            said = f"{where} differs from eager code's by up to {gap:.3g}"
            limit = f": an error of {error:.2g}, and {self.precision!r} allows {self.tolerance}"
            yield said + limit if self.tolerance else said

    def _exceeds(self, error: float, tolerance: float) -> bool:
        self.error = max(self.error, error)
        return error > tolerance


def _parts(value: Any) -> dict[Any, Any]:
    if signature.kind_of(value) == signature.RECORD:
        return {name: getattr(value, name) for name in signature.fields(value)}
    return dict(value) if isinstance(value, dict) else dict(enumerate(value))
