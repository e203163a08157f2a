"""Training inside and around a decorated function gives eager's weights, statistics and state."""

import contextlib
import os

import numpy as np
import pytest

from tests import models, oracle
from transpile import auto_graph

NORMED = {
    "mindspore": """
    class Normed(Block):
        def __init__(self):
            super().__init__(0.5)
            self.norm = nn.BatchNorm1d(4)

        def construct(self, x):
            return x + self.down(ops.tanh(self.norm(self.up(x))))
    """,
    "tensorflow": """
    class Normed(Block):
        def __init__(self):
            super().__init__(0.5)
            self.norm = keras.layers.BatchNormalization(momentum=0.9)

        def call(self, x):
            return x + self.down(tf.tanh(self.norm(self.up(x))))
    """,
}
STEPS = {
    "closure": """
    def trainer(model):
        optimizer = nn.Momentum(model.trainable_params(), 0.05, 0.9)

        def forward(x, y):
            out = model(x)
            return ((out - y) ** 2).mean(), out

        gradient = ms.value_and_grad(forward, None, optimizer.parameters, has_aux=True)

        def step(x, y):
            (loss, _), grads = gradient(x, y)
            optimizer(grads)
            return loss

        return step, optimizer.moments
    """,
    "inside": """
    def trainer(model):
        optimizer = nn.Momentum(model.trainable_params(), 0.05, 0.9)

        def step(x, y):
            def forward(x, y):
                return ((model(x) - y) ** 2).mean()

            loss, grads = ms.value_and_grad(forward, None, optimizer.parameters)(x, y)
            if ops.isfinite(loss):
                optimizer(grads)
            return loss

        return step, optimizer.moments
    """,
    "tape": """
    def trainer(model):
        optimizer = keras.optimizers.SGD(0.05, momentum=0.9)

        def step(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            if tf.math.is_finite(loss):
                optimizer.apply_gradients(zip(grads, model.trainable_variables))
            return loss

        return step, optimizer.variables
    """,
}


def twins(kit, m, x):
    """Two models with the same weights, in training mode where that is the model's own state."""
    pair = [m.Stack([m.Normed() for _ in range(3)]) for _ in range(2)]
    for model in pair:
        model(x)
    models.assign(kit, pair[1], models.values(kit, pair[0]))
    return [kit.pick(lambda m: m.set_train(), lambda m: m)(model) for model in pair]


def trained_alike(kit, style, decorate, batches):
    m = models.program(kit, NORMED[kit.framework] + STEPS[style])
    plain, ours = twins(kit, m, batches[0][0])
    (expected, plain_state), (step, state) = m.trainer(plain), m.trainer(ours)
    step, decorated = decorate(step, ours)
    for batch in batches:
        oracle.assert_same(step(*batch), expected(*batch))
    oracle.assert_same(models.values(kit, ours), models.values(kit, plain))
    oracle.assert_same(*([*map(oracle.to_numpy, one)] for one in (state, plain_state)))
    return decorated


@pytest.fixture(params=list(STEPS))
def styled(request):
    return request.getfixturevalue("tf_kit" if request.param == "tape" else "ms_kit"), request.param


def test_a_decorated_step(styled):
    kit, style = styled
    batches = [(kit.normal(8, 4), kit.normal(8, 4)) for _ in range(4)]
    step = trained_alike(kit, style, lambda step, _: (auto_graph(step),) * 2, batches)
    reasons = [site.reason for site in step.explain(*batches[0]).sites if site.strategy == "reuse"]
    assert reasons == ["`Normed` is compiled once for 3 layers"]
    # Keras' optimizer makes its variables in the first call, which is therefore eager.
    assert step.cache_info()[1:] == (1, kit.pick(0, 1))


def test_a_step_around_a_decorated_model(styled):
    kit, style = styled
    batches = [(kit.normal(8, 4), kit.normal(8, 4)) for _ in range(3)]
    model = trained_alike(kit, style, lambda step, model: (step, auto_graph(model)), batches)
    assert models.forward(kit, model).cache_info() == (2, 1, 0)


@pytest.mark.parametrize("styled", ["inside", "tape"], indirect=True)
def test_an_overflow_guard_stays_a_guard(styled):
    kit, style = styled
    x, y = kit.normal(8, 4), kit.normal(8, 4)
    batches = [(x, y), (x, y), (x, y * np.inf), (x, y)]
    step = trained_alike(kit, style, lambda step, _: (auto_graph(step),) * 2, batches)
    assert kit.strategies(step, x, y, kind="branch") == ["cond"]


def test_train_and_eval_mode_each_give_eagers_result(kit):
    m, x = models.program(kit, NORMED[kit.framework]), kit.normal(8, 4)
    plain, ours = twins(kit, m, x)
    auto_graph(ours)
    for training in (True, False, True, False):
        if kit.framework == "mindspore":
            results = [model.set_train(training)(x) for model in (ours, plain)]
        else:
            results = [model(x, training=training) for model in (ours, plain)]
        oracle.assert_same(*results)
    oracle.assert_same(models.values(kit, ours), models.values(kit, plain))
    assert models.forward(kit, ours).cache_info() == (2, 2, 0)


