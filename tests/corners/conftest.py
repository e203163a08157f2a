"""Programs at the edge of what is safe. Each agrees with eager code, and says how it runs."""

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
_OUTCOMES = {(True, False): "graph", (False, True): "eagerly", (True, True): "both"}
_OUTCOMES[False, False] = "untouched"


@pytest.fixture
def same(request, tmp_path):
    """Asserts that a program's `run(f)` gives the same for the eager `f` and the transpiled one.

    `runs` says how: as a "graph", "eagerly" with a warning, "both" for different calls, or
    "untouched" where the function is too small for a graph or its file leaves it without a jit.
    """

    def check(text, front_end="decorator", *, runs):
        source = PRELUDES[request.module.FRAMEWORK] + RAND + textwrap.dedent(text)
        eager = oracle.load(source, tmp_path)
        expected = eager.run(eager.f)
        if front_end == "file":
            source = transpile_source(source, functions=["f"]).code
        module = oracle.load(source, tmp_path)
        f = module.f if front_end == "file" else auto_graph(module.f)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FallbackWarning)
            actual = module.run(f)
        oracle.assert_same(actual, expected)
        warned = any(one.category is FallbackWarning for one in caught)
        compiled = hasattr(f, "cache_info") and f.cache_info().compiles > 0
        seen = _OUTCOMES[compiled, warned]
        assert seen == runs, [str(one.message) for one in caught]

    return check
