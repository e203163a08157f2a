"""The phases and their passes, in order. `results.py` has what each phase gives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection

import gast

from transpile.passes import sites, tree
from transpile.passes.analyse.facts import Facts, Scope
from transpile.passes.analyse.flow import Env
from transpile.passes.blocks import layers
from transpile.passes.branches import selects
from transpile.passes.emit import bindings, emitter
from transpile.passes.job import Job
from transpile.passes.loops import (
    axes,
    collections,
    dropped,
    filters,
    grouping,
    items,
    keep_alive,
    outline,
    per_weight,
    random_ops,
    reductions,
    schedule,
    split,
    strategies,
)
from transpile.passes.normalise import (
    closures,
    exits,
    expand,
    idioms,
    loops,
    masks,
    records,
    returned,
    sizes,
    syntax,
    totals,
    weights,
)
from transpile.passes.results import Transpiled
from transpile.passes.sites import NeedsStaticValue, Obstacle, Plan, Refusal
from transpile.passes.survey import as_written, whole_function
from transpile.passes.target import Target
from transpile.passes.tree import Node
from transpile.passes.values import (
    checks,
    constants,
    inputs,
    numbers,
    precision,
    promote,
    stacking,
    symbolic,
    tidy,
)

Pass = Callable[[Job], None]

PHASES: dict[str, tuple[Pass, ...]] = {
    # Bring the many spellings of one thing to one, and refuse what no graph can hold.
    "normalise": (
        inputs.screen,
        syntax.run,
        whole_function.framework,
        closures.run,
        totals.run,
        constants.hoist,
        expand.run,
        whole_function.framework,
        sizes.run,
        whole_function.python_effects,
        idioms.refuse_misread,
        returned.run,
        records.run,
        masks.run,
        weights.run,
    ),
    # Make constants once, and outer tensors inputs. Starts the `Interface` and the `Preamble`.
    "capture": (
        constants.hoist,
        constants.capture,
        constants.forward_aliases,
    ),
    # Bring each loop to one form: a state, sources and collections. Gives the `LoopState`.
    "loops": (
        random_ops.ahead,
        loops.choose,
        per_weight.choose,
        random_ops.refuse_others,
        exits.returns,
        collections.reversals,
        loops.run,
        filters.run,
        exits.run,
        items.run,
        expand.run,
        schedule.run,
        promote.run,
        checks.run,
        reductions.run,
        dropped.run,
        collections.run,
        collections.last_values,
        promote.fill_unset,
    ),
    # Turn Python's numbers and lists into tensors. Completes the `Interface`.
    "values": (
        inputs.run,
        grouping.run,
        stacking.collections,
        numbers.run,
        stacking.parameters,
        axes.run,
    ),
    # Choose how each loop and branch is to run. Gives the `Choices`.
    "strategies": (
        split.run,
        selects.run,
        strategies.run,
    ),
    # Tidy up, and judge the function as a whole. Gives the `Survey`.
    "finish": (
        tidy.run,
        promote.declare,
        axes.sizes,
        symbolic.run,
        precision.run,
        whole_function.graph_traits,
        as_written.note_autograph,
    ),
    # Turn the chosen sites into functions, in the framework's spelling. Completes the `Preamble`.
    "emit": (
        keep_alive.run,
        outline.run,
        layers.chains,
        bindings.check,
        emitter.run,
    ),
}


def transpile(
    function: Node,
    arguments: Env,
    scope: Scope,
    facts: Facts,
    target: Target,
    plan: Plan,
    taken: Collection[str] = (),
) -> Transpiled:
    """Rewrite a copy of the function. Raises `Refusal` if it must not become a graph."""
    while True:
        job = Job(tree.clone(function), dict(arguments), scope, facts, target, plan)
        job.original = function
        job.names.update(taken)
        given_up = len(plan.kept) + len(plan.sliced)
        try:
            for one in itertools.chain(*PHASES.values()):
                _run(one, job)
                if job.restart:
                    break
            else:
                return job.result()
            if len(plan.kept) + len(plan.sliced) == given_up:
                (_, line, _), (_, reason) = list(plan.kept.items())[-1]
                raise Refusal(
                    "F304", line, reason, "move this code out of the function", Obstacle.REWRITE
                )
        except Refusal as error:
            error.sites = _all_kept(job, function, error)
            raise
        except (NeedsStaticValue, RecursionError):
            raise
        except Exception as error:  # a fault of ours must not stop a program that runs eagerly
            raise _fault(one, function, error) from error


def _run(one: Pass, job: Job) -> None:
    """Run a pass. Once it has given a site up, the tree may be broken, and no error counts."""
    try:
        one(job)
    except Exception:
        if not job.restart:
            raise


def check_as_written(job: Job) -> None:
    """Survey a function that is to be compiled unchanged. Raises `Refusal` if it must not be."""
    try:
        as_written.check(job)
    except (Refusal, NeedsStaticValue, RecursionError):
        raise
    except Exception as error:
        raise _fault(as_written.check, job.function, error) from error


def _fault(run: Pass, function: Node, error: Exception) -> Refusal:
    cause = f"the pass `{run.__module__}` failed ({type(error).__name__}: {error})"
    fix = "report this as a bug in transpile"
    return Refusal("F304", function.lineno, cause, fix, Obstacle.FAULT)


def _all_kept(job: Job, function: Node, error: Refusal) -> list[sites.Site]:
    found = []
    for node in tree.walk(function.body):
        if isinstance(node, (gast.If, gast.IfExp, *tree.LOOPS, *tree.COMPREHENSIONS)):
            key = sites.key_of(node)
            code, reason = job.plan.kept.get(key, (error.code, f"nothing is rewritten: {error}"))
            found.append(sites.site(key, code, "kept", reason))
    return found
