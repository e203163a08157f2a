"""Where `transpile export` gets a live function, and example arguments for it."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.util
import re
import sys
import traceback
import types
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from transpile.runtime.errors import Problem, TranspileError, summary

_DTYPES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_TENSOR = re.compile(r"(\w+)\[\s*(\d+(?:\s*,\s*\d+)*)?\s*\]")
_FORMS = "write x=float32[2,3], x=file.npy, file.npz, or a Python value as in k=5"


def parse(specs: Sequence[str]) -> dict[str, Any]:
    """The value of each `--input`, by name."""
    found: dict[str, Any] = {}
    for spec in specs:
        name, equals, text = spec.partition("=")
        if equals and name.isidentifier():
            values = {name: _value(spec, text, seed=len(found))}
        elif spec.endswith(".npz"):
            values = _arrays(spec)
        else:
            raise TranspileError(f"`--input {spec}` names no argument\n  help: {_FORMS}")
        for repeated in sorted(found.keys() & values.keys()):
            raise TranspileError(f"`--input` gives `{repeated}` twice\n  help: drop one")
        found |= values
    return found


def _value(spec: str, text: str, seed: int) -> Any:
    if text.endswith(".npy"):
        return _arrays(text)[""]
    tensor = _TENSOR.fullmatch(text)
    try:
        if tensor is None or not _DTYPES.fullmatch(tensor[1]):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise TranspileError(f"`--input {spec}` can't be read\n  help: {_FORMS}") from None
    import numpy as np

    random, shape = np.random.default_rng(seed), [*map(int, re.findall(r"\d+", tensor[2] or ""))]
    try:  # 0 and 1 are likely to be valid as indices, labels and masks
        floats = tensor[1].startswith("float")
        values = random.standard_normal(shape) if floats else random.integers(0, 2, shape)
        return np.asarray(values, tensor[1])
    except (MemoryError, ValueError):
        raise TranspileError(f"`--input {spec}` is too large\n  help: check its shape") from None


def _arrays(path: str) -> dict[str, Any]:
    """Return the arrays in an .npz file by name, or the one in an .npy file without a name."""
    import numpy as np

    fix = "save arrays of numbers with `numpy.save`, or by name with `numpy.savez`"
    try:
        with open(path, "rb") as file:
            held = np.load(file, allow_pickle=False)
            found = {"": held} if isinstance(held, np.ndarray) else dict(held)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        why = getattr(error, "strerror", None) or "it holds no plain NumPy arrays"
        raise TranspileError(Problem(path, 0, "", f"can't be read: {why}", fix)) from None
    numbers = all(
        isinstance(one, np.ndarray) and one.dtype.kind in "biuf" for one in found.values()
    )
    if not numbers or ("" in found) != path.endswith(".npy"):
        raise TranspileError(Problem(path, 0, "", "it holds something else than its arrays", fix))
    return found


class Script:
    def __init__(self, file: str, module: types.ModuleType) -> None:
        self.file, self.module = file, module

    def find(self, name: str) -> Any:
        """Return the object that a dotted name leads to. A part that ends in `()` is called."""
        value: Any = self.module
        for part in name.split("."):
            attribute = part.removesuffix("()")
            with _user_code(self.file):
                if not hasattr(value, attribute):
                    from transpile.runtime.errors import suggestion

                    public = [one for one in dir(value) if not one.startswith("_")]
                    fix = suggestion(attribute, public)
                    fix = fix if fix.endswith("?") else "name something that it defines at the top"
                    raise TranspileError(Problem(self.file, 0, "", f"it has no `{name}`", fix))
                value = getattr(value, attribute)
                value = value if part == attribute else value()
        return value


@contextlib.contextmanager
def _user_code(file: str) -> Iterator[None]:
    try:
        yield
    except TranspileError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [one.lineno for one in frames if Path(one.filename) == Path(file).resolve()]
        line = lines[-1] if lines else getattr(error, "lineno", 0)
        fix = 'mend that, or put it under `if __name__ == "__main__":`'
        cause = f"running it raised {summary(error)}"
        raise TranspileError(Problem(file, line or 0, "", cause, fix)) from error


@contextlib.contextmanager
def loaded(file: str) -> Iterator[Script]:
    """Import a file, as part of its package if it has one. Its neighbours can be imported."""
    path = Path(file).resolve()
    if not path.is_file() or path.suffix != ".py":
        raise TranspileError(Problem(file, 0, "", "there is no such Python file", "check the path"))
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    usual = sys.path[:], sys.argv
    sys.path.insert(0, str(root))
    sys.argv = [file]
    try:
        with _user_code(file):
            module = importlib.import_module(".".join(parts)) if parts[1:] else _run(path)
        yield Script(file, module)
    finally:
        sys.path[:], sys.argv = usual


def _run(path: Path) -> types.ModuleType:
    name = path.stem.replace(".", "_")
    while name in sys.modules or name == "__main__":
        name += "_"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
