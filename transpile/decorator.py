"""`auto_graph`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Never

from transpile import options as settings
from transpile.compile import declared, precompiling
from transpile.compile.staging import Stager
from transpile.export.method import exporting
from transpile.runtime import backends
from transpile.runtime.call import wrappers
from transpile.runtime.diagnostics import callers
from transpile.runtime.errors import TranspileError
from transpile.runtime.objects import ownership
from transpile.runtime.objects.functions import is_library, jit_options, unwrap

Place = tuple[str, int] | None


def auto_graph(
    target: Any = None,
    /,
    *,
    framework: Literal["mindspore", "tensorflow"] | None = None,
    strict: bool = False,
    verify: bool = False,
    strategy: str | None = None,
    constants: Literal["stack", "parameter"] | None = None,
    device: Literal["cpu", "gpu", "ascend"] | None = None,
    optimize: Literal["balanced", "first_call", "steps"] = "balanced",
    memory: int | str | None = None,
    dynamic: bool | Mapping[str, Sequence[int]] | None = None,
    buckets: Mapping[str, Sequence[Sequence[int]]] | None = None,
    precision: Literal["origin", "fp32", "fp16", "mixed_fp16", "mixed_bf16"] = "origin",
    keep_float32: Sequence[str] = (),
    jit_compile: bool | None = None,
    input_signature: Sequence[Any] | None = None,
    reduce_retracing: bool = False,
    jit_level: Literal["O0", "O1"] | None = None,
    backend: Literal["ms_backend", "GE"] | None = None,
    **unknown: Never,
) -> Any:
    """Run a function, method or model as a graph that compiles fast, and gives eager's result.

    Use it in place of `ms.jit` or `tf.function`. It compiles on the first call with each signature.
    A call that can't be compiled runs eagerly, with a `FallbackWarning` that says why.

    Args:
        target: A function, a method or another callable. Or a Cell or Keras layer, whose
            `construct` or `call` is then replaced on that one object.
        framework: The framework to compile with. By default it is detected.
        strict: Raise `TranspileError` rather than run eagerly, and compile even a tiny function.
        verify: Compare each graph's first call with eager code, and raise if they differ.
        strategy: A strategy such as "vmap" or "reuse", to try first wherever it is safe.
        constants: With "parameter", hold a stacked list of tensors in a non-trainable weight.
        device: The device whose cost table picks the strategies. By default it is detected.
        optimize: "first_call" for the soonest start, "steps" for the fastest later calls.
        memory: The most that a batched loop may hold at once, in bytes or as in "512 MiB".
        dynamic: The axes that may vary without a compile, as in {"x": [0]}. True for all, and
            False for none. By default an axis becomes dynamic once it has had three sizes.
        buckets: Shapes that each get a graph of their own, as in {"x": [(1, 64), (1, 128)]}.
        precision: The precision to compute in. "origin" keeps every dtype as it is.
        keep_float32: Operators that a lower precision is to leave alone, such as "Softmax".
        jit_compile: Whether to use XLA, as for `tf.function`. By default, where it is safe.
        input_signature: A `tf.TensorSpec` for each argument, as for `tf.function`.
        reduce_retracing: Make an axis dynamic as soon as it changes.
        jit_level: As for `ms.jit`.
        backend: As for `ms.jit`.

    Returns:
        The model itself, or a function with these attributes, which a model has on its `construct`
        or `call`. Without a `target`, a decorator.

        eager: The original function.
        explain(*args): Builds the graph without running it, and reports what became of each loop.
        precompile(*args): Builds the graph of each bucket.
        export(path, *args): Writes the graph as a file.
        cache_info(): The numbers of `hits`, `compiles` and `eager_calls`.

    Raises:
        TranspileError: An option is unknown or has a bad value, or `target` can't be called.

    Example:
        @auto_graph(strict=True)
        def encode(rows, w):
            return tf.stack([tf.tanh(row * w) for row in rows])

        encode(rows, w)
        print(encode.explain(rows, w))
    """
    given = {name: value for name, value in locals().items() if name not in ("target", "unknown")}
    options = settings.parse(given | unknown)
    if target is None:
        return functools.partial(_decorate, chosen=options)
    return _decorate(target, options)


def _decorate(target: Any, chosen: settings.Options) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(_decorate(target.__func__, chosen))
    backend = backends.of_class(type(target))
    if backend is not None and callable(target) and hasattr(target, backend.FORWARD):
        if backend.layer(target) or hasattr(target, "trainable_weights"):  # as in Keras 2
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
    """Return the Python callable under any `ms.jit`, `tf.function` or `auto_graph`."""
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
    planner = Stager(original, dataclasses.replace(options, shapes=shapes), place)

    def extras(bound: tuple[Any, ...]) -> dict[str, Any]:
        explain = functools.partial(planner.explain, *bound)
        vars(explain)["autograph_info__"] = None  # or a `tf.function` would convert the planner

        return {
            "eager": types.MethodType(original, *bound) if bound else original,
            "explain": explain,
            "precompile": functools.partial(precompiling.precompile, planner, *bound),
            "export": exporting(planner, bound),
            "cache_info": planner.cache_info,
        }

    native = options.for_jit("tensorflow") | options.for_jit("mindspore")
    native |= {"input_signature": options.input_signature} if options.input_signature else {}
    return wrappers.wrap(planner, planner.specialise, extras, method, native, is_tf)
