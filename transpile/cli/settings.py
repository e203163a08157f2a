"""`[tool.transpile]` in pyproject.toml, and the flags that override it."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transpile.check import codes
from transpile.runtime.backends import NAMES
from transpile.runtime.errors import Problem, TranspileError, suggestion

FORMATS = ("text", "concise", "json", "sarif", "github")
EXCLUDED = tuple(
    ".bzr .direnv .eggs .git .hg .ipynb_checkpoints .mypy_cache .nox .pytest_cache .ruff_cache .svn"
    " .tox .venv __pycache__ __pypackages__ _build dist node_modules site-packages venv".split()
)


@dataclass(frozen=True)
class Settings:
    root: Path
    """The folder that patterns and `src` are relative to."""
    rules: frozenset[str] = codes.DEFAULT
    asked: frozenset[str] = frozenset()
    """The rules that were selected, whose findings are shown wherever they are."""
    per_file_ignores: tuple[tuple[str, frozenset[str]], ...] = ()
    exclude: tuple[str, ...] = EXCLUDED
    force_exclude: bool = False
    respect_gitignore: bool = True
    src: tuple[str, ...] = (".", "src")
    framework: str | None = None
    output_format: str = "text"

    @property
    def roots(self) -> tuple[Path, ...]:
        return tuple(Path(os.path.abspath(self.root / one)) for one in self.src)

    def excludes(self, path: Path, is_folder: bool = False, *, walked: bool = False) -> bool:
        """Whether a path is excluded.

        With `walked`, the folders above it don't count: the user named one.
        """
        if not self._matches(self.exclude, path, is_folder):
            return False
        if walked and self._matches(self.exclude, path.parent, True):
            return bool(_spec(self.exclude).match_file(path.name + "/" * is_folder))
        return True

    def rules_for(self, path: Path) -> frozenset[str]:
        ignored = (found for one, found in self.per_file_ignores if self._matches((one,), path))
        return self.rules.difference(*ignored)

    def _matches(self, patterns: tuple[str, ...], path: Path, is_folder: bool = False) -> bool:
        inside = path.is_relative_to(self.root)
        relative = path.relative_to(self.root).as_posix() if inside else path.name
        return bool(patterns) and _spec(patterns).match_file(relative + "/" * is_folder)


@functools.cache
def _spec(patterns: tuple[str, ...]) -> Any:
    import pathspec

    return pathspec.GitIgnoreSpec.from_lines(one.removeprefix("./") for one in patterns)


_LISTS = ("select", "extend-select", "ignore", "exclude", "extend-exclude", "src")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(_LISTS, list),
    "per-file-ignores": dict,
    "force-exclude": bool,
    "respect-gitignore": bool,
    "framework": NAMES,
    "output-format": FORMATS,
}


def _checked(table: Any, source: str) -> Mapping[str, Any]:
    def fail(cause: str, fix: str) -> TranspileError:
        return TranspileError(Problem(source, 0, "", cause, fix))

    def is_words(value: Any) -> bool:
        return isinstance(value, list) and all(isinstance(one, str) for one in value)

    if not isinstance(table, dict):
        raise fail("`tool.transpile` isn't a table", "start it with the line `[tool.transpile]`")
    for key, value in table.items():
        kind = _KINDS.get(key)
        if kind is None:
            raise fail(f"unknown setting `{key}`", suggestion(key, list(_KINDS)))
        if isinstance(kind, tuple) and value not in kind:
            raise fail(f"`{key}` can't be {value!r}", suggestion(value, kind))
        if kind is bool and not isinstance(value, bool):
            raise fail(f"`{key}` can't be {value!r}", "use true or false")
        if kind is list and not is_words(value):
            raise fail(f"`{key}` isn't a list of strings", f'write it as `{key} = ["..."]`')
        if kind is dict and not (isinstance(value, dict) and all(map(is_words, value.values()))):
            raise fail(f"`{key}` isn't a table of lists", f'write `{key} = {{ "a.py" = ["H4"] }}`')
    return table


def _layered(settings: Settings, table: Mapping[str, Any], source: str) -> Settings:
    """The settings, with those of a table or of the command line laid over them."""
    try:
        rules = codes.resolve(
            frozenset() if "select" in table else settings.rules,
            [*table.get("select", ()), *table.get("extend-select", ())],
            table.get("ignore", ()),
        )
        selectors = [*table.get("select", ()), *table.get("extend-select", ())]
        asked = codes.resolve(frozenset() if "select" in table else settings.asked, selectors)
        per_file = table.get("per-file-ignores", {}).items()
        ignores = tuple((pattern, codes.resolve(frozenset(), some)) for pattern, some in per_file)
        exclude = (*table.get("exclude", settings.exclude), *table.get("extend-exclude", ()))
        if exclude != settings.exclude or ignores:
            _spec((*exclude, *(pattern for pattern, _ in ignores)))
    except codes.UnknownCode as error:
        raise TranspileError(Problem(source, 0, "", str(error), error.fix)) from None
    except ValueError as error:
        fix = "write patterns as in .gitignore"
        raise TranspileError(Problem(source, 0, "", str(error), fix)) from None
    plain = ("force-exclude", "respect-gitignore", "framework", "output-format")
    return dataclasses.replace(
        settings,
        rules=rules,
        asked=asked,
        per_file_ignores=settings.per_file_ignores + ignores,
        exclude=exclude,
        src=tuple(table.get("src", settings.src)),
        **{key.replace("-", "_"): table[key] for key in plain if key in table},
    )


def _table(path: Path, required: bool) -> Mapping[str, Any] | None:
    try:
        text = path.read_text("utf-8-sig")
        if "transpile" not in text and not required:
            return None
        import tomllib

        document = tomllib.loads(text)
    except (OSError, ValueError) as error:
        cause = f"can't read it: {getattr(error, 'strerror', None) or error}"
        fix = "fix the file, or ignore it with --isolated"
        raise TranspileError(Problem(str(path), 0, "", cause, fix)) from None
    tool = document.get("tool")
    table = tool.get("transpile") if isinstance(tool, dict) else None
    if table is None and required:
        table = {} if path.name == "pyproject.toml" else document
    return None if table is None else _checked(table, str(path))


class Resolver:
    """Gives each folder the settings of the nearest pyproject.toml that has our table."""

    def __init__(self, flags: Mapping[str, Any], config: Path | None, isolated: bool) -> None:
        self.flags = {key: value for key, value in flags.items() if value is not None}
        self._found: dict[Path, Settings | None] = {}
        self._isolated = isolated or config is not None
        self._usual = self._made(config, _table(config, True) if config else None)

    def _made(self, path: Path | None, table: Mapping[str, Any] | None) -> Settings:
        settings = Settings(Path(os.path.abspath(path.parent if path else ".")))
        settings = _layered(settings, table or {}, str(path))
        return _layered(settings, self.flags, "the command line")

    def at(self, folder: Path) -> Settings:
        """Return the settings for an absolute folder."""
        return (None if self._isolated else self._nearest(folder)) or self._usual

    def _nearest(self, folder: Path) -> Settings | None:
        if folder not in self._found:
            path = folder / "pyproject.toml"
            table = _table(path, required=False) if os.path.isfile(path) else None
            if table is not None:
                self._found[folder] = self._made(path, table)
            else:
                self._found[folder] = self._nearest(folder.parent) if folder.name else None
        return self._found[folder]


def words(values: Iterable[str] | None) -> Sequence[str] | None:
    """A flag's values, which may be repeated or joined with commas."""
    if values is None:
        return None
    return [word.strip() for value in values for word in value.split(",") if word.strip()]
