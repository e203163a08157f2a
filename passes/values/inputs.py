"""Turn the Python numbers that change from call to call into inputs of the graph.

    def f(x=ones(3), beta=0.9):
        return tf.tanh(x) * (1 - beta)

becomes

    def f_inputs(beta):
        return 1 - beta
    def f(x, beta, number_input):
        return tf.tanh(x) * number_input

The call boundary runs the first function, so the arithmetic is Python's. The analyses never see the
value of such a number. Wherever one is still read afterwards, the graph needs it, and
`NeedsStaticValue` has the planner start again with its value. Sizes of dynamic axes take the same
way where they can.
"""

from __future__ import annotations

from collections.abc import Hashable

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.flow import is_bound
from transpile.passes.analyse.types import (
    Api,
    Changing,
    Known,
    Mapping,
    Number,
    Record,
    Seq,
    Tensor,
    Type,
    is_number,
    is_python,
    is_strong,
    number_kind,
    variety,
    weaken,
)
from transpile.passes.job import Job
from transpile.passes.results import Prologue
from transpile.passes.sites import NeedsStaticValue
from transpile.passes.tree import Block, Node
from transpile.passes.values.numbers import MEETINGS

_EXACT_ON_INTEGERS = (gast.Add, gast.Sub, gast.Mult, gast.FloorDiv, gast.Mod)
_ORDERS = (gast.Eq, gast.NotEq, gast.Lt, gast.LtE, gast.Gt, gast.GtE)
_FLOATS = ("float16", "float32", "float64")
_KEYS: dict[Type, Tensor] = {
    Number(int): Tensor((None,), "int64", "number"),
    Number(slice): Tensor((None, None), "int64", "number"),
}
"""A loop's indices, and the positions in each of its windows."""


def _holds_dynamic_number(kind: Type) -> bool:
    if isinstance(kind, Seq | Mapping):
        return any(map(_holds_dynamic_number, variety(kind)))
    if isinstance(kind, Record):
        return any(_holds_dynamic_number(value) for _, value in kind.fields)
    return isinstance(kind, Number)


def _dynamic_arguments(job: Job) -> set[str]:
    if job.target.front_end != "call":
        return set()
    return {name for name, kind in job.arguments.items() if _holds_dynamic_number(kind)}


def screen(job: Job) -> None:
    """Raise `NeedsStaticValue` early for numbers that are plainly a count, index or condition."""
    if job.target.loose:
        _loosen(job)
    names = {name for name in _dynamic_arguments(job) if isinstance(job.arguments[name], Number)}
    if not names:
        return
    needed: list[Node] = []
    for node in tree.walk(job.function.body):
        if isinstance(node, gast.Slice) or tree.stem(node) == "range" and type(node) is gast.Call:
            needed.append(node)
        elif isinstance(node, gast.If | gast.IfExp) and not _only_raises(node):
            needed += [node.test] * (tree.reads(node.test) <= names)
    if found := names & tree.reads(needed):
        raise NeedsStaticValue(job.function.lineno, "it steers a shape or a branch", found)


def _loosen(job: Job) -> None:
    """Hold as tensors, from the start, the numbers that steer something and keep changing."""
    flow, body, loose = job.flow, job.function.body, job.interface.loose
    names: dict[str, str] = {}
    for name in sorted(job.arguments.keys() & job.target.loose):
        names[name] = job.fresh(f"{name}_input")
        loose[names[name]] = tree.name(name, job.function)
        job.arguments[names[name]] = weaken(job.arguments[name])
    paths: dict[Hashable, str] = {}
    for node in list(tree.walk(body))[::-1]:
        kind = flow.type(node)
        if isinstance(kind, Changing) and kind.slot in job.target.loose and tree.is_path(node):
            if tree.base_name(node) not in tree.stores(body):
                if kind.slot not in paths:
                    paths[kind.slot] = job.fresh(f"{tree.stem(node)}_input")
                    loose[paths[kind.slot]] = tree.clone(node)
                    job.arguments[paths[kind.slot]] = weaken(kind)
                tree.become(node, tree.name(paths[kind.slot], node))
    job.interface.slots |= paths.keys()
    tree.rename(body, names)
    job.changed()


