"""Split a function at the points where Python has to run, and make a region of each part.

    def step(self, x):                           def step(self, x):
        self.steps += 1                              self.steps += 1
        action = tf.argmax(self.net(x))              action = step_region(self, x)
        reward = self.env.step(int(action))   →      reward = self.env.step(int(action))
        return self.critic(x) - reward               return step_region_2(self, x, reward)

The host keeps the order of the source, so it is right whatever the analysis has missed. A region is
compiled like any function, with the values that it is then given, and may be divided again.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import growth
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.flow import is_bound
from transpile.passes.analyse.types import (
    UNKNOWN,
    Function,
    Mapping,
    Method,
    Operator,
    Record,
    Seq,
    Tensor,
    Type,
    is_object,
    options_of,
    variety,
)
from transpile.passes.regions import calls
from transpile.passes.regions.calls import Host
from transpile.passes.regions.roles import HANDFUL, Roles, header
from transpile.passes.tree import Block, Node

_STRUCTURED = (gast.If, gast.With, *tree.LOOPS)
_PYTHON_ONLY = (
    *(gast.Global, gast.Nonlocal, gast.Try, gast.Import, gast.ImportFrom),
    *(gast.ClassDef, gast.Delete, gast.Match),
)
_FRESH = (gast.List, gast.Dict, gast.ListComp, gast.DictComp)


def run(roles: Roles, defers: bool, least: int) -> Host:
    """Divide the function in hand.

    If it `defers`, a region may hold effects that nothing in it depends on, and replay them. Parts
    with `least` operators or fewer stay in the host.
    """
    return _Partition(roles, defers, least).run()


class _Partition:
    def __init__(self, roles: Roles, defers: bool, least: int) -> None:
        self.roles, self.defers, self.least = roles, defers, least
        self.job = job = roles.job
        self.flow, self.live, self.body = job.flow, job.live, job.function.body
        self.host = Host(job.function)
        self.statements = [node for _, node in tree.each_statement(self.body)]
        self.held: dict[Node, str] = {}
        """The statements that the host must run, each with the reason."""
        self.private: set[str] = set()
        """The variables for objects that the host makes on each call, and no graph can take."""
        self.mutated = {*tree.mutated(self.body)}
        self.changing = roles.changes(self.body).names | set(tree.stores(self.body))
        self.changing |= {name for name, kind in job.arguments.items() if hasattr(kind, "kind")}
        self._plan: list[tuple[Block, Block, list[str], set[str]]] = []

    def run(self) -> Host:
        self._hold_effects()
        self._hold_growing_loops()
        parameters = set(tree.parameters(self.job.function))
        while True:
            known, self._plan = len(self.held) + len(self.private), []
            self.host.splits = False
            self._block(self.body, set(parameters), set(parameters), looped=False)
            if len(self.held) + len(self.private) == known:
                break
        inside = {one for _, part, *_ in self._plan for one in tree.walk(part)}
        outside = [node for node in self.statements if node not in inside]
        self._describe(outside)
        for node in outside:
            self._enter_callees(node)
        for block, part, outputs, bound in self._plan:
            region, call = calls.outline(self.roles, part, outputs, self.changing, bound)
            start = block.index(part[0])
            block[start : start + len(part)] = [call]
            self.host.regions.append(region)
        self.host.splits |= len(self._plan) > 1 or bool(self.host.entries or self.host.eager)
        return self.host

    def _hold_effects(self) -> None:
        """Hold the effects that tensor work depends on, or all of them if none is deferred."""
        roles = self.roles
        needed: set[str] = set()
        feeding: set[Node] = set()
        while more := [
            node
            for node in self.statements
            if node not in feeding and (roles.work(node) or tree.writes(node) & needed)
        ]:
            feeding.update(more)
            for node in more:
                needed |= tree.reads(header(node)) & self.flow.locals
        for node in self.statements:
            found = roles.effects(header(node))
            calls_both = bool(found and roles.callees(header(node)) and roles.work(header(node)))
            feeds = node in feeding and not calls_both
            feeds &= bool(tree.blocks(node) or tree.stores(node))
            sure = [one for one in found if one.cause in (Cause.CREATES, Cause.SYNTAX)]
            waits = self.defers and (calls_both or roles.can_wait(header(node)))
            if sure or (found and (feeds or not waits)):
                self.held[node] = (sure or found)[0].why
            if any(one.cause == Cause.CREATES for one in found) and not calls_both:
                self.private.update(tree.stores(node))

    def _hold_growing_loops(self) -> None:
        """Hold each long loop whose state grows, so that its body is compiled once."""
        inside: set[Node] = set()
        for loop in () if self.flow.differentiates else self.statements:
            if isinstance(loop, tree.LOOPS) and loop not in inside:
                short = (self.flow.trip_count(loop) or growth.SHORT) < growth.SHORT
                name = growth.grown(self.flow, self.live, loop)
                if name and (loop in self.flow.dynamic or not short):
                    self.held[loop] = why = f"`{name}` gets longer in each iteration"
                    self.job.report(loop, "L107", "step", f"{why}, so Python runs the loop")
                    self.host.steps = True
                    inside.update(tree.walk(loop))

    def _fits(self, node: Node, returns: bool) -> bool:
        inner = [one for _, one in tree.each_statement([node])]
        if any(one in self.held or isinstance(one, _PYTHON_ONLY) for one in inner):
            return False
        if not returns and any(type(one) is gast.Return for one in inner):
            return False
        if (tree.reads(node) - set(tree.stores(node))) & self.private:
            if not tree.blocks(node):
                name = min(tree.reads(node) & self.private)
                self.held[node] = f"it uses `{name}`, which can't pass into a graph"
                self._keep_private(node)
            return False
        return not tree.jumps([node])

    def _keep_private(self, node: Node) -> None:
        after = self.flow.after.get(node, {})
        self.private.update(name for name in tree.stores(node) if _is_made(after.get(name)))

    def _block(self, block: Block, sure: set[str], maybe: set[str], looped: bool) -> None:
        """Plan a block's regions. `sure` and `maybe` have the variables bound before it."""
        tail = len(block)
        while block is self.body and tail and self._fits(block[tail - 1], returns=True):
            tail -= 1
        early = any(tree.contains(node, gast.Return) for node in block[tail:-1])
        early |= tail < len(block) and bool(tree.blocks(block[-1])) and _returns(block[-1])
        part: Block = []
        for position, node in enumerate([*block, None]):
            if node is not None and self._fits(node, returns=early and position >= tail):
                part.append(node)
                continue
            if part:
                self._part(block, part, sure, maybe, looped)
                sure, maybe = sure | self._binds(part), maybe | set(tree.stores(part))
            part = []
            if node is None:
                return
            if isinstance(node, _STRUCTURED):
                own, repeats = set(tree.stores(header(node))), isinstance(node, tree.LOOPS)
                wider = maybe | (set(tree.stores(node)) if repeats else own)
                for inner in tree.blocks(node):
                    certain = sure | own if inner is node.body else sure
                    self._block(inner, certain, wider, looped or repeats)
            if type(node) is gast.With or type(node) is gast.FunctionDef:
                self.private.update(tree.stores(header(node)))
            sure = (sure | self._binds([node])) - _deleted(node)
            maybe = maybe | set(tree.stores(node))

    def _binds(self, block: Block) -> set[str]:
        """Return the variables that are sure to be bound once a block has run."""
        found: set[str] = set()
        for node in block:
            if type(node) is gast.If:
                arms = [arm for arm in (node.body, node.orelse) if not _ends(arm)]
                found |= set.intersection(*map(self._binds, arms)) if arms else set()
            elif isinstance(node, tree.LOOPS):
                after = self.flow.after.get(node, {})
                own = self._binds(node.body).union(tree.stores(header(node)))
                found |= {name for name in own if is_bound(after, name)}
            elif type(node) is gast.With:
                found |= self._binds(node.body).union(tree.stores(node.items))
            elif not tree.blocks(node):
                found.update(tree.stores(node))
        return found

    def _part(
        self, block: Block, part: Block, sure: set[str], maybe: set[str], looped: bool
    ) -> None:
        """Plan one region, of the statements from the first tensor work to the last."""
        work = [*map(self.roles.work, part)]
        if sum(work) <= self.least:
            return
        busy = [k for k, node in enumerate(part) if work[k] or _returns(node)]
        start, end = busy[0], len(part) if any(map(_returns, part)) else busy[-1] + 1
        while start and _is_setup(part[start - 1]) and not self.roles.effects(part[start - 1]):
            start -= 1
        for node in part[:start]:
            self._keep_private(node)
        before, part = part[:start], part[start:end]
        sure, maybe = sure | self._binds(before), maybe | set(tree.stores(before))
        inside = set(tree.walk(part))
        nested = (one for one in self.job.nodes(*tree.FUNCTIONS) if one not in inside)
        live = self.live.after[part[-1]].union(*map(tree.reads, nested))
        outputs = [n for n in dict.fromkeys(tree.stores(part)) if n in live & self.flow.locals]
        outputs = [] if any(map(_returns, part)) else outputs
        whole = tree.statement("def f():\n return results", part[-1], results=tree.pack(outputs))
        whole.body[:0] = part
        unsure = {name for name in calls.inputs(whole) if name in maybe - sure}
        unsure |= set(outputs) - self._binds(part) - sure
        for node in part:
            for name in sorted(unsure & (tree.reads(node) | set(tree.stores(node))))[:1]:
                self.held.setdefault(node, f"`{name}` may have no value")
        for _, node in tree.each_statement(part):
            for name in set(tree.stores(header(node))).intersection(outputs):
                if self._has_identity(name, node):
                    self.held.setdefault(node, f"`{name}` can't be returned from a graph")
                    self._keep_private(node)
        self._plan.append((block, part, outputs, sure & self.flow.locals))
        self.host.splits |= looped

    def _has_identity(self, name: str, node: Node) -> bool:
        """Whether a statement binds a variable to an object of which a graph would give a copy."""
        if isinstance(node, gast.With | gast.FunctionDef):
            return True
        kind = self.flow.after.get(node, {}).get(name, UNKNOWN)
        value = getattr(node, "value", None)
        shares = value is not None and (tree.is_path(value) or type(value) is gast.Subscript)
        if _holds_object(kind):
            return shares or not isinstance(kind, Tensor)
        mutable = isinstance(kind, Mapping) or getattr(kind, "kind", None) is list
        if isinstance(value, _FRESH) or type(node) is not gast.Assign:
            return False
        if name in self.mutated:
            return shares or (mutable and bool(self.roles.callees(value)))
        return shares and (mutable or kind is UNKNOWN) and not self.roles.work(value)

    def _describe(self, outside: Block) -> None:
        """Note why each statement is in the host, and the tensor work that stays eager there."""
        roles = self.roles
        for node in outside:
            own = header(node) if isinstance(node, _STRUCTURED) else [node]
            found = roles.effects(own)
            why = self.held.get(node) or (found[0].why if found else "")
            if why and node in self.flow.before:
                self.host.notes.append((node.lineno, f"runs in Python: {why}"))
                if roles.work(own) > HANDFUL and not (self._entered(own) or self._asks_tape(node)):
                    self.host.eager.append((node.lineno, why))

    def _asks_tape(self, node: Node) -> bool:
        """Whether it only asks a `with` variable, such as a tape that runs the regions' graphs."""
        call = getattr(node, "value", None)
        given = tree.children(call)[1:] if type(call) is gast.Call else []
        return tree.method_call(call)[0] in self.roles.scopes() and not self.roles.work(given)

    def _entered(self, code: Block) -> list[Node]:
        """Return the calls that lead to functions with both effects and tensor work."""
        roles, flow = self.roles, self.flow
        made = (one for one in tree.walk(code, into_functions=False) if type(one) is gast.Call)
        return [
            call
            for call in made
            if roles.own(call)
            and max(map(roles.of_callee, flow.entered.get(call, ())), default=0) > self.least
            and not any(map(_is_nested, options_of(flow.type(call.func))))
        ]

    def _enter_callees(self, node: Node) -> None:
        for call in self._entered(header(node)) if not isinstance(node, gast.Try) else ():
            name = self.job.fresh("compiled")
            self.host.entries[name] = list(self.flow.entered[call])
            call.func = tree.expression("name(callee)", call, name=name, callee=call.func)