def test_a_mode_is_seen_through_a_gradient_function(ms_kit):
    text = """
    def loss(x):
        return (MODEL(x) ** 2).sum()

    def slopes(x):
        return GRADIENT(x)
    """
    m, x = models.program(ms_kit, NORMED["mindspore"] + text), ms_kit.normal(8, 4)
    m.MODEL = m.Stack([m.Normed()])
    m.GRADIENT = m.ms.grad(m.loss, None, m.MODEL.trainable_params())
    slopes = auto_graph(m.slopes)
    for training in (False, True):
        m.MODEL.set_train(training)
        oracle.assert_same(slopes(x), m.slopes(x), slack=10)
    ms_kit.assert_compiled(slopes)


def test_the_frameworks_own_training_loop(kit):
    m = models.program(kit, NORMED[kit.framework])
    x, y = (kit.random.standard_normal((16, 4)).astype(np.float32) for _ in range(2))
    pair = twins(kit, m, kit.tensor(x))
    auto_graph(pair[1])
    for network in pair:
        if kit.framework == "mindspore":
            data = m.ms.dataset.NumpySlicesDataset((x, y), ["x", "y"], shuffle=False).batch(8)
            optimizer = m.nn.SGD(network.trainable_params(), 0.05)
            m.ms.Model(network, m.nn.MSELoss(), optimizer).train(2, data, dataset_sink_mode=False)
        else:
            model = m.keras.Sequential([network])
            model.compile(m.keras.optimizers.SGD(0.05), "mse")
            model.fit(x, y, batch_size=8, epochs=2, shuffle=False, verbose=0)
    oracle.assert_same(*(models.values(kit, model) for model in pair))
    kit.assert_compiled(models.forward(kit, pair[1]))


def test_a_model_that_has_yet_to_build_makes_its_weights_once(tf_kit):
    m, x = models.program(tf_kit), tf_kit.normal(2, 4)
    model = auto_graph(m.Stack([m.Block() for _ in range(3)]))
    first, made = model(x), [id(one) for one in model.weights]
    oracle.assert_same([model(x), model(x)], [first, first])
    assert [id(one) for one in model.weights] == made and len(made) == 12
    assert models.reuses(tf_kit, model, x)


OWN_GRADIENT = {
    "mindspore": """
    class Clipped(nn.Cell):
        def construct(self, x):
            return x * 1.0

        def bprop(self, x, out, dout):
            return (dout * 0.25,)

    clipped = Clipped()
    """,
    "tensorflow": """
    @tf.custom_gradient
    def clipped(x):
        return x * 1.0, lambda dy: dy * 0.25
    """,
}


def test_a_gradient_of_the_users_own_survives_in_a_block(kit):
    text = """
    class Own(Block):
        def $forward(self, x):
            return x + self.down(clipped(self.up(x)))
    """
    m = models.program(kit, OWN_GRADIENT[kit.framework] + text)
    assert models.check(kit, m.Stack([m.Own() for _ in range(3)]), kit.normal(2, 4), gradients=True)


def test_a_gradient_of_the_users_own_survives_in_a_loop(kit):
    text = "\n    def f(xs):\n        return $stack([$tanh(clipped(x)) for x in xs])"
    f = auto_graph(kit.load(OWN_GRADIENT[kit.framework] + text).f)
    kit.check(f, kit.normal(4, 3), gradients=True)


def test_recomputation_survives(kit):
    text = """
    class Again(Block):
        def __init__(self):
            super().__init__()
            self.again = tf.recompute_grad(self.inner)

        def inner(self, x):
            return self.down(tf.tanh(self.up(x)))

        def call(self, x):
            return x + self.again(x)
    """
    m, x = models.program(kit, kit.pick("", text)), kit.normal(2, 4)
    blocks = [kit.pick(lambda: m.Block(), lambda: m.Again())() for _ in range(3)]
    for block in blocks:
        block.recompute() if kit.framework == "mindspore" else block.inner(x)
    model = m.Stack(blocks)
    assert models.check(kit, model, x, gradients=True) == []
    assert kit.strategies(models.forward(kit, model), x) == ["kept"]


def test_a_tape_inside_a_layer_sees_the_blocks_under_it(tf_kit):
    text = """
    class Slopes(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.stack = Stack([Block() for _ in range(4)])

        def call(self, x, mask=None):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(self.stack(x) ** 2)
            return tape.gradient(loss, self.stack.blocks[3].up.kernel)

    def f(layer, x):
        return layer(x) * 2
    """
    m, x = models.program(tf_kit, text), tf_kit.normal(2, 4)
    layer, f = m.Slopes(), auto_graph(m.f)
    expected = f.eager(layer, x)
    oracle.assert_same(f(layer, x), expected, slack=10)
    assert "reuse" in tf_kit.strategies(f, layer, x)


