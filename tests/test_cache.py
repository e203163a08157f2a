"""A graph from disk is the graph that would have been built, with the live model's weights.

Most tests load a program twice. The two modules share nothing but the folder, as processes do.
"""

import importlib
import json
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import transpile
from tests import oracle
from transpile import auto_graph, transpile_source
from transpile.passes.emit import printer
from transpile.runtime import backends, settings
from transpile.runtime.backends import Context, GraphSpec, Input
from transpile.runtime.disk import code, lookup
from transpile.runtime.disk.key import Key
from transpile.runtime.errors import BuildError

MAP = """
    SCALE = 2.0

    def f(xs, w):
        return [$tanh(x * w) * SCALE for x in xs]
"""

MODEL = """
    class Block($Layer):
        def __init__(self):
            super().__init__()
            self.up, self.down = $Dense(3, 5), $Dense(5, 3)
            self.scales, self.table = (0.5,), {"gain": 2.0}

        def $forward(self, x):
            return x + self.down($tanh(self.up(x))) * self.scales[0] * self.table["gain"]

    class Model($Layer):
        def __init__(self):
            super().__init__()
            self.blocks = $List([Block() for _ in range(4)])

        def $forward(self, x):
            for block in self.blocks:
                x = block(x)
            return x
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "current", settings.Settings())
    monkeypatch.setattr(lookup, "_unpolished", {})
    monkeypatch.delenv("TRANSPILE_CACHE_DIR", raising=False)
    transpile.configure(cache_dir=tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def builds(kit, monkeypatch):
    """The name of each function that the framework is asked to build."""
    backend, asked = backends.load(kit.framework), []
    build = backend.build
    monkeypatch.setattr(backend, "build", lambda one: asked.append(one.body.__name__) or build(one))
    return asked


def load(kit, text, **more):
    """Keras numbers its layers' names, from one in each process."""
    if kit.framework == "tensorflow":
        importlib.import_module("keras.src.utils.naming").reset_uids()
    return kit.load(text, **more)


def is_loaded(function, *args):
    """Checks a call against eager too."""
    oracle.assert_same(function(*args), function.eager(*args))
    report = function.explain(*args)
    assert report.compiled and not function.cache_info().eager_calls
    assert not any("not kept" in note for note in report.notes), report.notes
    return lookup.LOADED in report.notes


def test_nothing_is_kept_unless_a_folder_is_set(kit, cache):
    transpile.configure(cache_dir=None)
    args = [kit.normal(3)] * 4, kit.normal(3)
    assert not any(is_loaded(auto_graph(load(kit, MAP).f), *args) for _ in range(2))
    assert not cache.exists()


def test_second_load_builds_nothing(kit, front_end, builds):
    for _ in range(3):
        args = [kit.normal(3) for _ in range(4)], kit.normal(3)
        f = kit.through(front_end, MAP).f
        oracle.assert_same(f(*args), kit.load(MAP).f(*args))
        kit.assert_compiled(f)
        lookup.polish()
    assert builds == ["f"]


def test_standalone_file_leaves_the_cache_out(kit, cli, cache, tmp_path):
    (tmp_path / "in.py").write_text(kit.source(MAP))
    text = cli(tmp_path / "in.py", "--standalone").out.decode()
    args = [kit.normal(3)] * 4, kit.normal(3)
    f = oracle.load(text, tmp_path).f
    oracle.assert_same(f(*args), kit.load(MAP).f(*args))
    kit.assert_compiled(f)
    assert "Uncacheable" not in text and not cache.exists()


