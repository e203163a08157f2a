"""Other releases of the frameworks and of Python. `scripts/versions.sh` runs these on each."""

import sys

import pytest

from tests import oracle
from transpile import auto_graph, transpile_source

PROGRAM = """
import warnings
$before
from transpile import CompatibilityWarning, auto_graph

def f(xs):
    return $stack([$tanh(x) * 2.0 for x in xs])

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    f = auto_graph(f)
    for rows in (5, 5, 5, 6):
        xs = $tensor(np.ones((rows, 3), "float32"))
        assert np.allclose(f(xs).numpy(), f.eager(xs).numpy())
said = [str(one.message) for one in caught if one.category is CompatibilityWarning]
print(len(said), f.cache_info().compiles, *said)
"""
CHANGES = {
    "untested": ("ms.__version__ = '2.6.0'", "tf.__version__ = '2.99.0'"),
    "speed-up": (
        "del ms.train.mind_ir_pb2.AttributeProto",
        "import sys; sys.modules['tensorflow.python.ops.handle_data_util'] = None",
    ),
    "essential": (
        "del ms.ops.function.clip_func._ClipByGlobalNorm",
        "from tensorflow.python.framework import random_seed; del random_seed._graph_to_seed_dict",
    ),
}


@pytest.mark.parametrize(
    ("change", "compiles", "words"),
    [("untested", 2, "is untested"), ("speed-up", 2, "has no"), ("essential", 0, "runs eagerly")],
)
def test_a_release_that_differs_warns_once_and_works(
    kit, python, tmp_path, change, compiles, words
):
    script = tmp_path / "script.py"
    script.write_text(kit.source(PROGRAM, before=kit.pick(*CHANGES[change])))
    done = python(script)
    assert done.stdout.startswith(f"1 {compiles} ") and words in done.stdout, done.stderr


LEGACY = """
import tf_keras

class Net(tf_keras.Model):
    def __init__(self):
        super().__init__()
        self.blocks = [tf_keras.layers.Dense(3, "tanh") for _ in range(3)]
        self.drop, self.calls = tf_keras.layers.Dropout(0.0), 0

    def call(self, x, training=False):
        for block in self.blocks:
            x = block(x)
        return self.drop(x, training=training)

net, optimizer = Net(), tf_keras.optimizers.SGD(0.1)

def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(net(x, training=True) ** 2)
    weights = net.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
    return loss
"""


def legacy(kit):
    pytest.importorskip("tf_keras").utils.set_random_seed(0)
    return kit.load(LEGACY)


def test_a_keras_2_step_trains_as_it_does_eagerly(tf_kit):
    x, seen = tf_kit.normal(4, 3), []
    for decorate in (lambda f: f, auto_graph):
        module = legacy(tf_kit)
        step = decorate(module.step)
        losses = [step(x) for _ in range(4)]
        module.net.blocks[0].trainable = False
        module.net.blocks[1].activation = module.tf.sin
        seen.append([losses, step(x), step(x), module.net.get_weights()])
    oracle.assert_same(seen[1], seen[0])
    assert step.cache_info() == (3, 2, 1)


def test_a_keras_2_model_stays_a_model(tf_kit):
    module, x = legacy(tf_kit), tf_kit.normal(4, 3)
    functional = module.tf_keras.Sequential([module.tf_keras.layers.Dense(2)])
    for model in (module.net, functional):
        expected = model(x)
        assert auto_graph(model, strict=True) is model
        oracle.assert_same([model(x), model(x)], [expected] * 2)
        assert model.call.cache_info() == (1, 1, 0)


def test_the_command_line_rewrites_with_warnings_as_errors(python, tmp_path):
    text = "import tensorflow as tf\ndef f(xs):\n    return tf.stack([tf.tanh(x) for x in xs])\n"
    (tmp_path / "model.py").write_text(text)
    done = python("-W", "error", "-m", "transpile", tmp_path / "model.py")
    assert done.returncode == 0 and "rt.map" in done.stdout, done.stderr


@pytest.mark.skipif(sys.version_info < (3, 14), reason="template strings are new in Python 3.14")
@pytest.mark.parametrize("place", ["LABEL = {}\n", "def g(x):\n    return [{} for _ in x]\n"])
def test_a_template_string_costs_no_rewrite(place):
    template = 't"{x!r:>{3}} and {[1][0]}"'
    text = "import tensorflow as tf\n" + place.format(template)
    text += "def f(xs):\n    return tf.stack([tf.tanh(x) for x in xs])\n"
    text += f"def h(xs):\n    x = tf.stack([tf.tanh(x) for x in xs])\n    return x, {template}\n"
    result = transpile_source(text)
    assert result.code.count(template) == 2 and "@rt.jit\ndef f" in result.code.replace(
        '(stack=["xs"])', ""
    )
    assert "@rt.jit" not in result.code.partition("def f")[2]
    compile(result.code, "rewritten", "exec")
