"""Sharing beyond lists of like blocks: segments, idle layers, and nested lists."""

import gc

import pytest

from tests import models, oracle
from transpile import auto_graph
from transpile.runtime import backends
from transpile.runtime.errors import BuildError

FUNCTIONAL = """
L = keras.layers
keras.utils.set_random_seed(0)
x = entry = keras.Input((4,))
taps = []
for k in range(5):
    h = L.Dropout(0.3)(L.BatchNormalization()(L.Dense(4, "tanh", activity_regularizer="l2")(x)))
    x = {join}
    taps.append(x)
model = keras.Model(entry, {outputs})

def f(x, training):
    with tf.GradientTape() as tape:
        outputs = tf.nest.flatten(model(x, training=training))
        loss = tf.reduce_sum(tf.sin(tf.concat(outputs, 0))) + tf.add_n(model.losses)
    return outputs, tape.gradient(loss, model.trainable_variables)
"""


def reasons(f, *args):
    return " ".join(site.reason for site in f.explain(*args).sites if site.strategy == "reuse")


@pytest.mark.parametrize(
    ("join", "outputs", "shared"),
    [
        ("L.Add()([x, h])", "x", "`Dense...Add` is compiled once for 5 layers"),
        ("x + h * (2.0 if k == 2 else 0.5)", "x", "once for 4 layers"),
        ("L.Subtract()([x, h] if k else [h, x])", "x", "once for 4 layers"),
        ("L.Add()([x, h])", "[x, taps[3]]", "once for 4 layers"),
    ],
)
def test_segments_of_a_functional_model_are_shared(tf_kit, join, outputs, shared):
    ours, eager = (tf_kit.load(FUNCTIONAL.format(join=join, outputs=outputs)) for _ in range(2))
    f, x = auto_graph(ours.f, strict=True), tf_kit.normal(16, 4)
    for training in (True, False, True):
        oracle.assert_same(f(x, training), eager.f(x, training), slack=10)
        assert shared in reasons(f, x, training)
    oracle.assert_same(ours.model.get_weights(), eager.model.get_weights())
    assert "_run_through_graph" not in vars(ours.model)


NORMS = """
L = keras.layers
inputs = x = keras.Input((6, 6, 3))
for k in range(7):
    x = L.Conv2D(2 + k, 2 - k % 2, kernel_initializer=keras.initializers.HeNormal(k))(x)
    x = L.BatchNormalization($settings)(x)
model = keras.Model(inputs, L.Activation("silu")(x))

def f(x, training):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.sin(tf.cast(model(x, training=training), "float32")))
    return loss, tape.gradient(loss, model.trainable_variables)

def forward(x):
    return tf.sin(model(x, training=True))
"""


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ("", 7),
        ("axis=3, momentum=0.5 + k / 100, scale=k > 2", 7),
        ("axis=1, center=False", 7),
        ("trainable=k > 1", 5),
        ("synchronized=True", 0),
    ],
)
def test_batch_norms_of_any_shape_share_their_code_in_training(tf_kit, settings, count):
    ours, eager = (tf_kit.load(NORMS, settings=settings) for _ in range(2))
    f, x = auto_graph(ours.f, strict=True), tf_kit.normal(8, 6, 6, 3)
    for training in (True, False, True):
        oracle.assert_same(f(x, training), eager.f(x, training), slack=30)
        notes = [one for one in f.explain(x, training).notes if "batch norm" in one]
        assert [int(one.split()[-1]) for one in notes] == [count] * bool(count and training)
    oracle.assert_same(ours.model.get_weights(), eager.model.get_weights(), slack=10)


def test_shared_batch_norms_have_gradients_under_a_tape_outside(tf_kit):
    ours, eager = (tf_kit.load(NORMS, settings="") for _ in range(2))
    f, x = auto_graph(ours.forward, strict=True), tf_kit.normal(8, 6, 6, 3)
    found = []
    for function, module in ((f, ours), (eager.forward, eager)):
        weights = module.model.trainable_variables
        with tf_kit.library.GradientTape() as outer:
            first = tf_kit.weight_gradients(function, weights, x)
            size = tf_kit.library.linalg.global_norm(first)
        found.append([size, outer.gradient(size, weights[-2:]), module.model.get_weights()])
    oracle.assert_same(*found, slack=100)
    assert "batch norm" in " ".join(f.explain(x).notes)


