"""Tell the user's functions from a library's, and find them inside wrappers."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import types
from typing import Any

from transpile.runtime import backends

LIBRARIES = frozenset({*backends.PACKAGES, "numpy", "transpile", *sys.stdlib_module_names})
ORIGINAL = "__transpile_original__"
"""The attribute in which our wrappers keep themselves, the function that they wrap, and the
options that they pass on to the framework's jit."""
LIFECYCLE = frozenset(
    """
    __init__ __new__ __repr__ __str__ __getstate__ __setstate__ __setattr__ __delattr__ __del__
    build build_from_config compute_output_shape compute_output_spec get_config from_config
    get_build_config extend_repr save_own_variables load_own_variables quantize
    """.split()
)
"""The methods that make, describe or save an object, and take no part in a call of it."""


def is_library(value: Any) -> bool:
    """Whether a module, class or function is part of Python, NumPy, a framework or this package."""
    if isinstance(value, types.FunctionType):
        name = value.__globals__.get("__name__")
    elif isinstance(value, types.ModuleType):
        name = value.__name__
    else:
        name = getattr(value, "__module__", "builtins")  # a method that is written in C has none
    return str(name).partition(".")[0] in LIBRARIES


def is_library_frame(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in LIBRARIES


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
            function = _without_binder(function.python_function)
        else:
            return function


def _without_binder(function: Any) -> Any:
    """A `tf.function` that is bound to an object holds that through a wrapper and a proxy."""
    inner = getattr(function, "__wrapped__", None)
    proxy = getattr(inner, "__self__", None)
    if type(proxy).__name__ != "TfMethodTarget":
        return function
    return types.MethodType(inner.__func__, proxy.target)  # type: ignore[union-attr]


def jit_options(function: Any) -> dict[str, Any]:
    """The options of an `ms.jit` or a `tf.function` that aren't its defaults, by their names."""
    own = getattr(function, "__dict__", {})
    if unwrap(function) is function:
        return {}
    if ORIGINAL in own:
        return dict(own[ORIGINAL][2])
    if "_python_function" in own:
        found = {
            "jit_compile": function._jit_compile,
            "input_signature": function.input_signature,
            "reduce_retracing": function._reduce_retracing or None,
            "experimental_attributes": function._attributes or None,
        }
        return {name: value for name, value in found.items() if value is not None}
    cells = inspect.getclosurevars(function).nonlocals
    config = cells["jit_config"].jit_config_dict
    found = {
        "jit_level": config["jit_level"] != "O0" and config["jit_level"],
        "backend": config["backend"],
        "fullgraph": config["jit_syntax_level"] == "STRICT",
        "reduce_retracing": bool(cells["dynamic"]),
        "options": config["options"] != "{}" and config["options"],
    }
    return {name: value for name, value in found.items() if value}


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


def _codes_of(member: Any) -> list[types.CodeType]:
    """The code of a method or of a property's getter."""
    function = getattr(member, "fget", None) if isinstance(member, property) else member
    function = function.__func__ if isinstance(function, staticmethod | classmethod) else function
    function = unwrap(function)
    if isinstance(function, types.FunctionType) and is_library(function):
        function = inspect.unwrap(function)
    return codes(function.__code__) if isinstance(function, types.FunctionType) else []


@functools.lru_cache(maxsize=1024)
def names_behind(cls: Any, *methods: str) -> frozenset[str]:
    """The names in these methods of a class and its bases, and in the methods that those name."""
    found, pending = set(methods), list(methods)
    while pending:
        name = pending.pop()
        for base in cls.__mro__:
            fresh = {n for one in _codes_of(vars(base).get(name)) for n in one.co_names} - found
            found |= fresh
            pending += fresh
    return frozenset(found)


def sets_attributes(cls: type, method: str) -> bool:
    """Whether a method, or another of the class that it names, assigns to an attribute."""
    names = names_behind(cls, method) - LIFECYCLE
    members = (vars(base).get(name) for base in cls.__mro__ for name in names)
    steps = (
        step for one in members for code in _codes_of(one) for step in dis.get_instructions(code)
    )
    return any(step.opname in ("STORE_ATTR", "DELETE_ATTR") for step in steps)


@functools.lru_cache(maxsize=1024)
def read_by_library(cls: Any) -> frozenset[str]:
    """The names in the methods that a class has from libraries, apart from those of `LIFECYCLE`."""
    members = vars(cls).items() if is_library(cls) else ()
    own = (code for name, one in members if name not in LIFECYCLE for code in _codes_of(one))
    inherited = map(read_by_library, cls.__bases__)
    return frozenset(name for code in own for name in code.co_names).union(*inherited)


@functools.lru_cache(maxsize=4096)
def stored_names(code: types.CodeType) -> frozenset[str]:
    """The attributes, globals and closure variables that a function's code sets."""
    setters = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
    steps = (step for one in codes(code) for step in dis.get_instructions(one))
    return frozenset(step.argval for step in steps if step.opname in setters)
