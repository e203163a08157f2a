"""Python effects happen on every call. Graph effects keep their order."""

import random

import numpy as np
import pytest

from tests.oracle import assert_same, load, to_numpy
from transpile import TranspileError, auto_graph, transpile_source

PROGRAM = """
    import random

    LOG = []
    CALLS = 0

    class Counter:
        count = 0

    counter = Counter()

    def note(value):
        LOG.append(value)

    def f(xs, self):
        global CALLS
        out = []
        for x in xs:
            gain = 2.0
            $effect
            out.append($tanh(x) * gain)
        return $stack(out)
"""

EFFECTS = {
    "print": "print('iteration')",
    "append": "LOG.append(1)",
    "attribute": "self.count += 1",
    "global": "CALLS += 1",
    "random": "gain = random.random()",
    "numpy.random": "gain = float(np.random.rand())",
    "weight": "gain = $Variable($tensor(2.0), name='gain') * 1.0",
}


def history(module, xs, capsys):
    """All that three calls give and do."""
    random.seed(0)
    np.random.seed(0)
    results = [module.f(xs, module.counter) for _ in range(3)]
    return results, capsys.readouterr().out, module.LOG, module.CALLS, module.counter.count


@pytest.mark.parametrize("name", [name for name in EFFECTS if name != "weight"])
def test_python_effect_happens_on_every_call_beside_a_graph(kit, capsys, name):
    effect = kit.spell(EFFECTS[name])
    ours, xs = kit.through("decorator", PROGRAM, effect=effect), kit.normal(3, 2)
    actual = history(ours, xs, capsys)
    assert_same(actual, history(kit.load(PROGRAM, effect=effect), xs, capsys))
    kit.assert_compiled(ours.f)


def test_a_function_with_nothing_left_for_a_graph_warns_once(kit, capsys):
    effect = kit.spell(EFFECTS["weight"])
    ours, xs = kit.through("decorator", PROGRAM, effect=effect), kit.normal(3, 2)
    with kit.fallbacks() as messages:
        actual = history(ours, xs, capsys)
    assert_same(actual, history(kit.load(PROGRAM, effect=effect), xs, capsys))
    (message,) = messages
    place = f"{ours.__file__}:{kit.line(ours, effect)}: "
    assert message.startswith(place)
    cause, fix = message.removeprefix(place).split("help:")
    assert "creates a weight" in cause and fix.strip()
    assert tuple(ours.f.cache_info()) == (0, 0, 3)
    assert not ours.f.explain(xs, ours.counter).compiled


@pytest.mark.parametrize("name", EFFECTS)
def test_python_effect_survives_in_an_emitted_module(kit, capsys, name):
    text = PROGRAM.replace("out = []", "xs = $stack([x * 2.0 for x in xs])\n        out = []")
    effect, xs = kit.spell(EFFECTS[name]), kit.normal(3, 2)
    expected = history(kit.load(text, effect=effect), xs, capsys)
    result = transpile_source(kit.source(text, effect=effect))
    assert_same(history(load(result.code, kit.folder), xs, capsys), expected)
    assert ("@auto_graph\ndef f(" in result.code) == (name != "weight"), result


def test_effect_in_a_callee_is_reported_on_its_own_line(kit):
    ours = kit.through("decorator", PROGRAM, effect="note(1)")
    for rows in (3, 3, 2):
        ours.f(xs := kit.normal(rows, 2), None)
    assert ours.LOG == [1] * 8
    assert "is replayed after the graph: `LOG.append`" in str(ours.f.explain(xs, None))


def test_counter_on_a_model(kit):
    module = kit.load("""
        class Net($Layer):
            def __init__(self):
                super().__init__()
                self.count = 0

            @auto_graph
            def $forward(self, xs):
                self.count += 1
                return $stack([$tanh(x) * float(self.count) for x in xs])
    """)
    net, xs = module.Net(), kit.normal(3, 2)
    results = [net(xs) for _ in range(3)]
    assert net.count == 3
    kit.assert_compiled(getattr(net, kit.spell("$forward")))
    assert_same(results[2], results[0] * 3.0)


def test_strict_refuses_before_any_effect(kit):
    module = kit.load(PROGRAM, effect="LOG.append(1); gain = np.sum(x.numpy())")
    with pytest.raises(TranspileError, match="LOG"):
        auto_graph(module.f, strict=True)(kit.normal(3, 2), None)
    assert module.LOG == []


@pytest.mark.parametrize("draw", ["dropout", "uniform"])
@pytest.mark.parametrize("strategy", [None, "vmap"])
def test_each_iteration_and_call_draws_again(kit, any_seed, draw, strategy):
    term = {
        "dropout": kit.pick("ops.dropout(x, 0.5)", "tf.nn.dropout(x, 0.5)"),
        "uniform": kit.spell("x * $rand((64,))"),
    }[draw]
    module = kit.load("def f(xs):\n    return $stack([$term for x in xs])\n", term=term)
    f, xs = auto_graph(module.f, strategy=strategy), kit.tensor(np.ones((4, 64)))
    rounds = np.concatenate([to_numpy(f(xs)), to_numpy(f(xs))])
    assert len(np.unique(rounds, axis=0)) == 8
    assert rounds.mean() == pytest.approx(1.0 if draw == "dropout" else 0.5, rel=0.3)
    assert kit.strategies(f, xs) in (["while"], ["map_fn"], ["scan"])


