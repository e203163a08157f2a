"""Do one piece of work for each file, on every core, with a progress bar on a terminal."""

from __future__ import annotations

import functools
import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from transpile.cli import documents
from transpile.cli.discovery import Source
from transpile.frontend.project import Project
from transpile.runtime.errors import Problem, TranspileError, summary

T = TypeVar("T")

_LEAST_FOR_A_POOL = 200_000
"""The bytes of source below which the work is done before a pool of workers would have started."""
_BATCH = 100_000


@functools.cache
def project_at(roots: tuple[Path, ...]) -> Project:
    """Return the project under these folders, which the files of one process share."""
    return Project(roots)


def contents(source: Source) -> bytes:
    return documents.read_bytes(source.name) if source.raw is None else source.raw


def _attempt(work: Callable[[Source], T], source: Source) -> T | Problem:
    """Do the work for one file, and return its error as a `Problem`, so that the others go on."""
    try:
        return work(source)
    except TranspileError as error:
        (problem,) = error.args
        return problem if isinstance(problem, Problem) else Problem(source.name, 0, "", problem, "")
    except Exception as error:
        cause = f"transpile itself failed ({summary(error)}), and the file is unchanged"
        return Problem(source.name, 0, "", cause, "exclude the file, and report this as a bug")


def _batch(work: Callable[[Source], T], sources: Sequence[Source]) -> list[T | Problem]:
    """Do the work for several files with the garbage collector off, which would take a third of the
    time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return [_attempt(work, source) for source in sources]
    finally:
        if was_enabled:
            gc.enable()


def _size(source: Source) -> int:
    try:
        return os.path.getsize(source.name)
    except OSError:
        return 0


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def each(
    work: Callable[[Source], T], sources: Sequence[Source], jobs: int | None
) -> list[T | Problem]:
    """The results, in the order of the sources. `work` must be picklable."""
    project_at.cache_clear()
    batches: list[list[Source]] = []
    total = room = 0
    for source in sources:
        if room <= 0:
            batches.append([])
            room = _BATCH
        size = _size(source)
        batches[-1].append(source)
        total, room = total + size, room - size
    count = min(jobs or cores(), len(batches)) if total >= _LEAST_FOR_A_POOL else 1
    results = _in_pool(work, batches, count) if count > 1 else (_batch(work, b) for b in batches)
    if len(batches) < 2 or not sys.stderr.isatty():
        return [one for some in results for one in some]
    from tqdm import tqdm

    found: list[T | Problem] = []
    tqdm.monitor_interval = 0  # no thread may run while the workers are forked
    with tqdm(total=len(sources), unit=" files", leave=False, file=sys.stderr) as bar:
        for some in results:
            found += some
            bar.update(len(some))
    return found


def _in_pool(
    work: Callable[[Source], T], batches: list[list[Source]], count: int
) -> Iterator[list[T | Problem]]:
    import signal
    from concurrent.futures import ProcessPoolExecutor
    from concurrent.futures.process import BrokenProcessPool

    deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    pool = ProcessPoolExecutor(count, **deaf)  # type: ignore[call-overload]
    try:
        futures = [pool.submit(_batch, work, batch) for batch in batches]
        for future, batch in zip(futures, batches):
            try:
                yield future.result()
            except BrokenProcessPool:
                cause, fix = "a worker process died", "run the command again with --jobs 1"
                yield [Problem(source.name, 0, "", cause, fix) for source in batch]
    finally:
        pool.shutdown(cancel_futures=True)
