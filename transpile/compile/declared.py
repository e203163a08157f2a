"""The dynamic axes that a user has declared, to us or to the framework."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Sequence
from typing import Any

from transpile.options import Options
from transpile.runtime.call.shapes import Shapes
from transpile.runtime.errors import TranspileError, suggestion
from transpile.runtime.objects import signature
from transpile.runtime.objects.patterns import Pattern


def check_names(shapes: Shapes, names: Sequence[str], function: types.FunctionType) -> None:
    code = function.__code__
    for name in shapes.names:
        if name not in names:
            raise TranspileError(
                f"{code.co_filename}:{code.co_firstlineno}: `{function.__name__}` has no parameter "
                f"`{name}`, which `dynamic` or `buckets` names\n  help: {suggestion(name, names)}"
            )


def _dynamic_axes(spec: Any) -> tuple[int, ...]:
    """Return the dynamic axes of a `TensorSpec` or a MindSpore tensor, or those that all in a
    container have.
    """
    specs: list[Any] = []
    signature.rebuild(spec, specs.append)
    shapes = [one.shape for one in specs if getattr(getattr(one, "shape", None), "rank", 1)]
    found = [{k for k, size in enumerate(one) if size in (None, -1)} for one in shapes]
    return tuple(sorted(set.intersection(*found))) if found else ()


def _with(shapes: Shapes, specs: dict[str, Any]) -> Shapes:
    axes = {name: found for name, spec in specs.items() if (found := _dynamic_axes(spec))}
    return dataclasses.replace(shapes, dynamic=axes) if axes and shapes.dynamic is None else shapes


def of_function(options: Options, function: Any, names: Sequence[str]) -> Shapes:
    """Return the option `dynamic`, completed by an `input_signature` or `ms.enable_dynamic`."""
    if options.input_signature:
        return _with(options.shapes, dict(_by_name(options.input_signature, names)))
    return _with(options.shapes, dict(vars(function).get("__enable_dynamic__", {}).values()))


def _by_name(specs: Sequence[Any], names: Sequence[str]) -> list[tuple[str, Any]]:
    """Each parameter with its spec. A method's receiver has none, and `*args` has all."""
    own = list(names[bool(names) and names[0] in ("self", "cls") :])
    return list(zip(own, [tuple(specs)] if own[:1] == ["args"] else specs))


def converted(specs: Sequence[Any], names: Sequence[str], values: list[Any], of: str) -> list[Any]:
    """The arguments as `tf.function` converts them for an `input_signature`."""
    from transpile.runtime.tensorflow.specs import convert

    done = dict(zip(names, values))
    for name, spec in _by_name(specs, names):
        done[name] = convert(spec, done[name], f"`{name}` of `{of}`")
    return list(done.values())


def shapes(shapes: Shapes, names: Sequence[str], values: Sequence[Any]) -> Shapes:
    """Return the shapes, completed by a Cell's `set_inputs`, which may be called at any time."""
    given = values and getattr(values[0], "__dict__", {}).get("_dynamic_shape_inputs")
    if not given or names[0] != "self":
        return shapes
    starred = len(values) > 1 and type(values[1]) is tuple and len(given) == len(values[1])
    return _with(shapes, {names[1]: given} if starred else dict(zip(names[1:], given)))


def describe(pattern: Pattern, names: Sequence[str]) -> list[str]:
    """Return the notes of a report on what is dynamic in its graph."""
    said = [f"any length of `{names[position]}`" for position in pattern.lengths]
    for position, each in pattern.axes:
        axes = sorted({axis for some in each for axis in some})
        listed = f"{'axes' if axes[1:] else 'axis'} {', '.join(map(str, axes))}"
        said.append(f"any size of {listed} of `{names[position]}`")
    said += [f"any {kind.__name__} for `{names[position]}`" for position, kind in pattern.numbers]
    return [f"the graph takes {'; '.join(said)}"] if said else []
