"""The settings of the whole process. The frameworks' own caches and determinism are that wide."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from transpile.runtime.errors import TranspileError


@dataclass
class Settings:
    cache_dir: str | None = None
    cache_size: int = 2**30
    deterministic: bool = False


current = Settings()


def cache_dir() -> str | None:
    """Where the cache is. None if nothing is to be kept."""
    return current.cache_dir or folder("", os.environ.get("TRANSPILE_CACHE_DIR") or None)


def folder(name: str, value: Any) -> str | None:
    if value is None:
        return None
    path = os.fsdecode(value) if isinstance(value, str | os.PathLike) else ""
    if not path or "\0" in path:
        raise TranspileError(f"`{name}` can't be {value!r}\n  help: give the path of a folder")
    return os.path.abspath(os.path.expanduser(path))