def _only_raises(node: Node) -> bool:
    raises = isinstance(node, gast.If) and [type(one) for one in node.body] == [gast.Raise]
    return raises and not node.orelse


def run(job: Job) -> None:
    numbers = _dynamic_arguments(job)
    slots = job.flow.effects_in(job.function.body, (effects.CHANGING,))
    if not (
        numbers
        or slots
        or job.interface.loose
        or (job.dynamic and job.target.replays and job.target.prologue)
    ):
        return
    _Hoister(job, numbers).run()
    flow, parents = job.flow, tree.parents(job.function)
    unread = {one.subject for one in flow.effects_in(job.function, [effects.CHANGING])}
    # Of layers that are alike only one is analysed, so the same attribute of each goes with it.
    namesakes = {name for _, name in unread}
    left: set[Hashable] = unread | {one.subject for one in slots if one.subject[1] in namesakes}
    for node in tree.walk(job.function.body):
        if (name := tree.identifier(node)) in numbers:
            while _picks_one_part(job, parents[node], node):
                node = parents[node]
            left |= {name} if _holds_dynamic_number(flow.types.get(node, Number())) else set()
    if left:
        raise NeedsStaticValue(job.function.lineno, "the graph needs its value", left)
    job.interface.slots |= {one.subject for one in slots}


def _picks_one_part(job: Job, outer: Node, container: Node) -> bool:
    """Whether `outer` is a field of the container, or an item whose key is known."""
    kind = job.flow.type(container)
    if isinstance(outer, gast.Attribute):
        return isinstance(kind, Record) and outer.attr in dict(kind.fields)
    if not isinstance(outer, gast.Subscript) or outer.value is not container:
        return False
    listed = isinstance(kind, Record) or getattr(kind, "items", None) is not None
    return listed and isinstance(job.flow.type(outer.slice), Known)


