"""Choose the loops to rewrite, and bring each `for` to one form: names over a list of sources.

    def f(h=ones(3), xs=ones(4, 3), ys=ones(4, 3)):
        for i, (a, b) in enumerate(zip(xs, reversed(ys))):
            h = ops.tanh(h * a + b * i)
        return h

becomes

    def f(h, xs, ys):
        for i, a, b in RT.iterations(range(4), xs, RT.take(ys, range(len(ys) - 1, -1, -1))):
            h = ops.tanh(h * a + b * i)
        return h

`iterations` is `zip`. A `while` that counts becomes such a `for`, and a `for` over a range that
ends at a tensor becomes a `while`.
"""

from __future__ import annotations

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects, growth
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Known,
    Mapping,
    Method,
    Mixed,
    OneOf,
    Seq,
    Tensor,
    Type,
    data,
    element_of,
    is_number,
    is_python,
    is_ragged,
    length_of,
    number_kind,
)
from transpile.passes.dialects import is_listed
from transpile.passes.job import Job
from transpile.passes.sites import Obstacle, Refusal
from transpile.passes.tree import Block, Node

Source = tuple[str, Node]

_POOR_BET = "it walks a few tensors of unknown shapes, beside layers that take longer to build"
_SHORT = 8
"""Unrolling fewer iterations than this takes less time than one more build of a few layers."""


def sources(loop: Node) -> list[Source]:
    """Each variable of a normalised loop, with what it walks."""
    return [(target.id, source) for target, source in zip(loop.target.elts, loop.iter.args)]


def set_sources(loop: Node, pairs: list[Source]) -> None:
    loop.target = tree.with_context(tree.pack([name for name, _ in pairs], loop), gast.Store)
    loop.iter = tree.expression("RT.iterations()", loop)
    loop.iter.args = [source for _, source in pairs]


def range_literal(span: range, at: Node) -> Node:
    bounds = [span.start, span.stop, span.step]
    bounds = bounds if span.step != 1 else bounds[:2] if span.start else bounds[1:2]
    return tree.expression("range(bounds)", at, bounds=[tree.literal(one) for one in bounds])


def choose(job: Job) -> None:
    flow = job.flow
    layer_calls = {node for node in job.nodes(gast.Call) if _is_layer(flow.type(node.func))}
    for _, loop in job.statements(tree.LOOPS):
        if sites.key_of(loop) in job.choices.reused:
            continue
        grown = "" if job.target.front_end == "file" else growth.grown(flow, job.live, loop)
        if job.is_kept(loop):
            refuse_unrolling(job, loop, grown)
            continue
        kinds = [flow.type(node) for node in tree.walk(loop.body) if node in flow.types]
        computes = any(isinstance(kind, Tensor | Mixed) for kind in kinds) or UNKNOWN in kinds
        effect = job.pinned(loop) or next(iter(job.effects(effects.CONVERT, loop)), None)
        shared = job.live.captured & set(tree.stores(loop))
        if flow.trip_count(loop) == 0 or loop not in flow.head:
            job.report(loop, "L200", "kept", "it has no iterations")
        elif not computes:
            job.report(loop, "L200", "kept", "it runs in Python while the graph is built")
        elif effect:
            job.keep(loop, effect.why, "L201" if effect.kind == effects.PYTHON else "")
        elif sites.key_of(loop) in job.choices.unshared:
            job.report(loop, "L202", "kept", job.choices.unshared[sites.key_of(loop)])
        elif shared:
            job.keep(loop, f"a nested function reads `{min(shared)}`, which the loop sets")
        elif job.dialect.parses and "super" in tree.reads(loop.body):
            job.keep(
                loop, "MindSpore can't call `super()` from the function that an iteration becomes"
            )
        elif obstacle := _statement_obstacle(job, loop):
            job.keep(loop, obstacle)
        elif (
            grown and not job.dialect.widens_loops and _has_dynamic_axis(flow.head[loop].get(grown))
        ):
            job.keep(loop, f"`{grown}` gets longer in each iteration")
        elif _is_poor_bet(job, loop, layer_calls):
            job.report(loop, "L202", "kept", _POOR_BET)
        else:
            job.loop_state.rolled.add(sites.key_of(loop))
            start, read = flow.before[loop], tree.reads(loop)
            job.loop_state.inputs[sites.key_of(loop)] = {x: start[x] for x in read & start.keys()}
            if grown:
                job.choices.growing.add(sites.key_of(loop))


def _has_dynamic_axis(kind: Type | None) -> bool:
    return isinstance(kind, Tensor) and None in (kind.shape or ())


