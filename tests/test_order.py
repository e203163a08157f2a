"""With `deterministic`, floats are added in the order of the source."""

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph
from transpile.runtime import determinism

SUM = """
    def f(xs: $Tensor, w):
        total = 0.0
        for x in xs:
            total = total + x * w
        return total
"""
OUTER = "\n@$jit\ndef outer(xs, w):\n    return inner(xs, w)\n"


@pytest.fixture
def deterministic():
    determinism.switch(True)
    yield
    determinism.switch(False)


def uneven_terms(kit):
    """Their sizes differ so much that nearly every order gives another sum."""
    values = kit.random.standard_normal(96) * 10.0 ** kit.random.integers(-3, 6, 96)
    return kit.tensor(values), kit.tensor(1.1)


def bits(value):
    return oracle.to_numpy(value).tobytes()


def loop_sites(function, *args):
    return [one for one in function.explain(*args).sites if one.kind == "loop"]


def test_a_sum_equals_eager_to_the_bit(kit, request):
    function, args = kit.load(SUM).f, uneven_terms(kit)
    assert bits(auto_graph(function)(*args)) != bits(function(*args))
    request.getfixturevalue("deterministic")
    f = auto_graph(function)
    assert bits(f(*args)) == bits(function(*args))
    (site,) = loop_sites(f, *args)
    assert site.strategy == kit.pick("while", "scan")
    assert "reorder that sum of floats, and `deterministic` is set" in site.reason
    assert not f.explain(*args).notes, "XLA fuses a product into the sum"


def test_only_what_rounds_off_is_refused(kit, deterministic):
    text = """
        def f(xs, ks, w):
            top, total, count = ks[0], xs[0], ks[0]
            for k in ks:
                top = $maximum(top, k)
            for k in ks:
                count = count + k
            for x in xs:
                total = total + x
            scaled = [$tanh(x) * w[0] for x in xs]
            sums = [$sum(x) for x in xs]
            signs = [$matmul(x[None], w) > 0 for x in xs]
            return top, count, total, scaled, sums, signs
    """
    f = auto_graph(kit.load(text, maximum=kit.pick("ops.maximum", "tf.maximum")).f)
    args = kit.normal(4, 3), kit.tensor([1, 2, 3], np.int32), kit.normal(3, 3)
    kit.check(f, *args)
    carried, mapped = kit.pick(("while", "while"), ("scan", "map_fn"))
    sites = loop_sites(f, *args)
    assert [one.strategy for one in sites] == [
        *("reduce", "reduce", carried),
        *("broadcast", mapped, mapped),
    ]
    assert ["deterministic" in one.reason for one in sites] == [0, 0, 1, 0, 1, 1]


def test_the_gradient_of_a_shared_weight_is_added_iteration_by_iteration(tf_kit, deterministic):
    text = "def f(xs, w):\n    return [x * w for x in xs], [$tanh(x) * 2.0 for x in xs]\n"
    f, args = auto_graph(tf_kit.load(text).f), (tf_kit.normal(4, 3), tf_kit.normal(3))
    tf_kit.check(f, *args, gradients=True)
    with tf_kit.library.GradientTape() as tape:
        tape.watch(args[1])
        shared, own = loop_sites(f, *args)
    assert (shared.strategy, own.strategy) == ("map_fn", "broadcast")
    assert "the sum in the gradient of `w`" in shared.reason


def test_a_sum_inside_another_graph(kit, deterministic):
    module, args = kit.load(SUM.replace("\n    ", "\n") + OUTER), uneven_terms(kit)
    module.inner = auto_graph(module.f)
    assert bits(module.outer(*args)) == bits(module.f(*args))
    kit.assert_compiled(module.inner)


def test_an_emitted_file_keeps_the_order_of_its_sum_and_warns(kit, deterministic):
    original, emitted, args = kit.load(SUM).f, kit.emit(SUM).f, uneven_terms(kit)
    with pytest.warns(UserWarning, match="rewritten before `deterministic` was set") as caught:
        for _ in range(2):
            assert bits(emitted(*args)) == bits(original(*args))
    assert sum("deterministic" in str(one.message) for one in caught) == 1
    kit.assert_compiled(emitted)


PENALISED = """
    model = keras.Sequential([keras.layers.Dense(3, activity_regularizer="l2") for _ in range(2)])
    model.build((None, 2))

    def penalty():
        return sum(one for one in model.losses)

    def both(first, second):
        return [first * k for k in range(4)][-1] + second

    def f(x):
        $body
"""


@pytest.mark.parametrize(
    "body",
    [
        "return tf.reduce_sum(model(x)) + sum(model.losses)",
        "return tf.reduce_sum(model(x)) + penalty()",
        "return model(x), [one * 2 for one in model.losses]",
        "return both(tf.reduce_sum(model(x)), sum(model.losses))",
        "model(x); return sum(model.losses)",
        "unused = model(x); return penalty()",
        "model(x); return penalty() + sum(tf.reduce_sum(model(y)) for y in (x * 2, x * 3))",
        "return model(x) if penalty is None else tf.reduce_sum(model(x)) * penalty()",
    ],
)
def test_losses_are_read_after_the_call_that_leaves_them(tf_kit, body):
    module = tf_kit.load(PENALISED, body=body)
    f = auto_graph(module.f, strict=True)
    for x in (tf_kit.normal(4, 2) for _ in range(2)):
        oracle.assert_same(f(x), module.f(x), slack=10)
    tf_kit.assert_compiled(f)
