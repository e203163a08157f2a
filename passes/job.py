"""One attempt at one function: the tree, the analyses of it, and what the passes have decided."""

from __future__ import annotations

import builtins
import keyword
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse.digests import Digest, Digests
from transpile.passes.analyse.effects import LOSS, MAKES, MASK, PINNED, PYTHON
from transpile.passes.analyse.facts import Facts, Scope
from transpile.passes.analyse.flow import Env
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.reflow import Reflow
from transpile.passes.analyse.types import UNKNOWN, Effect, Tensor, is_open
from transpile.passes.costs import Table
from transpile.passes.dialects import DIALECTS, Dialect
from transpile.passes.sites import Key, Obstacle, Plan, Refusal, Site
from transpile.passes.tree import Block, Node


@dataclass(frozen=True)
class Target:
    """What the generated code is for."""

    framework: str | None
    door: str
    """"call": the decorator, which has a ladder and the original to fall back on. "nested": the
    decorator inside someone else's graph. "file": an emitted file, with no planner behind it."""
    boundary: bool = True
    """False for a function in a file that has a decorator, such as the framework's own jit."""
    replays: bool = False
    """Whether a call can run again eagerly, should the graph's checks fail."""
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
    """The device's table for each framework. Without one, the ladder keeps its usual order."""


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
class Job:
    function: Node
    arguments: Env
    scope: Scope
    facts: Facts
    target: Target
    plan: Plan
    framework: str = ""
    jitted: bool = True
    restart: bool = False
    """A site was given up, so the passes must start again and leave it as written."""
    declared: Env = field(default_factory=dict)
    """The types of generated names whose values come from code that isn't analysed."""
    prelude: Block = field(default_factory=list)
    """Generated statements that stand before the function, at module level."""
    tables: dict[str, str] = field(default_factory=dict)
    """The name of each of the prelude's Python functions, by its source."""
    sites: dict[Key, Site] = field(default_factory=dict)
    used: dict[Key, list[str]] = field(default_factory=dict)
    """The rungs in use at each site, for the ladder to rule out."""
    spans: dict[Key, range] = field(default_factory=dict)
    rolled: set[Key] = field(default_factory=set)
    """The loops that are being rewritten."""
    reused: dict[Key, bool] = field(default_factory=dict)
    """The loops over stand-ins, and whether each may become a chain."""
    unshared: dict[Key, str] = field(default_factory=dict)
    """Why each other loop over layers has no stand-ins."""
    captured: list[Captured] = field(default_factory=list)
    prologue: Prologue | None = None
    slots: set[Any] = field(default_factory=set)
    """The globals and attributes whose numbers only the prologue reads."""
    dynamic: bool = False
    """Whether an argument has an axis or a length that is open."""
    aligned: set[Node] = field(default_factory=set)
    """The loops over such axes whose sources have been cut to one length."""
    may_misfit: int = 0
    """The line of one that could have no rounds or a short window, on which the graph fails."""
    stacked: list[str] = field(default_factory=list)
    layouts: list[list[list[int]]] = field(default_factory=list)
    """For each family of ragged lists, the positions of each group of like tensors."""
    grouped: dict[str, int] = field(default_factory=dict)
    """The layout of each argument that the boundary passes as one stack a group."""
    positioned: list[int] = field(default_factory=list)
    """The layouts whose positions the function takes as its last parameters."""
    copies: dict[Node, tuple[int, int]] = field(default_factory=dict)
    """For a loop that walks one group: which, and of how many."""
    written: list[str] = field(default_factory=list)
    returns_arguments: bool = False
    records: dict[str, type] = field(default_factory=dict)
    """The classes of the results that the graph returns as plain tuples."""
    unset: set[str] = field(default_factory=set)
    """The variables that start as `UNSET`."""
    uneven: set[str] = field(default_factory=set)
    """The lists that were made from ragged ones."""
    checked: str | None = None
    """The variable that says whether every `assert` on a tensor held."""
    outlined: dict[Node, str] = field(default_factory=dict)
    """The rung of each loop and branch that is to become functions and a helper's call."""
    remarks: dict[Key, str] = field(default_factory=dict)
    """What a loop's reason is to add about a rewrite that was refused."""
    limits: dict[Node, int] = field(default_factory=dict)
    """The trip count of each vmap whose size only a trace can show."""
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
    """By a statement's line, those of its unknown calls, which a rewrite has taken for pure."""
    tests_sizes: bool = False
    """Whether it compares or returns a size that may depend on a tensor's values."""
    large_reads: set[Any] = field(default_factory=set)
    """The shapes of the large arrays whose values it may bake in."""
    may_fail: list[Effect] = field(default_factory=list)
    differentiates: bool = False
    xla: bool = False
    """Whether XLA is safe here, and pays."""
    small: bool = False
    """Whether there is too little here to repay a graph."""
    imports: dict[str, str] = field(default_factory=dict)
    runtime_name: str = ""
    names: set[str] = field(default_factory=set)
    inlined: list[Node] = field(default_factory=list)
    original: Node = None
    """The function as the user wrote it."""
    _digests: dict[Node, Digest] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.dynamic = self.target.door != "file" and any(map(is_open, self.arguments.values()))
        nodes = list(tree.walk(self.function))
        self.names |= {node.id for node in nodes if type(node) is gast.Name}
        self.names |= {node.name for node in nodes if type(node) is gast.FunctionDef}

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.framework]

    @property
    def has_boundary(self) -> bool:
        """Whether our call boundary stands between the function and its caller."""
        return self.jitted and self.target.boundary and self.target.door != "nested"

    @property
    def returns_numbers(self) -> bool:
        """Whether the boundary can read a result's value, as it can't inside another graph."""
        return self.has_boundary and (self.target.replays or self.target.door == "file")

    @cached_property
    def flow(self) -> Reflow:
        digests = Digests(self._digests)
        return Reflow(self.function, self.arguments, self.scope, self.facts, self.declared, digests)

    @cached_property
    def live(self) -> Liveness:
        return Liveness(self.function, Digests(self._digests))

    def effects(self, kind: str, root: Node | Block = None) -> list[Effect]:
        """Those of one kind, in a part of the function or in all of it."""
        return self.flow.effects_in(self.function.body if root is None else root, (kind,))

    def pinned(self, node: Node) -> Effect | None:
        """An effect that has to happen in Python for each iteration, and in one arm only."""
        uses = self.effects(PINNED, node)
        found = self.effects(PYTHON, node) or self.effects(LOSS, node)
        return next(iter(found or (uses if uses and self.effects(MAKES) else ())), None)

    def has_masks(self) -> bool:
        return self.facts.masked or bool(self.effects(MASK))

    def nodes(self, *kinds: type) -> list[Node]:
        """The expressions of some kinds, in source order, as they were when `flow` was made."""
        return self.flow.digests.nodes(self.function.body, kinds)

    def parents(self) -> dict[Node, Node]:
        """Each node's parent. Like `nodes`, it doesn't show edits made since `changed`."""
        return self.flow.digests.parents(self.function)

    def changed(self) -> None:
        """Drop the analyses. A pass calls this after it has edited the tree."""
        self.__dict__.pop("flow", None)
        self.__dict__.pop("live", None)

    def fresh(self, stem: str) -> str:
        name, count = stem, 1
        while (
            name in self.names
            or self.scope.defines(name)
            or keyword.iskeyword(name)
            or hasattr(builtins, name)
        ):
            count += 1
            name = f"{stem}_{count}"
        self.names.add(name)
        return name

    def statements(self, kinds: type | tuple[type, ...], **order: bool) -> list[tuple[Block, Node]]:
        """The reachable statements of some kinds, each with the list that holds it."""
        found = tree.each_statement(self.function.body, **order)
        found_kinds = [(block, node) for block, node in found if isinstance(node, kinds)]
        return [(block, node) for block, node in found_kinds if node in self.flow.before]

    def loops(
        self, kinds: type | tuple[type, ...] = gast.For, **order: bool
    ) -> list[tuple[Block, Node]]:
        """The loops that are being rewritten."""
        return [pair for pair in self.statements(kinds, **order) if self.is_rolled(pair[1])]

    def is_spared(self, statement: Node) -> bool:
        """Whether it stands in a file just as its author wrote it, and so isn't ours to tidy."""
        if self.target.door != "file":
            return False
        written = (one for _, one in tree.each_statement(self.original.body))
        twins = (one for one in written if one.lineno == statement.lineno)
        return any(type(one) is type(statement) and tree.same(one, statement) for one in twins)

    def is_rolled(self, node: Node) -> bool:
        return isinstance(node, tree.LOOPS) and sites.key_of(node) in self.rolled

    def is_kept(self, node: Node) -> bool:
        key = sites.key_of(node)
        if self.plan.comments.get(key[1]) == "keep":
            self.report(node, "K001", "kept", "a `# transpile: keep` comment asks for it")
        elif key in self.plan.kept:
            self.report(node, self.plan.kept[key][0], "kept", self.plan.kept[key][1])
        else:
            return False
        return True

    def report(self, node: Node, code: str, strategy: str, reason: str) -> None:
        key = sites.key_of(node)
        self.sites[key] = sites.site(key, code, strategy, reason)

    def use(self, node: Node, code: str, rung: str, reason: str) -> None:
        """Record a rung that may fail to build. One loop may use several, if it was split."""
        key = sites.key_of(node)
        self.used.setdefault(key, []).append(rung)
        self.spans[key] = range(node.lineno, max(node.end_lineno or 0, node.lineno) + 1)
        reason += self.plan.history(key)
        earlier = self.sites.get(key)
        if earlier is None or earlier.code not in ("L103", "L104") or code in ("L102", "L105"):
            self.report(node, code, rung, reason)
        elif earlier.code == "L103":
            self.report(node, "L103", "reduce", f"its terms are computed by {rung}: {reason}")
        else:
            self.report(node, "L104", rung, f"its writes are disjoint, and {reason}")

    def keep(self, node: Node, reason: str, code: str = "") -> None:
        """Give a site up."""
        key = sites.key_of(node)
        code = code or ("L202" if key[0] == "L" else "B201")
        self.plan.kept.setdefault(key, (code, reason + self.plan.history(key)))
        self.restart = True

    def refuse(self, node: Node, reason: str, obstacle: Obstacle = Obstacle.REWRITE) -> None:
        """Give up whatever needs `node` to be in a graph: the loop around it, or the function."""
        parents = tree.parents(self.function)
        outer = parents.get(node)
        while outer is not None and not self.is_rolled(outer):
            outer = parents.get(outer)
        if outer is not None:
            return self.keep(outer, reason)
        wanted = tree.reads(node)
        for _, earlier in reversed(self.statements((gast.For, gast.If))):
            doubtful = isinstance(earlier, gast.If) and self.flow.tests_tensor(earlier.test)
            doubtful = doubtful and self.flow.type(earlier.test) is UNKNOWN
            if doubtful or self.is_rolled(earlier):
                if earlier is node or wanted & tree.writes(earlier):
                    if sites.key_of(earlier) not in self.plan.kept or self.restart:
                        return self.keep(earlier, reason)
        if not self.restart:
            fix = "give the value one type on every path, or move this out of the function"
            raise Refusal("F304", getattr(node, "lineno", 0), reason, fix, obstacle)
        return None