def test_shared_batch_norms_outlive_what_they_were_traced_with(tf_kit):
    ours, eager = (tf_kit.load(NORMS, settings="") for _ in range(2))
    f, x = auto_graph(ours.forward, strict=True), tf_kit.normal(8, 6, 6, 3)
    for _ in range(2):
        pairs = (f, ours.model), (eager.forward, eager.model)
        found = [tf_kit.weight_gradients(one, m.trainable_variables[-2:], x) for one, m in pairs]
        oracle.assert_same(*found, slack=100)
        gc.collect()
    assert "batch norm" in " ".join(f.explain(x).notes)


def test_a_tape_watches_only_the_weights_of_shared_batch_norms(tf_kit):
    text = """
def watched(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(forward(x))
    return len(tape.watched_variables()), loss
"""
    ours, eager = (tf_kit.load(NORMS + text, settings="") for _ in range(2))
    f, x = auto_graph(ours.watched, strict=True), tf_kit.normal(8, 6, 6, 3)
    oracle.assert_same(f(x), eager.watched(x), slack=30)
    assert "batch norm" in " ".join(f.explain(x).notes)


def test_an_activation_with_a_gradient_of_its_own_is_bare_in_inference(tf_kit, monkeypatch):
    from transpile.runtime.tensorflow.watcher import Watcher

    made, usual = [], Watcher._create
    monkeypatch.setattr(Watcher, "_create", lambda *a, **k: made.append(a[3]) or usual(*a, **k))
    module = tf_kit.load("def f(x):\n    return keras.activations.silu(x @ x)")
    f, x = auto_graph(module.f, strict=True), tf_kit.normal(4, 4)
    oracle.assert_same(f(x), module.f(x))
    assert "Sigmoid" in made and "IdentityN" not in made
    tf_kit.check_gradients(f, module.f, x)
    assert "IdentityN" in made
    tf_kit.assert_compiled(f)


CELLS = """
class DropPath(nn.Cell):
    def __init__(self, rate):
        super().__init__()
        self.keep, self.drop = 1.0 - rate, nn.Dropout(p=rate)

    def construct(self, x):
        if self.keep == 1.0 or not self.training:
            return x
        return self.drop(x)

class Block(nn.Cell):
    def __init__(self, rate):
        super().__init__()
        self.norm, self.dense, self.path = nn.BatchNorm1d(4), nn.Dense(4, 4), DropPath(rate)

    def construct(self, x):
        return x + self.path(ops.tanh(self.dense(self.norm(x)))) * {gain}

model = nn.SequentialCell([Block(0.1 * k) for k in range(1, 5)])

def f(x):
    return model(x)
"""


@pytest.mark.parametrize(("gain", "shared"), [("0.5", True), ("self.path.keep", False)])
def test_a_rate_that_eval_mode_ignores_keeps_no_parsed_blocks_apart(ms_kit, gain, shared):
    text = CELLS.format(gain=f"x * x.itemsize * {gain}")
    f, x = auto_graph(ms_kit.load(text).f, strict=True), ms_kit.normal(8, 4)
    oracle.assert_same(f(x), f.eager(x))
    ms_kit.check_gradients(f, f.eager, x)
    assert ("once for 4 layers" in reasons(f, x)) == shared


def test_blocks_that_differ_in_a_number_train_as_eager_ones_do(ms_kit):
    text = CELLS.format(gain="self.path.keep").replace("self.drop(x)", "x * 2")
    ours, eager = ms_kit.load(text), ms_kit.load(text)
    for module in (ours, eager):
        module.model.set_train()
    for target, source in zip(ours.model.get_parameters(), eager.model.get_parameters()):
        target.set_data(source.clone())
    ms, x = ms_kit.library, ms_kit.normal(8, 4)

    def step(module):
        gradient = ms.value_and_grad(module.f, None, module.model.trainable_params())
        return lambda x: gradient(x)

    f = auto_graph(step(ours), strict=True)
    oracle.assert_same(f(x), step(eager)(x), slack=10)
    state = ([*map(oracle.to_numpy, m.model.get_parameters())] for m in (ours, eager))
    oracle.assert_same(*state)
    lowers = backends.load("mindspore").LOWERS
    assert ("`Block` is compiled once for 4 layers" in reasons(f, x)) == lowers
    assert not any("construct" in vars(cell) for _, cell in ours.model.cells_and_names())


def test_like_cells_whose_weights_have_one_name_compile(ms_kit):
    text = """
        first, second = nn.Dense(4, 4), nn.Dense(4, 4)
        def f(x):
            return first(x) * second(x)
    """
    module = ms_kit.load(text)
    f, x = auto_graph(module.f, strict=True), ms_kit.normal(2, 4)
    oracle.assert_same(f(x), f.eager(x))
    weights = [module.first.weight, module.second.weight]
    oracle.assert_same(*(ms_kit.weight_gradients(one, weights, x) for one in (f, f.eager)))
    assert [one.name for one in weights] == ["weight", "weight"]


