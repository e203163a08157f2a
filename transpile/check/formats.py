"""Findings as text, JSON, SARIF or GitHub's workflow commands."""

from __future__ import annotations

import collections
import json
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transpile.check import codes
from transpile.check.findings import Finding
from transpile.check.rules import RULES
from transpile.display.terminal import printable

_LINK = re.compile(r"\[([^\[\]]*)\]\(")
"""What SARIF would read as the start of a link. Other brackets need no escape."""
_WIDEST = 160
_BOLD, _RED, _BLUE, _CYAN = "1", "1;31", "1;34", "1;36"


def version() -> str:
    from importlib import metadata

    try:
        return metadata.version("graph-transpile")
    except metadata.PackageNotFoundError:
        return "0+unknown"


def render(found: Sequence[Finding], form: str, colour: bool = False) -> str:
    if form in ("text", "concise"):
        return "".join(_text(one, form == "text", colour) for one in found)
    if form == "github":
        return "".join(map(_annotation, found))
    document = _sarif(found) if form == "sarif" else [_record(one) for one in found]
    return json.dumps(document, indent=2) + "\n"


def statistics(found: Sequence[Finding], form: str) -> str:
    """Return the number of findings of each rule, in an output format."""
    counts = collections.Counter(one.code for one in found)
    rows = sorted(counts.items(), key=lambda row: (-row[1], row[0]))
    records = [{"code": code, "name": codes.TITLES[code], "count": n} for code, n in rows]
    if form == "json":
        return json.dumps(records, indent=2) + "\n"
    if form == "sarif":
        log = _sarif(found)
        log["runs"][0]["properties"] = {"statistics": records}
        return json.dumps(log, indent=2) + "\n"
    if form == "github":
        return "".join(
            f"::notice title=transpile ({c})::{n} × {codes.TITLES[c]}\n" for c, n in rows
        )
    width = len(str(rows[0][1])) if rows else 0
    return "".join(f"{n:>{width}}  {code}  {codes.TITLES[code]}\n" for code, n in rows)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\ufffd")


def _width(text: str) -> int:
    """Return the width of text in a terminal, where a Chinese character takes two columns."""
    wide = sum(unicodedata.east_asian_width(one) in "WF" for one in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def _text(one: Finding, with_source: bool, colour: bool) -> str:
    def paint(text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if colour else text

    cell = f":cell {one.cell}" if one.cell else ""
    place = f"{paint(_one_line(one.file), _BOLD)}{cell}:{one.line}:{one.column}"
    head = f"{place}: {paint(one.code, _RED)} {_one_line(one.message)}\n"
    if not with_source:
        return head
    start, end = one.column - 1, one.end_column - 1
    parts = one.excerpt[:start], one.excerpt[start:end], one.excerpt[end:]
    before, marked, after = (_one_line(part.replace("\t", "    ")) for part in parts)
    before = before if len(before) <= _WIDEST // 2 else "..." + before[-_WIDEST // 4 :]
    shown = before + marked + after
    shown = shown if len(shown) <= _WIDEST else shown[: _WIDEST - 3] + "..."
    carets = "^" * max(1, _width(shown[len(before) : len(before) + len(marked)]))
    gutter = " " * len(str(one.line))
    return (
        f"{head}{paint(f' {one.line} |', _BLUE)} {shown}\n"
        f"{paint(f' {gutter} |', _BLUE)} {' ' * _width(before)}{paint(carets, _RED)}\n"
        f" {gutter} {paint('help:', _CYAN)} {_one_line(one.fix)}\n\n"
    )


def _record(one: Finding) -> dict[str, Any]:
    return {
        "code": one.code,
        "name": codes.TITLES[one.code],
        "message": one.message,
        "fix": one.fix,
        "fixable": one.fixable,
        "strategy": one.strategy,
        "filename": one.file,
        "cell": one.cell,
        "location": {"row": one.line, "column": one.column},
        "end_location": {"row": one.line, "column": one.end_column},
        "excerpt": one.excerpt,
    }


def _level(code: str) -> str:
    if code in (codes.ERROR, "H403", "H404", "H405") or code in codes.LITE and code != "M503":
        return "error"
    return "warning" if code.startswith(("H", "M")) or code[1] == "1" else "note"


def _with_cell(one: Finding) -> str:
    """Return a finding's message with its notebook cell, for formats that count lines in the whole
    file.
    """
    return f"cell {one.cell}, line {one.line}: {one.message}" if one.cell else one.message


def _relative(file: str) -> Path:
    path = Path(os.path.abspath(file))
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _annotation(one: Finding) -> str:
    def escaped(text: str, more: str = "") -> str:
        for character in "%\r\n" + more:
            text = text.replace(character, f"%{ord(character):02X}")
        return printable(text)

    fields: dict[str, object] = {"title": f"transpile ({one.code})"}
    fields["file"] = _relative(one.file).as_posix()
    if not one.cell:
        fields |= {"line": one.line, "col": one.column, "endLine": one.line}
        fields["endColumn"] = one.end_column
    listed = ",".join(f"{key}={escaped(str(value), ':,')}" for key, value in fields.items())
    level = _level(one.code).replace("note", "notice")
    message = f"{one.code} {_with_cell(one)}\nhelp: {one.fix}"
    return f"::{level} {listed}::{escaped(message)}\n"


def _sarif(found: Sequence[Finding]) -> dict[str, Any]:
    used = sorted({one.code for one in found})
    rules = [
        {
            "id": code,
            "shortDescription": {"text": codes.TITLES[code]},
            "fullDescription": {"text": RULES[code].why},
            "help": {"text": RULES[code].fix},
            "defaultConfiguration": {"level": _level(code)},
        }
        for code in used
    ]
    run = {
        "tool": {"driver": {"name": "transpile", "version": version(), "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(one, used.index(one.code)) for one in found],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _result(one: Finding, rule: int) -> dict[str, Any]:
    path = _relative(one.file)
    uri = path.as_uri() if path.is_absolute() else urllib.parse.quote(os.fsencode(path.as_posix()))
    region: dict[str, Any] = {"startLine": 1 if one.cell else one.line}
    if one.excerpt and not one.cell:
        marked = one.excerpt[one.column - 1 : one.end_column - 1]
        region |= {"startColumn": one.column, "endColumn": one.end_column}
        region["snippet"] = {"text": marked}
    text = f"{_with_cell(one)}\nhelp: {one.fix}"
    text = _LINK.sub(r"\\[\1\\](", text)
    return {
        "ruleId": one.code,
        "ruleIndex": rule,
        "level": _level(one.code),
        "message": {"text": text.replace("{", "{{").replace("}", "}}")},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }
