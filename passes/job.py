"""One attempt at one function: the tree, the analyses of it, and what the passes have decided."""

from __future__ import annotations

import builtins
import keyword
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse.digests import Digest, Digests
from transpile.passes.analyse.effects import LOSS, MAKES, MASK, PINNED, PYTHON
from transpile.passes.analyse.facts import Facts, Scope
from transpile.passes.analyse.flow import Env
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.reflow import Reflow
from transpile.passes.analyse.types import UNKNOWN, Effect, is_dynamic
from transpile.passes.analyse.window import Window
from transpile.passes.dialects import DIALECTS, Dialect
from transpile.passes.results import Choices, Interface, LoopState, Preamble, Survey, Transpiled
from transpile.passes.sites import Obstacle, Plan, Refusal
from transpile.passes.target import Target
from transpile.passes.tree import Block, Node


@dataclass
class Job:
    """The function that is being rewritten. The phases leave their results in its last fields."""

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
    dynamic: bool = False
    """Whether an argument has a dynamic axis or length."""
    names: set[str] = field(default_factory=set)
    inlined: list[Node] = field(default_factory=list)
    original: Node = None
    """The function as the user wrote it."""
    loop_state: LoopState = field(default_factory=LoopState)
    interface: Interface = field(default_factory=Interface)
    choices: Choices = field(default_factory=Choices)
    survey: Survey = field(default_factory=Survey)
    preamble: Preamble = field(default_factory=Preamble)
    _digests: dict[Node, Digest] = field(default_factory=dict)
    _window: Window | None = None
    _edits: int = 0
    _given_up: set[Node] = field(default_factory=set)
    """The nodes of the sites that this attempt has given up."""

    def __post_init__(self) -> None:
        self.dynamic = self.target.front_end != "file" and any(
            map(is_dynamic, self.arguments.values())
        )
        nodes = list(tree.walk(self.function))
        self.names |= {node.id for node in nodes if type(node) is gast.Name}
        self.names |= {node.name for node in nodes if type(node) is gast.FunctionDef}

    def result(self) -> Transpiled:
        """What is left of the job once the passes are done."""
        given = self.function, self.scope, self.target, self.plan, self.framework, self.dynamic
        parts = self.interface, self.choices, self.survey, self.preamble
        return Transpiled(*given, self.has_boundary, *parts)

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.framework]

    @property
    def has_boundary(self) -> bool:
        """Whether our call boundary stands between the function and its caller."""
        return self.jitted and self.target.boundary and self.target.front_end != "nested"

    @property
    def returns_numbers(self) -> bool:
        """Whether the boundary can read a result's value, as it can't inside another graph."""
        return self.has_boundary and (self.target.replays or self.target.front_end == "file")

    @cached_property
    def flow(self) -> Reflow:
        digests = Digests(self._digests)
        if self._window is not None:
            self._window.update(digests, self.declared)
            return self._window.flow
        return Reflow(self.function, self.arguments, self.scope, self.facts, self.declared, digests)

    @cached_property
    def live(self) -> Liveness:
        if self._window is not None and self.flow:
            return self._window.live
        return Liveness(self.function, Digests(self._digests))

    @cached_property
    def own_variables(self) -> set[str]:
        """The variables that the function sets, as the user wrote it."""
        return tree.writes(self.original.body)

    def effects(self, kind: str, root: Node | Block = None) -> list[Effect]:
        """Return the effects of one kind, in `root` or in the whole function."""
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
        self._edits += 1
        self.__dict__.pop("flow", None)
        self.__dict__.pop("live", None)

    def in_turn(self, found: list[tuple[Block, Node]]) -> Iterator[tuple[Block, Node]]:
        """Yield statements in source order, to a pass that edits nothing but the one in hand.

        Until the last has been seen, `flow` and `live` are right only for that one and later ones.
        """
        body, edits = self.function.body, self._edits
        following = {
            node: len(body) - k - 1
            for k, top in enumerate(body if found[1:] else ())
            for _, node in tree.each_statement([top])
        }
        try:
            for block, node in found:
                if following:
                    if self._window is None or self._window.following != following[node]:
                        self._window = Window(self.flow, self.live, following[node])
                yield block, node
        finally:
            used, self._window = self._window, None
            if used and self._edits > edits:
                self.changed()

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
        if self.target.front_end != "file":
            return False
        written = (one for _, one in tree.each_statement(self.original.body))
        twins = (one for one in written if one.lineno == statement.lineno)
        return any(type(one) is type(statement) and tree.same(one, statement) for one in twins)

    def is_rolled(self, node: Node) -> bool:
        return isinstance(node, tree.LOOPS) and sites.key_of(node) in self.loop_state.rolled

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
        self.choices.sites[key] = sites.site(key, code, strategy, reason)

    def use(self, node: Node, code: str, strategy: str, reason: str) -> None:
        """Record a strategy that may fail to build. One loop may use several, if it was split."""
        key = sites.key_of(node)
        self.choices.used.setdefault(key, []).append(strategy)
        self.choices.spans[key] = range(node.lineno, max(node.end_lineno or 0, node.lineno) + 1)
        reason += self.plan.history(key)
        earlier = self.choices.sites.get(key)
        if earlier is None or earlier.code not in ("L103", "L104") or code in ("L102", "L105"):
            self.report(node, code, strategy, reason)
        elif earlier.code == "L103":
            self.report(node, "L103", "reduce", f"its terms are computed by {strategy}: {reason}")
        else:
            self.report(node, "L104", strategy, f"its writes are disjoint, and {reason}")

    def keep(self, node: Node, reason: str, code: str = "") -> None:
        """Leave a site as written, for a reason. The pipeline then starts again."""
        key = sites.key_of(node)
        code = code or ("L202" if key[0] == "L" else "B201")
        self.plan.kept.setdefault(key, (code, reason + self.plan.history(key)))
        self.start_again(node)

    def start_again(self, node: Node) -> None:
        """Have the pipeline start again after this pass, since the plan for a site has changed."""
        self.restart = True
        self._given_up.update(tree.walk(node))

    def must_wait(self, loop: Node) -> bool:
        """Whether a loop can't be judged in this attempt, as one that bears on it was given up.

        Any other can, so that one attempt finds all the loops that a pass has to keep.
        """
        if not self.restart:
            return False
        if not self._given_up.isdisjoint(tree.walk(loop)) or loop not in self.flow.before:
            return True
        now, written = self.flow.before[loop], self.loop_state.inputs.get(sites.key_of(loop))
        return written is None or any(now.get(name) != kind for name, kind in written.items())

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
