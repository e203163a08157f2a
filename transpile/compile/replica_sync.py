"""What is left of a plan when a replica waits for the others, as an all-reduce makes it.

TensorFlow lets a replica wait only in the graph that `strategy.run` was called in: not in a
function of its own, a rolled loop or a conditional. So the trial build ends at the first wait.
"""

from __future__ import annotations

from transpile.compile.generate import Generated
from transpile.passes.sites import Plan, Refusal
from transpile.runtime.call.compiled import Compiled
from transpile.runtime.call.replicas import Inline


def notes(compiled: Compiled | None) -> list[str]:
    """What the report of a replica's graph has to add."""
    waits = compiled is not None and isinstance(compiled.run, Inline)
    return ["traced into the caller's graph, where it waits for the other replicas"] * waits


def rule_out(generated: Generated, plan: Plan, run: object) -> bool:
    """Give up the rewrites that hold a wait, or that one left untried.

    Returns whether there were any.
    """
    if not isinstance(run, Inline):
        return False
    transpiled, origins = generated.transpiled, generated.origins
    way = [one.lineno or 1 for one in run.frames if one.filename == generated.path]
    holding, later = {generated.origin(generated.path, k) for k in way}, set(origins[way[0] :])
    line = generated.origin(generated.path, way[-1])
    if any(
        key[0] == "B" and not holding.isdisjoint(transpiled.choices.spans[key])
        for key in transpiled.choices.used
    ):
        cause = "it waits for the other replicas inside a branch on a tensor"
        raise Refusal("F304", line, cause, "move the collective out of the branch")
    if transpiled.target.replays:
        cause = "it waits for the other replicas, which it can't do from a graph of its own"
        raise Refusal("F304", line, cause, "call `strategy.run` inside a `tf.function`")
    before = len(plan.kept), sum(map(len, plan.failed.values()))
    for key, candidates in transpiled.choices.used.items():
        holds, follows = (
            not lines.isdisjoint(transpiled.choices.spans[key]) for lines in (holding, later)
        )
        if key[0] == "L" and (holds or follows):
            why = "it waits" if holds else "it can't be tried out, since it follows a wait"
            plan.kept.setdefault(key, ("L202", f"{why} for the other replicas"))
        elif key[0] == "B" and follows and "select" in candidates:
            plan.failed.setdefault(key, {})["select"] = "it follows a wait for the other replicas"
    return before != (len(plan.kept), sum(map(len, plan.failed.values())))
