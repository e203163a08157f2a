"""Each compile says why it happened, and a storm of them warns once."""

import contextlib
import warnings

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph
from transpile.runtime.call import boundary
from transpile.runtime.diagnostics import history, recompiles
from transpile.runtime.diagnostics.recompiles import RecompileWarning
from transpile.runtime.objects import changes

PROGRAM = """
    SCALE = 2
    BIAS = $tensor(np.ones(3, np.float32))
    ARRAY = np.ones(3, np.float32)
    NUMBERS = [1.0, 2.0]
    SETTINGS = {"gain": 1.5}

    class Config:
        shared = 0.5

    config = Config()
    config.inner = Config()
    config.inner.gain = 3.0

    def helper(x):
        return x + NUMBERS[1] + SETTINGS["gain"]

    def other(x):
        return x

    def f(xs, lr=0.1, extra=None):
        gain = SCALE * config.inner.gain * config.shared * lr
        if gain > 1e9:  # which makes the graph depend on each number
            xs = xs[:1]
        return $stack([$tanh(helper(x)) * gain + BIAS + $tensor(ARRAY) for x in xs])
"""
SMALL = """
    def f(xs, lr):
        if lr > 1e9:
            xs = xs[:1]
        return $stack([x * lr for x in xs])
"""


@pytest.fixture
def reasons():
    """Why each entry was made, as a listener hears it."""
    heard = []

    @contextlib.contextmanager
    def listen(miss):
        yield
        heard.append(changes.say(miss.entry.why))

    history.listeners.append(listen)
    yield heard
    history.listeners.remove(listen)


def test_arguments(tf_kit, front_end, reasons):
    f, x = tf_kit.through(front_end, PROGRAM).f, tf_kit.normal(4, 3)
    rows = [tf_kit.normal(3) for _ in range(6)]
    for args, expected in [
        ((x,), "first call"),
        ((x, 0.05), "`lr` changed from 0.1 to 0.05"),
        ((tf_kit.normal(5, 3), 0.05), "`xs` changed shape from (4, 3) to (5, 3)"),
        ((rows, 0.05), "`xs` changed from a tensor to a list"),
        ((rows[:5], 0.05), "`xs` changed length from 6 to 5"),
        ((x, 0.1, {"a": x}), "`extra` changed from None to a dict"),
        ((x, 0.1, {"a": x, "b": 1}), "`extra` gained `['b']`"),
        (
            (x, 0.1, {"a": tf_kit.tensor(x, np.int32), "b": 2}),
            "`extra['a']` changed dtype from float32 to int32; `extra['b']` changed from 1 to 2",
        ),
        ((x, 0.1, object()), "`extra` changed from a dict to an object"),
        ((x, 0.1, object()), "`extra` is another object"),
        ((x, 0.1, 10**5000), "`extra` changed from an object to an integer of 16610 bits"),
    ]:
        f(*args)
        f(*args)
        assert reasons == [expected]
        reasons.clear()


def test_the_world(tf_kit, front_end, reasons):
    module, x = tf_kit.through(front_end, PROGRAM), tf_kit.normal(4, 3)
    module.f(x)
    for statement, expected in {
        "SCALE = 3": "the global `SCALE` changed from 2 to 3",
        "SCALE = 4": "the global `SCALE` changed from 3 to 4",
        "config.inner.gain = 1.0": "the global `config.inner.gain` changed from 3.0 to 1.0",
        "NUMBERS[1] = 8.0": "the global `NUMBERS[1]` changed from 2.0 to 8.0",
        "NUMBERS.append(0.0)": "the global `NUMBERS` changed length from 2 to 3",
        "SETTINGS['gain'] = 2.5": "the global `SETTINGS['gain']` changed from 1.5 to 2.5",
        "SETTINGS['new'] = 0": "the global `SETTINGS` gained `['new']`",
        "BIAS = BIAS[:1]": "the global `BIAS` changed shape from (3,) to (1,)",
        "helper = other": "the global `helper` changed from `helper` to `other`",
    }.items():
        exec(statement, vars(module))
        module.f(x)
        assert reasons[-1] == expected
    del module.SCALE
    with pytest.raises(NameError), tf_kit.fallbacks():
        module.f(x)
    assert reasons[-1] == "the global `SCALE` was deleted"


