"""Which device a graph is for, and the files that hold its cost table."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from transpile.options import Options
from transpile.passes.costs import Cost, Table
from transpile.passes.target import Target
from transpile.runtime import backends, settings
from transpile.runtime.diagnostics import callers
from transpile.runtime.errors import Problem

FORMAT = 1
VARIABLE = "TRANSPILE_COSTS_DIR"
SHIPPED = Path(__file__).with_name("costs")

_FIGURES = [one.name for one in dataclasses.fields(Cost)]
_AVOIDABLE = ("broadcast", "vmap", "hypermap")


class Unusable(ValueError):
    """A file is no table that this version can read."""


def chosen(options: Options, framework: str | None) -> str:
    return options.device or (backends.load(framework).device() if framework else "cpu")


def nested_target(options: Options, framework: str | None, seen: Collection[str] = ()) -> Target:
    """The target of a function that becomes part of another graph."""
    device = chosen(options, framework or min(seen, default=None))
    return Target(
        framework,
        front_end="nested",
        boundary=False,
        device=device,
        deterministic=settings.current.deterministic,
        memory=options.memory,
        costs=tables(device),
    )


def folder() -> Path:
    """Where this user's tables are."""
    if given := os.environ.get(VARIABLE):
        return Path(os.path.expanduser(given))
    home = os.environ.get("XDG_CONFIG_HOME", "")
    home = home if os.path.isabs(home) else os.path.expanduser("~/.config")
    return Path(home, "transpile", "costs")


def tables(device: str) -> tuple[Table, ...]:
    """A table for each framework: the user's own where there is one, or else the shipped one."""
    path = folder() / f"{device}.json"
    try:
        status = path.stat()
    except OSError:
        return _shipped(device)
    own = _own(path, (status.st_ino, status.st_mtime_ns, status.st_size))
    return tuple({one.framework: one for one in (*_shipped(device), *own)}.values())


@functools.cache
def _shipped(device: str) -> tuple[Table, ...]:
    return _tables(_read(SHIPPED / f"{device}.json"), f"the {device} cost table")


@functools.lru_cache(maxsize=16)
def _own(path: Path, version: object) -> tuple[Table, ...]:
    """Return the tables in a user's file. Each version of the file is read, and warned of, once."""
    try:
        return _tables(_read(path), f"your {path.stem} cost table")
    except Unusable as error:
        cause = f"the shipped cost table is used, because this one {error}"
        fix = "run `transpile tune` again, or delete the file"
        callers.warn(UserWarning(str(Problem(str(path), 0, "", cause, fix))))
        return ()


def _read(path: Path) -> dict[str, Any]:
    """Each framework's part of a file, once the whole is known to be sound."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise Unusable(f"can't be read ({error.strerror})") from None
    except (ValueError, RecursionError):
        raise Unusable("isn't JSON") from None
    match document:
        case {"format": int(version)} if version > FORMAT:
            raise Unusable(f"has format {version}, and this version reads {FORMAT}")
        case {"format": int(version), "device": path.stem, "frameworks": dict(parts)}:
            if version == FORMAT and all(map(_is_sound, parts.values())):
                return parts
    raise Unusable("is damaged")


def _is_sound(part: Any) -> bool:
    match part:
        case {"measured": None | dict(), "avoid": list(avoid), "rungs": dict(candidates)}:
            return all(one in _AVOIDABLE for one in avoid) and all(
                map(_is_cost, candidates.values())
            )
    return False


def _is_cost(cost: Any) -> bool:
    if not isinstance(cost, dict) or cost.keys() != set(_FIGURES):
        return False
    return all(type(x) in (int, float) and 0 <= x <= sys.maxsize for x in cost.values())


def _tables(parts: dict[str, Any], name: str) -> tuple[Table, ...]:
    return tuple(
        Table(
            framework,
            name if part["measured"] is not None else f"{name}, which is unmeasured,",
            tuple((strategy, Cost(**cost)) for strategy, cost in part["rungs"].items()),
            tuple(part["avoid"]),
        )
        for framework, part in parts.items()
    )


def save(path: Path, framework: str, costs: dict[str, Cost], measured: dict[str, Any]) -> None:
    """Replace one framework's part of a device's file. A reader sees the old file or the new."""
    try:
        parts = _read(path)
    except Unusable:
        parts = {}
    candidates = {strategy: dataclasses.asdict(cost) for strategy, cost in costs.items()}
    parts[framework] = {"measured": measured, "avoid": [], "rungs": candidates}
    document = {"format": FORMAT, "device": path.stem, "frameworks": dict(sorted(parts.items()))}
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tune-") as scratch:
        draft = Path(scratch, path.name)
        with draft.open("w", encoding="utf-8") as file:
            file.write(json.dumps(document, indent=2) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
