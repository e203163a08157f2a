"""Tell the user's functions from a library's, and find them inside wrappers."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from typing import Any

from transpile.runtime import backends

LIBRARIES = frozenset({*backends.PACKAGES, "numpy", "transpile", *sys.stdlib_module_names})
ORIGINAL = "__transpile_original__"
"""The attribute in which our wrappers keep the function that they wrap."""


def is_library(value: Any) -> bool:
    """Whether a module, class or function is part of Python, NumPy, a framework or this package."""
    if isinstance(value, types.FunctionType):
        name = value.__globals__.get("__name__")
    elif isinstance(value, types.ModuleType):
        name = value.__name__
    else:
        name = getattr(value, "__module__", "builtins")  # a method that is written in C has none
    return str(name).partition(".")[0] in LIBRARIES


def is_patch(member: Any) -> bool:
    """Whether a member of a library's module is the user's code, put in place of its own."""
    if type(member) is functools.partial:
        return is_patch(member.func)
    if type(member) is types.MethodType:
        return is_patch(member.__func__)
    return type(member) is types.FunctionType and not is_library(member)


def unwrap(function: Any) -> Any:
    """The Python function under our own wrapper, `ms.jit` or `tf.function`."""
    while True:
        own = getattr(function, "__dict__", {})
        if ORIGINAL in own and own[ORIGINAL][0] is function:
            function = own[ORIGINAL][1]
        elif (
            isinstance(function, types.FunctionType)
            and is_library(function)
            and "__wrapped_by_jit__" in own
        ):
            function = function.__wrapped__  # type: ignore[attr-defined]
        elif type(function).__name__ == "Function" and "_python_function" in own:
            function = function.python_function
        else:
            return function


def wrapped(function: Any, depth: int = 4) -> list[Any]:
    """The user's functions and the layers that a framework's function has closed over.

    That is how `value_and_grad`, `custom_gradient` and `recompute_grad` hold what they call.
    """
    if isinstance(function, types.FunctionType) and is_library(function):
        contents = closed_over(function)
    elif type(function).__name__ == "Bind" and is_library(type(function)):
        contents = [function._f]
    else:
        return []
    found: list[Any] = []
    for held in filter(callable, contents if depth else ()):
        inner, backend = unwrap(getattr(held, "__func__", held)), backends.of_class(type(held))
        own = isinstance(inner, types.FunctionType) and not is_library(inner)
        found += [held] if own or (backend and backend.layer(held)) else wrapped(inner, depth - 1)
    return found


def closed_over(function: Any) -> list[Any]:
    """The values in those of a function's closure cells that have one."""
    empty = types.CellType()  # which is compared without a look at the other's value
    return [cell.cell_contents for cell in function.__closure__ or () if cell != empty]


def codes(code: types.CodeType) -> list[types.CodeType]:
    """A function's code, and that of the functions nested in it."""
    inner = [one for one in code.co_consts if isinstance(one, types.CodeType)]
    return [code, *(found for one in inner for found in codes(one))]


@functools.lru_cache(maxsize=1024)
def names_behind(cls: Any, *methods: str) -> frozenset[str]:
    """The names in these methods of a class and its bases, and in the methods that those name."""
    found, pending = set(methods), list(methods)
    while pending:
        name = pending.pop()
        for base in cls.__mro__:
            member: Any = vars(base).get(name)
            function = inspect.unwrap(getattr(member, "fget", member))
            if isinstance(function, types.FunctionType):
                fresh = {name for one in codes(function.__code__) for name in one.co_names} - found
                found |= fresh
                pending += fresh
    return frozenset(found)
