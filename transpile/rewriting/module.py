"""One module's source, and what the passes make of each function in it."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import gast

from transpile import comments, static
from transpile.passes import sites, tree
from transpile.passes.analyse.flow import Env, Flow
from transpile.passes.analyse.types import Api, Effect, Type
from transpile.passes.normalise import syntax
from transpile.passes.sites import Plan, Site, StaysEager
from transpile.passes.tree import Node
from transpile.rewriting import limits, parsing, triage
from transpile.rewriting.project import Project, frameworks_in, libraries_of
from transpile.runtime.errors import Problem, TranspileError, summary

if TYPE_CHECKING:
    from transpile.passes.job import Job

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_SUGAR = re.compile(r"\bmatch\b.*:|\.__\w*[^\W_]_?\b")
_WORD = re.compile(r"\w+")
_BINDERS = ("builtins.staticmethod", "builtins.classmethod")
FORWARD = ("construct", "call")


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    """With the names of the classes and functions around it."""
    node: Node
    scope: static.SourceScope


@dataclass
class Outcome:
    """What becomes of one function."""

    function: Definition
    sites: list[Site] = field(default_factory=list)
    problem: Problem | None = None
    """Why it is left alone, or isn't jitted."""
    job: Job | None = None
    """The rewrite, if there is one."""
    calls_out: bool = False
    """Whether this rests on other functions of the user's."""


@dataclass
class Analysis:
    node: Node
    """The function, or a copy of it without syntax that the analysis doesn't know."""
    arguments: Env
    flow: Flow
    annotated: set[str]
    """The frameworks that the annotations name."""


def split_lines(text: str) -> list[str]:
    """Split where Python splits them, and with their endings."""
    return _LINE.findall(text)


def first_line(node: Node) -> int:
    """A decorated definition starts above its `lineno`."""
    return min([node.lineno, *(one.lineno for one in getattr(node, "decorator_list", ()))])


def _is_ours(kind: Type) -> bool:
    return isinstance(kind, Api) and kind.name.partition(".")[0] == "transpile"