@pytest.mark.parametrize("walked", ["outputs", "tf.nest.flatten(net(x, training=True))"])
def test_a_loop_over_flattened_outputs_keeps_the_blocks_shared(tf_kit, walked):
    text = """
        L = keras.layers
        net = keras.Sequential([keras.Sequential([L.Dense(4), L.Dense(4)]) for _ in range(3)])
        net.build((None, 4))
        def f(x):
            outputs = tf.nest.flatten(net(x, training=True))
            return tf.add_n([tf.reduce_mean(y) for y in $walked])
    """
    f, x = auto_graph(tf_kit.load(text, walked=walked).f), tf_kit.normal(8, 4)
    assert "once for" in reasons(f, x) and "failed" not in str(f.explain(x))


def test_a_short_loop_of_unknown_shapes_beside_a_model_is_not_tried(kit):
    text = """
        first, second = $Dense(4, 3), $Dense(4, 5)
        def f(x):
            maps = [$flip(first(x)), $flip(second(x))]
            return [$sum(one) for one in maps]
    """
    flip = kit.pick("ops.fliplr", "tf.experimental.numpy.fliplr")
    module = kit.load(text, flip=flip)
    f, x = auto_graph(module.f), kit.normal(2, 4)
    module.f(x)
    oracle.assert_same(f(x), module.f(x))
    (site,) = f.explain(x).sites
    assert "unknown shapes" in site.reason and "failed" not in site.reason


STAGES = {
    "mindspore": """
class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Dense(4, 4), nn.Dense(4, 4)

    def construct(self, x):
        return x + self.b(ops.tanh(self.a(x)))

def stages(*sizes):
    return nn.CellList([nn.CellList([Block() for _ in range(size)]) for size in sizes])
""",
    "tensorflow": """
class Block(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.a, self.b = keras.layers.Dense(4, "tanh"), keras.layers.Dense(4)

    def call(self, x):
        return x + self.b(self.a(x))

def stages(*sizes):
    return [[Block() for _ in range(size)] for size in sizes]
""",
}
WALKS = {
    "two loops": """
    for k, stage in enumerate(uneven):
        for block in stage:
            x = block(x)
        if k < len(uneven) - 1:
            x = x * 0.5""",
    "a stage by its index": """
    for k in range(3):
        x = odd[k](x)
        stage = uneven[k]
        for block in stage:
            x = block(x) * 0.5""",
    "two indices": """
    for k in range(3):
        for j in range(2):
            x = even[2 - k][j](x)""",
    "unpacked": """
    for gain, (first, second) in zip((0.5, 1.0, 0.25), even):
        x = second(first(x) * gain) - x""",
}


@pytest.mark.parametrize("walk", WALKS)
def test_blocks_in_lists_of_lists_are_shared(kit, walk):
    text = "uneven, even, odd = stages(1, 3, 2), stages(2, 2, 2), [Block().a for _ in range(3)]\n"
    text += "def f(x):{}\n    return x\n"
    module, x = kit.load(STAGES[kit.framework] + text.format(WALKS[walk])), kit.normal(2, 4)
    expected, f = module.f(x), auto_graph(module.f, strict=True)
    oracle.assert_same(f(x), expected)
    kit.check_gradients(f, f.eager, x)
    assert "`Block` is compiled once for 6 layers" in reasons(f, x)
    assert not any("failed" in site.reason for site in f.explain(x).sites)


def test_a_block_in_a_list_of_lists_that_is_read_stays_itself(kit):
    text = """
uneven = stages(1, 3, 2)
uneven[1][2].gain = 3.0
def f(x):
    for stage in uneven:
        for block in stage:
            x = block(x) * (block.gain if hasattr(block, "gain") else 1.0)
    return x
"""
    module, x = kit.load(STAGES[kit.framework] + text), kit.normal(2, 4)
    expected = module.f(x)
    oracle.assert_same(auto_graph(module.f, strict=True)(x), expected)


def test_dropout_keeps_no_blocks_apart_where_other_code_names_its_attributes(ms_kit):
    text = CELLS.format(gain="self.dropout(x)").replace("0.1 * k", "0.1")
    text = text.replace("self.norm, ", "self.dropout = nn.Dropout(p=0.5)\n        self.norm, ")
    f, x = auto_graph(ms_kit.load(text).f, strict=True), ms_kit.normal(8, 4)
    oracle.assert_same(f(x), f.eager(x))
    assert "once for 4 layers" in reasons(f, x)


