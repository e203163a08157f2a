"""Who may import whom, as docs/architecture.md has it."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = {
    "passes": "tree costs sites dialects analyse target results job values blocks normalise"
    " branches loops regions survey emit pipeline",
    "runtime": "errors private_apis sizes backends build_context modules settings determinism"
    " configuration precision forms objects diagnostics disk call mindspore tensorflow",
    "transpile": "runtime passes options display report frontend compile export lite decorator"
    " source check profile cli __main__",
}
"""In each folder, a part may import only those that stand before it."""


def files():
    for top in LAYERS:
        for file in (ROOT / top).rglob("*.py"):
            parts = file.relative_to(ROOT).with_suffix("").parts
            name = ".".join(("transpile",) * (top != "transpile") + parts)
            yield name.removesuffix(".__init__"), file


FILES = dict(files())


def imports(file):
    """Each module that a file imports, inside functions and for annotations too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in FILES or not name.startswith("transpile") else node.module


IMPORTS = {name: set(imports(file)) for name, file in FILES.items()}


def test_no_modules_import_each_other():
    ours = {name: used & FILES.keys() for name, used in IMPORTS.items()}
    assert set(graphlib.TopologicalSorter(ours).static_order()) == FILES.keys()


def test_each_part_imports_only_those_below_it():
    wrong = []
    for top, names in LAYERS.items():
        order, prefix = names.split(), "transpile." + f"{top}." * (top != "transpile")

        def rank(name, order=order, prefix=prefix):
            return order.index(name.removeprefix(prefix).partition(".")[0])

        for name, used in IMPORTS.items():
            if name.startswith(prefix):
                inside = [one for one in used if one.startswith(prefix)]
                wrong += [(name, one) for one in inside if rank(one) > rank(name)]
    assert not wrong


def test_the_passes_import_no_runtime_no_framework_and_nothing_that_does_io():
    banned = re.compile(r"(transpile\.runtime|mindspore|tensorflow|keras|numpy|os|pathlib|io)\b")
    passes = {name: used for name, used in IMPORTS.items() if name.startswith("transpile.passes")}
    assert not [(name, one) for name, used in passes.items() for one in used if banned.match(one)]


def test_only_the_dialects_name_a_framework():
    named = re.compile(r"[\"'|](mindspore|tensorflow)\b")
    passes = (file for file in FILES.values() if file.is_relative_to(ROOT / "passes"))
    assert {file.parent.name for file in passes if named.search(file.read_text())} == {"dialects"}


def test_a_frameworks_private_imports_are_in_one_file():
    private = re.compile(r"(mindspore|tensorflow|keras)\.(\w+\.|_)")
    users = {name for name, used in IMPORTS.items() if any(map(private.match, used))}
    assert not users
    finders = {name for name, file in FILES.items() if "Finder(" in file.read_text()}
    finders = {name for name in finders if "transpile.runtime.private_apis" in IMPORTS[name]}
    assert finders == {f"transpile.runtime.{one}._internals" for one in ("mindspore", "tensorflow")}
