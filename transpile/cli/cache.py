"""`transpile cache info|clear`."""

from __future__ import annotations

import argparse
import collections
import sys
from collections.abc import Sequence

from transpile.display import terminal
from transpile.passes.analyse.memory import amount
from transpile.runtime import settings
from transpile.runtime.disk.store import VERSION, File, Store
from transpile.runtime.errors import TranspileError

_KINDS = {
    "graph": "graphs",
    "error": "strategies that failed to build",
    "refusal": "graphs that can't be kept",
    "": "unreadable, or of another version",
}


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="transpile cache", description="Show or empty the cache on disk."
    )
    parser.add_argument("action", choices=("info", "clear"))
    parser.add_argument("--dir", metavar="FOLDER", help="TRANSPILE_CACHE_DIR by default")
    options = parser.parse_args(arguments)
    folder = settings.cache_dir() if options.dir is None else options.dir
    if not folder:
        raise TranspileError(
            "no cache is set\n  help: set TRANSPILE_CACHE_DIR, or name the folder with --dir"
        )
    store = Store(folder, settings.current.cache_size)
    if flaw := store.flaw():
        raise TranspileError(
            f"the cache isn't used, because {flaw}\n"
            "  help: use a folder of your own, and run `chmod go-w` on it"
        )
    try:
        lines = _info(store) if options.action == "info" else [f"removed {_amount(store.clear())}"]
    except OSError as error:
        raise TranspileError(
            f"{error.filename}: {error.strerror}\n  help: check the folder's permissions"
        ) from None
    terminal.write(sys.stdout, "".join(terminal.printable(line) + "\n" for line in lines))
    return 0


def _info(store: Store) -> list[str]:
    files = store.files()
    kinds = collections.Counter(_kind(store, file) for file in files)
    counts = [f"  {text}: {kinds[kind]}" for kind, text in _KINDS.items() if kinds[kind]]
    return [f"folder: {store.root}", f"format: {VERSION}", f"holds: {_amount(files)}", *counts]


def _kind(store: Store, file: File) -> str:
    record = store.read(file.key, touch=False) if file.whole else None
    if record is None:
        return ""
    return next((kind for kind in ("error", "refusal") if kind in record.header), "graph")


def _amount(files: list[File]) -> str:
    return f"{terminal.count(len(files), 'file')}, {amount(sum(one.size for one in files))}"
