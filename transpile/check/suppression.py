"""`# noqa` comments, for a line or for the whole file."""

from __future__ import annotations

import re

from transpile.frontend import comments

_CODES = r"(?::\s*(?P<codes>[A-Z]+[0-9]+(?:[,\s]+[A-Z]+[0-9]+)*)|(?![\w:]))"
_LINE = re.compile(rf"#\s*(?i:noqa){_CODES}")
_OURS = re.compile(rf"#\s*transpile:\s*(?i:noqa){_CODES}")


class Suppressions:
    def __init__(self, text: str, filename: str) -> None:
        self._found: dict[int, list[set[str] | None]] = {}
        """The suppressed codes by line, with 0 for the whole file. None stands for every code."""
        if "noqa" not in text.lower():
            return
        for line, comment in comments.read(text, filename)[0].items():
            for pattern in (_LINE, _OURS):
                for match in pattern.finditer(comment.text):
                    place = 0 if pattern is _OURS and not comment.trailing else line
                    listed = set(re.findall(r"\w+", match["codes"])) if match["codes"] else None
                    self._found.setdefault(place, []).append(listed)

    def hides(self, code: str, line: int) -> bool:
        listed = (*self._found.get(0, ()), *self._found.get(line, ()))
        return any(codes is None or code in codes for codes in listed)
