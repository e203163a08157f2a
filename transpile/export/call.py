"""The example call: which of its arguments the file takes, and which it fixes."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from transpile.compile.planner import Planner
from transpile.export import ports
from transpile.export.errors import CannotExport
from transpile.export.ports import Port, Shape, Steps
from transpile.export.request import Request
from transpile.runtime.backends import Backend
from transpile.runtime.objects import signature

Tensors = list[Any]
"""One for each input of the file."""


def _is_input(value: Any) -> bool:
    return signature.is_leaf(value) and signature.kind_of(value) in (
        signature.TENSOR,
        signature.ARRAY,
    )


def _fixed(name: str, value: Any) -> str:
    kind, cls = signature.kind_of(value), type(value).__name__
    if kind in (signature.PLAIN, signature.FLOAT):
        return f"`{name}` is fixed at {value!r}"
    if kind != signature.VARIABLE and hasattr(value, "shape") and hasattr(value, "dtype"):
        cause = f"`{name}` is a {cls} of {value.dtype}, and a file takes only dense tensors"
        raise CannotExport(cause, "pass its parts as tensors, and put it together in the function")
    return f"`{name}` is no input: the file holds this {cls} as it is now"


def like(backend: Backend, array: Any, tensor: Any) -> Any:
    """The array with the tensor's dtype, which NumPy may lack."""
    made = backend.from_numpy(array)
    return made if made.dtype == tensor.dtype else made.astype(tensor.dtype)


class Call:
    """The example call.

    Each tensor that is passed is an input, and all else is fixed in the file.
    """

    def __init__(
        self,
        planner: Planner,
        bound: Sequence[Any],
        args: Sequence[Any],
        request: Request,
        backend: Backend,
    ) -> None:
        self.planner, self.backend = planner, backend
        self._bound, self._kwargs = bound, dict(request.kwargs)
        self.values, self.passed = self._bind(args)
        found = [pair for name in self.passed for pair in ports.walk(self.value(name), (name,))]
        self.ways = [steps for steps, leaf in found if _is_input(leaf)]
        self.example = self._tensors([leaf for _, leaf in found if _is_input(leaf)])
        if not self.example:
            raise CannotExport("no argument is a tensor", "pass an example of each input")
        self.names = ports.names([*map(self._spoken, self.ways)], "input", request.inputs)
        others = [pair for pair in found if not _is_input(pair[1]) and pair[1] is not None]
        self.notes = [_fixed("_".join(map(str, self._spoken(way))), leaf) for way, leaf in others]
        """What was passed, and yet is no input."""

    def _bind(self, args: Sequence[Any]) -> tuple[list[Any], list[str]]:
        given = (*self._bound, *args)
        try:
            passed = self.planner.signature.bind(*given, **self._kwargs).arguments
        except TypeError as error:
            fix = "pass its arguments after the path, and those by keyword in `kwargs`"
            raise CannotExport(f"the example doesn't fit its parameters: {error}", fix) from None
        own = self.planner.names[: len(self._bound)]
        return self.planner.bind(given, self._kwargs), [one for one in passed if one not in own]

    def _spoken(self, steps: Steps) -> Steps:
        """Return the steps that name an input, which leave `*args` and `**kwargs` out."""
        kind = self.planner.signature.parameters[str(steps[0])].kind
        starred = kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        return steps[starred:]

    def _tensors(self, leaves: Sequence[Any]) -> Tensors:
        arrays = [signature.kind_of(leaf) == signature.ARRAY for leaf in leaves]
        return [self.backend.from_numpy(x) if array else x for x, array in zip(leaves, arrays)]

    def value(self, name: str) -> Any:
        return self.values[self.planner.names.index(name)]

    def filled(self, inputs: Sequence[Any]) -> list[Any]:
        """The value of each parameter, with these in the places of the example's tensors."""
        rest = iter(inputs)
        return [
            signature.rebuild(value, lambda leaf: next(rest) if _is_input(leaf) else leaf)
            if name in self.passed
            else value
            for name, value in zip(self.planner.names, self.values)
        ]

    def eager(self, inputs: Tensors) -> Any:
        named: Any = dict(zip(self.planner.names, self.filled(inputs)))
        given = inspect.BoundArguments(self.planner.signature, named)
        return self.planner.function(*given.args, **given.kwargs)

    def another(self, args: Sequence[Any]) -> Tensors:
        """The inputs of a further example, which may differ from the first only in those."""
        values, passed = self._bind(args)
        leaves = [
            leaf
            for name in passed
            for _, leaf in ports.walk(values[self.planner.names.index(name)])
        ]
        inputs = self._tensors([*filter(_is_input, leaves)])
        blanks = [
            signature.flatten(signature.rebuild(one, lambda x: ... if _is_input(x) else x), [])
            for one in (values, self.values)
        ]
        if passed != self.passed or blanks[0] != blanks[1]:
            cause = "one of `examples` differs from the first example in more than its tensors"
            raise CannotExport(cause, "a file fixes containers and Python values, so keep them")
        return inputs

    def shapes(self, inputs: Tensors) -> list[tuple[int, ...]]:
        return [tuple(tensor.shape) for tensor in inputs]

    def ports(self, shapes: Sequence[Shape], inputs: Tensors | None = None) -> list[Port]:
        dtypes = [self.backend.describe(tensor)[1] for tensor in inputs or self.example]
        return [Port(*parts) for parts in zip(self.names, dtypes, shapes)]

    def resized(self, shapes: Sequence[Sequence[int]]) -> Tensors:
        """The example, cut or repeated to these shapes. So indices and masks stay valid."""
        found = []
        for name, tensor, shape in zip(self.names, self.example, shapes):
            if tuple(shape) != tuple(tensor.shape):
                array = self.backend.to_numpy(tensor)
                if not array.size:
                    cause = f"the example of `{name}` is empty, so no other size can be made of it"
                    raise CannotExport(cause, "pass one that has values")
                for axis, size in enumerate(shape):
                    array = array.take(np.arange(size), axis, mode="wrap")
                tensor = like(self.backend, array, tensor)
            found.append(tensor)
        return found