def refuse_unrolling(job: Job, loop: Node, grown: str) -> None:
    """Raise `Refusal` if a loop that can't be rolled is better off in Python, around its step."""
    key, count = sites.key_of(loop), job.flow.trip_count(loop)
    if not (grown and job.target.steps) or job.plan.comments.get(key[1]) == "keep":
        return
    short = job.plan.optimize == "steps" or (count or growth.SHORT) < growth.SHORT
    if not job.flow.differentiates and (loop in job.flow.dynamic or not short):
        cause = f"`{grown}` gets longer in each iteration"
        raise Refusal("F304", loop.lineno, cause, "give it a fixed size", Obstacle.GROWTH)


def _statement_obstacle(job: Job, loop: Node) -> str:
    """Return why the loop's `with`, `raise` or `del` statements can't be in a function."""
    if tree.contains(loop.body, gast.Delete) or gast.Raise in map(type, loop.body):
        return "its body holds a `raise` or `del` statement"
    for node in tree.walk(loop.body, into_functions=False):
        if type(node) is gast.With and tree.contains(
            node, (gast.Break, gast.Continue, gast.Return)
        ):
            return "it jumps out of a `with` statement"
        for context in (item.context_expr for item in getattr(node, "items", ())):
            callee = job.flow.type(getattr(context, "func", None))
            if not (isinstance(callee, Api) and is_listed("scopes", callee.name)):
                return f"{tree.quote(context)} may have to be entered in each iteration"
    return ""


def _is_poor_bet(job: Job, loop: Node, layer_calls: set[Node]) -> bool:
    """Whether a rewrite could gain little, and would have the layers built again if it failed."""
    flow = job.flow
    if job.target.front_end == "file" or type(loop) is not gast.For:
        return False
    if job.plan.forced(sites.key_of(loop)) or job.plan.optimize == "first_call":
        return False
    if layer_calls <= set(tree.walk(loop.body)):
        return False
    reads = [node for node in tree.walk(loop) if type(node) is gast.Name and node in flow.types]
    lists = [kind for kind in map(flow.type, reads) if isinstance(kind, Seq)]
    if any(isinstance(one.item, Tensor) and not one.item.settled and one.length for one in lists):
        return (flow.trip_count(loop) or _SHORT) < _SHORT and not any(map(is_ragged, lists))
    walked = tree.reads(loop.iter)
    makers = [
        one.value for _, one in job.statements(gast.Assign) if tree.assigned_name(one) in walked
    ]
    names = (
        getattr(flow.type(getattr(one, "func", None)), "name", "") for one in (loop.iter, *makers)
    )
    return any(name.endswith((".nest.flatten", ".tree.flatten")) for name in names)


def _is_layer(callee: Type) -> bool:
    return isinstance(callee, OneOf | Known) or getattr(callee, "instance", None) is not None


def run(job: Job) -> None:
    for block, loop in job.loops(gast.While):
        _count_while(job, block, loop)
    for block, loop in job.loops():
        if not tree.form(loop.iter) and not _range_of_tensor(job, block, loop):
            _Flattener(job, block, loop).run()
    job.changed()


def uncount(job: Job) -> None:
    """Turn into a `while` each range whose bounds became tensors with an outer loop's rewrite."""
    for block, loop in job.statements(gast.For):
        walked = loop.iter.args if tree.form(loop.iter) else [loop.iter]
        if len(walked) == 1 and tree.form(loop.iter) and _ends_at_tensor(job, walked[0]):
            loop.target, loop.iter = loop.target.elts[0], walked[0]
            _range_of_tensor(job, block, loop)
            job.changed()


def _is_call(job: Job, node: Node, name: str) -> bool:
    return isinstance(node, gast.Call) and job.flow.type(node.func) == Api(name)


def _ends_at_tensor(job: Job, node: Node) -> bool:
    counted = _is_call(job, node, "builtins.range")
    return counted and any(isinstance(job.flow.type(bound), Tensor) for bound in node.args)


def _range_of_tensor(job: Job, block: Block, loop: Node) -> bool:
    if not _ends_at_tensor(job, loop.iter):
        return False
    bounds = loop.iter.args
    start, stop = (tree.literal(0, loop), bounds[0]) if len(bounds) == 1 else bounds[:2]
    step = data(job.flow.type(bounds[2])) if len(bounds) == 3 else 1
    if type(step) is not int or not tree.identifier(loop.target):
        job.refuse(loop.iter, "the step of the range depends on a tensor")
        return True
    holes = {"k": job.fresh("position"), "end": job.fresh("end"), "i": loop.target}
    template = (
        f"k = int(start)\nend = int(stop)\nwhile k {'<' if step > 0 else '>'} end:\n"
        " i = k\n k = k + step\n body"
    )
    holes |= {"start": start, "stop": stop, "step": tree.literal(step), "body": loop.body}
    new = tree.statements(template, loop, **holes)
    new[-1].orelse = loop.orelse
    tree.splice(block, loop, new)
    return True


