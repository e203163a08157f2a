"""Walk a ragged list one group of like tensors at a time.

    def f(grads=[ones(2), ones(3), ones(2), ones(3)]):
        return [tf.tanh(g) for g in grads]

becomes

    def f(grads):
        values_0 = []
        for g, in RT.iterations(grads[0]):
            values_item = tf.tanh(g)
            values_0.append(values_item)
        values_1 = []
        for g, in RT.iterations(grads[1]):
            values_item = tf.tanh(g)
            values_1.append(values_item)
        values = RT.stack(values_0), RT.stack(values_1)
        return RT.as_list(RT.regrouped(0, values))

A *grouped* list is a tuple with one stacked tensor for each group. The call boundary makes those
that come in, and puts those that are returned back in order. Each copy of a loop walks like
tensors, so the later passes batch it as they would any other, and the graph grows with the number
of shapes and not with the list.
"""

from __future__ import annotations

import functools
import math

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import (
    Api,
    Seq,
    Tensor,
    Type,
    data,
    is_ragged,
    is_strong,
    length_of,
    sequence,
    sizes_of,
    variety,
)
from transpile.passes.job import Job
from transpile.passes.loops import broadcast, strategies
from transpile.passes.loops.collections import collected
from transpile.passes.normalise import fold, loops
from transpile.passes.tree import Block, Node
from transpile.passes.values.stacking import is_returned

_MOST_GROUPS = 2 / 3
"""The most groups for each element.

With more, stacking on every call costs more than the compile saves.
"""

_LARGE, _LONG = 1 << 16, 256
"""Tensors of this mean size take longer to stack than to compute with, so later calls would lose.
They are grouped only in a list that is too long to compile one element at a time."""

_OF_ANY_TENSOR = ("shape", "dtype", "ndim", "size", "T")
_COPIERS = (Api("builtins.list"), Api("builtins.tuple"))


def run(job: Job) -> None:
    if job.target.front_end != "call" or not job.has_boundary:
        return
    seen: set[str] = set()
    for name in [name for name in job.arguments if _is_groupable(job, name)]:
        if name not in seen:
            family = _Family(job, name)
            seen |= family.names
            if family.fits():
                family.apply()
                job.changed()
    while job.interface.grouped and fold.once(job):  # a test of a shape is now settled in each copy
        job.changed()


def _is_groupable(job: Job, name: str) -> bool:
    """Whether this is a ragged argument whose tensors can be read before the graph runs."""
    kind = job.arguments.get(name)
    if not isinstance(kind, Seq) or not is_ragged(kind):
        return False
    items = variety(kind)
    if not all(isinstance(one, Tensor) and one.settled and not one.weak for one in items):
        return False
    if any(getattr(one, "variable", False) for one in items):
        flow = job.flow
        return not (flow.differentiates or flow.effects_in(job.function.body, (effects.STATE,)))
    return True


