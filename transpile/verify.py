"""Compare a graph's first call with eager code, without applying any effect twice."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from transpile.report import Report
from transpile.runtime import signature
from transpile.runtime.backends import Backend
from transpile.runtime.errors import Problem, TranspileError

TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-7}
"""Relative to the largest finite value in the tensor."""


def unchecked(run: Callable[[], Any], place: tuple[str, int], report: Report) -> Any:
    cause = "`verify` can't check a function that draws random numbers"
    report.notes.append(cause)
    warnings.warn(str(Problem(*place, "", cause, "verify it in evaluation mode")), stacklevel=2)
    return run()


def against_eager(
    run: Callable[[], Any],
    eager: Callable[[], Any],
    changing: list[Any],
    backend: Backend,
    place: tuple[str, int],
) -> Any:
    def snapshot(value: Any) -> Any:
        def copy(leaf: Any) -> Any:
            kinds = (signature.TENSOR, signature.VARIABLE)
            if signature.kind_of(leaf) not in kinds:
                return leaf
            return _Values(backend.to_numpy(leaf).copy(), backend.describe(leaf)[1])

        return signature.rebuild(value, copy)

    before = snapshot(changing)
    expected = snapshot((eager(), changing))
    for target, saved in zip(changing, before):
        backend.assign(target, backend.from_numpy(saved.array))
    result = run()
    actual = snapshot((result, changing))
    for name, got, wanted in zip(("the result", "the state that it updates"), actual, expected):
        for difference in _differences(got, wanted, name):
            fix = "mark the loop or branch with `# transpile: keep`, and report this as a bug"
            raise TranspileError(Problem(*place, "", f"`verify` failed: {difference}", fix))
    return result


class _Values:
    def __init__(self, array: Any, dtype: str) -> None:
        self.array, self.dtype = array, dtype


def _differences(got: Any, wanted: Any, where: str) -> Iterator[str]:
    kind = signature.kind_of(wanted)
    if type(got) is not type(wanted):
        names = ["tensor" if type(one) is _Values else type(one).__name__ for one in (got, wanted)]
        yield f"{where} is a {names[0]}, and eager code gives a {names[1]}"
    elif isinstance(wanted, _Values):
        yield from _tensor_differences(got, wanted, where)
    elif kind in (signature.SEQUENCE, signature.MAPPING, signature.RECORD):
        left, right = _parts(got), _parts(wanted)
        if list(left) != list(right):
            yield f"{where} has the keys {list(left)}, and eager code gives {list(right)}"
        else:
            for key in right:
                yield from _differences(left[key], right[key], f"{where}[{key!r}]")
    elif kind == signature.FLOAT:
        if abs(got - wanted) > TOLERANCES["float32"] * abs(wanted) or (got != got) != (
            wanted != wanted
        ):
            yield f"{where} is {got!r}, and eager code gives {wanted!r}"
    elif kind == signature.PLAIN and got != wanted:
        yield f"{where} is {got!r}, and eager code gives {wanted!r}"


def _parts(value: Any) -> dict[Any, Any]:
    if signature.kind_of(value) == signature.RECORD:
        return {name: getattr(value, name) for name in signature.fields(value)}
    return dict(value) if isinstance(value, dict) else dict(enumerate(value))


def _tensor_differences(got: _Values, wanted: _Values, where: str) -> Iterator[str]:
    import numpy as np

    a, b = np.asarray(got.array), np.asarray(wanted.array)
    if (got.dtype, a.shape) != (wanted.dtype, b.shape):
        yield f"{where} is {got.dtype} {a.shape}, and eager code gives {wanted.dtype} {b.shape}"
    elif wanted.dtype not in TOLERANCES:
        if not np.array_equal(a, b):
            yield f"{where} differs from eager code's in {np.count_nonzero(a != b)} places"
    else:
        a, b = a.astype(np.float64), b.astype(np.float64)
        allowed = TOLERANCES[wanted.dtype] * max(np.abs(b[np.isfinite(b)]).max(initial=0), 1e-2)
        if not np.allclose(a, b, rtol=0, atol=allowed, equal_nan=True):
            yield f"{where} differs from eager code's by up to {np.nanmax(np.abs(a - b)):.3g}"
