"""What no table knows is asked of the framework, and isn't taken for pure or for catalogued."""

import ast

import numpy as np
import pytest

from tests import oracle
from tests.conftest import ROOT
from transpile import auto_graph
from transpile.passes.analyse import shapes
from transpile.passes.analyse.types import Tensor
from transpile.passes.dialects import DIALECTS


def distinct(rows):
    return len({row.tobytes() for row in oracle.to_numpy(rows)})


TENSORFLOW_DRAWS = [
    "tf.nest.map_structure(tf.random.shuffle, tf.range(64.0))",
    "tf.cast(tf.image.sample_distorted_bounding_box([999, 999, 3], [[[0.0, 0, 1, 1]]])[0][0], 'float32')",  # noqa: E501
    "tf.cast(tf.raw_ops.SampleDistortedBoundingBox(image_size=[999, 999, 3], bounding_boxes=[[[0.0, 0, 1, 1]]])[1][0], 'float32')",  # noqa: E501
]


@pytest.mark.parametrize("draw", TENSORFLOW_DRAWS)
def test_an_unlisted_draw_is_made_in_each_iteration(tf_kit, front_end, draw):
    text = f"""
        def f(xs):
            h, out = xs[0], []
            for x in xs:
                h = h * 0.0 + {draw}
                out.append(h)
            return tf.stack(out), tf.stack([x + {draw} for x in xs])
    """
    f = tf_kit.through(front_end, text).f
    assert min(map(distinct, f(tf_kit.tensor(np.zeros((8, 64)))))) > 3
    assert front_end == "source" or tf_kit.strategies(f, tf_kit.normal(8, 64)) == ["scan", "map_fn"]


@pytest.mark.parametrize(
    "update",
    [
        "tf.raw_ops.ResourceApplyGradientDescent(var=v.handle, alpha=1.0, delta=x)",
        "v.batch_scatter_update(tf.IndexedSlices(v[:1] + 1, tf.constant([0])))",
    ],
)
def test_an_unlisted_update_costs_only_its_own_loop(tf_kit, update):
    text = f"""
        v = tf.Variable([0.0, 0.0, 0.0])
        def f(xs):
            out = []
            for x in xs:
                {update}
                out.append(x * 2)
            return tf.stack(out), tf.stack([tf.sort(x) for x in xs]), v * 1
    """
    f, xs = auto_graph(tf_kit.load(text).f), tf_kit.normal(4, 3)
    oracle.assert_same(f(xs), tf_kit.load(text).f(xs))
    assert tf_kit.strategies(f, xs) == ["map_fn", "vmap"]


def test_a_distribution_is_sampled_in_each_iteration(ms_kit):
    module = ms_kit.load("""
        normal = nn.probability.distribution.Normal(0.0, 1.0, dtype=ms.float32)
        def f(xs):
            return ops.stack([x + normal("sample", (8,)) for x in xs])
    """)
    f = auto_graph(module.f)
    assert distinct(f(xs := ms_kit.tensor(np.zeros((4, 8))))) == 4
    ms_kit.assert_fired(f, xs)


def test_a_draw_that_a_graph_would_repeat_is_left_to_eager_code(ms_kit):
    f = auto_graph(ms_kit.load("def f(xs):\n    return ops.stack([xs[0].cauchy() for x in xs])").f)
    with ms_kit.fallbacks() as messages:
        assert distinct(f(ms_kit.normal(4, 8))) == 4
    assert "would repeat" in messages[0]


@pytest.mark.parametrize("activation", ["tf.math.l2_normalize", "'glu'"])
def test_a_dense_layer_is_batched_by_rule_only_with_a_known_activation(tf_kit, activation):
    module = tf_kit.load(f"""
        dense = keras.layers.Dense(8, activation={activation})
        dense.build((2, 8))
        def f(xs):
            out = []
            for x in xs:
                h = dense(x)
                out.append(h / h.shape[-1])
            return tf.stack(out)
    """)
    tf_kit.check(auto_graph(module.f), tf_kit.normal(5, 2, 8))


@pytest.mark.parametrize(
    ("call", "strategy"),
    [
        ("concatenate([x, x * 2])", "vmap"),
        ("tf.keras.backend.concatenate([x, x * 2])", "vmap"),
        ("tf.compat.v1.reduce_sum(x, 0, True)", "vmap"),
        ("tf.keras.ops.concatenate([x, x * 2])", "broadcast"),
        ("reduce_sum(x, 0)", "broadcast"),
    ],
)
def test_an_operator_is_known_by_what_it_is(tf_kit, call, strategy):
    module = tf_kit.load(f"""
        from keras.layers import concatenate
        from tensorflow import reduce_sum
        def f(xs):
            return tf.stack([{call} for x in xs])
    """)
    f = auto_graph(module.f)
    tf_kit.check(f, xs := tf_kit.normal(3, 3, 3))
    assert tf_kit.strategies(f, xs) == [strategy]


def test_the_framework_overrules_a_wrong_shape_in_the_catalogue(kit, monkeypatch):
    text = "def f(xs):\n    return $stack([x - $sum(x, 1) for x in xs])\n"
    monkeypatch.setitem(shapes.RULES, "reduce", lambda call: Tensor((3, 1), "float32"))
    f = auto_graph(kit.load(text).f)
    kit.check(f, xs := kit.normal(3, 3, 3))
    assert kit.strategies(f, xs) != ["broadcast"]


def test_no_pass_tests_the_name_of_a_framework():
    for path in (ROOT / "passes").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare) and path.parent.name != "dialects":
                named = {getattr(one, "value", None) for one in ast.walk(node)} & DIALECTS.keys()
                assert not named, f"{path}:{node.lineno}"
