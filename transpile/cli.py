"""The `transpile` command. Code goes to stdout and the report to stderr."""

from __future__ import annotations

import argparse
import difflib
import io
import os
import shutil
import sys
import tempfile
import tokenize
from collections.abc import Sequence
from pathlib import Path

from transpile.files import transpile_source
from transpile.passes import sites
from transpile.runtime.backends import NAMES
from transpile.runtime.errors import Problem, TranspileError, summary


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="transpile",
        description="Rewrite a file's eager MindSpore or TensorFlow functions as fast graphs.",
        epilog="Exit status: 0 when done, 1 when --diff shows changes, 2 on an error.",
    )
    parser.add_argument("file", type=Path, help="a Python file")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("-o", "--output", type=Path, metavar="OUT", help="write the module here")
    output.add_argument("--in-place", action="store_true", help="replace the file")
    output.add_argument("--diff", action="store_true", help="print what would change")
    parser.add_argument(
        "--function",
        action="append",
        default=[],
        metavar="NAME",
        help="rewrite only this function or Class.method; may be repeated",
    )
    parser.add_argument("--framework", choices=NAMES, help="for code whose imports don't say")
    return parser


def _read(path: Path) -> tuple[str, str]:
    """The text, with its line endings, and the encoding that Python would read it in."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        fix = "name a Python file" if path.is_dir() else "check the path and its permissions"
        raise TranspileError(
            Problem(str(path), 0, "", f"can't read it: {error.strerror}", fix)
        ) from None
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(raw).readline)
        return raw.decode(encoding), encoding
    except (SyntaxError, UnicodeDecodeError) as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        fix = "save it as UTF-8, or name its encoding in the first line, as in `# coding: gbk`"
        raise TranspileError(Problem(str(path), line, "", "can't decode it", fix)) from None


def _write(path: Path, contents: bytes) -> None:
    """Replace a file all at once. A link stays a link, and the mode is kept."""
    target = path.resolve()
    try:
        if not target.is_file():
            target.write_bytes(contents)
            return
        handle, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(contents)
            shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        fix = "check that its folder exists and can be written to"
        raise TranspileError(
            Problem(str(path), 0, "", f"can't write it: {error.strerror}", fix)
        ) from None


def _run(options: argparse.Namespace) -> int:
    text, encoding = _read(options.file)
    name = str(options.file)
    result = transpile_source(text, options.framework, filename=name, functions=options.function)
    shown = [str(site) for site in result.sites if site.code not in sites.QUIET]
    for line in [*shown, *result.notes] or [f"{name}: nothing to rewrite"]:
        print(line, file=sys.stderr)
    if options.diff:
        old, new = (io.StringIO(one, newline="").readlines() for one in (text, result.code))
        lines = difflib.unified_diff(old, new, name, name)
        ended = (
            one if one[-1] in "\r\n" else one + "\n\\ No newline at end of file\n" for one in lines
        )
        sys.stdout.buffer.write("".join(ended).encode(encoding.removesuffix("-sig")))
        return int(result.code != text)
    contents = result.code.encode(encoding)
    if options.output or (options.in_place and result.code != text):
        _write(options.output or options.file, contents)
    elif not options.in_place:
        sys.stdout.buffer.write(contents)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return _run(options)
    except BrokenPipeError:
        return 0
    except TranspileError as error:
        print(f"error: {error}", file=sys.stderr)
    except Exception as error:
        cause = f"transpile itself failed ({summary(error)}), and the file is unchanged"
        fix = "pick functions with --function, and report this as a bug"
        print(f"error: {Problem(str(options.file), 0, '', cause, fix)}", file=sys.stderr)
    return 2
