"""Transpile a module's text: replace the rewritten statements, and leave every other character."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING

from transpile import options
from transpile.frontend.project import Project
from transpile.frontend.static import LOADER
from transpile.passes.sites import Site
from transpile.report import Result
from transpile.runtime.errors import Problem, TranspileError, suggestion
from transpile.source import decisions
from transpile.source.decisions import Outcome
from transpile.source.module import Module

if TYPE_CHECKING:
    from transpile.source.splice import Edit

_MOST_PASSES = 16


def transpile_source(
    text: str,
    framework: str | None = None,
    *,
    filename: str = "<source>",
    functions: Collection[str] = (),
    standalone: bool = False,
) -> Result:
    """Rewrite the functions of a module. This imports no framework and runs none of the code.

    Args:
        text: The module's source.
        framework: "mindspore" or "tensorflow", for code whose imports don't say.
        filename: The name that sites and errors give the module.
        functions: Rewrite only the functions with these names, plain or as "Class.method".
        standalone: Have the code carry the helpers that it uses, and not import this package.

    Returns:
        The new `code`, the `sites` with what became of each, and `notes` on what was left alone.

    Raises:
        TranspileError: The text isn't Python, is beyond a limit, or has no such function.

    Example:
        result = transpile_source(Path("model.py").read_text(), functions=["encode"])
        print(result.code, *result.sites, sep="\\n")
    """
    options.check("framework", framework)
    rewritten = Rewritten(text, filename, framework, functions, standalone=standalone)
    for name in sorted(set(functions) - rewritten.names):
        raise no_such_function(filename, name, rewritten.names)
    return rewritten.result


def no_such_function(filename: str, name: str, names: Collection[str]) -> TranspileError:
    hint = suggestion(name, sorted(names) or ["a file with functions"])
    return TranspileError(Problem(filename, 0, "", f"no function `{name}`", hint))


class Rewritten:
    """A module, rewritten until a further run would change nothing."""

    def __init__(
        self,
        text: str,
        filename: str,
        framework: str | None = None,
        functions: Collection[str] = (),
        project: Project | None = None,
        standalone: bool = False,
    ) -> None:
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        self._sites: dict[tuple[int, int, str], Site] = {}
        self._problems: dict[str, Problem] = {}
        self._history: list[list[Edit]] = []
        try:
            module = Module(text.removeprefix(mark), filename, framework, project)
            listed = module.functions if functions else []
            self.names = {name for one in listed for name in (one.name, one.node.name)}
            """The names of the module's functions, where some were asked for."""
            code = self._settle(module, functions, decorates=not standalone).text
            self.sources_of_facts = module.sources_of_facts
        except RecursionError:
            cause, fix = "the code nests too deep", "split the longest expression"
            raise TranspileError(Problem(filename, 0, "", cause, fix)) from None
        if (standalone and "transpile" in code) or (self._history and LOADER in code):
            from transpile.source.standalone import with_runtime

            code = with_runtime(code, filename, replace_imports=standalone)
        sites = [site for _, site in sorted(self._sites.items())]
        self.result = Result(mark + code, sites, [str(one) for one in self._problems.values()])

    def _settle(self, module: Module, functions: Collection[str], decorates: bool) -> Module:
        """Rewrite until nothing changes.

        A rewritten callee is opaque, which may change its callers.
        """
        outcomes = list(decisions.outcomes(module, functions, decorates=decorates))
        for outcome in outcomes:
            self._record(outcome, module)
        while changing := [one for one in outcomes if one.transpiled or one.decorated]:
            from transpile.source import assemble

            edits, new = assemble.rewritten(module, changing)
            if new.text == module.text:
                break
            if len(self._history) == _MOST_PASSES:
                cause, fix = "its rewrites don't settle", "report this as a bug in transpile"
                raise TranspileError(Problem(module.filename, 0, "", cause, fix))
            self._history.append(edits)
            unsure = {one.function.name for one in outcomes if one.transpiled or one.calls_out}
            module = new
            again = decisions.outcomes(new, unsure, named=False, decorates=decorates)
            outcomes = list(again) if unsure and not functions else []
            for outcome in outcomes:
                if outcome.transpiled or outcome.decorated:
                    self._record(outcome, module)
        return module

    def _record(self, outcome: Outcome, module: Module) -> None:
        for site in outcome.sites:
            site = dataclasses.replace(site, line=self._original_line(site.line))
            self._sites[site.line, site.column, site.kind] = site
        if problem := outcome.problem:
            if problem.file == module.filename:
                problem = dataclasses.replace(problem, line=self._original_line(problem.line))
            self._problems[f"{outcome.function.name}:{problem.line}"] = problem

    def _original_line(self, line: int) -> int:
        for edits in reversed(self._history):
            shift = 0
            for edit in edits:
                if line - shift <= edit.start:
                    break
                if line - shift <= edit.start + len(edit.lines):
                    shift = line - edit.start - 1
                    break
                shift += len(edit.lines) - (edit.stop - edit.start)
            line -= shift
        return line
