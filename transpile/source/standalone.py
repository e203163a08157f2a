"""Make a rewritten module carry the runtime's helpers, in place of importing them."""

from __future__ import annotations

import ast
import hashlib
import re

from transpile.frontend import parsing
from transpile.frontend.project import imports_in
from transpile.frontend.static import LOADER
from transpile.runtime.backends import NAMES
from transpile.runtime.errors import Problem, TranspileError
from transpile.source import bundle
from transpile.source.module import split_lines

_LOADER = f'''\
def {LOADER}(framework, package, sources):
    """Import the generated helpers from real files, where the frameworks look for their source."""
    import atexit, importlib, os, pathlib, shutil, sys, tempfile, types  # noqa

    if package not in sys.modules:
        folder, owner = tempfile.mkdtemp(prefix="transpile-"), os.getpid()
        atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder, ignore_errors=True))
        for name, source in sources.items():
            path = pathlib.Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source, encoding="utf-8")
        for name in (package.partition(".")[0], package):
            sys.modules.setdefault(name, types.ModuleType(name))
        sys.modules[package].__path__ = [folder]
    return importlib.import_module(f"{{package}}.{{framework}}")
'''


def with_runtime(code: str, filename: str, *, replace_imports: bool) -> str:
    """Helpers that the module already carries are brought up to date with what it now uses."""
    module, lines = parsing.parse(code, filename), split_lines(code)
    found = [(node, *pair) for node in module.body if (pair := _binding(node, replace_imports))]
    if replace_imports:
        _refuse_other_imports(module, [node for node, _, _ in found], filename)
    defined = any(getattr(node, "name", "") == LOADER for node in module.body)
    for node, name, framework in reversed(found):
        attributes = (one for one in ast.walk(module) if isinstance(one, ast.Attribute))
        used = {one.attr for one in attributes if getattr(one.value, "id", "") == name}
        text = _assignment(name, framework, used)
        if not defined and node is found[0][0]:
            text = f"\n\n{_LOADER}\n\n{text}"
        ending = re.search(r"\r\n|\r|\n|$", lines[node.lineno - 1])
        lines[node.lineno - 1 : node.end_lineno] = [
            text.replace("\n", ending and ending[0] or "\n")
        ]
    return "".join(lines)


def _binding(node: ast.stmt, imports_too: bool) -> tuple[str, str] | None:
    """The name and the framework, for a statement that binds a framework's helpers."""
    match node:
        case ast.ImportFrom("transpile.runtime", [ast.alias(framework, name)]) if imports_too:
            return (name or framework, framework) if framework in NAMES else None
        case ast.Assign([ast.Name(name)], ast.Call(ast.Name(callee), [ast.Constant(given), *_])):
            return (name, str(given)) if callee == LOADER and given in NAMES else None
    return None


def _refuse_other_imports(module: ast.Module, replaced: list[ast.stmt], filename: str) -> None:
    for node in imports_in(module):
        is_from = isinstance(node, ast.ImportFrom)
        names = [getattr(node, "module", "") or ""] if is_from else [one.name for one in node.names]
        roots = {name.partition(".")[0] for name in names}
        if "transpile" in roots and not getattr(node, "level", 0) and node not in replaced:
            cause = "it can't stand alone, since it imports `transpile` itself"
            fix = "remove the import and `@auto_graph`, or leave out --standalone"
            raise TranspileError(Problem(filename, 0, "", cause, fix))


def _assignment(name: str, framework: str, used: set[str]) -> str:
    sources = bundle.sources(framework, frozenset(used))
    digest = hashlib.sha256(repr(sources).encode()).hexdigest()[:12]
    package = f"{bundle.FAMILY}.helpers_{digest}"  # files that carry the same helpers share them
    lines = [f'{name} = {LOADER}("{framework}", "{package}", {{  # fmt: skip']
    for path, source in sources.items():
        source = source.replace(bundle.RUNTIME, package)
        quotes = next((one for one in ('"""', "'''") if one not in source), "")
        text = f"r{quotes}\n{source}\n{quotes}" if quotes and source.isascii() else ascii(source)
        lines.append(f'"{path}": {text},')
    return "\n".join([*lines, "})  # noqa", ""])