def _is_nested(kind: Type) -> bool:
    return isinstance(kind, Function) and kind.scope is None


def _is_setup(node: Node) -> bool:
    """Whether it makes a function, a container or a constant, which a region is better off with."""
    value = getattr(node, "value", None) if type(node) is gast.Assign else None
    return type(node) is gast.FunctionDef or (
        isinstance(value, (gast.Lambda, gast.Constant, gast.Tuple, *_FRESH))
        and bool(tree.assigned_name(node))
    )


def _is_made(kind: Type | None) -> bool:
    """Whether it is an object that the function itself has made."""
    if isinstance(kind, Operator):
        return kind.instance is None
    return isinstance(kind, Method) or (kind is not None and _is_nested(kind))


def _holds_object(kind: Type) -> bool:
    if isinstance(kind, Seq | Mapping):
        return any(map(_holds_object, variety(kind)))
    if isinstance(kind, Record):
        return any(_holds_object(one) for _, one in kind.fields)
    if isinstance(kind, Tensor):
        return kind.variable or kind.weak == "array"
    return is_object(kind)


def _returns(node: Node) -> bool:
    return tree.contains(node, gast.Return)


def _ends(block: Block) -> bool:
    return bool(block) and isinstance(
        block[-1], gast.Return | gast.Raise | gast.Break | gast.Continue
    )


def _deleted(node: Node) -> set[str]:
    return {
        one.id
        for one in tree.walk(node)
        if type(getattr(one, "ctx", 0)) is gast.Del and type(one) is gast.Name
    }
