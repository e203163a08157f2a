"""What `explain` and `transpile_source` give back."""

from __future__ import annotations

from dataclasses import dataclass, field

from transpile.passes.sites import Site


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

    def __str__(self) -> str:
        lines = [self.source or self.reason, *map(str, self.sites), *self.notes]
        return "\n".join(lines)


@dataclass(frozen=True)
class Result:
    """A transpiled module."""

    code: str
    sites: list[Site]
    notes: list[str] = field(default_factory=list)
    """Why a function that has sites was left alone, or wasn't jitted."""
