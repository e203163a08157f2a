"""Turn the frameworks' deterministic operators on and off, without importing a framework."""

from __future__ import annotations

import importlib

from transpile.runtime import backends, build_context, settings
from transpile.runtime.errors import Problem, TranspileError

_asked: dict[str, bool] = {}
"""The frameworks that have been told, and whether it was we who turned each one on."""


def switch(on: bool) -> None:
    """Turn determinism on or off. A framework that the user's own code had turned on stays on."""
    with build_context.LOCK:
        if on:
            for name in backends.imported():
                ensure(name)
        else:
            for name in list(_asked):
                if _asked[name]:
                    _tell(name, False)
                del _asked[name]
        settings.current.deterministic = on


def ensure(name: str) -> None:
    """Turn determinism on in a framework that was imported after `switch`.

    Called before every graph.
    """
    if name not in _asked:
        with build_context.LOCK:
            if name not in _asked:
                _asked[name] = _tell(name, True)


def check_failure(error: BaseException, file: str, line: int) -> None:
    """Raise if a graph failed for want of a seed. No other strategy, nor eager code, would run."""
    if settings.current.deterministic and "require a seed to be set" in str(error):
        cause = "with `deterministic` on, TensorFlow draws no random numbers until it has a seed"
        fix = "call `tf.random.set_seed` or `keras.utils.set_random_seed` first"
        raise TranspileError(Problem(file, line, "", cause, fix)) from error


def _tell(name: str, on: bool) -> bool:
    return bool(importlib.import_module(f"transpile.runtime.{name}.determinism").turn(on))
