"""Turn a branch on a tensor into a select, or mark it as a real conditional.

    def f(x=ones(3), total=ones()):  # under a tape
        if total > 0:
            y = x * tf.sqrt(total)
        else:
            y = x * 0.1
        return y

becomes

    def f(x, total):
        taken = total > 0
        x_masked = RT.where(taken, x, RT.filled((), 1, "float32"))
        total_masked = RT.where(taken, total, RT.filled((), 1, "float32"))
        y_if = x_masked * tf.sqrt(total_masked)
        y_else = x * 0.1
        y = RT.where(taken, y_if, y_else)
        return y

A select runs both arms. Each arm reads its inputs through a mask, so that the arm not taken can't
put a NaN in a gradient.
"""

from __future__ import annotations

import math

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.flow import Flow, is_bound
from transpile.passes.analyse.types import (
    UNKNOWN,
    UNSET,
    Mapping,
    Mixed,
    Record,
    Seq,
    Tensor,
    Type,
    is_dynamic,
    is_number,
    is_weak,
    length_of,
    sizes_of,
    variety,
)
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node

_MOST_OPERATORS = 24
_MOST_ELEMENTS = 1 << 18


def run(job: Job) -> None:
    done: set[Node] = set()
    while not job.restart:
        found = job.statements(gast.If, inner_first=True)
        waiting = {node for _, node in found if node not in done}
        ready = [
            (block, node)
            for block, node in found
            if node in waiting and not any(n in waiting for n in tree.walk(node.body + node.orelse))
        ]
        if not ready:
            break
        done.update(node for _, node in ready)
        parents = job.parents()
        edits = [_Branch(job, block, node, parents.get(node)).rewrite() for block, node in ready]
        if any(edits):
            job.changed()


def is_graph_value(kind: Type) -> bool:
    """Whether a conditional or a rolled loop can hand the value on."""
    if isinstance(kind, Seq | Mapping):
        return length_of(kind) is not None and all(map(is_graph_value, variety(kind)))
    if isinstance(kind, Record):
        return all(is_graph_value(value) for _, value in kind.fields)
    helper = type(kind).__name__ == "Method" and "TensorArray" in repr(kind)
    return isinstance(kind, Tensor) or kind is UNKNOWN or helper


def as_tensor(name: str, kind: Type, wanted: Type, at: Node) -> Block:
    """The statement, if one is needed, that makes a Python number the tensor that stands for it."""
    if not (is_number(kind) or is_weak(kind)) or not is_weak(wanted) or kind == wanted:
        return []
    dtype = tree.literal(getattr(wanted, "dtype", None) or "float64")
    return tree.statements("x = RT.number(x, dtype)", at, x=name, dtype=dtype)


def is_alias(flow: Flow, kind: Type) -> bool:
    """Whether a value may be a weight that is updated later, where a graph would hold a copy."""
    found = flow.effects_in(flow.function, (effects.STATE,))
    return getattr(kind, "variable", False) and bool(found)


def ranks_differ(kinds: list[Type]) -> bool:
    shapes = (getattr(kind, "shape", None) for kind in kinds)
    return len({len(shape) for shape in shapes if shape is not None}) > 1


