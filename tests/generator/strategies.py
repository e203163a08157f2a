"""The families as Hypothesis strategies."""

import random

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from tests.generator.families import FAMILIES

# Shrinking would cost a compile per step, and programs are a few lines long already.
SETTINGS = settings(
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def programs(framework, family, salt=0):
    """Programs of one family, each with the description of its inputs.

    Hypothesis draws one seed for all of a program's choices. Were each choice its own draw, the
    first examples would be the minimal program and its neighbours, and a short run has no others.
    `salt` makes the small seeds that it starts with give other programs.
    """
    forms = [form for form in FAMILIES[family] if framework in form.frameworks]

    def build(seed):
        source = random.Random(f"{framework} {family} {salt} {seed}")
        return source.choice(forms).build(framework, family, source)

    return st.integers(0, 2**64).map(build)
