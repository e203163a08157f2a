"""Loops whose state grows, steps that are called for each token, and other loops of real code."""

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph

PRELUDE = """
w = $tensor(np.linspace(-1, 1, 9, dtype="float32").reshape(3, 3))

def attend(x, keys):
    return $tanh($matmul(x, w) + $sum(keys * x, 0) / keys.shape[0])
"""

GROWING = {
    "a tensor": """
def f(x, n):
    for _ in range(n):
        x = $concat([x, attend(x[-1:], x)], 0)
    return x
""",
    "a tensor, up to a stop": """
def f(x, n):
    for _ in range(n):
        new = attend(x[-1:], x)
        x = $concat([x, new], 0)
        if $sum(x * x) > 9.0:
            break
    return x
""",
    "a return on a tensor": """
def f(x, n):
    for step in range(n):
        x = $concat([x, attend(x[-1:], x)], 0)
        if $sum(x * x) > 9.0:
            return x, step
    return x * 2.0, n
""",
    "up to a length": """
def f(x, n):
    while x.shape[0] < n:
        x = $concat([x, attend(x[-1:], x)], 0)
    return x
""",
    "a list that is stacked": """
def f(x, n):
    rows = [x[0]]
    for _ in range(n):
        rows.append(attend(x, $stack(rows))[0] * 2.0)
    return $stack(rows)
""",
    "a list without a bound": """
def f(x, n):
    rows, total = [], $sum(x) * 0.0
    while total < n:
        x = attend(x, w)
        total = total + $sum(x * x) + 1.0
        rows.append(x)
    return rows
""",
    "tuples from None": """
def layer(x, past):
    keys = x if past is None else $concat([past[0], x], 0)
    return attend(x, keys), (keys,)
def f(x, n):
    first = second = None
    out = []
    for _ in range(n):
        x, first = layer(x, first)
        x, second = layer(x, second)
        out.append(x)
    return $stack(out), second
""",
    "a dict, and the position": """
def f(x, n):
    cache = {"keys": x}
    for t in range(n):
        cache["keys"] = $concat([cache["keys"], x], 0)
        x = attend(x, cache["keys"]) + w[t % 3]
    return x, cache
""",
    "an object": """
class Cache:
    def __init__(self):
        self.keys = None
    def update(self, new):
        self.keys = new if self.keys is None else $concat([self.keys, new], 0)
        return self.keys
cache = Cache()
def f(x, n):
    cache.keys = None
    for _ in range(n):
        x = attend(x, cache.update($matmul(x, w)))
    return x, cache.keys
""",
    "an object that the call makes": """
class Cache:
    def __init__(self, layers):
        self.keys = [None] * layers
    def update(self, new, layer):
        old = self.keys[layer]
        self.keys[layer] = new if old is None else $concat([old, new], 0)
        return self.keys[layer]
def f(x, n):
    cache = Cache(2)
    for _ in range(n):
        x = attend(x, cache.update($matmul(x, w), 0))
        x = attend(x, cache.update($matmul(x, w), 1))
    return x, cache.keys[1]
""",
}


@pytest.mark.parametrize("name", GROWING)
def test_state_that_grows_is_compiled_as_one_step(kit, name):
    function = auto_graph(kit.load(PRELUDE + GROWING[name]).f)
    for _ in range(3):
        x = kit.normal(1, 3)
        oracle.assert_same(function(x, 12), function.eager(x, 12))
    kit.assert_fired(function, x, 12)
    kit.assert_compiled(function)
    compiles = function.cache_info().compiles
    oracle.assert_same(function(x, 12), function.eager(x, 12))
    assert function.cache_info().compiles == compiles <= 6  # of 12 lengths


def test_a_growing_loop_has_eager_gradients(kit):
    function = auto_graph(kit.load(PRELUDE + GROWING["a tensor"]).f)
    kit.check_gradients(lambda x: function(x, 9), lambda x: function.eager(x, 9), kit.normal(1, 3))
    kit.assert_compiled(function)


