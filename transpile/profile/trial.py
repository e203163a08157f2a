"""Run the script again with `auto_graph` in place of each plain jit, and compare the two runs."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from transpile.profile import events, wording
from transpile.profile.results import Function, Profile
from transpile.profile.wording import duration
from transpile.runtime.objects.functions import is_library, unwrap

_JITS = {"mindspore": "jit", "tensorflow": "function"}
_NOTICEABLE = 1.2
"""A smaller ratio between two runs may be noise."""


def replace_jit(framework: str) -> None:
    """Have the framework's decorator put `auto_graph` on the user's functions from now on."""
    from transpile.decorator import auto_graph

    module = sys.modules[framework]
    usual = getattr(module, _JITS[framework])

    def replaced(jit: Callable[..., Any], function: Any) -> Any:
        inner = getattr(function, "__func__", function)
        generated = str(getattr(inner, "__module__", "")).startswith("transpiled_")
        own = isinstance(inner, types.FunctionType) and not (is_library(inner) or generated)
        return auto_graph(jit(function)) if own and unwrap(inner) is inner else jit(function)

    @functools.wraps(usual)
    def decorator(*args: Any, **options: Any) -> Any:
        if args and callable(args[0]):
            return replaced(lambda function: usual(function, *args[1:], **options), args[0])
        if any(map(callable, options.values())):
            return usual(*args, **options)
        return functools.partial(replaced, usual(*args, **options))

    setattr(module, _JITS[framework], decorator)


def advice(plain: Profile, ours: Profile) -> list[str]:
    """Return a line for each function under plain jit, with the largest saving first."""
    if ours.run.status != plain.run.status:
        return [f"with `auto_graph` the script ended otherwise, with {wording.ending(ours)}"]
    found = sorted(_compared(plain, ours), reverse=True)
    return [line for _, line in found] or ["no function of the script's is under plain jit"]


def _compared(plain: Profile, ours: Profile) -> Iterator[tuple[float, str]]:
    for function in plain.functions:
        parts = [one for one in ours.functions if _is_part(one, function)]
        if function.compiler not in ("ms.jit", "tf.function") or function.library or not parts:
            continue
        before, after = _seconds([function]), _seconds(parts)
        verdict = f"no clear change, {duration(before)} against {duration(after)}"
        if before > after * _NOTICEABLE:
            verdict = f"use `auto_graph`: {duration(before)} became {duration(after)}"
            verdict += f", {before / after:.1f} times faster"
        elif after > before * _NOTICEABLE:
            verdict = f"keep `{function.compiler}`: {duration(before)} became {duration(after)}"
        compiling = sum(one.compile_time for one in parts)
        detail = f"compiling {duration(function.compile_time)} to {duration(compiling)}"
        if function.spread and len(parts) == 1 and parts[0].spread:
            steps = (duration(one.median) for one in (function.spread, parts[0].spread))
            detail += f", a step {' to '.join(steps)}"
        yield before - after, f"{function.name} ({wording.place(function)}): {verdict} ({detail})"


def _is_part(one: Function, function: Function) -> bool:
    """Whether it is the same function under `auto_graph`, or one of its regions."""
    if one.compiler != events.DECORATOR or one.file != function.file:
        return False
    region = one.name.startswith(f"{function.name.rpartition('.')[2]} (line")
    return region or (one.name, one.line) == (function.name, function.line)


def _seconds(parts: list[Function]) -> float:
    """Return the time of all compiles and calls. That of a divided call includes its regions'."""
    divided = [one for one in parts if one.durations(events.DIVIDED)]
    compiles = sum(compile.seconds for one in parts for compile in one.compiles)
    return compiles + sum(call.seconds for one in divided or parts for call in one.calls)
