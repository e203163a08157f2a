"""What the phases of the pipeline find out and decide, and the result that they add up to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from transpile.passes.analyse.facts import Scope
from transpile.passes.analyse.types import Effect, Tensor, Type
from transpile.passes.sites import Key, Plan, Site
from transpile.passes.target import Target
from transpile.passes.tree import Block, Node


@dataclass(frozen=True)
class Captured:
    """A tensor from outside that became a parameter: `root.attributes`."""

    parameter: str
    root: str
    attributes: tuple[str, ...]
    key: Any = None
    """The subscript that follows, if only a part of a large array is read."""


@dataclass(frozen=True)
class Prologue:
    """A function of the prelude, which the call boundary runs in Python before the graph."""

    name: str
    roots: list[str]
    """The arguments and globals that it takes."""
    results: dict[str, Tensor]
    """The parameters of the graph that it gives."""


@dataclass
class LoopState:
    """What the loop passes tell each other. Nothing outside the passes reads it."""

    rolled: set[Key] = field(default_factory=set)
    """The loops that are being rewritten."""
    inputs: dict[Key, dict[str, Type]] = field(default_factory=dict)
    """The types of the variables that each of them reads, before any loop is rewritten."""
    per_weight: set[Key] = field(default_factory=set)
    """The loops that update weights. They aren't rolled, and their bodies become functions."""
    aligned: set[Node] = field(default_factory=set)
    """The loops over dynamic axes whose sources have been cut to one length."""
    copies: dict[Node, int] = field(default_factory=dict)
    """For each loop that walks one group of a ragged list: how many groups there are."""
    unset: set[str] = field(default_factory=set)
    """The variables that start as `UNSET`."""
    uneven: set[str] = field(default_factory=set)
    """The lists that were made from ragged ones."""
    reduced: set[str] = field(default_factory=set)
    """The collections that exist only to be reduced."""
    taped: set[str] = field(default_factory=set)
    """The variables by which a tape is asked for a gradient."""
    remarks: dict[Key, str] = field(default_factory=dict)
    """What a loop's reason is to add about a rewrite that was refused."""
    limits: dict[Node, int] = field(default_factory=dict)
    """The trip count of each vmap whose size only a trace can show."""


@dataclass
class Interface:
    """How the generated function's arguments and result differ from the original's."""

    captured: list[Captured] = field(default_factory=list)
    prologue: Prologue | None = None
    slots: set[Any] = field(default_factory=set)
    """The globals and attributes whose numbers only the prologue reads."""
    loose: dict[str, Node] = field(default_factory=dict)
    """The expression for each number that the graph holds as a tensor from its start."""
    stacked: list[str] = field(default_factory=list)
    layouts: list[list[list[int]]] = field(default_factory=list)
    """For each family of ragged lists, the positions of each group of like tensors."""
    grouped: dict[str, int] = field(default_factory=dict)
    """The layout of each argument that the boundary passes as one stack a group."""
    positioned: list[int] = field(default_factory=list)
    """The layouts whose positions the function takes as its last parameters."""
    written: list[str] = field(default_factory=list)
    returns_arguments: bool = False
    records: dict[str, type] = field(default_factory=dict)
    """The classes of the results that the graph returns as plain tuples."""
    checked: str | None = None
    """The variable that says whether every `assert` on a tensor held."""


@dataclass
class Choices:
    """The strategy that each loop, branch and constant got, and why."""

    sites: dict[Key, Site] = field(default_factory=dict)
    used: dict[Key, list[str]] = field(default_factory=dict)
    """The strategies in use at each site, for the fallback order to rule out."""
    spans: dict[Key, range] = field(default_factory=dict)
    outlined: dict[Node, str] = field(default_factory=dict)
    """The strategy of each loop and branch that is to become functions and a helper's call."""
    growing: set[Key] = field(default_factory=set)
    """The rolled loops whose state may get longer in each iteration."""
    reused: dict[Key, bool] = field(default_factory=dict)
    """The loops over shared blocks, and whether each may become a `chain`."""
    unshared: dict[Key, str] = field(default_factory=dict)
    """For each other loop over layers, and each list of layers in one, why it isn't shared."""
    settled_sizes: bool = False
    """Whether a branch on a tensor's size was settled for this shape, which drops an arm."""
    may_misfit: int = 0
    """The line of a loop over a dynamic axis that may have no iterations or a short slice, on which
    the graph fails.
    """


@dataclass
class Survey:
    """What holds for the rewritten function as a whole."""

    effect: Effect | None = None
    """The Python effect that keeps a function in a file from being jitted."""
    graph_effects: list[Effect] = field(default_factory=list)
    traits: set[str] = field(default_factory=set)
    """The kinds of all the function's effects, as they were before its loops were outlined."""
    doubts: list[Effect] = field(default_factory=list)
    """The Python effects that may not be real, in a function that is compiled as written."""
    suits_autograph: bool = False
    """Whether TensorFlow's AutoGraph would keep the meaning of what is left."""
    trusted: dict[int, set[int]] = field(default_factory=dict)
    """For each statement's line, the lines of its unknown calls that a rewrite has taken for pure.
    """
    tests_sizes: bool = False
    """Whether it compares or returns a size that may depend on a tensor's values."""
    varying_sizes: bool = False
    """Whether we have made an axis dynamic, so that code which reads its size must be given one."""
    large_reads: set[Any] = field(default_factory=set)
    """The shapes of the large arrays whose values it may bake in."""
    may_fail: list[Effect] = field(default_factory=list)
    differentiates: bool = False
    xla: bool = False
    """Whether XLA is safe here, and pays."""
    small: bool = False
    """Whether there is too little here to repay a graph."""


@dataclass
class Preamble:
    """What stands before the generated function, at module level."""

    prelude: Block = field(default_factory=list)
    """Generated statements, such as constants and Python functions."""
    tables: dict[str, str] = field(default_factory=dict)
    """The name of each of the prelude's Python functions, by its source."""
    imports: dict[str, str] = field(default_factory=dict)
    runtime_name: str = ""


@dataclass(frozen=True)
class Transpiled:
    """A rewritten function, and all that its caller needs in order to compile and call it."""

    function: Node
    scope: Scope
    target: Target
    plan: Plan
    framework: str
    dynamic: bool
    """Whether an argument has a dynamic axis or length."""
    has_boundary: bool
    """Whether our call boundary stands between the function and its caller."""
    interface: Interface
    choices: Choices
    survey: Survey
    preamble: Preamble
