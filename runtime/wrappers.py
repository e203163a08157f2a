"""What takes a function's place. It is called, bound, inspected, and parsed by MindSpore."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from transpile.runtime import backends
from transpile.runtime.boundary import Boundary
from transpile.runtime.functions import ORIGINAL

Extras = Callable[[tuple[Any, ...]], dict[str, Any]]
"""Gives a wrapper's public attributes, for the arguments that it is bound to."""


def wrap(
    boundary: Boundary, specialise: Callable[..., Any], extras: Extras, method: bool = False
) -> Any:
    """`specialise(args, kwargs)` gives the function that an outer MindSpore graph is to parse."""
    function = boundary.function
    entries: tuple[Any, Any] = (function, function)
    if "mindspore" in backends.imported():
        from transpile.runtime.mindspore import nesting

        entries = nesting.entries(specialise)
    owner, dot, _ = function.__qualname__.rpartition(".")
    shared = {"__signature__": inspect.signature(function), "autograph_info__": None}
    if method or (dot and not owner.endswith("<locals>")):
        return _Method(boundary, entries, shared, extras)
    return _function(boundary, entries[0], shared | extras(()))


def _function(boundary: Boundary, entry: Any, attributes: dict[str, Any]) -> Any:
    function = boundary.function

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return boundary.call(args, kwargs)

    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(wrapper, name, getattr(function, name))
    vars(wrapper).update(vars(function), **attributes, __wrapped__=entry)
    setattr(wrapper, ORIGINAL, (wrapper, function))
    return wrapper


class _Method:
    """A function in a class. Binding it binds `eager`, `explain` and `export` too."""

    def __init__(
        self, boundary: Boundary, entries: Any, shared: dict[str, Any], extras: Extras
    ) -> None:
        self._parts = boundary, entries[1], shared, extras
        self._unbound = _function(boundary, entries[0], shared | extras(()))
        functools.update_wrapper(self, self._unbound)
        vars(self).update(__wrapped__=entries[0], **{ORIGINAL: (self, boundary.function)})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._parts[0].call(args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self._unbound
        boundary, entry, shared, extras = self._parts
        bound = _function(boundary, entry, shared | extras((instance,)))
        return types.MethodType(bound, instance)
