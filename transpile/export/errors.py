"""Why a function has no file."""

from __future__ import annotations

BUILD = "call it once, and load its weights"


class CannotExport(Exception):
    """The function can't be exported by any strategy. It reaches the user as a `TranspileError`."""

    def __init__(self, cause: str, fix: str, line: int = 0, code: str = "") -> None:
        super().__init__(cause)
        self.cause, self.fix, self.line, self.code = cause, fix, line, code