REACH = """
    import contextlib, dataclasses, enum, functools, types
    import helpers

    class Mode(enum.Enum):
        LOW = 1.0

    @dataclasses.dataclass(frozen=True)
    class Config:
        gain: float = 2.0

    class Base:
        shift = 3.0

        def __getitem__(self, k):
            return 4.0

    class Table(Base):
        __slots__ = ["slot"]

        def __init__(self):
            self.used, self.unused, self.slot = 5.0, 0.25, 6.0

        @property
        def twice(self):
            return self.used * 7.0

    def closure(k):
        return lambda x: x * k

    def callee(x, power=8.0, *, named=9.0):
        return x * power * named + GLOBAL

    @contextlib.contextmanager
    def wrapped_by_a_library():
        yield 21.0

    def unreached():
        return 0.75

    GLOBAL, ITEMS, ARRAY = 10.0, [{"a": (11.0,)}], np.array([12.0])
    TENSOR, WEIGHT = $tensor([13.0]), $Variable($tensor([0.5] * 14), name="w")
    config, table, scaled = Config(), Table(), closure(15.0)
    partial, space = functools.partial(callee, named=16.0), types.SimpleNamespace(a=17.0)
    layer, activation = $Dense(18, 19), $tanh

    def f(x):
        y = callee(x) + scaled(x) + partial(x) + helpers.helper(x) + activation(x) + layer(x)
        y = y + table.twice + table.shift + table[0] + table.slot + config.gain + Mode.LOW.value
        # transpile: keep
        for item in ITEMS:
            y = y + item["a"][0] + ARRAY + TENSOR + WEIGHT + space.a + 20.0
        with wrapped_by_a_library() as z:
            return y + z
"""


def test_edit_to_anything_that_the_code_reaches_changes_the_key(kit, monkeypatch):
    archive = importlib.import_module(f"transpile.runtime.{kit.framework}.archive")

    def key(old="", new="", helper="def helper(x):\n    return x * K\nK = 1\nUNUSED = 2\n"):
        assert old in REACH + helper
        helpers = oracle.load(helper.replace(old, new), kit.folder)
        monkeypatch.setitem(sys.modules, "helpers", helpers)
        return Key(archive).of(load(kit, REACH.replace(old, new)).f)

    numbers = [(f" {k}.0", " 99.0") for k in (1, 2, 3, 4, 5, 6, 7, 10, 20, 21)]
    numbers += [(f"{k}.0", "99.0") for k in (8, 9, 11, 12, 13, 15, 16, 17)]
    edits = [
        *numbers,
        ("* 14", "* 1"),
        ("18, 19", "18, 1"),
        ("19), $tanh", "19), $sqrt"),
        ("x * k", "x + k"),
        ("x * K", "x + K"),
        ("K = 1", "K = 1.0"),
        ("transpile: keep", "transpile: vmap"),
    ]
    keys = [key(), *(key(*edit) for edit in edits)]
    assert len(set(keys)) == len(keys)
    for harmless in [("0.25", "0.5"), ("0.75", "0.5"), ("[0.5]", "[1.5]"), ("D = 2", "D = 3")]:
        assert key(*harmless) == keys[0], harmless


def test_function_put_into_a_library_is_part_of_the_key(kit, monkeypatch):
    archive = importlib.import_module(f"transpile.runtime.{kit.framework}.archive")
    f, home = load(kit, MAP).f, kit.pick(lambda: kit.library.ops, lambda: kit.library)()
    keys = {Key(archive).of(f)}
    for other in (home.sqrt, lambda x: x, lambda x: -x):
        monkeypatch.setattr(home, "tanh", other)
        keys.add(Key(archive).of(f))
    assert len(keys) == 4


def test_open_axis_serves_other_sizes(kit):
    backend, body = backends.load(kit.framework), load(kit, "def f(x):\n    return x * 2\n").f
    for size, warm in ((3, False), (5, True)):
        begun, x = lookup.Lookup(), kit.normal(size, 2)
        spec = GraphSpec(body, [Input(0)], {}, [x], Context(), dynamic_shapes={0: (None, 2)})
        graph = begun.build(backend, spec)
        for one in (x, kit.normal(7, 2)):
            oracle.assert_same(graph(one), one * 2)
        assert begun.loaded == warm
        lookup.polish()


def test_number_that_is_an_input_is_not_in_the_key(kit):
    text = "def f(xs, k):\n    return $stack([$tanh(x) * k for x in xs])\n"
    xs, found = kit.normal(4, 3), []
    for numbers in ((0.1, 0.2), (0.3, 0.4)):
        f = auto_graph(load(kit, text).f)
        found += [is_loaded(f, xs, k) for k in numbers]
    assert found == [False, False, True, True]


