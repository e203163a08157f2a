"""Hand a function to the graph that is being built.

A graph can't be given a function as a value. It can find one in a module, by a name that is
computed while it is built: `getattr(FUNCTIONS, name)`.
"""

from __future__ import annotations

import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

from transpile.runtime import build_context

FUNCTIONS: Any = types.ModuleType(f"{__name__}.functions")
sys.modules[FUNCTIONS.__name__] = FUNCTIONS

_numbers = itertools.count()
_MOST_KEPT = 1024


def put(function: Callable[..., Any]) -> str:
    """Add a function to the table until the build ends.

    Returns the name under which a graph finds it.
    """
    number = next(_numbers)
    setattr(FUNCTIONS, f"function_{number}", function)
    vars(FUNCTIONS).pop(f"function_{number - _MOST_KEPT}", None)
    build_context.afterwards(lambda: vars(FUNCTIONS).pop(f"function_{number}", None))
    return f"function_{number}"
