"""Transpile the example files, check them against eager, and show what each version costs.

Usage: python examples/demo.py [mindspore] [tensorflow]
"""

import ast
import importlib
import importlib.util
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import transpile

Function = Callable[..., Any]

FRAMEWORKS = ("mindspore", "tensorflow")
CALLS = 4


def load(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def rewritten_functions(before: str, after: str) -> str:
    """The source of the functions in `after` that `before` does not have."""
    unchanged = {ast.dump(node) for node in ast.parse(before).body}
    lines = after.split("\n")
    functions = []
    for node in ast.parse(after).body:
        if isinstance(node, ast.FunctionDef) and ast.dump(node) not in unchanged:
            start = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            functions.append("\n".join(lines[start - 1 : node.end_lineno]))
    return "\n\n".join(functions)


def trivial(x: Any) -> Any:
    return x * x + x


def warmed_jit(framework: str) -> Function:
    """The framework's own jit, with its one-time costs paid so that no version is charged them."""
    module = importlib.import_module(framework)
    if framework == "mindspore":
        module.jit(trivial)(module.Tensor([1.0])).numpy()
        return module.jit
    for xla in (False, True):
        module.function(trivial, jit_compile=xla)(module.constant([1.0])).numpy()
    return module.function


def timed(function: Function, calls: list[tuple[Any, ...]]) -> tuple[list[float], list[Any]]:
    """Each call's milliseconds, and its result on the host."""
    times, results = [], []
    for args in calls:
        start = perf_counter()
        results.append(function(*args).numpy())
        times.append((perf_counter() - start) * 1000)
    return times, results


def agree(results: list[Any], expected: list[Any]) -> bool:
    return all(
        (got.shape, got.dtype) == (want.shape, want.dtype) and (abs(got - want) < 1e-4).all()
        for got, want in zip(results, expected)
    )


def compare(name: str, versions: dict[str, Function], calls: list[tuple[Any, ...]]) -> bool:
    """Print one function's table. True if every version agrees with eager."""
    # The transpiled version goes first, so that nothing the others leave behind can help it.
    runs = {version: timed(versions[version], calls) for version in reversed(versions)}
    agreed = {version: agree(results, runs["eager"][1]) for version, (_, results) in runs.items()}
    title = f"{name}, {len(calls[0][0])} iterations"
    print(f"{title:<22}{'first call':>13}{'later calls':>14}   agrees with eager")
    for version in versions:
        first, *later = runs[version][0]
        verdict = "" if version == "eager" else "yes" if agreed[version] else "NO"
        print(f"  {version:<20}{first:>10,.0f} ms{statistics.median(later):>11,.1f} ms   {verdict}")
    speed_up = runs["plain jit"][0][0] / runs["transpiled"][0][0]
    print(f"  First call: {speed_up:.1f} times the speed of plain jit.\n", flush=True)
    return all(agreed.values())


def demonstrate(framework: str, folder: Path) -> bool:
    path = Path(__file__).with_name(f"{framework}_model.py")
    source = path.read_text(encoding="utf-8")
    start = perf_counter()
    code = transpile.transpile_source(source).code
    print(f"=== {path.name}, transpiled in {(perf_counter() - start) * 1000:.0f} ms ===\n")
    print(rewritten_functions(source, code), end="\n\n", flush=True)
    output = folder / f"{path.stem}_transpiled.py"
    output.write_text(code, encoding="utf-8")

    jit = warmed_jit(framework)
    original, transpiled = load(path), load(output)
    inputs = [original.make_inputs(seed) for seed in range(CALLS)]
    agreed = True
    for name in inputs[0]:
        eager = getattr(original, name)
        versions = {
            "eager": eager,
            "plain jit": jit(eager),
            "transpiled": getattr(transpiled, name),
        }
        agreed &= compare(name, versions, [arguments[name] for arguments in inputs])
    return agreed


def main(wanted: list[str]) -> int:
    if not set(wanted) <= set(FRAMEWORKS):
        print(__doc__, file=sys.stderr)
        return 2
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        for framework in wanted or FRAMEWORKS:
            if importlib.util.find_spec(framework):
                verdicts.append(demonstrate(framework, Path(folder)))
            else:
                print(f"Skipped {framework}, which is missing: pip install '.[{framework}]'")
    if not verdicts:
        return 2
    print("All results agree with eager." if all(verdicts) else "Some results differ from eager.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
