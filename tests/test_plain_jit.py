"""What plain jit compiles correctly, `auto_graph` compiles too, and it agrees with eager code."""

import textwrap

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph

TF_START = """
    import collections, contextlib, functools, logging, os, random, time, types
    L = keras.layers
    keras.utils.set_random_seed(0)

    def stack(*layers):
        return keras.Sequential([keras.Input(batch_shape=(4, 4)), *layers])

    net = stack(L.Dense(4))
    state = lambda: [v.numpy() for v in net.variables]
"""

# Each has an `f(x)`, and a `state()` of all that `f` may change.
TENSORFLOW = {
    "metric": """
        mean = keras.metrics.Mean()
        state = mean.result
        def f(x):
            mean.update_state(net(x))
            return mean.result()
    """,
    "metric subclass": """
        class Peak(keras.metrics.Metric):
            def __init__(self):
                super().__init__()
                self.top = self.add_variable((), "zeros")
            def update_state(self, x):
                self.top.assign(tf.maximum(self.top, tf.reduce_max(x)))
            def result(self):
                return self.top * 1.0
        peak = Peak()
        state = peak.result
        def f(x):
            return peak(net(x))
    """,
    "train_step": """
        net.compile("adam", "mse", metrics=["mae"])
        def f(x):
            return net.train_step((x, x))
    """,
    "compute_loss with a regulariser": """
        net = stack(L.Dense(4, kernel_regularizer="l2", activity_regularizer="l1"))
        net.compile("sgd", "mse")
        def f(x):
            with tf.GradientTape() as tape:
                loss = net.compute_loss(x, x, net(x))
            weights = net.trainable_variables
            net.optimizer.apply(tape.gradient(loss, weights), weights)
            return loss
    """,
    "losses": """
        net = stack(L.Dense(4, kernel_regularizer="l2"))
        def f(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(net(x)) + tf.add_n(net.losses)
            return loss, tape.gradient(loss, net.trainable_variables)
    """,
    "add_loss is seen after the call": """
        class Penalty(L.Layer):
            def __init__(self):
                super().__init__()
                self.a, self.b = L.Dense(4), L.Dense(4)
            def call(self, x):
                self.add_loss(tf.reduce_sum(x))
                return self.b(self.a(x))
        net = stack(*[Penalty() for _ in range(4)])
        state = lambda: net.losses
        def f(x):
            return net(x) * sum(net.losses)
    """,
    "loss scaling": """
        scaler = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(0.01))
        def f(x):
            with tf.GradientTape() as tape:
                scaled = scaler.scale_loss(tf.reduce_mean(net(x) ** 2))
            scaler.apply(tape.gradient(scaled, net.trainable_variables), net.trainable_variables)
            return scaled
    """,
    "moving average": """
        weight, average = tf.Variable(1.0), tf.train.ExponentialMovingAverage(0.5)
        state = lambda: average.average(weight) * 1.0
        def f(x):
            weight.assign_add(tf.reduce_sum(x))
            average.apply([weight])
            return net(x)
    """,
    "optimizer subclass": """
        class Signs(keras.optimizers.Optimizer):
            def update_step(self, gradient, variable, learning_rate):
                self.assign_sub(variable, tf.sign(gradient) * learning_rate)
        optimizer = Signs(0.01)
        def f(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(net(x) ** 2)
            optimizer.apply(tape.gradient(loss, net.trainable_variables), net.trainable_variables)
            return loss
    """,
    "super().call": """
        class Doubled(L.Dense):
            def call(self, x):
                return super().call(x) * 2.0
        net = stack(Doubled(4))
        def f(x):
            return net(x)
    """,
    "masks": """
        words, rnn, dense = L.Embedding(5, 4, mask_zero=True), L.GRU(3), L.Dense(4)
        def f(x):
            h = words(tf.cast(x > 0, "int32"))
            for _ in range(6):
                h = dense(h)
            return rnn(h), h._keras_mask
    """,
    "stateful RNN": """
        net = stack(L.Reshape((2, 2)), L.LSTM(2, stateful=True))
        def f(x):
            return net(x)
    """,
    "augmentation": """
        flip = L.RandomFlip(seed=1)
        def f(x):
            return tf.reduce_sum(flip(tf.reshape(x, (4, 2, 2, 1)), training=True), (1, 2))
    """,
    "layers made in the call": """
        def f(x):
            return keras.losses.Huber()(x, L.Add()([x, net(x)]))
    """,
    "a layer that is never built": """
        class Spare(L.Dense):
            def __init__(self):
                super().__init__(4)
                self.unused = L.Dense(3)
        net = stack(Spare())
        def f(x):
            return net(x)
    """,
    "generator": """
        rng = tf.random.Generator.from_seed(0)
        state = lambda: rng.state * 1
        def f(x):
            return tf.stack([row + rng.normal((4,)) for row in x])
    """,
    "lookup table": """
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2.0]), 0.0)
        def f(x):
            return net(table.lookup(tf.cast(x, "int32")))
    """,
    "iterator": """
        batches = iter(tf.data.Dataset.range(99))
        state = lambda: next(batches)
        def f(x):
            return net(x) * tf.cast(next(batches) * 10 + next(batches), "float32")
    """,
    "dataset": """
        data = tf.data.Dataset.range(5).map(lambda k: tf.cast(k, "float32"))
        def f(x):
            for k in data:
                x = tf.tanh(net(x) + k)
            return x
    """,
    "dataset made in the call": """
        def f(x):
            total = x[0]
            for row in tf.data.Dataset.from_tensor_slices(x).batch(2):
                total = total + tf.reduce_sum(row, 0)
            return total
    """,
    "py_function": """
        seen = []
        state = lambda: list(seen)
        def note(value):
            seen.append(float(value))
            return value
        def f(x):
            return tf.stack([tf.py_function(note, [row[0]], "float32") + row for row in x])
    """,
    "py_function of a lambda": """
        seen = []
        state = lambda: len(seen)
        def f(x):
            return net(x) + tf.numpy_function(lambda a: seen.append(1) or a, [x], "float32")
    """,
    "loop options": """
        def f(x):
            for _ in tf.range(3):
                tf.autograph.experimental.set_loop_options(
                    shape_invariants=[(x, tf.TensorShape([None, 4]))]
                )
                x = tf.concat([x, x[-1:]], 0)
            return x
    """,
    "a loop inside map_fn": """
        def one(v):
            for _ in tf.range(3):
                v = tf.sin(v) if v[0] > 0 else v + 0.5
            return v
        def f(x):
            return tf.map_fn(one, x)
    """,
    "containers of layers": """
        class Bag:
            def __init__(self, *items):
                self.items = items
            def __iter__(self):
                yield from self.items
            def __getitem__(self, k):
                return self.items[k]
        made = [stack(L.Dense(4)) for _ in range(6)]
        tree = {"a": [(made[0], {"b": made[1]})], "c": collections.deque(made[2:4])}
        bag = Bag(*made[4:])
        def f(x):
            x = tree["a"][0][1]["b"](tree["a"][0][0](x))
            for layer in [*tree["c"], *bag, bag[0]]:
                x = tf.tanh(layer(x))
            return x
    """,
    "objects made in the call": """
        class Total:
            def __init__(self):
                self.value = 0.0
            def add(self, x):
                self.value = self.value * 0.5 + x
        def f(x):
            total = Total()
            for row in x:
                total.add(row)
            return total.value
    """,
    "the standard library": """
        @contextlib.contextmanager
        def scope(name):
            with tf.name_scope(name):
                yield
        @functools.lru_cache
        def gain(k):
            return 1.0 / k
        def f(x):
            with scope("sum"):
                rows = sorted(enumerate(tf.unstack(x)), key=lambda pair: -pair[0])
                return functools.reduce(lambda a, b: a * gain(2) + b[1], rows, x[0])
    """,
    "try": """
        def scale(options):
            try:
                return options["scale"]
            except KeyError:
                return 3.0
        def f(x):
            import math
            return net(x) * scale({}) * math.pi
    """,
    "a custom gradient defined inside": """
        def f(x):
            @tf.custom_gradient
            def steep(v):
                return v, lambda g: g * 5.0
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = steep(net(x))
            return tape.gradient(y, x)
    """,
    "effects in arms that aren't taken": """
        def f(x):
            for k, row in enumerate(tf.unstack(x)):
                if k > 10:
                    print("late", time.time())
                    logging.warning("late")
            return net(x)
    """,
    "a flag that is set and put back": """
        options = types.SimpleNamespace(twice=False)
        state = lambda: options.twice
        def apply(x):
            return net(x) * (2.0 if options.twice else 1.0)
        def f(x):
            options.twice = True
            y = apply(x)
            options.twice = False
            return y + apply(x)
    """,
    "a list that has two names": """
        def f(x):
            rows = others = []
            for k in range(4):
                rows.append(tf.tanh(x[k]))
            return tf.stack(others)
    """,
    "a copy of a dict": """
        def f(x):
            batch = tf.nest.map_structure(tf.identity, {"x": x})
            batch["x"] = batch["x"] * 2
            return net(batch["x"])
    """,
    "a sum of 600 terms": "def f(x):\n    return " + " + ".join(["x"] * 600),
}

