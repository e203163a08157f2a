"""Break a pass on purpose, and see that the generated programs catch it."""

import contextlib
import importlib
import random

import pytest

from tests.generator.check import Failure, NearTie, check
from tests.generator.families import FAMILIES
from transpile.passes.branches import selects
from transpile.passes.loops import batching, reductions, strategies

ATTEMPTS = 12


def reduce_over_the_rounds(patch, framework):
    right = batching.Batcher._with_axis
    patch.setattr(
        batching.Batcher, "_with_axis", lambda self, node, call, x, _: right(self, node, call, x, 0)
    )


def leave_arms_unmasked(patch, framework):
    runtime = importlib.import_module(f"transpile.runtime.{framework}.branches")
    patch.setattr(selects._Branch, "_mask", lambda *_: {})
    patch.setattr(runtime, "_masked", _unmasked)


def _unmasked(taken, value):
    return value


def multiply_the_terms_of_a_sum(patch, framework):
    patch.setattr(reductions, "_OPERATORS", dict.fromkeys(reductions._OPERATORS, "prod"))


def overlook_carried_state(patch, framework):
    patch.setattr(strategies, "state_of", lambda job, loop: [])


def first_failure(programs):
    for program in programs:
        try:
            with contextlib.suppress(NearTie):
                check(program, "decorator")
        except Failure as failure:
            return program, failure
    pytest.fail(f"none of {ATTEMPTS} programs noticed")


@pytest.mark.parametrize(
    ("mutate", "family", "name", "symptom"),
    [
        (reduce_over_the_rounds, "reductions", "mean_loss", "result"),
        (leave_arms_unmasked, "branches", "unsafe_arm", "gradient"),
        (multiply_the_terms_of_a_sum, "reductions", "running_sum", "result"),
        (overlook_carried_state, "carried", "every_state", ""),
    ],
)
def test_broken_pass_is_caught(kit, monkeypatch, mutate, family, name, symptom):
    (form,) = [form for form in FAMILIES[family] if form.write.__name__ == name]
    programs = (form.build(kit.framework, family, random.Random(k)) for k in range(ATTEMPTS))
    with monkeypatch.context() as patch:
        mutate(patch, kit.framework)
        program, failure = first_failure(programs)
    assert symptom in failure.cause and not failure.cause.startswith("invalid program")
    check(program, "decorator")
