"""Check that generated code sets each of its own variables before it reads it."""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.job import Job
from transpile.passes.tree import Block


def check(job: Job) -> None:
    """Raise if generated code reads a variable that no assignment can reach, unless the user wrote
    that.
    """
    written = _unbound(job.original.body, tree.local_names(job.original), _given(job.original))
    for function in tree.walk([*job.preamble.prelude, job.function]):
        if type(function) is gast.FunctionDef:
            found = _unbound(function.body, tree.local_names(function), _given(function)) - written
            if found:
                raise UnboundLocalError(f"the new code reads `{min(found)}` before it sets it")


def _given(function: tree.Node) -> set[str]:
    return set(tree.parameters(function))


def _unbound(block: Block, own: set[str], bound: set[str]) -> set[str]:
    """The variables of `own` that are read too early. `bound` grows by those that are set."""
    found: set[str] = set()
    for node in block:
        if isinstance(node, (*tree.LOOPS, gast.With, gast.Try)):  # an earlier iteration may have
            bound.update(tree.stores(node))
        heads = [one for one in tree.children(node) if isinstance(one, gast.expr)]
        if not tree.contains(heads, (gast.Lambda, gast.NamedExpr, gast.GeneratorExp)):
            found |= (tree.reads(heads) & own) - bound
        for inner in () if isinstance(node, tree.FUNCTIONS) else tree.blocks(node):
            found |= _unbound(inner, own, bound)
        bound.update(tree.stores(node))
    return found