MS_START = """
    from mindspore import amp
    random = np.random.default_rng(0)

    def dense():
        return nn.Dense(4, 4, ms.Tensor(random.standard_normal((4, 4)) / 2, ms.float32), "zeros")

    def weight(name):
        return ms.Parameter(ops.ones(4), name=name)

    net = dense()
    state = lambda: [one * 1 for one in net.get_parameters()]
"""
AMP = """
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.a, self.norm, self.b = dense(), nn.BatchNorm1d(4), dense()
        def construct(self, x):
            x = self.a(x)
            x = self.norm(x)
            return self.b(x)
    net = amp.auto_mixed_precision(Net(), "LEVEL")
    def f(x):
        return net(x).half()
"""

MINDSPORE = {
    **{f"amp {level}": AMP.replace("LEVEL", level) for level in ("O1", "O2", "O3")},
    "loss scaling": """
        scaler, optimizer = amp.DynamicLossScaler(4.0, 2, 2), nn.SGD(net.trainable_params(), 0.1)
        def scaled(x):
            return scaler.scale(net(x).square().mean())
        gradient = ms.value_and_grad(scaled, None, optimizer.parameters)
        def f(x):
            loss, grads = gradient(x)
            grads = scaler.unscale(grads)
            finite = amp.all_finite(grads)
            if finite:
                optimizer(grads)
            loss = scaler.unscale(loss)
            scaler.adjust(finite)
            return loss
    """,
    "optimizer subclass": """
        class Descent(nn.Optimizer):
            def construct(self, grads):
                rate = self.get_lr()
                for one, grad in zip(self.parameters, self.decay_weight(grads)):
                    ops.assign(one, one - rate * grad)
                return rate
        optimizer = Descent(0.1, net.trainable_params(), weight_decay=0.1)
        def f(x):
            return optimizer((x, x[0]))
    """,
    "moving average": """
        blend = ops.MultitypeFuncGraph("blend")
        @blend.register("Tensor", "Tensor", "Tensor")
        def _(rate, old, new):
            return ops.assign(old, old * rate + new * (1 - rate))
        class Average(nn.Cell):
            def __init__(self):
                super().__init__()
                self.kept, self.each = ms.ParameterTuple([weight("a"), weight("b")]), ops.HyperMap()
                self.count = ms.Parameter(ms.Tensor(0.0), name="count")
            def construct(self, x):
                self.count += 1
                self.each(ops.partial(blend, 1 / (self.count + 1)), self.kept, (x[0], x[1]))
                return x * self.count
        net = Average()
        def f(x):
            return net(x)
    """,
    "Map on a Cell": """
        class Shrink(nn.Cell):
            def __init__(self):
                super().__init__()
                self.each = ops.Map()
            def construct(self, x):
                return self.each(ops.partial(ops.mul, x.sum()), (x[0], x[1, :2]))
        net = Shrink()
        def f(x):
            return net(x)
    """,
    "super().construct": """
        class Doubled(nn.Dense):
            def construct(self, x):
                return super().construct(x) * 2.0
        net = Doubled(4, 4, "ones", "zeros")
        def f(x):
            return net(x)
    """,
    "constexpr": """
        @ops.constexpr
        def ramp(n):
            return ms.Tensor(np.linspace(0, 1, n), ms.float32)
        def f(x):
            for _ in range(8):
                x = ops.tanh(x + ramp(x.shape[0]))
            return x
    """,
    "copy_ into a weight": """
        mean = weight("mean")
        state = lambda: mean * 1
        def f(x):
            for row in x:
                mean.copy_(0.9 * mean + 0.1 * row)
            return ops.tanh(x - mean)
    """,
    "copy_ into a tensor": """
        def f(x):
            y = x * 2
            y.copy_(net(x))
            return y + 1
    """,
    "_no_grad": """
        teacher = dense()
        teacher.update_parameters_name("teacher.")
        @ms._no_grad()
        def frozen(x):
            return teacher(x) * x
        def loss(x):
            with ms._no_grad():
                goal, same = teacher(x), x
                goal += x
            return ((net(x) - goal) * same + frozen(x)).square().mean()
        gradient = ms.value_and_grad(loss)
        def f(x):
            return gradient(x)
    """,
    "+= in a Cell that isn't inlined": """
        class Unit(nn.Cell):
            def __init__(self):
                super().__init__()
                self.body, self.skip = dense(), nn.Identity()
            def construct(self, x):
                y = self.skip(x)
                y += self.body(x)
                return y * x
        net = nn.SequentialCell(Unit(), nn.Tanh(), Unit())
        def f(x):
            return net(x) + x
    """,
    "containers of Cells": """
        class Net(nn.Cell):
            def __init__(self):
                super().__init__()
                self.heads = nn.CellDict({"a": dense(), "b": dense()})
                self.grid = nn.CellList([nn.CellList([dense(), dense()]) for _ in range(2)])
            def construct(self, x):
                for row in self.grid:
                    for cell in row:
                        x = ops.tanh(cell(x))
                return {name: head(x) for name, head in self.heads.items()}, self.heads["b"](x)
        net = Net()
        def f(x):
            return net(x)
    """,
    "a Cell made in the call": """
        def f(x):
            return nn.Flatten()(nn.AvgPool1d(2, 2)(net(x)[None]))
    """,
    "a write through a mask, under a gradient": """
        def loss(x):
            out = x * 2
            out[x > 0] = ops.tanh(x[x > 0])
            return (out * out).sum()
        gradient = ms.grad(loss)
        def f(x):
            return gradient(x)
    """,
}


