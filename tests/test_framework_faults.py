"""The frameworks' own graphs get these wrong, and ours must not."""

import contextlib
import inspect

import numpy as np
import pytest

from tests import models, oracle
from transpile import FallbackWarning, auto_graph

EDGES = np.array([np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, -2.5, 100, -100], np.float32)


def test_every_operator_that_is_left_to_xla_agrees_on_nan_and_inf(tf_kit):
    from transpile.runtime.tensorflow import xla

    tf = tf_kit.library
    x = tf.constant(np.repeat(EDGES, len(EDGES)).reshape(len(EDGES), -1))

    def every(x, y):
        given = {"x": x, "y": y, "features": x, "axis": 1}
        given |= dict.fromkeys(("input", "logits"), tf.reshape(tf.stack([x, y], -1), (-1, 2)))
        found = {}
        for name in sorted(xla.SAME):
            operator = getattr(tf.raw_ops, name)
            wanted = inspect.signature(operator).parameters
            found[name] = operator(**{key: one for key, one in given.items() if key in wanted})
        return found

    compiled = tf.function(every, autograph=False, jit_compile=True)(x, tf.transpose(x))
    oracle.assert_same(compiled, every(x, tf.transpose(x)))


@pytest.mark.parametrize(
    ("limit", "xla"),
    [
        ("tf.clip_by_value(h, -1.0, 1.0)", True),
        ("tf.nn.relu6(h)", True),
        ("tf.maximum(0.5, h)", True),
        ("tf.reduce_max(h) + tf.ones(2)", True),
        ("tf.reduce_min(h[None], 1, keepdims=True)[0] * h", True),
        ("tf.nn.softmax(h)", False),
        ("tf.cast(tf.cast(h, tf.int32), tf.float32)", False),
        ("tf.math.log(1.0 - tf.ones(2) * tf.sign(h * h + 1.0) + 1e-8)", False),
    ],
)
def test_a_rolled_loop_keeps_nan(tf_kit, front_end, limit, xla):
    text = f"def f(xs):\n    h = xs[0]\n    for x in xs:\n        h = h * 0.5 + x\n        h = {limit}\n    return h\n"  # noqa: E501
    f, eager = tf_kit.through(front_end, text).f, tf_kit.load(text).f
    for rows in ([[1, 2], [np.nan, 2], [0, 3], [1, 1]], [[1, 2], [0, 2], [0, 3], [1, 1]]):
        oracle.assert_same(f(xs := tf_kit.tensor(rows)), eager(xs))
    tf_kit.assert_compiled(f)
    if front_end == "decorator":
        assert ("compiled with XLA" in f.explain(xs).notes) == xla


def test_a_loop_on_an_integer_that_overshoots_runs(tf_kit):
    module = tf_kit.load("""
        def f(x):
            offset = tf.zeros([], tf.int32)
            while offset < 1:
                offset = offset + 2
            return x * tf.cast(offset, tf.float32)
    """)
    f = auto_graph(module.f)
    tf_kit.check(f, x := tf_kit.normal(3))
    assert "compiled with XLA" in f.explain(x).notes


@pytest.mark.parametrize(
    "value",
    [
        "tf.math.log(1 - x + 1e-8)",
        "1 / (x + -1.0 + 1e-8)",
        "tf.add([5.0], tf.add([2.0], dense(dense(x[None]))))",
        "tf.truncatediv(x, 1.0)",
        "tf.reduce_max(tf.sqrt(x))",
        "tf.argmax(tf.nn.relu(-x * x))",
    ],
)
def test_the_graph_optimiser_changes_nothing(tf_kit, value):
    module = tf_kit.load(f"dense = keras.layers.Dense(3)\ndef f(x):\n    return {value}\n")
    x = tf_kit.tensor([1.0, -2.5, 0.5])
    expected, f = module.f(x), auto_graph(module.f, strict=True)
    oracle.assert_same(f(x), expected)
    tf_kit.assert_compiled(f)


@pytest.mark.parametrize("write", ["keys[1] = x", "ops.assign(keys, keys + x)"])
@pytest.mark.parametrize("read", ["keys[:2]", "keys[:, 0]", "head(keys)"])
def test_a_slice_of_a_weight_sees_the_write_before_it(ms_kit, write, read):
    text = f"""
        keys = ms.Parameter(ops.zeros((6, 3)), "keys", False)
        @ms.jit(jit_level="O1")
        def head(w):
            return w[:2]
        def f(x):
            {write}
            return ops.tanh({read}) * 2
    """
    f, eager = auto_graph(ms_kit.load(text).f, strict=True), ms_kit.load(text).f
    for x in [ms_kit.normal(3) for _ in range(6)]:
        oracle.assert_same(f(x), eager(x))


