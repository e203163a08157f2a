"""Every layer that can be built, in a loop and as a repeated block, in training and in eval mode.

Results, gradients, weights, masks and losses are compared with those of an eager twin.
"""

import importlib
import inspect
import random
import zlib

import numpy as np

from tests import oracle
from tests.sweeps.common import IMPORTS, Verdict, attempt, jit_of, listening, settled, why_loud
from transpile import auto_graph

ARGUMENTS = ("", "4", "4, 4", "4, 1", "4, 4, 1", "2, 4", "0.5", "2", "(4,)", "'relu'", "0.1, 0.5")
ARGUMENTS += ("keras.layers.Dense(4)", "keras.layers.GRU(4)", "keras.layers.GRUCell(4)", "(2, 1)")
ARGUMENTS += ("'ab,bc->ac', 4", "tf.tanh", "[0.0, 0.5]", "[keras.layers.ReLU()]", "4, 4, 1, 1")
SHAPES = ((4, 4), (4, 4, 4), (4, 4, 4, 4), (2, 4, 4, 4, 4))
PROGRAMS = {
    "tensorflow": """
class Block(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.supports_masking = True
        self.a, self.inner, self.b = keras.layers.Dense(4), {layer}, keras.layers.Dense(4)

    def call(self, x, training=None):
        y = tf.nest.flatten(self.inner({x}, training=training))[0]
        return self.b(self.a(x)) * 0.1 + x + tf.reduce_mean(tf.sin(tf.cast(y, "float32")))

def make():
    keras.utils.set_random_seed(0)
    return [Block() for _ in range(3)]

blocks, masking = make(), keras.layers.Masking()
weights = lambda: [one for block in blocks for one in block.trainable_variables]
state = lambda: [[one for one in block.weights] for block in blocks]

def loop(xs):
    layer, out = blocks[0].inner, []
    for row in xs:
        x = masking(row) if {masks} else row
        out.append(layer({x}, training={training}))
    return out

def chain(xs):
    x = masking(xs[0]) if {masks} else xs[0]
    for block in blocks:
        x = block(x, training={training})
    return [x]

def step(f, xs):
    with tf.GradientTape() as tape:
        tape.watch(xs)
        results = tf.nest.flatten(f(xs))
        losses = [block.losses for block in blocks] if f.__name__ == "chain" else []
        floats = [tf.reduce_sum(tf.sin(one)) for one in results if one.dtype == tf.float32]
        total = sum(floats + tf.nest.flatten(losses), tf.reduce_sum(xs))
    masks = [getattr(one, "_keras_mask", None) for one in results]
    slopes = tape.gradient(total, [xs, *weights()], unconnected_gradients="zero")
    return results, masks, losses, slopes
""",
    "mindspore": """
class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.a, self.inner, self.b = nn.Dense(4, 4), {layer}, nn.Dense(4, 4)

    def construct(self, x):
        y = self.inner({x})
        y = y[0] if isinstance(y, tuple) else y
        return self.b(self.a(x)) * 0.1 + x + ops.sin(y.astype(ms.float32)).mean()

def make():
    made = nn.CellList([Block() for _ in range(3)]).set_train({training})
    for k, one in enumerate(made.trainable_params()):
        one.set_data(ms.Tensor(np.random.default_rng(k).uniform(0.2, 1, one.shape), one.dtype))
    return made

blocks = make()
state = lambda: [one for one in blocks.get_parameters()]

def loop(xs):
    layer = blocks[0].inner
    return [layer({x}) for x in xs]

def chain(xs):
    x = xs[0]
    for block in blocks:
        x = block(x)
    return [x]

def step(f, xs):
    def total(xs):
        results = [one[0] if isinstance(one, tuple) else one for one in f(xs)]
        floats = [ops.sin(one).sum() for one in results if one.dtype == ms.float32]
        return sum(floats, xs.sum()), *results
    return ms.value_and_grad(total, 0, blocks.trainable_params(), has_aux=True)(xs)
""",
}
FEEDS = {
    "tensorflow": ("x", "[x, x * 2]", "x, x", "tf.cast(x > 0, 'int32')"),
    "mindspore": ("x", "x, ops.sigmoid(x)", "x, x, x", "(x > 0).astype(ms.int32)"),
}


