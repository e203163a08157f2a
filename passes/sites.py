"""What a report says about each loop, branch and constant, and the plan that steers them."""

from __future__ import annotations

import enum
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

import gast

from transpile.passes import tree
from transpile.passes.tree import Node

STRATEGIES = tuple(
    "broadcast vmap hypermap map_fn scan while reduce select cond stack parameter hoist"
    " reuse".split()
)

RULES = {
    "L101": "loop with independent iterations",
    "L102": "loop that carries state",
    "L103": "reduction",
    "L104": "item assignment in a loop",
    "L105": "loop on a tensor condition",
    "L106": "loop over layers, whose repeated block is compiled once",
    "L107": "loop whose state grows, and whose step is compiled once",
    "L200": "loop over Python values",
    "L201": "loop with a Python effect",
    "L202": "loop that can't be proved safe to rewrite",
    "L203": "loop whose rewrites failed to build",
    "B101": "branch computed as a select",
    "B102": "branch that stays a real conditional",
    "B200": "branch on Python values",
    "B201": "branch that can't be proved safe to rewrite",
    "C101": "list of tensors, stacked",
    "C102": "list of tensors, held in a weight",
    "C103": "constant built once",
    "K001": "kept by a comment",
    "F301": "function with a Python effect",
    "F302": "function whose graph failed to build",
    "F303": "function without source",
    "F304": "function that a graph can't express",
    "F305": "function with no framework, or with two",
    "F306": "function beyond the limits on size and nesting",
    "F307": "function whose graph needs the size of a dynamic axis",
}
QUIET = frozenset(("L200", "B200"))
"""Sites that the graph builder settles on its own."""

_NOUNS = {"L": "loop", "B": "branch", "C": "constant"}

Key = tuple[str, int, int]
"""A site's kind, line and column. It is the same in every attempt at a function."""


def key_of(node: Node) -> Key:
    if isinstance(node, (*tree.LOOPS, *tree.COMPREHENSIONS)):
        kind = "L"
    else:
        kind = "B" if isinstance(node, gast.If | gast.IfExp | gast.BoolOp) else "C"
    return kind, node.lineno, node.col_offset


@dataclass(frozen=True)
class Site:
    """One loop, branch or constant, and what became of it."""

    line: int
    code: str
    strategy: str
    reason: str
    column: int = 0
    file: str = ""
    kind: str = "loop"

    def __str__(self) -> str:
        outcome = "kept as written" if self.strategy == "kept" else f"became {self.strategy}"
        place = f"{self.file}:{self.line}:{self.column + 1}"
        return f"{place}: {self.code} {self.kind} {outcome}: {self.reason}"


def site(key: Key, code: str, strategy: str, reason: str) -> Site:
    return Site(key[1], code, strategy, reason, key[2], kind=_NOUNS[key[0]])


class Obstacle(enum.Enum):
    """What stands in the way of a function's rewritten graph."""

    EFFECT = enum.auto()
    """Any graph would differ from eager code."""
    UNBUILT = enum.auto()
    FIRST_USE = enum.auto()
    """An eager call has to create weights first, as the analysis or as a trace has found."""
    REWRITE = enum.auto()
    """Only our rewrites fail."""
    CHECK = enum.auto()
    """They need a check on a tensor's value, and nothing could act on its result."""
    GROWTH = enum.auto()
    """It would unroll a loop whose step can be a graph of its own."""
    FAULT = enum.auto()
    """A pass has crashed."""


class Refusal(Exception):
    """The function can't be rewritten. The `obstacle` says whether it can be compiled at all."""

    def __init__(
        self, code: str, line: int, cause: str, fix: str, obstacle: Obstacle = Obstacle.EFFECT
    ) -> None:
        super().__init__(cause)
        self.code, self.line, self.cause, self.fix = code, line, cause, fix
        self.obstacle = obstacle
        self.sites: list[Site] = []

    @property
    def spares_plain_jit(self) -> bool:
        """Whether the function may yet be compiled as it is written."""
        return self.obstacle in (Obstacle.REWRITE, Obstacle.CHECK, Obstacle.FAULT)


class NeedsStaticValue(Exception):
    """The graph needs the value of a size or a number that was to be dynamic.

    `subjects` names the arguments and slots to blame. With none, it is the dynamic axes.
    """

    def __init__(self, line: int, cause: str, subjects: Collection[Hashable] = ()) -> None:
        super().__init__(cause)
        self.line, self.cause, self.subjects = line, cause, subjects


@dataclass
class Plan:
    """The choices that outlive one attempt: the user's, and what earlier attempts ruled out."""

    strategy: str | None = None
    constants: str = "stack"
    comments: dict[int, str] = field(default_factory=dict)
    """The word after `# transpile:`, by the line of the statement that it steers."""
    optimize: str = "balanced"
    kept: dict[Key, tuple[str, str]] = field(default_factory=dict)
    failed: dict[Key, dict[str, str]] = field(default_factory=dict)
    sliced: set[Key] = field(default_factory=set)
    """The loops whose slices differ in length, and so are taken in each iteration."""
    unrolled: set[Key] = field(default_factory=set)
    """The kept loops that walk tensors, though the facts of a file may not say so."""

    def forced(self, key: Key) -> str | None:
        return self.comments.get(key[1], self.strategy)

    def candidates(self, key: Key, preferred: list[str]) -> list[str]:
        """Return the `preferred` strategies that haven't failed at a site, with the user's choice
        first.
        """
        left = [strategy for strategy in preferred if strategy not in self.failed.get(key, ())]
        return sorted(left, key=lambda strategy: strategy != self.forced(key))

    def history(self, key: Key) -> str:
        failures = self.failed.get(key, {}).items()
        return "".join(f"; {strategy} failed to build: {cause}" for strategy, cause in failures)