def _count_while(job: Job, block: Block, loop: Node) -> None:
    """Turn `while i < n: ...; i = i + 1` into a `for`, if those are Python integers."""
    flow, test, rest = job.flow, loop.test, None
    if tree.form(test) == "both" and tree.form(test.args[0]) == "truth":
        test, rest = test.args[0].args[0], test.args[1]
    if not isinstance(test, gast.Compare) or len(test.ops) != 1:
        return
    counter, bound = tree.identifier(test.left), test.comparators[0]
    updates = [node for node in loop.body if tree.assigned_name(node) == counter]
    if not counter or len(updates) != 1 or tree.stores(loop.body).count(counter) != 1:
        return
    update = updates[0].value
    if not isinstance(update, gast.BinOp) or tree.identifier(update.left) != counter:
        return
    step = data(flow.type(update.right))
    sign = {gast.Add: 1, gast.Sub: -1}.get(type(update.op), 0)
    step = step * sign if type(step) is int else 0
    ahead = {gast.Lt: (1, 0), gast.LtE: (1, 1), gast.Gt: (-1, 0), gast.GtE: (-1, -1)}
    direction, extra = ahead.get(type(test.ops[0]), (0, 0))
    ends = (flow.before[loop].get(counter, UNKNOWN), flow.type(bound))
    if step * direction <= 0 or not all(is_number(k) and number_kind(k) is int for k in ends):
        return
    jumps = tree.contains(loop.body, gast.Continue) or (loop.orelse and rest is not None)
    if jumps or tree.reads(bound) & tree.writes(loop.body):
        return
    appends = tree.mutated(loop.body)
    if rest is not None and not appends:
        return  # a real `while` needs no table as long as its bound
    stop = tree.expression("n + k", loop, n=bound, k=tree.literal(extra)) if extra else bound
    holes = {"i": counter, "stop": stop, "step": tree.literal(step), "body": loop.body}
    if rest is not None:
        loop.body.insert(0, tree.statement("if RT.negate(go):\n break", rest, go=rest))
    new = tree.statement("for i in range(i, stop, step):\n body", loop, **holes)
    new.orelse = loop.orelse
    tree.splice(block, loop, [new])
    job.changed()


def _only_indexed(job: Job, loop: Node, name: str, parts: list[str]) -> bool:
    """Give the parts of a tuple their own names, if the body only ever reads `name[k]`."""
    parents = tree.parents(loop.body)
    uses = [parents[node] for node in tree.mentions(loop.body, name)]
    keys = [data(job.flow.type(getattr(use, "slice", None))) for use in uses]
    inside = all(type(key) is int and -len(parts) <= key < len(parts) for key in keys)
    if not inside or name in tree.writes(loop.body) or name in job.live.after[loop]:
        return False
    for use, key in zip(uses, keys):
        tree.become(use, tree.name(parts[key], use))
    return True


