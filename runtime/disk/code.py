"""What a function's code says, and which code is the same in every process."""

from __future__ import annotations

import dis
import functools
import hashlib
import linecache
import os
import sys
import types
from typing import Any, NamedTuple

from transpile.runtime.objects.functions import codes, is_library

_STEADY = frozenset(
    """
    __future__ _abc _bisect _collections _functools _heapq _operator abc argparse bisect builtins
    cmath collections contextlib copy dataclasses enum fractions functools heapq inspect itertools
    keyword math numbers operator re reprlib statistics string textwrap types typing warnings
    """.split()
)
"""The parts of Python's library that give every process the same answers."""
_UNSTEADY_BUILTINS = frozenset("__import__ eval exec globals hash id input open".split())
_IMPORT = dis.opmap["IMPORT_NAME"]


class Uncacheable(Exception):
    """Why a graph isn't kept on disk."""


class Reading(NamedTuple):
    digest: str
    loaded: tuple[str, ...]
    """The names of the globals and attributes that it uses."""
    names: frozenset[str]
    """The loaded names, and the strings that could be given to `getattr`."""
    imports: tuple[str, ...]


def read(code: types.CodeType) -> Reading:
    every = codes(code)
    parts = [
        (one.co_code, one.co_exceptiontable, one.co_names, one.co_varnames, one.co_freevars)
        + (one.co_flags, one.co_argcount, one.co_posonlyargcount, one.co_kwonlyargcount)
        + (one.co_name, one.co_firstlineno, *map(_constant, one.co_consts))
        for one in every
    ]
    loaded = tuple(dict.fromkeys(name for one in every for name in one.co_names))
    # A dataclass's methods use `__class__`, `type` and `hash`, and nothing comes of that.
    by_dataclass = code.co_filename == "<string>" and code.co_name.startswith("__")
    names, imports = _names(code) - ({"__class__", "type"} if by_dataclass else set()), []
    for one in () if by_dataclass else every:
        if _IMPORT in one.co_code[::2] or not _UNSTEADY_BUILTINS.isdisjoint(one.co_names):
            for step in dis.get_instructions(one):
                if step.opname == "LOAD_GLOBAL" and step.argval in _UNSTEADY_BUILTINS:
                    raise Uncacheable(f"`{code.co_name}` uses `{step.argval}`")
                imports += [step.argval] * (step.opcode == _IMPORT)
    digest = hashlib.sha256(ascii((parts, _text(code))).encode()).hexdigest()
    return Reading(digest, loaded, frozenset(names), tuple(imports))


def unread(code: types.CodeType) -> set[int]:
    """The positions of the parameters that a function never looks at."""
    if "locals" in code.co_names or "vars" in code.co_names:
        return set()
    steps = (step for step in dis.get_instructions(code) if step.opcode in dis.haslocal)
    used = {k for s in steps for k in (s.argval if type(s.argval) is tuple else [s.argval])}
    used.update(code.co_cellvars)
    return {k for k, name in enumerate(code.co_varnames[: code.co_argcount]) if name not in used}


def _constant(value: Any) -> Any:
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return "code" if isinstance(value, types.CodeType) else value


def _names(code: types.CodeType) -> set[str]:
    found = set(code.co_names)
    for constant in code.co_consts:
        if type(constant) is str:
            found.add(constant)
        elif type(constant) is types.CodeType:
            found |= _names(constant)
        elif type(constant) in (tuple, frozenset):
            found.update(one for one in constant if type(one) is str)
    return found


def _text(code: types.CodeType) -> list[str]:
    """The lines that the file has now. MindSpore compiles those, and comments steer the passes."""
    linecache.checkcache(code.co_filename)
    lines, first = linecache.getlines(code.co_filename), code.co_firstlineno - 1
    if first >= len(lines):
        return []
    end = max(line or 0 for one in codes(code) for *_, line in one.co_lines())
    inside = len(lines[first]) - len(lines[first].lstrip()) + 1
    while end < len(lines) and lines[end][:inside].strip()[:1] in ("", "#"):
        end += 1
    return "".join(lines[first:end]).rstrip().splitlines()


@functools.lru_cache(maxsize=1024)
def names_in(cls: type) -> frozenset[str]:
    """The attributes that a library's class has, or that its methods may read."""
    found = set(vars(cls))
    for member in vars(cls).values():
        member = member.fget if isinstance(member, property) else member
        while isinstance(member, types.FunctionType):
            found |= _names(member.__code__)
            member = vars(member).get("__wrapped__")
    return frozenset(found)


def require_steady(module: str | None) -> None:
    """Raise `Uncacheable` for a library through which code can read the clock, a file or random
    numbers.
    """
    package = str(module).partition(".")[0]
    outward = package in sys.stdlib_module_names and package not in _STEADY
    if outward or str(module).startswith("numpy.random"):
        raise Uncacheable(f"it uses `{module}`, which may tell another process something else")


def is_published(function: Any) -> bool:
    """Whether a library's function is the one that its name leads to."""
    found = sys.modules.get(function.__module__)
    if found is None or not is_library(found):  # a library's wrapper around the user's function
        return False
    for name in function.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return getattr(found, "__func__", found) is function


@functools.cache
def own_version() -> str:
    """A digest of the code that writes and builds graphs. A version number misses an edit."""
    digest = hashlib.sha256()
    runtime = os.path.dirname(os.path.dirname(__file__))
    package = os.path.dirname(runtime)
    walks = [os.walk(runtime), *(os.walk(os.path.join(package, k)) for k in ("passes", "compile"))]
    folders = [next(os.walk(package)), *sorted(one for walk in walks for one in walk)]
    for folder, _, names in folders:
        for name in sorted(names):
            if name.endswith(".py"):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(name.encode() + file.read())
    return digest.hexdigest()
