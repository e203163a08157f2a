"""A few generated programs of each family. `python -m tests.generator` runs thousands."""

import pytest
from hypothesis import given, reject, settings

from tests.generator.check import NearTie, check
from tests.generator.families import FAMILIES
from tests.generator.strategies import SETTINGS, programs
from tests.oracle import FRAMEWORKS

EXAMPLES = {"mindspore": 3, "tensorflow": 6}


@pytest.mark.parametrize("front_end", ["decorator", "source"])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_equals_eager(framework, family, front_end):
    pytest.importorskip(framework)

    @settings(SETTINGS, derandomize=True, max_examples=EXAMPLES[framework])
    @given(programs(framework, family, salt=front_end))
    def run(program):
        try:
            check(program, front_end)
        except NearTie:
            reject()

    run()
