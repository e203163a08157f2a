"""Load generated code from a real file, which MindSpore's parser and every traceback need."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import linecache
import os
import shutil
import sys
import tempfile
import types
from collections.abc import Iterator
from typing import Any

from transpile.runtime import build_context

_numbers = itertools.count(1)
_folders: dict[int, str] = {}


def folder() -> str:
    """This process's private folder, which is removed when it exits."""
    process = os.getpid()
    if process not in _folders or not os.path.isdir(_folders[process]):
        _folders[process] = tempfile.mkdtemp(prefix="transpile-")
        atexit.register(_remove, process, _folders[process])
    return _folders[process]


def _remove(owner: int, folder: str) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def scratch(data: bytes, suffix: str) -> Iterator[str]:
    """The path of a private file with these contents, for a reader that takes nothing else."""
    path = os.path.join(folder(), f"scratch_{next(_numbers)}{suffix}")
    try:
        with open(path, "wb") as file:
            file.write(data)
        yield path
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


def write(stem: str, source: str) -> str:
    """Write a module into the private folder, and return its path."""
    word = "".join(c for c in stem if c.isascii() and (c.isalnum() or c == "_"))
    path = os.path.join(folder(), f"transpiled_{word}_{next(_numbers)}.py")
    with open(path, "w", encoding="utf-8") as file:
        file.write(source)
    return path


def load(stem: str, source: str, namespace: dict[str, Any]) -> types.ModuleType:
    path = write(stem, source)
    name = os.path.basename(path).removesuffix(".py")
    module = types.ModuleType(name)
    vars(module).update(namespace, __name__=name, __file__=path)
    sys.modules[name] = module
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def load_for_build(stem: str, source: str, namespace: dict[str, Any]) -> types.ModuleType:
    """A module that is listed only until the graph is built, so that it keeps nothing alive."""
    module = load(stem, source, namespace)
    build_context.afterwards(functools.partial(_unload, module))
    return module


def list_again(function: Any) -> None:
    """List the module of a generated function, until another graph has been built of it."""
    space = getattr(function, "__globals__", {})
    if "__file__" in space and space["__name__"] not in sys.modules:
        module = sys.modules[space["__name__"]] = types.ModuleType(space["__name__"])
        vars(module).update(space)
        build_context.afterwards(functools.partial(_unload, module))


def _unload(module: types.ModuleType) -> None:
    """Let go of what the module holds. Its file stays, for tracebacks."""
    sys.modules.pop(module.__name__, None)
    linecache.cache.pop(module.__file__ or "", None)
