"""What takes a function's place. It is called, bound, inspected, and parsed by MindSpore."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from transpile.runtime import backends
from transpile.runtime.call.boundary import Boundary
from transpile.runtime.objects import ownership
from transpile.runtime.objects.functions import ORIGINAL

Extras = Callable[[tuple[Any, ...]], dict[str, Any]]
"""Gives a wrapper's public attributes, for the arguments that it is bound to."""


def _backend(framework: str) -> Any:
    """A backend, for what only that framework's has."""
    return backends.load(framework)


@dataclass
class _Parts:
    boundary: Boundary
    extras: Extras
    jit_options: dict[str, Any]
    """The options that the user has given for the framework's own jit."""
    signature: inspect.Signature

    def attributes(self, bound: tuple[Any, ...]) -> dict[str, Any]:
        def get_concrete_function(*args: Any, **kwargs: Any) -> Any:
            """The graph for these arguments or specs, as a `tf.function` gives it."""
            return self.tf_function(bound).get_concrete_function(*args, **kwargs)

        found = {"autograph_info__": None, "get_concrete_function": get_concrete_function}
        return found | self.extras(bound)

    def function(self, entry: Any, bound: tuple[Any, ...] = ()) -> Any:
        """A plain function. `entry` is what MindSpore is to parse in its place."""
        boundary, function = self.boundary, self.boundary.function

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return boundary.call(args, kwargs)

        for name in functools.WRAPPER_ASSIGNMENTS:
            setattr(wrapper, name, getattr(function, name))
        vars(wrapper).update(vars(function), **self.attributes(bound), __wrapped__=entry)
        vars(wrapper)["__signature__"] = self.signature
        return self.marked(wrapper)

    def tf_function(self, bound: tuple[Any, ...]) -> Any:
        specs = self.jit_options.get("input_signature")
        made = _backend("tensorflow").Function(self.boundary, bound, specs)
        vars(made).update(self.extras(bound), autograph_info__=None)
        return self.marked(made, *bound)

    def marked(self, wrapper: Any, *bound: Any) -> Any:
        function = self.boundary.function
        original = types.MethodType(function, *bound) if bound else function
        vars(wrapper)[ORIGINAL] = wrapper, original, self.jit_options
        return wrapper


def wrap(
    boundary: Boundary,
    specialise: Callable[..., Any],
    extras: Extras,
    method: bool = False,
    jit_options: dict[str, Any] | None = None,
    replaces_tf_function: bool = False,
) -> Any:
    """Return the object that takes a function's place.

    `specialise(args, kwargs)` gives the function that an outer MindSpore graph is to parse.
    """
    function = boundary.function
    parts = _Parts(boundary, extras, jit_options or {}, inspect.signature(function))
    entries: tuple[Any, Any] = (function, function)
    if "mindspore" in backends.imported():
        entries = _backend("mindspore").entries(specialise)
    owner, dot, _ = function.__qualname__.rpartition(".")
    if method or (dot and not owner.endswith("<locals>")):
        return _Method(parts, entries)
    return parts.tf_function(()) if replaces_tf_function else parts.function(entries[0])


class _Method:
    """A function in a class. Binding it binds `eager`, `explain` and `export` too."""

    def __init__(self, parts: _Parts, entries: Any) -> None:
        self._parts, self._entry = parts, entries[1]
        self._unbound = parts.function(entries[0])
        functools.update_wrapper(self, self._unbound)
        vars(self)["__wrapped__"] = entries[0]
        parts.marked(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._parts.boundary.call(args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self._unbound
        backend, boundary = backends.of_class(type(instance)), self._parts.boundary
        if backend is not None and backend.NAME == "tensorflow":
            if _backend("tensorflow").is_saved(instance, boundary.function.__name__):
                kept = ownership.of(instance).functions
                return kept.get(boundary) or kept.setdefault(
                    boundary, self._parts.tf_function((instance,))
                )
        return types.MethodType(self._parts.function(self._entry, (instance,)), instance)
