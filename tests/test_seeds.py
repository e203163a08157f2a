"""Draws that are independent in eager code stay so under a seed, and a seed decides them."""

import importlib

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph


@pytest.fixture
def ms_seed(ms_kit, monkeypatch):
    state = importlib.import_module("mindspore.common.seed")
    monkeypatch.setattr(state, "_GLOBAL_SEED", None)
    monkeypatch.setattr(state, "_KERNEL_SEED", {})
    return ms_kit.library.set_seed


@pytest.fixture
def seed(kit, request):
    """Sets the global seed, which doesn't outlast the test."""
    if kit.framework == "tensorflow":
        yield kit.library.random.set_seed
        kit.library.random.set_seed(None)
    else:
        yield request.getfixturevalue("ms_seed")


def load(kit, body):
    start = kit.pick(
        "drop = nn.Dropout(p=0.5).set_train()", "drop = lambda x: tf.nn.dropout(x, 0.5)"
    )
    noise = "def noise(x):\n    return x + $rand((64,))"
    return auto_graph(kit.load(f"{start}\n{noise}\ndef f(x):\n    {body}\n").f, strict=True)


def draws(result):
    rows = (oracle.to_numpy(one).reshape(-1, 64) for one in oracle.leaves(result))
    return [row.tobytes() for some in rows for row in some]


BODIES = {
    "a layer called twice": "return drop(x), drop(x)",
    "a helper called twice": "return {'views': [noise(x), noise(x)]}",
    "two loops": "return [drop(x) for _ in range(5)], [drop(x) for _ in range(5)]",
    "before and in a loop": "return noise(x), $stack([noise(x) for _ in range(5)])",
}


@pytest.mark.parametrize("name", BODIES)
def test_no_two_draws_are_alike(kit, seed, name):
    seed(1)
    f, x = load(kit, BODIES[name]), kit.tensor(np.ones(64))
    results = [f(x), f(x), f(kit.tensor(np.ones((1, 64))))]  # the last is another graph
    seen = draws(results)
    assert len(set(seen)) == len(seen)
    assert oracle.map_leaves(type, results[0]) == oracle.map_leaves(type, f.eager(x))
    assert tuple(f.cache_info()) == (1, 2, 0)


@pytest.mark.parametrize("name", ["a layer called twice", "before and in a loop"])
def test_a_seed_repeats_a_run_and_another_seed_does_not(kit, seed, name):
    seed(1)
    f, x, runs = load(kit, BODIES[name]), kit.tensor(np.ones(64)), []
    for value in (1, 2, 1):
        seed(value)
        runs.append(draws([f(x), f(x)]))
    assert runs[0] == runs[2] and set(runs[0]).isdisjoint(runs[1])


def test_a_seed_that_is_set_after_the_first_call_counts(kit, seed):
    f, x, runs = load(kit, "return noise(x) * 2 + 1"), kit.tensor(np.ones(64)), []
    f(x)
    for _ in range(2):
        seed(3)
        runs.append(draws(f(x)))
    assert runs[0] == runs[1]


def test_a_graph_that_draws_nothing_ignores_the_seed(kit, seed):
    f, x = load(kit, "return $tanh(x)"), kit.normal(64)
    for value in (1, 2):
        seed(value)
        f(x)
    assert f.cache_info().compiles == 1


def test_the_gradient_has_the_masks_of_the_result(kit, seed):
    seed(1)
    f = load(kit, "return drop(x) + 2 * drop(x)")
    x = kit.tensor(np.ones(64))
    if kit.framework == "mindspore":
        with kit.fallbacks() as messages:
            result, slope = kit.library.value_and_grad(f)(x)
        assert "may draw the same random numbers twice" in messages[0]
    else:
        with kit.library.GradientTape() as tape:
            tape.watch(x)
            result = f(x)
        slope = tape.gradient(result, x)
    oracle.assert_same(slope, result)
    assert set(oracle.to_numpy(result)) == kit.pick({0, 6}, {0, 2, 4, 6})


def test_a_new_graph_under_a_tape_draws_anew(ms_kit, ms_seed):
    ms_seed(1)
    gradient = ms_kit.library.grad(load(ms_kit, "return drop(x)"))
    seen = draws([gradient(ms_kit.tensor(np.ones(shape))) for shape in (64, (1, 64))])
    assert len(set(seen)) == 2


def test_a_seeded_training_step_updates_its_weights(ms_kit, ms_seed):
    ms_seed(1)
    module = ms_kit.load("""
        drop, w = nn.Dropout(p=0.5).set_train(), ms.Parameter(ops.zeros(64), name="w")
        optimizer = nn.SGD([w], 1.0)

        def loss(x):
            return (drop(x) * w + 2 * drop(x) * w).sum()

        gradient = ms.grad(loss, None, [w])

        def f(x):
            optimizer(gradient(x))
    """)
    assert auto_graph(module.f, strict=True)(ms_kit.tensor(np.ones(64))) is None
    assert set(oracle.to_numpy(module.w)) == {0, -2, -4, -6}


def test_one_operator_seed_gives_other_draws_to_the_same_kernel_only(tf_kit):
    module = tf_kit.load("""
        def f(x):
            same = tf.random.uniform([64], seed=2), tf.random.uniform([64], seed=2)
            labels = tf.cast(x, "int32")
            return same, tf.random.shuffle(x, seed=3), tf.random.shuffle(labels, seed=3)
    """)
    f = auto_graph(module.f, strict=True)
    same, features, labels = f(tf_kit.tensor(np.arange(64)))
    assert len(set(draws(same))) == 2 and features.numpy().tolist() == labels.numpy().tolist()


def test_a_seed_means_nothing_to_a_graph_without_mindir_that_draws_nothing(ms_kit, ms_seed):
    ms_seed(1)
    f = ms_kit.emit("def f(xs):\n    return [$tanh(x) for x in xs], [1, 2]\n").f
    assert f(ms_kit.normal(4, 2))[1] == [1, 2]
    ms_kit.assert_compiled(f)
