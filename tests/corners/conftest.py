"""Programs at the edge of what is safe. Each may run as a graph or eagerly, and must agree."""

import textwrap
import warnings

import pytest

from tests import oracle
from transpile import FallbackWarning, auto_graph, transpile_source

PRELUDES = {
    "mindspore": "import mindspore as ms\nfrom mindspore import Tensor as tensor, mint, nn, ops",
    "tensorflow": "import keras\nimport tensorflow as tf\ntensor = tf.constant",
}
RAND = """
import numpy as np

def rand(*shape, seed=0):
    return tensor(np.random.RandomState(seed).randn(*shape).astype("float32"))
"""


@pytest.fixture
def same(request, tmp_path):
    """Asserts that a program's `run(f)` gives the same for the eager `f` and the transpiled one."""

    def check(text, door="decorator"):
        source = PRELUDES[request.module.FRAMEWORK] + RAND + textwrap.dedent(text)
        eager = oracle.load(source, tmp_path)
        expected = eager.run(eager.f)
        if door == "file":
            source = transpile_source(source, functions=["f"]).code
        module = oracle.load(source, tmp_path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FallbackWarning)
            actual = module.run(module.f if door == "file" else auto_graph(module.f))
        oracle.assert_same(actual, expected)

    return check
