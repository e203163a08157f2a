"""Read a configuration as its author meant it, and note where Lite would read it otherwise.

Lite has two parsers, and neither is a usual reader of INI files:

                          the converter                   the runtime
    a comment             `#` in the first column         `#` after any indent
    double quotes         all are removed                 part of the value
    trimmed               spaces                          spaces and tabs
    not `key=value`       an error                        passed over
    a repeated key        the last counts                 the first counts
    a repeated section    is merged                       the first counts
"""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field

from transpile.export.lite import keys
from transpile.export.lite.keys import CONVERTER, RUNTIME

_BOTH = (CONVERTER, RUNTIME)
_MOST_LINES = 10_000
_QUOTES = "\"'“”‘’"
_COMMENT = re.compile(r"#|;|//")
_TRAILING = re.compile(r"""(?<=[\s"'\]])#|(?<=\s)//|(?<=\s);(?!\s*(?:[0-9[]|[^\s:]+:))""")
"""A `;` starts no comment where a bucket or an input follows it."""
_LINE_END = re.compile(r"(\r{0,2}\n|\r)")
_OTHER_SIGN = re.compile(r"([\w.]+)\s*[:＝：\s]")


@dataclass(frozen=True)
class Place:
    line: int
    start: int
    end: int
    """The column just past its end, counted in characters from 0."""


@dataclass(frozen=True)
class Fault:
    place: Place
    code: str
    cause: str
    fix: str


@dataclass(frozen=True)
class Entry:
    key: str
    value: str
    at_key: Place
    at_value: Place


@dataclass
class Block:
    """A section's header, and the entries under it. The file's first has no header, and line 0."""

    name: str
    place: Place
    entries: list[Entry] = field(default_factory=list)


def _decode(raw: bytes) -> str:
    """Return a file's text.

    Lite reads bytes, so a comment may be in any encoding that extends ASCII.
    """
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", "replace")
    return raw.decode("utf-8-sig", "surrogateescape")


