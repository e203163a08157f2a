"""One graph for many sizes: `dynamic`, `buckets`, and axes that become dynamic by themselves."""

import concurrent.futures

import numpy as np
import pytest

from tests.oracle import assert_same
from transpile import TranspileError, auto_graph

ROWS = "def f(x, y):\n    return $stack([$tanh(row) * y for row in x])\n"

LOOPS = {
    "rows": ("return $stack([$tanh(row) / $sum(row * row) for row in x])", "broadcast"),
    "indexed": ("return [x[i] * y[i] + i for i in range(x.shape[0])]", "broadcast"),
    "zipped": ("return $stack([a - b for a, b in zip(x, y[1:])])", "broadcast"),
    "shifted": ("return $stack([x[i] - y[i - 1] for i in range(len(x))])", "broadcast"),
    "backwards": ("return $stack([row * 2.0 for row in reversed(x)])", "broadcast"),
    "mean": ("t = 0\n    for row in x:\n        t += $sum(row)\n    return t / len(x)", "reduce"),
    "decay": ("return $stack([x[i] * (1 - 0.9 ** (i + 1)) for i in range(len(x))])", "broadcast"),
    "window": ("return $stack([$sum(y[i : i + 2]) for i in range(len(x))])", None),
    "carried": (
        "h, out = y[0], []\n    for t in range(x.shape[0]):\n        h = $tanh(h + x[t])\n"
        "        out.append(h)\n    return $stack(out), h",
        None,
    ),
    "counted": ("for _ in range(len(x)):\n        y = $tanh(y) + 0.1\n    return y", None),
}


@pytest.mark.parametrize(("body", "strategy"), LOOPS.values(), ids=LOOPS)
def test_a_loop_over_a_dynamic_axis_compiles_once(kit, body, strategy):
    f = auto_graph(kit.load(f"def f(x, y):\n    {body}\n").f, dynamic={"x": [0], "y": [0]})
    for size in (4, 1, 7):
        args = kit.normal(size, 3), kit.normal(size + 2, 3)
        assert_same(f(*args), f.eager(*args))
    assert f.cache_info() == (2, 1, 0)
    kit.assert_fired(f, *args)
    assert strategy is None or kit.strategies(f, *args) == [strategy]


@pytest.mark.parametrize("name", ["indexed", "carried"])
def test_gradients(kit, name):
    f = auto_graph(kit.load(f"def f(x, y):\n    {LOOPS[name][0]}\n").f, dynamic=True)
    for shape in ((4, 3), (2, 5)):
        kit.check_gradients(f, f.eager, kit.normal(*shape), kit.normal(*shape))
    assert f.cache_info() == (1, 1, 0)


def test_sizes_act_as_pythons_integers(kit):
    text = """
        import math

        def f(x):
            batch, length, width = x.shape
            assert width % 2 == 0
            h = $tanh(x)
            heads = $reshape(h, (batch, h.shape[1], 2, width // 2))
            return heads[:, : length - 1] / math.sqrt(length) + $sum(h) / h.shape[0]
    """
    module = kit.load(text, reshape=kit.pick("ops.reshape", "tf.reshape"))
    f = auto_graph(module.f, dynamic=True)
    for shape in ((2, 3, 4), (1, 5, 2)):
        x = kit.normal(*shape)
        assert_same(f(x), module.f(x))
    with pytest.raises(AssertionError):
        f(kit.normal(1, 2, 3))
    assert f.cache_info().compiles == 1


def test_a_branch_on_a_size_is_never_settled_for_all_sizes(kit):
    text = "def f(x):\n    y = $tanh(x)\n    return y * 2.0 if y.shape[0] == 3 else -y\n"
    f = auto_graph(kit.load(text).f, dynamic=True, strict=False)
    with kit.fallbacks():
        for size in (2, 3, 4):
            x = kit.normal(size)
            assert_same(f(x), f.eager(x))


