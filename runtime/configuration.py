"""`transpile.configure`, which changes the settings of the whole process."""

from __future__ import annotations

import enum
import os
from typing import Any, Never

from transpile.runtime import determinism, settings, sizes
from transpile.runtime.errors import TranspileError, suggestion


class Default(enum.Enum):
    """The value of a keyword argument that was left out."""

    UNCHANGED = enum.auto()

    def __repr__(self) -> str:
        return "<unchanged>"


def configure(
    *,
    cache_dir: str | os.PathLike[str] | None | Default = Default.UNCHANGED,
    cache_size: int | str | Default = Default.UNCHANGED,
    deterministic: bool | Default = Default.UNCHANGED,
    **unknown: Never,
) -> None:
    """Change settings of the whole process. One that is left out keeps its value.

    Args:
        cache_dir: The folder in which graphs are kept for later processes. With None, the
            variable TRANSPILE_CACHE_DIR decides, and without that nothing is kept.
        cache_size: The folder's limit, in bytes or as text such as "512 MiB". It starts at 1 GiB.
        deterministic: Turn on the frameworks' deterministic operators, and refuse rewrites that
            would add floats in another order.

    Raises:
        TranspileError: A setting is unknown or has a bad value. Nothing has changed then.

    Example:
        transpile.configure(cache_dir="~/.cache/my-model", cache_size="2 GiB")
    """
    for name in unknown:
        raise TranspileError(f"unknown option `{name}`\n  help: {suggestion(name, [*_PARSERS])}")
    given = zip(_PARSERS, (cache_dir, cache_size, deterministic))
    chosen = {
        name: _PARSERS[name](name, one) for name, one in given if one is not Default.UNCHANGED
    }
    if "deterministic" in chosen:
        determinism.switch(chosen["deterministic"])
    vars(settings.current).update(chosen)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TranspileError(f"`{name}` can't be {value!r}\n  help: use True or False")
    return value


_PARSERS: dict[str, Any] = {
    "cache_dir": settings.folder,
    "cache_size": sizes.parse,
    "deterministic": _flag,
}
