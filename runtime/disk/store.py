"""The cache's files. Each is written whole under another name and then renamed, so none is locked.

A reader sees an old entry, a new one or none, and takes whatever fails its checks for none.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import stat
import struct
import tempfile
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from transpile.runtime.diagnostics import callers

VERSION = 1

_MAGIC = b"transpile cache\n"
_PREFIX = struct.Struct("<16sI32sI")
"""The layout of a file's start: the magic, the version, the checksum, and the header's length."""
_NAME = re.compile(r"[0-9a-f]{64}\.(entry|\w+\.part)")
_ABANDONED_S = 3600

_warned: set[str] = set()


class CacheWarning(UserWarning):
    """The cache on disk can't be used. Results are as ever, and later processes compile again."""


class Record(NamedTuple):
    header: dict[str, Any]
    graph: bytes = b""


class File(NamedTuple):
    used: float
    size: int
    path: str

    @property
    def key(self) -> str:
        return os.path.basename(self.path).partition(".")[0]

    @property
    def whole(self) -> bool:
        return self.path.endswith(".entry")


class Store:
    def __init__(self, root: str, limit: int) -> None:
        self.root, self.limit = root, limit
        self.folder = os.path.join(root, "graphs")

    def open(self) -> bool:
        """Make the folder, and say whether it can be used."""
        with self._warning():
            os.makedirs(self.root, 0o700, exist_ok=True)
            if not self.flaw():
                os.makedirs(self.folder, 0o700, exist_ok=True)
            if flaw := self.flaw():
                self._warn(flaw, "use a folder of your own, and run `chmod go-w` on it")
            return not flaw
        return False

    def flaw(self) -> str:
        """Why the folder can't be trusted. Whoever can write a graph chooses what we compute."""
        if os.path.islink(self.folder):
            return f"{self.folder} is a link"
        for path in (self.root, self.folder) if hasattr(os, "geteuid") else ():
            if os.path.isdir(path):
                status = os.stat(path)
                if status.st_uid not in (os.geteuid(), 0):
                    return f"{path} belongs to another user"
                if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                    return f"others can write to {path}"
        return ""

    def read(self, key: str, touch: bool = True) -> Record | None:
        path = self._path(key)
        try:
            if not stat.S_ISREG(os.lstat(path).st_mode):
                return None
            with open(path, "rb") as file:
                magic, version, checksum, length = _PREFIX.unpack(file.read(_PREFIX.size))
                body = file.read() if (magic, version) == (_MAGIC, VERSION) else b""
            if checksum != _checksum(key, body) or length > len(body):
                return None
            record = Record(json.loads(body[:length]), body[length:])
        except (OSError, ValueError, struct.error):
            return None
        if touch:
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(path)
        return record

    def write(self, key: str, record: Record) -> None:
        header = json.dumps(record.header).encode()
        body = header + record.graph
        size = _PREFIX.size + len(body)
        if size > self.limit:
            self._warn(f"a graph of {size} bytes is over its limit", "raise `cache_size`")
            return
        with self._warning():
            handle, part = tempfile.mkstemp(".part", f"{key}.", self.folder)
            try:
                with open(handle, "wb") as file:
                    file.write(_PREFIX.pack(_MAGIC, VERSION, _checksum(key, body), len(header)))
                    file.write(body)
                with contextlib.suppress(FileNotFoundError):  # the cache was cleared meanwhile
                    os.replace(part, self._path(key))
            finally:
                _remove(part)
            self._evict(key)

    def files(self) -> list[File]:
        """Return the cache's files, with the least recently used first."""
        found = []
        for name in os.listdir(self.folder) if os.path.isdir(self.folder) else ():
            path = os.path.join(self.folder, name)
            with contextlib.suppress(FileNotFoundError):
                if _NAME.fullmatch(name) and stat.S_ISREG((status := os.lstat(path)).st_mode):
                    found.append(File(status.st_mtime, status.st_size, path))
        return sorted(found)

    def clear(self) -> list[File]:
        files = self.files()
        for file in files:
            _remove(file.path)
        return files

    def _evict(self, newest: str) -> None:
        files = self.files()
        total = sum(file.size for file in files)
        for file in files:
            surplus = total > self.limit and file.key != newest
            if surplus if file.whole else time.time() - file.used > _ABANDONED_S:
                _remove(file.path)
                total -= file.size

    def _path(self, key: str) -> str:
        return os.path.join(self.folder, f"{key}.entry")

    @contextlib.contextmanager
    def _warning(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fix = "make room, or set `cache_dir` to a folder that you can write to"
            self._warn(error.strerror or str(error), fix)

    def _warn(self, cause: str, fix: str) -> None:
        if self.root not in _warned:
            _warned.add(self.root)
            callers.warn(CacheWarning(f"can't keep graphs in {self.root}: {cause}\n  help: {fix}"))


def _checksum(key: str, body: bytes) -> bytes:
    """Return an entry's checksum. It covers the key, so an entry under another's name fails too."""
    digest = hashlib.sha256(key.encode())
    digest.update(body)
    return digest.digest()


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
