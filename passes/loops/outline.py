"""Turn each chosen loop and branch into functions and one call of a neutral form.

    def f(h=ones(3), xs=ones(4, 3)):
        out = []
        for x in xs:
            h = tf.tanh(h * x)
            out.append(h)
        return tf.stack(out)

becomes

    def f(h, xs):
        def step(h, x):
            h = tf.tanh(h * x)
            return h, h
        h, out = RT.scan(step, (h,), xs, outputs=1)
        return out

This is the last pass that has facts, so it also says where the native call needs no helper.
"""

from __future__ import annotations

from collections.abc import Collection

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.flow import appended, is_bound
from transpile.passes.analyse.types import UNKNOWN, Tensor, is_strong
from transpile.passes.branches import selects
from transpile.passes.job import Job
from transpile.passes.loops import broadcast, footprint, per_weight, strategies
from transpile.passes.loops.collections import collected
from transpile.passes.normalise import exits, loops
from transpile.passes.tree import Block, Node

_LONG, _FEW = 64, 8


def run(job: Job) -> None:
    plans: list[_Outline | per_weight.Outline] = []
    for block, node in job.statements(gast.stmt, inner_first=True):
        if node in job.choices.outlined:
            plans.append(_Outline(job, block, node))
        elif sites.key_of(node) in job.loop_state.per_weight and per_weight.suits(job, node):
            plans.append(per_weight.Outline(job, block, node))
    for plan in plans:
        plan.apply()
    body = job.function.body
    if plans and body[1:] and isinstance(body[-1], gast.Return) and tree.assigned_name(body[-2]):
        spared = job.is_spared(body[-2]) and job.is_spared(body[-1])
        if tree.assigned_name(body[-2]) == tree.identifier(body[-1].value) and not spared:
            body[-2:] = [tree.locate(gast.Return(body[-2].value), body[-2])]


def _function(name: str, parameters: list[str], body: Block, result: Node, at: Node) -> Node:
    body = [node for node in body if not isinstance(node, gast.Pass)]
    last = body[-1] if body else at
    if body and tree.assigned_name(last) and tree.assigned_name(last) == tree.identifier(result):
        result = body.pop().value
    function = tree.statement("def name():\n pass", at, name=name)
    function.body = [*body, tree.locate(gast.Return(result), last)]
    function.args.args = [gast.Name(one, gast.Param(), None, None) for one in parameters]
    return function


def _adds_to(node: Node, collections: Collection[str]) -> bool:
    found = appended(node)
    return found is not None and found[0] in collections


def _repays_doubling(job: Job, loop: Node) -> bool:
    """Whether running two iterations between tests of the counter saves more than it costs to
    compile.

    Each test in MindSpore's `while` takes as long as a handful of small operators.
    """
    if not job.dialect.slow_turns or job.plan.optimize == "first_call" or job.target.gradient:
        return False
    count = job.flow.trip_count(loop) if isinstance(loop, gast.For) else None
    if not count or count < _LONG or count % 2 or exits.stop_flag(loop):
        return False
    nodes = list(tree.walk(loop.body))
    operators = sum(type(node) in (gast.Call, gast.BinOp, gast.Compare) for node in nodes)
    straight = not any(type(node) in (gast.If, *tree.LOOPS) for node in nodes)
    plain = not job.flow.effects_in(loop.body, effects.ANY - {effects.COSTLY})
    return operators <= _FEW and straight and plain and job.flow.callees.keys().isdisjoint(nodes)


