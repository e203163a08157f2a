"""`auto_graph`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from typing import TYPE_CHECKING, Any

from transpile import options as settings
from transpile.compile import declared, precompiling
from transpile.compile.planner import Planner
from transpile.runtime import backends
from transpile.runtime.call import wrappers
from transpile.runtime.diagnostics import callers
from transpile.runtime.errors import TranspileError
from transpile.runtime.objects import ownership
from transpile.runtime.objects.functions import is_library, jit_options, unwrap

if TYPE_CHECKING:
    from transpile.export.result import Exported

Place = tuple[str, int] | None


def auto_graph(target: Any = None, /, **options: Any) -> Any:
    """Run a function, method or model as a graph that compiles fast, and gives eager's result.

    The options are `framework`, `strict`, `verify`, `strategy`, `constants`, `device`, `optimize`,
    `memory`, `dynamic`, `buckets`, `precision` and `keep_float32`, and those of plain jit:
    `jit_compile`, `input_signature`, `reduce_retracing`, `jit_level` and `backend`.
    """
    chosen = settings.parse(options)
    if target is None:
        return functools.partial(auto_graph, **options)
    if isinstance(target, staticmethod | classmethod):
        return type(target)(auto_graph(target.__func__, **options))
    backend = backends.of_class(type(target))
    if backend is not None and backend.layer(target) and hasattr(target, backend.FORWARD):
        _install(target, vars(target), backend.FORWARD, chosen)
        return target
    jitted = target.__func__ if isinstance(target, types.MethodType) else target
    chosen, inner = chosen.over(jit_options(jitted)), _python_callable(target)
    is_tf = type(target).__name__ == "Function" or bool(chosen.input_signature)
    function = inner.__func__ if isinstance(inner, types.MethodType) else inner
    if isinstance(inner, types.MethodType) and _is_users(function):
        return _bound(function, inner.__self__, chosen)
    if _is_users(inner):
        return _wrap(inner, chosen, is_tf=is_tf)
    if not callable(inner) or isinstance(inner, type | types.BuiltinFunctionType):
        raise TranspileError(
            f"`auto_graph` can't take a {type(target).__name__}\n"
            "  help: give it a Python function, a method, a Cell or a Keras layer"
        )
    return _wrap(_calling(inner), chosen, is_tf=is_tf, place=callers.place())


def _is_users(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and not is_library(function)


def _python_callable(target: Any) -> Any:
    """What is left without `ms.jit`, `tf.function` or `auto_graph`."""
    if isinstance(target, types.MethodType):
        return types.MethodType(unwrap(target.__func__), target.__self__)
    return unwrap(target)


def _install(model: Any, attributes: dict[str, Any], name: str, options: settings.Options) -> Any:
    """Give one model a forward method of its own. Its class and its weights stay as they are."""
    own = inspect.getattr_static(type(model), name)
    function, place = unwrap(own), None
    if is_library(function):
        function, place = _forwarding(types.MethodType(function, model), name), callers.place()
    attributes[name] = _bound(function, model, options.over(jit_options(own)), place)

    def on_copy(memo: dict[int, Any]) -> Any:
        twin = memo.get(id(vars(model)))
        return None if twin is None else _install(memo[id(model)], twin, name, options)

    owner = attributes.pop(ownership.KEPT, None) or ownership.GraphOwner()
    owner.on_copy = on_copy
    # It goes last, so that it is copied after the method that it replaces.
    attributes[ownership.KEPT] = owner
    return owner


def _calling(function: Any) -> Any:
    """A function to transpile, for a library's function or for an object that can be called."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    name = getattr(function, "__name__", type(function).__name__)
    call.__name__ = call.__qualname__ = name if name.isidentifier() else "call"
    return call


def _forwarding(model: Any, name: str) -> Any:
    """A method to transpile, for a model whose own is the framework's."""

    def construct(self: Any, *args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    method = construct if name == "construct" else call
    method.__qualname__ = f"{type(model.__self__).__name__}.{name}"
    return method


def _bound(function: Any, instance: Any, options: settings.Options, place: Place = None) -> Any:
    return _wrap(function, options, method=True, place=place).__get__(instance, type(instance))


def _wrap(
    original: types.FunctionType,
    options: settings.Options,
    method: bool = False,
    is_tf: bool = False,
    place: Place = None,
) -> Any:
    code = original.__code__
    starred = bool(code.co_flags & inspect.CO_VARARGS)
    names = code.co_varnames[: code.co_argcount + (starred and not code.co_kwonlyargcount)]
    shapes = declared.of_function(options, original, names)
    planner = Planner(original, dataclasses.replace(options, shapes=shapes), place)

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
            "precompile": functools.partial(precompiling.precompile, planner, *bound),
            "export": export,
            "cache_info": planner.cache_info,
        }

    native = options.for_jit("tensorflow") | options.for_jit("mindspore")
    native |= {"input_signature": options.input_signature} if options.input_signature else {}
    return wrappers.wrap(planner, planner.specialise, extras, method, native, is_tf)
