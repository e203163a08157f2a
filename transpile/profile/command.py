"""The `transpile profile` command. The report goes to stderr, and stdout is the script's."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

from transpile.profile import advice, events, page, process, results, text, trial
from transpile.runtime.errors import Problem, TranspileError

_WRITABLE = "name a place that can be written to"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="transpile profile",
        usage="%(prog)s [--html FILE] [--save-graphs DIR] [--advise] SCRIPT [ARG ...]",
        description="Run a script as it is, and report each function's compiles and steps.",
        epilog="Options go before SCRIPT. The exit status is the script's, or 2 on an error.",
        allow_abbrev=False,
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write the report as a page")
    parser.add_argument(
        "--save-graphs", type=Path, metavar="DIR", help="keep the frameworks' own graph dumps here"
    )
    parser.add_argument(
        "--advise",
        action="store_true",
        help="run the script a second time, with auto_graph in place of plain jit, and compare",
    )
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT",
        help="a Python file and its arguments",
    )
    return parser


def _refusal(path: object, cause: str, fix: str) -> TranspileError:
    return TranspileError(Problem(str(path), 0, "", cause, fix))


def _check_script(script: str) -> None:
    try:
        open(script, "rb").close()
    except OSError as error:
        fix = (
            "name a Python file" if os.path.isdir(script) else "check the path and its permissions"
        )
        raise _refusal(script, f"can't read it: {error.strerror}", fix) from None


def _check_page(path: Path, script: str) -> None:
    """Raise if the page can't be written. This comes before the run, which may be long."""
    if path.suffix == ".py" or (os.path.exists(path) and path.samefile(script)):
        fix = "give --html a name of its own, as in `--html profile.html train.py`"
        raise _refusal(path, "the page would replace Python source", fix)
    existed = os.path.lexists(path)
    _write(path, "", "a")
    if not existed:
        path.unlink()


def _write(path: Path, contents: str, mode: str = "w") -> None:
    try:
        with open(path, mode, encoding="utf-8", errors="replace") as file:
            file.write(contents)
    except OSError as error:
        raise _refusal(path, f"can't write it: {error.strerror}", _WRITABLE) from None


def _graph_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise _refusal(path, f"can't keep graphs in it: {error.strerror}", _WRITABLE) from None
    return path.resolve()


def _run(command: list[str], graphs: Path | None, replaces: bool = False) -> results.Profile:
    with tempfile.TemporaryDirectory(prefix="transpile-profile-") as scratch:
        log = Path(scratch, "events")
        log.touch()
        return results.gather(process.run(command, log, graphs, replaces), events.read(log))


def _profile(command: list[str], html: Path | None, graphs: Path | None, advise: bool) -> int:
    _check_script(command[0])
    if html is not None:
        _check_page(html, command[0])
    profile = _run(command, graphs and _graph_folder(graphs))
    run = profile.run
    if advise and run.status >= 0:
        profile.advice = trial.advice(profile, _run(command, None, replaces=True))
    advice.add(profile)
    if graphs is not None:
        profile.notes.append(f"graphs are in {graphs}; saving them slows MindSpore's compiles")
    print("\n" + text.render(profile), end="", file=sys.stderr)
    if html is not None:
        _write(html, page.render(profile))
        print(f"\nwrote {html}", file=sys.stderr)
    return run.status if run.status >= 0 else 128 - run.status


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        if options.html is not None and options.html.suffix == ".py":
            parser.error(f"--html needs a name, as in `--html profile.html {options.html}`")
        parser.error("name a script to run")
    try:
        return _profile(command, options.html, options.save_graphs, options.advise)
    except TranspileError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
