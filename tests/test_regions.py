"""Python effects are replayed after a graph, or run between the graphs of a function's regions."""

import logging
import random
import traceback
import warnings

import numpy as np
import pytest

from tests import oracle
from transpile import FallbackWarning, TranspileError, auto_graph

PRELUDE = """
import logging, random, time, types, warnings
import scipy.special
from tqdm import tqdm

w = $tensor(np.linspace(-1, 1, 9, dtype="float32").reshape(3, 3))
state = types.SimpleNamespace(steps=0, log=[], table={})

def work(x):
    return $tanh($matmul(x, w) * 2.0 + x)
"""


def scenario(kit, capsys, text, calls, shapes=((2, 3),), **options):
    """Run `f` eagerly and decorated, each in a module of its own, and compare all that shows."""
    inputs = [[kit.normal(*shape) for shape in shapes] for _ in range(calls)]
    seen = []
    for decorate in (lambda f: f, auto_graph(**options)):
        module = kit.load(PRELUDE + text)
        function, results = decorate(module.f), []
        random.seed(0), np.random.seed(0)
        for args in inputs:
            try:
                results.append(function(*args))
            except Exception as error:
                if isinstance(error, Warning | TranspileError) or "fails" not in text:
                    raise
                results.append(type(error).__name__)
        kept = module.kept() if hasattr(module, "kept") else None
        shown = capsys.readouterr().out
        seen.append([results, vars(module.state), kept, shown, random.random(), np.random.rand()])
    oracle.assert_same(seen[1], seen[0])
    assert function.cache_info().compiles
    return function, inputs[0]


REPLAYED = {
    "before and after": """
def f(x):
    state.steps += 1
    y = work(x)
    state.log.append(y)
    print(f"step {state.steps}: {float($sum(y)):.2f}", end="!")
    return y
""",
    "in the middle": """
def f(x):
    y = work(x)
    state.steps += 1
    state.table[state.steps] = y
    print("%.2f" % float($sum(y)), state.steps, y.shape[0])
    y = work(y)
    state.last = y * 2.0
    return work(y)
""",
    "a count that steers": """
def f(x):
    y = work(x)
    state.steps += 1
    if state.steps % 3 == 0:
        y = work(y)
        print("third", state.steps)
    return work(y) * state.steps
""",
    "a global": """
count = 0
def kept():
    return count
def f(x):
    global count
    y = work(x)
    count += 1
    return work(y) / count
""",
    "a tensor that is kept": """
state.mean = None
def f(x):
    y = work(x)
    state.mean = y if state.mean is None else state.mean * 0.9 + y * 0.1
    return work(y - state.mean)
""",
    "under a tensor's branch": """
def f(x):
    y = work(x)
    if $sum(y) > 0:
        z = y * 3.0
        state.log.append(z)
        state.steps += 1
        y = z - 1.0
    else:
        print("low")
    return work(y)
""",
    "in a callee": """
def noted(x, name):
    y = work(x)
    state.table[name] = y
    print(name)
    return work(y)
def f(x):
    return noted(x, "a") + noted(x * 2.0, "b")
""",
    "in sub-layers": """
class Block($Layer):
    def __init__(self, k):
        super().__init__()
        self.k, self.calls, self.seen = k, 0, None
    def $forward(self, x):
        self.calls += 1
        self.seen = work(x)
        return work(self.seen) * self.k
blocks = [Block(k) for k in (1.0, 2.0, 3.0)]
for block in blocks:
    block(w)
def kept():
    return [(one.calls, one.seen) for one in blocks]
def f(x):
    for block in blocks:
        x = block(x)
    return x
""",
    "a meter": """
class Meter:
    total, count = 0.0, 0
    def update(self, value):
        self.total += float(value)
        self.count += 1
meter = Meter()
def kept():
    return round(meter.total, 3), meter.count
def f(x):
    y = work(x)
    meter.update($sum(y))
    return work(y)
""",
    "sources": """
stream = iter(range(100))
def f(x):
    y = $tanh($matmul(x, w)) * random.random()
    y = y + $tensor(np.random.randn(2, 3).astype("float32"))
    y = $matmul(y, w) * float(next(stream))
    if random.random() < 0.5:
        y = $tanh(y)
    return y
""",
    "a clock": """
def f(x):
    start = time.perf_counter()
    y = work(x)
    state.log.append(time.perf_counter() >= start)
    return work(y)
""",
}


@pytest.mark.parametrize("name", REPLAYED)
def test_effects_cost_no_graph(kit, capsys, name):
    function, args = scenario(kit, capsys, REPLAYED[name], 12, strict=True)
    info = function.cache_info()
    assert info.compiles <= 3 and info.hits >= 9 and not info.eager_calls, function.explain(*args)


