"""Try one model, in a process of its own."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from time import perf_counter
from typing import Any

from bench import frameworks, outputs
from bench.workloads import Function
from transpile import FallbackWarning, auto_graph


class Status(enum.Enum):
    GRAPH = "Compiled, and equal to eager"
    AS_JIT = "Compiled, and equal to plain jit only"
    """Random weights can make a deep model magnify the rounding of fused operators."""
    NO_JIT = "Eager, and plain jit fails"
    EAGER = "Eager, though plain jit compiles"
    WRONG = "Wrong or failed"
    NO_EAGER = "Doesn't run eagerly"


FAULTS = (Status.EAGER, Status.WRONG)


@dataclass
class Trial:
    status: Status
    note: str = ""
    first_s: float | None = None
    jit_s: float | None = None
    shared: list[str] = field(default_factory=list)
    """What the report says of each block that is compiled once."""


def names(module: str) -> Iterator[list[str]]:
    yield import_module(module).names()


def run(module: str, name: str, time_jit: bool) -> Iterator[Trial]:
    """Yields what holds so far, so that a crash is put down to the step that it happened in."""
    library = import_module(module)
    framework = frameworks.load(library.FRAMEWORK)
    framework.seed()
    function, arguments = library.case(name)

    def timed(one: Function) -> tuple[outputs.Outputs, float]:
        start = perf_counter()
        return outputs.to_host(framework, one(*arguments)), perf_counter() - start

    expected, _ = timed(function)
    yield (found := Trial(Status.WRONG))
    if updates := getattr(library, "updates_weights", lambda _: False)(name):
        expected += timed(function)[0]
        framework.seed()
        function, arguments = library.case(name)
    fast: Any = auto_graph(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FallbackWarning)
        actual, found.first_s = timed(fast)
        again, _ = timed(fast)
    said = [str(one.message).splitlines()[0] for one in caught if one.category is FallbackWarning]
    wrong = outputs.difference(actual + again, (expected * 2)[: len(actual) * 2])
    eager = bool(said) or not fast.cache_info().compiles
    found.status = Status.WRONG if wrong else Status.NO_JIT if eager else Status.GRAPH
    found.note = " ".join([wrong or "", *said]).strip()
    sites = fast.explain(*arguments).sites
    found.shared = [site.reason for site in sites if site.strategy == "reuse"]
    yield found
    if time_jit or found.status is not Status.GRAPH:
        found.note += " " * bool(found.note)
        yield found
        if updates:
            framework.seed()
            function, arguments = library.case(name)
        plain, found.jit_s = timed(framework.jit(function))
        if found.status is Status.NO_JIT:
            found.status = Status.EAGER
        elif wrong and not eager and not outputs.difference(actual, plain):
            found.status = Status.AS_JIT
        yield found