def test_what_an_emitted_file_bakes_in(kit, reasons):
    module, x = kit.emit(PROGRAM), kit.normal(4, 3)
    module.f(x)
    module.ARRAY[0] = 5.0
    module.f(x)
    module.BIAS = module.BIAS * 2.0
    module.f(x)
    assert reasons[1:] == [
        "the global `ARRAY` was changed in place",
        "the global `BIAS` is another tensor",
    ]


def test_report_and_gradients(kit):
    f, x = kit.through("decorator", SMALL).f, kit.normal(4, 3)
    assert f.explain(x, 0.5).why == "first call"
    assert f.explain(kit.normal(5, 3), 0.5).why == "`xs` changed shape from (4, 3) to (5, 3)"
    assert f.explain(x, 0.5).why == "first call"
    seen = []

    def loss(x):
        seen.append(f.explain(x, 0.5).why)
        return f(x, 0.5)

    oracle.gradients(kit.framework, loss, [x])
    assert seen[0] == "gradients are now recorded"


def test_what_a_graph_leaves_open_is_no_cause(tf_kit):
    f = auto_graph(tf_kit.load("def f(xs, lr, k):\n    return xs[:k] * lr").f, strict=True)
    f(x := tf_kit.normal(4, 3), 0.5, 1)
    assert f.explain(x, 0.25, 2).why == "`k` changed from 1 to 2"


def test_closure(tf_kit):
    text = """
        def make(scale):
            @auto_graph
            def f(xs):
                return $stack([x * scale for x in xs])

            return f
    """
    f, x = tf_kit.load(text).make(1), tf_kit.normal(4, 3)
    f(x)
    f.eager.__closure__[0].cell_contents = 2
    assert f.explain(x).why == "the closure variable `scale` changed from 1 to 2"


def test_a_model(ms_kit):
    text = """
        class Net(nn.Cell):
            def __init__(self):
                super().__init__()
                self.body = nn.SequentialCell(nn.Dense(3, 3))

            @auto_graph
            def construct(self, xs):
                return $stack([self.body(x) * (2.0 if self.training else 1.0) for x in xs])
    """
    module, x = ms_kit.load(text), ms_kit.normal(4, 2, 3)
    net = module.Net()
    net(x)
    net.set_train()
    assert net.construct.explain(x).why.startswith(
        "`self.training` changed from False to True; `self.body.training` changed from False"
    )
    assert module.Net().construct.explain(x).why == "`self` is another Net"


def test_a_graph_that_was_dropped(tf_kit, monkeypatch):
    monkeypatch.setattr(boundary, "MOST_SIGNATURES", 2)
    f = auto_graph(tf_kit.load(SMALL).f, dynamic=False)
    whys = [f.explain(tf_kit.normal(rows, 3), 0.5).why for rows in (2, 3, 4, 2)]
    assert whys[-1] == "its graph had been dropped from the full cache"


def recompile_warnings(calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        calls()
    return [one for one in caught if one.category is RecompileWarning]


def test_a_storm_warns_once(kit, front_end):
    test = "lr > 1e9" if front_end == "source" else "lr.is_integer()"  # which no tensor can answer
    module = kit.through(front_end, SMALL.replace("lr > 1e9", test))

    def calls():
        for step in range(2 * recompiles.BURST + 2):
            module.f(kit.normal(2, 3), step + 0.5)

    (warning,) = recompile_warnings(calls)
    assert warning.filename == __file__
    assert str(warning.message).startswith(module.__file__)
    assert str(warning.message).endswith(
        "`f` is compiling again, 8 times in 9 calls for the same cause: "
        "`lr` changed from 7.5 to 8.5\n"
        "  help: make `lr` a tensor, whose values are no part of the graph"
    )


def test_what_is_no_storm(tf_kit):
    f = auto_graph(tf_kit.load(SMALL).f, dynamic=False)
    tiny = tf_kit.through("decorator", "def f(x, lr):\n    return x * lr").f

    def calls():
        for rows in range(2, recompiles.BURST + 4):
            x = tf_kit.normal(rows, 3)
            tiny(x, 0.5)
            f.explain(x, 0.25)
        for rows in range(2, recompiles.BURST + 4):
            x = tf_kit.normal(rows, 4)
            for _ in range(recompiles.WITHIN // 4):
                f(x, 0.5)

    assert not recompile_warnings(calls)
    assert f.cache_info().compiles == 2 * (recompiles.BURST + 2)
