"""Give the Python effects and the tensor work in one expression statements of their own.

self.scores = tf.tanh(x * random.random())   →   drawn = random.random()
                                                 scores = tf.tanh(x * drawn)
                                                 self.scores = scores
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.types import Api, Function
from transpile.passes.dialects import is_listed
from transpile.passes.regions.roles import Roles
from transpile.passes.tree import Block, Node

_CONDITIONAL = (gast.IfExp, gast.BoolOp, gast.Lambda, gast.NamedExpr, *tree.COMPREHENSIONS)
_PARTS = (gast.keyword, gast.Starred, gast.FormattedValue, gast.Slice)
"""The nodes that can't stand alone."""
_READ_ONLY = (Cause.HOST, Cause.VALUE, Cause.OUTPUT)


def run(roles: Roles) -> None:
    while _once(roles):
        roles.job.changed()


def _once(roles: Roles) -> bool:
    edits = []
    for block, node in roles.job.statements(gast.stmt):
        if (replacement := _statement(roles, node)) is not None:
            edits.append((block, node, replacement))
    for edit in edits:
        tree.splice(*edit)
    return bool(edits)


def _statement(roles: Roles, node: Node) -> Block | None:
    field = next((one for one in ("test", "iter", "value") if getattr(node, one, None)), None)
    if field is None or isinstance(node, gast.Assert):
        return None
    value = getattr(node, field)
    hosted = roles.is_hosted(node) or _jumps(roles, node) or _uses_scope(roles, value)
    if not (hosted or type(node) is gast.Return):
        return None
    if (loop := _eager_loop(roles, node)) is not None:
        return loop
    if type(node) is gast.While:
        if node.orelse or not roles.work(value):
            return None
        leave = tree.statement("if not test:\n break", value, test=value)
        node.test, node.body = tree.literal(True, value), [leave, *node.body]
        return [node]
    if type(value) is gast.IfExp and roles.effects(value) and tree.assigned_name(node):
        holes = {"test": value.test, "y": node.targets[0], "yes": value.body, "no": value.orelse}
        return tree.statements("if test:\n y = yes\nelse:\n y = no", node, **holes)
    if type(node) is gast.AugAssign and _writes(roles, value):
        return None
    if type(node) is gast.For and not roles.effects(value):
        return None
    steers = field == "test" and bool(roles.work(node.body + node.orelse))
    if not roles.work(value) and not (steers and _draws(roles, value)):
        return None
    plain = type(node) in (gast.Assign, gast.Expr) and not roles.effects(
        getattr(node, "targets", [])
    )
    out: Block = []
    setattr(node, field, _lower(roles, value, out, followed=steers, whole=plain))
    return [*out, node] if out else None


def _jumps(roles: Roles, node: Node) -> bool:
    """Whether it is a branch that leaves a loop which Python is to run."""
    if type(node) is not gast.If or not tree.contains(
        node, (gast.Break, gast.Continue, gast.Return)
    ):
        return False
    parents, outer = roles.job.parents(), node
    while outer is not None and not isinstance(outer, tree.LOOPS):
        outer = parents.get(outer)
    return outer is not None and roles.is_hosted(outer)


def _uses_scope(roles: Roles, value: Node) -> bool:
    calls = {tree.method_call(one)[0] for one in tree.walk(value) if one is not value}
    return bool(calls - {None} and calls & roles.scopes())


def _draws(roles: Roles, node: Node) -> bool:
    return any(one.cause == Cause.HOST for one in roles.effects(node))


def _writes(roles: Roles, node: Node | Block) -> bool:
    return any(one.cause not in _READ_ONLY for one in roles.effects(node))


def _lower(roles: Roles, node: Node, out: Block, followed: bool, whole: bool = False) -> Node:
    """Move the parts of an expression to `out`, in the order in which Python evaluates them.

    It is `followed` if tensor work comes after it, and `whole` if it may stay where it is.
    """
    has_effects, works = bool(roles.effects(node)), bool(roles.work(node))
    operates, part = roles.is_operator(node), isinstance(node, _PARTS)
    closed = isinstance(node, _CONDITIONAL) or len(getattr(node, "ops", ())) > 1
    if part or (works and (has_effects or whole or not operates) and not closed):
        _operands(roles, node, out, followed or (operates and has_effects))
        moves = not part and (operates or (followed and bool(roles.own(node))))
    else:
        moves = works or (has_effects and followed)
    return _spill(roles, node, out) if moves and not whole else node


def _operands(roles: Roles, node: Node, out: Block, followed: bool) -> None:
    parts = tree.children(node)
    if type(node) is gast.Dict:
        parts = [one for pair in zip(node.keys, node.values) for one in pair if one is not None]
    callee: Node = getattr(node, "func", None)
    lowered = {}
    for position, part in enumerate(parts):
        later = parts[position + 1 :]
        after = followed or bool(roles.work(later))
        if part is callee and type(part) is gast.Attribute:
            if not tree.is_path(part):
                part.value = _lower(roles, part.value, out, after)
        elif part is not getattr(node, "format_spec", None):
            lowered[part] = new = _lower(roles, part, out, after)
            reads = new is part and tree.contains(part, (gast.Attribute, gast.Subscript))
            if reads and after and _writes(roles, later) and part is not callee:
                if not isinstance(part, _PARTS):
                    lowered[part] = _spill(roles, part, out)
                elif type(part) is not gast.Slice:
                    part.value = _spill(roles, part.value, out)
    tree.replace(node, lambda one: None if one is node else lowered.get(one, one))


def _spill(roles: Roles, value: Node, out: Block) -> Node:
    named = isinstance(value, gast.Call | gast.Attribute | gast.Subscript)
    holder = roles.job.fresh(f"{tree.stem(value)}_value" if named else "value")
    out.append(tree.assign(holder, value, value))
    return tree.name(holder, value)


def _eager_loop(roles: Roles, node: Node) -> Block | None:
    """Spell out a framework's `while_loop` of functions with effects, as eager code runs it."""
    flow = roles.job.flow
    call: Node = getattr(node, "value", None)
    call = call.value if type(call) is gast.Subscript else call
    callee = flow.type(getattr(call, "func", None))
    if not (isinstance(callee, Api) and is_listed("eager_loops", callee.name)):
        return None
    if call.keywords or len(call.args) != 3 or not roles.own(call):
        return None
    test, step, start = call.args
    functions = all(tree.is_path(n) and isinstance(flow.type(n), Function) for n in (test, step))
    if not functions or not isinstance(start, gast.Tuple | gast.List) or len(start.elts) < 2:
        return None
    names = [roles.job.fresh("carried") for _ in start.elts]
    state = [tree.name(name, call) for name in names]
    template = "while True:\n more = test(state)\n if not more:\n  break\n packed = step(state)"
    holes = {"test": test, "step": step, "state": state, "packed": tree.pack(names, call)}
    loop = tree.statement(template, call, more=roles.job.fresh("more"), **holes)
    first = [tree.assign(name, value, call) for name, value in zip(names, start.elts)]
    tree.become(call, tree.locate(type(start)(state, gast.Load()), call))
    return [*first, loop, node]