def program(kit, text):
    start = textwrap.dedent(kit.pick(MS_START, TF_START))
    return kit.load(start + textwrap.dedent(text))


def assert_as_eager(kit, text, **options):
    """Four calls agree in their results and their state, and the last two are the same graph's."""
    histories, inputs = [], [kit.normal(4, 4) for _ in range(4)]
    for wrap in (lambda f: f, auto_graph(strict=True, **options)):
        module = program(kit, text)
        f = wrap(module.f)
        histories.append([oracle.map_leaves(_copy, (f(x), module.state())) for x in inputs])
    oracle.assert_same(histories[1], histories[0], slack=3)
    assert f.cache_info().compiles == 1 and f.cache_info().eager_calls <= 1, f.cache_info()
    return f


def _copy(value):
    return oracle.to_numpy(value) if oracle.framework_of(value) else value


@pytest.mark.parametrize("name", TENSORFLOW)
def test_tensorflow(tf_kit, name):
    assert_as_eager(tf_kit, TENSORFLOW[name])


@pytest.mark.parametrize("name", MINDSPORE)
def test_mindspore(ms_kit, name, monkeypatch):
    monkeypatch.chdir(ms_kit.folder)  # where amp writes the network that it has rewritten
    assert_as_eager(ms_kit, MINDSPORE[name])


