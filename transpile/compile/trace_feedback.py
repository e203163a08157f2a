"""Compare what a trace did with what the analysis took for granted, and correct the facts."""

from __future__ import annotations

from transpile.compile.generate import Generated
from transpile.frontend.live import LiveFacts
from transpile.passes.sites import Obstacle, Refusal
from transpile.runtime.backends import Observed


def learn(facts: LiveFacts, generated: Generated, observed: Observed) -> bool:
    """Correct the facts by what a trace showed.

    Returns whether the code must be generated again.
    """
    acting = (generated.origin(*at) for at in observed.effects if at[0] == generated.path)
    impure = {call for line in acting for call in generated.transpiled.survey.trusted.get(line, ())}
    sizes = {generated.origin(*at) for at in observed.unknown_sizes}
    rewritten = generated.module is not None
    if rewritten and not (impure <= facts.impure and sizes <= facts.dynamic_sizes):
        facts.impure |= impure
        facts.dynamic_sizes |= sizes
        return True
    if sizes:
        cause = "Python needs a size that depends on a tensor's values"
        fix = "test `tf.shape(x)[0]` in its place, or mask the values in place of filtering them"
        raise Refusal("F304", min(sizes), cause, fix, Obstacle.EFFECT)
    return False
