"""Warn, once for a function, when it keeps compiling for one cause."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from transpile.runtime.diagnostics import callers
from transpile.runtime.errors import Problem
from transpile.runtime.objects import changes
from transpile.runtime.objects.changes import Change

BURST, WITHIN = 8, 100
"""It warns after `BURST` compiles for one cause within `WITHIN` calls."""
STEADY = 32
"""It also warns after this many compiles for one cause at any pace."""

CURES = {
    changes.NUMBER: "make {} a tensor, whose values are no part of the graph",
    changes.VALUE: "give {} fewer distinct values, or use it outside the function",
    changes.TYPE: "give {} the same type on every call",
    changes.SHAPE: "pad {} to a few fixed shapes, or have `auto_graph` make the axis `dynamic`",
    changes.DTYPE: "cast {} to one dtype before the call",
    changes.STRUCTURE: "give {} a few fixed sizes, for example by padding it",
    changes.IDENTITY: "keep {} the same object on every call, and pass what changes as tensors",
    changes.CONTENTS: "pass the values of {} as a tensor argument",
    changes.STORAGE: "update weights in place, with `ops.assign(weight, value)`",
    changes.DROPPED: "call it with fewer distinct shapes, Python values and objects",
}


class RecompileWarning(UserWarning):
    """A function keeps compiling. The message says what changes, and what would stop it."""


def cure(change: Change) -> str:
    """Return how to stop a change from causing compiles.

    Empty for one that can't recur without end.
    """
    if cause(change) == ("`self`", changes.IDENTITY):
        return "reuse one object, or compile the function that calls them all instead"
    return CURES.get(change.aspect, "").format(change.subject or "it")


def cause(change: Change) -> tuple[str, str]:
    """What two changes share if one cure serves both. The items of a list count as one thing."""
    return re.sub(r"\[\d+\]", "[]", change.subject), change.aspect


class RecompileCounter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._calls: dict[tuple[str, str], list[int]] = defaultdict(list)
        """For each cause, the numbers of the calls that it made compile."""
        self._warned = False

    def count(self, why: Sequence[Change], call: int) -> None:
        if not self._warned:
            for one in {cause(change) for change in why if cure(change)}:
                self._calls[one].append(call)

    def check(self, why: Sequence[Change], call: int) -> None:
        """Warn if this compile is one too many.

        It comes first, so that a warning made an error loses nothing.
        """
        for change in why:
            calls = self._calls.get(cause(change), [])
            recent = sum(call - earlier < WITHIN for earlier in calls)
            if recent + 1 >= BURST or len(calls) + 1 >= STEADY:
                self._warned = True
                self._calls.clear()
                return self._warn(change, len(calls) + 1, call)

    def _warn(self, change: Change, compiles: int, calls: int) -> None:
        code = self.function.__code__
        text = (
            f"`{self.function.__name__}` is compiling again, {compiles} times in {calls} calls "
            f"for the same cause: {change.text}"
        )
        problem = Problem(code.co_filename, code.co_firstlineno, "", text, cure(change))
        callers.warn(RecompileWarning(problem))
