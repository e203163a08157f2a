"""Replace syntax that graph mode rejects, where that needs no facts.

    def f(x=ones(3), mode="sum"):
        y: ms.Tensor = x
        match mode:
            case "sum":
                y = y.sum()
        return y

becomes

    def f(x, mode):
        y = x
        if mode == "sum":
            y = y.sum()
        return y
"""

from __future__ import annotations

from collections.abc import Callable

import gast

from transpile.passes import tree
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node

Namer = Callable[[str], str]


def run(job: Job) -> None:
    desugar(
        job.function, job.scope.class_name, job.fresh, outside_class=job.target.front_end != "file"
    )
    job.changed()


def desugar(function: Node, class_name: str, fresh: Namer, *, outside_class: bool) -> None:
    if class_name:
        _leave_class(function, class_name, outside_class)
    for scope in [n for n in tree.walk(function) if isinstance(n, gast.FunctionDef)]:
        for block, node in list(tree.each_statement(scope.body, inner_first=True)):
            replacement = _statement(node, fresh)
            if replacement is not None:
                tree.splice(block, node, replacement)


def _leave_class(function: Node, class_name: str, outside_class: bool) -> None:
    """Spell out what Python adds to code that stands in a class."""
    receiver = tree.parameters(function)[:1]
    for node in tree.walk(function.body):
        if isinstance(node, gast.Attribute):
            if node.attr.startswith("__") and not node.attr.endswith("__"):
                node.attr = f"_{class_name.lstrip('_')}{node.attr}"
        elif isinstance(node, gast.Call) and receiver:
            if tree.identifier(node.func) == "super" and not node.args:
                cls = "__class__" if outside_class else class_name
                node.args = [tree.name(cls, node), tree.name(receiver[0], node)]


def _statement(node: Node, fresh: Namer) -> Block | None:
    if isinstance(node, gast.AnnAssign):
        if node.value is None:
            return tree.statements("pass", node)
        return [tree.assign(node.target, node.value, node)]
    if isinstance(node, gast.Assign):
        return simple_assignments(node, fresh)
    if isinstance(node, gast.Match):
        return _match(node, fresh)
    return None


def simple_assignments(node: Node, fresh: Namer) -> Block | None:
    """Return the assignment as statements with one target each, or None if it is one already."""
    first = node.targets[0]
    if len(node.targets) > 1:
        shared = tree.identifier(first) or fresh("value")
        rest = node.targets[1:] if tree.identifier(first) else node.targets
        copies = [tree.assign(target, shared, node) for target in rest]
        return [tree.assign(shared, node.value, node), *copies]
    displays = gast.Tuple | gast.List
    if not isinstance(first, displays) or not isinstance(node.value, displays):
        return None
    targets, values = first.elts, node.value.elts
    if len(targets) != len(values) or any(isinstance(n, gast.Starred) for n in targets + values):
        return None
    now: Block = []
    later: Block = []
    for position, (target, value) in enumerate(zip(targets, values)):
        if later or tree.writes(target) & tree.reads(values[position + 1 :]):
            holder = fresh(f"next_{tree.stem(target)}")
            later.append(tree.assign(target, holder, node))
            target = holder
        now.append(tree.assign(target, value, node))
    return now + later


def _match(node: Node, fresh: Namer) -> Block | None:
    before: Block = []
    subject = node.subject
    if not tree.is_path(subject):
        subject = tree.name(fresh("subject"), node)
        before.append(tree.assign(subject.id, node.subject, node))
    chain: Block = []
    for case in reversed(node.cases):
        bindings: dict[str, Node] = {}
        tests = _pattern(case.pattern, subject, bindings)
        if tests is None:
            return None
        if case.guard is not None:
            tests.append(_substituted(tree.clone(case.guard), bindings))
        body = [
            tree.assign(k, tree.clone(v), case.pattern) for k, v in bindings.items()
        ] + case.body
        if tests:
            body = [tree.locate(gast.If(_joined(gast.And, tests), body, chain), case.pattern)]
        chain = body
    return before + chain


def _substituted(guard: Node, bindings: dict[str, Node]) -> Node:
    return tree.replace(guard, lambda node: tree.clone(bindings.get(tree.identifier(node) or "")))


def _joined(op: type, tests: list[Node]) -> Node:
    return tests[0] if len(tests) == 1 else tree.locate(gast.BoolOp(op(), tests), tests[0])


def _pattern(pattern: Node, subject: Node, bindings: dict[str, Node]) -> list[Node] | None:
    """The tests that the pattern makes, or None if it is one that stays as written."""

    def test(template: str, **holes: Node) -> Node:
        return tree.expression(template, pattern, subject=subject, **holes)

    parts: list[tuple[Node, Node]] = []
    if isinstance(pattern, gast.MatchValue):
        return [test("subject == value", value=pattern.value)]
    if isinstance(pattern, gast.MatchSingleton):
        return [test("subject is value", value=tree.literal(pattern.value))]
    if isinstance(pattern, gast.MatchOr):
        options = [_pattern(option, subject, {}) for option in pattern.patterns]
        if tree.stores(pattern) or not all(options):
            return None
        return [_joined(gast.Or, [_joined(gast.And, option or []) for option in options])]
    if isinstance(pattern, gast.MatchAs):
        if pattern.name:
            bindings[pattern.name] = subject
        tests, parts = [], [(pattern.pattern, subject)] if pattern.pattern else []
    elif isinstance(pattern, gast.MatchSequence):
        count = tree.literal(len(pattern.patterns))
        tests = [test("isinstance(subject, (list, tuple))"), test("len(subject) == n", n=count)]
        for position, inner in enumerate(pattern.patterns):
            parts.append((inner, test("subject[k]", k=tree.literal(position))))
    elif isinstance(pattern, gast.MatchClass) and not pattern.patterns:
        tests = [test("isinstance(subject, cls)", cls=pattern.cls)]
        for attribute, inner in zip(pattern.kwd_attrs, pattern.kwd_patterns):
            member = gast.Attribute(tree.clone(subject), attribute, gast.Load())
            parts.append((inner, tree.locate(member, pattern)))
    else:
        return None
    for inner, part in parts:
        more = _pattern(inner, part, bindings)
        if more is None:
            return None
        tests += more
    return tests
