"""The rules that make a rewrite safe, one at a time."""

import numpy as np
import pytest

from tests.oracle import assert_same, to_numpy
from transpile import auto_graph, transpile_source


@pytest.fixture
def agree(kit, front_end):
    """Checks that a program's `f` compiles and equals eager for each tuple of arguments."""

    def check(text, *calls, kind="loop", gradients=False, **words):
        f, eager = kit.through(front_end, text, **words).f, kit.load(text, **words).f
        for args in calls:
            assert_same(f(*args), eager(*args))
            if gradients:
                kit.check_gradients(f, eager, *args)
            if front_end == "decorator":
                kit.assert_fired(f, *args, kind=kind)
        kit.assert_compiled(f)
        return f

    return check


def assert_raises_as_eager(kit, f, eager, *args):
    with pytest.raises(Exception) as expected:
        to_numpy(eager(*args))
    with kit.fallbacks(), pytest.raises(expected.type):
        to_numpy(f(*args))


def test_python_float_argument_keeps_its_precision(kit, agree):
    text = "def f(xs, beta):\n    return $stack([x * (1 - beta) * 1e8 for x in xs])\n"
    agree(text, (kit.normal(4, 3), 0.99999999), (kit.normal(4, 3), 0.99999997))


def test_python_float_global_keeps_its_precision(kit, agree):
    text = """
        BETA = 0.99999999

        def f(xs: $Tensor, h):
            for x in xs:
                h = h * BETA + x * (1 - BETA) * 1e8
            return h
    """
    agree(text, (kit.normal(4, 3), kit.normal(3)))


def test_carried_python_float_keeps_its_precision(kit, agree):
    text = """
        def f(xs: $Tensor, h):
            power = 1.0
            for x in xs:
                power = power * 0.99999999
                h = h * 0.5 + x * (1 - power) * 1e8
            return h
    """
    agree(text, (kit.normal(4, 3), kit.normal(3)))


@pytest.mark.parametrize("carried", ["0.0", "h * 0.5"])
def test_loop_counter_does_not_overflow(kit, agree, carried):
    text = """
        def f(xs, h):
            out = []
            for i in range(xs.shape[0]):
                h = $carried + xs[i] * float(i * 10**9 % 7) + i * 10**9 / 1e9
                out.append(h)
            return $stack(out)
    """
    agree(text, (kit.normal(6, 3), kit.normal(3)), carried=carried)


@pytest.mark.parametrize("carried", ["0.0", "h * 0.5"])
def test_index_past_the_end_is_not_clamped(kit, agree, carried):
    text = """
        def f(xs, h, count):
            out = []
            for i in range(count):
                h = $carried + $tanh(xs[i + 1])
                out.append(h)
            return $stack(out)
    """
    xs, h = kit.normal(5, 3), kit.normal(3)
    f = agree(text, (xs, h, 4), carried=carried)
    assert_raises_as_eager(kit, f, kit.load(text, carried=carried).f, xs, h, 5)


@pytest.mark.parametrize("carried", ["0.0", "h * 0.5"])
def test_index_from_a_tensor_is_not_clamped(kit, agree, carried):
    text = """
        def f(table, h, picks):
            out = []
            for k in picks:
                h = $carried + table[k]
                out.append(h)
            return $stack(out)
    """
    table, h = kit.normal(5, 3), kit.normal(3)
    f = agree(text, (table, h, kit.tensor([0, -1, 4, 2], "int32")), carried=carried)
    eager = kit.load(text, carried=carried).f
    assert_raises_as_eager(kit, f, eager, table, h, kit.tensor([0, 1, 5, 2], "int32"))


def test_assert_on_a_tensor_still_fails(kit):
    text = """
        def f(xs, h):
            for x in xs:
                assert $sum(x) > 0, "not positive"
                h = $tanh(h + x)
            return h
    """
    f, h = auto_graph(kit.load(text).f), kit.normal(2)
    kit.check(f, kit.tensor([[1, 2], [3, 4], [5, 6]]), h)
    with pytest.raises(AssertionError, match="not positive"):
        f(kit.tensor([[1, 2], [-3, -4], [5, 6]]), h)


def test_tensorflow_assert_is_not_dropped(tf_kit, front_end):
    text = """
        def f(xs, h):
            for x in xs:
                tf.debugging.assert_positive(x, "not positive")
                h = tf.tanh(h + x)
            return h
    """
    f, h = tf_kit.through(front_end, text).f, tf_kit.normal(2)
    good = tf_kit.tensor([[1, 2], [3, 4], [5, 6]])
    assert_same(f(good, h), tf_kit.load(text).f(good, h))
    tf_kit.assert_compiled(f)
    with pytest.raises(tf_kit.library.errors.InvalidArgumentError, match="not positive"):
        f(-good, h)


