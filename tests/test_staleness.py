"""Whatever a graph baked in may change, and the next call must show it."""

import textwrap

import numpy as np
import pytest

from tests.oracle import assert_same, to_numpy

WORLD = """
    SCALE = 2.0
    COUNT = 4
    BIAS = $tensor(np.ones(3, np.float32))
    TABLE = [$tensor(np.full(3, k, np.float32)) for k in range(4)]
    NUMBERS = [1.0, 2.0]
    SETTINGS = {"gain": 1.5}
    ARRAY = np.ones(3, np.float32)
    WEIGHT = $Variable($tensor(np.ones(3, np.float32)), name="weight")

    class Config:
        shared = 0.5

    config = Config()
    config.gain = 3.0
    config.inner = Config()
    config.inner.bias = $tensor(np.ones(3, np.float32))

    def helper(x):
        return x * SCALE

    def other(x):
        return x - 7.0

    def f(xs):
        out = []
        for i in range(COUNT):
            out.append($tanh(xs[i]) + $term)
        return $stack(out)
"""

NEW = "$tensor(np.full(3, 9, np.float32))"

CHANGES = {
    "global number": ("SCALE", "SCALE = 5.0"),
    "trip count": ("SCALE", "COUNT = 3"),
    "global tensor": ("BIAS", f"BIAS = {NEW}"),
    "attribute": ("config.gain", "config.gain = -1.0"),
    "class attribute": ("config.shared", "Config.shared = -1.0"),
    "nested attribute": ("config.inner.bias", f"config.inner.bias = {NEW}"),
    "tensor in a list": ("TABLE[i]", f"TABLE[2] = {NEW}"),
    "number in a list": ("NUMBERS[1]", "NUMBERS[1] = 8.0"),
    "dict value": ("SETTINGS['gain']", "SETTINGS['gain'] = 8.0"),
    "array in place": ("$tensor(ARRAY)", "ARRAY[1] = 8.0"),
    "weight in place": ("WEIGHT * 2.0", f"$assign(WEIGHT, {NEW})"),
    "rebound callee": ("helper(xs[i])", "helper = other"),
    "callee's global": ("helper(xs[i])", "SCALE = 5.0"),
}


def assert_follows(kit, ours, eager, change):
    """Run `change` in both modules between two calls of `f`."""
    xs = kit.normal(4, 3)
    before = eager.f(xs)
    assert_same(ours.f(xs), before)
    for module in (ours, eager):
        exec(kit.spell(change), vars(module))
    after = eager.f(xs)
    assert not np.array_equal(to_numpy(after), to_numpy(before))
    assert_same(ours.f(xs), after)


def assert_rewritten(kit, front_end, function):
    kit.assert_compiled(function)
    if front_end == "decorator":
        kit.assert_fired(function, kit.normal(4, 3))


@pytest.mark.parametrize("name", CHANGES)
def test_change_between_calls(kit, front_end, name):
    term, change = CHANGES[name]
    term = kit.spell(term)
    ours = kit.through(front_end, WORLD, term=term)
    assert_follows(kit, ours, kit.load(WORLD, term=term), change)
    assert_rewritten(kit, front_end, ours.f)


@pytest.mark.parametrize(
    ("term", "change"),
    [
        ("BIAS", "BIAS[1] = 8.0"),
        ("BIAS", "BIAS.assign_value(BIAS * 3.0)"),
        ("TABLE[i]", "TABLE[2][0] = 8.0"),
    ],
)
def test_write_into_a_captured_tensor(ms_kit, front_end, term, change):
    ours = ms_kit.through(front_end, WORLD, term=term)
    assert_follows(ms_kit, ours, ms_kit.load(WORLD, term=term), change)
    assert_rewritten(ms_kit, front_end, ours.f)


