"""The script's process: set the probes, and run the script as `python script.py` would."""

from __future__ import annotations

import importlib
import os
import sys
import time
import types
from collections.abc import Callable
from importlib.machinery import SourceFileLoader

from transpile.profile import boundary_probe, events, trial
from transpile.profile.patching import ImportHook
from transpile.profile.recorder import Recorder
from transpile.runtime import backends


def main() -> None:
    """Run the script.

    The arguments are the log, the folder for graphs or "", "replace" or "", the script and its own.
    """
    log, graphs, replaces, *sys.argv = sys.argv[1:]
    _watch(Recorder(log), graphs, bool(replaces))
    script = sys.argv[0]
    sys.orig_argv = [sys.orig_argv[0], *sys.argv]
    sys.path[:1] = [] if sys.flags.safe_path else [os.path.dirname(os.path.realpath(script))]
    try:
        _execute(os.path.join(os.getcwd(), script))
    except BaseException:
        _hide_our_frames()
        raise  # Python prints it, picks the exit status, joins threads and runs exit handlers


def _watch(recorder: Recorder, graphs: str, replaces: bool) -> None:
    loading: list[str] = []

    def load(name: str, execute: Callable[[], None]) -> None:
        start = time.perf_counter()
        loading.append(name)
        try:
            execute()
        finally:
            loading.remove(name)
        if not loading:  # Keras imports TensorFlow, and TensorFlow may import Keras
            recorder.write(events.Imported(name, start, time.perf_counter()))
        if name in backends.NAMES:
            with recorder.aside(f"watch the compiles of this version of {name}"):
                probe = importlib.import_module(f"transpile.profile.{name}_probe")
                probe.install(recorder, graphs)
            if replaces:
                trial.replace_jit(name)

    boundary_probe.install(recorder)
    sys.meta_path.insert(0, ImportHook(tuple(backends.PACKAGES), load))


def _execute(path: str) -> None:
    namespace = vars(sys.modules["__main__"])
    loader = SourceFileLoader("__main__", path)
    namespace.update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), namespace)


def _hide_our_frames() -> None:
    """Have the exception that ends the script printed without the frames of the profiler."""
    hook = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, _: object) -> None:
        if error.__traceback__ is not None:  # the first frame is the `-c` that started us
            error.__traceback__ = error.__traceback__.tb_next
        pending: list[BaseException | None] = [error]
        seen: set[int] = set()
        while pending:
            if (one := pending.pop()) is not None and id(one) not in seen:
                seen.add(id(one))
                one.__traceback__ = _without_ours(one.__traceback__)
                pending += [one.__cause__, one.__context__]
        hook(kind, error, error.__traceback__)

    sys.excepthook = show


def _without_ours(traceback: types.TracebackType | None) -> types.TracebackType | None:
    steps = []
    while traceback is not None:
        if traceback.tb_frame.f_globals.get("__package__") != __package__:
            steps.append(traceback)
        traceback = traceback.tb_next
    for step in reversed(steps):
        step.tb_next, traceback = traceback, step
    return traceback
