"""`transpile PATH...`: rewrite files. Code goes to stdout and the report to stderr."""

from __future__ import annotations

import argparse
import difflib
import functools
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from transpile.cli import documents, workers
from transpile.cli.discovery import Source
from transpile.cli.documents import Document
from transpile.display import terminal
from transpile.passes import sites
from transpile.runtime.errors import Problem, TranspileError
from transpile.source import files

_MOST_PASSES = 8


@dataclass(frozen=True)
class _Done:
    before: bytes | None
    """The old contents. None where nothing changes, so that a worker needn't send the file back."""
    output: bytes
    """The new contents, or the diff."""
    report: list[str]
    names: set[str]
    modules: set[Path]
    """The project's modules that facts may have come from."""


def _diff(document: Document, contents: bytes) -> bytes:
    """Return a unified diff of the bytes, with lines split as `patch` and git split them."""
    old, new = ([*one.split(b"\n")] for one in (document.raw, contents))
    old, new = (
        [line + b"\n" for line in one[:-1]] + [*filter(None, one[-1:])] for one in (old, new)
    )
    name = os.fsencode(document.name)
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, name, name)
    missing = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + missing for line in lines)


def _rewrite(functions: Sequence[str], standalone: bool, diff: bool, source: Source) -> _Done:
    if source.name.lower().endswith(".ipynb"):
        cause, fix = "a notebook isn't rewritten", "use `transpile check`, and `@auto_graph` in it"
        raise TranspileError(Problem(source.name, 0, "", cause, fix))
    document = documents.decode(source.name, workers.contents(source))
    project = workers.project_at(source.settings.roots)
    rewritten = files.Rewritten(
        document.text, source.name, source.settings.framework, functions, project, standalone
    )
    result = rewritten.result
    report = [str(site) for site in result.sites if site.code not in sites.QUIET] + result.notes
    modules = rewritten.sources_of_facts
    if result.code == document.text:
        return _Done(None, b"", report, rewritten.names, modules)
    contents = document.encode(result.code)
    output = _diff(document, contents) if diff else contents
    return _Done(document.raw, output, report, rewritten.names, modules)


class _Run:
    def __init__(self, options: argparse.Namespace, problems: list[Problem]) -> None:
        self.options, self.problems = options, problems
        self.changed: set[str] = set()
        self.work = functools.partial(_rewrite, options.function, options.standalone, options.diff)

    def rewrite(self, sources: Sequence[Source]) -> list[tuple[Source, _Done]]:
        """Rewrite the files in memory.

        All are analysed before any is written, so each sees the old others.
        """
        results = workers.each(self.work, sources, self.options.jobs)
        self.problems += [one for one in results if isinstance(one, Problem)]
        return [(source, one) for source, one in zip(sources, results) if isinstance(one, _Done)]

    def deliver(self, source: Source, done: _Done) -> None:
        options = self.options
        if done.before is not None:
            self.changed.add(source.name)
        elif options.diff or options.in_place:
            return
        try:
            if options.in_place:
                documents.write(Path(source.name), done.output, expected=done.before)
                return
            contents = workers.contents(source) if done.before is None else done.output
            if options.output is None:
                sys.stdout.buffer.write(contents)
            else:
                documents.write(self._destination(source), contents)
        except TranspileError as error:
            self.changed.discard(source.name)
            self.problems += error.args

    def _destination(self, source: Source) -> Path:
        """Return where a file's output goes: in the folder, at its place below the path that led to
        it.
        """
        output = self.options.output
        if is_one_file(self.options.paths) and not output.is_dir():
            return output
        base = source.given if os.path.isdir(source.given) else os.path.dirname(source.name)
        path = output / os.path.relpath(source.name, base or ".")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause, fix = f"can't write it: {error.strerror}", "give -o a folder"
            raise TranspileError(Problem(str(path), 0, "", cause, fix)) from None
        return path

    def check_destinations(self, sources: Sequence[Source]) -> None:
        taken: dict[Path, str] = {}
        for source in sources:
            if (other := taken.setdefault(self._destination(source), source.name)) != source.name:
                cause = f"it and {other} would both be written to {self._destination(source)}"
                fix = "name the folder that holds both"
                raise TranspileError(Problem(source.name, 0, "", cause, fix))

    def settle(self, results: list[tuple[Source, _Done]]) -> None:
        """Rewrite again the files that import a rewritten one, whose functions are now opaque to
        them.
        """
        written = set(self.changed)
        for _ in range(_MOST_PASSES):
            paths = {Path(os.path.abspath(name)) for name in written}
            importers = [source for source, done in results if done.modules & paths]
            again = [pair for pair in self.rewrite(importers) if pair[1].before is not None]
            if not again:
                break
            for source, done in again:
                terminal.report([] if self.options.quiet else done.report)
                self.deliver(source, done)
            written = {source.name for source, _ in again} & self.changed


def is_one_file(paths: Sequence[str]) -> bool:
    return len(paths) == 1 and not os.path.isdir(paths[0])


def run(options: argparse.Namespace, sources: list[Source], problems: list[Problem]) -> int:
    job, alone = _Run(options, problems), is_one_file(options.paths)
    if not (alone or options.diff or options.in_place or options.output):
        cause = "several files can't be printed as one"
        fix = "name a Python file, or add --diff, --in-place or -o FOLDER"
        raise TranspileError(Problem(options.paths[0], 0, "", cause, fix))
    if options.output and not alone:
        inside = os.path.join(os.path.realpath(options.output), "")
        if inside not in [os.path.join(os.path.realpath(one), "") for one in options.paths]:
            sources = [one for one in sources if not os.path.realpath(one.name).startswith(inside)]
        job.check_destinations(sources)
    results = job.rewrite(sources)
    names = {name for _, done in results for name in done.names}
    for name in options.function if not problems else ():
        if name not in names:
            raise files.no_such_function(options.paths[0], name, names)
    for source, done in results:
        nothing = [f"{source.name}: nothing to rewrite"] * (alone and done.before is None)
        terminal.report([] if options.quiet else done.report or nothing)
        job.deliver(source, done)
    if options.in_place and not options.function:
        job.settle(results)
    terminal.errors(problems)
    if not alone and not options.quiet:
        verb = "would be rewritten" if options.diff else "rewritten"
        failed = {one.file for one in problems}
        rest = sum(one.name not in failed and one.name not in job.changed for one in sources)
        counts = f"{terminal.count(len(job.changed), 'file')} {verb}, {rest} unchanged"
        terminal.report([counts + f", {len(failed)} failed" * bool(failed)])
    return 2 if problems else int(options.diff and bool(job.changed))
