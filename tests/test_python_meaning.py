"""A value keeps Python's meaning when the graph holds it as a tensor."""

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph, transpile_source
from transpile.passes import pipeline, tree


@pytest.mark.parametrize("size", ["rows.shape[0]", "len(rows)"])
def test_a_size_that_depends_on_values_steers_a_branch(kit, size):
    text = f"""
        def f(x):
            rows, total = x[x > 0], $sum(x)
            if {size} == 0:
                total = total - 1.0
            else:
                total = total + $sum(rows)
            return total
    """
    f = auto_graph(kit.load(text).f)
    for values in ([1, -2, 3], [-1, -2, -3]):
        oracle.assert_same(f(x := kit.tensor(values)), f.eager(x))
    assert tuple(f.cache_info()) == (1, 1, 0)


def test_such_a_size_is_returned_as_a_number(tf_kit):
    f = auto_graph(
        tf_kit.load("def f(x):\n    return x * 2, tf.where(x > 0).shape[0]\n").f, strict=True
    )
    for values in ([1, -2, 3], [-1, -2, -3]):
        oracle.assert_same(f(x := tf_kit.tensor(values)), f.eager(x))
    tf_kit.assert_compiled(f)


def test_such_a_size_is_never_compared_as_none(tf_kit):
    module = tf_kit.load("""
        def f(x):
            count, _ = tf.where(x > 0).shape
            return tf.sin(tf.tanh(x) * x) * (2.0 if count == 0 else 3.0)
    """)
    f = auto_graph(module.f)
    with tf_kit.fallbacks() as messages:
        oracle.assert_same(f(x := tf_kit.tensor([-1, -2])), module.f(x))
    assert messages[0].startswith(f"{module.__file__}:{tf_kit.line(module, 'count, _')}: ")


@pytest.mark.parametrize("dynamic", [None, True])
def test_unpacking_too_many_rows_raises(kit, dynamic):
    text = "def f(xs):\n    a, b = xs\n    return $stack([$tanh(x) for x in a + b])\n"
    f = auto_graph(kit.load(text).f, dynamic=dynamic)
    with kit.fallbacks(), pytest.raises(ValueError, match="unpack"):
        oracle.assert_same(f(xs := kit.normal(2, 3)), f.eager(xs))
        f(kit.normal(3, 3))
    assert f.cache_info().compiles


def test_int_of_nan_raises(kit):
    f = auto_graph(kit.load("def f(xs):\n    return [int(x[0]) for x in xs]\n").f)
    kit.check(f, kit.tensor([[1.5], [-2.5]]))
    for function in (f.eager, f):
        with pytest.raises(ValueError):
            function(kit.tensor([[1.5], [np.nan]]))


def test_a_container_that_is_passed_through_is_the_same_object(kit):
    text = "def f(xs, state, rows):\n    return [$tanh(x) for x in xs], {'s': state}, rows\n"
    f, state, rows = auto_graph(kit.load(text).f), {"h": kit.normal(2)}, [kit.normal(2)]
    for given in (state, dict(state)):
        result = f(kit.normal(3, 2), given, rows)
        assert result[1]["s"] is given and result[2] is rows
    assert tuple(f.cache_info()) == (1, 1, 0)


@pytest.mark.parametrize("view", ["base.T", "base[2:]"])
def test_a_write_into_a_view_reaches_its_base(ms_kit, view):
    module = ms_kit.load(
        "def f(whole, part):\n    part[0] = -1.0\n    return whole * 2 + part.sum()\n"
    )
    outcomes = []
    for f in (module.f, auto_graph(module.f, optimize="first_call", strict=False)):
        base = ms_kit.tensor(np.arange(12).reshape(4, 3))
        with ms_kit.fallbacks():
            outcomes.append((f(base, eval(view)), base))
    oracle.assert_same(*outcomes[::-1])


def test_a_name_for_a_variable_sees_its_updates(tf_kit):
    text = """
        v = tf.Variable([1.0, 2.0, 3.0])
        def chosen(xs):
            y = v if xs[0][0] > 0 else xs[0]
            v.assign_add(xs[1])
            return y * 2
        def collected(xs):
            return tf.stack([v.assign_add(x) for x in xs])
    """
    ours, eager, xs = tf_kit.load(text), tf_kit.load(text), tf_kit.tensor(np.ones((4, 3)))
    with tf_kit.fallbacks() as messages:
        oracle.assert_same(auto_graph(ours.chosen)(xs), eager.chosen(xs))
    assert "weight" in messages[0]
    oracle.assert_same(auto_graph(ours.collected, strict=True)(xs), eager.collected(xs))


def test_a_dropped_iteration_puts_no_nan_in_the_gradient(kit, front_end):
    text = """
        def f(xs):
            out = []
            for x in xs:
                out.append($tanh(x * x))
            return $stack(out[1:]), $stack([$tanh(x) for x in xs[1:]])
    """
    f, xs = kit.through(front_end, text).f, kit.tensor([[np.nan, 0], [1, 2], [3, 4]])
    kit.check_gradients(f, kit.load(text).f, xs)
    kit.assert_compiled(f)


def test_a_loop_keeps_an_embeddings_gradient_sparse(tf_kit):
    module = tf_kit.load("""
        table = keras.layers.Embedding(6, 4)
        table.build()
        def f(ids):
            with tf.GradientTape() as tape:
                h = tf.zeros((3, 4))
                for t in range(ids.shape[1]):
                    h = tf.tanh(table(ids[:, t]) + h)
            slope = tape.gradient(h, table.trainable_variables)[0]
            return tf.sort(slope.indices), tf.convert_to_tensor(slope)
    """)
    ids = tf_kit.tensor(np.arange(15).reshape(3, 5) % 4, "int32")
    oracle.assert_same(auto_graph(module.f, strict=True)(ids), module.f(ids))


def test_an_emitted_sum_promotes_as_keras_does(tf_kit):
    text = """
        def f(xs):
            total = tf.zeros(2)
            for x in xs:
                total = keras.ops.add(total, x)
            return total
    """
    f, xs = tf_kit.emit(text).f, tf_kit.tensor(np.ones((6, 2)), "float16")
    oracle.assert_same(f(xs), tf_kit.load(text).f(xs))
    tf_kit.assert_compiled(f)


WEIGHTED = (
    "def f(xs):\n    return $stack([$tanh(x) * 0.9**i / (i + 1) for i, x in enumerate(xs)])\n"
)


def test_an_emitted_loop_with_two_python_numbers_runs(kit):
    f, xs = kit.emit(WEIGHTED).f, kit.normal(4, 3)
    oracle.assert_same(f(xs), kit.load(WEIGHTED).f(xs))
    kit.assert_compiled(f)


@pytest.mark.pass_may_crash
def test_code_that_reads_a_name_too_early_is_not_written(tf_kit, monkeypatch):
    def broken(job):
        job.function.body[:0] = tree.statements("early = late\nlate = 1", job.function.body[0])

    *others, check, emit = pipeline.PHASES["emit"]
    monkeypatch.setitem(pipeline.PHASES, "emit", (*others, broken, check, emit))
    source = tf_kit.source(WEIGHTED)
    result = transpile_source(source)
    assert result.code == source and "reads `late` before it sets it" in str(result)
