"""One graph for a file. What the call boundary does outside a graph, this one does inside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from transpile.export import reference
from transpile.export.call import Tensors
from transpile.export.errors import CannotExport
from transpile.export.ports import Port, Steps
from transpile.export.reference import Output
from transpile.export.request import Request
from transpile.runtime.backends import GraphSpec
from transpile.runtime.call.compiled import Finisher
from transpile.runtime.objects import signature

Feed = int | tuple[int, ...] | None
"""Where an input of a graph comes from: an input of the file, a stack of them, or a constant."""


@dataclass
class Graph:
    spec: GraphSpec
    feeds: list[Feed]
    ports: list[Port]
    example: Tensors
    finisher: Unpacker


@dataclass
class Built:
    """A graph that the framework has compiled."""

    ports: list[Port]
    ways: list[Steps]
    """Where in the function's result each output is."""
    names: list[str]
    made: Any


class Format(Protocol):
    """The module of one format."""

    GRAPH_PER_BUCKET: bool

    def build(self, graph: Graph, request: Request) -> Built:
        """Compile a graph.

        Like `write`, it raises `BuildError` if another strategy may do better.
        """

    def write(self, built: Sequence[Built], path: Path, request: Request) -> None: ...

    def load(
        self, path: Path, built: Sequence[Built], which: int
    ) -> Callable[[Tensors], list[Output]]: ...


class Unpacker(Finisher):
    """Splits the rows of a result while they are still in the graph. Numbers stay tensors."""

    def outputs(self, result: Any) -> dict[Steps, Any]:
        return reference.returned(self.finish(result))

    def _rows(self, value: Any) -> Any:
        if signature.is_leaf(value) and (value.shape[0] is None or value.shape[0] < 0):
            cause = "it returns a list whose length varies, and a file's outputs can't"
            raise CannotExport(cause, "stack the list into one tensor")
        return super()._rows(value)

    def _numbers(self, value: Any) -> Any:
        if signature.is_leaf(value) and len(value.shape):
            return [self._numbers(row) for row in self._rows(value)]
        return value


def refuse_callbacks(found: Sequence[str]) -> None:
    if found:
        cause = f"its graph calls back into Python, through {', '.join(sorted(set(found)))}"
        raise CannotExport(cause, "write that part with the framework's operators")