def test_a_hundred_changing_calls_take_three_graphs(kit):
    text = """
        def f(x, offsets, rate):
            return $stack([$tanh(row) * rate + o for row, o in zip(x, offsets)])
    """
    f = auto_graph(kit.load(text).f)
    for step in range(100):
        size = 2 + step % 13
        x, offsets = kit.normal(size, 3), [kit.normal(3) for _ in range(size)]
        expected = np.tanh(x.numpy()) * 0.99**step + np.stack([o.numpy() for o in offsets])
        assert_same(f(x, offsets, 0.99**step), kit.tensor(expected))
    assert f.cache_info() == (97, 3, 0)
    assert "any length of `offsets`" in f.explain(x, offsets, 0.5).notes[0]


def test_dynamic_false_gives_each_shape_its_graph(tf_kit):
    f = auto_graph(tf_kit.load(ROWS).f, dynamic=False)
    for size in range(1, 5):
        tf_kit.check(f, tf_kit.normal(size, 3), tf_kit.normal(3))
    assert f.cache_info().compiles == 4


def test_tensors_in_a_container(tf_kit):
    text = 'def f(batch):\n    return $stack([a * b for a, b in zip(batch["x"], batch["y"])])\n'
    f = auto_graph(tf_kit.load(text).f, dynamic={"batch": [0]})
    for size in (2, 5):
        tf_kit.check(f, {"x": tf_kit.normal(size, 3), "y": np.ones((size, 3), np.float32)})
    assert f.cache_info().compiles == 1


def test_empty_axes_and_loops_give_what_eager_gives(tf_kit):
    text = """
        def f(x):
            total = 0
            for i in range(1, x.shape[0]):
                total += $sum(x[i])
            return total
    """
    f = auto_graph(tf_kit.load(text).f, dynamic=True)
    for size in (3, 1, 0, 5):
        x = tf_kit.normal(size, 2)
        assert_same(f(x), f.eager(x))


def test_an_index_past_a_dynamic_axis_raises(tf_kit):
    f = auto_graph(tf_kit.load(f"def f(x, y):\n    {LOOPS['indexed'][0]}\n").f, dynamic=True)
    tf_kit.check(f, tf_kit.normal(2, 3), tf_kit.normal(2, 3))
    with tf_kit.fallbacks(), pytest.raises(tf_kit.library.errors.InvalidArgumentError):
        f(tf_kit.normal(2, 3), tf_kit.normal(1, 3))


def test_a_size_that_python_needs_is_said_once(kit):
    text = """
        def f(x):
            out = [x[0]]
            for i in range(1, x.shape[0]):
                out.append(out[i // 2] + x[i])
            return $stack(out)
    """
    module = kit.load(text)
    f = auto_graph(module.f, dynamic={"x": [0]})
    with kit.fallbacks() as messages:
        for size in (3, 4):
            x = kit.normal(size, 2)
            assert_same(f(x), module.f(x))
    assert len(messages) == 1 and f":{kit.line(module, 'for i')}: F307" in messages[0]
    assert f.cache_info() == (0, 2, 0)


def test_a_function_with_effects_gets_no_graph_that_a_short_input_would_fail(tf_kit):
    module = tf_kit.load("""
        total = tf.Variable(0.0)

        def f(x):
            for i in range(1, x.shape[0]):
                total.assign_add(x[i])
            return x * total
    """)
    f = auto_graph(module.f)
    for size in (2, 3, 4, 1):
        f(tf_kit.tensor(np.ones(size)))
    assert module.total.numpy() == 6


def test_dynamic_true_leaves_a_layer_the_axes_that_it_needs(tf_kit):
    module = tf_kit.load("""
        norm = keras.layers.LayerNormalization()
        norm.build((None, 4))

        def f(x):
            return norm(x)
    """)
    f = auto_graph(module.f, dynamic=True)
    for size in range(2, 6):
        x = tf_kit.normal(size, 4)
        assert_same(f(x), module.f(x))
    assert f.cache_info() == (2, 2, 0)


