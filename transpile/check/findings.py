"""Check one module: its sites, the functions that can't be graphs, and its hazards."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from transpile.check import codes, hazards
from transpile.check.relevance import Relevance
from transpile.check.rules import RULES
from transpile.check.suppression import Suppressions
from transpile.frontend.project import Project
from transpile.passes import tree
from transpile.passes.sites import Site
from transpile.passes.tree import Node
from transpile.runtime.errors import Problem
from transpile.source.decisions import Outcome, outcomes
from transpile.source.module import Module

_HEADER_END = re.compile(r":\s*(#.*)?$")


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    column: int
    """Counted in characters, from 1."""
    end_column: int
    """Just past the end of what is marked, on the same line."""
    code: str
    message: str
    fix: str
    excerpt: str = ""
    """The line of source."""
    strategy: str | None = None
    cell: int | None = None
    """In a notebook, counted from 1. `line` is then the line in that cell."""

    @property
    def fixable(self) -> bool:
        """Whether `transpile --in-place` deals with it."""
        return self.strategy not in (None, "kept") and self.cell is None


def of_error(problem: Problem) -> Finding:
    return Finding(problem.file, problem.line or 1, 1, 1, codes.ERROR, problem.cause, problem.fix)


def check(
    text: str,
    filename: str,
    rules: frozenset[str] = codes.DEFAULT,
    framework: str | None = None,
    project: Project | None = None,
    asked: frozenset[str] = frozenset(),
) -> list[Finding]:
    """The findings of the chosen rules, in source order. None of the code is run.

    Those of rules that weren't `asked` for are left out where they are of no use.
    """
    module = Module(text, filename, framework, project)
    found: list[Finding] = []
    if rules - codes.HAZARDS.keys() - codes.LITE.keys() - {codes.ERROR}:
        relevance = Relevance(module)
        for outcome in outcomes(module):
            found += _of_outcome(module, outcome, relevance, asked)
    if rules & codes.HAZARDS.keys():
        hoisted = {(one.line, one.column) for one in found if one.code == "C103" in rules}
        for node, code, message, fix in hazards.find(module):
            one = _at(module, node.lineno, node.col_offset, node, code, message, fix)
            found += [one] * (code != "H402" or (one.line, one.column) not in hoisted)
    found = [one for one in dict.fromkeys(found) if one.code in rules]
    suppressions = Suppressions(text if found else "", filename)
    shown = (one for one in found if not suppressions.hides(one.code, one.line))
    return sorted(shown, key=lambda one: (one.line, one.column, one.code))


def _of_outcome(
    module: Module, outcome: Outcome, relevance: Relevance, asked: frozenset[str]
) -> Iterator[Finding]:
    function, problem = outcome.function.node, outcome.problem
    nodes = {}
    if outcome.sites:
        placed = (one for one in tree.walk(function.body) if hasattr(one, "end_col_offset"))
        nodes = {(one.lineno, one.col_offset): one for one in reversed(list(placed))}
    for site in outcome.sites:
        if not site.code.startswith("F"):  # the function's own finding says it once
            node = nodes.get((site.line, site.column))
            if site.code in asked or relevance.of_site(outcome, site, node):
                yield _of_site(module, site, node, outcome.function.scope.owner is not None)
    if problem is not None and (problem.code in asked or relevance.of_problem(outcome)):
        here = problem.file == module.filename and function.lineno <= problem.line
        here = here and problem.line <= function.end_lineno
        line = problem.line if here else function.lineno
        message = problem.cause + ("" if here else f", at {problem.file}:{problem.line}")
        text = module.lines[line - 1]
        start = len(text) - len(text.lstrip())
        yield _at(module, line, start, None, problem.code, message, problem.fix)


def _of_site(module: Module, site: Site, node: Node, in_class: bool) -> Finding:
    kept = site.strategy == "kept"
    outcome = "kept as written" if kept else f"would become {site.strategy}"
    message, fix = f"{site.kind} {outcome}: {site.reason}", RULES[site.code].fix
    message += ", if its tensors have one shape" * (in_class and site.strategy == "vmap")
    return _at(module, site.line, site.column, node, site.code, message, fix, site.strategy)


def _at(
    module: Module,
    line: int,
    offset: int,
    node: Node,
    code: str,
    message: str,
    fix: str,
    strategy: str | None = None,
) -> Finding:
    """Return a finding at a place.

    `offset` counts UTF-8 bytes, and only a node's first line is marked.
    """
    text = module.lines[line - 1].rstrip("\r\n")
    encoded = text.encode("utf-8", "surrogatepass")
    start = len(encoded[:offset].decode("utf-8", "ignore"))
    if node is not None and node.end_lineno == line:
        end = len(encoded[: node.end_col_offset].decode("utf-8", "ignore"))
    else:
        header = _HEADER_END.search(text, start)
        end = header.start() + 1 if header else len(text.rstrip())
    return Finding(module.filename, line, start + 1, end + 1, code, message, fix, text, strategy)