def test_edit_to_the_call_or_its_surroundings_is_a_miss(kit, monkeypatch):
    xs, w = kit.normal(4, 3), kit.normal(3)

    def loaded(*args, text=MAP, **options):
        return is_loaded(auto_graph(load(kit, text).f, **options), *(args or (xs, w)))

    assert not loaded() and loaded()
    assert not loaded(text=MAP.replace("2.0", "3.0"))
    assert not loaded(kit.normal(5, 3), w)
    assert not loaded(kit.tensor(np.ones((4, 3)), "float64"), kit.tensor(np.ones(3), "float64"))
    assert not loaded(optimize="first_call")
    assert not loaded(device="gpu")
    to_text = printer.to_text

    def with_comment(*args):
        printed = to_text(*args)
        printed.add("# from another printer")
        return printed

    changes = [
        (printer, "to_text", with_comment),  # the generated code alone
        (kit.library, "__version__", "99"),
        (np, "__version__", "1.99"),
        (sys, "version", "3.99"),
        (code, "own_version", lambda: "another"),
    ]
    for change in changes:
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            assert not loaded(), change
    transpile.configure(deterministic=True)
    try:
        assert not loaded()
    finally:
        transpile.configure(deterministic=False)
    monkeypatch.setenv(kit.pick("MS_SOME_SWITCH", "TF_SOME_SWITCH"), "1")
    assert not loaded()
    monkeypatch.delenv(kit.pick("MS_SOME_SWITCH", "TF_SOME_SWITCH"))
    assert loaded()


def test_weights_come_from_the_live_model(kit, cache):
    x, sites = kit.normal(2, 3), []
    for turn in range(3):
        model = load(kit, MODEL).Model()
        model(x)
        weights = model.weights if kit.framework == "tensorflow" else model.trainable_params()
        forward = getattr(auto_graph(model), kit.pick("construct", "call"))
        for _ in range(2):
            values = [kit.normal(*one.shape) for one in weights]
            for weight, value in zip(weights, values):
                backends.load(kit.framework).assign(weight, value)
            assert is_loaded(forward, x) == (turn > 0)
        (site,) = forward.explain(x).sites
        assert site.file == sys.modules[type(model).__module__].__file__
        sites.append((site.line, site.strategy, site.reason))
        (stored,) = (cache / "graphs").iterdir()
        assert all(oracle.to_numpy(one).tobytes() not in stored.read_bytes() for one in values)
        if turn:
            lookup.polish()
    assert sites[0][1] == "reuse" and len(set(sites)) == 1


def test_tied_weights_are_another_graph_and_updates_reach_the_live_ones(kit):
    text = """
        a = $Variable($tensor([$first]), name="w")
        b = $second

        def f(x):
            before = b * 1.0
            $assign(a, a + x)
            return before, b * x
    """
    other = kit.spell('$Variable($tensor([5.0]), name="$name")', name=kit.pick("v", "w"))
    cases = [(1.0, other, False, 5.0), (2.0, "a", False, 4.0), (3.0, other, True, 5.0)]
    for first, second, warm, after in [*cases, (4.0, "a", True, 6.0)]:
        module, x = load(kit, text, first=first, second=second), kit.tensor([2.0])
        f, before = auto_graph(module.f, strict=True), oracle.to_numpy(module.b).item()
        assert [oracle.to_numpy(one).item() for one in f(x)] == [before, after * 2]
        assert oracle.to_numpy(module.a).item() == first + 2
        assert (lookup.LOADED in f.explain(x).notes) == warm
        lookup.polish()


def test_results_keep_their_containers(kit):
    text = """
        import collections
        Pair = collections.namedtuple("Pair", "low high")

        def f(xs):
            ys = $stack([$tanh(x) for x in xs])
            return [ys, (ys * 2, [ys + 1]), 3, True]$more
    """
    more = kit.pick("", ', {"pair": Pair(ys, 0.1), "none": None, "array": np.arange(2)}')
    for warm in (False, True):
        assert is_loaded(auto_graph(load(kit, text, more=more).f), kit.normal(4, 3)) == warm


def test_loop_that_carries_state_comes_back(kit):
    text = """
        def f(xs, h):
            for x in xs:
                h = $tanh(h * 0.5 + x)
            return h
    """
    for warm in (False, True):
        f = auto_graph(load(kit, text).f)
        assert is_loaded(f, kit.normal(30, 3), kit.normal(3)) == warm
        lookup.polish()