class Reading:
    def __init__(self, raw: bytes) -> None:
        text = _decode(raw)
        parts = _LINE_END.split(text)
        self.lines, ends = parts[::2], [*parts[1::2], ""]
        self.blocks = [Block("", Place(0, 0, 0))]
        self._slips: list[tuple[str, str, Fault]] = []
        """The faults so far, each with the program that would trip over it and the section that it
        is in.
        """
        self._bytes(raw, text)
        for number, (line, end) in enumerate(zip(self.lines, ends), 1):
            self._line(number, line, "\r" in end)
        self.readers = self._readers()

    def readers_of(self, section: str) -> tuple[str, ...]:
        own = keys.reader(section)
        return (own,) if own else self.readers

    def faults(self) -> list[Fault]:
        """Return the faults that matter.

        The converter parses all of its file, others' sections too.
        """
        return [
            fault
            for reader, section, fault in self._slips
            if reader in self.readers_of(section) or reader == CONVERTER and reader in self.readers
        ]

    def _readers(self) -> tuple[str, ...]:
        found = {keys.reader(block.name) for block in self.blocks}
        for one in (one for b in self.blocks if b.name == keys.CONTEXT for one in b.entries):
            if one.key in keys.RUNTIME_KEYS or one.key == "provider" and CONVERTER not in found:
                found.add(RUNTIME)
        return tuple(one for one in _BOTH if one in found) or (CONVERTER,)

    def _slip(self, readers: tuple[str, ...], place: Place, cause: str, fix: str) -> None:
        cause = cause.replace("{Lite}", "Lite" if readers == _BOTH else readers[0], 1)
        for reader in readers:
            self._slips.append((reader, self.blocks[-1].name, Fault(place, "M501", cause, fix)))

    def _bytes(self, raw: bytes, text: str) -> None:
        first = Place(1, 0, len(self.lines[0]))
        fix = "save the file as UTF-8 without a byte order mark"
        if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self._slip(_BOTH, first, "{Lite} can't read UTF-16", fix)
        elif raw.startswith(codecs.BOM_UTF8):
            self._slip((CONVERTER,), first, "{Lite} stops at the byte order mark", fix)
            if self.lines[0].lstrip().startswith("["):
                cause = "{Lite} misses this section, which is behind a byte order mark"
                self._slip((RUNTIME,), first, cause, fix)
        if bare := re.search(r"\r[^\r\n]", text):
            place = Place(text.count("\n", 0, bare.start()) + 1, 0, 0)
            cause = "{Lite} doesn't end a line at a carriage return alone"
            self._slip(_BOTH, place, cause, "save the file with LF or CRLF line endings")
        if len(counted := re.findall(r"(?m)^[^#\n]", text)) > _MOST_LINES:
            cause = f"{{Lite}} reads at most {_MOST_LINES:,} lines, and there are {len(counted):,}"
            self._slip((CONVERTER,), first, cause, "shorten the file")

    def _line(self, number: int, line: str, has_return: bool) -> None:
        start, end = len(line) - len(line.lstrip()), len(line.rstrip())
        whole = Place(number, min(start, end), end)
        if start >= end:
            if line.strip(" "):
                self._slip(
                    (CONVERTER,), whole, "{Lite} stops at a line of odd blanks", "empty the line"
                )
        elif _COMMENT.match(line, start):
            fix = "start the comment with `#` in the first column"
            if not line.startswith("#"):
                self._slip((CONVERTER,), whole, "{Lite} doesn't take this for a comment", fix)
            if "=" in line and not line.lstrip(" \t").startswith("#"):
                self._slip((RUNTIME,), whole, "{Lite} takes this comment for an option", fix)
        else:
            comment = _TRAILING.search(line, start + 1)
            code = line[: comment.start()].rstrip() if comment else line
            if line[start] == "[":
                self._header(number, code, has_return)
            else:
                self._entry(number, code)
            if comment:
                part = "header" if line[start] == "[" else "value"
                cause = f"{{Lite}} takes this comment for part of the {part}"
                fix = "move the comment to a line of its own, with `#` in the first column"
                self._slip(_BOTH, Place(number, comment.start(), end), cause, fix)

    def _header(self, number: int, line: str, has_return: bool) -> None:
        inside, _, _ = line.strip()[1:].partition("]")
        name = inside.strip().strip(_QUOTES)
        start = line.index(name)
        self.blocks.append(Block(name, Place(number, start, start + len(name))))
        whole, fix = Place(number, 0, len(line)), f"write `[{name}]` alone on its line"
        if line.strip(" \t") != f"[{name}]":
            self._slip(_BOTH, whole, "{Lite} doesn't take this for the section's header", fix)
        elif "\t" in line or has_return and line.endswith(" "):
            self._slip(
                (CONVERTER,), whole, "{Lite} doesn't trim the blanks around this header", fix
            )

    def _entry(self, number: int, line: str) -> None:
        whole = Place(number, len(line) - len(line.lstrip()), len(line.rstrip()))
        sign = line.find("=")
        if sign < 0:
            fix = "write `key=value` on one line, or start a comment with `#`"
            self._slip((CONVERTER,), whole, "{Lite} stops at a line with no `=`", fix)
            self._slip((RUNTIME,), whole, "{Lite} passes over a line with no `=`", fix)
            other = _OTHER_SIGN.match(line, whole.start)
            if not other or other[1] not in keys.HOMES:
                return
            sign = other.end() - 1
        key, at_key = self._field(number, line, 0, sign)
        value, at_value = self._field(number, line, sign + 1, len(line))
        if "=" in value:
            self._slip((CONVERTER,), at_value, "{Lite} stops at a second `=`", "remove it")
        elif not value:
            self._slip((CONVERTER,), whole, "{Lite} stops at an empty value", "remove the line")
            self._slip((RUNTIME,), whole, "{Lite} passes the empty value on", "remove the line")
        self.blocks[-1].entries.append(Entry(key, value, at_key, at_value))

    def _field(self, number: int, line: str, start: int, end: int) -> tuple[str, Place]:
        written = line[start:end]
        bare = written.strip()
        start += written.index(bare)
        place = Place(number, start, start + len(bare))
        if written.strip(" \t") != bare:
            fix = "replace it with a plain space"
            self._slip(_BOTH, place, "{Lite} doesn't trim the unusual space beside this", fix)
        elif written.strip(" ") != bare:
            self._slip((CONVERTER,), place, "{Lite} doesn't trim the tab beside this", "use spaces")
        if bare.startswith("{"):  # JSON, for GE's profiler
            return bare, place
        unquoted = bare.replace('"', "").strip(" ")
        meant = unquoted.strip(_QUOTES + " ")
        if unquoted != meant:
            self._slip(_BOTH, place, "{Lite} doesn't remove these quotes", "remove them")
        elif bare != meant and self.blocks[-1].name != "execution_plan":
            self._slip((RUNTIME,), place, "{Lite} doesn't remove quotes", "remove them")
        return meant, place
