"""Get between a script and its libraries, without importing any that it doesn't."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` by the decorated function, which gets the original first."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, patched)

    return install


class ImportHook:
    """Has `load(name, execute)` run the body of each named module, when it is first imported."""

    def __init__(self, names: tuple[str, ...], load: Callable[[str, Callable[[], None]], None]):
        self._names, self._load = names, load

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        others = (
            finder.find_spec(name, path, target) for finder in sys.meta_path if finder != self
        )
        spec = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:

            @around(spec.loader, "exec_module")
            def exec_module(original: Callable[..., None], module: Any) -> None:
                if module.__name__ != name:  # a loader that serves many modules
                    return original(module)
                return self._load(name, lambda: original(module))

        return spec
