"""What the sweeps share."""

import contextlib
import enum
import importlib
import sys
import warnings

from tests import oracle
from transpile import FallbackWarning

IMPORTS = {
    "mindspore": "import mindspore as ms, numpy as np\nfrom mindspore import mint, nn, ops\n",
    "tensorflow": "import keras\nimport numpy as np\nimport tensorflow as tf\n",
}
REMARKS = []
"""What the last case warned of, where plain jit is right."""


class Verdict(enum.Enum):
    EQUAL = "compiled, and equal"
    LOUD = "warned or raised"
    SLOWER = "warned or raised, though plain jit is right"
    UNUSABLE = "no call found"


def settled(value):
    """A copy in NumPy. MindSpore runs kernels late, and raises only when they are read."""

    def copy(leaf):
        if type(leaf).__name__ == "IndexedSlices":
            import tensorflow as tf

            leaf = tf.convert_to_tensor(leaf)
        return oracle.to_numpy(leaf) if oracle.framework_of(leaf) else leaf

    return oracle.map_leaves(copy, value)


def attempt(function, *args):
    """The settled result, or None if the call raises."""
    try:
        return (settled(function(*args)),)
    except Exception:
        if "mindspore" in sys.modules:  # an error inside `ms.grad` leaves its tape recording
            executor = importlib.import_module(
                "transpile.runtime.mindspore._internals"
            ).pynative_executor
            executor.clear_res()
            executor.set_grad_flag(False)
        return None


def why_loud(said, plain_jit, expected):
    """The verdict on a case that warned or raised. `plain_jit()` gives plain jit's result."""
    try:
        oracle.assert_same(settled(plain_jit()), expected, slack=30)
    except Exception:
        return Verdict.LOUD
    REMARKS.append(" ".join(str(one.message) for one in said) or "it raised")
    return Verdict.SLOWER


def jit_of(framework):
    library = importlib.import_module(framework)
    return library.jit if framework == "mindspore" else library.function


@contextlib.contextmanager
def listening():
    """A list that holds our warnings once the block ends."""
    said = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield said
    said += [
        one for one in caught if one.category is FallbackWarning or "help:" in str(one.message)
    ]
