"""The options of `auto_graph`."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Sequence
from typing import Any

from transpile.passes.sites import STRATEGIES
from transpile.runtime.backends import NAMES
from transpile.runtime.errors import TranspileError

_CHOICES: dict[str, Sequence[Any]] = {
    "framework": (None, *NAMES),
    "strict": (False, True),
    "verify": (False, True),
    "strategy": (None, *STRATEGIES),
    "constants": ("stack", "parameter"),
    "device": (None, "cpu", "gpu", "ascend"),
    "optimize": ("balanced", "first_call", "steps"),
}
_RESERVED = ("dynamic", "buckets", "precision")


@dataclasses.dataclass(frozen=True)
class Options:
    framework: str | None = None
    strict: bool = False
    verify: bool = False
    strategy: str | None = None
    constants: str = "stack"
    device: str | None = None
    optimize: str = "balanced"


def suggestion(word: object, choices: Sequence[Any]) -> str:
    named = [choice for choice in choices if isinstance(choice, str)]
    close = difflib.get_close_matches(str(word), named, n=1)
    return f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(map(repr, choices))}"


def check(name: str, value: Any) -> None:
    if name in _RESERVED:
        raise TranspileError(f"this version doesn't have the option `{name}`\n  help: leave it out")
    if name not in _CHOICES:
        raise TranspileError(f"unknown option `{name}`\n  help: {suggestion(name, list(_CHOICES))}")
    if not any(type(value) is type(choice) and value == choice for choice in _CHOICES[name]):
        hint = suggestion(value, _CHOICES[name])
        raise TranspileError(f"`{name}` can't be {value!r}\n  help: {hint}")


def parse(given: dict[str, Any]) -> Options:
    for name, value in given.items():
        check(name, value)
    if given.get("strategy") == "parameter":
        given = {"constants": "parameter", **given}
    return Options(**given)
