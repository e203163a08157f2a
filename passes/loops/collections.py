"""Bring the ways of filling a list in a loop to one: a new list, and one `append` an iteration.

    def f(xs=ones(4, 3)):
        out = ()
        for x in xs:
            out += (tf.tanh(x),)
        return out

becomes

    def f(xs):
        out = []
        for x, in RT.iterations(xs):
            out_item = tf.tanh(x)
            out.append(out_item)
        out = RT.rows(out, tuple)
        return out

Inside the loop such a list may become a stacked tensor, so `rows` makes a list of it again.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import memory
from transpile.passes.analyse.flow import appended
from transpile.passes.analyse.types import UNKNOWN, Mixed, Seq, Tensor, Type, is_strong
from transpile.passes.job import Job
from transpile.passes.normalise import exits
from transpile.passes.tree import Block, Node


def collected(loop: Node) -> dict[str, Node]:
    """The item that each iteration of a normalised loop adds to each collection."""
    local = set(tree.stores(loop.body))
    return dict(found for node in loop.body if (found := appended(node)) and found[0] not in local)


def reversals(job: Job) -> None:
    """Rewrite `out.reverse()` and `out.insert(0, x)`, which backward loops use, as slices and
    appends.
    """
    for block, node in job.statements(gast.Expr):
        name, method = tree.method_call(node.value)
        if name and method == "reverse" and isinstance(job.flow.before[node].get(name), Seq):
            tree.splice(block, node, tree.statements("c = c[::-1]", node, c=name))
            job.changed()
    for block, loop in job.loops():
        for node in loop.body:
            name, method = tree.method_call(getattr(node, "value", None))
            args = node.value.args if method == "insert" else []
            if name and len(args) == 2 and tree.text(args[0]) == "0":
                if len(tree.mentions(loop.body, name)) == 1:
                    holes = {"c": name, "more": job.fresh(f"{name}_backwards"), "item": args[1]}
                    tree.become(node, tree.statement("more.append(item)", node, **holes))
                    start, end = tree.statements("more = []\nc = more[::-1] + c", node, **holes)
                    if getattr(job.flow.before[loop].get(name), "length", None) == 0:
                        end = tree.statement("c = more[::-1]", node, **holes)
                    tree.splice(block, loop, [start, loop, end])
                    job.changed()


def run(job: Job) -> None:
    for call in job.nodes(gast.Call):
        if tree.method_call(call)[1] in ("gradient", "jacobian"):
            job.loop_state.taped |= tree.reads(call.args[1:] + call.keywords)
    for block, loop in job.in_turn(job.loops(tree.LOOPS)):
        start = job.flow.before[loop]
        for name in job.live.carried(loop):
            if isinstance(start.get(name), Seq) and _grows(loop, name) and not job.must_wait(loop):
                _collect(job, block, loop, name)


def _grows(loop: Node, name: str) -> bool:
    adds = (appended(node) for _, node in tree.each_statement(loop.body))
    return name in tree.mutated(loop.body) or any(found and found[0] == name for found in adds)


def _counts(block: Block, name: str) -> set[int]:
    """How many items the paths through a block add. -1 stands for a loop's worth."""
    totals = {0}
    for node in block:
        more = {0}
        if (appended(node) or ("",))[0] == name:
            more = {1}
        elif isinstance(node, gast.If):
            more = _counts(node.body, name) | _counts(node.orelse, name)
        elif isinstance(node, gast.With):
            more = _counts(node.body, name)
        elif tree.mentions(node, name):
            more = {-1}
        totals = {-1 if -1 in (a, b) else a + b for a in totals for b in more}
    return totals


