"""Follow a function's statements forwards, and record the type and effects of every node."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse import aliases, doubts, effects
from transpile.passes.analyse.calls import Calls
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.facts import Facts, Scope
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.types import (
    UNKNOWN,
    UNSET,
    Api,
    Effect,
    Function,
    Known,
    Mapping,
    Method,
    Mixed,
    Operator,
    Record,
    Seq,
    Tensor,
    Type,
    data,
    element_of,
    is_strong,
    join,
    length_of,
    mapping,
    sequence,
    weaken,
)
from transpile.passes.tree import Block, Node

Env = dict[str, Type]
_MAYBE = "?"  # `?x` is in an environment where `x` is bound on some paths only
_MOST_PASSES = 6


def is_bound(env: Env, variable: str) -> bool:
    return variable in env and _MAYBE + variable not in env


def _merge(left: Env | None, right: Env | None) -> Env | None:
    if left is None or right is None:
        return right if left is None else left
    merged = left | right
    for key, kind in left.items():
        if merged[key] is not kind:
            merged[key] = join(kind, merged[key])
    for key in left.keys() ^ right.keys():
        merged[_MAYBE + key.lstrip(_MAYBE)] = UNKNOWN
    return merged


def _weakened(env: Env | None, variables: Collection[str]) -> Env | None:
    if env is None:
        return None
    return {key: weaken(kind) if key in variables else kind for key, kind in env.items()}


class Flow(Calls):
    """The analysis of one function, for given argument types.

    Code that a known condition rules out isn't visited, and has no entry in the tables.
    """

    def __init__(
        self,
        function: Node,
        arguments: Env,
        scope: Scope,
        facts: Facts,
        declared: Env | None = None,
        caller: Flow | None = None,
    ) -> None:
        super().__init__(function, scope, facts, caller)
        self.before: dict[Node, Env] = {}
        self.after: dict[Node, Env] = {}
        self.head: dict[Node, Env] = {}
        """The variables at the start of any iteration of a loop."""
        self.arms: dict[Node, list[Env | None]] = {}
        """The variables at the end of each arm of an `if`, or of a loop's body."""
        self.dynamic: set[Node] = set()
        """The loops whose trip count depends on a tensor."""
        self.result: Type = UNSET
        self._loops: list[tuple[Node, list[Env], list[Env], int]] = []
        self._tensor_depth = 0
        self._shared: dict[str, str] = {}
        self.start(arguments, declared or {})
        if isinstance(function, gast.Lambda):
            self.result = self.evaluate(function.body)
        elif self._block(function.body):
            self.result = join(self.result, Known(None))

    def start(self, variables: Env, declared: Env) -> None:
        """Set the variables, beside the generated names that stand for operators."""
        self.declared = declared
        tables = {name: one for name, one in declared.items() if isinstance(one, Api | Operator)}
        self.env = tables | variables

    def enter(self, function: Function, arguments: Env) -> Flow:
        outer = {**function.enclosing.env, **arguments} if function.enclosing else arguments
        scope = function.scope or function.enclosing.scope
        # No pass edits a callee, so each is analysed once for all its callers.
        known = self.facts.flows if function.enclosing is None else None
        in_place = self.may_update_in_place()
        key = (function, tuple(outer.items()), self.training, in_place)
        if known and key in known:
            return known[key]
        self.facts.note_entry(function, deferred=False)
        inner = Flow(function.node, outer, scope, self.facts, caller=self)
        updates = in_place and tree.contains(function.node.body, gast.AugAssign)
        if updates or tree.mutated(function.node.body):
            aliases.check(function.node, inner, Liveness(function.node), (), in_place=updates)
        for node, found in inner.effects.items():  # or they double with each level of calls
            inner.effects[node] = list({id(one): one for one in found}.values())
        if known is not None and not self.recursive:
            known[key] = inner
        return inner

    def effects_in(self, root: Node | Block, kinds: Collection[str]) -> list[Effect]:
        if root is self.function.body or root is self.function:  # it has fewer effects than nodes
            if not any(one.kind in kinds for listed in self.effects.values() for one in listed):
                return []
        nodes = (node for node in tree.walk(root) if node in self.effects)
        return [one for node in nodes for one in self.effects[node] if one.kind in kinds]

    def with_callees(self) -> list[Flow]:
        """This flow, and that of each function that it leads to."""
        found = [self]
        for flow in found:
            inner = (one for listed in flow.entered.values() for one in listed)
            found += dict.fromkeys(one for one in inner if one not in found)
        return found

    def whole(self, node: Node, holder: Node) -> Type:
        """Evaluate an outermost expression. `holder` is its statement, unless that has a block."""
        return self.evaluate(node)

    def changes(self, block: Block) -> list[str]:
        """Each name that is bound or changed in place, as often as it is."""
        return [*tree.stores(block), *tree.mutated(block)]

    def _decide(self, test: Node) -> bool | None:
        return self.known_truth(self.whole(test, test))

    def trip_count(self, loop: Node) -> int | None:
        return length_of(self.type(loop.iter)) if isinstance(loop, gast.For) else None

    def _block(self, block: Block) -> bool:
        """Whether control can reach the end of the block."""
        for node in block:
            self.before[node] = self.env
            self.env = dict(self.env)
            self.effects.pop(node, None)
            goes_on = getattr(self, "_" + type(node).__name__, self._unsupported)(node)
            if goes_on is False:
                return False
            self.after[node] = self.env
        return True

    def _run(self, block: Block, env: Env) -> Env | None:
        self.env = env
        return self.env if self._block(block) else None

    def _resume(self, env: Env | None) -> bool:
        self.env = env if env is not None else self.env
        return env is not None

    def _unsupported(self, node: Node, why: str = "") -> None:
        word = type(node).__name__.lower().removesuffix("from")
        cause = Cause.OTHER if doubts.hides_errors(node) else Cause.SYNTAX
        self.note(
            node, effects.PYTHON, why or f"a graph can't hold this `{word}` statement", cause=cause
        )
        for inner in tree.walk(node):
            self.facts.note_name(getattr(inner, "attr", None) or tree.identifier(inner) or "")
        for variable in tree.writes(node):
            self.env[variable] = UNKNOWN

    def _Call(self, node: Node) -> Type:
        """Return the type of a call.

        One that isn't catalogued is taken for an operator if values are known.
        """
        kind = super()._Call(node)
        if type(kind) is Tensor and not self.facts.sees_values and node not in self.calls:
            callee = self.type(node.func)
            if isinstance(callee, Api | Operator) and effects.may_give_no_tensor(callee.name):
                return UNKNOWN
        return kind

    def _Pass(self, node: Node) -> None:
        """Nothing happens."""

    def _Expr(self, node: Node) -> None:
        self.whole(node.value, node)
        callee = self.type(getattr(node.value, "func", None))
        if isinstance(callee, Method) and callee.receiver is UNKNOWN and not self.facts.sees_values:
            # Its result is dropped, so `seen.add(x)` and `logger.log(x)` are no tensor's methods.
            if not any(one.kind in effects.IMPURE for one in self.effects.get(node.value, ())):
                self._refuse(node.value, "{} can't be analysed", Cause.UNKNOWN)

    def _Assign(self, node: Node) -> None:
        kind = self.whole(node.value, node)
        for target in node.targets:
            self.bind(target, kind)
            if type(target) is gast.Attribute and not tree.contains(node.value, gast.BinOp):
                doubts.soften_store(self, target, kind)

    def _AnnAssign(self, node: Node) -> None:
        if node.value is not None:
            self.bind(node.target, self.evaluate(node.value))

    def _AugAssign(self, node: Node) -> None:
        old = self.evaluate(node.target)
        new = self.whole(node.value, node)
        if isinstance(old, Seq) and old.kind is list and isinstance(new, Seq):
            new = Seq(list, new.item, new.length, new.items)
        self.bind(node.target, self.combine(node, node.op, old, new))
        self.types[node.target] = old

    def _Delete(self, node: Node) -> None:
        if not all(map(tree.identifier, node.targets)):
            self._unsupported(node)

    def _Global(self, node: Node) -> None:
        self._shared.update(dict.fromkeys(node.names, "global"))

    def _Nonlocal(self, node: Node) -> None:
        self._shared.update(dict.fromkeys(node.names, "enclosing"))

    def _FunctionDef(self, node: Node) -> None:
        self.closures.add(node)
        self.env[node.name] = UNKNOWN if node.decorator_list else Function(node, enclosing=self)
        if node.decorator_list:
            self._unsupported(node, f"the decorator of `{node.name}` can't be analysed")

    def _Assert(self, node: Node) -> None:
        if self.truth(node.test) is None and isinstance(self.type(node.test), Tensor):
            self.note(node, effects.PARTIAL, "the `assert` fails for some values")

    def _Raise(self, node: Node) -> bool:
        self.note(node, effects.PARTIAL, "it raises an exception")
        return False

    def _Return(self, node: Node) -> bool:
        kind = self.whole(node.value, node) if node.value else Known(None)
        self.result = join(self.result, kind)
        return False

    def _With(self, node: Node) -> bool:
        for item in node.items:
            kind = self.evaluate(item.context_expr)
            if self.facts.sees_values:
                why = "{} runs code on entry and on exit"
                self.note_use(item.context_expr, kind, why, "__enter__", "__exit__")
            if item.optional_vars is not None:
                self.bind(item.optional_vars, kind)
        return self._block(node.body)

    def _Break(self, node: Node) -> bool:
        loop, breaks, _, depth = self._loops[-1]
        if self._tensor_depth > depth:
            self.dynamic.add(loop)
        breaks.append(self.env)
        return False

    def _Continue(self, node: Node) -> bool:
        self._loops[-1][2].append(self.env)
        return False

    def _If(self, node: Node) -> bool:
        decided, start = self._decide(node.test), self.env
        if decided is not None:
            return self._block(node.body if decided else node.orelse)
        on_tensor = self.tests_tensor(node.test)
        self._tensor_depth += on_tensor
        self.arms[node] = ends = [self._run(arm, start) for arm in (node.body, node.orelse)]
        self._tensor_depth -= on_tensor
        if self.facts.traces and not isinstance(self.type(node.test), Tensor | Mixed):
            doubts.soften_arms(self, node)
        merged = _merge(*ends)
        return self._resume(_weakened(merged, self.stores([node])) if on_tensor else merged)

    def _For(self, node: Node) -> bool:
        source = self.types[node.iter] = self.walked_type(
            node.iter, self.whole(node.iter, node.iter)
        )
        start, count = self.env, length_of(source)
        if count == 0:
            return self._block(node.orelse)
        goes_on = self._loop(node, element_of(source), runs=count is not None)
        if goes_on and count is not None:
            self._count_items(node, start, count)
        return goes_on

    def _While(self, node: Node) -> bool:
        decided = self._decide(node.test)
        if decided is False:
            return self._block(node.orelse)
        return self._loop(node, None, runs=decided is True)

    def _loop(self, node: Node, element: Type | None, runs: bool) -> bool:
        start = head = self.env
        assigned = self.stores([node])
        for attempt in range(_MOST_PASSES + 1):
            self.env = dict(head)
            if element is not None:
                self.bind(node.target, element)
            elif self._decide(node.test) is None and self.tests_tensor(node.test):
                self.dynamic.add(node)
            self.head[node] = self.env
            self._loops.append((node, [], [], self._tensor_depth))
            end = self._run(node.body, self.env)
            _, breaks, continues, _ = self._loops.pop()
            for env in continues:
                end = _merge(end, env)
            wider = _merge(head, end)
            if element is None and node in self.dynamic:
                wider = _weakened(wider, assigned)
            if wider is None or head.items() <= wider.items():
                if wider is None or attempt or not self.read_unbound & wider.keys():
                    break
            if attempt >= _MOST_PASSES - 1:
                wider = {k: v if v == head.get(k) else UNKNOWN for k, v in wider.items()}
            head = wider
        self.arms[node] = [end]
        out = end if runs else _merge(start, end)
        if element is None and data(self.type(node.test)) is True:
            out = None
        out = None if out is None else self._run(node.orelse, out)
        for env in breaks:
            out = _merge(out, env)
        return self._resume(_weakened(out, assigned) if node in self.dynamic else out)

    def _count_items(self, loop: Node, start: Env, count: int) -> None:
        """Work out the length of each list that grows by one item in every iteration."""
        growing = [found[0] for found in map(appended, loop.body) if found]
        if not growing or tree.contains(loop.body, (gast.Break, gast.Continue)):
            return
        changes = self.changes(loop.body)
        for variable in set(growing):
            old, new = start.get(variable), self.env.get(variable)
            if isinstance(old, Seq) and isinstance(new, Seq) and old.length is not None:
                if changes.count(variable) == growing.count(variable):
                    length = old.length + count * growing.count(variable)
                    self.env = {**self.env, variable: Seq(new.kind, new.item, length)}

    def bind(self, target: Node, kind: Type) -> None:
        if isinstance(target, gast.Name):
            if target.id in self._shared:
                why = f"it sets the {self._shared[target.id]} variable `{target.id}`"
                cause = Cause.WRITE if self._shared[target.id] == "global" else Cause.NONLOCAL
                self.note(target, effects.PYTHON, why, cause=cause)
            self.types[target] = self.env[target.id] = self.declared.get(target.id, kind)
            self.env.pop(_MAYBE + target.id, None)
        elif isinstance(target, gast.Tuple | gast.List):
            self.types[target] = kind
            items: Any = kind.items if isinstance(kind, Seq) else None
            if isinstance(kind, Record):
                items = [value for _, value in kind.fields]
            if (
                items is None
                or len(items) != len(target.elts)
                or tree.contains(target, gast.Starred)
            ):
                items = [element_of(kind)] * len(target.elts)
            for element, item in zip(target.elts, items):
                self.bind(element, item)
        elif isinstance(target, gast.Starred):
            self.bind(target.value, Seq(list, kind))
        elif isinstance(target, gast.Subscript):
            self._store_item(target, kind)
        else:
            self._store_attribute(target, kind)

    def _store_attribute(self, target: Node, kind: Type) -> None:
        owner = self.evaluate(target.value) if self.facts.sees_values else None
        old = self.attribute(owner, target.attr) if isinstance(owner, Known | Operator) else None
        self.effects.pop(target, None)
        # `normalise/weights.py` reaches the function in hand, and says why `self` needs no help.
        safe = len(self.callers) == 1 or tree.identifier(target.value) == "self"
        if getattr(old, "variable", False) and self.facts.corrects and is_strong(kind) and safe:
            why = f"it updates the weight {tree.quote(target)}"  # as a Cell's `__setattr__` does
            self.note(target, effects.STATE, why, cause=Cause.UPDATE)
        else:
            cause = Cause.ALIAS if owner is UNKNOWN else Cause.WRITE
            why = f"it sets the attribute {tree.quote(target)}"
            self.note(target, effects.PYTHON, why, cause=cause)

    def _store_item(self, target: Node, kind: Type) -> None:
        self.evaluate(target)
        owner, variable = self.type(target.value), tree.identifier(target.value)
        key = data(self.type(target.slice))
        if isinstance(owner, Tensor) and owner.variable:
            self.note(target, effects.STATE, f"it writes into {tree.quote(target.value)}")
        elif variable not in self.env or not (owner is UNKNOWN or type(owner) in _WRITABLE):
            why = f"it changes {tree.quote(target.value)} in place"
            self.note(target, effects.PYTHON, why, cause=self.cause_of_change(target.value))
        elif isinstance(owner, Seq):
            items = list(owner.items or ())
            if type(key) is int and -len(items) <= key < len(items):
                items[key] = kind
                self.env[variable] = sequence(list, items)
            elif isinstance(target.slice, gast.Slice):
                self.env[variable] = Seq(list, join(owner.item, element_of(kind)))
            else:
                self.env[variable] = Seq(list, join(owner.item, kind), owner.length)
        elif isinstance(owner, Mapping):
            if owner.items is None or key is UNKNOWN or not _is_key(key):
                self.env[variable] = Mapping(join(owner.item, kind))
            else:
                self.env[variable] = mapping({**dict(owner.items), key: kind}.items())
        else:
            self.note(target, effects.COSTLY, f"it writes into {tree.quote(target.value)}")


_WRITABLE = (Tensor, Seq, Mapping)


def _is_key(value: Any) -> bool:
    return all(map(_is_key, value)) if type(value) is tuple else type(value) not in (list, slice)


def appended(node: Node) -> tuple[str, Node] | None:
    """The collection and the item, for `c.append(x)`, `c += (x,)`, `c += [x]` or `c = c + (x,)`."""
    if isinstance(node, gast.Expr):
        receiver, method = tree.method_call(node.value)
        if receiver and method == "append" and len(node.value.args) == 1:
            return receiver, node.value.args[0]
        return None
    if isinstance(node, gast.AugAssign):
        receiver, operator, more = tree.identifier(node.target), node.op, node.value
    elif tree.assigned_name(node) and isinstance(node.value, gast.BinOp):
        receiver, operator, more = tree.identifier(node.value.left), node.value.op, node.value.right
        receiver = receiver if receiver == tree.assigned_name(node) else None
    else:
        return None
    if receiver and isinstance(operator, gast.Add) and isinstance(more, gast.Tuple | gast.List):
        if len(more.elts) == 1 and not isinstance(more.elts[0], gast.Starred):
            return receiver, more.elts[0]
    return None