def test_a_callee_that_compares_the_growing_size_gets_the_real_one(kit):
    text = """
class Window($Layer):
    def $forward(self, x):
        return attend(x[-1:], x) * (2.0 if x.shape[0] == 5 else 1.0)
window = Window()
window(w)
def f(x):
    for _ in range(9):
        x = $concat([x, window(x)], 0)
    return x
"""
    function, x = auto_graph(kit.load(PRELUDE + text).f), kit.normal(1, 3)
    oracle.assert_same(function(x), function.eager(x))
    assert function.cache_info().compiles


STEPS = {
    "a position": "return attend(x, w) + table[t] + $sum(table[: t + 1], 0)",
    "a branch on it": "return attend(x, w) * 2.0 if t % 4 == 0 else attend(x, w) + table[t]",
    "a list of numbers": "return attend(x, w) * $tensor(numbers)",
    "a longer cache": "return attend(x, cache[0][0]) + attend(x, cache[1][0])",
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_that_is_called_for_each_token_compiles_three_times_at_most(kit, name):
    module = kit.load(PRELUDE + f"def f(x, table, t, numbers, cache):\n    {STEPS[name]}")
    function, table = auto_graph(module.f, strict=True), kit.normal(12, 3)
    for t in range(12):
        length = t + 1 if "cache" in name else 2
        cache = tuple((kit.normal(length, 3),) for _ in range(2))
        args = kit.normal(1, 3), table, t, [0.5 * t, 1.0, -1.0 * t], cache
        oracle.assert_same(function(*args), module.f(*args))
    assert function.cache_info().compiles <= 3 and not function.cache_info().eager_calls


ROLLED = {
    "tuples that are built up": """
def f(xs, h):
    trail = ()
    for x in xs:
        h = $tanh(h + x)
        entry = (h,)
        entry += (h * 2.0,)
        trail += (entry,)
    return trail
""",
    "a dead raise": """
def floor(x):
    if len(x.shape) == 1:
        return x * 0.5
    raise TypeError("no floor")
def f(xs, h):
    for x in xs:
        h = $tanh(h + floor($sum($stack([x, h]).T if False else $stack([x, h]), 0)))
    return h
""",
    "a total from 0.0 after a continue": """
def f(xs, h):
    total = 0.0
    for x in xs:
        if $sum(x) < 0:
            continue
        total = total + $sum(x * h)
    return total
""",
    "totals in a dict": """
def f(xs, h):
    totals = {"loss": 0.0, "rest": 0.0}
    for x in xs:
        if $sum(x) > 0:
            totals["loss"] += $sum(x * h)
        totals["rest"] += $sum(x)
    return totals
""",
    "the index as a size": """
def f(xs, h):
    for t in range(20):
        h = $tanh(h + $sum(xs[: t + 1], 0))
    return h
""",
}


@pytest.mark.parametrize("name", ROLLED)
def test_small_things_keep_no_loop_as_written(kit, name):
    kit.check(auto_graph(kit.load(ROLLED[name]).f), kit.normal(20, 3), kit.normal(3))


TAPED = {
    "ascent": """
def f(x, steps):
    for _ in tf.range(steps):
        with tf.GradientTape() as tape:
            tape.watch(x)
            score = tf.reduce_sum(tf.sin(x))
        x = x + 0.1 * tape.gradient(score, x)
    return x
""",
    "micro-batches": """
v = tf.Variable(tf.ones((3, 2)))
def f(x, steps):
    total, losses = [tf.zeros_like(v)], []
    for row in x:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(row[None] @ v))
            losses.append(loss)
        total = [a + b for a, b in zip(total, tape.gradient(loss, [v]))]
    return total, tf.stack(losses)
""",
    "meta-learning": """
def f(x, steps):
    with tf.GradientTape() as outer:
        outer.watch(x)
        fast = x
        for _ in range(9):
            with tf.GradientTape() as inner:
                inner.watch(fast)
                loss = tf.reduce_sum(tf.tanh(fast) ** 2)
            fast = fast - 0.1 * inner.gradient(loss, fast)
        final = tf.reduce_sum(fast**2)
    return outer.gradient(final, x)
""",
    "the index in a fill": """
def f(x, steps):
    for t in reversed(range(20)):
        x = tf.tanh(x + tf.cast(tf.fill([9, 1], t), "float32") + tf.slice(x, [t % 9, 0], [1, 3]))
    return x
""",
    "a list up to a count": """
def f(x, steps):
    terms = []
    for i in tf.range(steps):
        terms.append(tf.tanh(x[i]) * 2.0)
    return tf.reduce_sum(terms, axis=0)
""",
}


@pytest.mark.parametrize("name", TAPED)
def test_loops_of_tensorflow_are_rolled(tf_kit, name):
    function = auto_graph(tf_kit.load(TAPED[name]).f)
    args = tf_kit.normal(9, 3), tf_kit.tensor(5, np.int32)
    oracle.assert_same(function(*args), function.eager(*args))
    assert tf_kit.strategies(function, *args)[0] in ("scan", "vmap", "map_fn")
    tf_kit.assert_compiled(function)


def test_a_sum_of_no_terms_is_eagers(tf_kit):
    function = auto_graph(tf_kit.load(TAPED["a list up to a count"]).f)
    args = tf_kit.normal(9, 3), tf_kit.tensor(0, np.int32)
    with tf_kit.fallbacks():
        oracle.assert_same(function(*args), function.eager(*args))


def test_a_loop_with_a_gradient_is_rolled_on_mindspore(ms_kit):
    text = """
def score(x):
    return ops.sin(x).sum()
def f(x):
    for _ in range(12):
        x = x + 0.1 * ms.grad(score)(x)
    return x
"""
    ms_kit.check(auto_graph(ms_kit.load(text).f), ms_kit.normal(3))


def test_a_loop_inside_the_users_own_map_is_rewritten(tf_kit):
    text = """
def f(xs):
    def one(x):
        for _ in tf.range(tf.cast(tf.abs(x[0]) * 3, tf.int32)):
            x = tf.tanh(x) * 2.0
        return x
    return tf.map_fn(one, xs)
"""
    function, xs = auto_graph(tf_kit.load(text).f, strict=True), tf_kit.normal(5, 3)
    oracle.assert_same(function(xs), function.eager(xs))


def test_a_tensor_picks_a_layer(kit):
    text = """
heads = $List([$Dense(3, 3) for _ in range(3)])
for head in heads:
    head(w)
def f(x, which):
    return $tanh(heads[which](x) * 2.0 + x)
"""
    module, x = kit.load(PRELUDE + text), kit.normal(2, 3)
    function = auto_graph(module.f, strict=True)
    for which in (0, 2, 1, -1):
        oracle.assert_same(function(x, kit.tensor(which, np.int32)), module.f(x, which))
    assert function.cache_info().compiles == 1
    with pytest.raises((IndexError, TypeError)):
        function(x, kit.tensor(3, np.int32))


def test_a_branch_may_be_guarded_by_a_size(tf_kit):
    text = """
def f(x):
    y = tf.tanh(x) * 2.0
    if tf.size(y) > 4:
        y = y * y[4]
    return y
"""
    function = auto_graph(tf_kit.load(text).f, strict=True)
    for x in (tf_kit.normal(6), tf_kit.normal(2)):
        oracle.assert_same(function(x), function.eager(x))


def test_closures_that_a_loop_collects_see_its_last_value(kit):
    text = """
def f(x):
    late = []
    for k in range(1, 6):
        late.append(lambda: $tanh(x) * k)
    return $stack([h() for h in late])
"""
    function, x = auto_graph(kit.load(text).f, strict=True), kit.normal(3)
    oracle.assert_same(function(x), function.eager(x))


def test_an_unrolled_rnn_is_rolled(tf_kit):
    module = tf_kit.load(
        """
rnn = keras.layers.GRU(4, unroll=True, return_sequences=True)
rnn.build((2, 40, 3))
def f(x):
    return rnn(x)
"""
    )
    function, x = auto_graph(module.f), tf_kit.normal(2, 40, 3)
    oracle.assert_same(function(x), module.f(x))
    assert "are a rolled loop" in str(function.explain(x)) and module.rnn.unroll
