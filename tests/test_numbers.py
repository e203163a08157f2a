"""A Python number that only enters arithmetic is an input of the graph."""

import numpy as np
import pytest

from tests.oracle import assert_same
from transpile import auto_graph


def compiles(kit, text, calls, **options):
    """How many graphs these calls take. Each must give eager's result."""
    f = auto_graph(kit.load(text).f, strict=True, **options)
    for args in calls:
        assert_same(f(*args), f.eager(*args))
    assert not f.cache_info().eager_calls
    return f.cache_info().compiles


ARITHMETIC = {
    "operand": "return $stack([x * a + k for x in xs])",
    "cancels": "return xs * (1 - a * 1e-9 - 0.99999999) * 1e8",
    "derived": "b = a * 2\n    b = math.sqrt(b + k)\n    return xs / b",
    "helper": "return scale(xs, a / k)",
    "table": "return $stack([x * (1 - a ** (t + 1)) for t, x in enumerate(xs)])",
    "carried": "h, w = xs[0], 1.0\n    for x in xs:\n        w = w * a\n        h = h + x * w\n"
    "    return $tanh(h)",
    "condition": "return xs * a if $sum(xs) > k - 3 else xs - a",
    "checked": "assert a > 0\n    return xs**k * a",
}


@pytest.mark.parametrize("body", ARITHMETIC.values(), ids=ARITHMETIC)
def test_arithmetic_compiles_once(kit, body):
    text = (
        f"import math\ndef scale(x, by):\n    return $tanh(x) * by\ndef f(xs, a, k):\n    {body}\n"
    )
    calls = [(kit.normal(4, 3), a, k) for a, k in ((0.5, 1), (0.25, 2), (0.25, 5), (0.9, 1))]
    assert compiles(kit, text, calls) == 1


@pytest.mark.parametrize(
    "body",
    [
        "return xs[:k] * a",
        "return xs * a if k > 1 else -xs",
        "n = k + 1\n    for _ in range(n):\n        xs = $tanh(xs * a)\n    return xs",
        "return xs * a, k",
    ],
)
def test_a_number_that_steers_is_baked_in_and_its_neighbour_is_not(kit, body):
    calls = [(kit.normal(4, 3), a, k) for a, k in ((0.5, 1), (0.25, 1), (0.25, 2), (0.9, 2))]
    assert compiles(kit, f"def f(xs, a, k):\n    {body}\n", calls) == 2


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32])
def test_a_number_takes_the_tensors_dtype(kit, dtype):
    numbers = (2, 3, -1) if dtype is np.int32 else (0.1, 1 / 3, -0.0)
    calls = [(kit.tensor([1, 2, 3], dtype), a) for a in numbers]
    assert compiles(kit, "def f(x, a):\n    return x * a - a\n", calls) == 1


def test_a_numpy_float(kit):
    calls = [(kit.normal(3), np.cos(step)) for step in range(3)]
    assert compiles(kit, "def f(x, a):\n    return x * (1 + a)\n", calls) == 1


def test_python_still_raises(tf_kit):
    text = "def f(x, a):\n    unused = 1 / a\n    assert a < 9, 'big'\n    return x * (a + 1)\n"
    f, x = auto_graph(tf_kit.load(text).f, strict=True), tf_kit.normal(3)
    assert_same(f(x, 1.0), x * 2.0)
    with pytest.raises(ZeroDivisionError):
        f(x, 0.0)
    with pytest.raises(AssertionError, match="big"):
        f(x, 10.0)
    assert f.cache_info().compiles == 1


def test_an_integer_that_the_dtype_cant_hold_is_left_to_eager(tf_kit):
    f = auto_graph(tf_kit.load("def f(x, k):\n    return x + k\n").f, strict=True)
    x = tf_kit.tensor([1], np.int8)
    assert_same(f(x, 3), x + 3)
    with tf_kit.fallbacks() as messages:
        assert_same(f(x, 300), f.eager(x, 300))
    assert "doesn't fit the dtype" in messages[0]
    assert f.cache_info().eager_calls == 1


def test_numbers_in_containers_stop_compiling_once_they_change(kit):
    text = """
        def f(xs, weights, config):
            return $stack([x * w for x, w in zip(xs, weights)]) * config["gain"] + config["bias"]
    """
    bias = kit.normal(3)
    calls = [
        (kit.normal(2, 3), [a, a * a], {"gain": a, "bias": bias}) for a in (0.5, 0.1, 2.0, 3.0)
    ]
    assert compiles(kit, text, calls) == 2


STATE = """
    RATE = 0.5

    class Net($Layer):
        def __init__(self):
            super().__init__()
            self.gain, self.depth = 1.0, 1

        def $forward(self, x):
            for _ in range(self.depth):
                x = $tanh(x) * (self.gain * RATE)
            return x
"""


def test_globals_and_attributes_stop_compiling_once_they_change(kit):
    module, x = kit.load(STATE), kit.normal(3)
    net = auto_graph(module.Net())
    forward = getattr(net, kit.spell("$forward"))
    for step in range(1, 6):
        net.gain, module.RATE = 1.0 / step, 0.1 * step
        assert_same(forward(x), forward.eager(x))
    assert forward.cache_info().compiles == 2
    for net.depth in (2, 3):
        assert_same(forward(x), forward.eager(x))
    assert forward.cache_info().compiles == 4


def test_an_attribute_that_a_property_reads_too_is_not_left_stale(kit):
    module = kit.load("""
        class Config:
            def __init__(self):
                self.rate = 0.5

            @property
            def half(self):
                return self.rate / 2

        config = Config()

        def f(xs):
            return $stack([x * config.rate + config.half for x in xs])
    """)
    f, xs = auto_graph(module.f), kit.normal(3, 2)
    for module.config.rate in (0.5, 1.5, 2.5, 3.5):
        with kit.fallbacks():
            assert_same(f(xs), module.f(xs))


@pytest.mark.parametrize("read", ["step.scaled", "step.rates[place]"])
def test_a_number_that_is_reached_another_way_too_is_not_left_stale(tf_kit, read):
    module = tf_kit.load(f"""
        import dataclasses

        @dataclasses.dataclass
        class Step:
            rates: list
            w: object

            @property
            def scaled(self):
                return self.w * self.rates[1]

        def f(xs, step, place):
            return tf.stack([x * step.rates[0] + step.w * {read} for x in xs])
    """)
    f, xs, place = auto_graph(module.f), tf_kit.normal(3, 2), tf_kit.tensor(1, np.int32)
    for rate in (0.5, 1.5, 2.5, 3.5):
        step = module.Step([rate, rate * 2], tf_kit.normal(2))
        with tf_kit.fallbacks():
            assert_same(f(xs, step, place), module.f(xs, step, place))


def test_gradients(kit):
    text = "def f(xs, a):\n    return $stack([$tanh(x * a) for x in xs])\n"
    f = auto_graph(kit.load(text).f)
    for a in (0.5, 2.0, -1.0):
        kit.check_gradients(f, f.eager, kit.normal(3, 2), a)
    assert f.cache_info() == (2, 1, 0)
