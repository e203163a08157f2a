"""`transpile check PATH...`: list what would be rewritten, hazards, and faults in Lite's files."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from transpile.check import codes, findings, formats, notebooks
from transpile.check.findings import Finding
from transpile.cli import documents, workers
from transpile.cli.discovery import CONFIGURATIONS, Source
from transpile.display import terminal
from transpile.runtime.errors import Problem

SUFFIXES = (".py", ".ipynb", *CONFIGURATIONS)


def _check(source: Source) -> list[Finding]:
    settings, raw = source.settings, workers.contents(source)
    rules = settings.rules_for(Path(os.path.abspath(source.name)))
    project = workers.project_at(settings.roots)
    if source.name.lower().endswith(".ipynb"):
        return notebooks.check(raw, source.name, rules, settings.framework, project, settings.asked)
    if not source.name.lower().endswith(".py"):
        from transpile.check import configurations

        if source.name.lower().endswith(CONFIGURATIONS) or configurations.opens_as_one(raw):
            return configurations.check(raw, source.name, rules)
    text = documents.decode(source.name, raw).text
    return findings.check(text, source.name, rules, settings.framework, project, settings.asked)


def run(
    options: argparse.Namespace, sources: list[Source], problems: list[Problem], form: str
) -> int:
    found: list[Finding] = []
    for result in workers.each(_check, sources, options.jobs):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            found += result
    if not any(source.settings.asked for source in sources):
        found.sort(key=lambda one: codes.rank(one.code))
    for_people = form in ("text", "concise")
    if not for_people:  # a program that reads only the output must hear of them too
        found += map(findings.of_error, problems)
    colour = terminal.has_colour(sys.stdout) and options.output_file is None
    if options.statistics:
        text = formats.statistics(found, form)
    else:
        text = formats.render(found, form, colour)
    if options.output_file:
        documents.write(options.output_file, text.encode("utf-8", "backslashreplace"))
    else:
        terminal.write(sys.stdout, text)
        sys.stdout.flush()
    terminal.errors(problems)
    if for_people and not options.quiet:
        terminal.report([_summary(found, len(sources), problems)])
    return 2 if problems else int(bool(found) and not options.exit_zero)


def _summary(found: list[Finding], files: int, problems: list[Problem]) -> str:
    if not files and not problems:
        return "warning: no Python file, notebook or Lite configuration was found"
    checked = terminal.count(files - min(files, len(problems)), "file")
    text = f"{terminal.count(len(found), 'finding') if found else 'No findings'} in {checked}."
    if fixable := sum(one.fixable for one in found):
        text += f" {fixable} can be rewritten with `transpile --in-place`."
    return text + f" {len(problems)} could not be checked." * bool(problems)
