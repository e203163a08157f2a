"""Read a source file as Python would, and write one so that nothing can be lost."""

from __future__ import annotations

import ast
import io
import os
import sys
import tokenize
from dataclasses import dataclass
from pathlib import Path

from transpile.frontend import parsing
from transpile.runtime.errors import Problem, TranspileError

STDIN = "-"


@dataclass(frozen=True)
class Document:
    name: str
    raw: bytes
    text: str
    """The file's text, with its own line endings."""
    encoding: str

    def encode(self, code: str) -> bytes:
        """The bytes for a new version of the text, in which those of the old one survive."""
        if code == self.text:
            return self.raw
        contents = code.encode(self.encoding, "backslashreplace")
        read_back = contents.decode(self.encoding)
        # An escape in a string that we print may stand for a character that the encoding lacks.
        faithful = read_back == code or _meaning(read_back) == _meaning(code)
        if not faithful or self.text.encode(self.encoding) != self.raw:
            cause = f"writing it as {self.encoding} would change more than the rewritten code"
            raise TranspileError(Problem(self.name, 0, "", cause, "save it as UTF-8"))
        return contents


def _meaning(code: str) -> str | None:
    try:
        return ast.dump(ast.parse(code))
    except SyntaxError:
        return None


def read_bytes(name: str) -> bytes:
    """The contents of a file, or of standard input for "-"."""
    try:
        if name == STDIN:
            raw = sys.stdin.buffer.read(parsing.LARGEST_FILE + 1)
        else:
            with open(name, "rb") as file:
                raw = file.read(parsing.LARGEST_FILE + 1)
    except OSError as error:
        cause, fix = f"can't read it: {error.strerror}", "check the path and its permissions"
        raise TranspileError(Problem(name, 0, "", cause, fix)) from None
    if len(raw) > parsing.LARGEST_FILE:
        raise parsing.too_large(name)
    return raw


def decode(name: str, raw: bytes) -> Document:
    fix = "save it as UTF-8, or name its encoding in the first line, as in `# coding: gbk`"
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in raw[:2]:
        cause = "can't decode it: it is UTF-16, which Python doesn't read"
        raise TranspileError(Problem(name, 1, "", cause, "save it as UTF-8"))
    try:
        first_lines = io.BytesIO(raw[:4096].replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        lines = (
            line.decode("utf-8", "replace").encode().replace(b"\0", b"") for line in first_lines
        )
        encoding, _ = tokenize.detect_encoding(lambda: next(lines, b""))
        return Document(name, raw, raw.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        cause = f"can't decode it as {error.encoding}"
        raise TranspileError(Problem(name, line, "", cause, fix)) from None
    except (SyntaxError, LookupError, UnicodeError) as error:
        cause = f"can't decode it: {getattr(error, 'msg', error)}"
        raise TranspileError(Problem(name, 1, "", cause, fix)) from None


def write(path: Path, contents: bytes, *, expected: bytes | None = None) -> None:
    """Replace a file all at once. A link stays a link, and the mode and the owner are kept.

    `expected` is what the file must still hold, so that an edit made meanwhile isn't lost.
    """
    import shutil
    import tempfile

    target = path.resolve()
    if expected is not None and read_bytes(str(path)) != expected:
        cause = "it changed while it was being rewritten, and is left as it now is"
        raise TranspileError(Problem(str(path), 0, "", cause, "run the command again"))
    try:
        if not target.is_file():
            target.write_bytes(contents)
            return
        with open(target, "ab"):  # a read-only file stays as it is, though its folder is writable
            status = target.stat()
        handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".transpile-")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(contents)
                file.flush()
                os.fsync(handle)
            if hasattr(os, "geteuid") and os.geteuid() == 0:
                os.chown(draft, status.st_uid, status.st_gid)
            shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        cause = f"can't write it: {error.strerror}"
        fix = "check that its folder exists, and that both can be written to"
        raise TranspileError(Problem(str(path), 0, "", cause, fix)) from None
