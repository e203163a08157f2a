"""Decide what holds for the function as a whole: its framework, its effects, its kind of graph."""

from __future__ import annotations

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse import aliases, arrays, effects
from transpile.passes.analyse.causes import DOUBTS, UNANALYSED, WRITES, Cause
from transpile.passes.analyse.types import (
    Effect,
    Function,
    Method,
    Tensor,
    Type,
    holds,
    is_number,
    is_python,
)
from transpile.passes.job import Job
from transpile.passes.normalise import sizes
from transpile.passes.sites import NeedsStaticValue, Obstacle, Refusal

_HANDFUL = 4
_FIXES = {
    Cause.UNKNOWN: "use `@auto_graph`, which sees what it is, or move the call out",
    Cause.VALUE: "keep it a tensor here, and read its value in the caller",
    Cause.CREATES: "create it once, outside the function",
    Cause.OVERWRITE: "keep the value in a weight, and update that with an operator",
    Cause.WRITE: "return the value and store it in the caller, or keep it in a weight",
}


def framework(job: Job) -> None:
    found = job.flow.frameworks | job.facts.frameworks
    line = job.function.lineno
    if len(found) > 1:
        cause = "it uses both MindSpore and TensorFlow, and a graph belongs to one"
        raise Refusal("F305", line, cause, "split it into one function for each framework")
    if found and job.target.framework not in (None, *found):
        cause = f"it uses {min(found)}, but the framework is set to {job.target.framework}"
        raise Refusal("F305", line, cause, "leave the framework to be detected")
    job.framework = min(found, default=job.target.framework or job.facts.usual_framework)
    if not job.framework:
        cause = "it uses neither MindSpore nor TensorFlow"
        raise Refusal("F305", line, cause, "pass it tensors, or name the framework")


def python_effects(job: Job) -> None:
    flow, body = job.flow, job.function.body
    if tree.mutated(body) or tree.contains(body, gast.AugAssign):
        writable = job.arguments if job.has_boundary else ()
        job.interface.written = sorted(aliases.check(job.function, flow, job.live, writable))
    found = flow.effects_in(body, (effects.PYTHON,))
    if found and job.target.front_end != "file":
        raise refusal_for(min(found, key=lambda one: one.cause in DOUBTS))
    if found:
        job.jitted, job.survey.effect = False, found[0]
        if any(one.cause in WRITES and not _is_store(one.subject) for one in found):
            raise refusal_for(found[0])  # the facts may be wrong
    if job.dialect.parses:
        refuse_shifting_closures(job)
    check_result(job)
    if job.interface.written and job.jitted:
        _return_written(job)


def _is_store(target: tree.Node) -> bool:
    """Whether it binds a name or an attribute, and so changes no container."""
    return tree.is_path(target) and type(target.ctx) is gast.Store


def refusal_for(effect: Effect) -> Refusal:
    fix = _FIXES.get(effect.cause, "move it out of the function, or into the caller")
    obstacle = Obstacle.REWRITE if effect.cause in DOUBTS else Obstacle.EFFECT
    if effect.cause == Cause.UNBUILT:
        obstacle = Obstacle.UNBUILT
    return Refusal("F301", effect.line, effect.why, fix, obstacle)


def check_result(job: Job) -> None:
    if holds(job.flow.result, _is_tied_to_graph):
        cause = "it returns a function or an object that would still refer to the graph"
        raise Refusal("F304", job.function.lineno, cause, "return the tensors that it holds")
    if job.facts.numpy_scalars and holds(job.flow.result, is_number):
        cause = "it returns a number that may be a NumPy scalar, and a graph would give Python's"
        raise Refusal("F304", job.function.lineno, cause, "pass `int(...)` or `float(...)` of it")


def refuse_shifting_closures(job: Job) -> None:
    """Refuse a nested function that captures a changing variable or has defaults.

    MindSpore binds a closure's variables when it is made, and gets its defaults wrong.
    """
    stores = [*tree.stores(job.function.body), *tree.parameters(job.function)]
    repeated = {name for _, loop in job.statements(tree.LOOPS) for name in tree.stores(loop)}
    repeated |= {name for name in stores if stores.count(name) > 1}
    parents = tree.parents(job.function)
    for node in tree.walk(job.function.body):
        if isinstance(node, tree.FUNCTIONS) and node in parents:
            passed = (
                isinstance(parents[node], gast.Call)
                and tree.method_call(parents[node])[1] != "append"
            )
            if not passed and (tree.reads(node) & repeated or tree.reads(node.args.defaults)):
                cause = "a nested function captures a variable that changes"
                raise Refusal("F304", node.lineno, cause, "pass the variable as an argument")


