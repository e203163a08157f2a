"""Turn the paths on the command line into files, leaving out what git or the settings do."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transpile.cli.documents import STDIN
from transpile.cli.settings import Resolver, Settings
from transpile.runtime.errors import Problem

_Ignores = tuple[tuple[Path, Any], ...]
"""Each .gitignore in force, outermost first, with its folder."""
CONFIGURATIONS = (".cfg", ".ini", ".config", ".conf")
"""Suffixes that many programs use, so that in a folder only Lite's files are taken."""


@dataclass(frozen=True)
class Source:
    name: str
    """The file's name, as it is shown and as facts from other modules are looked for."""
    settings: Settings
    given: str
    """The path on the command line that led to it."""
    raw: bytes | None = None
    """The contents, where they come from standard input."""


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def discover(paths: Sequence[str], suffixes: tuple[str, ...], resolver: Resolver) -> Found:
    """Return the files under the paths, each once.

    One that is named is taken whatever its suffix.
    """
    found, seen = Found(), set[str]()
    for given in paths:
        path = Path(os.path.abspath(given))
        if os.path.isdir(given):
            walker = _Walker(suffixes, resolver, found.problems)
            names = list(walker.walk(given, path, walker.inherited(path)))
        else:
            settings = resolver.at(path.parent)
            names = [] if settings.force_exclude and settings.excludes(path) else [given]
        for name in names:
            if (real := os.path.realpath(name)) not in seen or name == STDIN:
                seen.add(real)
                settings = resolver.at(Path(os.path.abspath(name)).parent)
                found.sources.append(Source(name, settings, given))
    return found


class _Walker:
    def __init__(self, suffixes: tuple[str, ...], resolver: Resolver, problems: list[Problem]):
        self.suffixes, self.resolver, self.problems = suffixes, resolver, problems

    def inherited(self, folder: Path) -> _Ignores:
        """What the folders above say, up to the root of the repository."""
        above = [folder, *folder.parents]
        top = next((k for k, one in enumerate(above) if os.path.exists(one / ".git")), None)
        if top is None:
            return ()
        files = [
            (above[top], ".git/info/exclude"),
            *((one, ".gitignore") for one in above[top:0:-1]),
        ]
        found = tuple(pair for base, name in files for pair in _read_ignores(base, name))
        # A folder that is named is walked, even if git ignores the whole of it.
        return () if _is_ignored(found, folder, True) else found

    def walk(self, shown: str, folder: Path, ignores: _Ignores) -> Iterator[str]:
        settings = self.resolver.at(folder)
        ignores += _read_ignores(folder, ".gitignore")
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            cause = f"can't read it: {error.strerror}"
            self.problems.append(Problem(shown, 0, "", cause, "check its permissions"))
            return
        for entry in entries:
            is_folder, path = entry.is_dir(follow_symlinks=False), folder / entry.name
            is_source = entry.name.lower().endswith(self.suffixes) and os.path.isfile(path)
            if not (is_folder or is_source):
                continue
            if settings.respect_gitignore and _is_ignored(ignores, path, is_folder):
                continue
            if settings.excludes(path, is_folder, walked=True):
                continue
            if not is_folder and _is_another_programs(path):
                continue
            name = entry.name if shown == "." else os.path.join(shown, entry.name)
            yield from self.walk(name, path, ignores) if is_folder else [name]


def _is_another_programs(path: Path) -> bool:
    if not path.name.lower().endswith(CONFIGURATIONS):
        return False
    from transpile.check import configurations

    return not configurations.is_one(path)


def _read_ignores(folder: Path, name: str) -> _Ignores:
    try:
        lines = (folder / name).read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError:
        return ()
    import pathspec

    def is_valid(line: str) -> bool:  # git passes over a pattern that isn't
        try:
            pathspec.GitIgnoreSpec.from_lines([line])
        except ValueError:
            return False
        return True

    return ((folder, pathspec.GitIgnoreSpec.from_lines(filter(is_valid, lines))),)


def _is_ignored(ignores: _Ignores, path: Path, is_folder: bool) -> bool:
    for folder, spec in reversed(ignores):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return bool(verdict)
    return False