@pytest.mark.parametrize(("first", "second"), [("2.0", "5.0"), (NEW, f"{NEW} * 2.0")])
def test_closure_cell(kit, front_end, first, second):
    text = """
        def make(scale):
            def f(xs):
                return $stack([$tanh(x) * scale for x in xs])

            def rescale(value):
                nonlocal scale
                scale = value

            return f, rescale

        f, rescale = make($first)
    """
    ours = kit.through(front_end, text, first=kit.spell(first))
    assert_follows(kit, ours, kit.load(text, first=kit.spell(first)), f"rescale({second})")
    assert_rewritten(kit, front_end, ours.f)


MODEL = """
    class Net($Layer):
        def __init__(self):
            super().__init__()
            self.gain = 2.0

        $decorator
        def $forward(self, $parameters):
            out = []
            for x in xs:
                y = $tanh(x) * self.gain
                if $training:
                    y = y + 1.0
                out.append(y)
            return $stack(out)

    net = Net()
    mode = {}

    def f(xs):
        return net(xs, **mode)
"""


@pytest.mark.parametrize("change", ["attribute", "training"])
def test_state_of_a_model(kit, front_end, change):
    words = {
        "parameters": kit.pick("xs", "xs, training=False"),
        "training": kit.pick("self.training", "training"),
    }
    if front_end == "source":
        ours = kit.emit(MODEL, decorator="", **words)
    else:
        ours = kit.load(MODEL, decorator="@auto_graph", **words)
    eager = kit.load(MODEL, decorator="", **words)
    there, back = {
        "attribute": ("net.gain = 3.0", "net.gain = 2.0"),
        "training": kit.pick(
            ("net.set_train(True)", "net.set_train(False)"),
            ("mode['training'] = True", "mode['training'] = False"),
        ),
    }[change]
    assert_follows(kit, ours, eager, there)
    assert_follows(kit, ours, eager, back)
    kit.assert_compiled(getattr(ours.net, kit.spell("$forward")))


LIBRARY_LAYERS = {
    "mindspore": {
        "tensor": ("nn.BCEWithLogitsLoss('none', weight=BIAS)", f"layer.weight = {NEW}"),
        "tensor in place": ("nn.BCEWithLogitsLoss('none', weight=BIAS)", "layer.weight[1] = 8.0"),
        "unset": ("nn.BCEWithLogitsLoss('none')", f"layer.weight = {NEW}"),
    },
    "tensorflow": {
        "tensor": ("keras.layers.Normalization(); layer.adapt(ROWS)", "layer.adapt(ROWS * 3.0)"),
        "list in place": ("keras.layers.Rescaling([1.0, 2.0, 3.0])", "layer.scale[1] = 8.0"),
        "function": ("keras.layers.Lambda(helper)", "layer.function = other"),
    },
}


@pytest.mark.parametrize("case", range(3))
def test_data_that_a_frameworks_layer_holds(kit, case):
    made, change = list(LIBRARY_LAYERS[kit.framework].values())[case]
    text = (
        WORLD
        + f"""
    ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
    layer = {made}
    layer({kit.pick("BIAS, BIAS", "ROWS")})
    """
    )
    term = kit.pick("layer(xs[i], ops.sigmoid(xs[i]))", "layer(xs[i : i + 1])[0]")
    ours = kit.through("decorator", text, term=term)
    assert_follows(kit, ours, kit.load(text, term=term), change)
    assert ours.f.cache_info() == (0, 2, 0)


def test_training_an_embedding_does_not_recompile(ms_kit):
    m = ms_kit.through(
        "decorator",
        """
        table = nn.Embedding(4, 3)

        def f(rows):
            return ops.stack([table(row) * 2.0 for row in rows])
        """,
    )
    rows = m.ms.Tensor([[0, 1], [2, 3]])
    for _ in range(3):
        assert_same(m.f(rows), m.table(rows) * 2.0)
        m.ops.assign_add(m.table.embedding_table, ms_kit.normal(4, 3))
    assert m.f.cache_info() == (2, 1, 0)