class _Hoister:
    def __init__(self, job: Job, numbers: set[str]) -> None:
        self.job, self.flow, self.numbers = job, job.flow, numbers
        self.parents, self.stores = tree.parents(job.function), tree.stores(job.function.body)
        self.unsteady = {*tree.mutated(job.function.body), *job.live.captured & {*self.stores}}
        self.local = tree.local_names(job.function)
        self.ready = (
            set(job.arguments) - self.unsteady - {one.parameter for one in job.interface.captured}
        )
        """The variables that the prologue has, at the statement in hand."""
        self.steps: Block = []
        self.copied: dict[Node, tuple[Block, Node]] = {}
        """For the steps that repeat a statement: that statement, and the list that holds it."""
        self.essential: set[Node] = set()
        """The steps that must run though nothing reads them, since they may raise."""
        self.results: dict[str, Tensor] = {}
        self.seen: dict[tuple[str, Tensor], str] = {}
        self.tainted = set(numbers)
        self.slots: set[str] = set()

    def run(self) -> None:
        for name, source in self.job.interface.loose.items():
            self.results[name] = self.job.arguments[name]  # type: ignore[assignment]
            self.steps.append(tree.assign(name, source, source))
            self.slots |= tree.reads(source) - self.local
        self.ready -= self.results.keys()
        self._block(self.job.function.body)
        if self.results or self.essential:
            self._drop_unused([self.copied[step] for step in self._finish() if step in self.copied])
            self.job.changed()

    def _block(self, block: Block) -> None:
        outermost = block is self.job.function.body
        for node in list(block):
            if node not in self.flow.before or isinstance(node, gast.FunctionDef):
                continue
            stored = set(tree.stores(node))
            if outermost and (isinstance(node, gast.Assert) or _only_raises(node)):
                if self._is_python(node.test) and self._varies(node.test):
                    self.steps.append(step := self._adopt(node))
                    self.copied[step] = block, node
                    self.essential.add(step)
                    continue
            single = outermost or all(self.stores.count(name) == 1 for name in stored)
            single = single and (outermost or not stored & self.job.arguments.keys())
            if isinstance(node, gast.Assign) and single and self._define(node):
                self.copied[self.steps[-1]] = block, node
                self.ready |= stored - self.unsteady
                self.seen.clear()
                continue
            if tree.blocks(node):
                self.ready -= stored
            for field in ("test", "iter", "value"):
                if getattr(node, field, None) is not None:
                    setattr(node, field, tree.replace(getattr(node, field), self._visit))
            for inner in tree.blocks(node):
                self._block(inner)
            self.ready -= {n for n in stored if not (tree.blocks(node) and self._lasts(n, node))}

    def _lasts(self, name: str, node: Node) -> bool:
        after = self.flow.after.get(node, {})
        return is_bound(after, name) and is_python(after[name])

    def _is_table(self, node: Node) -> bool:
        return isinstance(node, gast.Call) and self.flow.type(node.func) == Api("form.table")

    def _is_python(self, node: Node) -> bool:
        """Whether the prologue can evaluate it."""
        if not is_python(self.flow.type(node)) or self.flow.effects_in(node, effects.IMPURE):
            return False
        if any(one in self.flow.callees or tree.form(one) for one in tree.walk(node)):
            return False
        if isinstance(self.flow.type(node), Known) and is_number(self.flow.type(node)):
            return True
        if isinstance(node, gast.BinOp | gast.UnaryOp | gast.Compare):
            return all(map(self._is_python, tree.children(node)))
        return tree.reads(node) & self.local <= self.ready

    def _varies(self, node: Node) -> bool:
        return any(isinstance(self.flow.type(one), Number) for one in tree.walk(node)) or bool(
            tree.reads(node) & self.tainted
        )

    def _adopt(self, node: Node) -> Node:
        """A copy in which what is known of the graph's own tensors is written out."""
        copy = tree.clone(node)
        originals = dict(zip(tree.walk(copy), tree.walk(node)))

        def change(one: Node) -> Node | None:
            kind = self.flow.type(originals[one])
            if isinstance(kind, Changing) and (name := tree.identifier(one)):
                self.slots |= {name} - self.local
            if isinstance(kind, Known) and tree.reads(one) & self.local - self.ready:
                return tree.literal(kind.value, one)
            return None

        return tree.replace(copy, change)

    def _define(self, node: Node) -> bool:
        """Repeat an assignment of Python values, or move that of a loop's tables."""
        names, value = tree.stores(node), node.value
        if tree.mutated(node) or not names:
            return False
        changing = bool(self.flow.effects_in(value, [effects.CHANGING]))
        changing |= bool(tree.reads(value) & self.tainted)
        if self._is_table(value):
            kinds = {name: self.job.declared.get(name) for name in names if name != "_"}
            tables = {n: self._table(k, changing) for n, k in kinds.items() if not is_number(k)}  # type: ignore[arg-type]
            if not all(map(self._is_python, value.args)) or None in tables.values():
                return False
            if not self._varies(value):
                return False
            self.results |= tables  # type: ignore[arg-type]
            self.job.declared |= tables  # type: ignore[arg-type]
        elif not self._is_python(value):
            return False
        self.tainted |= set(names) if changing else set()
        self.steps.append(tree.assign(tree.clone(node.targets[0]), self._adopt(value), node))
        self.essential |= {self.steps[-1]} if changing or self._is_table(value) else set()
        return True

    def _table(self, kind: Type, changing: bool) -> Tensor | None:
        """The input that takes the place of one value for each iteration."""
        if isinstance(kind, Tensor):
            return kind if kind.settled or (self.job.dynamic and kind.dtype) else None
        if not isinstance(kind, Seq) or changing or not self.job.dynamic:
            return None
        return _KEYS.get(kind.item)

    def _visit(self, node: Node) -> Node | None:
        if not isinstance(node, gast.expr) or isinstance(node, (gast.Lambda, *tree.COMPREHENSIONS)):
            return node if isinstance(node, gast.expr) else None
        kind, value, wanted = self.flow.type(node), node, None
        if tree.form(node) == "numbers" and isinstance(kind, Tensor) and kind.settled:
            value, wanted = node.args[0], kind
        elif self._is_constant(node):
            value, wanted = self.flow.calls[node].nodes["value"], kind  # type: ignore[assignment]
        elif isinstance(kind, Number) and kind.kind is not slice:
            wanted = self._meeting(node, kind)
        if wanted is None or not (self._is_python(value) and self._varies(value)):
            return None
        key = tree.text(value), wanted
        if key not in self.seen:
            name = self.seen[key] = self.job.fresh(f"{tree.stem(value, 'number')}_input")
            self.results[name] = wanted
            self.steps.append(tree.assign(name, self._adopt(value), node))
        return tree.name(self.seen[key], node)

    def _is_constant(self, node: Node) -> bool:
        """Whether it makes a tensor of a number or a list of them, and does nothing else."""
        call, kind = self.flow.calls.get(node), self.flow.type(node)
        if call is None or call.family != "constant" or call.nodes.get("value") is None:
            return False
        plain = call.types.keys() <= {"value", "dtype"} and len(node.args) <= 2
        return plain and isinstance(kind, Tensor) and kind.settled and kind.dtype != "bfloat16"

    def _meeting(self, node: Node, kind: Number) -> Tensor | None:
        """The tensor that does for a number, if the number is an operand of tensor arithmetic."""
        parent = self.parents[node]
        parent = self.parents[parent] if isinstance(parent, gast.keyword) else parent
        call, ops = self.flow.calls.get(parent), getattr(parent, "ops", [])
        compares = len(ops) == 1 and isinstance(ops[0], _ORDERS)
        if call is not None and call.family in MEETINGS:
            others = [one for name, one in call.nodes.items() if name != "condition"]
            others = others if node in others else []
        else:
            others = tree.children(parent) if compares or isinstance(parent, gast.BinOp) else []
        tensors = [k for k in map(self.flow.type, others) if isinstance(k, Tensor) and is_strong(k)]
        if not tensors:
            return None
        dtype = tensors[0].dtype
        if dtype in _FLOATS:
            return Tensor((), dtype)
        if dtype in (None, "bfloat16") and kind.kind in (int, float):
            return Tensor((), "int64" if kind.kind is int else "float64", "number")
        exact = compares or isinstance(getattr(parent, "op", None), _EXACT_ON_INTEGERS)
        whole = number_kind(kind) is int and "int" in (dtype or "")
        return Tensor((), dtype) if whole and exact else None

    def _finish(self) -> Block:
        """Add the prologue to the module. Gives the steps that it takes."""
        job, at = self.job, self.job.function
        body = [tree.statement("return x", at, x=tree.pack_if_many([*self.results], at))]
        for step in reversed(self.steps):
            if step in self.essential or {*tree.stores(step)} & tree.reads(body):
                body.insert(0, step)
        taken = list(body)
        if len(self.results) == 1 and body[1:] and tree.assigned_name(body[-2]) in self.results:
            body[-2:] = tree.statements("return x", at, x=body[-2].value)
        elif not self.results:
            body.pop()
        known = [name for name in job.arguments if name not in self.results] + sorted(self.slots)
        roots = [name for name in known if name in tree.reads(body)]
        name = job.fresh(f"{job.function.name.strip('_')}_inputs")
        function = tree.statement("def name():\n body", at, name=name, body=body)
        function.args.args = [gast.Name(one, gast.Param(), None, None) for one in roots]
        job.preamble.prelude.append(function)
        job.interface.prologue = Prologue(name, roots, self.results)
        job.arguments |= self.results
        job.function.args.args += [gast.Name(n, gast.Param(), None, None) for n in self.results]
        return taken

    def _drop_unused(self, repeated: list[tuple[Block, Node]]) -> None:
        """Remove the statements that only the prologue needs now."""
        body, unused = self.job.function.body, {node: block for block, node in repeated}
        while True:
            inside = set(tree.walk(list(unused)))
            read = {n.id for n in tree.walk(body) if type(n) is gast.Name and n not in inside}
            needed = [n for n in unused if {*tree.stores(n)} & read - self.results.keys()]
            if not needed:
                break
            for node in needed:
                del unused[node]
        for block, node in repeated:
            if node in unused:
                tree.splice(block, node, tree.statements("pass", node)[: len(block) == 1])
            elif {*tree.stores(node)} & self.results.keys():
                raise NeedsStaticValue(
                    node.lineno, "a number that the loop leaves behind is needed"
                )
