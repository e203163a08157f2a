"""Give every loop, branch and call that hides in an expression a statement of its own.

    def f(xs=ones(4)):
        return tf.stack([tf.sqrt(x) if x > 0 else x for x in xs])

becomes

    def f(xs):
        values = []
        for x in xs:
            if x > 0:
                chosen = tf.sqrt(x)
            else:
                chosen = x
            values.append(chosen)
        return tf.stack(values)
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Known,
    Mixed,
    Tensor,
    Type,
    is_python,
    is_strong,
    number_kind,
)
from transpile.passes.blocks import layers, traced
from transpile.passes.job import Job
from transpile.passes.normalise import fold, idioms, inline, iterators, picks, syntax, unroll
from transpile.passes.tree import Block, Node

_MOST_SWEEPS = 200
_HIDING = frozenset(
    (gast.NamedExpr, gast.UnaryOp, gast.IfExp, gast.BoolOp, gast.Call, *tree.COMPREHENSIONS)
)
_CLOSED = frozenset((gast.Lambda, gast.Name, gast.Constant, *tree.COMPREHENSIONS))
_REDUCERS = {
    "sum": ("total", "acc = start\nfor target in source:\n acc = acc + item"),
    "any": ("found", "acc = False\nfor target in source:\n acc = acc or bool(item)"),
    "all": ("every", "acc = True\nfor target in source:\n acc = acc and bool(item)"),
}


def run(job: Job) -> None:
    for _ in range(_MOST_SWEEPS):
        changed = (
            fold.once(job)
            or idioms.once(job)
            or iterators.once(job)
            or picks.once(job)
            or _Expander(job).block(job.function.body, conditional=False)
        )
        if not changed and not layers.once(job) and not unroll.once(job):
            break
        job.changed()
    _drop_unused_functions(job)


def _drop_unused_functions(job: Job) -> None:
    """Remove the nested functions that nothing calls any more, since MindSpore would still parse
    them.
    """
    if job.target.front_end == "file" and not job.inlined:
        return
    for block, node in reversed(list(tree.each_statement(job.function.body))):
        function, named = node, node.name if type(node) is gast.FunctionDef else None
        if isinstance(getattr(node, "value", None), gast.Lambda):
            function, named = node.value, tree.assigned_name(node)
        if not named or getattr(node, "decorator_list", None):
            continue
        if named not in tree.reads(job.function.body) and not tree.contains(
            function.args, gast.Call
        ):
            tree.splice(block, node, [] if len(block) > 1 else tree.statements("pass", node))
            job.changed()


class _Expander:
    def __init__(self, job: Job) -> None:
        self.job, self.flow = job, job.flow
        self.conditional = self.ordered = False
        self.sites = 0
        """How many loops and branches on a tensor the statement in hand stands in."""
        self.tests: set[Node] = set()

    def block(self, block: Block, conditional: bool) -> bool:
        changed = False
        for node in list(block):
            if node not in self.flow.before:
                continue
            is_site = isinstance(node, tree.LOOPS) or (
                type(node) is gast.If and self.flow.tests_tensor(node.test)
            )
            self.sites += is_site
            for inner in tree.blocks(node):
                changed |= self.block(inner, conditional or isinstance(node, gast.If | gast.While))
            self.sites -= is_site
            self.conditional = conditional
            replacement = self._statement(node)
            if replacement is not None:
                tree.splice(block, node, replacement or tree.statements("pass", node))
                changed = True
        return changed

    def _statement(self, node: Node) -> Block | None:
        field = next((f for f in ("test", "iter", "value") if getattr(node, f, None)), None)
        if field is None:
            return None
        value = getattr(node, field)
        if field == "test":
            self._mark_tests(value)
        if not self._needs(value):
            return (
                syntax.simple_assignments(node, self.job.fresh)
                if type(node) is gast.Assign
                else None
            )
        if isinstance(node, gast.While) and not self._is_logic(value):
            if node.orelse or self.job.is_kept(node):
                return None
            leave = tree.statement("if not test:\n break", value, test=value)
            node.test, node.body = tree.literal(True, value), [leave, *node.body]
            return [node]
        calls = (self.flow.callees.get(inner) for inner in tree.walk(value))
        self.ordered = bool(self.flow.effects_in(value, effects.IMPURE) or tree.stores(value))
        self.ordered |= any(c is not None and c.scope is None for c in calls)
        # Each call of a Keras layer fills its `losses` anew.
        self.ordered |= self.job.facts.reads_losses or any(
            getattr(inner, "attr", "") == "losses" for inner in tree.walk(value)
        )
        out: Block = []
        into = tree.assigned_name(node)
        into = (
            into if into not in tree.reads(value) and into not in self.job.live.captured else None
        )
        setattr(node, field, self._lower(value, out, into))
        leftover = type(node) is gast.Expr and isinstance(node.value, gast.Name | gast.Constant)
        if leftover or (into and tree.identifier(node.value) == into):
            return out
        return [*out, node]

    def _mark_tests(self, node: Node) -> None:
        """Note the expressions of which only the truth is used."""
        self.tests.add(node)
        if isinstance(node, gast.BoolOp) or isinstance(getattr(node, "op", None), gast.Not):
            for child in tree.children(node):
                self._mark_tests(child)

    def _is_logic(self, test: Node) -> bool:
        """Whether the test can be lowered with no statement before it."""
        wanted = [node for node in tree.walk(test) if self._hides(node)]
        return all(self._is_not(node) or self._is_plain_logic(node) for node in wanted)

    def _is_not(self, node: Node) -> bool:
        negates = isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.Not)
        return negates and self.flow.tests_tensor(node.operand)

    def _is_plain_logic(self, node: Node) -> bool:
        """Whether an `and` or an `or` can evaluate all its operands."""
        if not isinstance(node, gast.BoolOp):
            return False
        kinds = [self.flow.type(value) for value in node.values]
        flags = all(map(_is_flag, kinds))
        if not (node in self.tests or flags) or not self.flow.tests_tensor(node):
            return False
        unsure = any(not isinstance(kind, Tensor | Mixed) for kind in kinds[:-1])
        if UNKNOWN in kinds or (unsure and self.job.target.front_end == "file" and not flags):
            return False
        hidden = (
            inner for value in node.values[1:] for inner in tree.walk(value) if self._hides(inner)
        )
        safe = not self.flow.effects_in(node.values[1:], effects.ANY - {effects.COSTLY})
        return safe and all(self._is_not(one) or self._is_plain_logic(one) for one in hidden)

    def _needs(self, node: Node) -> bool:
        if type(node) in _HIDING and self._hides(node):
            return True
        if type(node) in _CLOSED:
            return False
        return any(map(self._needs, tree.children(node)))

    def _builtin(self, node: Node) -> str:
        callee = self.flow.type(node.func) if isinstance(node, gast.Call) else None
        plain = isinstance(callee, Api) and node.args and not node.keywords
        return callee.name.removeprefix("builtins.") if plain else ""  # type: ignore[union-attr]

    def _hides(self, node: Node) -> bool:
        """Whether this very node needs statements of its own."""
        if type(node) not in _HIDING or node not in self.flow.types:
            return False
        if isinstance(node, gast.NamedExpr) or self._is_not(node):
            return True
        if isinstance(node, gast.ListComp | gast.GeneratorExp | gast.DictComp):
            return not is_python(self.flow.type(node)) and not self.job.is_kept(node)
        if isinstance(node, gast.IfExp | gast.BoolOp):
            first, *rest = tree.children(node)
            self._mark_tests(first) if isinstance(node, gast.IfExp) else None
            deciding = [first] if isinstance(node, gast.IfExp) else node.values[:-1]
            if isinstance(node, gast.BoolOp) and self._is_plain_logic(node):
                return True
            if any(map(self.flow.tests_tensor, deciding)):
                return not self.job.is_kept(node) or not self.job.dialect.parses
            return any(map(self._needs, rest))
        if isinstance(node, gast.Call):
            name = self._builtin(node)
            if name in ("min", "max", *_REDUCERS):
                kind = self.flow.type(node.args[0]) if len(node.args) == 1 else self.flow.type(node)
                if is_python(kind) or isinstance(kind, Known) or self.job.is_kept(self._site(node)):
                    return False
                return len(node.args) == 1 or name == "sum" or isinstance(kind, Tensor | Mixed)
            if not self.sites and traced.takes(self.job, node):
                return False
            return inline.can_inline(self.job, node, conditional=self.conditional)
        return False

    @staticmethod
    def _site(call: Node) -> Node:
        """The loop that `sum(...)` and its kin stand for."""
        return tree.statement("for _ in ():\n pass", call.args[0])

    def _lower(self, node: Node, out: Block, into: str | None = None) -> Node:
        if not self._needs(node):
            return node
        if not self._hides(node):
            return self._operands(node, out)
        if isinstance(node, gast.NamedExpr):
            out.append(tree.assign(node.target, self._lower(node.value, out), node))
            return tree.name(node.target.id, node)
        if isinstance(node, gast.UnaryOp):
            self._mark_tests(node.operand)
            return tree.expression("RT.negate(RT.truth(x))", node, x=self._lower(node.operand, out))
        if isinstance(node, gast.BoolOp):
            return self._logic(node, out, into)
        if isinstance(node, gast.IfExp):
            holes = {"test": node.test, "yes": node.body, "no": node.orelse}
            result = into or self.job.fresh("chosen")
            out += tree.statements("if test:\n y = yes\nelse:\n y = no", node, y=result, **holes)
            return tree.name(result, node)
        if not isinstance(node, gast.Call):
            return self._comprehension(node, out, into)
        if node in self.flow.callees:
            if any(map(self._needs, tree.children(node))):
                return self._operands(node, out)  # the call itself waits for the next sweep
            result = inline.inline(self.job, node, out)
            return self._spill(result, out) if self.ordered else result
        return self._reducer(node, out, into)

    def _operands(self, node: Node, out: Block) -> Node:
        parts = tree.children(node)
        if isinstance(node, gast.Dict):
            parts = [one for pair in zip(node.keys, node.values) for one in pair if one is not None]
        last = max(position for position, part in enumerate(parts) if self._needs(part))
        lowered = {}
        for position, part in enumerate(parts[: last + 1]):
            lowered[part] = self._lower(part, out)
            if self.ordered and position < last and part is not getattr(node, "func", None):
                if isinstance(part, gast.keyword | gast.Starred):
                    part.value = self._spill(part.value, out)
                elif isinstance(part, gast.FormattedValue):
                    text = tree.locate(gast.JoinedStr([tree.detach(part)]), part)
                    part.value, part.conversion, part.format_spec = self._spill(text, out), -1, None
                elif not isinstance(part, gast.Slice):
                    lowered[part] = self._spill(lowered[part], out)
        return tree.replace(node, lambda one: None if one is node else lowered.get(one, one))

    def _spill(self, value: Node, out: Block) -> Node:
        """Evaluate now what would otherwise run after statements that must follow it."""
        if isinstance(value, gast.Constant):
            return value
        holder = self.job.fresh(f"{tree.stem(value)}_before" if tree.is_path(value) else "value")
        out.append(tree.assign(holder, value, value))
        return tree.name(holder, value)

    def _logic(self, node: Node, out: Block, into: str | None) -> Node:
        is_and = isinstance(node.op, gast.And)
        if self._is_plain_logic(node):
            template = "RT.both(a, b)" if is_and else "RT.either(a, b)"
            truths = [self._truth(value, self._lower(value, out)) for value in node.values]
            result = truths[0]
            for other in truths[1:]:
                result = tree.expression(template, node, a=result, b=other)
            return result
        result = into or self.job.fresh("condition" if node in self.tests else "chosen")
        first, *rest = node.values
        second = rest[0] if len(rest) == 1 else tree.locate(gast.BoolOp(node.op, rest), rest[0])
        if node in self.tests:
            first, second = (tree.expression("bool(x)", node, x=one) for one in (first, second))
            if self.flow.type(node.values[0]) is UNKNOWN or UNKNOWN in map(self.flow.type, rest):
                first, second = (
                    tree.expression("RT.truth(x)", node, x=one.args[0]) for one in (first, second)
                )
        template = "y = a\nif y:\n y = b" if is_and else "y = a\nif y:\n pass\nelse:\n y = b"
        out += tree.statements(template, node, y=result, a=first, b=second)
        return tree.name(result, node)

    def _truth(self, original: Node, lowered: Node) -> Node:
        if self._builtin(original) == "bool":
            lowered = lowered.args[0]
        if tree.form(lowered) in ("both", "either", "negate"):
            return lowered
        return tree.expression("RT.truth(x)", original, x=lowered)

    def _nest(self, node: Node, innermost: Block) -> Block:
        """The loops of a comprehension around some statements. Its variables stay private."""
        private = {one for clause in node.generators for one in tree.stores(clause.target)}
        inside = {id(one) for one in tree.walk(node)} - {
            id(n) for n in tree.walk(node.generators[0].iter)
        }
        names = {}
        for one in sorted(private):
            others = (n for n in tree.walk(self.job.function) if id(n) not in inside)
            if any(type(n) is gast.Name and n.id == one for n in others):
                names[one] = self.job.fresh(one)
        body = innermost
        for position, clause in reversed(list(enumerate(node.generators))):
            for test in reversed(clause.ifs):
                body = [tree.locate(gast.If(test, body, []), test)]
            loop = gast.For(clause.target, clause.iter, body, [], None)
            body = [tree.locate(loop, clause.target if position else node)]
        tree.rename([body[0].target, *body[0].body], names)
        return body

    def _comprehension(self, node: Node, out: Block, into: str | None) -> Node:
        result = into or self.job.fresh("values")
        if isinstance(node, gast.DictComp):
            step = tree.statements(
                "c[key] = value", node.value, c=result, key=node.key, value=node.value
            )
            out += tree.statements("c = {}", node, c=result)
        else:
            step = tree.statements("c.append(item)", node.elt, c=result, item=node.elt)
            out += tree.statements("c = []", node, c=result)
        out += self._nest(node, step)
        return tree.name(result, node)

    def _reducer(self, node: Node, out: Block, into: str | None) -> Node:
        name, source = self._builtin(node), node.args[0]
        if name in ("min", "max"):
            return self._extreme(node, name, out)
        stem, template = _REDUCERS[name]
        acc, item = into or self.job.fresh(stem), self.job.fresh("term")
        inner = isinstance(source, gast.GeneratorExp | gast.ListComp)
        if inner and name != "sum" and type(source) is gast.ListComp:
            inner = not self.flow.effects_in(source, effects.IMPURE | {effects.PARTIAL})
        holes = {"start": node.args[1] if len(node.args) > 1 else tree.literal(0), "acc": acc}
        holes |= {"item": source.elt if inner else item, "target": item, "source": source}
        start, loop = tree.statements(template, source, **holes)
        out += [start, *(self._nest(source, loop.body) if inner else [loop])]
        return tree.name(acc, node)

    def _extreme(self, node: Node, name: str, out: Block) -> Node:
        """Lower `min` or `max` to a loop that keeps the first of equals, as Python does, NaN
        included.
        """
        best, other = self.job.fresh("best"), self.job.fresh("other")
        step = f"if other {'>' if name == 'max' else '<'} best:\n best = other"
        if len(node.args) > 1:
            out.append(tree.assign(best, node.args[0], node))
            for value in node.args[1:]:
                out.append(tree.assign(other, value, node))
                out += tree.statements(step, value, best=best, other=other)
        else:
            values, source = self.job.fresh("values"), node.args[0]
            holes = {"values": values, "best": best, "other": other}
            if isinstance(source, gast.GeneratorExp):
                source = tree.locate(gast.ListComp(source.elt, source.generators), source)
            out.append(tree.assign(values, source, node))
            body = tree.statements(step, node, **holes)
            template = "best = values[0]\nfor other in values:\n body"
            start, loop = tree.statements(template, node, body=body, **holes)
            out += [start, loop]
        return tree.name(best, node)


def _is_flag(kind: Type) -> bool:
    """Whether eager code has a Python bool here."""
    return number_kind(kind) is bool and not is_strong(kind)
