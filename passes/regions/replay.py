"""Run a function as one graph, and replay its Python effects from the values that the graph gives.

    def f(h, xs):                        def f(h, xs):
        for x in xs:                         h, h_seen = f_region(h, xs)
            h = tf.tanh(h * x)        →      h_seen = iter(h_seen)
            print(f"{h}")                    for x in xs:
        return h                                 print(f"{next(h_seen)}")
                                             return h

The host has a slice of the function: its effects, the loops and branches around them, and the plain
Python that those need. For the rest it reads what the graph has recorded.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.flow import is_bound
from transpile.passes.analyse.types import UNKNOWN, Api, Method, Tensor, is_object, is_python
from transpile.passes.normalise import exits
from transpile.passes.regions import calls, flatten, state, untangle
from transpile.passes.regions.calls import Host
from transpile.passes.regions.roles import HANDFUL, Roles, header
from transpile.passes.tree import Block, Node

_JUMPS = (gast.Break, gast.Continue)
_DECLARATIONS = (gast.Global, gast.Nonlocal)
_UNMOVABLE = (Cause.SYNTAX, Cause.CREATES, Cause.IDENTITY)


class CannotReplay(Exception):
    """An effect has to happen before the graph has ended."""


@dataclass
class Replay(Host):
    """A host whose effects all follow its one region."""

    changes: set[str] = field(default_factory=set)
    """The attributes and variables that the effects change, and the graph must not read."""
    containers: list[Node] = field(default_factory=list)
    """The paths to the objects that they change in place."""
    harmless: bool = False
    """Whether the function can run again after its graph has failed."""
    by_identity: bool = False
    """Whether it is right only for the objects that were analysed."""


def run(roles: Roles) -> Replay:
    """Rewrite the function in hand. Raises `CannotReplay`."""
    job = roles.job
    flatten.run(roles)
    body, at = job.function.body, job.function.body[-1]
    result = exits.single_exit(body, job.fresh, "result")
    body.append(tree.locate(gast.Return(result), at))
    if any(tree.identifier(node) == tree.FORMS for node in tree.walk(body)):
        raise CannotReplay
    job.changed()
    untangle.run(roles)
    held = state.hold(roles)
    untangle.run(roles)
    return _Slice(roles, held).run()


class _Slice:
    def __init__(self, roles: Roles, held: state.State) -> None:
        self.roles, self.job, self.held = roles, roles.job, held
        self.flow, self.body = self.job.flow, self.job.function.body
        self.parents = tree.parents(self.job.function)
        self.statements = [node for _, node in tree.each_statement(self.body)]
        self.early = self._early()
        """The statements that the host runs before the graph."""
        inside = set(tree.walk(self.early))
        self.statements = [node for node in self.statements if node not in inside]
        self.late: set[Node] = set()
        """The statements that only the host runs, after the graph."""
        self.repeated: set[Node] = set()
        """Those that both run."""
        self.recorded: set[str] = set()
        self.outputs: list[str] = []
        self.logs: list[str] = []
        self.unset: Block = []

    def run(self) -> Replay:
        roles, job = self.roles, self.job
        self._find_late()
        self._find_repeated()
        found = self._describe()
        rest = [node for node in self.body if node not in self.early]
        graph, replay = self._divide(rest, {}, looped=False, guarded=False)
        graph = _without_unused(roles, graph, set(self.outputs))
        if not graph:
            raise CannotReplay
        at = graph[0]
        graph[:0] = [*self.unset, *(tree.statement("log = []", at, log=one) for one in self.logs)]
        changing = set(tree.stores(self.early))
        changing |= {name for name, kind in job.arguments.items() if hasattr(kind, "kind")}
        bound = {*job.arguments, *tree.stores(self.early)}
        region, call = calls.outline(roles, graph, self.outputs, changing, bound)
        region.state, region.lines = bool(self.held.loads), (rest[0].lineno, rest[-1].lineno)
        readers = [tree.statement("log = iter(log)", at, log=one) for one in self.logs]
        job.function.body = [*self.early, call, *readers, *replay]
        found.regions.append(region)
        return found

    def _is_plain(self, code: Node | Block) -> bool:
        """Whether Python can compute it twice, at no cost."""
        if self.roles.work(code) or self.roles.effects(code):
            return False
        return not self.flow.effects_in(code, effects.IMPURE)

    def _early(self) -> Block:
        """Return the loads of the state, and the arithmetic on it that nothing has to precede."""
        found = [node for node in self.body if isinstance(node, _DECLARATIONS)] + self.held.loads
        state_names, passed = set(tree.stores(found)), list[Node]()
        for node in self.body:
            if node in found:
                continue
            stored, after = set(tree.stores(node)), self.flow.after.get(node, {})
            movable = stored and tree.reads(node) & state_names and not tree.mutated(node)
            movable = movable and all(is_python(after.get(name, UNKNOWN)) for name in stored)
            movable = movable and not tree.contains([node, *passed], (gast.Raise, gast.Assert))
            movable = movable and not tree.contains(node, gast.Call) and self._is_plain(node)
            written = tree.writes(passed) | self.roles.changes(passed).names
            names = {getattr(one, "attr", None) or tree.identifier(one) for one in tree.walk(node)}
            if movable and names.isdisjoint(written) and stored.isdisjoint(tree.reads(passed)):
                found.append(node)
                state_names |= stored
            else:
                passed.append(node)
        return found

    def _find_late(self) -> None:
        """Find the effects, and all that depends on them."""
        roles, names = self.roles, set[str]()
        own = {node: header(node) for node in self.statements}
        while more := [
            node
            for node in self.statements
            if node not in self.late
            and (
                roles.effects(own[node])
                or type(node) is gast.Return
                or names & (tree.reads(own[node]) | tree.writes(own[node]))
            )
        ]:
            for node in more:
                if roles.work(node) > HANDFUL or self.flow.effects_in(node, (effects.RANDOM,)):
                    raise CannotReplay
                found = self.flow.effects_in(node, (effects.STATE,))
                if any(one.cause == Cause.UPDATE for one in found):
                    raise CannotReplay
                if any(one.cause in _UNMOVABLE for one in roles.effects(own[node])):
                    if tree.blocks(node) or roles.work(node):
                        raise CannotReplay
                self.late.update(one for _, one in tree.each_statement([node]))
                names |= set(tree.stores(node)) & self.flow.locals
                names |= set(tree.mutated(node)) & set(tree.stores(self.body)) & self.flow.locals
        if any(
            isinstance(node, _JUMPS) and self._loop(node) not in self.late for node in self.late
        ):
            raise CannotReplay

    def _loop(self, node: Node) -> Node | None:
        return next((one for one in self._around(node) if isinstance(one, tree.LOOPS)), None)

    def _around(self, node: Node) -> list[Node]:
        found = [node]
        while (outer := self.parents[found[-1]]) is not self.job.function:
            found.append(outer)
        return found[1:]

    def _find_repeated(self) -> None:
        """Find the control flow and the plain Python that the late statements need."""
        pending, seen = list(self.late), set[str]()
        while pending:
            node = pending.pop()
            more = self._around(node)
            if isinstance(node, tree.LOOPS):
                jumps = (n for n in self.statements if isinstance(n, _JUMPS))
                more += [one for one in jumps if self._loop(one) is node]
            if node in self.repeated and not self._can_repeat(node):
                raise CannotReplay
            for name in (self._reads(node) & self.flow.locals) - seen:
                seen.add(name)
                binders = [one for one in self.statements if name in tree.writes(header(one))]
                if all(one in self.late or self._binds_plainly(one) for one in binders):
                    more += binders
                else:
                    self.recorded.add(name)
            fresh = [one for one in dict.fromkeys(more) if one not in self.late | self.repeated]
            self.repeated.update(fresh)
            pending += fresh

    def _reads(self, node: Node) -> set[str]:
        """Return the variables that the host reads for a statement, apart from its blocks."""
        return set() if self._is_dropped(node) else tree.reads(header(node))

    def _is_dropped(self, node: Node) -> bool:
        return type(node) is gast.With and node not in self.late

    def _binds_plainly(self, node: Node) -> bool:
        if type(node) is gast.For:
            return True
        steered = (one in self.flow.dynamic for one in self._around(node))
        if any(steered) and tree.writes(node) & self._state_names():
            return False  # the graph carries it through the loop anyway
        return not tree.blocks(node) and self._is_plain(node)

    def _state_names(self) -> set[str]:
        return {store.value.id for store in self.held.stores}

    def _can_repeat(self, node: Node) -> bool:
        if type(node) is gast.With:
            kinds = (self.flow.type(item.context_expr) for item in node.items)
            return all(isinstance(kind, Api | Method) for kind in kinds)
        own = header(node)
        return self.roles.work(own) <= HANDFUL + 1 and not self.flow.effects_in(own, effects.IMPURE)

    def _describe(self) -> Replay:
        """Check that the effects can wait for the end of the graph, and say what they are."""
        roles, flow = self.roles, self.flow
        late = [node for node in self.statements if node in self.late]
        staying = [header(node) for node in self.statements if node not in self.late]
        graph = flow.effects_in([one for own in staying for one in own], (effects.STATE,))
        changes = roles.changes(late)
        others = [node for node in late if node not in self.held.stores]
        behind = [one.function for one in roles.callees(others)]
        mentioned = {getattr(one, "attr", None) for one in tree.walk(others + behind)}
        mentioned |= {name for one in behind for name in tree.reads(one)}
        if changes.unknown or mentioned & self.held.names:
            raise CannotReplay
        found = Replay(self.job.function, changes=changes.names)
        found.harmless = all(one.cause == Cause.CHECK for one in graph)
        found.by_identity = self.held.by_identity or bool(self.job.inlined)
        for node in late:
            own = roles.effects(header(node))
            after = self._following(node) if type(node) is not gast.Return else []
            self._check_order(node, after, exact=found.harmless)
            if own and node in flow.before:
                found.notes.append((node.lineno, f"is replayed after the graph: {own[0].why}"))
            for part in tree.walk(header(node)):
                receiver = getattr(getattr(part, "func", None), "value", None)
                paths = [*roles.exposed(part), *[receiver] * bool(roles.own(part))]
                if part not in flow.entered:
                    found.containers += [tree.clone(one) for one in paths if tree.is_path(one)]
        found.notes += [
            (one.lineno, f"{tree.quote(one.value)} is an input") for one in self.held.loads
        ]
        return found

    def _following(self, node: Node) -> Block:
        """Return the graph's code that eager code may run after a statement."""
        loops = [one for one in self._around(node) if isinstance(one, tree.LOOPS)]
        later = self.statements[self.statements.index(loops[-1] if loops else node) :]
        return [part for one in later if one not in self.late for part in header(one)]

    def _check_order(self, node: Node, after: Block, exact: bool) -> None:
        flow, own = self.flow, header(node)
        exposed = [one for part in tree.walk(own) for one in self.roles.exposed(part)]
        local = {tree.identifier(one) for one in exposed} & flow.locals
        if self.roles.work(after) and (not self.roles.can_wait(own) or local & tree.reads(after)):
            raise CannotReplay
        found = flow.effects_in(after, (effects.STATE, effects.PARTIAL))
        may_fail = any(one.kind == effects.PARTIAL or one.cause == Cause.CHECK for one in found)
        if (may_fail and not exact) or any(one.cause == Cause.CALLBACK for one in found):
            raise CannotReplay
        if not any(one.kind == effects.STATE and one.cause != Cause.CHECK for one in found):
            return
        # The weights will have changed by the time that the host reads them.
        flows = [(flow, header(node)), *((f, f.function) for f in self.roles.callees(header(node)))]
        for inner, code in flows:
            for part in tree.walk(code):
                kind = inner.type(part)
                framework = any(
                    one.cause == Cause.FRAMEWORK
                    or one.kind == effects.COSTLY
                    and part not in inner.entered
                    for one in inner.effects.get(part, ())
                )
                weights = getattr(getattr(kind, "item", kind), "variable", False)
                if framework or weights or hasattr(kind, "children"):
                    if not isinstance(self.parents.get(part), gast.Attribute) or weights:
                        raise CannotReplay

    def _divide(
        self, block: Block, known: dict[str, str], looped: bool, guarded: bool
    ) -> tuple[Block, Block]:
        """Return a block's statements for the graph, and for the host.

        `known` has the host's copy of each recorded variable that is up to date.
        """
        graph: Block = []
        host: Block = []
        known = dict(known)
        for node in block:
            if node in self.late or node in self.repeated:
                changed = tree.writes(node) if tree.blocks(node) else set()
                wanted = self._wanted(node) - (set() if node in self.late else changed)
                wanted |= self._reads(node) & self.recorded
                for name in sorted(wanted - known.keys()):
                    known[name] = self._record(name, node, graph, host, looped, guarded)
                inside = {k: v for k, v in known.items() if k not in changed}
                self._copy(node, known, inside, graph, host, looped, guarded)
            else:
                graph.append(node)
            for name in tree.writes(node) if node not in self.late else ():
                known.pop(name, None)
        return graph, host

    def _wanted(self, node: Node) -> set[str]:
        """Return the recorded variables that the host reads in a statement, or inside it."""
        inner = (n for _, n in tree.each_statement([node]) if n in self.late or n in self.repeated)
        names = {name for one in inner for name in self._reads(one)} & self.recorded
        before = self.flow.before.get(node)
        return {name for name in names if node in self.late or (before and is_bound(before, name))}

    def _copy(
        self,
        node: Node,
        known: dict[str, str],
        inside: dict[str, str],
        graph: Block,
        host: Block,
        looped: bool,
        guarded: bool,
    ) -> None:
        if node in self.late or not tree.blocks(node):
            graph += [node] * (node not in self.late)
            host.append(copy := tree.clone(node))
            tree.rename(copy, known)
            return
        if type(node) is gast.While and self._reads(node) & self.recorded:
            raise CannotReplay
        copy = tree.detach(node)
        copy.body = copy.orelse = []
        copy = tree.clone(copy)
        tree.rename(header(copy) if type(node) is not gast.For else copy.iter, known)
        looped |= isinstance(node, tree.LOOPS)
        guarded |= type(node) is gast.If
        for arm in ("body", "orelse")[: len(tree.blocks(node))]:
            ours, theirs = self._divide(getattr(node, arm), inside, looped, guarded)
            filler = tree.statements("pass", node) * (arm == "body")
            setattr(node, arm, ours or filler)
            setattr(copy, arm, theirs or tree.clone(filler))
        graph.append(node)
        host += copy.body if self._is_dropped(node) else [copy]

    def _record(
        self, name: str, at: Node, graph: Block, host: Block, looped: bool, guarded: bool
    ) -> str:
        """Have the graph give the present value of a variable. Returns the host's name for it."""
        kind = self.flow.before.get(at, {}).get(name, UNKNOWN)
        later = tree.mutated(self._following(at))
        if name in later or is_object(kind) or getattr(kind, "variable", False):
            raise CannotReplay
        final = not (looped or guarded or name in tree.writes(self._following(at)))
        if final and not any(name in tree.writes(node) for node in self.late):
            self.outputs += [name] * (name not in self.outputs)
            return name
        copy = self.job.fresh(f"{name}_seen")
        if looped:
            self.logs.append(log := self.job.fresh(f"{name}_log"))
            graph += tree.statements("log.append(name)", at, log=log, name=name)
            host += tree.statements("copy = next(log)", at, copy=copy, log=log)
            self.outputs.append(log)
            return copy
        graph.append(tree.assign(copy, name, at))
        self.outputs.append(copy)
        if guarded:
            self.unset.append(tree.assign(copy, self._filler(kind, at), at))
        return copy

    def _filler(self, kind: object, at: Node) -> Node:
        """Return what a record holds if its arm isn't taken, and so the host doesn't read it."""
        tests = (one.test for one in self._around(at) if type(one) is gast.If)
        if not any(map(self.flow.tests_tensor, tests)):
            return tree.literal(None, at)
        if not (isinstance(kind, Tensor) and kind.settled) or kind.weak:
            raise CannotReplay
        shape, dtype = tree.literal(kind.shape, at), tree.literal(kind.dtype, at)
        return tree.expression("RT.filled(shape, 0, dtype)", at, shape=shape, dtype=dtype)


def _without_unused(roles: Roles, block: Block, outputs: set[str]) -> Block:
    """Drop the plain assignments, and the empty loops and branches, that only the host needs."""
    while True:
        dead = []
        statements = list(tree.each_statement(block))
        for holder, node in statements:
            inner = [one for some in tree.blocks(node) for one in some]
            if not isinstance(node, gast.Assign | gast.AugAssign | gast.If | gast.For):
                continue
            if any(type(one) is not gast.Pass for one in inner) or roles.work(header(node)):
                continue
            stored = set(tree.stores(node))
            others = (n for _, n in statements if n is not node)
            read = outputs.union(*(tree.reads(header(one)) for one in others))
            impure = roles.job.flow.effects_in(header(node), effects.IMPURE)
            if (stored or inner) and not (stored & read or tree.mutated(node) or impure):
                dead.append((holder, node))
        if not dead:
            return [node for node in block if type(node) is not gast.Pass]
        for holder, node in dead:
            tree.splice(holder, node, tree.statements("pass", node)[: len(holder) == 1])