LOOPS = {
    "a recurrence": """
def f(x):
    h = x[0]
    for i in range(x.shape[0]):
        h = $tanh(h * 0.5 + x[i])
        state.log.append(h)
        if i % 10 == 0:
            print(i, f"{float($sum(h)):.2f}")
        if $sum(h) > 0:
            state.steps += 1
    return h
""",
    "a map": """
def f(x):
    out = []
    for row in x:
        y = $tanh(row) * 2.0
        print(f"{float($sum(y)):.2f}")
        out.append(y + 1.0)
    return $stack(out)
""",
    "draws": """
def f(x):
    h = x[0]
    for row in x:
        h = $tanh(h * 0.5 + row) * random.random()
    return h
""",
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_with_effects_is_still_rewritten(kit, capsys, name):
    function, args = scenario(kit, capsys, LOOPS[name], 5, [(40, 3)], strict=True)
    kit.assert_fired(function, *args)
    assert function.cache_info().compiles <= 2


SPLIT = {
    "a value": """
def f(x):
    y = work(x)
    top = int(np.argmax(np.array(y[0].numpy())))
    return work(y) * float(top)
""",
    "scipy": """
def f(x):
    y = scipy.special.erf(work(x).numpy())
    return work($tensor(y))
""",
    "an environment": """
class World:
    place = np.zeros((2, 3), "float32")
    def step(self, action):
        self.place = self.place * 0.5 + np.float32(action)
        return self.place, abs(action), action > 5.5
world = World()
def f(x):
    total = 0.0
    for _ in range(6):
        seen, reward, done = world.step(round(float($sum(work(x))), 1))
        total += reward
        if done:
            break
        x = work($tensor(seen)) + x
    return x, round(total, 1)
""",
    "a callee that needs a value": """
def scaled(x):
    y = work(x)
    return work(y) / max(1.0, round(float($sum(y))))
def f(x):
    return work(scaled(work(x)))
""",
    "a layer that needs a value": """
class Gate($Layer):
    def compute_output_shape(self, shape):
        return shape
    def $forward(self, x):
        y = work(x)
        state.steps += int(np.sum(y.numpy() > 0))
        return work(y) * (state.steps % 3)
net = $Sequential([Gate()])
def f(x):
    return net(x)
""",
    "state that a callee reads": """
def scale():
    return 1.0 / len(state.table)
def f(x):
    y = work(x)
    state.table[len(state.table) % 2] = 1
    return work(y) * scale()
""",
    "one list under two names": """
state.same = state.log
def f(x):
    y = work(x)
    if len(state.log) < 2:
        state.log.append(1)
    return work(y) * len(state.same)
""",
    "a weight that changes later": """
v = $Variable($tensor(np.ones((2, 3), "float32")))
def f(x):
    y = work(x)
    state.log.append(v.numpy().copy())
    $assign(v, v + work(y))
    return y
""",
}


@pytest.mark.parametrize("name", SPLIT)
def test_python_runs_between_regions(kit, capsys, name):
    function, _ = scenario(kit, capsys, SPLIT[name], 10)
    assert function.cache_info().hits >= 5 and function.cache_info().compiles <= 5


def test_strict_refuses_a_split_before_any_effect(kit):
    module = kit.load(PRELUDE + SPLIT["an environment"])
    with pytest.raises(TranspileError, match="ends the graph there"):
        auto_graph(module.f, strict=True)(kit.normal(2, 3))
    assert not module.world.place.any()


FAILING = {
    "a graph without updates": """
def f(x):
    state.steps += 1
    y = work(x)
    state.log.append("before")
    assert $sum(y) > 0, "it fails"
    state.log.append("after")
    return work(y)
""",
    "a graph that updates a weight": """
v = $Variable($tensor(np.zeros((2, 3), "float32")))
def kept():
    return v.numpy()
def f(x):
    $assign(v, v + work(x))
    state.log.append("before")
    y = work(x)
    if float($sum(y)) < 0:
        raise ValueError("it fails")
    state.log.append("after")
    return work(y)
""",
}


@pytest.mark.parametrize("name", FAILING)
def test_an_exception_leaves_the_effects_that_eager_code_has_had(kit, capsys, name):
    function, _ = scenario(kit, capsys, FAILING[name], 8)
    log = function.eager.__globals__["state"].log
    assert log.count("before") == 8 > log.count("after") > 0


def test_an_operator_that_may_fail_ends_the_region_before_it(tf_kit, capsys):
    text = """
v = tf.Variable(0.0)
def kept():
    return v.numpy()
def f(x):  # the gather fails for a positive sum
    v.assign_add(tf.reduce_sum(work(x)))
    state.steps += 1
    y = tf.gather(work(x), tf.cast(tf.reduce_sum(x) > 0, tf.int32) * 9)
    v.assign_add(tf.reduce_sum(y))
    return y
"""
    function, args = scenario(tf_kit, capsys, text, 8)
    assert str(function.explain(*args)).count("is a graph") == 2


def test_gradients_reach_through_regions_and_replayed_values(kit):
    module = kit.load(
        PRELUDE
        + """
def f(x):
    y = work(x)
    state.inner = y
    return work(y) * round(float($sum(y)))
def loss(f):
    return lambda x: f(x) + state.inner
"""
    )
    function = auto_graph(module.f)
    kit.check_gradients(module.loss(function), module.loss(module.f), kit.normal(2, 3))
    kit.assert_compiled(function)


def test_logs_warnings_and_tracebacks_show_the_users_lines(kit, caplog):
    module = kit.load(
        PRELUDE
        + """
def f(x, bar):
    y = work(x)
    logging.getLogger("regions").info("size %d", y.shape[0])
    warnings.warn("careful")
    bar.update(1)
    y = work(y)
    return y, 1 // (3 - bar.n)
"""
    )
    function, bar, x = auto_graph(module.f), module.tqdm(file=None), kit.normal(2, 3)
    with caplog.at_level(logging.INFO), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(x, bar), function(x, bar)
        with pytest.raises(ZeroDivisionError) as raised:
            function(x, bar)
    logged = [(one.funcName, one.lineno) for one in caplog.records if one.name == "regions"]
    assert logged == [("f", kit.line(module, "size %d"))] * 3
    ours = [one.lineno for one in caught if one.category in (UserWarning, FallbackWarning)]
    assert ours == [kit.line(module, "careful")] * 3
    assert traceback.extract_tb(raised.tb)[-1].lineno == kit.line(module, "3 - bar.n")
    kit.assert_compiled(function)


def test_a_callee_that_is_replaced_is_not_replayed(kit, capsys):
    module = kit.load(PRELUDE + REPLAYED["in a callee"])
    function, x = auto_graph(module.f), kit.normal(2, 3)
    function(x)
    assert capsys.readouterr().out == "a\nb\n"
    module.noted = lambda x, name: module.work(x)
    oracle.assert_same(function(x), module.f(x))
    assert not capsys.readouterr().out


def test_explain_has_no_effect_and_says_what_is_replayed(kit, capsys):
    module = kit.load(PRELUDE + REPLAYED["a count that steers"])
    report = auto_graph(module.f).explain(kit.normal(2, 3))
    assert report.compiled and module.state.steps == 0 and not capsys.readouterr().out
    assert f"line {kit.line(module, 'third')} is replayed after the graph" in str(report)
    assert "`state.steps` is an input" in str(report)


def test_a_training_step_keeps_its_tape_in_one_graph(tf_kit, capsys):
    text = """
v, held = tf.Variable(w), tf.Variable(w * 0)
def kept():
    return v.numpy()
def f(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ v - 1.0))
        state.log.append(loss)
    held.assign_add(tape.gradient(loss, v))
    state.steps += 1
    if state.steps % 4 == 0:
        v.assign_sub(0.1 * held)
        held.assign(tf.zeros_like(held))
    return loss
"""
    function, _ = scenario(tf_kit, capsys, text, 30, strict=True)
    assert function.cache_info() == (28, 2, 0)


def test_tensor_work_that_stays_outside_every_graph_is_said(tf_kit):
    module = tf_kit.load(
        PRELUDE
        + """
def f(x):
    y = work(x)
    try:
        state.log.append(float(tf.reduce_sum(work(work(y)))))
    except KeyError:
        pass
    return work(y)
"""
    )
    x = tf_kit.normal(2, 3)
    with pytest.warns(FallbackWarning, match="runs partly eagerly"):
        oracle.assert_same(auto_graph(module.f)(x), module.f(x))


EPISODE = {
    "tensorflow": """
def f(x):
    with tf.GradientTape() as tape:
        loss = episode(x)
    v.assign_sub(0.01 * $tanh($matmul(tape.gradient(loss, v), w)))
    return loss
""",
    "mindspore": """
gradient = ms.value_and_grad(episode, None, [v])
def f(x):
    loss, (found,) = gradient(x)
    ops.assign_sub(v, 0.01 * $tanh($matmul(found, w)))
    return loss
""",
}


def test_an_episode_compiles_each_of_its_regions_once(kit, capsys):
    text = """
v = $Variable($tensor(np.eye(3, dtype="float32")))
def kept():
    return v.numpy()
def episode(x):
    firsts, seconds, rewards = [], [], []
    for _ in range(5):
        y = work($matmul(x, v))
        firsts.append($sum(y * y))
        seconds.append($sum(work(y)))
        rewards.append(np.cos(float($sum(y))))
    returns = $tensor(np.cumsum(rewards[::-1], dtype=np.float32) / 5)
    return $sum($tanh($stack(firsts) - returns) * $stack(seconds)) * 0.5
"""
    function, _ = scenario(kit, capsys, text + EPISODE[kit.framework], 6)
    assert function.cache_info() == (5, 3, 0)