class _Outline:
    """Turns one site into functions.

    It reads the analyses first, since its edits make them stale.
    """

    def __init__(self, job: Job, block: Block, node: Node) -> None:
        self.job, self.flow, self.block, self.node = job, job.flow, block, node
        self.strategy = job.choices.outlined[node]
        self.start = job.flow.before[node]
        if isinstance(node, gast.If):
            self.outputs = job.live.outliving(node)
            changed = dict.fromkeys([*tree.stores(node), *tree.mutated(node)])
            self.parameters = [name for name in changed if name in job.live.before[node]]
            self.inputs = selects.inputs(job, node, node.body + node.orelse)
            return
        self.state, self.carried = strategies.state_of(job, node), job.live.carried(node)
        self.grows = job.dialect.widens_loops and sites.key_of(node) in job.choices.growing
        # MindSpore runs an ordered loop's first iteration apart, which would repeat a seed.
        ordering = (effects.STATE, *[effects.RANDOM] * (not job.dialect.peels_ordered))
        self.ordered = bool(job.flow.effects_in(node, ordering))
        unsure = job.dialect.tape_redraws and job.target.front_end == "file"  # of a tape outside
        self.draws = unsure and bool(job.flow.effects_in(node, (effects.RANDOM,)))
        if self.strategy == "while" and job.dialect.fragile_gradients and job.target.gradient:
            self._detach_flags()
        self.doubled = self.strategy == "while" and _repays_doubling(job, node)
        if self.strategy == "vmap" and not job.dialect.trusts_vmap:
            self._lower_for_vmap()

    def apply(self) -> None:
        if isinstance(self.node, gast.If):
            code = self._branch()
        else:
            code = self._while() if isinstance(self.node, gast.While) else self._for()
        if code is not None:
            tree.splice(self.block, self.node, code)

    def _branch(self) -> Block | None:
        job, node = self.job, self.node
        unset = bool(job.loop_state.unset.intersection(self.parameters))
        if self.strategy == "cond" and job.dialect.parses and not unset:
            for name in self.outputs if job.target.casts else ():  # the arms' dtypes must agree
                for arm in (node.body, node.orelse):
                    arm += tree.statements("x = RT.widened(x)", node, x=name)
            return None  # the graph builder makes a real conditional of it
        arguments = {name: tree.name(name, node) for name in self.parameters}
        if self.strategy == "select":
            self._pass_inputs(arguments)
        names = [job.fresh("if_true"), job.fresh("if_false")]
        code = [
            _function(name, list(arguments), arm, tree.pack_if_many(self.outputs, node), node)
            for name, arm in zip(names, (node.body, node.orelse))
        ]
        test = self.flow.type(node.test)
        native = isinstance(test, Tensor) and (test.shape, test.dtype, test.weak) == (
            (),
            "bool",
            "",
        )
        form = "native_cond" if native and self.strategy == "cond" and not unset else self.strategy
        holes = {"test": node.test, "arms": names, "values": list(arguments.values())}
        call = tree.expression(f"RT.{form}(test, arms, values)", node, **holes)
        return [*code, self._store(self.outputs, call)]

    def _pass_inputs(self, arguments: dict[str, Node]) -> None:
        """Make what an arm reads its argument, so that the helper can mask it."""
        attributes: dict[str, str] = {}
        for read in self.inputs:
            if not tree.identifier(read):
                source = tree.text(read)
                if source not in attributes:
                    attributes[source] = self.job.fresh(tree.stem(read))
                    arguments[attributes[source]] = tree.clone(read)
                tree.become(read, tree.name(attributes[source], read))
            elif read.id in self.job.live.before[self.node]:
                arguments.setdefault(read.id, tree.name(read.id, read))

    def _store(self, names: list[str], value: Node) -> Node:
        if not names:
            return tree.locate(gast.Expr(value), self.node)
        return tree.assign(tree.pack_if_many(names, self.node), value, self.node)

    def _entry(self) -> tuple[list[str], Node]:
        """The step's parameters for the state, and the state's first values."""
        node = self.node
        targets = tree.stores(node.target) if isinstance(node, gast.For) else []
        names = [self.job.fresh(f"last_{name}") if name in targets else name for name in self.state]
        unset = tree.expression("RT.UNSET", node)
        values = [
            name if is_bound(self.start, name) or name in self.carried else unset
            for name in self.state
        ]
        return names, tree.pack(values, node)

    def _while(self) -> Block:
        job, node = self.job, self.node
        test = node.test
        if stop := exits.stop_flag(node):
            node.body.pop()
            forever = isinstance(test, gast.Constant)
            template = "RT.negate(done)" if forever else "RT.both(RT.negate(done), RT.truth(test))"
            test = tree.expression(template, test, done=stop, test=test)
        parameters, first = self._entry()
        names = [job.fresh("goes_on"), job.fresh("step")]
        state = tree.pack_if_many(self.state, node)
        call = tree.expression("RT.repeat(f, first)", node, f=names, first=first)
        call.keywords = [gast.keyword("grows", tree.literal(True, node))] * self.grows
        return [
            _function(names[0], parameters, [], test, node),
            _function(names[1], parameters, node.body, tree.clone(state), node),
            tree.assign(state, call, node),
        ]

    def _for(self) -> Block:
        job, node = self.job, self.node
        items, stop = collected(node), exits.stop_flag(node)
        body = [one for one in node.body[: -1 if stop else None] if not _adds_to(one, items)]
        pairs, length = loops.sources(node), None
        if tree.stem(pairs[-1][1]) == "range":
            (_, span), count = pairs.pop(), self.flow.trip_count(node)
            length = (
                tree.expression("len(s)", node, s=span) if count is None else tree.literal(count)
            )
            if count is None and len(span.args) == 1:
                length = span.args[0]
            if self.strategy not in strategies.ROLLED:
                pairs.append((job.fresh("turn"), tree.expression("RT.numbers(s)", node, s=span)))
        strategies.drop_starts(self.block, node)
        position = self.block.index(node) + 1
        native = self._is_native(pairs, items)
        if job.target.front_end == "call" and self.strategy in strategies.ROLLED or native:
            for name, item in items.items():
                if native or self._stacks(item, pairs):
                    broadcast.settle(job, self.block, position, name, self.flow.type(item))
        if (
            self.state
            or self.strategy == "while"
            or length is not None
            and self.strategy == "map_fn"
        ):
            return self._scan(body, pairs, items, length, stop)
        name = job.fresh(f"{next(iter(items), 'loop')}_of")
        result = tree.pack_if_many(list(items.values()), node)
        form = "native_vmap" if native else "map" if self.strategy == "vmap" else self.strategy
        walked = [broadcast.as_one_tensor(job, one) if native else one for _, one in pairs]
        mapped = footprint.measured(job, node, name)
        call = tree.expression(f"RT.{form}(f, walked)", node, f=mapped, walked=walked)
        if len(items) != 1 and not native:
            call.keywords.append(gast.keyword("outputs", tree.literal(len(items), node)))
        return [
            _function(name, [n for n, _ in pairs], body, result, node),
            self._store(list(items), call),
        ]

    def _stacks(self, item: Node, pairs: list[loops.Source]) -> bool:
        """Whether a rolled loop is sure to give its items as one tensor.

        One that the build has to unroll gives a list, if they turn out to differ.
        """
        steady = all(getattr(self.flow.head[self.node].get(x), "settled", 0) for x in self.state)
        like = all(broadcast.can_stack(self.flow.type(source)) for _, source in pairs)
        known = getattr(self.flow.type(item), "settled", False)
        return known or (steady and like) or self.job.dynamic or self.grows

    def _is_native(self, pairs: list[loops.Source], items: dict[str, Node]) -> bool:
        """Whether the facts show all that the `map` helper would check."""
        kinds = [self.flow.type(source) for _, source in pairs]
        if self.strategy != "vmap" or not all(
            isinstance(self.flow.type(one), Tensor) for one in items.values()
        ):
            return False
        if self.job.target.front_end == "call" and self.job.effects(effects.COSTLY):
            if self.job.effects(effects.FOREIGN, self.node):
                return False  # if an operator has no batching rule, the helper spares a build
        if self.job.target.front_end == "call" and self.node not in self.job.loop_state.limits:
            made = [self.flow.type(one) for one in items.values()]
            if any(getattr(kind, "dtype", None) is None for kind in made):
                return False  # what an unknown operator gives is only taken to be a tensor
        if self.flow.trip_count(self.node):
            return all(map(broadcast.can_stack, kinds))
        declared = self.job.arguments.keys() - set(tree.stores(self.job.function.body))
        if self.job.target.front_end == "file" and tree.identifier(pairs[0][1]) not in declared:
            return False  # what a call gives may be a tuple, whose items vmap would take apart
        later = self.block[self.block.index(self.node) + 1 :]
        parents = tree.parents(later)
        stacked = all(
            tree.form(parents[n]) == "stack" for c in items for n in tree.mentions(later, c)
        )
        return (
            stacked and len(kinds) == 1 and is_strong(kinds[0])
        )  # no iterations is an error anyway

    def _scan(
        self,
        body: Block,
        pairs: list[loops.Source],
        items: dict[str, Node],
        length: Node,
        stop: str | None,
    ) -> Block:
        node, name = self.node, self.job.fresh("step")
        parameters, first = self._entry()
        result = tree.pack_if_many([*self.state, *items.values()], node)
        walked = [source for _, source in pairs]
        call = tree.expression(
            "RT.scan(f, first, walked)", node, f=name, first=first, walked=walked
        )
        options = {
            "length": length,
            "outputs": tree.literal(len(items), node) if items else None,
            "stop": tree.literal(self.state.index(stop), node) if stop else None,
            "ordered": tree.literal(True, node) if self.ordered else None,
            "draws": tree.literal(True, node) if self.draws else None,
            "grows": tree.literal(True, node) if self.grows else None,
            "unroll": tree.literal(2, node) if self.doubled else None,
        }
        call.keywords = [gast.keyword(key, value) for key, value in options.items() if value]
        step = _function(name, parameters + [n for n, _ in pairs], body, result, node)
        return [step, self._store([*self.state, *items], call)]

    def _detach_flags(self) -> None:
        """Stop the gradient of each mask from outside the loop, since no kernel adds up boolean
        gradients.
        """
        own = set(tree.stores(self.node))
        for node in list(tree.walk(self.node.body)):
            kind = self.flow.type(node)
            if type(node) is gast.Name and node.id not in own and is_strong(kind):
                if getattr(kind, "dtype", None) == "bool":
                    tree.wrap(node, "RT.detach(_)")

    def _lower_for_vmap(self) -> None:
        """Respell `.sum()` and `.max()`, which MindSpore's vmap unrolls, and the products that it
        gets wrong.
        """
        for node in list(tree.walk(self.node.body))[::-1]:
            call = self.flow.calls.get(node)
            product = isinstance(getattr(node, "op", None), gast.MatMult) and tree.children(node)
            if call is not None and call.name in ("matmul", "mm", "bmm", "mv"):
                product = [call.nodes["x"], call.nodes["y"]]
            if product and isinstance(node, gast.expr):
                tree.become(node, tree.expression("RT.safe_matmul(both)", node, both=product))
                continue
            if call is None or call.name not in ("sum", "max", "min") or call.library == "object":
                continue
            axis, keep = call.value("axis"), call.value("keepdims", False)
            if UNKNOWN in (axis, keep) or not isinstance(self.flow.type(node), Tensor):
                continue
            given = (
                [tree.literal(axis), tree.literal(keep)]
                if keep
                else [tree.literal(axis)] * (axis is not None)
            )
            tree.become(
                node,
                tree.expression(f"RT.{call.name}(x, more)", node, x=call.nodes["x"], more=given),
            )