def test_the_loops_around_unknown_code_are_still_rewritten(kit):
    text = kit.pick(
        "helper = nn.Optimizer(0.1, net.trainable_params()).get_lr\n",
        "helper = keras.metrics.Mean().result\n",
    )
    text += textwrap.dedent("""
        def f(x):
            gain = helper()
            rows = [$tanh(row) for row in x]
            h = x[0]
            for row in rows:
                h = h * 0.5 + row + helper()
            return h + gain
    """)
    batched, rolled = kit.strategies(assert_as_eager(kit, text), kit.normal(4, 4))
    assert batched == "broadcast" and rolled in ("while", "scan")


def test_the_report_says_why_a_function_is_compiled_as_written(tf_kit):
    f = assert_as_eager(tf_kit, TENSORFLOW["a list that has two names"])
    report = f.explain(tf_kit.normal(4, 4))
    assert report.compiled and [site.strategy for site in report.sites] == ["kept"]
    assert "as written" in report.notes[0] and "`others` shares" in report.notes[0]
    assert report.source.startswith("def f(x):\n    rows = others = []")


def test_blocks_that_add_losses_or_carry_masks_are_shared(tf_kit):
    text = """
        class Block(L.Layer):
            def __init__(self):
                super().__init__()
                self.supports_masking, self.a, self.b = True, L.Dense(4), L.Dense(4)
            def call(self, x, mask=None):
                self.add_loss(tf.reduce_sum(x * tf.cast(mask, "float32")[..., None]))
                return self.b(self.a(x))
        net = stack(L.Embedding(2, 4, mask_zero=True), *[Block() for _ in range(4)])
        state = lambda: net.losses
        def f(x):
            y = net(tf.cast(x > 0, "float32"))
            return y, y._keras_mask
    """
    assert tf_kit.strategies(assert_as_eager(tf_kit, text), tf_kit.normal(4, 4)) == ["reuse"]


def test_a_mask_goes_in_and_comes_out(tf_kit):
    text = """
        net = stack(L.Reshape((2, 2)), L.Masking(), L.Dense(3, bias_initializer="ones"))
        rnn = L.GRU(2)
        def first(x):
            return net(x)
        def second(h):
            return rnn(h)
    """
    module = program(tf_kit, text)
    x = tf_kit.tensor([[1, 2, 0, 0], [0, 0, 3, 4], [1, 1, 1, 1], [0, 0, 0, 0]])
    expected = module.second(module.first(x))
    first, second = auto_graph(module.first), auto_graph(module.second)
    oracle.assert_same(second(first(x)), expected)
    assert not np.allclose(second(first(x) * 1.0), expected)
    tf_kit.assert_compiled(first)
    tf_kit.assert_compiled(second)