def _is_tied_to_graph(kind: Type) -> bool:
    return isinstance(kind, Method) or (isinstance(kind, Function) and kind.scope is None)


def _return_written(job: Job) -> None:
    """Return the written arguments too, for the boundary to copy back.

    A graph can't write to its input.
    """
    body = job.function.body
    if not isinstance(body[-1], gast.Return):
        body.append(tree.statement("return None", body[-1]))
    for _, node in tree.each_statement(body):
        if isinstance(node, gast.Return):
            holes = {
                "written": tree.pack(job.interface.written, node),
                "v": node.value or tree.literal(None),
            }
            node.value = tree.expression("RT.writing(written, v)", node, **holes)
    job.changed()


def _refuse_dynamic_values(job: Job) -> None:
    """Raise `NeedsStaticValue` if unanalysed code may bake in a dynamic number or size."""
    for effect in job.survey.graph_effects:
        if effect.cause in UNANALYSED and job.interface.slots:
            raise NeedsStaticValue(
                effect.line, f"{effect.why}, and may read it", job.interface.slots
            )
        if effect.cause == Cause.UNKNOWN and not job.target.declared_axes:
            raise NeedsStaticValue(effect.line, f"{effect.why}, and may need the size")


def _note_trust(job: Job) -> None:
    """Note the statements that were taken for pure, for the trace to confirm."""
    for _, statement in job.statements(gast.stmt):
        own = [one for one in tree.children(statement) if isinstance(one, gast.expr)]
        found = [one for node in tree.walk(own) for one in job.flow.effects.get(node, ())]
        if not any(one.kind in effects.IMPURE for one in found):
            lines = {one.line for one in found if one.kind == effects.FOREIGN}
            job.survey.trusted.setdefault(statement.lineno, set()).update(lines)


def graph_traits(job: Job) -> None:
    flow, body = job.flow, job.function.body
    job.survey.graph_effects = flow.effects_in(body, (effects.RANDOM, effects.STATE))
    job.survey.traits = {one.kind for node in tree.walk(body) for one in flow.effects.get(node, ())}
    job.survey.varying_sizes |= job.dynamic or (
        job.dialect.widens_loops and bool(job.choices.growing)
    )
    varying = job.survey.varying_sizes
    job.survey.tests_sizes = job.dialect.hides_sizes and not varying and sizes.are_tested(flow)
    job.survey.large_reads = arrays.shapes_read(flow)
    if job.facts.traces and (job.loop_state.rolled or job.interface.checked):
        _note_trust(job)
    if job.dynamic or job.interface.slots:
        _refuse_dynamic_values(job)
    unrolled = any(
        one.kind == "loop" and one.strategy == "kept" and one.code not in sites.QUIET
        for one in job.choices.sites.values()
    )
    risky = job.survey.graph_effects or flow.effects_in(body, (effects.PARTIAL, effects.FOREIGN))
    rolls = any(
        strategy in ("while", "scan", "map_fn") for strategy in job.choices.outlined.values()
    )
    job.survey.may_fail = flow.effects_in(body, (effects.PARTIAL,))
    job.survey.differentiates = flow.differentiates
    # XLA would compile again for each size of a dynamic axis, and adds in an order of its own.
    unsuited = varying or job.target.deterministic
    job.survey.xla = rolls and not (risky or unrolled or flow.differentiates or unsuited)
    computed = [n for n in tree.walk(body) if isinstance(n, gast.Call | gast.BinOp | gast.Compare)]
    operators = sum(not is_python(flow.type(node)) for node in computed)
    cheap = not flow.effects_in(body, (effects.COSTLY, effects.FOREIGN))
    quiet = all(one.code == "B200" for one in job.choices.sites.values())
    job.survey.small = operators <= _HANDFUL and cheap and quiet and not job.choices.settled_sizes
    for node in tree.walk(body):
        if isinstance(node, tree.COMPREHENSIONS) and sites.key_of(node) not in job.choices.sites:
            if not isinstance(getattr(flow.type(node), "item", None), Tensor):
                job.report(node, "L200", "kept", "it runs in Python while the graph is built")
