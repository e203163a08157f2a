"""Check a Jupyter notebook's code cells as one module."""

from __future__ import annotations

import ast
import dataclasses
import json
import re
import warnings
from typing import Any

from transpile.check import findings
from transpile.check.findings import Finding
from transpile.frontend.project import Project
from transpile.runtime.errors import Problem, TranspileError

_PYTHON_MAGICS = ("%%time", "%%timeit", "%%capture", "%%prun")
_MAGIC = re.compile(r"(\s*)(?:([\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)?[%!].*|\?.*|[\w.]+\?\??\s*)")


def check(
    raw: bytes,
    name: str,
    rules: frozenset[str],
    framework: str | None,
    project: Project,
    asked: frozenset[str] = frozenset(),
) -> list[Finding]:
    lines: list[str] = []
    places: list[tuple[int, int]] = []
    for cell, source in _code_cells(raw, name):
        code = _as_python(source)
        lines += code
        places += [(cell, line) for line in range(1, len(code) + 1)]
    try:
        found = findings.check("\n".join(lines) + "\n", name, rules, framework, project, asked)
    except TranspileError as error:
        (problem,) = error.args
        if problem.line:
            cell, line = places[min(problem.line, len(places)) - 1]
            cause = f"cell {cell}, line {line}: {problem.cause}"
            problem = dataclasses.replace(problem, line=0, cause=cause)
        raise TranspileError(problem) from None
    fix = "put `@auto_graph` on the function"
    return [
        dataclasses.replace(one, cell=cell, line=line, fix=fix if one.fixable else one.fix)
        for one in found
        for cell, line in [places[one.line - 1]]
    ]


def _code_cells(raw: bytes, name: str) -> list[tuple[int, str]]:
    """The source of each, with its number among all the cells. None if they aren't Python."""
    try:
        notebook: Any = json.loads(raw)
        language = notebook.get("metadata", {}).get("language_info", {}).get("name", "python")
        cells = enumerate(notebook["cells"] if language == "python" else (), 1)
        return [(k, "".join(cell["source"])) for k, cell in cells if cell["cell_type"] == "code"]
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        why = getattr(error, "msg", "its cells aren't as version 4 of the format has them")
        cause, fix = f"it isn't a notebook: {why}", "open it in Jupyter, and save it again"
        raise TranspileError(Problem(name, getattr(error, "lineno", 0), "", cause, fix)) from None


def _as_python(source: str) -> list[str]:
    """The cell's lines, with a statement that does nothing in place of each of IPython's."""
    lines = re.split(r"\r\n|\r|\n", source)
    first = source.lstrip().partition("\n")[0].split()[:1]
    if first and first[0].startswith("%%") and first[0] not in _PYTHON_MAGICS:
        return []
    # Only a line that Python rejects is IPython's: `% 2` may go on from the line above.
    while (line := _first_error(lines)) and (magic := _MAGIC.fullmatch(lines[line - 1])):
        stop = line
        while lines[stop - 1].endswith("\\") and stop < len(lines):
            stop += 1
        lines[line - 1 : stop] = [magic[1] + (magic[2] or "") + "...", *[""] * (stop - line)]
    return lines


def _first_error(lines: list[str]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse("\n".join(lines))
    except SyntaxError as error:
        line = min(error.lineno or 0, len(lines))
        above = (k for k in range(line, 0, -1) if _MAGIC.fullmatch(lines[k - 1]))
        return next(above, 0)
    except (ValueError, RecursionError, MemoryError):
        pass  # the check of the whole says what is wrong
    return 0
