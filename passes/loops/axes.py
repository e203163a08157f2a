"""Let loops and sizes work on axes whose size the graph doesn't know.

    @auto_graph(dynamic={"xs": [0]})
    def f(xs=ones(4, 3)):
        return tf.stack([a * b for a, b in zip(xs[1:], xs)])

becomes

    def f(xs):
        values = []
        every_a, every_b = RT.aligned(xs[1:], xs)
        for a, b in RT.iterations(every_a, every_b):
            values_item = a * b
            values.append(values_item)
        return RT.stack(values)

What needs such a size in Python raises `NeedsStaticValue`, and the planner then builds a graph for
each shape.
"""

from __future__ import annotations

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import (
    Api,
    Seq,
    Tensor,
    element_of,
    is_dynamic,
    is_python,
    length_of,
    number_kind,
)
from transpile.passes.job import Job
from transpile.passes.loops import strategies
from transpile.passes.loops.columns import whole_ranges
from transpile.passes.normalise import loops
from transpile.passes.sites import NeedsStaticValue
from transpile.passes.tree import Block, Node

_NO_VMAP = "MindSpore's vmap needs fixed shapes"


def _unsafe(job: Job) -> str:
    """Return the kind of effect that marks a read which doesn't give the size of a dynamic axis."""
    return effects.SIZE if job.dialect.hides_sizes else effects.LENGTH


def run(job: Job) -> None:
    if not job.dynamic:
        return
    if job.target.replays:
        _refuse_unrolling(job)
    for block, loop in job.loops():
        if not job.dialect.trusts_vmap and not strategies.state_of(job, loop):
            if job.flow.trip_count(loop) is None or _has_dynamic_tensor(job, loop):
                job.plan.failed.setdefault(sites.key_of(loop), {}).setdefault("vmap", _NO_VMAP)
        if job.flow.trip_count(loop) is None:
            _align(job, block, loop)
    job.changed()
    for node in list(tree.walk(job.function.body))[::-1]:
        keys = node.args[1] if tree.form(node) == "take" else None
        if keys is not None and _takes_windows(job, node):
            job.choices.may_misfit = node.lineno
        if _is_dynamic_range(job, keys) and isinstance(job.flow.type(node.args[0]), Tensor):
            _take(job, node)
        elif tree.form(node) == "numbers" and _is_dynamic_range(job, node.args[0]):
            tree.become(node, _span(node.args[0]))
    job.changed()


def _refuse_unrolling(job: Job) -> None:
    flow = job.flow
    for name, kind in job.arguments.items():
        if isinstance(kind, Seq) and kind.length is None:
            raise NeedsStaticValue(job.function.lineno, f"`{name}` is needed as a list", [name])
    for _, loop in job.statements(gast.For):
        if flow.trip_count(loop) is None and not job.is_rolled(loop):
            if sites.key_of(loop) not in job.choices.reused:
                why = job.plan.kept.get(sites.key_of(loop), ("", "it runs in Python"))[1]
                raise NeedsStaticValue(loop.lineno, f"a loop needs its trip count, since {why}")
    for node in tree.walk(job.function.body):
        if not _is_own_read(job, node) and not job.facts.traces:  # a trace gives callees a size
            for one in flow.effects.get(node, ()):
                if one.kind == _unsafe(job):
                    raise NeedsStaticValue(one.line, f"in a callee that isn't inlined, {one.why}")


def _is_own_read(job: Job, node: Node) -> bool:
    if isinstance(node, gast.Attribute):
        return node.attr == "shape" and node not in job.flow.callees
    return isinstance(node, gast.Call) and job.flow.type(node.func) == Api("builtins.len")


def _has_dynamic_tensor(job: Job, loop: Node) -> bool:
    kinds = map(job.flow.type, tree.walk(loop))
    return any(isinstance(kind, Tensor) and None in (kind.shape or ()) for kind in kinds)


