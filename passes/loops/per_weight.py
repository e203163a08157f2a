"""Make the body of a loop that updates weights a function, to be compiled once for all of them.

    weights = [tf.Variable(ones(k + 1)) for k in range(8)]
    means = [tf.Variable(ones(k + 1)) for k in range(8)]

    def f(rate=ones()):
        for i, w in enumerate(weights):
            means[i].assign_add(rate * (w - means[i]))

becomes

    def f(rate):
        def update(w, means_i):
            means_i.assign_add(rate * (w - means_i))
        RT.each_weight(update, weights, means, length=len(weights))

Weights can't be stacked, so such a loop isn't rolled. The helper calls the function for each weight
in turn, with Python's values as they are. Until then the other passes take the loop for a kept one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import UNANALYSED, Cause
from transpile.passes.analyse.flow import Flow, appended
from transpile.passes.analyse.types import UNKNOWN, Api, Operator, Seq, Type, holds
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node

STRATEGY = "per_weight"
_FEWEST = 8
"""A shorter loop is as quick to compile as it stands."""


@dataclass
class _Walk:
    """What a loop walks."""

    columns: dict[str, Node]
    """The list that each variable is an item of."""
    counter: str = ""
    """The variable that counts from zero, if there is one."""
    length: Node = None


def choose(job: Job) -> None:
    for _, loop in job.loops():
        if suits(job, loop):
            job.loop_state.rolled.remove(sites.key_of(loop))
            job.loop_state.per_weight.add(sites.key_of(loop))
            job.report(loop, "L202", "kept", "it walks weights")


def suits(job: Job, loop: Node) -> bool:
    """Whether each iteration works on weights of its own, and hands no variable to the next."""
    key, target = sites.key_of(loop), job.target
    if type(loop) is not gast.For or target.front_end == "file" or target.casts or job.dynamic:
        return False
    if key in job.plan.failed or (job.flow.trip_count(loop) or _FEWEST) < _FEWEST:
        return False
    found = job.flow.effects_in(loop.body, effects.IMPURE)
    if any(one.kind != effects.STATE or one.cause in UNANALYSED for one in found):
        return False
    updates, filled = any(one.cause == Cause.UPDATE for one in found), _filled(job, loop)
    if not (updates or (filled and not found)):
        return False
    walk = None if loop.orelse or _jumps(job.flow, loop) else _walk(job.flow, loop)
    if walk is None or not (updates or _walks_gradients(job, loop, walk)):
        return False
    flags = {tree.assigned_name(one) for one in _dependencies(job.flow, loop)}
    if {*job.live.carried(loop), *job.live.outliving(loop)} - {filled, *flags}:
        return False
    if job.dialect.drops_calls and _may_lose_updates(job.flow, loop):
        return False
    if any(map(_tells_objects_apart, _code(job.flow, loop))):
        return False
    picks = [one.value for one in _picks(job.flow, loop, walk.counter)]
    if len(picks) < len(tree.mentions(loop.body, walk.counter)):
        return False  # each iteration would be another function
    lists = *walk.columns.values(), *picks
    return not updates or any(_may_be_weight(job.flow.type(one)) for one in lists)


def _filled(job: Job, loop: Node) -> str | None:
    """Return the list that a loop fills with one item in each iteration, unless HyperMap could."""
    last = loop.body[-1]
    name, method = tree.method_call(last.value) if type(last) is gast.Expr else (None, None)
    if job.dialect.has_hypermap or not name or method != "append" or not appended(last):
        return None
    if len(tree.mentions(loop.body, name)) > 1 or tree.jumps(loop.body):
        return None
    return name if getattr(job.flow.before[loop].get(name), "kind", None) is list else None


def _walks_gradients(job: Job, loop: Node, walk: _Walk) -> bool:
    """Whether its items may be a tape's gradients.

    Some of those may be sparse, or None, so the usual strategies don't fit them.
    """
    kinds, walked = map(job.flow.type, walk.columns.values()), tree.reads(loop.iter)
    if job.flow.differentiates and any(getattr(one, "item", one) is UNKNOWN for one in kinds):
        return True
    makers = [n.value for _, n in job.statements(gast.Assign) if tree.assigned_name(n) in walked]
    calls = (one for one in tree.walk([loop.iter, *makers]) if type(one) is gast.Call)
    return any(getattr(one.func, "attr", "") == "gradient" for one in calls)


def _dependencies(flow: Flow, loop: Node) -> list[Node]:
    """Return each `done = ops.depend(done, update)`, which leaves `done` as it was."""
    found = []
    for node in loop.body:
        name = tree.assigned_name(node)
        call: Node = getattr(node, "value", None)
        callee = getattr(flow.type(getattr(call, "func", None)), "name", "")
        if name and callee.lower().endswith(".depend") and len(call.args) == 2:
            if tree.identifier(call.args[0]) == name and len(tree.mentions(loop.body, name)) == 2:
                found.append(node)
    return found


def _may_lose_updates(flow: Flow, loop: Node) -> bool:
    """Whether it may update a weight by a layer, or by a method such as `copy_`."""
    names = (getattr(node, "attr", "") for node in _code(flow, loop))
    if any(name.endswith("_") and not name.endswith("__") for name in names):
        return True
    inner = _callees(flow, loop)
    return _calls_layer(flow, loop.body) or any(_calls_layer(x, x.function.body) for x in inner)


def _may_be_weight(kind: Type) -> bool:
    return holds(kind, lambda one: one is UNKNOWN or getattr(one, "variable", False))


def _jumps(flow: Flow, loop: Node) -> bool:
    """Whether an iteration can end by anything but a `continue` that Python decides on."""
    jumps = [node for _, node in tree.jumps(loop.body)]
    if gast.Break in map(type, jumps) or tree.contains(loop.body, gast.Return):
        return True
    tests = (node.test for node in tree.walk(loop.body) if type(node) is gast.If)
    return bool(jumps) and any(map(flow.tests_tensor, tests))


def _walk(flow: Flow, loop: Node) -> _Walk | None:
    def arguments(node: Node, name: str) -> list[Node]:
        called = type(node) is gast.Call and flow.type(node.func) == Api(f"builtins.{name}")
        plain = called and not node.keywords and gast.Starred not in map(type, node.args)
        return node.args if plain else []

    target, source, walk = loop.target, loop.iter, _Walk({})
    if len(bounds := arguments(source, "range")) == 1 and tree.identifier(target):
        return _Walk({}, target.id, bounds[0])
    if len(arguments(source, "enumerate")) == 1 and len(getattr(target, "elts", ())) == 2:
        (counter, target), source = target.elts, source.args[0]
        if not tree.identifier(counter):
            return None
        walk.counter = counter.id
    targets, sources = [target], [source]
    if 0 < len(arguments(source, "zip")) == len(getattr(target, "elts", ())):
        targets, sources = target.elts, source.args
    walk.columns = {tree.identifier(one) or "": walked for one, walked in zip(targets, sources)}
    if "" in walk.columns or walk.counter in walk.columns or len(walk.columns) < len(targets):
        return None
    if not all(_may_be_list(flow.type(one)) for one in sources):
        return None
    if walk.counter:
        if not all(map(tree.is_path, sources)):
            return None
        template = "len(list(zip(s)))" if sources[1:] else "len(s)"
        walk.length = tree.expression(template, loop, s=sources)
    return walk


def _may_be_list(kind: Type) -> bool:
    return kind is UNKNOWN or isinstance(kind, Seq)


def _picks(flow: Flow, loop: Node, counter: str) -> list[Node]:
    """Return each `items[counter]` in the body, of a list that the loop leaves alone."""
    changed = tree.writes(loop)
    if counter in tree.stores(loop.body):
        return []
    return [
        node
        for node in tree.walk(loop.body, into_functions=False)
        if type(node) is gast.Subscript
        and tree.identifier(node.slice) == counter
        and tree.is_path(node.value)
        and tree.base_name(node.value) not in changed
        and _may_be_list(flow.type(node.value))
    ]


def _callees(flow: Flow, loop: Node) -> list[Flow]:
    entered = (one for node in tree.walk(loop.body) for one in flow.entered.get(node, ()))
    return [inner for one in entered for inner in one.with_callees()]


def _code(flow: Flow, loop: Node) -> Iterator[Node]:
    """Yield the nodes of the body, and of the functions that it calls."""
    yield from tree.walk([*loop.body, *(one.function for one in _callees(flow, loop))])


def _tells_objects_apart(node: Node) -> bool:
    """Whether it could tell a weight from the stand-in that a shared function is traced with."""
    if type(node) is not gast.Compare:
        return tree.identifier(node) in ("id", "type")
    return any(
        isinstance(sign, gast.Is | gast.IsNot | gast.In | gast.NotIn)
        and type(right) is not gast.Constant
        for sign, right in zip(node.ops, node.comparators)
    )


class Outline:
    """Turns one loop into a function. It reads the analyses first, since edits make them stale."""

    def __init__(self, job: Job, block: Block, loop: Node) -> None:
        walk = _walk(job.flow, loop)
        assert walk is not None
        self.job, self.block, self.loop, self.walk = job, block, loop, walk
        self.items: dict[str, str] = {}
        """The variable that stands for each list's `[counter]`, by the list's text."""
        picks = _picks(job.flow, loop, walk.counter)
        for pick in picks:
            if tree.text(pick.value) not in self.items:
                name = job.fresh(f"{tree.stem(pick.value)}_{walk.counter}")
                self.items[tree.text(pick.value)], walk.columns[name] = name, pick.value
        self.filled, self.dependencies = _filled(job, loop), _dependencies(job.flow, loop)
        self.options = {"length": walk.length, "collects": self.filled and tree.literal(True, loop)}
        if job.dialect.assumes_no_aliases:
            self.options |= self._aliases({one.value for one in picks})
        what = "updates weights" if job.effects(effects.STATE, loop.body) else "has a gradient"
        job.use(loop, "L101", STRATEGY, f"each iteration {what} of its own")

    def _aliases(self, picked: set[Node]) -> dict[str, Node]:
        """Return the positions of the lists in which no weight occurs twice, as `apart`, and
        whatever else the body reads that may be one of those weights, as `reads`.

        `picked` are the body's mentions of lists that only take an item by the counter.
        """
        flow, loop = self.job.flow, self.loop
        if any(map(_reaches_weights, _callees(flow, loop))):
            return {}
        apart, met = [], list[int]()
        for position, source in enumerate(self.walk.columns.values()):
            items = getattr(flow.type(source), "items", None) or ()
            found = [self.job.facts.weight_id(one) for one in items]
            if found and all(found):
                apart.append(position)
                met += found
        if not apart or len(set(met)) < len(met):
            return {}
        free, reads = tree.reads(loop.body) - tree.writes(loop), dict[str, Node]()
        for path in _paths(loop.body):
            outer = tree.base_name(path) in free and path not in picked and path in flow.types
            if outer and _may_be_weight(flow.type(path)):
                reads[tree.text(path)] = tree.clone(path)
        options = {"apart": tree.literal(tuple(apart), loop)}
        return options | ({"reads": tree.pack(reads.values(), loop)} if reads else {})

    def apply(self) -> None:
        loop, walk = self.loop, self.walk

        def item(node: Node) -> Node | None:
            picks = type(node) is gast.Subscript and tree.identifier(node.slice) == walk.counter
            return tree.name(self.items[tree.text(node.value)], node) if picks else None

        for node in self.dependencies:
            tree.splice(loop.body, node, [tree.locate(gast.Expr(node.value.args[1]), node)])
        tree.replace(loop.body, item)
        for block, jump in tree.jumps(loop.body):
            tree.splice(block, jump, tree.statements("return", jump))
        if self.filled:
            last = loop.body[-1]
            loop.body[-1] = tree.locate(gast.Return(last.value.args[0]), last)
        name = self.job.fresh(f"{self.filled}_of" if self.filled else "update")
        function = tree.statement("def name():\n pass", loop, name=name)
        function.body = loop.body
        function.args.args = [gast.Name(one, gast.Param(), None, None) for one in walk.columns]
        call = tree.expression("RT.each_weight(f, s)", loop, f=name, s=[*walk.columns.values()])
        call.keywords = [gast.keyword(*pair) for pair in self.options.items() if pair[1]]
        template, position = "call", self.block.index(loop)
        if self.filled:
            start = tree.statement("c = []", loop, c=self.filled)
            template = "c.extend(call)"
            if position and tree.same(self.block[position - 1], start):
                del self.block[position - 1]
                template = "c = call"
        statement = tree.statement(template, loop, c=self.filled, call=call)
        tree.splice(self.block, loop, [function, statement])


def _paths(root: Node | Block) -> Iterator[Node]:
    """Yield the longest names and chains of attributes, less the name of a called method."""
    for node in root if isinstance(root, list) else [root]:
        if type(node) is gast.Call and type(node.func) is gast.Attribute:
            yield from _paths([node.func.value, *node.args, *node.keywords])
        elif tree.is_path(node):
            yield node
        else:
            yield from _paths(tree.children(node))


def _reaches_weights(flow: Flow) -> bool:
    """Whether a function may read a weight that it isn't given."""
    body = flow.function.body
    outer = (
        one
        for one in _paths(body)
        if one in flow.types and (type(one) is gast.Attribute or one.id not in flow.locals)
    )
    return any(_may_be_weight(flow.type(one)) for one in outer)


def _calls_layer(flow: Flow, code: Node | Block) -> bool:
    callees = (flow.type(node.func) for node in tree.walk(code) if type(node) is gast.Call)
    return any(type(x) is Operator and x.instance and ".ops." not in x.name for x in callees)
