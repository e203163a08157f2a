"""The frameworks' deterministic operators. They are process-wide, so each test has a process."""

SCRIPT = """
import sys
import numpy as np
from transpile import TranspileError, auto_graph
from transpile.runtime import determinism

determinism.switch(True)
assert not {"mindspore", "tensorflow"} & set(sys.modules)

$IMPORTS

@auto_graph
def f(xs):
    h = xs[0]
    for x in xs:
        h = $tanh(h + x)
    return h

xs = $tensor(np.ones((8, 4), np.float32))
assert not is_on()
first = np.asarray(f(xs))
assert is_on()

determinism.switch(False)
assert not is_on()
assert np.allclose(np.asarray(f(xs)), first) and f.cache_info().compiles == 2
assert "`deterministic` is now off" in str(f.explain(xs).why)

determinism.switch(True)
determinism.switch(True)
assert is_on()
assert (np.asarray(f(xs)) == first).all() and f.cache_info().compiles == 2
"""

MINDSPORE = """
import mindspore as ms
from mindspore import ops

def is_on():
    return ms.get_context("deterministic") == "ON"
"""

TENSORFLOW = """
import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled as is_on
"""

SEEDS = """
assert "compiled with XLA" not in f.explain(xs).notes  # it adds in an order of its own

@auto_graph(strict=True)
def noisy(x):
    return x + tf.random.uniform(x.shape)

try:
    noisy(xs)
except TranspileError as error:
    print(error)
tf.random.set_seed(1)
noisy(xs)

determinism.switch(False)
tf.config.experimental.enable_op_determinism()
determinism.switch(True)
determinism.switch(False)
assert is_on(), "the user's own setting was undone"
"""


def test_the_switch_reaches_a_framework_and_keys_its_graphs(kit, python, tmp_path):
    text = kit.spell(SCRIPT, IMPORTS=kit.pick(MINDSPORE, TENSORFLOW)) + kit.pick("", SEEDS)
    (tmp_path / "script.py").write_text(text)
    done = python("script.py")
    assert done.returncode == 0, done.stderr
    if kit.framework == "tensorflow":
        line = 1 + text[: text.index("tf.random.uniform")].count("\n")
        assert f"script.py:{line}: with `deterministic` on" in done.stdout
        assert "help: call `tf.random.set_seed`" in done.stdout
