"""The work of the long form, which runs in processes of its own."""

import importlib
import tempfile

from tests.sweeps import changes, gradients, layers, operators
from tests.sweeps.common import REMARKS

SWEEPS = {"operators": operators, "gradients": gradients, "layers": layers, "changes": changes}


def listed(sweep, framework):
    yield SWEEPS[sweep].cases(framework)


def checked(sweep, framework, names, seed):
    """Yields the outcomes so far, so that a case which kills the process is known."""
    module, outcomes = SWEEPS[sweep], []
    if framework == "mindspore":  # so that an operator raises at once, and fails alone
        importlib.import_module(framework).runtime.launch_blocking()
    yield outcomes
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                REMARKS.clear()
                verdict = module.check(framework, name, seed, folder)
                outcomes.append((verdict.value, " ".join(REMARKS)[:400]))
            except AssertionError as error:
                outcomes.append(("differs", " ".join(str(error).split())[:300]))
        yield outcomes