class _Branch:
    def __init__(self, job: Job, block: Block, node: Node, owner: Node) -> None:
        """`owner` is the statement that the branch stands in."""
        self.job, self.flow, self.live, self.block, self.node = job, job.flow, job.live, block, node
        self.owner = owner
        self.outputs = job.live.outliving(node)

    def rewrite(self) -> bool:
        """Rewrite the branch, if it can be. Returns whether the tree changed."""
        job, flow, node = self.job, self.flow, self.node
        if [type(one) for one in node.body] == [gast.Break] and tree.identifier(node.test):
            if job.is_rolled(self.owner):
                return False
        kind = flow.type(node.test)
        if not flow.tests_tensor(node.test):
            if sites.key_of(node) not in job.choices.sites:
                job.report(node, "B200", "kept", "its condition is a Python value")
            return False
        kept = job.is_kept(node)
        if kept and (kind is UNKNOWN or job.dialect.parses):
            if sites.key_of(node) not in job.plan.kept or kind is UNKNOWN:
                return False
        problem = self._problem()
        if kept and sites.key_of(node) in job.plan.kept:
            problem = job.plan.kept[sites.key_of(node)][1]
        if problem is not None:
            job.refuse(node, problem)
            return False
        hazard, settled = self._hazard(), self._is_settled()
        changed = self._settle_numbers()
        preferred = (
            ["cond"]
            if hazard or kept
            else ["cond", "select"]
            if self._is_dear()
            else ["select", "cond"]
        )
        strategy = next(iter(job.plan.candidates(sites.key_of(node), preferred)), None)
        if strategy is None:
            job.refuse(node, "the branch doesn't build" + job.plan.history(sites.key_of(node)))
        elif strategy == "cond":
            job.choices.outlined[node] = strategy
            if not kept:
                job.use(node, "B102", strategy, hazard or "only the arm that is taken runs")
        else:
            note = "both arms are pure and cheap"
            if job.dialect.none_gradients and self._reads_weight():
                note += "; a weight that only the other arm uses gets a zero gradient, not None"
            job.use(node, "B101", strategy, note)
            if settled:
                self._inline()
                return True
            job.choices.outlined[node] = strategy
        return changed

    def _problem(self) -> str | None:
        flow, node = self.flow, self.node
        if tree.contains(node, (gast.Return, gast.Raise, gast.Continue)) or None in flow.arms[node]:
            return "an arm of a branch on a tensor leaves the block"
        effect = self.job.pinned(node)
        sizes = sizes_of(flow.type(node.test))
        if effect or (sizes is not None and math.prod(sizes) != 1):
            return effect.why if effect else f"the condition has the shape {sizes}"
        for name in self.outputs:
            after = flow.after[node]
            if not is_bound(after, name):
                return f"only one arm of a branch on a tensor sets `{name}`"
            if is_alias(flow, after[name]):
                return f"whether `{name}` is a weight, which may be updated, depends on a tensor"
            if name in self.live.captured:
                return f"a nested function reads `{name}`, which a branch on a tensor sets"
            kinds = [(end or {})[name] for end in flow.arms[node]]
            odd = any(not (is_graph_value(k) or is_number(k) or k is UNSET) for k in kinds)
            unlike = after[name] is UNKNOWN and UNKNOWN not in kinds
            if isinstance(after[name], Mixed) or odd or unlike or not is_graph_value(after[name]):
                return f"the type of `{name}` depends on a tensor's value"
            if is_weak(after[name]) and getattr(after[name], "dtype", None) is None:
                return f"whether `{name}` is an int or a float depends on a tensor's value"
            if after[name] is UNKNOWN and any(map(is_number, kinds)):
                return f"the type of `{name}` may depend on a tensor's value"
            if self._is_taped_by_mindspore() and ranks_differ(kinds):
                return f"the rank of `{name}` depends on a tensor's value, under a gradient"
        return None

    def _is_taped_by_mindspore(self) -> bool:
        """Whether a gradient may be taken on a framework whose gradients fail where the rank is
        dynamic.
        """
        target = self.job.target
        return self.job.dialect.fragile_gradients and target.front_end == "call" and target.gradient

    def _settle_numbers(self) -> bool:
        changed = False
        for arm, end in zip((self.node.body, self.node.orelse), self.flow.arms[self.node]):
            for name in self.outputs:
                more = as_tensor(
                    name, (end or {})[name], self.flow.after[self.node][name], self.node
                )
                arm += more
                changed |= bool(more)
        return changed

    def _arms(self) -> Block:
        return self.node.body + self.node.orelse

    def _hazard(self) -> str | None:
        """Why the arm that isn't taken must not run."""
        found = self.flow.effects_in(self._arms(), effects.ANY - {effects.COSTLY})
        if found:
            return found[0].why
        if self.job.has_masks():
            return "a select would lose a Keras mask"
        for inner in tree.walk(self._arms()):
            if (
                isinstance(inner, (*tree.LOOPS, gast.Assert))
                or self.job.choices.outlined.get(inner) == "cond"
            ):
                return "an arm holds a loop, an `assert` or a real conditional"
            weighted = getattr(self.flow.calls.get(inner), "family", "") in ("dense", "norm")
            if inner in self.flow.callees or weighted:
                return f"the weights of {tree.quote(getattr(inner, 'func', inner))} can't be masked"
        if tree.mutated(self._arms()):
            return f"an arm writes into `{tree.mutated(self._arms())[0]}`"
        for name in self.outputs:
            shapes = {sizes_of((end or {})[name]) for end in self.flow.arms[self.node]} - {None}
            if self.job.dynamic and is_dynamic(self.flow.after[self.node][name]):
                return f"the arms may give `{name}` different sizes on a dynamic axis"
            if len(shapes) > 1:
                return f"the arms give `{name}` different shapes"
            if not (
                isinstance(self.flow.after[self.node][name], Tensor)
                or self.flow.after[self.node][name] is UNKNOWN
            ):
                return f"`{name}` isn't a single tensor"
        inputs = [self.flow.type(one) for one in self._inputs(self._arms())]
        if any(
            isinstance(kind, Seq | Mapping | Record) and is_graph_value(kind) for kind in inputs
        ):
            return "an arm reads from a container, which can't be masked"
        return None

    def _is_dear(self) -> bool:
        computed = [n for n in tree.walk(self._arms()) if isinstance(n, gast.Call | gast.BinOp)]
        sizes = [sizes_of(self.flow.type(node)) or () for node in computed if not tree.form(node)]
        large = any(math.prod(one) > _MOST_ELEMENTS for one in sizes)
        costly = self.flow.effects_in(self._arms(), (effects.COSTLY,))
        return bool(large or costly or len(sizes) > _MOST_OPERATORS)

    def _reads_weight(self) -> bool:
        return any(getattr(self.flow.type(n), "variable", False) for n in tree.walk(self._arms()))

    def _inputs(self, arm: Block) -> list[Node]:
        return inputs(self.job, self.node, arm)

    def _is_settled(self) -> bool:
        """Whether the facts show all that the `select` helper would check."""
        flow, node = self.flow, self.node
        for name in self.outputs:
            kind = flow.after[node][name]
            if (
                not isinstance(kind, Tensor)
                or not kind.settled
                or name in self.job.loop_state.unset
            ):
                return False
        kinds = [flow.type(one) for one in self._inputs(self._arms())]
        unsure = any(
            k is UNKNOWN or isinstance(k, Mixed) or getattr(k, "dtype", "") is None for k in kinds
        )
        plain = all(isinstance(one, gast.Assign | gast.Pass) for one in self._arms())
        return plain and not unsure and sizes_of(flow.type(node.test)) is not None

    def _inline(self) -> None:
        job, node = self.job, self.node
        kind = self.flow.type(node.test)
        exact = isinstance(kind, Tensor) and (kind.shape, kind.dtype) == ((), "bool")
        taken = job.fresh("taken")
        out = tree.statements(
            "c = test" if exact else "c = RT.truth(test)", node, c=taken, test=node.test
        )
        results = []
        for arm, side in ((node.body, "if"), (node.orelse, "else")):
            names = self._mask(arm, side, taken, out)
            for statement in arm:
                if isinstance(statement, gast.Assign):
                    tree.rename(statement.value, names)
                    names |= {one: job.fresh(f"{one}_{side}") for one in tree.stores(statement)}
                    tree.rename(statement.targets, names)
                    out.append(statement)
            results.append(names)
        for name in self.outputs:
            yes, no = (names.get(name, name) for names in results)
            out += tree.statements("y = RT.where(c, a, b)", node, y=name, c=taken, a=yes, b=no)
        tree.splice(self.block, node, out)

    def _mask(self, arm: Block, side: str, taken: str, out: Block) -> dict[str, str]:
        """Add the statements that mask the arm's inputs, and give their names."""
        job, names = self.job, dict[str, str]()
        if not (job.target.gradient or job.flow.differentiates) or is_linear(job, arm):
            return names
        pair = "x, RT.filled((), 1, dtype)" if side == "if" else "RT.filled((), 1, dtype), x"
        template = f"m = RT.where(c, {pair})"
        masked: dict[str, str] = {}
        for node in self._inputs(arm):
            kind, source = self.flow.type(node), tree.text(node)
            if isinstance(kind, Tensor) and kind.floating and not kind.weak:
                if source not in masked:
                    masked[source] = job.fresh(f"{tree.stem(node)}_masked")
                    holes = {"m": masked[source], "c": taken, "dtype": tree.literal(kind.dtype)}
                    out += tree.statements(template, self.node, x=node, **holes)
                if tree.identifier(node):
                    names[node.id] = masked[source]
                else:
                    tree.become(node, tree.name(masked[source], node))
        return names


