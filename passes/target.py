"""What the passes are told about the place where their output will run."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from transpile.passes.costs import Table


@dataclass(frozen=True)
class Target:
    """What the generated code is for."""

    framework: str | None
    front_end: str
    """"call" for the decorator, "nested" for the decorator inside someone else's graph, and "file"
    for an emitted file.

    Only the first two can fall back to another strategy.
    """
    boundary: bool = True
    """False for a function in a file that has a decorator, such as the framework's own jit."""
    replays: bool = False
    """Whether a call can run again eagerly, should the graph's checks fail."""
    steps: bool = False
    """Whether Python can run a loop whose state grows, around a graph of one iteration."""
    loose: frozenset[Hashable] = frozenset()
    """The arguments and slots whose numbers keep changing, and are to be tensors throughout."""
    prologue: bool = True
    """Whether Python may compute, from the sizes of dynamic axes, inputs for each call."""
    tables: bool = True
    """If False, the index of a loop over a dynamic axis is a tensor, and never Python's."""
    declared_axes: bool = False
    """Whether the user has asked for the dynamic axes, and so has written the code for them."""
    gradient: bool = True
    """Whether a gradient may be taken of the result."""
    taped: bool = False
    """Whether an eager tape is known to be recording the call."""
    device: str = "cpu"
    deterministic: bool = False
    """Whether a sum or product of floats must keep the order of the source."""
    casts: bool = False
    """Whether a `precision` may give a value another dtype than eager code does."""
    memory: int | None = None
    """The user's budget, in bytes, for what a batched loop holds at once."""
    costs: tuple[Table, ...] = ()
    """The device's cost table for each framework.

    Without one, strategies keep their usual order.
    """