def test_precision_comes_back_with_its_casts_and_notes(kit):
    text = "K = 2.0\ndef f(x):\n    return $matmul(x, x) * K\n"
    x, seen = kit.normal(8, 8), []
    for scale, precision in [("2", "mixed_fp16")] * 2 + [("4", "mixed_fp16"), ("2", "origin")]:
        f = auto_graph(load(kit, text.replace("2", scale)).f, precision=precision, strict=True)
        seen.append((oracle.to_numpy(f(x)), f.explain(x).notes))
    (cold, notes), (warm, more), (doubled, _), (exact, _) = seen
    assert more == [*notes, lookup.LOADED] and not any(lookup.LOADED in one for _, one in seen[2:])
    assert (warm == cold).all() and (doubled == 2 * cold).all() and (exact != cold).any()


def test_strategy_that_failed_is_not_built_again(kit, builds, monkeypatch):
    backend, args = backends.load(kit.framework), (kit.normal(4, 3), kit.normal(3))
    build = backend.build

    def fail_once(spec):
        monkeypatch.setattr(backend, "build", build)
        raise BuildError from TypeError("no kernel for this")

    monkeypatch.setattr(backend, "build", fail_once)
    reasons = []
    for warm in (False, True):
        f = auto_graph(load(kit, MAP).f)
        assert is_loaded(f, *args) == warm
        reasons += [site.reason for site in f.explain(*args).sites]
    assert builds == ["f"] and reasons[0] == reasons[1]
    assert "failed to build: TypeError: no kernel for this" in reasons[1]


def test_gradient_after_a_warm_start_is_eagers(kit):
    args = kit.normal(4, 3), kit.normal(3)
    assert not is_loaded(auto_graph(load(kit, MAP).f), *args)
    f = auto_graph(load(kit, MAP).f)
    assert is_loaded(f, *args)
    kit.check_gradients(f, f.eager, *args)


def test_damaged_entry_is_built_and_stored_again(kit, cache):
    args = kit.normal(4, 3), kit.normal(3)
    assert not is_loaded(auto_graph(load(kit, MAP).f), *args)
    (stored,) = (cache / "graphs").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert [is_loaded(auto_graph(load(kit, MAP).f), *args) for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "body, why",
    [
        ("held.lock", "`lock` holds a `lock`"),
        ("os.environ", "`os`"),
        ("open('x')", "`open`"),
        ("np.random.rand()", "`numpy.random"),
        ("import json", "`json`"),
        ("import tests.oracle", "imports `tests.oracle`"),
    ],
)
def test_what_has_no_steady_description_is_refused(kit, body, why):
    module = kit.load(f"import os, types\nheld = types.SimpleNamespace()\ndef f():\n    {body}\n")
    module.held.lock = threading.Lock()
    archive = importlib.import_module(f"transpile.runtime.{kit.framework}.archive")
    with pytest.raises(code.Uncacheable, match=why):
        Key(archive).of(module.f)


def test_report_says_why_a_graph_is_not_kept(kit):
    body = kit.pick("x + 1, None", "x + tf.random.uniform([3], seed=1)")
    for _ in range(2):
        f = auto_graph(load(kit, f"def f(x):\n    return {body}\n").f, strict=True)
        f(x := kit.normal(3))
        (note,) = f.explain(x).notes
        assert note.startswith("not kept on disk") and kit.pick("None", "seed") in note


NOISY = """
    drop = nn.Dropout(p=0.5).set_train()

    def f(x):
        return ops.stack([drop(x), drop(x), ops.rand(x.shape)])
"""


@pytest.fixture
def unseeded(monkeypatch):
    """No seed is set as the test starts, and none that it sets outlasts it."""
    state = importlib.import_module("mindspore.common.seed")
    monkeypatch.setattr(state, "_GLOBAL_SEED", None)
    monkeypatch.setattr(state, "_KERNEL_SEED", {})


@pytest.mark.parametrize("seed", [None, 5])
def test_a_graph_that_draws_is_kept_and_draws_anew(ms_kit, unseeded, seed):
    x, draws = ms_kit.tensor(np.ones(64)), []
    for warm in (False, True):
        if seed is not None:
            importlib.import_module("mindspore.common.seed")._KERNEL_SEED.clear()
            ms_kit.library.set_seed(seed)
        f = auto_graph(load(ms_kit, NOISY).f, strict=True)
        assert f.explain(x).compiled
        rows = [*f(x), *f(x), ms_kit.library.ops.rand(64)]
        assert (lookup.LOADED in f.explain(x).notes) == warm
        draws.append([oracle.to_numpy(row).tobytes() for row in rows])
        assert len(set(draws[-1])) == 7
    assert (draws[0] == draws[1]) == (seed is not None)


