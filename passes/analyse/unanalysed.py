"""What is assumed of a call that the analysis can't follow.

With live values such a call goes into the graph, as it would under plain jit, and the build is
watched for Python effects. It costs only the rewrites that would have had to move it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import UNANALYSED, Cause
from transpile.passes.analyse.expressions import Expressions
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Effect,
    Function,
    Known,
    Mapping,
    Mixed,
    Operator,
    Partial,
    Seq,
    Tensor,
    Type,
    is_callable,
    is_python,
    is_strong,
    variety,
)
from transpile.passes.dialects import DIALECTS
from transpile.passes.tree import Node

Argument = tuple[Type, Any]
"""The type of an argument, and the node that gives it, if one does."""
Keywords = dict[str, Argument]

UNKNOWN_CALL = Effect(effects.PYTHON, "{} can't be analysed", cause=Cause.UNKNOWN)
ACROSS_REPLICAS = Effect(effects.PYTHON, "{} runs a function in each replica", cause=Cause.REPLICAS)

_ANY_ARGUMENTS: Keywords = {"*": (UNKNOWN, None)}
_NEEDS_VALUES = frozenset(f"builtins.{name}" for name in "str repr format round divmod".split())
_SETTERS = ("builtins.setattr", "builtins.delattr")
_STEPPERS = ("builtins.next", "builtins.iter")
_ABSORBED = (Cause.ALIAS, Cause.SYNTAX)


def _holds(kind: Type, wanted: Any) -> bool:
    if isinstance(kind, Seq | Mapping):
        return any(_holds(item, wanted) for item in variety(kind))
    return isinstance(kind, wanted)


def _is_mutable(kind: Type) -> bool:
    if isinstance(kind, Seq) and kind.kind is tuple:
        return any(map(_is_mutable, variety(kind)))
    return isinstance(kind, Seq | Mapping)


class Unanalysed(Expressions):
    callees: dict[Node, Function]
    calls: dict[Node, Any]

    def may_update_in_place(self) -> bool:
        """Whether `x += y` may change `x` in the graph, though it doesn't in eager code."""
        names = (*self.facts.frameworks, self.facts.usual_framework)
        in_place = any(DIALECTS[name].updates_in_place for name in names if name)
        return in_place and not self.facts.corrects

    def _refuse(self, node: Node, why: str, cause: Cause = Cause.OTHER) -> Type:
        self.note(node, effects.PYTHON, why, getattr(node, "func", node), cause)
        return UNKNOWN

    def cause_of_change(self, path: Node) -> Cause:
        """Whether what a path leads to is sure to outlive the call, or may be the call's own."""
        root = self.env.get(tree.base_name(path) or "")
        return Cause.WRITE if root is None or isinstance(root, Known | Operator) else Cause.ALIAS

    def call_passed(self, node: Node, functions: Iterable[Type]) -> None:
        """Follow the functions that a library is given, since it may call them."""
        for function in functions:
            self.call(node, function, [], _ANY_ARGUMENTS)
            self.callees.pop(node, None)
            self.calls.pop(node, None)
            if isinstance(function, Function) and function.scope is None and self.facts.sees_values:
                changed = {*tree.mutated(function.node.body)} - tree.local_names(function.node)
                for name in sorted(changed & self.env.keys())[:1]:
                    self._refuse(node, f"a function that {{}} calls changes `{name}`", Cause.ALIAS)

    def unanalysed(
        self,
        node: Node,
        effect: Effect,
        args: list[Argument],
        keywords: Keywords,
        callee: Type | None = None,
        pure: bool = False,
    ) -> Type:
        """Record a call that isn't followed. If it is `pure`, it leaves its arguments alone."""
        self._refuse(node, effect.text, effect.cause)
        if effect.cause not in UNANALYSED or not self.facts.sees_values:
            return UNKNOWN
        given = [*args, *keywords.values()]
        passed = [kind for kind, _ in given if isinstance(kind, Partial) or is_callable(kind)]
        self.call_passed(node, [one for one in passed if not _is_class(one)])
        if effect.cause != Cause.UNKNOWN:
            return UNKNOWN
        if UNKNOWN in (callee, *(kind for kind, _ in given)):
            self.note(node, effects.PINNED, effect.text, getattr(node, "func", node))
        for kind, source in () if pure else given:
            named = source is None or not tree.reads(source).isdisjoint(self._containers())
            if _is_mutable(kind) and named:
                return self._refuse(node, "{} may change a list or a dict", Cause.ALIAS)
        return UNKNOWN

    def _containers(self) -> set[str]:
        return {name for name, kind in self.env.items() if _is_mutable(kind)}

    def standard_call(
        self, node: Node, callee: Api, args: list[Argument], keywords: Keywords
    ) -> Type:
        """A call of Python's library or of NumPy, for which there is no rule."""
        kinds = [kind for kind, _ in (*args, *keywords.values())]
        tensors = any(_holds(kind, Tensor | Mixed) for kind in kinds)
        numerical = callee.name.partition(".")[0] in ("math", "numpy")
        if callee.name == "builtins.print" and self._prints_tensors(kinds, keywords):
            self.note(node, effects.STATE, "{} prints", node.func, Cause.OUTPUT)
            return Known(None)
        if "random" in callee.name:
            return self._refuse(node, "{} draws random numbers in Python", Cause.HOST)
        if callee.name in _SETTERS:
            return self._refuse(node, "{} changes an object", Cause.WRITE)
        if numerical or callee.name in _NEEDS_VALUES:
            if tensors or not self.facts.traces:
                return self._refuse(node, "{} needs a tensor's value in Python", Cause.VALUE)
        if not self.facts.is_pure(callee):
            return self._refuse(node, "{} runs in Python, outside any graph", Cause.HOST)
        if callee.name in _STEPPERS and kinds and isinstance(kinds[0], Known):
            use = self.facts.effect_of_use(kinds[0])
            if use is not None and use.kind == effects.CONVERT:
                return self._refuse(node, "{} takes a dataset's next item", Cause.FRAMEWORK)
            self.note_use(args[0][1] or node, kinds[0], "{} is a Python iterator", "__next__")
            return UNKNOWN
        self.note(node, effects.MAKES, "{} may create an object", getattr(node, "func", node))
        return self.unanalysed(node, UNKNOWN_CALL, args, keywords, pure=True)

    def _prints_tensors(self, kinds: list[Type], keywords: Keywords) -> bool:
        """Whether MindSpore makes an operator of this `print`."""
        plain = all(is_strong(kind) or is_python(kind) for kind in kinds) and not keywords
        return self.facts.corrects and plain and any(map(is_strong, kinds))

    def framework_call(
        self, node: Node, callee: Api, effect: Effect, args: list[Argument], keywords: Keywords
    ) -> Type:
        """A call of one of the framework's functions that isn't a plain operator."""
        leaf = callee.name.rpartition(".")[2]
        if leaf == "_no_grad":
            if not self.facts.corrects:
                return self._refuse(node, "{} works on the eager tape, which a graph lacks")
            self.note(node, effects.FOREIGN, "{} stops gradients", node.func)
            return Api(callee.name)
        if leaf == "set_loop_options":
            self.note(node, effects.CONVERT, "{} is for AutoGraph", node.func)
        if effect.cause != Cause.CALLBACK:
            return self.unanalysed(node, effect, args, keywords)
        for kind, _ in (*args, *keywords.values()):
            if isinstance(kind, Function):
                self.facts.note_entry(kind, deferred=True)
                if kind.scope is None and not self._reads_only_modules(kind.node):
                    self._refuse(node, "{} needs the function's own globals", Cause.MAYBE_WRITE)
        return self._refuse(node, effect.text, effect.cause)

    def _reads_only_modules(self, function: Node) -> bool:
        """Whether the only globals that a function reads are modules.

        Generated code has a copy of the globals, which a later change wouldn't reach.
        """
        outer = tree.reads(function) - self.locals
        shares = tree.contains(function.body, (gast.Global, gast.Nonlocal))
        return not shares and all(isinstance(self.scope.lookup(name), Api) for name in outer)

    def is_beyond_analysis(self, found: list[Effect]) -> bool:
        """Whether a callee with these effects is to be left to the trace."""
        doubts = (one.kind == effects.PYTHON and one.cause in _ABSORBED for one in found)
        return self.facts.traces and any(doubts)

    def absorb(
        self, node: Node, found: list[Effect], args: list[Argument], keywords: Keywords
    ) -> Type:
        """Treat a call as unanalysed, and keep what is sure of its effects."""
        self.effects[node] += [one for one in found if one.cause not in _ABSORBED]
        self.note(node, effects.MAKES, "{} may create an object", getattr(node, "func", node))
        plain = [pair for pair in args if not is_callable(pair[0])]
        named = {key: pair for key, pair in keywords.items() if not is_callable(pair[0])}
        return self.unanalysed(node, UNKNOWN_CALL, plain, named)


def _is_class(kind: Type) -> bool:
    return isinstance(kind, Known) and isinstance(kind.value, type)