class _Flattener:
    def __init__(self, job: Job, block: Block, loop: Node) -> None:
        self.job, self.flow, self.block, self.loop = job, job.flow, block, loop
        self.found: list[tuple[str, Node, Type]] = []
        self.counters: list[tuple[str, Node]] = []
        self.unpacking: Block = []

    def run(self) -> None:
        job, loop = self.job, self.loop
        count = self.flow.trip_count(loop)
        self._add(loop.target, loop.iter, backwards=False)
        before: Block = []
        pairs, lengths = [], []
        for name, source, kind in self.found:
            item = element_of(kind)
            if not (isinstance(item, Tensor | Mixed) or item is UNKNOWN or is_python(item)):
                return job.keep(loop, f"it walks {tree.quote(source)}, whose items aren't tensors")
            if isinstance(kind, Known) and type(kind.value) is range:
                source = range_literal(kind.value[:count], source)
            elif count is not None and length_of(kind) != count:
                source = tree.expression("s[:n]", source, s=source, n=tree.literal(count))
            elif not self._is_steady(source):
                holder = job.fresh(f"{name}_values" if name.strip("_") else "iterations")
                before.append(tree.assign(holder, source, loop))
                source = tree.name(holder, loop)
            pairs.append((name, source))
            lengths.append(tree.expression("len(s)", loop, s=source))
        total = tree.literal(count, loop) if count is not None else lengths[0]
        if count is None and len(lengths) > 1:
            total = tree.expression("min(lengths)", loop, lengths=lengths)
            for position, (name, source, kind) in enumerate(self.found):
                if is_python(element_of(kind)):
                    source = tree.expression("s[:n]", loop, s=pairs[position][1], n=total)
                    pairs[position] = name, source
        for name, start in self.counters:
            span = "range(n)" if start is None else "range(k, k + n)"
            pairs.insert(0, (name, tree.expression(span, loop, n=total, k=start)))
        set_sources(loop, pairs)
        loop.body[:0] = self.unpacking
        return tree.splice(self.block, loop, [*before, loop])

    def _is_steady(self, source: Node) -> bool:
        """Whether the expression is cheap to repeat, and means the same after the loop."""
        calls = [n for n in tree.walk(source) if isinstance(n, gast.Call)]
        plain = all(
            tree.identifier(call.func) in ("range", "len") or tree.form(call) for call in calls
        )
        return plain and not tree.reads(source) & set(tree.stores(self.loop))

    def _add(self, target: Node, source: Node, backwards: bool) -> None:
        job, flow = self.job, self.flow
        width = len(target.elts) if isinstance(target, gast.Tuple | gast.List) else 0
        width = 0 if tree.contains(target, gast.Starred) else width
        plain = isinstance(source, gast.Call) and not tree.contains(source, gast.Starred)
        if plain and _is_call(job, source, "builtins.enumerate") and width == 2 and not backwards:
            start = [*source.args[1:], *(keyword.value for keyword in source.keywords), None][0]
            self.counters.append((self._name(target.elts[0]), start))
            return self._add(target.elts[1], source.args[0], False)
        if plain and _is_call(job, source, "builtins.zip") and width == len(source.args):
            lengths = {length_of(flow.type(one)) for one in source.args}
            if not (backwards or source.keywords) or (len(lengths) == 1 and None not in lengths):
                for inner, walked in zip(target.elts, source.args):
                    self._add(inner, walked, backwards)
                return None
        for name in ("reversed", "list", "tuple"):
            if plain and _is_call(job, source, f"builtins.{name}") and len(source.args) == 1:
                if not tree.reads(source) & set(tree.mutated(self.loop.body)):
                    return self._add(target, source.args[0], backwards != (name == "reversed"))
        method = flow.type(source.func) if plain else None
        if isinstance(method, Method) and method.name == "items" and width == 2:
            for inner, part in zip(target.elts, ("keys", "values")):
                view = tree.expression(f"list(d.{part}())", source, d=source.func.value)
                listed = Seq(list, flow.type(inner), length_of(flow.type(source)))
                self._found(inner, view, listed, backwards)
            return None
        kind = flow.type(source)
        pair = element_of(kind)
        if (
            isinstance(pair, Seq)
            and pair.items
            and tree.identifier(target)
            and tree.is_path(source)
        ):
            parts = [job.fresh(f"{target.id}_{k}") for k in range(len(pair.items))]
            if _only_indexed(job, self.loop, target.id, parts):
                target, width = tree.pack(parts, target), len(parts)
        if (
            isinstance(pair, Seq)
            and pair.items
            and len(pair.items) == width
            and tree.is_path(source)
        ):
            for position, inner in enumerate(target.elts):
                column = tree.expression(
                    "RT.column(s, k)", source, s=source, k=tree.literal(position)
                )
                self._found(
                    inner, column, Seq(list, pair.items[position], length_of(kind)), backwards
                )
            return None
        if isinstance(method, Method) and not isinstance(kind, Tensor) or isinstance(kind, Mapping):
            source = tree.expression("list(s)", source, s=source)
        return self._found(target, source, kind, backwards)

    def _found(self, target: Node, source: Node, kind: Type, backwards: bool) -> None:
        if backwards:
            template = "s[::-1]"
            if not is_python(element_of(kind)) and tree.is_path(source):
                template = "RT.take(s, range(len(s) - 1, -1, -1))"
            source = tree.expression(template, source, s=source)
            kind = Known(kind.value[::-1]) if isinstance(kind, Known) else kind
        self.found.append((self._name(target), source, kind))

    def _name(self, target: Node) -> str:
        taken = [entry[0] for entry in (*self.found, *self.counters)]
        if tree.identifier(target) and target.id not in taken:
            return str(target.id)
        holder = self.job.fresh("item")
        self.unpacking.append(tree.assign(target, holder, self.loop))
        return holder
