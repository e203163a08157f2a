"""Keep MindSpore's helper threads from outliving the compile that started them.

It infers each arm of a loop or branch on a detached thread, which wakes its caller and only then
lets go of the graph's manager. On a busy machine a woken thread takes that one's core. The manager
is then torn down late, while the back end reads the same graph, and the first gradient fails.
Under Linux's batch policy a thread that wakes takes no core from another, and has the same share.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator


def _threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task")))


def _move(threads: Iterable[int], old: int, new: int) -> set[int]:
    """Change the policy of the threads that have the old one, and say which those were."""
    moved = set()
    for thread in threads:
        with contextlib.suppress(OSError):  # it has ended, or a sandbox forbids this
            if os.sched_getscheduler(thread) == old:
                os.sched_setscheduler(thread, new, os.sched_param(0))
                moved.add(thread)
    return moved


@contextlib.contextmanager
def patient() -> Iterator[None]:
    """Put every thread under the batch policy until the block ends.

    MindSpore's own can't be told apart.
    """
    if not hasattr(os, "SCHED_BATCH") or not os.path.isdir("/proc/self/task"):
        yield
        return
    earlier = _threads()
    moved = _move(earlier, os.SCHED_OTHER, os.SCHED_BATCH)
    try:
        yield
    finally:
        inherited = _threads() - earlier if moved else set()
        _move(moved | inherited, os.SCHED_BATCH, os.SCHED_OTHER)