def _is_dynamic_range(job: Job, node: Node | None) -> bool:
    if not isinstance(node, gast.Call) or job.flow.type(node.func) != Api("builtins.range"):
        return False
    return length_of(job.flow.type(node)) is None


def _span(counted: Node) -> Node:
    return tree.expression("RT.span(bounds)", counted, bounds=counted.args)


def _is_whole(job: Job, take: Node) -> bool:
    axis = take.args[2].value if take.args[2:] else 0
    shape = getattr(job.flow.type(take.args[0]), "shape", None)
    return bool(shape) and tree.text(take.args[1]) in whole_ranges(take.args[0], axis)


def _takes_windows(job: Job, take: Node) -> bool:
    """Whether a loop takes slices that may run past the end of a dynamic axis.

    Eager code cuts such a slice short, and a graph fails.
    """
    key = element_of(job.flow.type(take.args[1]))
    window = getattr(key, "shape", None) or number_kind(key) is slice
    return bool(window) and is_dynamic(job.flow.type(take.args[0]))


def _take(job: Job, node: Node) -> None:
    if not _is_whole(job, node):
        node.args[1] = _span(node.args[1])
        return
    axis = node.args[2].value if node.args[2:] else 0
    others = (k for k in range(len(job.flow.type(node.args[0]).shape)) if k != axis)  # type: ignore[attr-defined]
    template = "RT.transpose(x, order)" if axis else "x"
    holes = {"x": node.args[0], "order": tree.literal((axis, *others))}
    tree.become(node, tree.expression(template, node, **holes))


def _is_an_arguments_axis(job: Job, source: Node) -> bool:
    """Whether a loop walks an axis of an argument, which the call boundary never lets be empty."""
    if tree.form(source) == "take" and _is_whole(job, source):
        source = source.args[0]
    name = tree.identifier(source)
    return name in job.arguments and name not in tree.stores(job.function.body)


def _counts_from_zero(source: Node) -> bool:
    """Whether it is empty only if some tensor is."""
    counts = [n for n in tree.walk(source) if type(n) is gast.Call and tree.stem(n) == "range"]
    whole = all(len(one.args) == 1 and not tree.contains(one, gast.BinOp) for one in counts)
    return whole and not tree.contains(source, gast.Slice)


def _align(job: Job, block: Block, loop: Node) -> None:
    """Cut the loop's sources to one length, which the graph checks isn't 0."""
    pairs = loops.sources(loop)
    if len(pairs) == 1 and job.target.replays and _is_an_arguments_axis(job, pairs[0][1]):
        return
    if not all(_counts_from_zero(source) for _, source in pairs):
        job.choices.may_misfit = loop.lineno
    sources = []
    for _, source in pairs:
        if _is_dynamic_range(job, source):
            source = _span(source)
        elif is_python(element_of(job.flow.type(source))):
            source = tree.expression("RT.numbers(s)", source, s=source)
        sources.append(source)
    names = [job.fresh(f"every_{name.strip('_') or 'turn'}") for name, _ in pairs]
    call = tree.expression("RT.aligned(sources)", loop, sources=sources)
    block.insert(block.index(loop), tree.assign(tree.pack_if_many(names, loop), call, loop))
    loops.set_sources(loop, [(one, tree.name(name, loop)) for (one, _), name in zip(pairs, names)])
    job.loop_state.aligned.add(loop)


def sizes(job: Job) -> None:
    """Rewrite each read of a dynamic size so that it acts as Python's integer would."""
    if not job.dynamic:
        return
    flow = job.flow
    for node in list(tree.walk(job.function.body))[::-1]:
        noted = any(one.kind == _unsafe(job) for one in flow.effects.get(node, ()))
        if noted and _is_own_read(job, node):
            read = "RT.sizes(x)" if isinstance(node, gast.Attribute) else "RT.length(x)"
            tree.become(node, tree.expression(read, node, x=tree.children(node)[-1]))
    job.changed()
