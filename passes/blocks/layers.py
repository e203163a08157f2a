"""Call shared blocks in place of layers that repeat, so that each kind of block is compiled once.

    blocks = [keras.layers.Dense(3) for _ in range(3)]
    [block.build((None, 3)) for block in blocks]

    @auto_graph(strategy="reuse")
    def f(x=ones(2, 3)):
        for block in blocks:
            x = block(x)
        return x

becomes

    def f(x):
        x = RT.chain(reused_blocks(), x)
        return x

The front end makes those calls, since only it can compare the layers. A call of a container, such
as a `Sequential`, is treated as the loop that it hides.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.facts import BlockSharer
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Function,
    Known,
    OneOf,
    Operator,
    Seq,
    Type,
    sequence,
)
from transpile.passes.blocks import nested, traced
from transpile.passes.job import Job
from transpile.passes.tree import Node

_WRAPPERS = ("builtins.reversed", "builtins.list", "builtins.tuple")


def once(job: Job) -> bool:
    """Replace one list of layers, or one call of a container, by shared calls.

    Returns whether it did.
    """
    maker = job.facts.shared_calls
    if maker is None:
        return False
    parents = job.parents()
    outer = set(tree.free_names(job.function.body))
    for node in filter(tree.is_path, job.nodes(gast.Name, gast.Attribute)):
        parent = parents[node]
        if type(parent) is gast.Attribute or type(node.ctx) is not gast.Load:
            continue
        if type(parent) is gast.Call and (parent.func is node or _is_transform(job, parent, node)):
            if _single(job, maker, node, _type_of(job, node, outer), parent):
                return True
        elif node in job.flow.types and (
            _container(job, maker, node, parents)
            or any(_stages(job, maker, node, depth) for depth in nested.DEPTHS)
        ):
            return True
    return False


def _type_of(job: Job, path: Node, outer: set[Node]) -> Type:
    """Return the type of a name or attribute, also in a nested function, which the flow skips."""
    if path in job.flow.types:
        return job.flow.type(path)
    if type(path) is gast.Attribute:
        return job.flow.attribute(_type_of(job, path.value, outer), path.attr)
    if path not in outer or path.id in tree.stores(job.function.body):
        return UNKNOWN
    return job.arguments.get(path.id) or job.scope.lookup(path.id)


def _is_transform(job: Job, call: Node, argument: Node) -> bool:
    """Whether this is the framework's `grad(argument, ...)`."""
    callee = job.flow.type(call.func)
    name = callee.name if isinstance(callee, Api) else ""
    known = effects.framework_of(name) and name.rpartition(".")[2] in job.dialect.transforms
    return bool(known) and call.args[:1] == [argument]


def _is_object(kind: Type) -> bool:
    if isinstance(kind, Known):
        return callable(kind.value) and not isinstance(kind.value, type)
    return isinstance(kind, Operator) and kind.instance is not None


def _may_reuse(job: Job, loop: Node, node: Node, effect: Node) -> bool:
    """Whether to try the layers at `node`. Other lists of the loop have a chance of their own."""
    key = sites.key_of(loop)
    if job.is_kept(loop) or job.flow.effects_in(effect, (effects.PYTHON,)):
        return False
    if not job.plan.candidates(key, ["reuse"]):
        job.choices.unshared[key] = "it walks layers" + job.plan.history(key)
        return False
    return sites.key_of(node) not in job.choices.unshared


def _make(job: Job, make: Callable[..., str | None], loop: Node, node: Node, kind: Type) -> str:
    """Have the front end make the shared call for `node`.

    Returns its name, or "" if there is none.
    """
    key = sites.key_of(loop)
    name = job.fresh(f"reused_{tree.stem(node)}")
    refusal = make(name, key, kind, job.plan.forced(key) == "reuse")
    if refusal is not None:
        job.names.discard(name)
        job.choices.unshared.setdefault(key, refusal)
        job.choices.unshared[sites.key_of(node)] = refusal
        return ""
    job.choices.reused[key] = False
    job.use(loop, "L106", "reuse", "")
    return name


def _single(job: Job, maker: BlockSharer, node: Node, kind: Type, call: Node) -> bool:
    function = isinstance(kind, Function) and kind.scope is not None and kind.receiver is None
    if not (_is_object(kind) or (function and call.func is not node)):
        return False
    loop = tree.statement("for _ in ():\n pass", node)
    if not _may_reuse(job, loop, node, call):
        return False
    name = _make(job, maker.for_one, loop, node, kind)
    traced.report(job, call, sites.key_of(loop))
    if name:
        tree.become(node, tree.name(name, node))
    return bool(name)