def test_zip_stops_at_the_shortest(kit, agree):
    text = "def f(xs, ys):\n    return [$tanh(x) * y for x, y in zip(xs, ys)]\n"
    three = [kit.normal(2) for _ in range(3)]
    agree(text, (kit.normal(5, 2), three), (three + three, kit.normal(4, 2)))


@pytest.mark.parametrize("iterations", [0, 1])
def test_zero_iterations_and_one(kit, front_end, iterations):
    text = """
        def f(xs, h):
            states, total = [], 0
            for x in xs:
                h = $tanh(h + x)
                states.append(h)
            for x in xs:
                total = total + x
            return states, h, total, [x * 2.0 for x in xs]
    """
    f, args = kit.through(front_end, text).f, ([kit.normal(3)] * iterations, kit.normal(3))
    assert_same(f(*args), kit.load(text).f(*args))


def test_loop_variable_keeps_its_last_value(kit, agree):
    text = """
        def f(xs):
            out = []
            for i, x in enumerate(xs):
                y = $tanh(x)
                out.append(y)
            return $stack(out), i, x, y
    """
    agree(text, (kit.normal(4, 3),))


def test_loop_variable_is_unset_after_zero_iterations(kit, front_end):
    text = """
        def f(xs, w):
            out = []
            for x in xs:
                out.append($tanh(x))
            return out, x * w
    """
    with kit.fallbacks(), pytest.raises(UnboundLocalError):
        kit.through(front_end, text).f([], kit.normal(3))


def test_select_keeps_gradients_to_weights_finite(kit, front_end):
    text = """
        w = $Variable($tensor(np.array([1.0, 2.0], np.float32)), name="w")

        def f(xs):
            out = []
            for x in xs:
                if $sum(x) > 0:
                    y = $sqrt(x * w) + $log(x) * w
                else:
                    y = x * w
                out.append(y)
            return $stack(out)
    """
    ours, eager = kit.through(front_end, text), kit.load(text)
    xs = kit.tensor([[1, 2], [-1, -2], [0, 0], [3, 4]])
    expected = kit.weight_gradients(eager.f, [eager.w], xs)
    assert np.isfinite(to_numpy(expected[0])).all()
    assert_same(kit.weight_gradients(ours.f, [ours.w], xs), expected)
    kit.check_gradients(ours.f, eager.f, xs)
    kit.assert_compiled(ours.f)
    if front_end == "decorator":
        assert kit.strategies(ours.f, xs, kind="branch") == ["select"]


def test_the_gradient_of_a_chain_of_broadcast_additions_in_a_rolled_loop(tf_kit):
    text = "def f(xs, b, ts):\n    return $stack([x + b + b + b + t for x, t in zip(xs, ts)])\n"
    f = auto_graph(tf_kit.load(text).f, strategy="map_fn")
    args = tf_kit.normal(3, 2, 4), tf_kit.normal(4), tf_kit.normal(3, 2, 4)
    tf_kit.check(f, *args, gradients=True)
    assert tf_kit.strategies(f, *args) == ["map_fn"]


def test_not_of_a_comparison_with_nan_is_true(kit, agree):
    text = """
        def f(xs):
            return $stack([x + 1.0 if not x[0] < 0.0 else x * 2.0 for x in xs])
    """
    agree(text, (kit.tensor([[np.nan, 3], [-1, 3], [1, 3]]),))


def test_a_iterations_float_meets_float64_as_in_eager_code(kit):
    module = kit.load("def f(xs):\n    return $stack([x * (i / 3) for i, x in enumerate(xs)])\n")
    f, xs = auto_graph(module.f), kit.tensor([[1], [1], [1]], np.float64)
    assert to_numpy(f(xs)).tolist() == to_numpy(module.f(xs)).tolist()
    kit.assert_fired(f, xs)


def test_condition_must_have_one_element(kit, front_end):
    text = "def f(x):\n    return $tanh(x) if x > 0 else x * 2.0\n"
    f, eager = kit.through(front_end, text).f, kit.load(text).f
    assert_same(f(kit.tensor([[-1]])), eager(kit.tensor([[-1]])))
    kit.assert_compiled(f)
    assert_raises_as_eager(kit, f, eager, kit.tensor([1, -1]))


def test_bounds_check_stays_a_conditional(kit, front_end, agree):
    text = """
        def f(xs, k):
            if k < xs.shape[0]:
                y = $tanh(xs[k])
            else:
                y = xs[0] * 0.0
            return y
    """
    calls = [(kit.normal(4, 3), kit.tensor(k, "int32")) for k in (2, 9)]
    f = agree(text, *calls, kind="branch")
    if front_end == "decorator":
        assert kit.strategies(f, *calls[0], kind="branch") == ["cond"]


