"""Tell the code that Python has to run from the work that repays a graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects, growth
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Effect,
    Known,
    Method,
    Mixed,
    Operator,
    Tensor,
    Type,
    is_python,
    is_strong,
    is_weak,
    options_of,
)
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node

HANDFUL = 4
"""No more cheap operators than this repay a graph."""
_OPERATORS = (gast.BinOp, gast.UnaryOp, gast.Compare, gast.Subscript, gast.AugAssign)
_WRAPPED = (gast.keyword, gast.Starred)
_READERS = frozenset("print str repr format debug info warning warn error log write".split())
"""The functions and methods of Python's library that only make text of their arguments."""
_ON_OBJECTS = (
    *(Cause.HOST, Cause.VALUE, Cause.OUTPUT, Cause.ITERATOR),
    *(Cause.WRITE, Cause.MAYBE_WRITE, Cause.NONLOCAL, Cause.ALIAS),
)
_SETTERS = ("setattr", "delattr", "vars", "__dict__", "__setattr__")


@dataclass
class Changes:
    """What some code may change outside the function."""

    names: set[str] = field(default_factory=set)
    """The attributes and variables that it sets, and those that hold what it changes in place."""
    unknown: bool = False


class Roles:
    """Classifies the nodes of the function in hand.

    `blamed` is a line that no graph took. With a reason `why`, it counts as an effect if the
    function has no other. Without, only a call of unanalysed code on it does.
    """

    def __init__(self, job: Job, blamed: int = 0, why: str = "") -> None:
        self.job, self.blamed = job, blamed
        self._work: dict[Flow, int] = {}
        self._suspects: set[Node] = set()
        self.state: set[str] = set()
        """The attributes that the function sets. A call that reads one counts as an effect."""
        if why and not self.effects(job.function.body):
            self._suspects, self._why = self._at(blamed), why

    def _at(self, line: int) -> set[Node]:
        """Return the statements and conditions on a line, or else the calls that lead to it."""
        statements = [node for _, node in self.job.statements(gast.stmt)]
        own = (getattr(node, "test", getattr(node, "iter", None)) or node for node in statements)
        found = {n for n in own if n.lineno <= line <= n.end_lineno and not tree.blocks(n)}
        return found or {
            call
            for call, flows in self.job.flow.entered.items()
            for flow in flows
            for one in flow.with_callees()
            if one.function.lineno <= line <= one.function.end_lineno
        }

    def own(self, node: Node) -> list[Effect]:
        """Return the Python effects of one node, with those of what it calls."""
        flow = self.job.flow
        found = [one for one in flow.effects.get(node, ()) if self._is_python(one)]
        if not found and self._reads_state(node):
            return [Effect(effects.PYTHON, "{} reads state", node.lineno, node, Cause.HOST)]
        if node in self._suspects:
            found.append(Effect(effects.PYTHON, self._why, node.lineno, node, Cause.VALUE))
        if found or not isinstance(node, gast.Attribute | gast.Subscript | gast.Call):
            return found
        changed = changed_in_place(node)
        kind = self.job.arguments.get(tree.base_name(changed) or "") if changed else None
        is_argument = kind is not None and not isinstance(kind, Tensor | Api)
        unreached = node not in flow.types and node not in flow.effects
        sets = type(node) is gast.Attribute and type(node.ctx) is not gast.Load and unreached
        if sets or (is_argument and (type(node) is not gast.Call or not self._is_operator(node))):
            why = "{} changes an object outside the function"
            return [Effect(effects.PYTHON, why, node.lineno, node, Cause.WRITE)]
        return []

    def _reads_state(self, node: Node) -> bool:
        if not self.state or type(node) is not gast.Call or node not in self.job.flow.entered:
            return False
        read = (
            one
            for flow in self.callees([node])
            for one in flow.types
            if type(one) is gast.Attribute
        )
        return any(one.attr in self.state for one in read)

    def _is_python(self, effect: Effect) -> bool:
        if effect.kind in (effects.PYTHON, effects.SOFTENED):
            return effect.cause not in (Cause.UNBUILT, Cause.IN_PLACE)
        unknown = effect.cause == Cause.UNKNOWN and effect.line == self.blamed
        return unknown or effect.cause == Cause.OUTPUT

    def effects(self, root: Node | Block) -> list[Effect]:
        return [one for node in tree.walk(root, into_functions=False) for one in self.own(node)]

    def is_hosted(self, node: Node) -> bool:
        """Whether Python has a part in a statement: it has effects, or is a loop that grows."""
        job = self.job
        grows = isinstance(node, tree.LOOPS) and growth.grown(job.flow, job.live, node)
        return bool(grows or self.effects(node))

    def scopes(self) -> set[str]:
        """Return the variables of the `with` statements that have effects, such as a tape."""
        hosted = (one for one in self.job.nodes(gast.With) if self.effects(one))
        return {name for one in hosted for name in tree.stores(one.items)}

    def work(self, root: Node | Block) -> int:
        """Return about how many cheap operators the code amounts to."""
        return self._count(self.job.flow, root)

    def _count(self, flow: Flow, root: Node | Block) -> int:
        total = 0
        for node in tree.walk(root, into_functions=False):
            if isinstance(node, (*tree.LOOPS, *tree.COMPREHENSIONS)):
                total += HANDFUL * bool(self._count(flow, tree.children(node)))
            elif isinstance(node, (gast.Call, gast.Attribute, *_OPERATORS)):
                total += self._weight(flow, node)
        return total

    def _weight(self, flow: Flow, node: Node) -> int:
        if flow is self.job.flow and self._reads_state(node):
            return HANDFUL + 1
        if node in flow.entered:
            inner = max(map(self.of_callee, flow.entered[node]))
            return inner or self._is_operator(node, flow) * (HANDFUL + 1)
        if type(node) is gast.AugAssign:
            return is_strong(flow.type(node.value)) and type(node.target) is gast.Name
        if type(node) is gast.Attribute:
            return 0
        if node not in flow.types:  # it is in an arm that these arguments don't take
            return type(node) is gast.Call or type(getattr(node, "op", 0)) is gast.MatMult
        if not self._is_operator(node, flow):
            return 0
        dear = (effects.COSTLY, effects.FOREIGN)
        return HANDFUL + 1 if any(one.kind in dear for one in flow.effects.get(node, ())) else 1

    def of_callee(self, flow: Flow) -> int:
        if flow not in self._work:
            self._work[flow] = 0
            body = flow.function.body
            reached = [n for n in body if n in flow.before] if type(body) is list else body
            framework = flow.frameworks or any(map(is_strong, flow.types.values()))
            self._work[flow] = self._count(flow, reached) if framework else 0
        return self._work[flow]

    def _is_operator(self, node: Node, flow: Flow | None = None) -> bool:
        flow = flow or self.job.flow
        kind, found = flow.type(node), flow.effects.get(node, ())
        if type(node) is not gast.Call:
            computes = is_strong(kind) or isinstance(kind, Mixed)
            picks = type(node) is gast.Subscript and not is_strong(flow.type(node.value))
            return computes and not picks
        callee = flow.type(node.func)
        if any(isinstance(one, Operator) for one in options_of(callee)):
            return True
        if is_python(kind) or any(map(self._is_python, found)):
            return False
        if isinstance(callee, Known):
            return any(one.cause in (Cause.FRAMEWORK, Cause.REPLICAS) for one in found)
        if isinstance(callee, Method):
            helper = isinstance(callee.receiver, Method)
            updates = any(one.cause == Cause.UPDATE for one in found)
            known = is_strong(kind) and callee.receiver is not UNKNOWN
            return helper or updates or known or (is_strong(callee.receiver) and not is_weak(kind))
        return isinstance(callee, Api) and effects.framework_of(callee.name) is not None

    def is_operator(self, node: Node) -> bool:
        """Whether this very node computes on tensors, apart from its operands."""
        return isinstance(node, (gast.Call, *_OPERATORS)) and bool(
            self._weight(self.job.flow, node)
        )

    def callees(self, root: Node | Block) -> list[Flow]:
        """Return the flow of each function that the code leads to."""
        entered = self.job.flow.entered
        direct = (one for node in tree.walk(root) for one in entered.get(node, ()))
        return list(dict.fromkeys(inner for one in direct for inner in one.with_callees()))

    def changes(self, root: Node | Block) -> Changes:
        """Return what the code and its callees may change."""
        found = Changes()
        shared = shared_names(self.job.function)
        found.names |= shared.intersection(tree.stores(root))
        for flow in (self.job.flow, *self.callees(root)):
            code = root if flow is self.job.flow else flow.function.body
            found.names |= set() if flow is self.job.flow else shared_names(flow.function)
            for node in tree.walk(code):
                if any(one.cause == Cause.UPDATE for one in flow.effects.get(node, ())):
                    if type(node) is not gast.Call:
                        continue
                if type(node) is gast.Attribute and type(node.ctx) is not gast.Load:
                    found.names.add(node.attr)
                found.unknown |= (getattr(node, "attr", 0) or tree.identifier(node)) in _SETTERS
                for holder in self.exposed(node, flow):
                    found.unknown |= flow is not self.job.flow and is_strong(flow.type(holder))
                    found.names.update(_holders(holder, flow.function))
        return found

    def exposed(self, node: Node, flow: Flow | None = None) -> list[Node]:
        """Return the containers that a node changes in place, or hands to code that may."""
        flow = flow or self.job.flow
        if (holder := changed_in_place(node)) is not None and node not in flow.entered:
            if not isinstance(flow.type(holder), Api):
                return [holder]
        if type(node) is not gast.Call or not any(map(self._is_python, flow.effects.get(node, ()))):
            return []
        if tree.stem(node) in _READERS and node not in flow.entered:
            return []
        given = [
            getattr(one, "value", one) if type(one) in _WRAPPED else one
            for one in tree.children(node)[1:]
        ]
        return [
            one for one in given if not is_data(flow.type(one)) and flow.type(one) is not UNKNOWN
        ]

    def can_wait(self, root: Node | Block) -> bool:
        """Whether all that the code does is known to act on Python's objects alone."""
        flow = self.job.flow
        found = [one for node in tree.walk(root) for one in flow.effects.get(node, ())]
        softened = {(one.line, one.text) for one in found if one.kind == effects.SOFTENED}
        acting = (one for one in found if one.kind in (effects.PYTHON, effects.STATE))
        return all(one.cause in _ON_OBJECTS or (one.line, one.text) in softened for one in acting)


