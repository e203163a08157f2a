"""The settings of the whole process. The frameworks' own caches and determinism are that wide."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from transpile.runtime import sizes
from transpile.runtime.errors import TranspileError


@dataclass
class Settings:
    cache_dir: str | None = None
    cache_size: int = 2**30
    deterministic: bool = False


current = Settings()


def configure(**options: Any) -> None:
    """Change settings of the whole process. An option that is left out keeps its value.

    `cache_dir` is the folder in which graphs are kept for later processes. With None, that is up
    to TRANSPILE_CACHE_DIR. `cache_size` is its limit, in bytes or as text such as "512 MiB".
    `deterministic` asks for the same results in every run.
    """
    for name in options:
        if name not in _PARSERS:
            close = difflib.get_close_matches(name, _PARSERS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(_PARSERS)}"
            raise TranspileError(f"unknown option `{name}`\n  help: {hint}")
    chosen = {name: _PARSERS[name](name, value) for name, value in options.items()}
    if "deterministic" in chosen:
        from transpile.runtime import determinism  # which imports this module

        determinism.switch(chosen["deterministic"])
    vars(current).update(chosen)


def cache_dir() -> str | None:
    """Where the cache is. None if nothing is to be kept."""
    return current.cache_dir or _folder("", os.environ.get("TRANSPILE_CACHE_DIR") or None)


def _folder(name: str, value: Any) -> str | None:
    if value is None:
        return None
    path = os.fsdecode(value) if isinstance(value, str | os.PathLike) else ""
    if not path or "\0" in path:
        raise TranspileError(f"`{name}` can't be {value!r}\n  help: give the path of a folder")
    return os.path.abspath(os.path.expanduser(path))


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TranspileError(f"`{name}` can't be {value!r}\n  help: use True or False")
    return value


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "cache_dir": _folder,
    "cache_size": sizes.parse,
    "deterministic": _flag,
}
