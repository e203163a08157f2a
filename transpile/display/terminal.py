"""Write to a terminal, or to whatever stands in for one."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO

from transpile.runtime.errors import Problem

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_BREAKS = re.compile(r"\n(?!  help: )")


def printable(text: str) -> str:
    """A file's name or text, unable to move the cursor or to reorder what is around it."""
    return _CONTROLS.sub("\ufffd", text)


def has_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (
        stream.isatty() and os.environ.get("TERM") != "dumb"
    )


def write(stream: TextIO, text: str) -> None:
    """Write text, with an escape for any character that the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))


def report(lines: Iterable[str]) -> None:
    """Write messages to stderr. Each starts a line, and only its `help:` starts another."""
    write(sys.stderr, "".join(_BREAKS.sub("\ufffd", printable(line)) + "\n" for line in lines))


def errors(problems: Iterable[Problem]) -> None:
    report(f"error: {problem}" for problem in problems)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
