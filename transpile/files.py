"""Transpile a module's text: rewrite its functions, and leave every other character as it is."""

from __future__ import annotations

import ast
import dataclasses
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass

import gast

from transpile import comments, options, static
from transpile.passes import pipeline, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.types import Api
from transpile.passes.emit import printer
from transpile.passes.emit.emitter import import_line
from transpile.passes.job import Job, Target
from transpile.passes.sites import Plan, Site, StaysEager
from transpile.passes.tree import Node
from transpile.report import Result
from transpile.runtime.errors import Problem, TranspileError

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_SITES = (gast.If, gast.IfExp, gast.BoolOp, gast.Call, *tree.LOOPS, *tree.COMPREHENSIONS)
_BINDERS = ("builtins.staticmethod", "builtins.classmethod")


@dataclass(frozen=True)
class _Edit:
    """New text for the lines from `start` up to `stop`, counted from 0."""

    start: int
    stop: int
    text: str


def transpile_source(
    text: str,
    framework: str | None = None,
    *,
    filename: str = "<source>",
    functions: Collection[str] = (),
) -> Result:
    """Rewrite the functions of a module. This imports no framework and runs none of the code.

    `functions` limits the work to those with these names, plain or qualified.
    """
    options.check("framework", framework)
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    try:
        module = _Module(text.removeprefix(mark), filename, framework)
        module.rewrite(functions)
    except RecursionError:
        problem = Problem(
            filename, 0, "", "the code nests too deep", "split the longest expression"
        )
        raise TranspileError(problem) from None
    found = [site for _, site in sorted(module.sites.items())]
    return Result(mark + module.edited(), found, module.notes)


def _parse(text: str, filename: str) -> Node:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return gast.ast_to_gast(ast.parse(text, filename))
    except (SyntaxError, ValueError) as error:
        cause = f"syntax error: {getattr(error, 'msg', error)}"
        fix = "fix the syntax, or run transpile with the Python that this file is written for"
        raise TranspileError(
            Problem(filename, getattr(error, "lineno", 0) or 0, "", cause, fix)
        ) from None


def _first_line(node: Node) -> int:
    return min([node.lineno, *(one.lineno for one in getattr(node, "decorator_list", ()))])


