"""Turns eager MindSpore and TensorFlow functions into graphs that compile fast."""

import importlib

TYPE_CHECKING = False  # importing `typing` for this would slow every start of the command line
if TYPE_CHECKING:
    from transpile.decorator import auto_graph
    from transpile.runtime.configuration import configure
    from transpile.runtime.diagnostics.recompiles import RecompileWarning
    from transpile.runtime.disk.store import CacheWarning
    from transpile.runtime.errors import FallbackWarning, TranspileError
    from transpile.runtime.private_apis import CompatibilityWarning
    from transpile.source.files import transpile_source

__all__ = [
    "CacheWarning",
    "CompatibilityWarning",
    "FallbackWarning",
    "RecompileWarning",
    "TranspileError",
    "auto_graph",
    "configure",
    "transpile_source",
]

# Each is imported on first use: an emitted file needs no pass, and the command line no planner.
_HOMES = {
    "CacheWarning": "runtime.disk.store",
    "CompatibilityWarning": "runtime.private_apis",
    "FallbackWarning": "runtime.errors",
    "RecompileWarning": "runtime.diagnostics.recompiles",
    "TranspileError": "runtime.errors",
    "auto_graph": "decorator",
    "configure": "runtime.configuration",
    "transpile_source": "source.files",
}


def __getattr__(name: str) -> object:
    if name == "devices":  # `devices.folder()` is where the user's cost tables are
        return importlib.import_module(f"{__name__}.compile.devices")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