def test_buckets_get_their_own_graphs_and_other_shapes_share_one(kit):
    f = auto_graph(kit.load(ROWS).f, buckets={"x": [(2, 3), (4, 3)]})
    y = kit.normal(3)
    for size, graphs in ((3, 1), (2, 2), (5, 2), (4, 3), (2, 3), (9, 3)):
        x = kit.normal(size, 3)
        assert_same(f(x, y), f.eager(x, y))
        assert f.cache_info().compiles == graphs
        assert bool(f.explain(x, y).notes) == (size not in (2, 4))


def test_buckets_compile_ahead(kit):
    f = auto_graph(kit.load(ROWS).f, buckets={"x": [(2, 3), (4, 3)]})
    y = kit.normal(3)
    assert [report.compiled for report in f.precompile(kit.normal(2, 3), y)] == [True] * 3
    for size in (2, 4, 7):
        x = kit.normal(size, 3)
        assert_same(f(x, y), f.eager(x, y))
    assert f.cache_info().compiles == 3


def test_the_frameworks_own_declaration_is_honoured(kit):
    declared = kit.pick(
        "@ms.enable_dynamic(x=ms.Tensor(shape=[None, 3], dtype=ms.float32))\n@ms.jit\n",
        "@tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([3])])\n",
    )
    f = auto_graph(kit.load(declared + ROWS).f)
    for size in (2, 5):
        kit.check(f, kit.normal(size, 3), kit.normal(3))
    assert f.cache_info().compiles == 1


def test_set_inputs_is_honoured(ms_kit):
    module = ms_kit.load("""
        class Net(nn.Cell):
            def construct(self, x):
                return ops.stack([ops.tanh(row) for row in x])
    """)
    net = auto_graph(module.Net())
    net.set_inputs(module.ms.Tensor(shape=[None, 3], dtype=module.ms.float32))
    for size in (2, 5):
        x = ms_kit.normal(size, 3)
        assert_same(net(x), module.Net()(x))
    assert net.construct.cache_info() == (1, 1, 0)


def test_inside_an_outer_graph_with_a_dynamic_axis(kit):
    outer = kit.pick(
        "@ms.enable_dynamic(x=ms.Tensor(shape=[None, 3], dtype=ms.float32))\n@ms.jit\n",
        "@tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([2, 3])])\n",
    )
    inner = f"@auto_graph\ndef f(x, y):\n    {LOOPS['carried'][0]}\n"
    module = kit.load(f"{inner}{outer}def g(x, y):\n    return f(x, y)\n")
    for size in (2, 5):
        args = kit.normal(size, 3), kit.normal(2, 3)
        assert_same(module.g(*args), module.f.eager(*args))
    assert module.f.cache_info().compiles == 1


def test_threads_share_the_graphs(kit):
    text = "def f(x, rate):\n    return $stack([row * rate for row in x])\n"
    f = auto_graph(kit.load(text).f, dynamic=True)
    calls = [(kit.normal(1 + k % 5, 3), k / 8) for k in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda args: f(*args), calls))
    assert_same(results, [x * rate for x, rate in calls])
    assert f.cache_info().compiles == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic": {"z": [0]}}, "has no parameter `z`"),
        ({"dynamic": {"x": 0}}, "the axes of each argument"),
        ({"dynamic": {"x": [2]}}, "axis 2 of `x`, which has 2 axes"),
        ({"buckets": {"x": [(1, 3), (2,)]}}, "shapes of one rank"),
        ({"buckets": {"x": [(1, 3)], "y": [(3,), (3,)]}}, "1 for `x` and 2 for `y`"),
    ],
)
def test_bad_options(tf_kit, options, message):
    with pytest.raises(TranspileError, match=message):
        auto_graph(tf_kit.load(ROWS).f, **options)(tf_kit.normal(2, 3), tf_kit.normal(3))
