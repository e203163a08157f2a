"""Be part of someone else's graph.

An outer `ms.jit`, `GRAPH_MODE` or a compiled gradient doesn't call a wrapper: it parses the
function that `__wrapped__` names. That one asks, while the graph is built, for the code that suits
the shapes and dtypes of its arguments, and calls it.
"""

from __future__ import annotations

import itertools
import types
import weakref
from collections.abc import Callable
from typing import Any

from transpile.runtime import build_context
from transpile.runtime.forms import results
from transpile.runtime.mindspore import function_table
from transpile.runtime.mindspore.function_table import FUNCTIONS
from transpile.runtime.mindspore.stacks import rows
from transpile.runtime.mindspore.staging import decides

Specialise = Callable[[tuple[Any, ...], dict[str, Any]], Callable[..., Any]]

_specialisers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_numbers = itertools.count()


@decides
def _shelve(key: int, bound: tuple[Any, ...], args: tuple[Any, ...], kwargs: Any) -> str:
    function = _specialisers[key]((*bound, *args), dict(kwargs))
    return function_table.put(types.MethodType(function, *bound) if bound else function)


@decides
def _mark(value: Any) -> int:
    """The value's mark, 1 if there is one further in, or 0."""
    if not isinstance(value, list | tuple | dict):
        return 0
    inner = value.values() if isinstance(value, dict) else value
    mark = results.mark_of(value) or int(any(map(_mark, inner)))
    if mark in (results.NUMBER, results.WRITING):
        raise TypeError(
            "inside another graph, a transpiled function can't write into an argument, or return a "
            "Python number that depends on a tensor\n  help: call it outside the graph"
        )
    return mark


_LIST, _TUPLE, _STASHED = results.LIST, results.TUPLE, results.STASHED
_stashed = decides(results.stashed)


def _finish(value: Any) -> Any:
    """What the call boundary does to a result, done in the graph."""
    mark = _mark(value)
    if mark == 0:
        return value
    if mark == _LIST:
        return rows(value[1], list)
    if mark == _TUPLE:
        return rows(value[1], tuple)
    if mark == _STASHED:
        return _stashed(value[1])
    if isinstance(value, dict):
        return {key: _finish(item) for key, item in value.items()}
    items = [_finish(item) for item in value]
    return items if isinstance(value, list) else tuple(items)


def entries(specialise: Specialise) -> tuple[Any, Any]:
    """What MindSpore is to parse in place of a function, and of a bound method."""
    key = next(_numbers)
    _specialisers[key] = specialise

    def function(*args: Any, **kwargs: Any) -> Any:
        return _finish(getattr(FUNCTIONS, _shelve(key, (), args, kwargs))(*args, **kwargs))

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _finish(getattr(FUNCTIONS, _shelve(key, (self,), args, kwargs))(*args, **kwargs))

    vars(function)["specialise"] = vars(method)["specialise"] = specialise  # keeps it alive
    return function, method


def after_weights(specialise: Specialise) -> Any:
    """Like `entries`, for a lifted function. The choice doesn't depend on its first argument."""
    key = next(_numbers)
    _specialisers[key] = specialise

    def function(weights: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(FUNCTIONS, _shelve(key, (), args, kwargs))(weights, *args, **kwargs)

    vars(function)["specialise"] = specialise
    build_context.afterwards(vars(function).clear)
    return function