def test_setting_the_seed_restarts_a_loaded_graphs_numbers(ms_kit, unseeded):
    x, draws = ms_kit.tensor(np.ones(64)), []
    for _ in range(2):
        ms_kit.library.set_seed(3)
        f = auto_graph(load(ms_kit, NOISY).f, strict=True)
        first = oracle.to_numpy(f(x))
        ms_kit.library.set_seed(4)
        draws.append((first, oracle.to_numpy(f(x))))
        assert f.cache_info().compiles == 2
    oracle.assert_same(*draws)
    assert not np.array_equal(*draws[1])


def test_code_that_is_not_analysed_is_kept_once_a_build_has_shown_no_effect(tf_kit):
    kit = tf_kit
    text = """
        import enum, functools

        class Way(str, enum.Enum):
            UP = "up"

        def hidden(x):
            return x * 2.0

        HIDDEN = {Way.UP: hidden}

        def f(x):
            return $tanh(functools.reduce(lambda a, way: HIDDEN[way](a), [Way.UP], x)) + x * x
    """
    x = kit.normal(3)
    assert [is_loaded(auto_graph(load(kit, text).f), x) for _ in range(2)] == [False, True]
    assert not is_loaded(auto_graph(load(kit, text.replace("2.0", "3.0")).f), x)
    for _ in range(2):
        f = auto_graph(load(kit, text.replace("x * 2.0", "print(1) or x")).f)
        assert not f.explain(x).compiled


def test_keras_layers_with_unseeded_initializers_have_a_steady_key(tf_kit):
    text = """
        class Table(keras.layers.Dense):
            def __init__(self):
                super().__init__(3)
                self.initializer = keras.initializers.RandomNormal()

        layer = keras.Sequential([Table()])
        layer.build((None, 3))

        def f(x):
            return layer(x)
    """
    x = tf_kit.normal(2, 3)
    assert [is_loaded(auto_graph(load(tf_kit, text).f), x) for _ in range(2)] == [False, True]


def test_second_process_starts_warm(kit, python, tmp_path, cache):
    script = """
        import json, sys
        import emitted
        from transpile import auto_graph
        from transpile.runtime import backends

        backend, builds = backends.load("$framework"), []
        build = backend.build
        backend.build = lambda spec: builds.append(spec.body.__name__) or build(spec)
        x, model = $tensor(np.ones((2, 3), np.float32)), Model()
        wanted = model(x).numpy()
        assert np.allclose(auto_graph(model)(x).numpy(), wanted, atol=1e-5)
        assert np.allclose(emitted.f([x] * 4, x)[3].numpy(), 2 * np.tanh(1))
        print(json.dumps([builds, wanted.tolist()]))
    """
    Path(tmp_path, "emitted.py").write_text(transpile_source(kit.source(MAP)).code)
    Path(tmp_path, "run.py").write_text(
        kit.source(MODEL) + kit.spell(script, framework=kit.framework)
    )
    runs = [python("run.py", TRANSPILE_CACHE_DIR=str(cache), PYTHONHASHSEED=k) for k in "12"]
    assert not any(one.returncode for one in runs), [one.stderr for one in runs]
    (cold, first), (warm, second) = (json.loads(one.stdout.splitlines()[-1]) for one in runs)
    assert cold == [kit.pick("construct", "call"), "f"] and warm == [] and first != second


TAPED = """
    __name__ = "program"  # a decorator keeps it, and each copy of a test's module has its own
    table, layer = keras.layers.Embedding(5, 3), keras.layers.Dense(3)
    table.build(()), layer.build((None, 3))
    unused = tf.Variable(1.0)

    @tf.custom_gradient
    def steep(x):
        return tf.identity(x), lambda slope: 5 * slope

    def f(xs, rows):
        h = tf.stop_gradient(xs[0]) + tf.reduce_sum(table(rows), 0)
        for x in xs:
            h = tf.tanh(h * x)
        return tf.argmax(h), steep(layer(xs * h)), h * 2, tf.stop_gradient(unused + 0)
"""


