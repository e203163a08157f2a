"""Run tasks in fresh processes with a time limit, and pay for a framework's import only once.

A `Launcher` keeps one process that has imported the framework and done nothing else. Neither
framework starts its runtime on import, so a fork of that process is as cold as a new interpreter
that has just finished its imports.
"""

import gc
import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Task = Callable[..., Iterator[Any]]

# For the work before a task's first yield, which is not what the limit is meant to cap.
SETUP_LIMIT_S = 300.0


@dataclass(frozen=True)
class Outcome:
    """The last value other than None that a task yielded, and what stopped the task early."""

    value: Any = None
    capped: bool = False
    error: str = ""


class Launcher:
    """Use as a context manager. Whatever tasks print goes to `log`."""

    def __init__(self, preload: str, log: Path, fork: bool = True) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._server = context.Process(target=_serve, args=(theirs, preload, log, fork))
        self._server.start()
        theirs.close()

    def run(self, task: Task, *args: Any, limit_s: float = SETUP_LIMIT_S) -> Outcome:
        """Run the generator `task(*args)`, and kill it if `limit_s` passes between two yields."""
        self._connection.send((task, args, limit_s))
        return self._connection.recv()

    def value(self, task: Task, *args: Any) -> Any:
        """Return what the task yields, and exit if it fails."""
        outcome = self.run(task, *args)
        if outcome.error or outcome.value is None:
            raise SystemExit(f"{' '.join(map(str, args))}: {outcome.error or 'no answer'}")
        return outcome.value

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()
        self._server.join()


def _serve(connection: Connection, preload: str, log: Path, fork: bool) -> None:
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if fork:
        with suppress(ImportError):  # the first task meets it again, and reports it
            import_module(preload)
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            task, args, limit_s = connection.recv()
            connection.send(_supervise(task, args, limit_s, preload, fork))


def _supervise(
    task: Task, args: tuple[Any, ...], limit_s: float, preload: str, fork: bool
) -> Outcome:
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(sender, preload, task, args))
    child.start()
    sender.close()
    value, wait_s = None, SETUP_LIMIT_S
    try:
        while receiver.poll(wait_s):
            kind, payload = receiver.recv()
            if kind == "end":
                return Outcome(value, error=payload)
            value, wait_s = value if payload is None else payload, limit_s
        return Outcome(value, capped=True)
    except EOFError:
        child.join()
        return Outcome(value, error=f"the process died with exit code {child.exitcode}")
    finally:
        child.kill()
        child.join()
        receiver.close()


def _work(sender: Connection, preload: str, task: Task, args: tuple[Any, ...]) -> None:
    try:
        import_module(preload)
        # A collection that walks the imported objects would copy every page shared with the
        # parent, in the middle of whichever call happened to trigger it.
        gc.freeze()
        for value in task(*args):
            sender.send(("value", value))
    except Exception as error:
        traceback.print_exc()
        headline = str(error).strip().partition("\n")[0][:200]
        sender.send(("end", f"{type(error).__name__}: {headline}"))
    else:
        sender.send(("end", ""))
