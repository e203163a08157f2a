"""Keep a compile that fails from leaving MindSpore's error logs and dump files behind."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator

from transpile.runtime import modules

_LOGGED = re.compile(rb"^\[(?:ERROR|CRITICAL|WARNING)\] [A-Z_]+\(\d+", re.MULTILINE)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Hold the process's standard error, which MindSpore logs to from C++, until the block ends.

    If the block fails, all from MindSpore's first line on is dropped: the exception has its text.
    """
    sys.stderr.flush()
    usual, dumps = os.dup(2), "MS_OM_PATH" not in os.environ
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        os.environ.setdefault("MS_OM_PATH", modules.folder())
        failed = True
        try:
            yield
            failed = False
        finally:
            os.dup2(usual, 2)
            os.close(usual)
            if dumps:
                del os.environ["MS_OM_PATH"]
            log.seek(0)
            text = log.read()
            os.write(2, _LOGGED.split(text, 1)[0] if failed else text)