@pytest.mark.parametrize(
    ("step", "rows", "dtype"),
    [
        ("t + x", [[2**30]] * 5, "int32"),
        ("t + x", [[2**53 + 1]] * 5, "int64"),
        ("$minimum(t, x)", [[1, np.nan], [np.nan, 2], [0, 3]], "float32"),
        ("t * x", [[1e30], [1e-30], [1e-30], [1e-20], [1e30], [1e20]], "float32"),
    ],
)
def test_a_reduction_is_the_loop_at_the_edges(kit, front_end, step, rows, dtype):
    text = f"""
        def f(xs: $Tensor):
            t = xs[0]
            for x in xs[1:]:
                t = {step}
            return t
    """
    minimum = kit.pick("ops.minimum", "tf.minimum")
    f, eager = kit.through(front_end, text, minimum=minimum).f, kit.load(text, minimum=minimum).f
    oracle.assert_same(f(xs := kit.tensor(rows, dtype)), eager(xs))
    kit.assert_compiled(f)


def test_a_dict_that_was_reordered_is_walked_in_its_new_order(ms_kit):
    module = ms_kit.load("""
        import collections
        gains = collections.OrderedDict(a=2.0, b=3.0)
        gains.move_to_end("a")
        def f(x):
            for gain in gains.values():
                x = ops.tanh(x) * gain
            return x
    """)
    with ms_kit.fallbacks() as messages:
        oracle.assert_same(auto_graph(module.f)(x := ms_kit.normal(3)), module.f(x))
    assert "move_to_end" in messages[0]


@pytest.mark.parametrize(
    ("padding", "kept", "added"),
    [
        ("(1, 2)", np.s_[:], 0.0),
        ("(1, 0, -1, 1), value=4.0", np.s_[1:], 7 * np.sin(4.0)),
        ("(-1, -1)", np.s_[:, 1:-1], 0.0),
    ],
)
def test_a_padding_has_its_gradient_on_every_call(ms_kit, padding, kept, added):
    """NumPy is the oracle, since eager MindSpore crops right only once."""
    module = ms_kit.load(f"""
        def loss(x):
            return ops.sin(ops.pad(x, {padding})).sum()
        gradient = ms.value_and_grad(loss)
        def f(x):
            return gradient(x)
        def rows(xs):
            return ops.stack([loss(x) for x in xs]).sum()
    """)
    f, rows = auto_graph(module.f, strict=True), auto_graph(module.rows, strict=True)
    xs = ms_kit.random.standard_normal((3, 3, 4))
    slopes = np.zeros_like(xs)
    for x, slope in zip(xs, slopes):
        slope[kept] = np.cos(x[kept])
        expected = ms_kit.tensor(np.sin(x[kept]).sum() + added), ms_kit.tensor(slope)
        oracle.assert_same(f(ms_kit.tensor(x)), expected)
    oracle.assert_same(ms_kit.library.grad(rows)(ms_kit.tensor(xs)), ms_kit.tensor(slopes))


def test_a_float64_weight_that_a_graph_iterations_is_announced(ms_kit):
    module = ms_kit.load("""
        total = ms.Parameter(ms.Tensor([0.1], ms.float64), "total")
        def f(x):
            ops.assign(total, x - total)
            return total * 1
    """)
    with ms_kit.fallbacks() as messages:
        auto_graph(module.f, strict=True)(ms_kit.tensor([0.3], "float64"))
    assert "float64 weight 'total'" in messages[0]
    assert oracle.to_numpy(module.total)[0] == 0.3 - float(np.float32(0.1))


@pytest.mark.parametrize("value", ["ops.tanh(x)", "ops.softplus(x)", "h + x", "h.new_zeros(0)"])
def test_rows_without_elements(ms_kit, value):
    text = f"""
        def f(xs):
            h, out = xs[0], []
            for x in xs:
                out.append({value})
                h = h * 2
            return out, [ops.sigmoid(x) for x in xs]
    """
    f = auto_graph(ms_kit.load(text).f, strict=True)
    oracle.assert_same(f(xs := ms_kit.normal(3, 0, 2)), f.eager(xs))


def test_a_function_that_would_make_zeros_of_a_list_runs_eagerly(ms_kit):
    f = auto_graph(ms_kit.load("import mindspore.numpy\nf = lambda x: ms.numpy.exp([x, x])").f)
    with ms_kit.fallbacks() as messages:
        oracle.assert_same(f(x := ms_kit.normal(3)), f.eager(x))
    assert "ms.numpy.exp" in messages[0]


@pytest.mark.parametrize("item", ["ops.softplus(x)", "ops.cumsum(x, 1)", "ops.clip(x, 0.5)"])
def test_rows_with_no_elements_stay_in_the_graph(ms_kit, item):
    module = ms_kit.load(f"def f(xs):\n    return [{item} for x in xs]")
    f, xs = auto_graph(module.f, optimize="first_call", strict=True), ms_kit.normal(3, 0, 3)
    oracle.assert_same(f(xs), module.f(xs))
    assert f.cache_info() == (0, 1, 0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "uint8", "uint16", "int16", "complex64"])
