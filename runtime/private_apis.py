"""Find a framework's private functions and classes, which any release may move or remove."""

from __future__ import annotations

import pkgutil
import re
import warnings
from typing import Any

from transpile.runtime.errors import TranspileError

GRAPHS = "compiling graphs, so every call runs eagerly"
"""What is lost without a name that no graph can be trusted to be right without."""

Release = tuple[int, ...]


class CompatibilityWarning(UserWarning):
    """The framework's release is untested, or lacks something that a feature needs."""


class _Missing(type):
    """Stands for what a release lacks. A module may name it, and only a call of it fails."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return cls

    def __call__(cls, *_: Any, **__: Any) -> Any:
        raise TranspileError(
            f"{cls.__name__}\n  help: install a release that docs/versions.md lists"
        )


class Finder:
    """Looks names up in one framework, and warns once of each feature that has to go."""

    def __init__(self, name: str, version: str, oldest: Release, newest: Release) -> None:
        self.name, self.version, self.lost = name, version, set[str]()
        self.release = tuple(map(int, re.findall(r"\d+", version)[:2]))
        if not oldest <= self.release <= newest:
            tested = " to ".join(".".join(map(str, one)) for one in (oldest, newest))
            self._warn(f"is untested: transpile has been run with {tested}")

    def __call__(self, *places: str, needed_for: str = GRAPHS, since: Release = ()) -> Any:
        """Return what the first of these places holds, each written as `module:attribute`.

        In a release before `since`, there is nothing for the feature to do.
        """
        for place in places:
            try:
                return pkgutil.resolve_name(f"{self.name}.{place}")
            except (ImportError, AttributeError):
                continue
        lack = f"has no `{places[0].replace(':', '.')}`"
        if needed_for not in self.lost and self.release >= since:
            self._warn(f"{lack}, which transpile needs for {needed_for}")
        self.lost.add(needed_for)
        return _Missing(f"{self.name} {self.version} {lack}", (), {})

    def has(self, feature: str = GRAPHS) -> bool:
        return feature not in self.lost

    def _warn(self, text: str) -> None:
        warnings.warn(CompatibilityWarning(f"{self.name} {self.version} {text}"), stacklevel=1)
