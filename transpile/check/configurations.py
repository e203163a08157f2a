"""Tell a MindSpore Lite configuration from other files, and check it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from transpile.check.findings import Finding
from transpile.check.suppression import Suppressions
from transpile.export.lite import checker, keys, values
from transpile.export.lite.reading import Block, Reading
from transpile.frontend.parsing import LARGEST_FILE
from transpile.runtime.errors import Problem, TranspileError

_HEAD = 1 << 16
"""How many bytes are read to tell what a file is."""
_EXCUSE = re.compile(r"# *transpile: *noqa[ -~]*")
_TELLING = keys.SECTIONS.keys() - set(keys.COMMON_WORDS)


def is_one(path: Path) -> bool:
    """Whether a file in a folder is Lite's. Most files with such a suffix are another program's."""
    try:
        with open(path, "rb") as file:
            blocks = Reading(file.read(_HEAD)).blocks
    except OSError:
        return False
    return any(block.name in _TELLING or _has_ge_key(block) for block in blocks)


def _has_ge_key(block: Block) -> bool:
    return any(one.key.startswith("ge.") and one.key in keys.HOMES for one in block.entries)


def opens_as_one(raw: bytes) -> bool:
    """Whether a file starts as a Lite configuration does, for one whose name doesn't say."""
    reading = Reading(raw[:_HEAD])
    code = (k for k, line in enumerate(reading.lines, 1) if line.strip()[:1] not in "#;")
    first = next(code, 0)
    return any(one.name in keys.SECTIONS and one.place.line == first for one in reading.blocks)


def check(raw: bytes, name: str, rules: frozenset[str]) -> list[Finding]:
    reading = Reading(raw)
    if not any(
        values.nearest(block.name, keys.SECTIONS, checker.LIKE_A_SECTION) or _has_ge_key(block)
        for block in reading.blocks
    ):
        cause = "it isn't a MindSpore Lite configuration: it has none of Lite's sections or keys"
        fix = "name the configuration itself; its side files are checked with it"
        raise TranspileError(Problem(name, 0, "", cause, fix))
    # Lite takes no comment after a value, so only a whole file can be excused.
    excuses = filter(None, map(_EXCUSE.match, reading.lines))
    suppressions = Suppressions("".join(one[0] + "\n" for one in excuses), name)
    return [
        Finding(name, at.line, at.start + 1, at.end + 1, one.code, one.cause, one.fix, excerpt)
        for one in checker.check(reading, lambda path: _side_file(name, path))
        if one.code in rules and not suppressions.hides(one.code, 0)
        for at, excerpt in [(one.place, reading.lines[one.place.line - 1])]
    ]


def _side_file(configuration: str, path: str) -> bytes | None:
    """Return the contents of a file that a configuration names, tried in each folder where Lite may
    run.
    """
    folder = os.path.dirname(configuration)
    places = (os.path.join(start, path) for start in (folder, os.path.join(folder, ".."), ""))
    try:
        with open(next(filter(os.path.isfile, places)), "rb") as file:
            return file.read(LARGEST_FILE)
    except (StopIteration, OSError):
        return None
