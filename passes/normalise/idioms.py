"""Spell out the standard library's calls that stand for a loop, and what MindSpore misreads.

    def f(xs=ones(4, 3)):
        return tf.stack(list(map(tf.tanh, xs)))

becomes

    def f(xs):
        values = []
        for item in xs:
            values.append(tf.tanh(item))
        return tf.stack(values)
"""

from __future__ import annotations

import functools
from keyword import iskeyword
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import (
    Api,
    Function,
    Known,
    Partial,
    Seq,
    instance_of,
    is_callable,
    options_of,
)
from transpile.passes.job import Job
from transpile.passes.sites import Refusal
from transpile.passes.tree import Node


def once(job: Job) -> bool:
    """Spell out the idioms in the function. Returns whether anything changed."""
    changed = False
    for node in job.nodes(gast.Call, gast.Compare) if job.facts.sees_values else ():
        other = _call(job, node) if type(node) is gast.Call else _identity(job, node)
        if other is not None:
            tree.become(node, other)
            changed = True
    return changed


def _call(job: Job, node: Node) -> Node | None:
    callee, args = job.flow.type(node.func), node.args
    if type(callee) is Known and type(callee.value) is functools.partial:
        return _applied(job, node, callee)
    if type(callee) is not Api or node.keywords or tree.contains(args, gast.Starred):
        return None
    if callee.name == "builtins.type" and len(args) == 1 and job.dialect.misreads:
        if all(map(instance_of, options_of(job.flow.type(args[0])))):
            return tree.expression("x.__class__", node, x=args[0])
    elif callee.name == "builtins.callable" and len(args) == 1 and tree.is_path(args[0]):
        answer = is_callable(job.flow.type(args[0]))
        return None if answer is None else tree.literal(answer, node)
    elif callee.name == "builtins.map" and len(args) > 1:
        if tree.is_path(args[0]) or type(args[0]) is gast.Lambda:
            return _mapped(job, node, args[0], args[1:])
    elif callee.name == "itertools.product" and len(args) > 1:
        if all(_can_walk_again(job, one) for one in args[1:]):
            names = [job.fresh("factor") for _ in args]
            return _generator(node, tree.pack(names, node), list(zip(names, args)))
    elif callee.name == "itertools.chain" and args:
        lists = all(isinstance(job.flow.contents(job.flow.type(one)), Seq) for one in args)
        if lists and tree.reads(args).isdisjoint(tree.mutated(job.function.body)):
            starred = [tree.locate(gast.Starred(one, gast.Load()), one) for one in args]
            name = job.fresh("item")
            joined = tree.locate(gast.List(starred, gast.Load()), node)
            return _generator(node, tree.name(name, node), [(name, joined)])
    return None


def _applied(job: Job, node: Node, callee: Known) -> Node | None:
    """The call of a partial's function, if it adds only constants."""
    partial, kind = callee.value, job.facts.callable(callee)
    given = {keyword.arg for keyword in node.keywords}
    if None in given or not isinstance(kind, Partial) or not tree.is_path(node.func):
        return None
    if not all(map(_is_literal, (*partial.args, *partial.keywords.values()))):
        return None
    if not all(map(_is_name, partial.keywords)):
        return None
    own = getattr(partial.func, "__name__", "")
    name = job.fresh(own if _is_name(own) else "function")
    job.facts.define(name, partial.func, kind.function)
    args = [*(tree.literal(one, node) for one in partial.args), *node.args]
    more = [(key, one) for key, one in partial.keywords.items() if key not in given]
    keywords = [*(gast.keyword(key, tree.literal(one, node)) for key, one in more), *node.keywords]
    return tree.locate(gast.Call(tree.name(name, node), args, keywords), node)


def _is_name(text: str) -> bool:
    return text.isidentifier() and not iskeyword(text)


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return type(value) in (bool, int, float, str, type(None))


def _mapped(job: Job, node: Node, function: Node, sources: list[Node]) -> Node:
    names = [job.fresh("item") for _ in sources]
    call = tree.locate(gast.Call(function, [tree.name(one, node) for one in names], []), node)
    if len(names) == 1:
        return _generator(node, call, [(names[0], sources[0])])
    zipped = tree.locate(gast.Call(tree.name("zip", node), sources, []), node)
    return _generator(node, call, [(tree.pack(names, node), zipped)])


def _can_walk_again(job: Job, node: Node) -> bool:
    """Whether an expression gives the same items each time, whatever the loop around it does."""
    kind = job.flow.type(node)
    fixed = isinstance(kind, Known) and type(kind.value) is range
    steady = not tree.reads(node) & set(tree.stores(job.function.body))
    return fixed and steady and not job.flow.effects_in(node, effects.IMPURE)


def _generator(at: Node, item: Node, clauses: list[tuple[Node, Node]]) -> Node:
    made = []
    for target, source in clauses:
        stored = tree.name(target, source) if isinstance(target, str) else tree.clone(target)
        made.append(gast.comprehension(tree.with_context(stored, gast.Store), source, [], 0))
    return tree.locate(gast.GeneratorExp(item, made), at)


def _identity(job: Job, node: Node) -> Node | None:
    """Return `==` in place of an `is` or `in` between layers, which MindSpore's graphs may get
    wrong.
    """
    own = job.flow.effects.get(node, ())
    if not job.dialect.misreads or not any(one.kind == effects.MISREAD for one in own):
        return None
    sides = [job.flow.type(side) for side in (node.left, *node.comparators)]
    if len(sides) > 2:
        return None
    if isinstance(node.ops[0], gast.In | gast.NotIn):
        return _membership(node)
    if not all(_equals_only_itself(one) for side in sides for one in options_of(side)):
        return None
    op = gast.Eq() if type(node.ops[0]) is gast.Is else gast.NotEq()
    return tree.locate(gast.Compare(node.left, [op], node.comparators), node)


def _membership(node: Node) -> Node | None:
    members = getattr(node.comparators[0], "elts", [])
    if not members or not tree.is_path(node.left) or tree.contains(members, gast.Starred):
        return None
    template, op = ("a == b", gast.Or()) if type(node.ops[0]) is gast.In else ("a != b", gast.And())
    tests = [tree.expression(template, node, a=tree.clone(node.left), b=one) for one in members]
    return tree.locate(gast.BoolOp(op, tests), node) if tests[1:] else tests[0]


def _equals_only_itself(kind: object) -> bool:
    if isinstance(kind, Function):
        return kind.receiver is None and kind.scope is not None
    instance = instance_of(kind)
    if instance is None:
        return isinstance(kind, Api)
    cls = type(instance.value)
    return (cls.__eq__, cls.__ne__) == (object.__eq__, object.__ne__)


def refuse_misread(job: Job) -> None:
    found = job.flow.effects_in(job.function.body, (effects.MISREAD,))
    if found and job.dialect.misreads:
        fix = "use `==` between layers, a named axis, a partial's own function, or a stacked list"
        raise Refusal("F304", found[0].line, found[0].why, fix)