RATES = """
import math

class Block(keras.layers.Layer):
    def __init__(self, rate):
        super().__init__()
        self.dense, self.rate = keras.layers.Dense(4, "tanh"), rate
        self.last, self.drop = keras.layers.Dense(4), keras.layers.Dropout(rate, seed=3)

    def call(self, x, training=False):
        return x + self.drop(self.last(self.dense(x)), training=training) * ($gain)

keras.utils.set_random_seed(0)
keras.mixed_precision.set_global_policy("$policy")
try:
    model = keras.Sequential([Block(rate) for rate in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)])
    model(tf.ones((1, 4)))
finally:
    keras.mixed_precision.set_global_policy("float32")

def f(x):
    with tf.GradientTape() as tape:
        y = model(x, training=True)
    return y, tape.gradient(y, model.trainable_variables)
"""


@pytest.mark.parametrize(
    ("gain", "policy", "shared"),
    [
        ("1.0", "float32", "once"),
        ("1 / (1 - self.rate) ** 0.5", "mixed_float16", "once"),
        ("2.0 if self.rate > 0.25 else -self.rate", "float32", "2 times"),
        ("3.0 if isinstance(self.rate, float) else 1.0", "float32", "once"),
        ("math.exp(self.rate)", "float32", ""),
        ("float(np.float32(2) * self.rate)", "float32", ""),
        ("{0.1: 2.0}.get(self.rate, 1.0)", "float32", ""),
    ],
)
def test_keras_blocks_take_their_floats_as_inputs(tf_kit, gain, policy, shared):
    ours, eager = (tf_kit.load(RATES, gain=gain, policy=policy) for _ in range(2))
    f, x = auto_graph(ours.f, strict=True), tf_kit.normal(16, 4)
    for _ in range(2):
        oracle.assert_same(f(x), eager.f(x), slack=10 if policy == "float32" else 20_000)
    assert reasons(f, x) == f"`Block` is compiled {shared} for 6 layers" * bool(shared)
    assert [type(one.rate) for one in ours.model.layers] == [float] * 6


def test_an_error_that_names_no_site_costs_no_sharing(kit, monkeypatch):
    text = """
model = Stack([Block() for _ in range(4)])

def f(xs):
    ys = model(xs)
    return $stack([$tanh(y) * 2 for y in ys])
"""
    module, x = models.program(kit, text), kit.normal(8, 4)
    expected, backend = module.f(x), backends.load(kit.framework)
    build, errors = backend.build, ["no kernel"] * 2

    def fail_twice(spec):
        if errors:
            raise BuildError from TypeError(errors.pop())
        return build(spec)

    monkeypatch.setattr(backend, "build", fail_twice)
    f = auto_graph(module.f, strict=True)
    oracle.assert_same(f(x), expected)
    assert "once for 4 layers" in reasons(f, x) and "no kernel" not in reasons(f, x)
    assert sum("no kernel" in site.reason for site in f.explain(x).sites) == 1


NORMED = """
norm = keras.layers.BatchNormalization($settings)
norm.build((2, 3, 3, 3))
for k, weight in enumerate(norm.weights):
    weight.assign(np.float32([0.5, 1, 2]) + k)

model = keras.Model(given := keras.Input((3, 3, 3)), norm(given))

def f(x):
    return model(x, training=False)
"""


@pytest.mark.parametrize(
    ("settings", "fuses"),
    [("", True), ("3", True), ("1", False), ("scale=False", False), ("epsilon=1e-7", False)],
)
def test_batch_norm_is_one_operator_outside_training(tf_kit, monkeypatch, settings, fuses):
    from transpile.runtime.tensorflow.watcher import Watcher

    made, usual = [], Watcher._create
    monkeypatch.setattr(Watcher, "_create", lambda *a, **k: made.append(a[3]) or usual(*a, **k))
    module, x = tf_kit.load(NORMED, settings=settings), tf_kit.normal(2, 3, 3, 3)
    f = auto_graph(module.f, strict=True)
    oracle.assert_same(f(x), module.f(x), slack=10)
    assert ("FusedBatchNormV3" in made) == fuses

    def gradient(function):
        with tf_kit.library.GradientTape() as tape:
            tape.watch(mean := module.norm.moving_mean.value)
            y = function(x)
        return tape.gradient(y, mean)

    oracle.assert_same(gradient(f), gradient(module.f), slack=10)