class _Family:
    """The lists that are zipped with, made from or assigned to each other, and so share groups.

    What is needed from the analyses is read before `apply` changes the tree.
    """

    def __init__(self, job: Job, first: str) -> None:
        self.job, self.flow = job, job.flow
        self.parents = tree.parents(job.function)
        self.length = length_of(job.arguments[first]) or 0
        self.names = {first}
        self.loops: dict[Node, Block] = {}
        self._gather()
        self.arguments = [name for name in job.arguments if name in self.names]
        reductions = (node for node in self.parents if tree.form(node) == "reduce")
        self.terms = {self._list(node.args[2]) for node in reductions}
        """The collections that a reduction made for itself, whose order doesn't matter."""
        self.layout = len(job.interface.layouts)
        self.groups: list[list[int]] = []
        self.positions = ""
        """The parameter that says where each group's tensors belong, if the graph needs to know."""

    def _list(self, node: Node) -> str | None:
        """The variable whose items the expression has, all of them and in order."""
        while self._is_copy(node):
            node = node.args[0]
        return tree.identifier(node)

    def _is_copy(self, node: Node) -> bool:
        if not isinstance(node, gast.Call) or not node.args:
            return False
        if tree.form(node) == "take" and not node.args[2:]:
            source, keys = map(self.flow.type, node.args)
            return isinstance(source, Seq) and data(keys) == range(source.length or 0)
        return tree.form(node) == "rows" or self.flow.type(node.func) in _COPIERS

    def _is_even(self, item: Node) -> bool:
        """Whether the iterations of all groups give like tensors, which one stack can hold."""
        kind = self.flow.type(item)
        return isinstance(kind, Tensor) and kind.settled and not kind.weak

    def _gather(self) -> None:
        job, size = self.job, 0
        copies = [
            {name, source}
            for _, node in job.statements(gast.Assign)
            if (name := tree.assigned_name(node)) and (source := self._list(node.value))
        ]
        while size != (size := len(self.names)):
            self.names = self.names.union(*(pair for pair in copies if pair & self.names))
            for block, loop in job.loops():
                walked = {
                    self._list(source): self.flow.type(source) for _, source in loops.sources(loop)
                }
                made = {name for name, item in collected(loop).items() if not self._is_even(item)}
                ragged = {name for name, kind in walked.items() if not broadcast.can_stack(kind)}
                if self.names & (walked.keys() | made):
                    self.loops[loop] = block
                    self.names |= made | set(filter(None, ragged))

    def fits(self) -> bool:
        """Whether every use of the lists can work on groups, and there are few enough of them."""
        job = self.job
        if not self.loops or self.names & job.live.captured:
            return False
        for name in self.arguments:
            if not _is_groupable(job, name) or length_of(job.arguments[name]) != self.length:
                return False
        if not self.names <= self.flow.locals or not all(map(self._can_split, self.loops)):
            return False
        found: dict[tuple[Type, ...], list[int]] = {}
        columns = [getattr(job.arguments[name], "items", ()) for name in self.arguments]
        for position, kinds in enumerate(zip(*columns)):
            found.setdefault(kinds, []).append(position)
        self.groups = list(found.values())
        sizes = [len(group) * math.prod(sizes_of(kinds[0]) or ()) for kinds, group in found.items()]
        return self._pays(sum(sizes)) and all(map(self._suits, self._mentions()))

    def _pays(self, elements: int) -> bool:
        if len(self.groups) > _MOST_GROUPS * self.length:
            return False
        hurried = self.length > _LONG or self.job.plan.optimize == "first_call"
        return hurried or elements <= _LARGE * self.length

    def _can_split(self, loop: Node) -> bool:
        """Whether the iterations may run in another order."""
        job, key = self.job, sites.key_of(loop)
        if job.dialect.has_hypermap and job.plan.forced(key) == "hypermap":
            return False
        if not job.plan.failed.get(key, {}).keys().isdisjoint(strategies.ROLLED):
            return False
        if strategies.state_of(job, loop) or self.flow.trip_count(loop) != self.length:
            return False
        if self.flow.effects_in(loop, effects.IMPURE) or not collected(loop):
            return False
        if any(map(self._needs_weight, tree.walk(loop.body))):
            return False
        sources = [source for _, source in loops.sources(loop)]
        others = [one for one in sources if self._list(one) not in self.names]
        return others != sources and all(broadcast.can_stack(self.flow.type(s)) for s in others)

    def _needs_weight(self, node: Node) -> bool:
        """Whether this may be a walked weight of which more is wanted than its value."""
        flow = self.flow
        if not tree.identifier(node) or not getattr(flow.type(node), "variable", False):
            return False
        user = self.parents[node]
        if isinstance(user, gast.Attribute):
            return user.attr not in _OF_ANY_TENSOR and self.parents[user] not in flow.calls
        if isinstance(user, gast.Call):
            return not effects.framework_of(getattr(flow.type(user.func), "name", ""))
        return False

    def _mentions(self) -> list[Node]:
        """Each mention of a list outside its own loop's bookkeeping, with the copies around it."""
        own = {node for loop in self.loops for node in self._bookkeeping(loop)}
        found = []
        for node in tree.free_names(self.job.function.body):
            if node.id in self.names and node not in own:
                while self._is_copy(self.parents[node]) and self.parents[node].args[0] is node:
                    node = self.parents[node]
                found.append(node)
        return found

    def _bookkeeping(self, loop: Node) -> list[Node]:
        """The names in each `c = []` and `c.append` of a loop."""
        block, names = self.loops[loop], collected(loop)
        starts = {tree.assigned_name(node): node for node in block[: block.index(loop)]}
        adds = [node.value.func.value for node in loop.body if _added_to(node) in names]
        return [*adds, *(starts[name].targets[0] for name in names if name in starts)]

    def _suits(self, node: Node) -> bool:
        parent, kind = self.parents[node], self.flow.type(node)
        if isinstance(parent, gast.Assign):
            return bool(tree.assigned_name(parent)) and self._list(parent.value) in self.names
        if not isinstance(kind, Seq) or kind.length != self.length:
            return False
        if tree.form(parent) == "reduce":
            return node is parent.args[2]
        if self._is_length(parent):
            return True
        if not is_strong(kind.item):
            return False
        if tree.form(parent) == "iterations":
            return self.parents[parent] in self.loops
        if getattr(kind.item, "variable", False):
            return False
        if is_returned(node, self.parents, self.job.function):
            return self._list(node) in tree.stores(self.job.function.body)
        return self._index(node) is not None or self._stack_axis(node) is not None

    def _is_length(self, node: Node) -> bool:
        return isinstance(node, gast.Call) and self.flow.type(node.func) == Api("builtins.len")

    def _index(self, node: Node) -> int | None:
        """`k`, if the list is read as `xs[k]`."""
        parent, every = self.parents[node], range(self.length)
        if not isinstance(parent, gast.Subscript) or not isinstance(parent.ctx, gast.Load):
            return None
        key = data(self.flow.type(parent.slice))
        outer = self.parents[parent]
        written = isinstance(getattr(outer, "ctx", None), gast.Store)
        if type(key) is not int or written or not -len(every) <= key < len(every):
            return None
        return every[key]

    def _stack_axis(self, node: Node) -> int | None:
        """Return the axis along which the list is stacked, or None if it isn't."""
        call = self.flow.calls.get(self.parents[node])
        if call is None or call.family != "stack" or call.nodes.get("x") is not node:
            return None
        axis = call.value("axis", 0)
        return axis if type(axis) is int and self._list(node) not in self.arguments else None

    def apply(self) -> None:
        job, mentions = self.job, self._mentions()
        job.interface.layouts.append(self.groups)
        for name in self.arguments:
            self._enter(name)
        for node in reversed(mentions):
            self._rewrite(node)
        for loop, block in reversed(self.loops.items()):
            self._split(block, loop)
        for block, node in list(tree.each_statement(job.function.body)):
            target = tree.assigned_name(node)
            if target in self.names and tree.identifier(node.value) == target and block[1:]:
                block.remove(node)

    def _enter(self, name: str) -> None:
        job, items = self.job, getattr(self.job.arguments[name], "items", ())
        firsts = [(len(group), items[group[0]]) for group in self.groups]
        job.arguments[name] = sequence(tuple, (x.shaped((n, *x.shape)) for n, x in firsts))
        job.interface.grouped[name] = self.layout
        reason = f"`{name}` enters the graph as {len(self.groups)} stacks of like tensors"
        job.report(tree.mentions(job.function.body, name)[0], "C101", "stack", reason)

    def _positions(self, index: int, at: Node) -> Node:
        """Where a group's tensors stand in the list. After the last group comes the inverse."""
        job = self.job
        if not self.positions:
            self.positions = job.fresh(f"{self.arguments[0]}_positions")
            sizes = [*map(len, self.groups), self.length]
            job.arguments[self.positions] = sequence(tuple, (Tensor((n,), "int32") for n in sizes))
            job.function.args.args.append(gast.Name(self.positions, gast.Param(), None, None))
            job.interface.positioned.append(self.layout)
        return _item(self.positions, index, at)

    def _merged(self, stacks: Node, at: Node) -> Node:
        """One stack of all the groups' tensors, in the order of the list."""
        order = self._positions(-1, at)
        return tree.expression("RT.lookup(RT.concat(x), order)", at, x=stacks, order=order)

    def _rewrite(self, node: Node) -> None:
        parent, name = self.parents[node], self._list(node) or ""
        whole = tree.name(name, node)
        if isinstance(parent, gast.Assign) or tree.form(parent) == "iterations":
            if node not in getattr(parent, "targets", ()):
                tree.become(node, whole)
        elif tree.form(parent) == "reduce":

            def add(total: Node, index: int) -> Node:
                holes = {"kind": parent.args[0], "x": total, "terms": _item(name, index, node)}
                return tree.expression("RT.reduce(kind, x, terms)", parent, **holes)

            tree.become(parent, functools.reduce(add, range(len(self.groups)), parent.args[1]))
        elif self._is_length(parent):
            tree.become(parent, tree.literal(self.length, parent))
        elif (position := self._index(node)) is not None:
            index, group = next(pair for pair in enumerate(self.groups) if position in pair[1])
            tree.become(parent, _item(_item(name, index, node), group.index(position), node))
        elif (axis := self._stack_axis(node)) is not None:
            tree.become(parent, self._merged(whole, parent))
            if axis:
                tree.wrap(parent, "RT.stack(_, axis)", axis=tree.literal(axis))
        else:
            form = f"as_{getattr(self.flow.type(node), 'kind', list).__name__}"
            holes = {"layout": tree.literal(self.layout), "x": whole}
            tree.become(node, tree.expression(f"RT.{form}(RT.regrouped(layout, x))", node, **holes))

    def _split(self, block: Block, loop: Node) -> None:
        job, count = self.job, len(self.groups)
        code: Block = []
        walked = {}
        for variable, source in loops.sources(loop):
            if tree.identifier(source) not in self.names:
                source = broadcast.as_one_tensor(job, source)
            walked[variable] = tree.identifier(source) or job.fresh(f"every_{variable}")
            if not tree.identifier(source):
                code.append(tree.assign(walked[variable], source, loop))
        parts = {c: [job.fresh(f"{c}_{k}") for k in range(count)] for c in collected(loop)}
        for index in range(count):
            copy = tree.clone(loop)
            loops.set_sources(copy, [(v, self._part(s, index, loop)) for v, s in walked.items()])
            for node in copy.body:
                if (name := _added_to(node)) in parts:
                    node.value.func.value.id = parts[name][index]
            code += [tree.statement("c = []", loop, c=names[index]) for names in parts.values()]
            code.append(copy)
            job.loop_state.copies[copy] = count
        code += [self._joined(loop, name, names) for name, names in parts.items()]
        strategies.drop_starts(block, loop)
        tree.splice(block, loop, code)

    def _part(self, source: str, index: int, at: Node) -> Node:
        if source in self.names:
            return _item(source, index, at)
        return tree.expression("RT.lookup(x, k)", at, x=source, k=self._positions(index, at))

    def _joined(self, loop: Node, name: str, parts: list[str]) -> Node:
        """The statement that makes a collection of what the copies of its loop collected."""
        stacks = tree.pack([tree.expression("RT.stack(c)", loop, c=c) for c in parts], loop)
        if name in self.names:
            return tree.assign(name, stacks, loop)
        if name in self.terms:
            return tree.assign(name, tree.expression("RT.concat(x)", loop, x=stacks), loop)
        return tree.assign(name, self._merged(stacks, loop), loop)


def _added_to(node: Node) -> str | None:
    name, method = tree.method_call(node.value) if type(node) is gast.Expr else (None, None)
    return name if method == "append" else None


def _item(container: Node | str, index: int, at: Node) -> Node:
    return tree.expression("c[k]", at, c=container, k=tree.literal(index))