def test_second_derivatives(kit):
    m, x = models.program(kit), kit.normal(2, 4)
    model = m.Stack([m.Block() for _ in range(3)])
    model(x)

    def curvature():
        if kit.framework == "mindspore":
            slope = m.ms.grad(lambda x: (model(x) ** 2).sum())
            return m.ms.grad(lambda x: (slope(x) ** 2).sum())(x)
        with m.tf.GradientTape() as outer:
            outer.watch(x)
            with m.tf.GradientTape() as inner:
                inner.watch(x)
                loss = m.tf.reduce_sum(model(x) ** 2)
            size = m.tf.reduce_sum(inner.gradient(loss, x) ** 2)
        return outer.gradient(size, x)

    expected = curvature()
    auto_graph(model)
    with kit.fallbacks() as messages:
        oracle.assert_same(curvature(), expected, slack=20)
    if kit.framework == "mindspore":
        assert "twice" in messages[0]
    else:
        kit.assert_compiled(model.call)


@pytest.mark.parametrize("body", ["x = self.embed(x)", "x = tf.stack([self.embed(r) for r in x])"])
def test_an_embeddings_gradient_stays_sparse(tf_kit, body):
    m = models.program(tf_kit, body=f"{body}\n{models.CHAIN}")
    model, x = m.Stack([m.Block() for _ in range(3)]), tf_kit.tensor([[1, 3], [3, 4]], np.int32)
    model.embed = m.keras.layers.Embedding(9, 4)
    model(x)
    (expected,) = tf_kit.weight_gradients(model, model.embed.trainable_variables, x)
    assert models.check(tf_kit, model, x)
    (found,) = tf_kit.weight_gradients(model, model.embed.trainable_variables, x)
    assert isinstance(expected, m.tf.IndexedSlices) and isinstance(found, m.tf.IndexedSlices)
    oracle.assert_same(*map(m.tf.convert_to_tensor, (found, expected)), slack=10)


def test_a_keras_mask_reaches_every_block(tf_kit):
    m = models.program(tf_kit, body=f"x = self.embed(x)\n{models.CHAIN}")
    model = m.Stack([m.keras.layers.GRU(4, return_sequences=True) for _ in range(3)])
    model.embed = m.keras.layers.Embedding(9, 4, mask_zero=True)
    x = tf_kit.tensor([[1, 0, 2], [3, 4, 0]], np.int32)
    expected = model(x)
    result = auto_graph(model)(x)
    oracle.assert_same([result, result._keras_mask], [expected, expected._keras_mask])
    tf_kit.assert_compiled(model.call)


@pytest.mark.skipif(not hasattr(os, "SCHED_BATCH"), reason="only Linux has this policy")
def test_a_first_gradient_leaves_every_thread_scheduled_as_before(ms_kit, monkeypatch):
    from transpile.runtime.mindspore import graphs

    def policies():
        found = set()
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                found.add(os.sched_getscheduler(int(thread)))
        return found

    during, usual, run = [], policies(), graphs.JitExecutor.__call__
    monkeypatch.setattr(
        graphs.JitExecutor, "__call__", lambda *args: during.append(policies()) or run(*args)
    )
    text = "def f(xs, h):\n    for x in xs:\n        h = ops.tanh(h + x)\n    return h\n"
    f = auto_graph(ms_kit.load(text).f)
    ms_kit.check_gradients(f, f.eager, ms_kit.normal(3, 2), ms_kit.normal(2))
    assert os.SCHED_OTHER not in during[0] and policies() == usual


def test_recomputation_around_a_model_finds_its_weights_on_every_step(tf_kit):
    m, x = models.program(tf_kit, ""), tf_kit.normal(2, 4)
    model = m.Stack([m.Block() for _ in range(3)])
    model(x)
    expected = tf_kit.weight_gradients(model, model.trainable_variables, x)
    again = tf_kit.library.recompute_grad(auto_graph(model))
    for _ in range(3):
        actual = tf_kit.weight_gradients(again, model.trainable_variables, x)
        oracle.assert_same(actual, expected, slack=5)
    tf_kit.assert_compiled(model.call)


MASKED = {
    "walked": ("zip(xs, masks)", "$where(m, $tanh(h + x), h)"),
    "fixed": ("zip(xs, xs)", "$where(masks[0], $tanh(h + x), h)"),
    "in blocks": ("zip(wide, masks)", "$where(m, $tanh(h + x[0]), h)"),
}


@pytest.mark.parametrize("start", ["xs[0]", "xs[:1]"])
@pytest.mark.parametrize("name", MASKED)
def test_the_gradient_of_a_loop_with_masks(kit, name, start):
    text = """
    def f(xs, wide, masks):
        h = $start
        for x, m in $walked:
            h = $step
        return h
    """
    walked, step = MASKED[name]
    step = kit.spell(step, where=kit.pick("ops.where", "tf.where"))
    m = kit.load(text, start=start, walked=walked, step=step)
    args = kit.normal(20, 3), kit.normal(20, 2**14, 3), kit.normal(20, 3) > 0
    ours = auto_graph(m.f, strict=True)
    expected = oracle.gradients(kit.framework, m.f, args)
    oracle.assert_same(oracle.gradients(kit.framework, ours, args), expected)
    assert ours.cache_info() == (0, 1, 0)