def test_overflow_test_around_an_update_stays_a_conditional(kit, front_end):
    text = """
        w = $Variable($tensor(np.ones(2, np.float32)), name="w")

        def f(gradient):
            if $sum(gradient) < 100.0:
                $assign(w, w - gradient)
            return w * 1.0
    """
    f = kit.through(front_end, text).f
    for gradient, left in (([np.inf, 1], [1, 1]), ([0.5, 1], [0.5, 0]), ([np.nan, 1], [0.5, 0])):
        assert_same(f(kit.tensor(gradient)), kit.tensor(left))
    kit.assert_compiled(f)
    if front_end == "decorator":
        assert kit.strategies(f, kit.normal(2), kind="branch") == ["cond"]


def test_integer_division_is_not_run_behind_its_guard(kit, agree):
    text = """
        def f(xs, ds):
            return $stack([x // d if d != 0 else x for x, d in zip(xs, ds)])
    """
    agree(text, (kit.tensor([7, 8, 9], "int32"), kit.tensor([2, 0, 3], "int32")), kind="branch")


@pytest.mark.parametrize("constant", ["ms.Tensor([1.0, 2.0])", "ops.zeros((2,))"])
def test_caller_may_write_to_a_returned_constant(ms_kit, front_end, constant):
    text = """
        def f(xs):
            start = $constant
            return [$tanh(x) + start for x in xs], start
    """
    f, xs = ms_kit.through(front_end, text, constant=constant).f, ms_kit.normal(4, 2)
    for _ in range(3):
        result = f(xs)
        assert_same(result, ms_kit.load(text, constant=constant).f(xs))
        result[1][0] = 99.0
    ms_kit.assert_compiled(f)


def test_caller_may_change_a_returned_list(kit, agree):
    xs = kit.normal(4, 2)
    f = agree("def f(xs):\n    return [$tanh(x) for x in xs], [1, 2]\n", (xs,))
    for part in f(xs):
        part.clear()
    assert [len(part) for part in f(xs)] == [4, 2]


def test_list_of_tensors_and_ints(kit, front_end):
    text = "def f(xs, w):\n    return [$tanh(w) * x for x in xs]\n"
    f, args = kit.through(front_end, text).f, ([kit.normal(3), 2, kit.normal(1), 5], kit.normal(3))
    assert_same(f(*args), kit.load(text).f(*args))
    kit.assert_compiled(f)
    if (kit.framework, front_end) == ("mindspore", "decorator"):
        assert kit.strategies(f, *args) == ["hypermap"]


def test_hypermap_does_not_descend_into_pairs(ms_kit, front_end):
    text = "def f(pairs):\n    return [$tanh(pair[0]) * pair[1] * len(pair) for pair in pairs]\n"
    f = ms_kit.through(front_end, text).f
    pairs = [(ms_kit.normal(size), ms_kit.normal(size)) for size in (1, 2, 3, 2)]
    assert_same(f(pairs), ms_kit.load(text).f(pairs))
    ms_kit.assert_compiled(f)


RECORDS = {
    "dataclass": ("@dataclasses.dataclass\nclass Pair:", "pair.xs", "pair.h", "Pair"),
    "namedtuple": ("class Pair(typing.NamedTuple):", "pair.xs", "pair.h", "Pair"),
    "dict": ("class Pair:", "pair['xs']", "pair['h']", "dict"),
}


@pytest.mark.parametrize("record", RECORDS)
def test_gradients_through_records(kit, front_end, record):
    text = """
import dataclasses
import typing

$header
    xs: $Tensor
    h: $Tensor

def f(pair: $make):
    h, states = $h, []
    for x in $xs:
        h = $tanh(h * 0.5 + x)
        states.append(h)
    return $make(xs=$stack(states), h=h)
"""
    words = dict(zip(("header", "xs", "h", "make"), RECORDS[record]))
    if (kit.framework, front_end) == ("mindspore", "source") and record != "dict":
        result = transpile_source(kit.source(text, **words))
        assert result.code == kit.source(text, **words) and "lose the gradient" in result.notes[0]
        return
    ours, eager = kit.through(front_end, text, **words), kit.load(text, **words).f
    pair = (dict if record == "dict" else ours.Pair)(xs=kit.normal(4, 3), h=kit.normal(3))
    assert_same(ours.f(pair), eager(pair))
    kit.check_gradients(ours.f, eager, pair)
    kit.assert_compiled(ours.f)
    if front_end == "decorator":
        kit.assert_fired(ours.f, pair)


def test_long_rolled_loop_with_large_outputs(kit, agree):
    text = """
        def f(xs, h):
            states = []
            for t in range(xs.shape[0]):
                h = $tanh(h * 0.5 + xs[t])
                states.append(h)
            return $stack(states), h
    """
    agree(text, (kit.normal(40, 200, 200), kit.normal(200, 200)), gradients=True)
