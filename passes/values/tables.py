"""Move Python arithmetic out of the graph, into a function that runs while the graph is built.

Several passes need this, because a graph has neither Python's precision nor its lists of numbers.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.types import UNKNOWN, Api, Known, Mapping, data, is_python
from transpile.passes.job import Job
from transpile.passes.tree import Block, Node

_LONGEST = 1_000_000


def is_static(job: Job, node: Node, varying: Collection[str]) -> bool:
    """Whether Python alone can evaluate the expression, given that `varying` names aren't known."""
    if not is_python(job.flow.type(node)) or job.flow.effects_in(node, effects.IMPURE):
        return False
    if any(tree.method_call(one)[1] in tree.MUTATORS for one in tree.walk(node)):
        return False
    if isinstance(node, gast.Slice):
        return all(is_static(job, bound, varying) for bound in tree.children(node))
    return not any(name in varying for name in tree.reads(node))


class Table:
    """A function under construction. What it needs from outside becomes its parameters."""

    def __init__(self, job: Job, inner: Collection[str], at: Node) -> None:
        self.job, self.flow, self.inner, self.at = job, job.flow, set(inner), at
        self.inputs: dict[str, tuple[str, Node, Any]] = {}
        self.libraries: dict[str, str] = {}

    def adopt(self, node: Any) -> Any:
        """A copy of some of the user's code that can stand in the function."""
        copy = tree.clone(node)
        originals = dict(zip(tree.walk(copy), tree.walk(node)))
        private = self.inner | {
            name
            for inner in tree.walk(node)
            if isinstance(inner, gast.comprehension)
            for name in tree.stores(inner.target)
        }

        def change(one: Node) -> Node | None:
            original = originals[one]
            kind = self.flow.type(original)
            if isinstance(kind, Api) and tree.identifier(one):
                self.libraries[one.id] = kind.name
            if isinstance(kind, Api) or not isinstance(one, gast.expr):
                return None
            if isinstance(kind, Known) and tree.reads(one) & private and _about_shape(one):
                return tree.literal(kind.value, one)
            leaf = tree.is_path(one) and type(kind).__name__ != "Method" or _about_shape(one)
            if (
                not leaf
                or tree.reads(one) & private
                or isinstance(getattr(one, "ctx", 0), gast.Store)
            ):
                return None
            if tree.is_path(one) and isinstance(self.flow.type(getattr(original, "value", 0)), Api):
                return None
            return tree.name(self.parameter(original), one)

        copy = tree.replace(copy, change)
        if isinstance(copy, gast.Slice):  # which can't stand outside a subscript
            bounds = [one or tree.literal(None) for one in (copy.lower, copy.upper, copy.step)]
            return tree.expression("slice(bounds)", self.at, bounds=bounds)
        return copy

    def parameter(self, node: Node, kind: Any = None) -> str:
        source = tree.text(node)
        if source not in self.inputs:
            name = tree.identifier(node) or self.job.fresh(
                "size" if _about_shape(node) else tree.stem(node)
            )
            kind = kind or self.flow.type(node)
            value = data(kind)
            if isinstance(kind, Mapping) and kind.items is not None:
                value = {key: data(item) for key, item in kind.items}
                value = UNKNOWN if any(item is UNKNOWN for item in value.values()) else value
            self.inputs[source] = name, tree.clone(node), value
        return self.inputs[source][0]

    def define(self, stem: str, body: Block) -> Node:
        """Add the function to the module, and give the call of it."""
        function = tree.statement("@RT.python\ndef table():\n body", self.at, body=body)
        for parameter, _, _ in self.inputs.values():
            function.args.args.append(gast.Name(parameter, gast.Param(), None, None))
        source = tree.text(function)
        if source not in self.job.preamble.tables:
            function.name = self.job.preamble.tables[source] = self.job.fresh(stem)
            self.job.preamble.prelude.append(function)
            self.job.declared[function.name] = Api("form.table")
        name = self.job.preamble.tables[source]
        values = [node for _, node, _ in self.inputs.values()]
        return tree.expression("name(values)", self.at, name=name, values=values)

    def evaluate(self, body: Block) -> Any:
        """What the function will return, or `UNKNOWN`. Nothing from a file is ever run."""
        values = {name: value for name, _, value in self.inputs.values()}
        if self.job.target.front_end == "file" or any(v is UNKNOWN for v in values.values()):
            return UNKNOWN
        if any(type(value) is range and len(value) > _LONGEST for value in values.values()):
            return UNKNOWN
        for name, library in self.libraries.items():
            module, _, member = library.partition(".")
            if module in ("math", "numpy"):  # only NumPy's scalar functions are ever static
                values[name] = getattr(math, member, None) if member else math
        function = tree.statement("def table():\n body", self.at, body=body)
        module = gast.gast_to_ast(gast.Module([function], []))
        for node in gast.walk(module):
            if "lineno" in node._attributes:
                node.lineno = node.end_lineno = 1
                node.col_offset = node.end_col_offset = 0
        values[tree.FORMS] = SimpleNamespace(numbers=list)
        try:
            exec(compile(module, "<table>", "exec"), values)
            return values["table"]()
        except Exception:  # the build meets the same error, and eager code then raises it
            return UNKNOWN


def _about_shape(node: Node) -> bool:
    """`len(x)`, `x.shape` or `x.shape[k]`."""
    if isinstance(node, gast.Call):
        return tree.identifier(node.func) == "len" and all(map(tree.is_path, node.args))
    if isinstance(node, gast.Subscript) and not tree.reads(node.slice):
        node = node.value
    return isinstance(node, gast.Attribute) and node.attr in ("shape", "ndim")