def test_dropout_follows_the_mode_of_its_model(kit):
    text = """
        class Net($Layer):
            def __init__(self):
                super().__init__()
                self.drop = $dropout

            @auto_graph
            def $forward(self, xs):
                return $stack([self.drop(x) * 2.0 for x in xs])
    """
    net = kit.load(text, dropout=kit.pick("nn.Dropout(p=0.5)", "keras.layers.Dropout(0.5)")).Net()
    xs = kit.tensor(np.ones((4, 64)))
    for training in (False, True, False):
        if kit.framework == "mindspore":
            result = net.set_train(training)(xs)
        else:
            result = net(xs, training=training)
        assert set(to_numpy(result).flat) == ({0.0, 4.0} if training else {2.0})
    assert getattr(net, kit.spell("$forward")).cache_info().compiles


LISTS = """
    OFFSETS = [$tensor(np.full(3, k, np.float32)) for k in range(4)]

    def f(xs, scale):
        return [$tanh(x) * scale + offset for x, offset in zip(xs, OFFSETS)]
"""


def test_new_values_in_a_list_do_not_recompile(kit, front_end):
    f, eager = kit.through(front_end, LISTS).f, kit.load(LISTS).f
    for _ in range(3):
        xs = [kit.normal(3) for _ in range(4)]
        assert_same(f(xs, 0.5), eager(xs, 0.5))
    assert tuple(f.cache_info()) == (2, 1, 0)


@pytest.mark.parametrize("sizes", [(3, 3, 3, 3), (1, 2, 3, 2)], ids=["like", "ragged"])
def test_mindspore_itself_does_not_recompile(ms_kit, front_end, sizes):
    from mindspore.graph.api import ms_compile_cache

    text = "def f(xs):\n    return [$tanh(x) * 2.0 for x in xs]\n"
    f, eager, counts = ms_kit.through(front_end, text).f, ms_kit.load(text).f, []
    for _ in range(3):
        xs = [ms_kit.normal(size) for size in sizes]
        assert_same(f(xs), eager(xs))
        counts.append(set(ms_compile_cache))
    assert counts[2] <= counts[0]
    assert tuple(f.cache_info()) == (2, 1, 0)


def test_mindspore_never_warns_of_constant_tensors(ms_kit, python):
    (ms_kit.folder / "plain.py").write_text(ms_kit.source(LISTS))
    assert python("-m", "transpile", "plain.py", "-o", "emitted.py").returncode == 0
    script = """
        import sys
        import mindspore as ms
        import numpy as np
        import emitted, plain
        from transpile import auto_graph

        for f in (auto_graph(plain.f), emitted.f, ms.jit(plain.f)):
            for sizes in ((3, 3, 3, 3), (3, 3, 3, 3), (1, 3, 1, 3)):
                f([ms.Tensor(np.random.rand(n).astype(np.float32)) for n in sizes], 0.5)
            if hasattr(f, "cache_info"):
                assert f.cache_info().compiles == 2, f.cache_info()
            print("<done>", file=sys.stderr, flush=True)
    """
    done = python("-c", textwrap.dedent(script), GLOG_v="2")
    assert done.returncode == 0, done.stderr
    warned = ["Constant value tensor are detected" in log for log in done.stderr.split("<done>")]
    assert warned[:3] == [False, False, True]


def test_a_weight_given_new_data_is_the_one_used(ms_kit, front_end):
    m = ms_kit.through(
        front_end,
        """
        weight = ms.Parameter(ms.Tensor([1.0, 2.0]))

        def f(xs):
            return ops.stack([x * weight for x in xs])
        """,
    )
    xs = ms_kit.normal(3, 2)
    m.f(xs)
    m.weight.set_data(ms_kit.tensor([3.0, 4.0]))
    assert_same(m.f(xs), xs * ms_kit.tensor([3.0, 4.0]))
    m.ops.assign(m.weight, ms_kit.tensor([5.0, 6.0]))
    assert_same(m.f(xs), xs * ms_kit.tensor([5.0, 6.0]))
    assert m.f.cache_info() == (1, 2, 0)
