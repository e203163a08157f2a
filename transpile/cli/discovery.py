"""Turn the paths on the command line into files, leaving out what git or the settings do."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from transpile.cli import ignored
from transpile.cli.documents import STDIN
from transpile.cli.settings import Resolver, Settings
from transpile.runtime.errors import Problem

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
            names = list(walker.walk(given, path, None))
        else:
            settings = resolver.at(path.parent)
            excluded = settings.excludes(path) or _is_another_programs(path) and path.exists()
            names = [] if settings.force_exclude and excluded else [given]
        for name in names:
            if (real := os.path.realpath(name)) not in seen or name == STDIN:
                seen.add(real)
                settings = resolver.at(Path(os.path.abspath(name)).parent)
                found.sources.append(Source(name, settings, given))
    return found


class _Walker:
    def __init__(self, suffixes: tuple[str, ...], resolver: Resolver, problems: list[Problem]):
        self.suffixes, self.resolver, self.problems = suffixes, resolver, problems

    def walk(self, shown: str, folder: Path, ignores: set[Path] | None) -> Iterator[str]:
        """Yield the files in a folder. `ignores` is what git has said, if it has been asked."""
        settings = self.resolver.at(folder)
        if settings.respect_gitignore and (ignores is None or os.path.exists(folder / ".git")):
            ignores = ignored.under(folder)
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
            if settings.respect_gitignore and path in (ignores or ()):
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
