"""Ask git which files it ignores."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path


def under(folder: Path) -> set[Path]:
    """Return the ignored files and folders in a folder. Without git, there are none.

    A folder that git ignores as a whole is judged by its own rules, since the user has named it.
    """
    top = next((one for one in (folder, *folder.parents) if os.path.exists(one / ".git")), folder)
    found = _listed(top, folder) if shutil.which("git") else set()
    is_ignored = top != folder and not found.isdisjoint((folder, *folder.parents))
    return _listed(folder, folder) if is_ignored else found


def _listed(top: Path, folder: Path) -> set[Path]:
    # An empty repository stands in for the project's, whose settings could have git run programs.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    with tempfile.TemporaryDirectory() as empty:
        command = ["git", f"--git-dir={empty}"]
        subprocess.run([*command, "init", "--quiet", "--bare", "--template="], env=environment)
        command += [f"--work-tree={top}", "--literal-pathspecs", "ls-files", "-z", "--others"]
        command += ["--ignored", "--directory", "--exclude-standard"]
        private = top / ".git" / "info" / "exclude"
        command += [f"--exclude-from={private}"] * os.path.isfile(private)
        inside = folder.relative_to(top).parts[:1]
        listing = subprocess.run(
            [*command, "--", *inside], cwd=top, env=environment, capture_output=True
        )
    return {top / os.fsdecode(name) for name in listing.stdout.split(b"\0") if name}