def _collect(job: Job, block: Block, loop: Node, name: str) -> None:
    flow = job.flow
    adds = [
        (b, n, found[1])
        for b, n in tree.each_statement(loop.body)
        if (found := appended(n)) and found[0] == name
    ]
    own = sum(
        len(tree.mentions(node, name)) - len(tree.mentions(item, name)) for _, node, item in adds
    )
    if own != len(tree.mentions(loop.body, name)):
        return job.keep(loop, f"an iteration reads or changes `{name}`, which the loop is filling")
    if name in job.loop_state.taped:
        return job.keep(loop, f"a gradient is taken by the very tensors in `{name}`")
    if isinstance(loop, gast.While):
        return job.refuse(loop.test, f"`{name}` has no bound on its length")
    kinds = [flow.type(item) for _, _, item in adds]
    counts, before = _counts(loop.body, name), flow.before[loop][name]
    assert isinstance(before, Seq)
    if counts == {1} and len(adds) == 1 and _spell_out(job, *adds[0]):
        return _collect(job, block, loop, name)
    if (
        all(isinstance(item, gast.Tuple | gast.List | gast.Dict) for _, _, item in adds)
        and counts == {1}
        and not adds[1:]
    ):
        return _unzip(job, block, loop, name, *adds[0][:2])
    nested = all(_is_row(kind) for kind in kinds) and counts == {1} and before.kind is list
    nested = nested and not exits.stop_flag(loop) and job.target.front_end != "file"
    for _, _, value in adds if nested else ():
        tree.wrap(value, "RT.stack(_)")
    for kind in [] if nested else kinds:
        if not (isinstance(kind, Tensor | Mixed) or kind is UNKNOWN):
            return job.keep(loop, f"what it adds to `{name}` isn't a tensor")
    if any(getattr(kind, "variable", False) for kind in kinds):
        return job.keep(loop, f"`{name}` holds weights themselves, and not their values")
    rows = name if before.length == 0 else job.fresh(f"more_{name}")
    start, end = tree.statements("c = []", loop, c=rows), list[Node]()
    stop = [loop.body.pop()] if exits.stop_flag(loop) else []
    item = job.fresh(f"{name}_item")
    if counts == {1} and not stop and len(adds) == 1:
        holder, node, value = adds[0]
        last = holder is loop.body and tree.identifier(value)
        if last and value.id not in tree.writes(holder[holder.index(node) + 1 :]):
            holder.remove(node)
            item = value.id
        else:
            tree.splice(holder, node, [tree.assign(item, value, node)])
    elif counts <= {0, 1}:
        mask, added = job.fresh(f"{name}_mask"), job.fresh(f"{name}_added")
        masked = bool(stop) or 0 in counts
        for holder, node, value in adds:
            marks = tree.statements("added = True", node, added=added) if masked else []
            tree.splice(holder, node, [tree.assign(item, value, node), *marks])
        if masked:
            if not job.target.replays:
                return job.keep(loop, f"the length of `{name}` depends on a condition")
            holes = {"item": item, "added": added, "mask": mask, "c": rows}
            if 0 in counts:
                loop.body[:0] = tree.statements("item = RT.UNSET\nadded = False", loop, **holes)
            loop.body += tree.statements(
                "added = RT.number(added)\nmask.append(added)", loop, **holes
            )
            start += tree.statements("mask = []", loop, **holes)
            end += tree.statements("c = RT.compress(c, mask)", loop, **holes)
    elif not stop and _is_regular(job, loop, name, kinds):
        inner = job.fresh(f"{name}_of_round")
        if -1 in counts:
            tree.rename(loop.body, {name: inner})
            loop.body[:0] = tree.statements("c = []", loop, c=inner)
        parts = [job.fresh(f"{name}_part") for _ in adds]
        for (holder, node, value), part in zip(adds, parts):
            template = "c.append(v)" if -1 in counts else "part = v"
            tree.splice(holder, node, tree.statements(template, node, c=inner, part=part, v=value))
        whole = inner if -1 in counts else tree.pack(parts, loop)
        loop.body += tree.statements("item = RT.stack(c)", loop, item=item, c=whole)
        end += tree.statements("c = RT.concat(c)", loop, c=rows)
    else:
        loop.body += stop
        return job.keep(loop, f"its iterations add differing numbers of items to `{name}`")
    loop.body += [tree.statement("c.append(item)", adds[-1][1], c=rows, item=item), *stop]
    end += _restore(name, rows, before, loop)
    if nested:
        end[0].value.func.attr = "grid"
    _drop_empty_start(block, loop, rows)
    tree.splice(block, loop, [*start, loop, *end])
    return job.changed()