def _container(job: Job, maker: BlockSharer, node: Node, parents: dict[Node, Node]) -> bool:
    kind = job.flow.contents(job.flow.type(node))
    if not isinstance(kind, Seq) or not isinstance(kind.item, OneOf) or kind.items is None:
        return False
    found = _element(job, node, parents)
    if found is None or not all(map(_is_object, kind.items)):
        return False
    loop, variable = found[:2]
    walked: Node = found[2]
    uses: list[Node] = [] if variable is None else _reads(loop, variable)
    calls: list[Node] = [one for one in uses if getattr(parents[one], "func", None) is one]
    outlives = variable in job.live.after[loop] or variable in job.live.captured
    twinned = len(calls) < len(uses) or outlives
    if variable is not None and (not calls or tree.stores(loop).count(variable) > 1):
        return False
    if (twinned and walked is None) or not _may_reuse(job, loop, node, loop):
        return False
    chained = loop.iter is node and not twinned and _is_chain(loop)
    name = _make(job, functools.partial(maker.for_each, chained=chained), loop, node, kind)
    for call in (one for one in tree.walk(loop.body) if one in job.flow.entered):
        traced.report(job, call, sites.key_of(loop))
    if not name:
        return False
    shared_calls = tree.expression("f()", node, f=name)
    if job.flow.type(getattr(walked, "func", None)) == Api("builtins.reversed"):
        if not twinned and walked.args == [node]:  # MindSpore would leave `reversed` to Python
            node, shared_calls = walked, tree.expression("f()[::-1]", node, f=name)
    if twinned:  # the layer itself is needed too, for an attribute or an `isinstance`
        source = tree.replace(
            [tree.clone(walked)], lambda n: shared_calls if tree.same(n, node) else None
        )
        twin = job.fresh(f"reused_{variable}")
        loop.iter = tree.expression("zip(a, b)", loop.iter, a=loop.iter, b=source[0])
        loop.target = tree.with_context(tree.pack([loop.target, twin], loop.target), gast.Store)
        for one in calls:
            one.id = twin
        return True
    tree.become(node, shared_calls)
    job.choices.reused[sites.key_of(loop)] = job.dialect.chains_blocks and walked is loop.iter
    return True


def _stages(job: Job, maker: BlockSharer, node: Node, depth: int) -> bool:
    """Share the layers of nested lists. The outermost loop over them is the site."""
    try:
        layers = nested.leaves(job, job.flow.type(node), depth)
        if not layers or not all(map(_is_object, layers)):
            return False
        loops = sorted({*nested.loops_to_calls(job, node, depth)}, key=sites.key_of)
    except nested.OtherUse:
        return False
    if not loops or any(map(job.is_kept, loops)):
        return False
    inner = [*map(sites.key_of, loops[1:])]
    if not _may_reuse(job, loops[0], node, loops[0]):
        return False
    make = functools.partial(maker.for_each, chained=False)
    if not (name := _make(job, make, loops[0], node, sequence(tuple, layers))):
        job.choices.unshared |= dict.fromkeys(inner, job.choices.unshared[sites.key_of(node)])
        return False
    job.choices.reused |= dict.fromkeys(inner, False)
    tree.become(node, nested.regrouped(job, node, depth, name))
    return True


def _reads(loop: Node, variable: str) -> list[Node]:
    return [one for one in tree.mentions(loop.body, variable) if type(one.ctx) is gast.Load]


def _element(
    job: Job, node: Node, parents: dict[Node, Node]
) -> tuple[Node, str | None, Node | None] | None:
    """Follow a container to the loop that takes its layers out.

    Gives that loop, the variable that holds each layer (None if it is called at once), and the
    expression that yields them in the loop's order (None if there is none).
    """
    route: list[int] = []
    walked: Node | None = node
    while True:
        parent = parents[node]
        callee = job.flow.type(parent.func) if type(parent) is gast.Call else None
        name = callee.name if isinstance(callee, Api) and node in parent.args else ""
        sliced = type(parent) is gast.Subscript and type(parent.slice) is gast.Slice
        if name in _WRAPPERS or (sliced and parent.value is node):
            walked = parent if walked is node else None
        elif name == "builtins.zip" or (name == "builtins.enumerate" and parent.args[0] is node):
            route.append(parent.args.index(node) if name == "builtins.zip" else 1)
        else:
            break
        node = parent
    if type(parent) is gast.For and parent.iter is node:
        target = parent.target
        for position in reversed(route):
            parts = getattr(target, "elts", [])
            plain = position < len(parts) and not tree.contains(target, gast.Starred)
            target = parts[position] if plain else None
        return (parent, target.id, walked) if type(target) is gast.Name else None
    if route or type(parent) is not gast.Subscript or parent.value is not node:
        return None
    user = loop = parents[parent]
    while loop is not None and not (
        type(loop) is gast.For and tree.reads(parent.slice) & set(tree.stores(loop.target))
    ):
        loop = parents.get(loop)
    if loop is not None and getattr(user, "func", None) is parent:
        return loop, None, None
    variable = tree.assigned_name(user)
    return (loop, variable, None) if loop is not None and variable else None


def chains(job: Job) -> None:
    """Turn each loop that only hands a value from block to block into `chain`, if the framework
    rolls that.
    """
    for loop in tree.walk(job.function.body) if job.choices.reused else ():
        if (
            type(loop) is gast.For
            and job.choices.reused.get(sites.key_of(loop))
            and _is_chain(loop)
        ):
            (step,) = loop.body
            step.value.func = tree.expression("RT.chain()", step).func
            step.value.args.insert(0, loop.iter)
            tree.become(loop, step)


def _is_chain(loop: Node) -> bool:
    """Whether the loop does `x = block(x, mask)`, and nothing else."""
    state, variable = tree.assigned_name(loop.body[0]), tree.identifier(loop.target)
    call: Node = getattr(loop.body[0], "value", None)
    if len(loop.body) > 1 or loop.orelse or not (state and variable) or type(call) is not gast.Call:
        return False
    rest = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
    steady = all(tree.is_path(one) or type(one) is gast.Constant for one in rest)
    ends = [tree.identifier(one) for one in (call.func, *call.args[:1])]
    return steady and ends == [variable, state] and not tree.reads(rest) & {state, variable}