def inputs(job: Job, branch: Node, arm: Block) -> list[Node]:
    """The names and attribute chains through which an arm reads what was there before it."""
    before = job.live.before[branch]
    found: list[Node] = []

    def visit(node: Node) -> Node | None:
        if not tree.is_path(node) or not isinstance(node.ctx, gast.Load):
            return None
        root, kind = tree.base_name(node), job.flow.type(node)
        if root == tree.FORMS or (root in job.flow.locals and root not in before):
            return node
        if isinstance(node, gast.Attribute):
            owner = job.flow.type(node.value)
            if isinstance(owner, Tensor | Seq) or type(kind).__name__ == "Method":
                return None
            if root in tree.stores(arm):
                return None
        if isinstance(kind, Tensor | Mixed | Seq | Mapping | Record) or kind is UNKNOWN:
            found.append(node)
        return node

    tree.replace(arm, visit)
    return found


def is_linear(job: Job, arm: Block) -> bool:
    """Whether a zero gradient stays zero through the arm, whatever its inputs are."""
    for node in tree.walk(arm):
        if isinstance(node, gast.Call) and tree.form(node) not in ("number", "filled", "truth"):
            return False
        if isinstance(node, gast.BinOp) and not isinstance(node.op, gast.Add | gast.Sub):
            factors = [
                getattr(job.flow.type(side), "value", math.inf) for side in (node.left, node.right)
            ]
            if not isinstance(node.op, gast.Mult) or not any(map(math.isfinite, factors)):
                return False
    return True