class Module:
    def __init__(
        self,
        text: str,
        filename: str,
        framework: str | None = None,
        project: Project | None = None,
    ) -> None:
        """With a project, `filename` is taken for the module's place in it."""
        self.text, self.filename, self.framework, self.project = text, filename, framework, project
        self.path = Path(os.path.abspath(filename)) if project else None
        self._mentions_us = "transpile" in text
        self._tree = parsing.parse(text, filename)
        self._analyses: dict[Definition, Analysis | Problem] = {}
        self.taken: set[str] = set()
        """The names that generated code must not use."""
        self._directives: dict[int, str] = {}
        self._imports: dict[str, str] = {}
        if project and self.path:
            self.frameworks, self._imports_one = project.frameworks(self.path, self._tree)
        else:
            self.frameworks, self._imports_one = frameworks_in(libraries_of(self._tree)), True

    @property
    def sources_of_facts(self) -> set[Path]:
        """The project's other modules that the analysis so far has looked into."""
        return self.facts.modules - {self.path} if "facts" in vars(self) else set()

    @cached_property
    def node(self) -> Node:
        return parsing.adopt(self._tree)

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    @cached_property
    def facts(self) -> static.SourceFacts:
        return static.SourceFacts(self.node, self.path, self.project)

    @cached_property
    def functions(self) -> list[Definition]:
        return [Definition(*one) for one in static.functions(self.node.body, self.facts.module)]

    def source(self, node: Node) -> str:
        return "".join(self.lines[first_line(node) - 1 : node.end_lineno])

    def place(self, line: int) -> tuple[str, int]:
        """The file and line of an effect, which may be in a module that this one imports."""
        if line < tree.LINES_PER_FILE or self.project is None:
            return self.filename, line
        path, line = self.project.place(line)
        relative = not os.path.isabs(self.filename) and path.is_relative_to(Path.cwd())
        return str(path.relative_to(Path.cwd()) if relative else path), line

    def decorators(self, function: Definition) -> list[str]:
        """The dotted name of each, or "?"."""
        called = (getattr(one, "func", one) for one in function.node.decorator_list)
        kinds = (function.scope.evaluate(one) for one in called)
        return [kind.name if isinstance(kind, Api) else "?" for kind in kinds]

    @cached_property
    def _ours(self) -> set[str]:
        """The module's names for this package, and for the helpers that a rewrite has added."""
        found: set[str] = set()
        for _, node in tree.each_statement(self.node.body if self._mentions_us else []):
            if type(node) is gast.FunctionDef:
                marks = (one for one in node.decorator_list if tree.base_name(one) in found)
                found |= {node.name for one in marks if tree.stem(one) in ("python", "constant")}
            elif not tree.blocks(node) and "transpile" in self.source(node):
                kinds = {name: self.facts.module.lookup(name) for name in tree.stores(node)}
                found |= {name for name, kind in kinds.items() if _is_ours(kind)}
        return found

    def uses_transpile(self, function: Definition, *, itself: bool = False) -> bool:
        """Whether it has been rewritten, or is under `auto_graph`, or holds such a function."""
        node = function.node
        if node.name in self._ours or node.name == static.LOADER:
            return True
        if self._ours.isdisjoint(_WORD.findall(self.source(node)) if self._ours else ()):
            inner = (function.scope.evaluate(getattr(d, "func", d)) for d in node.decorator_list)
            return self._mentions_us and any(map(_is_ours, inner))
        own = tree.walk([*node.decorator_list, *node.body], into_functions=False)
        names = {one.id for one in own if type(one) is gast.Name} if itself else tree.reads(node)
        return not self._ours.isdisjoint(names - tree.local_names(node))

    def analyse(self, function: Definition) -> Analysis | Problem:
        """The types and effects of a function as it is written, or why they aren't known."""
        if function not in self._analyses:
            node = function.node
            try:
                why = limits.excess(node)
                found = self._beyond(node, why) if why else self._analysed(node, function.scope)
            except RecursionError:
                found = self._beyond(node, "what it calls nests too deep")
            except Exception as error:  # a fault of ours must not cost the rest of the file
                cause = f"`{node.name}` is left as it is: the analysis failed ({summary(error)})"
                fix = "report this as a bug in transpile"
                found = Problem(self.filename, node.lineno, "F304", cause, fix)
            self._analyses[function] = found
        return self._analyses[function]

    def _analysed(self, node: Node, scope: static.SourceScope) -> Analysis:
        if _SUGAR.search(self.source(node)):
            node, numbers = tree.clone(node), itertools.count()
            syntax.desugar(
                node, scope.class_name, lambda stem: f"{stem}<{next(numbers)}>", outside_class=False
            )
        self.facts.frameworks = set()
        self.facts.usual_framework = self.framework or min(self.frameworks, default="")
        arguments = self.facts.arguments(node, scope)
        annotated = set(self.facts.frameworks)
        return Analysis(node, arguments, Flow(node, arguments, scope, self.facts), annotated)

    def outcomes(self, wanted: Collection[str] = (), *, named: bool = True) -> Iterator[Outcome]:
        """One for each function that has a site. `named` says that the user chose `wanted`."""
        if not (self.frameworks or self.framework or wanted):
            return
        if "transpile:" in self.text:
            self._directives = comments.read(self.text, self.filename)[1]
        done = 0
        for function in self.functions:
            node = function.node
            chosen = function.name in wanted or (named and node.name in wanted)
            if node.lineno <= done:
                continue
            if self.uses_transpile(function):
                done = node.end_lineno if self.uses_transpile(function, itself=True) else done
            elif (chosen or not wanted) and (found := self._decide(function, chosen and named)):
                done = node.end_lineno if found.job else done
                yield found

    def _decide(self, function: Definition, named: bool) -> Outcome | None:
        node = function.node
        special = node.name.startswith("__") and node.name != "__call__" or node.name == "build"
        if special or node.body[0].lineno == node.lineno:
            return None
        if not triage.may_have_site(node) and not (named and self._is_compilable(node)):
            return None
        analysis = self.analyse(function)
        if isinstance(analysis, Problem):
            return Outcome(function, problem=analysis)
        flow = analysis.flow
        certain = flow.frameworks or analysis.annotated or self.framework or named
        looks_it = flow.calls and self._imports_one  # such as `x.sum()`
        if not (certain or looks_it or node.name in FORWARD):
            return None
        found = triage.triage(
            analysis.node, flow, bool(named or self.framework or node.name in FORWARD)
        )
        likely = named or node.name in FORWARD or (looks_it and found.effect is None)
        usual = min(self.frameworks) if likely and len(self.frameworks) == 1 else ""
        if not (certain or usual):
            return None
        if len(found.hopeful) > limits.MOST_SITES:
            why = f"it has more than {limits.MOST_SITES} sites"
            return Outcome(function, problem=self._beyond(node, why))
        if named or (found.hopeful and not found.stuck):
            self.facts.frameworks = set(analysis.annotated)
            self.facts.usual_framework = self.framework or min(flow.frameworks, default=usual)
            outcome = self._rewrite(function, analysis.arguments, found, named)
        else:
            outcome = self._leave(function, found)
        outcome.calls_out = any(
            one.text == "{} is a call" for listed in flow.effects.values() for one in listed
        )
        return outcome

    @staticmethod
    def _is_compilable(node: Node) -> bool:
        barriers = (gast.Yield, gast.YieldFrom, gast.ClassDef)
        return tree.contains(node.body, (gast.Call, gast.If)) and not tree.contains(
            node.body, barriers
        )

    def _beyond(self, node: Node, why: str) -> Problem:
        cause = f"`{node.name}` is left as it is: {why}"
        return Problem(self.filename, node.lineno, "F306", cause, "split it")

    def _problem(self, code: str, line: int, cause: str, fix: str) -> Problem:
        return Problem(*self.place(line), code, cause, fix)

    def _not_jitted(self, function: Definition, effect: Effect) -> Problem:
        cause = f"`{function.node.name}` isn't jitted: {effect.why}"
        fix = "move it out of the function, or use `@auto_graph`, which sees what it is"
        return self._problem("F301", effect.line, cause, fix)

    def _leave(self, function: Definition, found: triage.Triage) -> Outcome:
        kept, problem = found.kept, None
        if found.stuck and found.hopeful:
            reason = f"a branch on a tensor keeps the function eager: {found.stuck.why}"
            kept = dict.fromkeys(found.hopeful, ("F301", reason)) | kept
            problem = self._not_jitted(function, found.stuck)
        listed = [sites.site(key, code, "kept", reason) for key, (code, reason) in kept.items()]
        return Outcome(function, self._placed(listed), problem)

    def _placed(self, listed: Collection[Site]) -> list[Site]:
        """With their file, and with `# transpile: keep` as the reason wherever it stands."""
        asked = {"code": "K001", "reason": "a `# transpile: keep` comment asks for it"}
        return [
            dataclasses.replace(one, file=self.filename, **(asked if kept else {}))  # type: ignore[arg-type]
            for one in listed
            for kept in [one.strategy == "kept" and self._directives.get(one.line) == "keep"]
        ]

    def _rewrite(
        self, function: Definition, arguments: Env, found: triage.Triage, named: bool
    ) -> Outcome:
        from transpile.passes import pipeline  # most files never get this far
        from transpile.passes.job import Target

        node, scope = function.node, function.scope
        # The framework's own jit stays in charge, and what another decorator needs isn't known.
        plain = all(name in _BINDERS for name in self.decorators(function))
        target = Target(self.framework, door="file", boundary=plain)
        plan = Plan(comments=self._directives, kept=dict(found.kept))
        try:
            job = pipeline.transpile(node, arguments, scope, self.facts, target, plan, self._taken)
            self._check_names(job)
        except StaysEager as error:
            cause = f"`{node.name}` is left as it is: {error}"
            problem = self._problem(error.code, error.line, cause, error.fix)
            if named and error.code == "F305":
                raise TranspileError(problem) from None
            real = {key[1:] for key in (*found.hopeful, *plan.kept)}
            listed = [one for one in error.sites if (one.line, one.column) in real]
            said = listed or error.code == "F305"
            return Outcome(function, self._placed(listed), problem if said else None)
        outcome = Outcome(function, self._placed(job.sites.values()))
        if job.framework == "mindspore" and not job.has_boundary:
            if all(site.strategy in ("kept", "cond") for site in outcome.sites):
                # Its graphs take such a branch as it is written, so there is nothing to do.
                outcome.sites = [site for site in outcome.sites if site.strategy == "kept"]
        if named or any(site.strategy != "kept" for site in outcome.sites):
            outcome.job = job
            self.taken.update(statement.name for statement in job.prelude)
            self._imports |= job.imports
            if job.effect is not None:
                outcome.problem = self._not_jitted(function, job.effect)
        return outcome

    @cached_property
    def _shadowed(self) -> set[str]:
        """Names that mean something else in a class's body, or that a star import may bind."""
        if self.facts.module.defines("*"):
            return {node.id for node in tree.walk(self.node) if type(node) is gast.Name}
        classes = {one.scope.owner.value.node for one in self.functions if one.scope.owner}
        return {name for node in classes for name in tree.stores(node.body) if name == "rt"}

    @property
    def _taken(self) -> set[str]:
        return self.taken | self._shadowed

    def _check_names(self, job: Job) -> None:
        """What moves to the top level of the module must find its names there."""
        scope = self.facts.module
        for name in sorted(tree.reads(job.prelude) - job.imports.keys()):
            if job.scope.lookup(name) != scope.lookup(name):
                cause = f"`{name}` is imported inside a function"
                fix = "import it at the top of the module"
                raise StaysEager("F304", job.function.lineno, cause, fix)
        clashes = {n for n, dotted in job.imports.items() if self._imports.get(n, dotted) != dotted}
        for name in clashes:  # one module with functions of both frameworks
            other = job.fresh(f"{job.framework[0]}_{name}")
            for node in tree.walk([*job.prelude, job.function]):
                if type(node) is gast.Name and node.id == name:
                    node.id = other
            job.imports[other] = job.imports.pop(name)
            job.runtime_name = other if job.runtime_name == name else job.runtime_name