def test_operators_that_print_keep_their_order(kit, capfd):
    say = kit.pick("print", "tf.print")
    f = auto_graph(
        kit.load(f"""
        def f(xs):
            {say}("start", xs[0][0])
            for x in xs:
                {say}("row", x[0])
            return $stack([$tanh(x) for x in xs])
    """).f
    )
    for _ in range(2):
        oracle.to_numpy(f(kit.tensor([[7], [8], [9]])))
    printed = "".join(capfd.readouterr())
    words = [w for w in printed.replace("value=", " ").split() if w in ("start", "row")]
    assert words == ["start", "row", "row", "row"] * 2
    assert printed.index("8") < printed.index("9")
    kit.assert_compiled(f)


def test_summaries_go_to_the_writer_of_the_call(tf_kit):
    tf = tf_kit.library
    module = tf_kit.load("""
        def f(x, step):
            tf.summary.write("top", tf.reduce_max(x), step=step)
            return x * 2
    """)
    f = auto_graph(module.f)
    f(tf_kit.tensor([0.0]), tf_kit.tensor(0, "int64"))
    for name, values in (("a", [1.0, 2.0]), ("b", [3.0])):
        with (writer := tf.summary.create_file_writer(str(tf_kit.folder / name))).as_default():
            for value in values:
                f(tf_kit.tensor([value]), tf_kit.tensor(value, "int64"))
        writer.close()
        (path,) = (tf_kit.folder / name).iterdir()
        events = tf.compat.v1.train.summary_iterator(str(path))
        assert [event.step for event in events if event.summary.value] == values
    tf_kit.assert_compiled(f)


def test_an_in_place_method_does_what_it_does_in_eager_code(ms_kit):
    text = """
        mean = weight("mean")
        state = lambda: mean * 1
        def f(x):
            return mean.mul_(0.5).add_(x[0]) * net(x)
    """
    with pytest.warns(UserWarning, match="gives a new tensor") as caught:
        assert_as_eager(ms_kit, text)
    assert len(caught) == 2


def test_a_step_that_runs_across_replicas(tf_kit, python):
    script = """
        import warnings
        from transpile import auto_graph
        warnings.simplefilter("error", UserWarning)
        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

        @auto_graph(strict=True)
        def part(xs):
            return tf.reduce_sum(tf.stack([tf.tanh(x) for x in xs]))

        @auto_graph(strict=True)
        def step(batch):
            return strategy.reduce("SUM", strategy.run(part, args=(batch,)), axis=None)

        rows = np.arange(24, dtype="float32").reshape(24, 1) / 9
        batches = tf.data.Dataset.from_tensor_slices(rows).batch(8)
        data = strategy.experimental_distribute_dataset(batches)
        np.testing.assert_allclose(sum(map(step, data)), np.tanh(rows).sum(), 1e-5)
        print(tuple(step.cache_info()))
    """
    (tf_kit.folder / "script.py").write_text(tf_kit.source(script))
    done = python("script.py")
    assert done.stdout.strip() == "(2, 1, 0)", done.stderr


def test_code_that_never_runs_is_not_guarded(kit):
    chores = "".join(
        f"    def chore_{k}(self):\n        return getattr(self, 'f{k}'), self.chore_{k + 1}()\n"
        for k in range(3000)
    )
    module = kit.load(
        f"class Settings:\n    scale, debug = 0.5, False\n{chores}\nsettings = Settings()\n"
        "def f(xs):\n    if settings.debug:\n        settings.chore_0()\n"
        "    return $stack([$tanh(x) * getattr(settings, 'scale') for x in xs])\n"
    )
    f, xs = auto_graph(module.f), kit.normal(4, 3)
    for module.settings.scale in (0.5, 2.0):
        kit.check(f, xs)


def test_a_match_that_no_pass_takes_is_compiled_as_written(tf_kit):
    module = tf_kit.load("""
        def f(x, mode):
            match mode:
                case {"gain": gain}:
                    x = x * gain
                case _:
                    x = x + 1
            return tf.tanh(x)
    """)
    f, x = auto_graph(module.f, strict=True), tf_kit.normal(3)
    for mode in ({"gain": 2}, "other"):
        oracle.assert_same(f(x, mode), module.f(x, mode))