def _holders(container: Node, function: Node) -> Iterator[str]:
    """Yield the names through which other code may reach a container."""
    while isinstance(container, gast.Subscript | gast.Call):
        container = getattr(container, "value", None) or container.func
    if type(container) is gast.Attribute:
        yield container.attr
    elif name := tree.identifier(container):
        yield name
        for node in tree.walk(function.body):
            source = getattr(node, "iter", None) if name in tree.stores(_target(node)) else None
            source = source or (node.value if tree.assigned_name(node) == name else None)
            if source is not None:
                yield from (one.attr for one in tree.walk(source) if type(one) is gast.Attribute)


def _target(node: Node) -> Node | Block:
    return node.target if type(node) is gast.For else []


def changed_in_place(node: Node) -> Node | None:
    """Return the container that a node changes, as `c` in `c[k] = v` and `c.append(v)`."""
    if type(node) is gast.Subscript and type(node.ctx) is not gast.Load:
        return node.value
    method = tree.method_call(node)[1]
    return node.func.value if method in tree.MUTATORS or method in effects.MORE_MUTATORS else None


def shared_names(function: Node) -> set[str]:
    """Return the variables that a function declares `global` or `nonlocal`."""
    declared = (n for n in tree.walk(function.body) if type(n) in (gast.Global, gast.Nonlocal))
    return {name for node in declared for name in node.names}


def header(statement: Node) -> list[Node]:
    """Return a statement without the blocks inside it."""
    if not tree.blocks(statement):
        return [statement]
    return [one for one in tree.children(statement) if not isinstance(one, gast.stmt)]


def is_steady_path(node: Node) -> bool:
    """Whether an expression only follows attributes and constant keys from a name."""
    while isinstance(node, gast.Attribute | gast.Subscript):
        if type(node) is gast.Subscript and type(node.slice) is not gast.Constant:
            return False
        node = node.value
    return type(node) is gast.Name


def is_data(kind: Type) -> bool:
    """Whether a value can pass through a graph and be what it was: it has no identity to keep."""
    if getattr(kind, "kind", None) is tuple:
        return all(map(is_data, getattr(kind, "items", None) or [kind.item]))  # type: ignore[attr-defined]
    if isinstance(kind, Tensor):
        return not kind.variable and kind.weak != "array"
    return isinstance(kind, Mixed) or (is_python(kind) and not hasattr(kind, "item"))
