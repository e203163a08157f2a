"""What can go wrong, and how it is said."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Problem:
    file: str
    line: int
    code: str
    cause: str
    fix: str
    passing: bool = False
    """Whether it ends with this call, as when a layer builds its weights."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.code + ' ' if self.code else ''}{self.cause}\n  help: {self.fix}"


class TranspileError(Exception):
    """The input can't be transpiled, or `strict` or `verify` found something."""


class FallbackWarning(UserWarning):
    """A function runs eagerly. The message says where, why, and what would fix it."""


class BuildError(Exception):
    """A graph failed to build, so none of it has run. The framework's error is the `__cause__`."""

    late = False
    """Whether the graph was traced, and failed only when it was first run or loaded."""


class NeedsAutoGraph(BuildError):
    """A trace met a Python branch or loop on a tensor, which AutoGraph may convert."""


class EffectSeen(BaseException):
    """A trace was given up, and undone, because the code has a Python effect.

    It isn't an `Exception`, so that it passes through the handlers of the code that is traced.
    """

    def __init__(
        self, text: str, place: tuple[str, int] | None = None, first_use: bool = False
    ) -> None:
        super().__init__(text)
        self.text, self.place = text, place
        self.first_use = first_use
        """Whether the effect may be over after one call, as when a layer builds its weights."""


def summary(error: BaseException) -> str:
    """The gist of a framework's error, in one line."""
    lines = [line.strip() for line in str(error).splitlines()]
    telling = [line for line in lines if re.search(r"\w", line) and not line.endswith(":")]
    telling = telling or [line for line in lines if re.search(r"\w", line)]
    text = telling[0] if telling else ""
    text = text if len(text) <= 200 else text[:197] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def suggestion(word: object, choices: Sequence[Any], listing: str = "") -> str:
    """The help for a word that is none of the choices: the nearest one, or all of them.

    A `listing` says where to find the choices, if they are too many to name.
    """
    named = [choice for choice in choices if isinstance(choice, str)]
    close = difflib.get_close_matches(str(word), named, n=1)
    if close:
        return f"did you mean {close[0]!r}? {listing}".rstrip()
    return listing or f"use one of {', '.join(map(repr, choices))}"
