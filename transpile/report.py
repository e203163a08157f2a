"""What `explain` and `transpile_source` give back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from transpile.passes.sites import Site


class Definition(NamedTuple):
    """Where a function is written."""

    name: str
    file: str
    line: int


@dataclass(frozen=True)
class Report:
    """What happens to one signature of a decorated function."""

    source: str
    """The generated code. Empty where the function runs eagerly."""
    compiled: bool
    sites: list[Site]
    reason: str = ""
    """Why the function runs eagerly."""
    notes: list[str] = field(default_factory=list)
    why: str = ""
    """Why no earlier graph served this signature, such as "`lr` changed from 0.1 to 0.05"."""
    definition: Definition | None = None
    origins: list[tuple[str, int]] = field(default_factory=list, repr=False)
    """The user's file and line behind each line of `source`. The line is 0 where there is none."""

    def __str__(self) -> str:
        lines = [self.source or self.reason, *map(str, self.sites), *self.notes]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        """What a notebook shows: the source beside the generated code."""
        from transpile.display import view

        return view.notebook(self)


@dataclass(frozen=True)
class Result:
    """A transpiled module."""

    code: str
    sites: list[Site]
    notes: list[str] = field(default_factory=list)
    """Why a function that has sites was left alone, or wasn't jitted."""
