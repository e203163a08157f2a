"""Cut the runtime down to what some of its names need, as the sources of a package."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from pathlib import Path

from transpile import runtime
from transpile.runtime.backends import NAMES, PACKAGES

RUNTIME = runtime.__name__
FAMILY = "transpile_standalone"
"""The top-level name of every such package, by which each knows the others for libraries."""
_ROOT = Path(runtime.__file__).parent
_EVERYTHING = "*"
_Name = tuple[str, str]
"""A module, by its dotted name below the runtime, and a name in it."""


@functools.cache
def sources(framework: str, names: frozenset[str]) -> dict[str, str]:
    """The text of each module that the framework's helpers of these names need, by its path."""
    modules: dict[str, _Module] = {}
    pending: list[_Name] = [(framework, name) for name in sorted(names)]
    seen: set[_Name] = set()
    while pending:
        path, name = wanted = pending.pop()
        if wanted in seen or path.partition(".")[0] in set(NAMES) - {framework}:
            continue
        seen.add(wanted)
        if path not in modules:
            modules[path] = _Module(path, framework)
            pending += [(path, ""), *[(path.rpartition(".")[0], "")] * ("." in path)]
        pending += modules[path].need(name)
        if wanted == ("backends", "load"):  # which imports by a name that it computes
            pending.append((f"{framework}.backend", _EVERYTHING))
    return {modules[path].file: modules[path].text() for path in sorted(modules)}


def _file(path: str) -> Path | None:
    stem = _ROOT.joinpath(*path.split("."))
    return next(
        (one for one in (stem / "__init__.py", stem.with_suffix(".py")) if one.is_file()), None
    )


def _is_ours(node: ast.AST) -> bool:
    return isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith(f"{RUNTIME}.")


def _origin(node: ast.ImportFrom, alias: ast.alias) -> _Name:
    """What an import from the runtime gives: a name in a module, or with "" the module."""
    path = (node.module or "").removeprefix(RUNTIME).lstrip(".")
    inner = f"{path}.{alias.name}".lstrip(".")
    return (inner, "") if _file(inner) else (path, alias.name)


class _Module:
    def __init__(self, path: str, framework: str) -> None:
        file = _file(path)
        assert file is not None, path
        self.path, self.file = path, file.relative_to(_ROOT).as_posix()
        self.body = _Bare(framework).visit(ast.parse(file.read_text("utf-8"))).body
        self.needed: set[str] = set()
        self.kept: set[ast.stmt] = set()
        imports = (one for node in self.body for one in ast.walk(node) if _is_ours(one))
        self.imported = {
            alias.asname or alias.name: _origin(node, alias)
            for node in imports
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }

    def need(self, name: str) -> Iterator[_Name]:
        """Keep what defines the name, and give what that needs. "" is for the module's own work."""
        self.needed.add(name)
        if name in self.imported:
            yield self.imported[name]
        for node in self.body:
            bound = _bound(node)
            if name == _EVERYTHING:
                yield from ((self.path, one) for one in bound)
            elif node not in self.kept and name in (bound or [""]) + _registers_with(node):
                self.kept.add(node)
                yield from self._uses(node)

    def _uses(self, root: ast.stmt) -> Iterator[_Name]:
        attributes = {
            one.value: one.attr for one in ast.walk(root) if isinstance(one, ast.Attribute)
        }
        for node in ast.walk(root):
            if isinstance(node, ast.Name):
                yield self.path, node.id
                path, name = self.imported.get(node.id, ("", "?"))
                yield from [(path, attributes.get(node, _EVERYTHING))] * (not name)
            elif isinstance(node, ast.ImportFrom) and _is_ours(node) and node is not root:
                yield from (_origin(node, alias) for alias in node.names)
        if _bound(root) == ["__all__"]:  # the first is no function, and the rest are told from it
            yield self.path, ast.literal_eval(root.value)[0]  # type: ignore[attr-defined]

    def text(self) -> str:
        body = [node for node in self.body if node in self.kept]
        for node in body:
            if isinstance(node, ast.Import | ast.ImportFrom) and _bound(node):
                node.names = [one for one in node.names if _binds(one) in self.needed]
            elif isinstance(node, ast.Assign) and _bound(node) == ["__all__"]:
                listed = [one for one in ast.literal_eval(node.value) if one in self.needed]
                node.value = ast.List([ast.Constant(one) for one in listed])
            for one in ast.walk(node):
                if isinstance(one, ast.ImportFrom) and _is_ours(one):
                    one.module = (one.module or "").removeprefix(RUNTIME).lstrip(".")
                    one.level = self.file.count("/") + 1
        return "\n".join(line for line in ast.unparse(ast.Module(body, [])).split("\n") if line)


def _binds(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _bound(node: ast.stmt) -> list[str]:
    """The names that a statement is there to define. One with none is there for what it does."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [] if getattr(node, "module", "") == "__future__" else [*map(_binds, node.names)]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        names = (one for one in ast.walk(node) if isinstance(one, ast.Name))
        return [one.id for one in names if isinstance(one.ctx, ast.Store)]
    return []


def _registers_with(node: ast.stmt) -> list[str]:
    """`table`, for a function under `@table.register(...)`, which nothing need name."""
    calls = (getattr(one, "func", one) for one in getattr(node, "decorator_list", ()))
    return [one.value.id for one in calls if getattr(one, "attr", "") == "register"]


class _Bare(ast.NodeTransformer):
    """Drops docstrings, functions' annotations, and the other framework's name, and renames us."""

    def __init__(self, framework: str) -> None:
        self.framework = framework

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        is_text = isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
        return None if is_text else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        own = {"transpile": FAMILY, "transpile.": f"{FAMILY}."}
        return ast.Constant(own[node.value]) if node.value in own else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.ClassDef) -> ast.AST:
        self.generic_visit(node)
        node.body = node.body or [ast.Pass()]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        return node

    visit_ClassDef = visit_FunctionDef

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if _bound(node) in (["_LOOKUP"], ["_LOWERING"]):  # the disk cache and tracer are left out
            return ast.copy_location(ast.parse(f"{_bound(node)[0]} = None").body[0], node)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        own = {package: name for package, name in PACKAGES.items() if name == self.framework}
        for name, value in {"NAMES": (self.framework,), "PACKAGES": own}.items():
            if _bound(node) == [name] and self.framework in ast.unparse(node):
                node.value = ast.parse(repr(value), mode="eval").body
        return self.generic_visit(node)