def _spell_out(job: Job, block: Block, node: Node, item: Node) -> bool:
    """Write a collected tuple or dict as a display of its parts. Returns whether it did."""
    kind = job.flow.type(item)
    parts = getattr(kind, "items", None)
    if not parts or getattr(kind, "kind", tuple) is not tuple or job.target.front_end == "file":
        return False
    if isinstance(item, gast.Tuple | gast.Dict):
        return False
    holder = tree.identifier(item) or job.fresh(tree.stem(item))
    if not tree.identifier(item):
        block.insert(block.index(node), tree.assign(holder, tree.detach(item), node))
    keys = range(len(parts)) if isinstance(kind, Seq) else [key for key, _ in parts]
    values = [tree.expression("c[k]", item, c=holder, k=tree.literal(key)) for key in keys]
    names = [tree.literal(key, item) for key in keys]
    display = tree.pack(values, item) if isinstance(kind, Seq) else gast.Dict(names, values)
    tree.become(item, tree.locate(display, item))
    job.changed()
    return True


def _is_row(kind: Type) -> bool:
    """Whether an item is itself a list of tensors, which the loop can hold stacked."""
    return (
        isinstance(kind, Seq) and kind.kind is list and is_strong(kind.item) and bool(kind.length)
    )


def _restore(name: str, rows: str, before: Seq, at: Node) -> Block:
    template = "more = RT.rows(more)" if before.kind is list else "more = RT.rows(more, tuple)"
    template += "" if rows == name else "\nc = c + more"
    return tree.statements(template, at, c=name, more=rows)


def _drop_empty_start(block: Block, loop: Node, name: str) -> None:
    for node in reversed(block[: block.index(loop)]):
        if tree.mentions(node, name):
            if tree.assigned_name(node) == name and getattr(node.value, "elts", None) == []:
                block.remove(node)
            return


def _is_regular(job: Job, loop: Node, name: str, kinds: list[Type]) -> bool:
    """Whether every iteration adds the same number of like tensors."""
    if len(set(kinds)) != 1 or not getattr(kinds[0], "settled", False):
        return False
    for _, node in tree.each_statement(loop.body):
        if tree.blocks(node) and tree.mentions(node, name):
            if not job.flow.trip_count(node) or tree.contains(node, gast.Break):
                return False
    return True


def _unzip(job: Job, block: Block, loop: Node, name: str, holder: Block, node: Node) -> None:
    """Fill a list of tuples or dicts as one list for each of their values."""
    before, item = job.flow.before[loop][name], (appended(node) or ("", None))[1]
    field = "values" if isinstance(item, gast.Dict) else "elts"
    parts, keys = getattr(item, field), getattr(item, "keys", [])
    if not parts or None in keys or tree.reads(keys) or tree.contains(parts, gast.Starred):
        return job.keep(
            loop, f"what it adds to `{name}` differs in form from iteration to iteration"
        )
    names = [job.fresh(f"{name}_{tree.stem(part)}") for part in parts]
    adds = [tree.statement("c.append(v)", node, c=c, v=v) for c, v in zip(names, parts)]
    tree.splice(holder, node, adds)
    values = [job.fresh(tree.stem(part)) for part in parts]
    setattr(item, field, [tree.name(value, node) for value in values])
    rebuilt = "[item for values in zip(parts)]"
    template = "c = c + " + (
        rebuilt if getattr(before, "kind", list) is list else f"tuple({rebuilt})"
    )
    end = tree.statement(template, node, c=name, item=item, values=tree.pack(values), parts=names)
    tree.splice(block, loop, [*(tree.statement("c = []", loop, c=c) for c in names), loop, end])
    job.changed()
    for one in names:
        _collect(job, block, loop, one)
    return None


def last_values(job: Job) -> None:
    """Collect each variable that is read after its loop, and not by the next iteration."""
    for block, loop in job.in_turn(job.loops()):
        flow, carried = job.flow, job.live.carried(loop)
        if (
            not flow.trip_count(loop)
            or exits.stop_flag(loop)
            or set(carried) - set(collected(loop))
        ):
            continue
        end = flow.arms[loop][0] or {}
        for name in job.live.outliving(loop):
            if name not in carried and isinstance(end.get(name), Tensor):
                table = (flow.trip_count(loop) or 0) * (memory.size_of(end[name]) or 0)
                if table > (job.target.memory or memory.FREE):
                    continue  # a rolled loop hands on the last value alone
                holes = {"x": name, "c": job.fresh(f"every_{name}")}
                loop.body += tree.statements("c.append(x)", loop, **holes)
                start, last = tree.statements("c = []\nx = c[-1]", loop, **holes)
                tree.splice(block, loop, [start, loop, last])
                job.changed()
