"""`transpile tune`: measure the strategies on this machine, and save the table for the planner."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import platform
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transpile.display import terminal
from transpile.runtime import backends
from transpile.runtime.errors import Problem, TranspileError

if TYPE_CHECKING:
    from transpile.passes.costs import Cost

_HEADINGS = ("first call, ms", "an iteration, ms", "step, us", "an iteration, us", "a MiB, us")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="transpile tune",
        description="Measure the strategies on this machine, and save the table for the planner.",
        epilog="It measures the device that each framework uses by default. Keep the machine idle.",
    )
    add = parser.add_argument
    add("--framework", choices=backends.NAMES, help="only this one; all installed by default")
    add("--repeats", type=int, default=3, metavar="N", help="trials of each loop; 3 by default")
    add("-o", "--output", type=Path, metavar="DIR", help="save here, and not in your own folder")
    add("-q", "--quiet", action="store_true", help="show no progress and no table")
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    installed = [name for name in backends.NAMES if importlib.util.find_spec(name)]
    frameworks = [options.framework] if options.framework else installed or backends.NAMES[:1]
    from tqdm import tqdm

    from transpile.compile import devices

    folder = options.output or devices.folder()
    with _writing(folder):  # fails now, and not after the measuring
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    for framework in frameworks:
        path = folder / f"{backends.load(framework).device()}.json"
        from transpile.cli import tuning

        total = len(list(tuning.trials(framework, options.repeats)))
        bar = tqdm(total=total, desc=framework, unit="loop", leave=False, disable=options.quiet)
        with bar, _from_cold():
            costs = tuning.measure(framework, options.repeats, bar.update)
        with _writing(path):
            devices.save(path, framework, costs, _machine(framework))
        if not options.quiet:
            terminal.write(sys.stdout, _table(f"{framework} on {path.stem}", costs))
            terminal.report([f"saved in {path}"])
    return 0


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"the cost table can't be saved here ({error.strerror})"
        fix = "set TRANSPILE_COSTS_DIR to a folder that you can write to"
        raise TranspileError(Problem(str(path), 0, "", cause, fix)) from None


@contextlib.contextmanager
def _from_cold() -> Iterator[None]:
    """Turn off the disk cache and TRANSPILE_DISABLE, so that a first call really compiles."""
    names = ("TRANSPILE_CACHE_DIR", "TRANSPILE_DISABLE")
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _machine(framework: str) -> dict[str, Any]:
    version = sys.modules[framework].__version__
    return {"version": version, "machine": platform.machine(), "cores": os.cpu_count()}


def _table(title: str, costs: dict[str, Cost]) -> str:
    rows = [[title, *_HEADINGS]]
    for strategy, cost in costs.items():
        first = cost.first / 1000, cost.first_per_round / 1000
        figures = *first, cost.step, cost.step_per_round, cost.step_per_mib
        rows.append([f"  {strategy}", *(f"{one:g}" for one in figures)])
    return "".join(f"{name:22}{''.join(f'{x:>16}' for x in rest)}\n" for name, *rest in rows)
