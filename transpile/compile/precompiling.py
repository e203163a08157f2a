"""`f.precompile`: build the graph of each bucket before any call needs it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from transpile.compile.planner import Planner
from transpile.report import Report
from transpile.runtime import backends
from transpile.runtime.call.shapes import Shape, Shapes
from transpile.runtime.errors import TranspileError
from transpile.runtime.objects import patterns


def precompile(planner: Planner, /, *args: Any, **kwargs: Any) -> list[Report]:
    """Build a graph for each bucket, and last the one for all other shapes. None is run.

    The arguments are an example of a call. They give the dtypes, and all that has no buckets.
    """
    values = planner.bind(args, kwargs)
    reports = []
    for shapes in _each_bucket(planner.options.shapes):
        given = zip(planner.names, values)
        sized = [_zeros(n, value, shapes[n]) if n in shapes else value for n, value in given]
        reports.append(planner.explain_values(sized))
    return reports


def _each_bucket(shapes: Shapes) -> Iterator[Mapping[str, Shape]]:
    for bucket in zip(*shapes.buckets.values()):
        yield dict(zip(shapes.buckets, bucket))
    beyond = {
        name: tuple(max(sizes) + (len(set(sizes)) > 1) for sizes in zip(*listed))
        for name, listed in shapes.buckets.items()
    }
    if not beyond or any(beyond[name] not in listed for name, listed in shapes.buckets.items()):
        yield beyond


def _zeros(name: str, example: Any, shape: Shape) -> Any:
    import numpy

    if type(example) is list and example and shape:
        return [_zeros(name, example[0], shape[1:]) for _ in range(shape[0])]
    if not patterns.has_shape(example):
        raise TranspileError(
            f"`{name}` has buckets, but its example is a {type(example).__name__}\n"
            "  help: pass a tensor, an array or a list of like tensors for it"
        )
    backend = backends.of_class(type(example))
    if backend is None:
        return numpy.zeros(shape, example.dtype)
    return backend.zeros(shape, example.dtype)