def test_a_result_of_any_dtype(ms_kit, dtype):
    f = auto_graph(ms_kit.load(f"f = lambda x: (x * x).astype(ms.{dtype})").f, strict=True)
    for _ in range(3):
        oracle.assert_same(f(x := ms_kit.normal(3)), f.eager(x))


def test_clipped_gradients_come_as_a_tuple(ms_kit):
    f = auto_graph(ms_kit.load("f = lambda x: ops.clip_by_global_norm([x, x * 3])").f, strict=True)
    oracle.assert_same(f(x := ms_kit.normal(3)), f.eager(x))


@pytest.mark.parametrize(
    ("leave", "end"),
    [
        ("return i", "None"),
        ("return i, x * 2", "None"),
        ("return 'low'", "'high'"),
        ("return out", "out"),
        ("break", "out"),
        ("continue", "out"),
    ],
)
def test_an_exit_on_a_tensor_keeps_python_values_and_lengths(kit, leave, end):
    """As written, `ms.jit` gives a tensor for the index, and ends the process on the list."""
    module = kit.load(f"""
        def f(xs):
            out = []
            for i, x in enumerate(xs):
                if x[0] < 0:
                    {leave}
                out.append(x + x)
            return {end}
    """)
    f = auto_graph(module.f)
    returns = leave.startswith("return")
    with pytest.warns(FallbackWarning) if returns else contextlib.nullcontext():
        for rows in ([[1], [-1], [2]], [[1], [2], [3]], [[-1], [2], [3]]):
            xs = [kit.tensor(row) for row in rows]
            oracle.assert_same(f(xs), module.f(xs))
    assert bool(f.cache_info().eager_calls) == returns


MEASURED = """
def stage():
    return nn.SequentialCell([nn.Dense(3, 3), nn.BatchNorm1d(3)])

net = nn.SequentialCell([stage() for _ in range($stages)]).set_train()

def rows(x):
    return net(x).shape[0]

def f(x):
    $body
"""


@pytest.mark.parametrize("stages", [1, 4])
@pytest.mark.parametrize(
    "body",
    [
        "return x * net(x).shape[0]",
        "return x * rows(x)",
        "return net(x).shape",
        "y = net(x); return sum(x[k] for k in range(min(y.ndim, len(y), y.size)))",
        "return x.reshape(net(x).shape)",
        "return x.reshape(ops.shape(net(x)))",
        "return x.reshape(len(net(x)), 3)",
        "y = net(x) * 2; a, b = y.shape; return x * a + b + y.ndim",
        "return x.astype((net(x) + 1).dtype)",
    ],
)
def test_statistics_are_updated_by_a_layer_whose_result_is_only_measured(ms_kit, body, stages):
    ours, eager = (ms_kit.load(MEASURED, body=body, stages=stages) for _ in range(2))
    models.assign(ms_kit, ours.net, models.values(ms_kit, eager.net))
    f, x = auto_graph(ours.f, strict=True), ms_kit.normal(8, 3)
    oracle.assert_same(f(x), eager.f(x))
    oracle.assert_same(*(models.values(ms_kit, one.net) for one in (ours, eager)), slack=10)
    ms_kit.assert_compiled(f)


WRITTEN = """
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.table = ms.Parameter(ms.Tensor(np.arange(8, dtype="f").reshape(4, 2)), "table")

    def construct(self, x):
        self.table$write
        return self.table * 1

net = Net()
table = net.table

def write(weight, x):
    weight$write

def f(x):
    before = table * 1
    $way
    return before, table + x
"""
WRITES = [
    "[:] = x * 3",
    "[...] = x",
    "[1:3] = 7.0",
    "[1:3] += x[:2]",
    "[x > 0] = 0.0",
    "[:, :] = x",
    "[2, :1] = x[0, :1]",
    "[:, 1] = x[:, 0]",
    "[1] = x[0]",
]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(
    "way",
    [
        "table$write",
        "net.table$write",
        "x = net(x)",
        "write(table, x)",
        "for one in [table]: one$write",
    ],
)
def test_a_write_into_part_of_a_weight_lasts(ms_kit, write, way):
    ours, eager = (ms_kit.load(WRITTEN.replace("$way", way), write=write) for _ in range(2))
    f = auto_graph(ours.f, strict=True)
    for x in (ms_kit.normal(4, 2) for _ in range(2)):
        oracle.assert_same(f(x), eager.f(x))
    oracle.assert_same(ours.table.asnumpy(), eager.table.asnumpy())
    ms_kit.assert_compiled(f)


def test_rows_that_a_loop_writes_into_a_weight_last(ms_kit):
    way = "for k in range(4): table[k] = ops.tanh(x[k])"
    ours, eager = (ms_kit.load(WRITTEN, way=way, write="[0] = 0") for _ in range(2))
    f, x = auto_graph(ours.f, strict=True), ms_kit.normal(4, 2)
    oracle.assert_same((f(x), ours.table.asnumpy()), (eager.f(x), eager.table.asnumpy()))
    ms_kit.assert_fired(f, x)