def slopes(module, f, xs, rows, persistent=False):
    sources = [xs, *module.table.weights, *module.layer.weights]
    with module.tf.GradientTape(persistent) as tape:
        tape.watch(xs)
        result = f(xs, rows)
        notes = f.explain(xs, rows).notes if hasattr(f, "explain") else []
        loss = module.tf.reduce_sum(result[1] ** 2)
    found = tape.gradient(loss, sources)
    assert isinstance(found[1], module.tf.IndexedSlices)
    return (result, [*map(module.tf.convert_to_tensor, found)]), notes


def test_a_graph_under_a_tape_is_kept_with_its_gradient(tf_kit):
    args = tf_kit.normal(6, 3), tf_kit.tensor([1, 3, 1], np.int32)
    for warm in (False, True):
        module = load(tf_kit, TAPED)
        f = auto_graph(module.f, strict=True)
        actual, notes = slopes(module, f, *args)
        oracle.assert_same(actual, slopes(module, module.f, *args)[0], slack=10)
        assert (lookup.LOADED in notes) == warm, notes
    tf, (xs, rows) = module.tf, args

    def second_order(function):
        with tf.GradientTape() as outer:
            outer.watch(xs)
            with tf.GradientTape() as inner:
                inner.watch(xs)
                y = function(xs, rows)[2]
            slope = inner.gradient(y, xs) ** 2
        return outer.gradient(slope, xs)

    oracle.assert_same(second_order(f), second_order(module.f), slack=10)
    oracle.assert_same(slopes(module, f, *args, persistent=True)[0], actual, slack=10)
    assert f.cache_info().compiles == 1


@pytest.mark.parametrize("result", ["h", "$stack(out)"])
def test_a_rolled_loop_is_kept(kit, result):
    text = """
        w = $Variable($tensor(np.ones(3, np.float32)), name="w")

        def f(xs):
            h, out = xs[0] * 0, []
            for x in xs:
                h = $tanh(h * x + w)
                out.append(h)
            return $result
    """
    xs = kit.normal(100, 3)
    for warm in (False, True):
        f = auto_graph(load(kit, text, result=kit.spell(result)).f)
        assert is_loaded(f, xs) == warm
        kit.assert_fired(f, xs)


LOSSES = """
    model = keras.Sequential([
        keras.layers.Masking(),
        keras.layers.Dense(3, activity_regularizer="l2", kernel_regularizer="l1"),
    ])
    model.build((None, 4, 2))
    model.set_weights([np.full(one.shape, 0.3, "f") for one in model.weights])

    def forward(x):
        return model(x)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x)) + sum(model.losses)
        return tape.gradient(loss, model.trainable_variables)

    def pooled(x):
        return pool(x)

    pool = keras.layers.GlobalAveragePooling1D()
    pool.build((None, 4, 3))
"""


@pytest.mark.parametrize("name", ["forward", "step"])
def test_keras_losses_and_masks_come_out_of_a_loaded_graph(tf_kit, name):
    x = tf_kit.tensor(np.arange(16).reshape(2, 4, 2) * (np.arange(4) < 3)[:, None])
    for loaded in (False, True, True):
        ours, eager = load(tf_kit, LOSSES), load(tf_kit, LOSSES)
        f = auto_graph(getattr(ours, name), strict=True)
        actual, expected = f(x), getattr(eager, name)(x)
        oracle.assert_same((actual, ours.model.losses), (expected, eager.model.losses))
        if name == "forward":
            oracle.assert_same(actual._keras_mask, expected._keras_mask)
        assert (lookup.LOADED in f.explain(x).notes) == loaded, f.explain(x)
        lookup.polish()


def test_a_keras_mask_goes_into_a_loaded_graph(tf_kit):
    x = tf_kit.tensor(np.arange(16).reshape(2, 4, 2) * (np.arange(4) < 3)[:, None])
    for masked, loaded in ((True, False), (False, False), (True, True), (False, True)):
        module = load(tf_kit, LOSSES)
        y = module.model(x) if masked else module.model(x) * 1
        assert is_loaded(auto_graph(module.pooled, strict=True), y) == loaded
