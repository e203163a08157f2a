"""A seeded sample of each sweep. `python -m tests.sweeps` runs all of one."""

import random

import pytest

from tests.sweeps.common import Verdict
from tests.sweeps.tasks import SWEEPS

SAMPLES = {
    "operators": {"mindspore": 16, "tensorflow": 60},
    "gradients": {"mindspore": 12, "tensorflow": 30},
    "layers": {"mindspore": 5, "tensorflow": 6},
    "changes": {"mindspore": 20, "tensorflow": 16},
}


@pytest.mark.parametrize("sweep", SWEEPS)
def test_a_sample_has_no_silent_difference(kit, sweep, python):
    """In a process of its own, since a kernel that is given odd arguments may crash."""
    names = SWEEPS[sweep].cases(kit.framework)
    chosen = random.Random(1).sample(names, SAMPLES[sweep][kit.framework])
    chosen += ["gate.gain", "kernel.requires_grad"] * (sweep == "changes")  # most have no effect
    only = f"^({'|'.join(chosen)})$"
    done = python("-m", "tests.sweeps", sweep, "--framework", kit.framework, "--only", only)
    assert done.returncode == 0 and Verdict.EQUAL.value in done.stdout, done.stdout + done.stderr
