"""Find the source of the modules that a file imports from its own project."""

from __future__ import annotations

import ast
import functools
import re
import sys
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from transpile.frontend import parsing
from transpile.passes import tree
from transpile.passes.analyse.effects import framework_of
from transpile.passes.dialects import FRAMEWORKS
from transpile.passes.tree import Node
from transpile.runtime.errors import TranspileError

_LIBRARIES = frozenset({*FRAMEWORKS, "numpy", "transpile", *sys.stdlib_module_names})
_INNER = re.compile(
    r"tensorflow\.(python|core|compiler|tools|dtensor)\.|keras\.src\.|mindspore\..*\b_"
    r"|mindspore\.(common\.api|ops\.(primitive|auto_generate))\."
)
_OPERATORS = re.compile(
    r"tensorflow\.python\.ops\.(array|clip|linalg|math|nn|random|sort|state)_ops\b"
    r"|keras\.src\.(ops|layers|activations|losses|random)$"
)
_INSTALLED = ("site-packages", "dist-packages")
_FARTHEST = 4
_MOST_TREES = 256
_IMPORTS = (ast.Import, ast.ImportFrom)


class Project:
    """The modules under some source folders. It remembers what it has read, so make one a run."""

    def __init__(self, roots: Sequence[Path] = ()) -> None:
        self.roots = tuple(roots)
        self._numbers: dict[Path, int] = {}
        self._imports: dict[Path, list[Path | str]] = {}
        self._package = functools.cache(_package)
        self._module_at = functools.cache(_module_at)
        self.tree = functools.lru_cache(_MOST_TREES)(self._tree)

    def find(self, importer: Path, module: str | None, level: int = 0) -> Path | str:
        """The file or folder behind an import, or else the dotted name of a library."""
        parts = module.split(".") if module else []
        if level:
            package = self._package(importer.parent)[0]
            if package[:1] and package[0] in _LIBRARIES and level <= len(package):
                return ".".join([*package[: len(package) - level + 1], *parts])
            bases = list(importer.parents[level - 1 : level])
        elif parts[0] in _LIBRARIES:
            bases = []
        else:
            package, top = self._package(importer.parent)
            # What is installed beside a package is no part of its project.
            own = top.name not in _INSTALLED or package[:1] == (parts[0],)
            bases = [*[top] * own, *self.roots, importer.parent]
        found = (self._module_at(base.joinpath(*parts)) for base in bases)
        return next(filter(None, found), "." * level + ".".join(parts))

    def submodule(self, package: Path, name: str) -> Path | None:
        if package.suffix == ".py" and package.name != "__init__.py":
            return None
        return self._module_at((package.parent if package.suffix == ".py" else package) / name)

    def _tree(self, path: Path) -> Node | None:
        """A module's tree. Its lines are numbered apart from those of every other file."""
        node = _read(path)
        number = self._numbers.setdefault(path, len(self._numbers) + 1)
        return node and parsing.adopt(node, number * tree.LINES_PER_FILE)

    def place(self, line: int) -> tuple[Path, int]:
        """The file and the real line, for a line of one of these trees."""
        number, line = divmod(line, tree.LINES_PER_FILE)
        return list(self._numbers)[number - 1], line

    def frameworks(self, path: Path, node: ast.Module) -> tuple[set[str], bool]:
        """Return the frameworks that a module or its nearest imports use, and whether it imports
        them itself.
        """
        level, seen = list(self._imported(path, node)), {path}
        for distance in range(_FARTHEST):
            if found := frameworks_in(one for one in level if isinstance(one, str)):
                return found, not distance
            modules = {one for one in level if isinstance(one, Path)} - seen
            seen |= modules
            for one in modules - self._imports.keys():
                self._imports[one] = list(self._imported(one, _read(one)))
            level = [further for one in modules for further in self._imports[one]]
        return set(), False

    def _imported(self, path: Path, module: ast.Module | None) -> Iterator[Path | str]:
        for node in imports_in(module) if module else ():
            if isinstance(node, ast.Import):
                yield from (self.find(path, alias.name) for alias in node.names)
            elif isinstance(found := self.find(path, node.module, node.level), str):
                yield from (f"{found}.{alias.name}" for alias in node.names)
            else:
                yield found
                yield from filter(None, (self.submodule(found, one.name) for one in node.names))


def is_inner(dotted: str) -> bool:
    """Whether a name is in a framework's inner modules, of whose results and effects nothing is
    known.
    """
    return bool(_INNER.match(dotted)) and not _OPERATORS.match(dotted)


def frameworks_in(libraries: Iterable[str]) -> set[str]:
    return set(filter(None, (framework_of(one) for one in libraries if not is_inner(one))))


def libraries_of(module: ast.Module) -> Iterator[str]:
    """The dotted name of everything that a module imports by an absolute path."""
    for node in imports_in(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_in(module: ast.Module) -> Iterator[ast.Import | ast.ImportFrom]:
    """Every import statement, found without a look at any expression."""
    pending: list[ast.AST] = list(module.body)
    while pending:
        node = pending.pop()
        if isinstance(node, _IMPORTS):
            yield node
        elif "body" in node._fields or "cases" in node._fields:
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                pending += getattr(node, field, ())


def _package(folder: Path) -> tuple[tuple[str, ...], Path]:
    """The dotted name of a folder, in parts, and the folder from which it is imported."""
    parts: list[str] = []
    while folder.name and _is_file(folder / "__init__.py"):
        parts.insert(0, folder.name)
        folder = folder.parent
    return tuple(parts), folder


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _module_at(stem: Path) -> Path | None:
    files = (stem / "__init__.py", stem.parent / f"{stem.name}.py")
    found = next(filter(_is_file, files), None)
    return found or (stem if any(stem.glob("*.py")) else None)


def _read(path: Path) -> ast.Module | None:
    """Return a module's tree, or None if it can't be read."""
    try:
        with tokenize.open(path) as file:
            return parsing.parse(file.read(parsing.LARGEST_FILE + 1), str(path))
    except (OSError, SyntaxError, UnicodeError, LookupError, TranspileError):
        return None