class _Module:
    def __init__(self, text: str, filename: str, framework: str | None) -> None:
        self.text, self.filename, self.framework = text, filename, framework
        self.node = _parse(text, filename)
        self.lines: list[str] = _LINE.findall(text)
        self.newline = next(iter(re.findall(r"\r\n|\r|\n", text[:100_000])), "\n")
        self.facts = static.SourceFacts(self.node)
        self.sites: dict[tuple[int, int, str], Site] = {}
        self.notes: list[str] = []
        self.edits: list[_Edit] = []
        self.imports: dict[str, str] = {}
        self.names: set[str] = set()
        imports = (n for n in tree.walk(self.node) if isinstance(n, gast.Import | gast.ImportFrom))
        libraries = [kind.name for node in imports for kind in static.imported(node).values()]  # type: ignore[attr-defined]
        self.frameworks = set(filter(None, map(effects.framework_of, libraries)))

    def rewrite(self, wanted: Collection[str]) -> None:
        found = static.functions(self.node.body, self.facts.module)
        for name in wanted:
            if not any(name in (path, node.name) for path, node, _ in found):
                hint = options.suggestion(
                    name, [path for path, _, _ in found] or ["a file with functions"]
                )
                raise TranspileError(Problem(self.filename, 0, "", f"no function `{name}`", hint))
        if not (self.frameworks or self.framework or wanted):
            return
        self.comments, self.directives = comments.read(self.text, self.filename)
        done = 0
        for path, node, scope in found:
            named = path in wanted or node.name in wanted
            if node.lineno > done and (named or not wanted) and self._function(node, scope, named):
                done = node.end_lineno

    def _is_candidate(self, node: Node, scope: static.SourceScope) -> bool:
        special = node.name.startswith("__") and node.name != "__call__" or node.name == "build"
        if special or not tree.contains(node.body, _SITES) or node.body[0].lineno == node.lineno:
            return False
        if tree.contains(node.body, (gast.Yield, gast.YieldFrom, gast.ClassDef)):
            return False
        used = (scope.lookup(name) for name in tree.reads(node))
        return not any(isinstance(kind, Api) and kind.name.startswith("transpile") for kind in used)

    def _function(self, node: Node, scope: static.SourceScope, named: bool) -> bool:
        """Whether the function was rewritten."""
        if not self._is_candidate(node, scope):
            return False
        facts = self.facts
        facts.frameworks = set()
        arguments = facts.arguments(node, scope)
        annotated = set(facts.frameworks)
        flow = Flow(node, arguments, scope, facts)
        facts.frameworks = annotated
        likely = named or flow.calls or self.framework or node.name in ("construct", "call")
        only = min(self.frameworks) if len(self.frameworks) == 1 else ""
        facts.usual_framework = only if likely else ""
        if not (flow.frameworks or annotated or facts.usual_framework or self.framework or named):
            return False
        decorators = [scope.evaluate(getattr(one, "func", one)) for one in node.decorator_list]
        # The framework's own jit stays in charge, and what another decorator needs isn't known.
        plain = all(getattr(kind, "name", "") in _BINDERS for kind in decorators)
        target = Target(self.framework, door="file", boundary=plain)
        try:
            job = pipeline.transpile(
                node, arguments, scope, facts, target, Plan(comments=self.directives), self.names
            )
        except StaysEager as error:
            problem = Problem(
                self.filename,
                error.line,
                error.code,
                f"`{node.name}` is left as it is: {error}",
                error.fix,
            )
            if named and error.code == "F305":
                raise TranspileError(problem) from None
            self._record(error.sites)
            self.notes += [str(problem)] if error.sites or error.code == "F305" else []
            return False
        self._record(job.sites.values())
        if not named and all(site.strategy == "kept" for site in job.sites.values()):
            return False
        if job.effect is not None:
            cause = f"`{node.name}` isn't jitted: {job.effect.why}"
            fix = "move it out of the function, or use `@auto_graph`, which sees what it is"
            self.notes.append(str(Problem(self.filename, job.effect.line, "F301", cause, fix)))
        self._splice(node, job)
        return True

    def _record(self, found: Collection[Site]) -> None:
        for site in found:
            self.sites[site.line, site.column, site.kind] = dataclasses.replace(
                site, file=self.filename
            )

    def _indent(self, node: Node) -> str:
        line = self.lines[node.lineno - 1]
        return line[: len(line) - len(line.lstrip(" \t\f"))]

    def _joined(self, lines: list[str]) -> str:
        return "".join(line + self.newline for line in lines)

    def _splice(self, node: Node, job: Job) -> None:
        outer, indent = self._indent(node), self._indent(node.body[0])
        unit = indent.removeprefix(outer) or "    "
        start = _first_line(node.body[0])
        while self.comments.get(start - 1) and not self.comments[start - 1].trailing:
            start -= 1
        pending = {k: c for k, c in self.comments.items() if start <= k <= node.end_lineno}
        originals = {ast.dump(gast.gast_to_ast(one)) + str(one.lineno): one for one in node.body}
        alone = [
            one
            for one in node.body
            if sum(o.lineno <= one.end_lineno and one.lineno <= o.end_lineno for o in node.body)
            == 1
        ]
        body, starts = "", {one.lineno for one in node.body}
        for statement in job.function.body:
            original = originals.get(ast.dump(gast.gast_to_ast(statement)) + str(statement.lineno))
            if original is None or original not in alone:
                lines = printer.to_text(statement, pending, indent, unit).lines
                defines = isinstance(statement, gast.FunctionDef)
                opens = statement.lineno in starts and not self.lines[statement.lineno - 2].strip()
                starts.discard(statement.lineno)
                if (defines or opens) and body and not body.endswith(self.newline * 2):
                    lines.insert(0, "")
                lines += [""] * defines
                body += self._joined(lines)
                continue
            first = _first_line(original)
            before = [
                pending.pop(k) for k in sorted(pending) if k <= original.end_lineno and k < first
            ]
            for line in range(first, original.end_lineno + 1):
                pending.pop(line, None)
            spaced = (
                body
                and not body.endswith(self.newline * 2)
                and not self.lines[first - 2 - len(before)].strip()
            )
            body += self._joined(
                [""] * bool(spaced) + [indent + comment.text for comment in before]
            )
            body += (
                "".join(self.lines[first - 1 : original.end_lineno]).rstrip("\r\n") + self.newline
            )
        body += self._joined([indent + comment.text for comment in pending.values()])
        if not self.lines[node.end_lineno - 1].endswith(("\n", "\r")):
            body = body.removesuffix(self.newline)
        self.edits.append(_Edit(start - 1, node.end_lineno, body))
        if job.has_boundary:
            self.edits.append(
                _Edit(node.lineno - 1, node.lineno - 1, self._joined([outer + _decorator(job)]))
            )
        self._add_prelude(node, job)

    def _add_prelude(self, node: Node, job: Job) -> None:
        top = next(
            one for one in self.node.body if _first_line(one) <= node.lineno <= one.end_lineno
        )
        line = _first_line(top)
        while self.comments.get(line - 1) and not self.comments[line - 1].trailing and line > 3:
            line -= 1
        for statement in job.prelude:
            text = self._joined([*printer.to_text(statement, {}).lines, "", ""])
            self.edits.insert(0, _Edit(line - 1, line - 1, text))
            self.names.add(statement.name)
        self.imports |= job.imports

    def _import_line(self) -> int:
        """Where new imports go: after the last one that stands before any rewritten function."""
        limit, line = min(edit.start for edit in self.edits), 0
        for position, node in enumerate(self.node.body):
            docstring = position == 0 and isinstance(getattr(node, "value", None), gast.Constant)
            if node.end_lineno <= limit and (
                docstring or isinstance(node, gast.Import | gast.ImportFrom)
            ):
                line = node.end_lineno
        return line or min(limit, _first_line(self.node.body[0]) - 1)

    def edited(self) -> str:
        if not self.edits:
            return self.text
        line = self._import_line()
        imports = [import_line(name, dotted) for name, dotted in sorted(self.imports.items())]
        imports += ["", ""] * (bool(imports) and any(edit.start == line for edit in self.edits))
        pieces, position = [], 0
        for edit in sorted(
            [_Edit(line, line, self._joined(imports)), *self.edits], key=lambda e: (e.start, e.stop)
        ):
            pieces += [*self.lines[position : edit.start], edit.text]
            position = edit.stop
        code = "".join(pieces + self.lines[position:])
        _parse(code, f"the rewritten {self.filename}")
        return code


def _decorator(job: Job) -> str:
    given = {"stack": job.stacked, "writes": job.written}
    parts = [
        f"{key}=[{', '.join(f'{chr(34)}{n}{chr(34)}' for n in names)}]"
        for key, names in given.items()
        if names
    ]
    parts += ["xla=True"] * (job.xla and job.framework == "tensorflow")
    return f"@{job.runtime_name}.jit" + (f"({', '.join(parts)})" if parts else "")
