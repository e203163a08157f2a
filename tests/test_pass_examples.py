"""Each rewrite opens with a function and what it `becomes`. Here those are run."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

import pytest

from tests.stages import stages
from transpile.passes import pipeline

PASSES = Path(pipeline.__file__).parent
EXAMPLE = re.compile(r"\n\n((?:    .*\n|\n)+)becomes\n\n((?:    .*\n)+)")
RUNS = [run for runs in pipeline.PHASES.values() for run in runs]
CHANGE_NO_CODE = {"as_written", "bindings", "dropped", "strategies", "whole_function"}
"""These only decide or check."""


def after(module, before):
    """The code once the module's own pass has changed it, or else the pass that calls it."""
    found = stages(before)
    own = [one for one in reversed(found) if one.run.__module__ == module.__name__]
    return [*own, *(one for one in found if module.__file__ in one.files)][0].text


def modules():
    files = (one for one in PASSES.glob("*/*.py") if "\nbecomes\n" in one.read_text())
    return sorted(f"transpile.passes.{one.parent.name}.{one.stem}" for one in files)


@pytest.mark.parametrize("name", modules())
def test_the_example_is_what_the_pass_does(name):
    module = importlib.import_module(name)
    before, expected = map(textwrap.dedent, EXAMPLE.search(module.__doc__).groups())
    assert after(module, before) == expected.strip()


def test_every_rewrite_has_an_example():
    rewrites = {inspect.getmodule(run).__name__ for run in RUNS}
    assert {name.rpartition(".")[2] for name in rewrites - set(modules())} == CHANGE_NO_CODE
