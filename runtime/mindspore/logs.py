"""Keep a compile that fails from leaving MindSpore's error logs and dump files behind."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator

from transpile.runtime import build_context, modules

_LOGGED = re.compile(rb"^\[(?:ERROR|CRITICAL|WARNING)\] [A-Z_]+\(\d+", re.MULTILINE)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Hold the process's standard error, which MindSpore logs to from C++, until the block ends.

    If the block fails, all from MindSpore's first line on is dropped: the exception has its text.
    """
    sys.stderr.flush()
    usual, dumps, succeeded = (
        open(os.dup(2), "wb", buffering=0),
        "MS_OM_PATH" not in os.environ,
        False,
    )

    def restore() -> None:
        if not usual.closed:
            os.dup2(usual.fileno(), 2)
        if dumps:
            os.environ.pop("MS_OM_PATH", None)

    with usual, tempfile.TemporaryFile() as log:
        try:
            with build_context.undone_by(restore):
                os.dup2(log.fileno(), 2)
                os.environ.setdefault("MS_OM_PATH", modules.folder())
                yield
            succeeded = True
        finally:
            restore()
            log.seek(0)
            text = log.read()
            usual.write(text if succeeded else _LOGGED.split(text, 1)[0])
