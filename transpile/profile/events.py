"""What the script's process tells the reporting one: a log with one JSON array a line.

Times are by `time.perf_counter`, which all processes of a machine share.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, get_args

BUILT, EAGER, FAILED, UNFINISHED = "built", "eager", "failed", "unfinished"
DIVIDED = "divided"
"""How a compile ends."""
STEP, FIRST, RAISED = "step", "first", "raised"
"""What a call was, if not `EAGER` or `DIVIDED`. `FIRST` is the first run of a graph."""

DECORATOR, EMITTED = "auto_graph", "rt.jit"
"""Our own compilers."""


class Defined(NamedTuple):
    function: int
    name: str
    file: str
    line: int
    compiler: str
    library: bool


class Read(NamedTuple):
    """A file as it was during the run."""

    file: str
    text: str


class Reaches(NamedTuple):
    """The user's functions that a function may call, by file and first line."""

    function: int
    places: list[tuple[str, int]]


class Explained(NamedTuple):
    function: int
    report: dict[str, Any]


class Began(NamedTuple):
    compile: int
    function: int
    time: float
    why: list[tuple[str, str, str]]
    inside: int | None
    """The compile that this one is part of."""
    retry: bool


class Ended(NamedTuple):
    compile: int
    time: float
    seconds: float
    """Its duration, without the compiles inside it."""
    outcome: str
    nodes: int | None
    detail: str


class Called(NamedTuple):
    function: int
    start: float
    end: float
    seconds: float
    """Its duration, without the compiles inside it."""
    kind: str


class Imported(NamedTuple):
    name: str
    start: float
    end: float


class Noted(NamedTuple):
    text: str


Event = Defined | Read | Reaches | Explained | Began | Ended | Called | Imported | Noted
_CLASSES = {cls.__name__: cls for cls in get_args(Event)}


def encode(event: Event) -> bytes:
    return json.dumps([type(event).__name__, *event]).encode() + b"\n"


def read(log: Path) -> Iterator[Event]:
    with log.open("rb") as lines:
        for line in lines:
            if line.endswith(b"\n"):  # a killed process may leave half of one
                name, *fields = json.loads(line)
                yield _CLASSES[name](*fields)
