"""Write several files as one: all take their places, or what was there stays as it was."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from transpile.export.request import SAVED_MODEL
from transpile.runtime.errors import TranspileError


def check(target: Path, form: str) -> None:
    """Refuse a path at which something stands that no export has written."""
    if not target.exists():
        return
    if form != SAVED_MODEL:
        wrong = "" if target.is_file() else "isn't a file"
    elif not target.is_dir():
        wrong = "isn't a folder, and a SavedModel is one"
    else:
        ours = (target / "saved_model.pb").is_file() or not any(target.iterdir())
        wrong = "" if ours else "holds other files, and no SavedModel"
    if wrong:
        raise TranspileError(f"{target} {wrong}\n  help: choose another path")


class Stage:
    """A hidden folder on the target's file system, so that moving a file out of it is a rename."""

    def __init__(self, target: Path, scratch: Path) -> None:
        self.target, self.aside = target, scratch / "old"
        self.path = scratch / "new" / target.name
        """What takes the target's place. Whatever is written beside it goes beside that."""
        self.clear()

    def clear(self) -> None:
        shutil.rmtree(self.path.parent, ignore_errors=True)
        self.path.parent.mkdir()

    def _moves(self) -> list[tuple[Path, Path]]:
        """Return each file with its destination.

        The graph goes last, so whoever finds it finds the rest.
        """
        if self.path.is_dir() and self.target.is_dir():  # its owner may keep more in there
            source, home, last = self.path, self.target, "saved_model.pb"
        else:
            source, home, last = self.path.parent, self.target.parent, self.target.name
        names = sorted(os.listdir(source), key=lambda name: (name == last, name))
        moves = [(source / name, home / name) for name in names]
        for new, old in moves if home != self.target else ():
            if old.exists() and (new.is_dir() or old.is_dir()) and not _hold_weights(new, old):
                fix = "move it, or choose another path"
                raise TranspileError(f"{old} is in the way\n  help: {fix}")
        return moves

    def commit(self) -> list[Path]:
        """Move everything into place, and list the files."""
        moves, steps = self._moves(), list[tuple[Path, Path]]()
        files = [
            old / one.relative_to(new)
            for new, old in reversed(moves)
            for one in (new, *sorted(new.rglob("*")))
            if one.is_file()
        ]
        self.aside.mkdir()
        for new, old in moves:
            # The last rename replaces the graph in one step, and is never undone.
            if os.path.lexists(old) and (new, old) != moves[-1]:
                steps.append((old, self.aside / old.name))
            steps.append((new, old))
        try:
            for step in steps:
                os.replace(*step)
        finally:
            for source, destination in reversed(steps) if moves[-1][0].exists() else ():
                if not os.path.lexists(source):
                    os.replace(destination, source)
            shutil.rmtree(self.aside, ignore_errors=True)
        return files


def _hold_weights(*folders: Path) -> bool:
    return all(
        folder.is_dir() and all(re.fullmatch(r"data_\d+", name) for name in os.listdir(folder))
        for folder in folders
    )


@contextlib.contextmanager
def stage(target: Path) -> Iterator[Stage]:
    missing = [folder for folder in target.parents if not folder.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        home = target if target.is_dir() else target.parent
        scratch = Path(tempfile.mkdtemp(prefix=".transpile-", dir=home))
        try:
            yield Stage(target, scratch)
        finally:
            shutil.rmtree(scratch / "new", ignore_errors=True)
            with contextlib.suppress(OSError):  # it stays if an old file couldn't be put back
                scratch.rmdir()
    except BaseException as error:
        for folder in missing:
            with contextlib.suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError):
            fix = "choose a folder that can be written, on a disk with room"
            message = f"can't write {target}: {error.strerror or error}\n  help: {fix}"
            raise TranspileError(message) from error
        raise
