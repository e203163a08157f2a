"""State that code reads by a roundabout way is guarded, and keys blocks and stored graphs too."""

import numpy as np
import pytest

import transpile
from tests import oracle
from transpile import auto_graph

START = """
import argparse, builtins, collections, enum, functools, math, multiprocessing, operator, types

class Meta(type):
    k = 2.0

class Config(metaclass=Meta):
    gain = property(operator.attrgetter("_gain"))

    def __init__(self):
        self._gain = 2.0

    def times(self, k):
        return self._gain * k

    twice = functools.partialmethod(times, 2)

    def __float__(self):
        return self._gain

o, shared, window = Config(), multiprocessing.Value("d", 2.0), collections.deque(maxlen=2)
args, usual = argparse.Namespace(depth=1), argparse.Namespace(depth=1)
lazy, table = types.ModuleType("lazy"), {"k": 2.0}
lazy.__getattr__ = lambda name: table[name] if name in table else getattr(table, name)
Mode = enum.Enum("Mode", "FAST")
Mode.FAST.gain = builtins.GAIN = 2.0
weight = tf.Variable(1.0)
weight.scale = 2.0
"""
CHANGES = {
    "o.gain": "o._gain = 3.0",
    "o.twice()": "o._gain = 3.0",
    "math.sqrt(o)": "o._gain = 3.0",
    "Config.k": "Meta.k = 3.0",
    "shared.value": "shared.value = 3.0",
    "window.maxlen": "window = collections.deque(maxlen=3)",
    "(2.0 if 'flag' in args else 3.0)": "args.flag = True",
    "(2.0 if args == usual else 3.0)": "args.depth = 2",
    "lazy.k": "table['k'] = 3.0",
    "Mode.FAST.gain": "Mode.FAST.gain = 3.0",
    "GAIN": "builtins.GAIN = 3.0",
    "weight.scale": "weight.scale = 3.0",
}


@pytest.mark.parametrize("read", CHANGES)
def test_a_change_is_seen_by_the_next_call_and_by_the_disk(tf_kit, read, monkeypatch, request):
    monkeypatch.setattr("builtins.GAIN", 2.0, raising=False)
    module = tf_kit.load(f"{START}\ndef f(xs):\n    return [tf.tanh(x) * {read} for x in xs]\n")
    transpile.configure(cache_dir=tf_kit.folder / "cache")
    request.addfinalizer(lambda: transpile.configure(cache_dir=None))
    f, xs = auto_graph(module.f), tf_kit.normal(4, 3)
    with tf_kit.fallbacks():
        before = [f(xs), f(xs)][1]
        exec(CHANGES[read], vars(module))
        oracle.assert_same([auto_graph(module.f)(xs), f(xs)], [module.f(xs)] * 2)
    assert not np.allclose(before, f(xs))
    assert f.cache_info().compiles == 2 or read in ("o.twice()", "math.sqrt(o)"), f.explain(xs)


@pytest.mark.parametrize("gain", ["self.gain", "self.a.kernel.scale"])
def test_blocks_that_differ_out_of_sight_are_not_shared(tf_kit, gain):
    module = tf_kit.load(f"""
        import operator
        class Block(keras.layers.Layer):
            gain = property(operator.attrgetter("_gain"))
            def __init__(self, gain):
                super().__init__()
                self.a, self.b, self._gain = keras.layers.Dense(3), keras.layers.Dense(3), gain
                self.a.build((3,))
                self.a.kernel.scale = gain
            def call(self, x):
                return self.b(self.a(x)) * {gain}
        blocks = [Block(k) for k in (1.0, 2.0, 3.0)]
        def f(x):
            for block in blocks:
                x = block(x)
            return x
    """)
    expected = module.f(x := tf_kit.normal(2, 3))
    oracle.assert_same(auto_graph(module.f, strict=True)(x), expected)


def test_a_hook_that_is_put_on_a_weight_later_runs(ms_kit):
    module = ms_kit.load("""
        w = ms.Parameter(ops.ones(3), name="w")
        gradient = ms.grad(lambda x: ops.tanh(x * w).sum(), None, [w])
        def double(grad):
            return grad * 2
        def f(x):
            return gradient(x)[0]
    """)
    f, x = auto_graph(module.f, strict=True), ms_kit.normal(3)
    before = f(x)
    module.w.register_hook(module.double)
    oracle.assert_same(f(x), before * 2)


def guarded_bytes(f, *args):
    entry, leaves = f.cache_info.__self__.find(list(args))
    passed = [one.nbytes for some in leaves for one in some if isinstance(one, np.ndarray)]
    return sum(len(contents) for _, contents in entry.guards.contents) + sum(passed)


@pytest.mark.parametrize(
    "read", ["len(DATA)", "DATA.shape[0]", "DATA[7]", "STORE['gain']", "STORE['data'].shape[0]"]
)
def test_a_call_touches_no_more_of_a_large_array_than_the_code_reads(kit, read):
    module = kit.load(f"""
        DATA = np.ones((100_000, 3), "float32")
        STORE = {{"gain": np.ones(3, "float32"), "data": DATA}}
        def f(xs):
            return $stack([$tanh(x) * $tensor({read}, x.dtype) for x in xs])
    """)
    f, xs = auto_graph(module.f), kit.normal(4, 3)
    kit.check(f, xs)
    module.DATA[7] = module.STORE["gain"][:] = 5.0
    kit.check(f, xs)
    assert guarded_bytes(f, xs) < 100


def test_a_large_array_that_a_callee_bakes_in_is_guarded(tf_kit):
    module = tf_kit.load("""
        DATA = np.ones(100_000, "float32")
        @tf.function(jit_compile=False)
        def scaled(x):
            return x * DATA
        def f(x):
            return tf.reduce_mean(scaled.python_function(x))
    """)
    f, x = auto_graph(module.f, strict=True), tf_kit.tensor(2.0)
    f(x)
    module.DATA[:] = 3.0
    oracle.assert_same(f(x), module.f(x))
