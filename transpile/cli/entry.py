"""The `transpile` command: its arguments, and which command they ask for.

Each command is imported when it is run, since importing is most of a short run's time.
"""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transpile.cli.settings import FORMATS, Resolver, words
from transpile.display import terminal
from transpile.runtime.backends import NAMES
from transpile.runtime.errors import Problem, TranspileError

if TYPE_CHECKING:
    from transpile.cli.discovery import Source

_COMMANDS = """\
commands:
  transpile check [PATH...]      list what would be rewritten, and the hazards of graph mode
  transpile rule CODE            explain one rule, with its before and after
  transpile profile SCRIPT ...   run a script, and show what compiled, why and for how long
  transpile export FILE:NAME     write a function's graph as MindIR, a SavedModel or .tflite
  transpile tune                 measure the strategies on this machine, for the planner to use
  transpile cache info|clear     show or empty the cache on disk

Exit status: 0 when done, 1 on findings or when --diff shows changes, 2 on an error."""


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from transpile.check.formats import version

        print(f"transpile {version()}")
        parser.exit()


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} isn't a positive whole number")
    return int(text)


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--framework", choices=NAMES, help="for code whose imports don't say")
    add("-j", "--jobs", type=_positive, metavar="N", help="processes; one a core by default")
    add("-q", "--quiet", action="store_true", help="report only errors on stderr")
    add = parser.add_argument_group("choosing files and settings").add_argument
    add("--exclude", action="append", metavar="PATTERN", help="replace the usual exclusions")
    add("--extend-exclude", action="append", metavar="PATTERN", help="add to them")
    switch = argparse.BooleanOptionalAction
    add("--force-exclude", action=switch, help="apply them to files that are named, too")
    add("--respect-gitignore", action=switch, help="leave out what git ignores; on by default")
    add("--stdin-filename", metavar="NAME", help="the name of the file on standard input")
    add("--config", type=Path, metavar="FILE", help="take the settings from this TOML file")
    add("--isolated", action="store_true", help="ignore every pyproject.toml")


def _rewrite_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="transpile",
        description="Rewrite eager MindSpore or TensorFlow functions as fast graphs.",
        epilog=_COMMANDS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a Python file, a folder, or - for standard input")
    add("--version", action=_Version, nargs=0, help="print the version")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-o", "--output", type=Path, metavar="OUT", help="write to this file, or into this folder")
    add("--in-place", action="store_true", help="replace the files")
    add("--diff", action="store_true", help="print what would change")
    parser.add_argument(
        "--function",
        action="append",
        default=[],
        metavar="NAME",
        help="rewrite only this function or Class.method; may be repeated",
    )
    parser.add_argument(
        "--standalone", action="store_true", help="emit files that need only the framework"
    )
    _add_shared(parser)
    return parser


def _check_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="transpile check",
        description="List what would be rewritten, and what will be slow or wrong under jit.",
        epilog="Exit status: 0 with no findings, 1 with findings, 2 on an error.",
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="code, Lite's files, folders or -; . by default")
    add("--select", action="append", metavar="CODES", help="only these codes or prefixes, or ALL")
    add("--extend-select", action="append", metavar="CODES", help="these as well")
    add("--ignore", action="append", metavar="CODES", help="not these")
    add("--output-format", "--format", choices=FORMATS, help="text by default")
    add("-o", "--output-file", type=Path, metavar="FILE", help="write the findings here")
    add("--statistics", action="store_true", help="count the findings of each rule")
    add("--exit-zero", action="store_true", help="exit with 0 even if there are findings")
    _add_shared(parser)
    return parser


def _rule_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="transpile rule", description="Explain a rule. With no code, list them all."
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("code", nargs="?", metavar="CODE", help="such as L101")
    which.add_argument("--all", action="store_true", help="explain every rule, in Markdown")
    return parser


def _resolver(options: argparse.Namespace) -> Resolver:
    lists = ("select", "extend-select", "ignore", "exclude", "extend-exclude")
    others = ("framework", "output-format", "force-exclude", "respect-gitignore")
    flags = {key: getattr(options, key.replace("-", "_"), None) for key in (*lists, *others)}
    return Resolver(flags | {k: words(flags[k]) for k in lists}, options.config, options.isolated)


def _sources(
    options: argparse.Namespace, resolver: Resolver, suffixes: tuple[str, ...]
) -> tuple[list[Source], list[Problem]]:
    from transpile.cli import discovery, documents

    if options.paths != [documents.STDIN]:
        found = discovery.discover(options.paths, suffixes, resolver)
        return found.sources, found.problems
    name = options.stdin_filename or "<stdin>"
    settings = resolver.at(Path(os.path.abspath(name)).parent)
    return [discovery.Source(name, settings, name, documents.read_bytes(documents.STDIN))], []


def _parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    options = parser.parse_intermixed_args(arguments)
    options.paths = options.paths or ["-"] * bool(options.stdin_filename)
    if options.paths != ["-"] and ("-" in options.paths or options.stdin_filename):
        parser.error("standard input can't be read together with other paths")
    return options


def _rewrite(arguments: Sequence[str]) -> int:
    parser = _rewrite_parser()
    options = _parse(parser, arguments)
    if not options.paths:
        parser.error("name a file, a folder or a command")
    if options.in_place and options.paths == ["-"]:
        parser.error("standard input can't be rewritten in place")
    from transpile.cli import rewrite

    return rewrite.run(options, *_sources(options, _resolver(options), (".py",)))


def _check(arguments: Sequence[str]) -> int:
    options = _parse(_check_parser(), arguments)
    options.paths = options.paths or ["."]
    from transpile.cli import check

    resolver = _resolver(options)
    form = resolver.at(Path.cwd()).output_format
    return check.run(options, *_sources(options, resolver, check.SUFFIXES), form)


def _rule(arguments: Sequence[str]) -> int:
    options = _rule_parser().parse_args(arguments)
    from transpile.check import pages

    if options.code:
        terminal.write(sys.stdout, pages.page(options.code))
    else:
        terminal.write(sys.stdout, pages.manual() if options.all else pages.index())
    return 0


def _profile(arguments: Sequence[str]) -> int:
    return int(importlib.import_module("transpile.profile.command").main(list(arguments)))


def _self_contained(name: str) -> Callable[[Sequence[str]], int]:
    """A command whose module parses its own arguments."""
    return lambda arguments: importlib.import_module(f"transpile.cli.{name}").main(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["profile"]:  # the script's own errors and interrupts are not ours to catch
        return _profile(arguments[1:])
    commands = {name: _self_contained(name) for name in ("export", "tune", "cache")}
    command = (commands | {"check": _check, "rule": _rule}).get(arguments[0] if arguments else "")
    try:
        status = command(arguments[1:]) if command else _rewrite(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except TranspileError as error:
        terminal.report([f"error: {error}"])
    except OSError as error:
        terminal.report([f"error: can't write the output: {error.strerror}"])
    return 2
