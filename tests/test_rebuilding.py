"""A graph that is called often gets a second one with its loops unrolled and blocks inlined."""

from importlib import import_module

import pytest

import transpile
from tests import models
from tests.oracle import assert_same
from transpile import auto_graph
from transpile.runtime.call import rebuilding

COUNTING = """
    total = $Variable($tensor(np.zeros(3, np.float32)))

    def f(xs: $Tensor, h: $Tensor):
        out = []
        for x in xs:
            h = $tanh(h * x) + $noise
            out.append(h)
        $assign(total, total + h)
        return $stack(out)
"""


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(rebuilding, "AFTER_CALLS", 3)
    monkeypatch.setattr(rebuilding, "_SOONEST", 9)
    monkeypatch.setattr(rebuilding, "_LOST_SHARE", 1e9)


def called(kit, module, rows=10):
    inputs = [(kit.normal(rows, 3), kit.normal(3)) for _ in range(18)]
    return inputs, [module.f(*args) for args in inputs]


def test_results_and_state_go_on_as_before(kit, front_end):
    module, eager = kit.through(front_end, COUNTING, noise="0.5"), kit.load(COUNTING, noise="0.5")
    inputs, results = called(kit, module)
    assert_same(results, [eager.f(*args) for args in inputs])
    assert_same(module.total.numpy(), eager.total.numpy())
    assert module.f.cache_info() == (17, 2, 0)
    if front_end == "decorator":
        assert "a graph with its loops unrolled" in str(module.f.explain(*inputs[0]))


def test_a_loop_whose_state_starts_as_none_is_unrolled_too(kit):
    text = """
        last = $Variable($tensor(np.zeros(3, np.float32)))  # whose update rules XLA out

        def f(xs, start):
            h = None
            for x in xs:
                h = x * start if h is None else $tanh(h * x)
            $assign(last, h)
            return h
    """
    module = kit.through("decorator", text)
    inputs, results = called(kit, module)
    assert_same(results, [module.f.eager(*args) for args in inputs])
    assert "a graph with its loops unrolled" in str(module.f.explain(*inputs[0]))


@pytest.mark.parametrize("why", ["long", "first_call", "seeded", "deterministic"])
def test_a_graph_that_stays(kit, why, monkeypatch):
    if why == "seeded" and kit.framework == "mindspore":
        monkeypatch.setattr(import_module("mindspore.common.seed"), "_GLOBAL_SEED", 1)
    noise = kit.pick("ops.rand(3)", "tf.random.uniform([3], seed=1)") if why == "seeded" else "0.5"
    module = kit.load(COUNTING, noise=noise)
    module.f = auto_graph(module.f, optimize=why if why == "first_call" else "balanced")
    transpile.configure(deterministic=why == "deterministic")
    try:
        inputs, _ = called(kit, module, rebuilding.LONGEST + 1 if why == "long" else 10)
        kit.assert_fired(module.f, *inputs[0])
    finally:
        transpile.configure(deterministic=False)
    assert module.f.cache_info() == (17, 1, 0)


STEPS = {
    "mindspore": """
    optimizer = nn.Momentum(model.trainable_params(), 0.01, 0.9)

    def loss_of(x):
        return (model(x) ** 2).mean()

    gradient = ms.value_and_grad(loss_of, None, optimizer.parameters)

    def f(x):
        loss, gradients = gradient(x)
        optimizer(gradients)
        return loss
    """,
    "tensorflow": """
    optimizer = keras.optimizers.SGD(0.01, 0.9)
    optimizer.build(model.trainable_variables)

    def f(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss
    """,
}
MODEL = """
    model = Stack([Block(0.1) for _ in range({})])
    model($tensor(np.ones((2, 4), np.float32)))
"""


def twins(kit, blocks, text):
    ours, eager = (models.program(kit, MODEL.format(blocks) + text) for _ in range(2))
    models.assign(kit, ours.model, models.values(kit, eager.model))
    return ours, eager


@pytest.mark.parametrize("warm", [False, True])
def test_training_goes_on_as_before_with_blocks_inlined(kit, warm, tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSPILE_CACHE_DIR", str(tmp_path / "cache") if warm else "")
    for _ in range(1 + warm):
        if kit.framework == "tensorflow":
            import_module("keras.src.utils.naming").reset_uids()
        ours, eager = twins(kit, 4, STEPS[kit.framework])
        f, x = auto_graph(ours.f, strict=True), kit.normal(2, 4)
        assert_same([f(x) for _ in range(24)], [eager.f(x) for _ in range(24)], slack=10)
    assert_same(*(models.values(kit, one.model) for one in (ours, eager)), slack=10)
    assert f.cache_info() == (23, 2, 0), f.explain(x).why
    report = str(f.explain(x))
    assert "after 9 calls, a graph with its blocks inlined" in report
    assert "once for 4 layers" in report and ("loaded from" in report) == warm


def test_a_long_chain_of_blocks_is_inlined_later(kit):
    ours, eager = twins(kit, 17, "    def f(x):\n        return model(x)\n")
    f, x = auto_graph(ours.f, strict=True), kit.normal(2, 4)
    assert_same([f(x) for _ in range(24)], [eager.f(x)] * 24)
    assert f.cache_info() == (23, 2, 0) and "blocks inlined" in str(f.explain(x))


def test_blocks_that_are_inlined_from_the_start_get_no_second_graph(ms_kit):
    ours, eager = twins(ms_kit, 4, "    def f(x):\n        return model(x)\n")
    f, x = auto_graph(ours.f, strict=True), ms_kit.normal(2, 4)
    assert_same([f(x) for _ in range(24)], [eager.f(x)] * 24)
    assert f.cache_info() == (23, 1, 0)
