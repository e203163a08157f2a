"""One module's source, its functions, and the analysis of each as it is written."""

from __future__ import annotations

import itertools
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import gast

from transpile.frontend import limits, parsing, static
from transpile.frontend.project import Project, frameworks_in, libraries_of
from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.flow import Env, Flow
from transpile.passes.analyse.types import Api, Type
from transpile.passes.normalise import syntax
from transpile.passes.tree import Node
from transpile.runtime.errors import Problem, summary

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_SUGAR = re.compile(r"\bmatch\b.*:|\.__\w*[^\W_]_?\b")
_WORD = re.compile(r"\w+")
FORWARD = ("construct", "call")


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    """The function's name, with those of the classes and functions around it."""
    node: Node
    scope: static.SourceScope


@dataclass
class Analysis:
    node: Node
    """The function, or a copy of it without syntax that the analysis doesn't know."""
    arguments: Env
    flow: Flow
    annotated: set[str]
    """The frameworks that the annotations name."""


def split_lines(text: str) -> list[str]:
    """Return the lines of a text with their endings, split where Python splits them."""
    return _LINE.findall(text)


def first_line(node: Node) -> int:
    """Return a definition's first line, which is above its `lineno` if it is decorated."""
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
        """Parse a module. With a project, `filename` is taken for its place in that."""
        self.text, self.filename, self.framework, self.project = text, filename, framework, project
        self.path = Path(os.path.abspath(filename)) if project else None
        self._mentions_us = "transpile" in text
        self._tree = parsing.parse(text, filename)
        self._analyses: dict[Definition, Analysis | Problem] = {}
        if project and self.path:
            self.frameworks, self.imports_one = project.frameworks(self.path, self._tree)
        else:
            self.frameworks, self.imports_one = frameworks_in(libraries_of(self._tree)), True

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

    def is_forward(self, function: Definition) -> bool:
        """Whether it is the `construct` or `call` of a layer."""
        owner = function.scope.owner
        if function.node.name not in FORWARD or owner is None:
            return False
        bases = self.facts.libraries_behind(owner.value)
        return any(effects.framework_of(name) or name == "?" for name in bases)

    def decorators(self, function: Definition) -> list[str]:
        """Return the dotted name of each of a function's decorators, or "?"."""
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
                found = (
                    beyond(self.filename, node, why)
                    if why
                    else self._analysed(node, function.scope)
                )
            except RecursionError:
                found = beyond(self.filename, node, "what it calls nests too deep")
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


def beyond(filename: str, node: Node, why: str) -> Problem:
    cause = f"`{node.name}` is left as it is: {why}"
    return Problem(filename, node.lineno, "F306", cause, "split it")
