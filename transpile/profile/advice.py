"""What we would rewrite in a function under plain jit, and in those that it calls.

It is the rewrite of `transpile FILE`, made from the files' text once the script has ended.
"""

from __future__ import annotations

import functools
import textwrap

from transpile import transpile_source
from transpile.display import view
from transpile.profile import events
from transpile.profile.results import Function, Profile
from transpile.report import Definition, Report, Result
from transpile.runtime.errors import summary


def add(profile: Profile) -> None:
    """Give a report to each function that has none."""

    @functools.cache
    def rewrite(file: str, name: str, framework: str) -> Result:
        try:
            return transpile_source(profile.files[file], framework, filename=file, functions=[name])
        except Exception as error:
            return Result("", [], [f"`{name}` couldn't be analysed ({summary(error)})"])

    for function in profile.functions:
        if function.report is not None:
            continue
        framework = "tensorflow" if function.compiler == "tf.function" else "mindspore"
        sources, sites, notes = [], [], []
        for one in _reached(profile, function) if function.compiler != events.EMITTED else ():
            result = rewrite(one.file, one.name.replace(".<locals>", ""), framework)
            found = [site for site in result.sites if one.first <= site.line <= one.last]
            sites += found
            notes += [note for note in result.notes if "isn't jitted" not in note]  # its caller is
            if any(site.strategy != "kept" for site in found):
                sources.append(_definition(one, result.code))
        own = Definition(function.name, function.file, function.line)
        function.report = Report(
            "\n\n\n".join(sources),
            bool(function.built),
            list(dict.fromkeys(sites)),
            notes=list(dict.fromkeys(notes)),
            definition=None if function.library else own,
        )


def _reached(profile: Profile, function: Function) -> list[view.Excerpt]:
    """Return the functions that a function may call, itself first."""
    places = sorted(function.reaches, key=lambda place: place != (function.file, function.line))
    return [
        one
        for file, line in places
        for one in view.functions(file, profile.files.get(file, ""))
        if one.first == line and not one.name.endswith("<lambda>")
    ]


def _definition(original: view.Excerpt, code: str) -> str:
    """The function's text in the rewritten module."""
    found = [one for one in view.functions(original.file, code) if one.name == original.name]
    lines = code.split("\n")
    return "\n\n\n".join(
        textwrap.dedent("\n".join(lines[one.first - 1 : one.last])) for one in found
    )
