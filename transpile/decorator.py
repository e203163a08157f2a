"""`auto_graph`."""

from __future__ import annotations

import dataclasses
import functools
import types
from typing import TYPE_CHECKING, Any

from transpile import ahead, declared
from transpile import options as settings
from transpile.planner import Planner
from transpile.runtime import anchors, backends, wrappers
from transpile.runtime.errors import TranspileError
from transpile.runtime.functions import is_library, unwrap

if TYPE_CHECKING:
    from transpile.export.result import Exported


def auto_graph(target: Any = None, /, **options: Any) -> Any:
    """Run a function, method or model as a graph that compiles fast, and gives eager's result.

    The options are `framework`, `strict`, `verify`, `strategy`, `constants`, `device`, `optimize`,
    `memory`, `dynamic`, `buckets`, `precision` and `keep_float32`.
    """
    chosen = settings.parse(options)
    if target is None:
        return functools.partial(auto_graph, **options)
    if isinstance(target, staticmethod | classmethod):
        return type(target)(auto_graph(target.__func__, **options))
    if isinstance(target, types.MethodType):
        return _bound(target.__func__, target.__self__, chosen)
    backend = backends.of_class(type(target))
    if backend is not None and backend.layer(target) and hasattr(target, backend.FORWARD):
        _install(target, vars(target), backend.FORWARD, chosen)
        return target
    return _wrap(target, chosen, method=False)


def _install(model: Any, attributes: dict[str, Any], name: str, options: settings.Options) -> Any:
    """Give one model a forward method of its own. Its class and its weights stay as they are."""
    function = unwrap(getattr(type(model), name))
    if is_library(function):
        function = _calling(types.MethodType(function, model), name)
    attributes[name] = _bound(function, model, options)

    def on_copy(memo: dict[int, Any]) -> Any:
        twin = memo.get(id(vars(model)))
        return None if twin is None else _install(memo[id(model)], twin, name, options)

    anchor = attributes.pop(anchors.KEPT, None) or anchors.Anchor()
    anchor.on_copy = on_copy
    # It goes last, so that it is copied after the method that it replaces.
    attributes[anchors.KEPT] = anchor
    return anchor


def _calling(layers: Any, name: str) -> Any:
    """A function to transpile, for a model whose own is the framework's."""

    def construct(self: Any, *args: Any, **kwargs: Any) -> Any:
        return layers(*args, **kwargs)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return layers(*args, **kwargs)

    return construct if name == "construct" else call


def _bound(function: Any, instance: Any, options: settings.Options) -> Any:
    return _wrap(function, options, method=True).__get__(instance, type(instance))


def _wrap(function: Any, options: settings.Options, method: bool) -> Any:
    original = unwrap(function)
    if not isinstance(original, types.FunctionType):
        raise TranspileError(
            f"`auto_graph` can't take a {type(function).__name__}\n"
            "  help: give it a Python function, a method, a Cell or a Keras layer"
        )
    code = original.__code__
    shapes = declared.of_function(options.shapes, function, code.co_varnames[: code.co_argcount])
    planner = Planner(original, dataclasses.replace(options, shapes=shapes))

    def extras(bound: tuple[Any, ...]) -> dict[str, Any]:
        explain = functools.partial(planner.explain, *bound)
        vars(explain)["autograph_info__"] = None  # or a `tf.function` would convert the planner

        def export(path: Any, /, *args: Any, **options: Any) -> Exported:
            """Write the graph for these example arguments as MindIR, a SavedModel or .tflite."""
            from transpile.export import exporter

            return exporter.export(planner, bound, path, args, options)

        return {
            "eager": types.MethodType(original, *bound) if bound else original,
            "explain": explain,
            "precompile": functools.partial(ahead.precompile, planner, *bound),
            "export": export,
            "cache_info": planner.cache_info,
        }

    return wrappers.wrap(planner, planner.specialise, extras, method=method)