def test_each_iteration_draws_again_in_an_emitted_module(kit):
    f = kit.emit("def f(xs):\n    return $stack([x * $rand((64,)) for x in xs])\n").f
    xs = kit.tensor(np.ones((4, 64)))
    assert len(np.unique(np.concatenate([to_numpy(f(xs)), to_numpy(f(xs))]), axis=0)) == 8
    kit.assert_compiled(f)


def test_weight_updates_keep_their_order(kit, front_end):
    text = """
        state = $Variable($tensor(np.zeros(3, np.float32)), name="state")

        def f(xs: $Tensor):
            out = []
            for x in xs:
                $assign(state, state * 0.5 + x)
                out.append(state * 1.0)
            return $stack(out)
    """
    ours, eager = kit.through(front_end, text), kit.load(text)
    for _ in range(2):
        xs = kit.normal(5, 3)
        assert_same(ours.f(xs), eager.f(xs))
        assert_same(ours.state, eager.state)
    kit.assert_compiled(ours.f)
    if front_end == "decorator":
        assert kit.strategies(ours.f, xs) in (["while"], ["map_fn"], ["scan"])


UPDATES_ALONE = {
    "counted": "for _ in range(5):\n        $assign(total, total + 1.0)",
    "while": "while $sum(total) < 9.0:\n        $assign(total, total + 1.0)",
    "nested": "for x in xs:\n        for y in xs:\n            $assign(total, total + x * y)",
    "guarded": "for x in xs:\n        if $sum(x) > 0:\n            $assign(total, total + x)",
    "shape": "h = xs[0]\n    for x in xs:\n        h = h + x\n        $assign(total, total + h)\n"
    "    xs = xs * h.shape[0]",
}


@pytest.mark.parametrize("name", UPDATES_ALONE)
def test_a_loop_whose_only_use_is_its_updates_runs_every_iteration(kit, name):
    start = 'total = $Variable($tensor(np.zeros(2, np.float32)), name="total")'
    text = f"{start}\ndef f(xs):\n    {UPDATES_ALONE[name]}\n    return xs * 2.0\n"
    eager, xs = kit.load(text), kit.tensor(np.ones((6, 2)))
    eager.f(xs)
    front_ends = ["decorator", *["source"] * (name in kit.pick(("counted", "while", "shape"), ()))]
    for front_end in reversed(front_ends):
        ours = kit.through(front_end, text)
        ours.f(xs)
        assert to_numpy(ours.total).tolist() == to_numpy(eager.total).tolist() != [0, 0]
    kit.assert_fired(ours.f, xs)


def test_batch_norm_in_training_updates_once_an_iteration(kit):
    text = """
        norm = $norm

        def f(xs):
            return $stack([norm($arguments) for x in xs])
    """
    words = {
        "norm": kit.pick(
            "nn.BatchNorm1d(3).set_train()",
            "keras.layers.BatchNormalization(momentum=0.5); norm.build((4, 3))",
        ),
        "arguments": kit.pick("x", "x, training=True"),
    }
    ours, eager = kit.through("decorator", text, **words), kit.load(text, **words)
    xs = kit.normal(5, 4, 3)
    assert_same(ours.f(xs), eager.f(xs))
    assert_same(ours.norm.moving_mean, eager.norm.moving_mean)
    assert kit.strategies(ours.f, xs) in (["while"], ["map_fn"], ["scan"])


def test_write_into_an_argument_reaches_the_caller(kit, front_end):
    text = """
        def f(out: $target, xs: $Tensor):
            for i in range(xs.shape[0]):
                $write
            return $sum(xs)
    """
    text = text.replace("$target", kit.pick("ms.Tensor", "tf.Variable"))
    write = kit.spell(kit.pick("out[i] = $tanh(xs[i])", "out[i].assign($tanh(xs[i]))"))
    f, eager = kit.through(front_end, text, write=write).f, kit.load(text, write=write).f
    for _ in range(2):
        out, expected, xs = (
            kit.tensor(np.ones((5, 3))),
            kit.tensor(np.ones((5, 3))),
            kit.normal(4, 3),
        )
        if kit.framework == "tensorflow":
            out, expected = kit.library.Variable(out), kit.library.Variable(expected)
        assert_same(f(out, xs), eager(expected, xs))
        assert_same(out, expected)
    kit.assert_compiled(f)


def test_append_to_a_list_argument_reaches_the_caller(kit):
    module = kit.load("""
        def f(out, xs):
            for x in xs:
                out.append($tanh(x))
    """)
    f, xs, actual, expected = auto_graph(module.f), kit.normal(3, 2), [], []
    for _ in range(2):
        f(actual, xs)
        module.f(expected, xs)
    assert_same(actual, expected)
    assert f.cache_info() == (1, 1, 0)