def cases(framework):
    path, module = {"tensorflow": ("keras.layers",) * 2, "mindspore": ("nn", "mindspore.nn")}[
        framework
    ]
    library = importlib.import_module(module)
    base = library.Layer if framework == "tensorflow" else library.Cell
    classes = inspect.getmembers(
        library, lambda one: inspect.isclass(one) and issubclass(one, base)
    )
    layers = [
        name for name, cls in classes if "layer" in cls.__module__ or "loss" in cls.__module__
    ]
    return [f"{path}.{name}" for name in layers]


def _find(framework, name, rng):
    """A way to make the layer and to call it, and an input."""
    space = {}
    exec(IMPORTS[framework], space)
    extra = ", activity_regularizer='l2'" * (framework == "tensorflow" and rng.random() < 0.2)
    tried = 0
    for arguments in ("p=0.5",) * ("Dropout" in name and framework == "mindspore") + ARGUMENTS:
        layer = f"{name}({(arguments + extra).lstrip(', ')})"
        if attempt(lambda: eval(layer, space) and None) is None:  # noqa: B023
            continue
        for feed in FEEDS[framework]:
            for shape in SHAPES:
                values = np.random.default_rng(0).normal(size=(3, *shape)).astype("float32")
                values[:, 0, -1] = 0  # for a mask
                space["x"] = oracle.tensor(framework, values[0])
                if attempt(eval, f"{layer}({feed})", space) is not None:
                    return layer, feed, values
        if (tried := tried + 1) == 5:
            break
    return None


def check(framework, name, seed, folder):
    rng = random.Random(zlib.crc32(f"{name} {seed}".encode()))
    found = _find(framework, name, rng)
    if found is None:
        return Verdict.UNUSABLE
    layer, feed, values = found
    verdicts, modes = [], rng.sample([True, False], 2)
    for shape, training in zip(("loop", "chain"), modes):
        masks = values.ndim == 4 and rng.random() < 0.5
        holes = {"layer": layer, "x": feed, "training": training, "masks": masks}
        source = IMPORTS[framework] + PROGRAMS[framework].format(**holes)
        label = f"{layer} in a {shape}, training={training}, masks={masks}"
        verdicts.append(_compare(source, shape, oracle.tensor(framework, values), folder, label))
    return next(one for one in (Verdict.SLOWER, Verdict.LOUD, *Verdict) if one in verdicts)


def _history(source, name, xs, folder, wrap):
    module = oracle.load(source, folder)
    settled(module.chain(xs))  # which builds the layers
    f = wrap(getattr(module, name))
    return [settled((module.step(f, xs), module.state())) for _ in range(2)]


def _compare(source, name, xs, folder, label):
    def run(wrap):
        return oracle.despite_backend_fault(lambda: _history(source, name, xs, folder, wrap))

    expected, twin = (attempt(run, lambda f: f) for _ in range(2))
    if expected is None or twin is None:
        return Verdict.UNUSABLE
    with listening() as said:
        actual = attempt(run, auto_graph(optimize="first_call"))
    if said or actual is None:
        return why_loud(said, lambda: run(jit_of(oracle.framework_of(xs))), expected[0])
    try:
        oracle.assert_same(twin, expected)
    except AssertionError:  # it draws without a seed, so only the calls can be told apart
        first, second = (oracle.leaves(one)[0].tobytes() for one in actual[0])
        assert first != second, f"{label}: two calls draw alike"
    else:
        oracle.assert_same(actual[0], expected[0], label, slack=30)
    return Verdict.EQUAL
