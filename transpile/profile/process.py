"""Start the script's process, and sample its memory until it ends."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil  # type: ignore[import-untyped, unused-ignore]

import transpile

_LOOKUP = (
    # It binds no name, since its namespace becomes the script's.
    "__import__('sys').path[:not __import__('sys').flags.safe_path] = [{root!a}];"
    "__import__('importlib').import_module('transpile.profile.launch').main()"
)
_SHORTEST, _LONGEST = 0.01, 1.0
"""Seconds between samples. They grow apart as the run goes on."""


@dataclass(frozen=True)
class Run:
    command: Sequence[str]
    start: float
    end: float
    status: int
    """The exit status, or the negative of the signal that killed it."""
    memory: list[tuple[float, int]]
    """Samples of the time and the resident bytes."""


def run(command: Sequence[str], log: Path, graphs: Path | None, replaces: bool = False) -> Run:
    """Run a script. If it `replaces`, `auto_graph` takes the place of each plain jit."""
    root = str(Path(transpile.__file__).parent.parent)
    start_up = [sys.executable, "-c", _LOOKUP.format(root=root), str(log), str(graphs or "")]
    start_up.append("replace" * replaces)
    start, memory = time.perf_counter(), []
    child = subprocess.Popen([*start_up, *command], env=_environment(graphs), close_fds=False)
    with _signals_left_to(child):
        watched = psutil.Process(child.pid)
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                if resident := watched.memory_info().rss:
                    memory.append((time.perf_counter(), resident))
            time.sleep(min(max((time.perf_counter() - start) / 2000, _SHORTEST), _LONGEST))
    return Run(command, start, time.perf_counter(), child.returncode, memory)


def _environment(graphs: Path | None) -> dict[str, str]:
    environment = dict(os.environ)
    if graphs is not None:
        environment.setdefault("MS_DEV_SAVE_GRAPHS", "1")
        environment["MS_DEV_SAVE_GRAPHS_PATH"] = str(graphs / "mindspore")
        flags = environment.get("XLA_FLAGS", "")
        if "--xla_dump_to" not in flags:
            folder = str(graphs / "xla").replace("\\", "\\\\").replace('"', '\\"')
            environment["XLA_FLAGS"] = f'{flags} --xla_dump_to="{folder}"'.strip()
    return environment


@contextlib.contextmanager
def _signals_left_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Outlive the script, to report on it. A terminal sends Ctrl-C to both of us by itself."""
    handlers = {
        signal.SIGINT: lambda *_: None,
        signal.SIGTERM: lambda number, _: child.send_signal(number),
    }
    allowed = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, one) for number, one in handlers.items() if allowed}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
