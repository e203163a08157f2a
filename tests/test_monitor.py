"""Code that plain jit gets silently wrong is never compiled, even where it can't be analysed."""

import logging
import os
import random
import textwrap

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph

# `hidden` is reached in a way that the analysis can't follow.
PROGRAM = """
    import collections, functools, itertools, logging, random, time

    LOG, TABLE, CALLS, ARRAY = [], {"n": 0}, 0, np.zeros(1)
    ticks, rng = itertools.count(1), np.random.default_rng(0)

    class Counter:
        count = 0

    class Slotted:
        __slots__ = ("count",)

    counter, slotted = Counter(), Slotted()
    slotted.count = 0

    def hidden(x):
        global CALLS
        gain = 1.0
        $effect
        return x * gain

    def f(x):
        return $tanh(functools.reduce(lambda a, k: next(iter(HIDDEN))(a), [1], x)) + x * x

    HIDDEN = frozenset([hidden])
    state = lambda: (list(LOG), dict(TABLE), CALLS, ARRAY.copy(), counter.count, slotted.count)
"""
EFFECTS = {
    "print": "print('call')",
    "logging": "logging.getLogger('user').warning('call')",
    "append": "LOG.append(1)",
    "keeps a tensor": "LOG.append(x)",
    "item": "TABLE['n'] += 1",
    "attribute": "counter.count += 1",
    "slot": "slotted.count += 1",
    "global": "CALLS += 1",
    "array": "ARRAY[0] += 1",
    "random": "gain = random.random()",
    "numpy.random": "gain = np.random.rand()",
    "generator": "gain = rng.random()",
    "clock": "gain = 1.0 + (time.time() < 0)",
    "iterator": "gain = float(next(ticks))",
    "file": "open('calls.txt', 'a').write('call')",
}


def history(module, f, x, capsys, caplog):
    random.seed(0)
    np.random.seed(0)
    caplog.clear()
    results = [f(x) for _ in range(3)]
    written = ""
    if os.path.exists("calls.txt"):
        written = open("calls.txt").read()
        os.remove("calls.txt")
    return results, module.state(), capsys.readouterr().out, caplog.messages, written


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("name", EFFECTS)
def test_a_hidden_effect_happens_once_a_call_and_warns(kit, name, capsys, caplog, monkeypatch):
    monkeypatch.chdir(kit.folder)
    eager, ours = (kit.load(PROGRAM, effect=EFFECTS[name]) for _ in range(2))
    x, f = kit.normal(3), auto_graph(ours.f)
    with kit.fallbacks() as messages:
        actual = history(ours, f, x, capsys, caplog)
    oracle.assert_same(actual, history(eager, eager.f, x, capsys, caplog))
    (message,) = messages
    assert message.startswith(ours.__file__) and tuple(f.cache_info()) == (0, 0, 3)


def test_the_same_code_without_an_effect_compiles(tf_kit):
    f = auto_graph(tf_kit.load(PROGRAM, effect="gain = 2.0").f)
    oracle.assert_same(f(x := tf_kit.normal(3)), f.eager(x))
    tf_kit.assert_compiled(f)


def test_code_that_mindspore_cannot_parse_runs_eagerly(ms_kit):
    f = auto_graph(ms_kit.load(PROGRAM, effect="gain = 2.0").f)
    with ms_kit.fallbacks() as messages:
        oracle.assert_same(f(x := ms_kit.normal(3)), f.eager(x))
    assert len(messages) == 1


def test_explain_leaves_nothing_behind(tf_kit):
    module = tf_kit.load(PROGRAM, effect="LOG.append(x); counter.count = x")
    assert "runs in Python" in str(auto_graph(module.f, strict=True).explain(tf_kit.normal(3)))
    assert module.LOG == [] and vars(module.counter) == {}


def test_the_warning_names_the_line_of_the_effect(tf_kit):
    module = tf_kit.load(PROGRAM, effect="gain = time.time()")
    with tf_kit.fallbacks() as messages:
        auto_graph(module.f)(tf_kit.normal(3))
    assert messages[0].startswith(f"{module.__file__}:{tf_kit.line(module, 'time.time()')}: F301")
    assert "`time.time`" in messages[0]


def test_a_cache_that_is_filled_once_costs_one_eager_call(tf_kit):
    module = tf_kit.load(PROGRAM, effect="gain = TABLE.setdefault('gain', tf.ones(3) * 2)")
    f, x = auto_graph(module.f, strict=True), tf_kit.normal(3)
    oracle.assert_same([f(x) for _ in range(3)], [module.f(x)] * 3)
    assert tuple(f.cache_info()) == (1, 1, 1)


def test_a_weight_that_is_made_on_every_call_warns(tf_kit):
    module = tf_kit.load(PROGRAM, effect="gain = tf.Variable(2.0)")
    f, x = auto_graph(module.f), tf_kit.normal(3)
    with tf_kit.fallbacks() as messages:
        oracle.assert_same([f(x) for _ in range(3)], [module.f(x)] * 3)
    assert len(messages) == 1 and "creates a weight" in messages[0]


WRONG_UNDER_AUTOGRAPH = {
    "a count": "n = 0\nif x[0] > 0:\n    n = n + 1\nreturn n",
    "a list": "seen = []\nif x[0] > 0:\n    seen.append(1)\nreturn x * len(seen)",
    "a flag": "flag = False\nif x[0] > 0:\n    flag = True\nreturn x * (2 if flag is True else 3)",
    "an argument": "into.append(1)\nreturn x",
    "text": "return x, repr(types.SimpleNamespace(x=x).x)[:12]",
}


@pytest.mark.parametrize("name", WRONG_UNDER_AUTOGRAPH)
def test_a_function_is_not_compiled_as_written_where_that_changes_it(tf_kit, name):
    body = textwrap.indent(WRONG_UNDER_AUTOGRAPH[name], "    ")
    module = tf_kit.load(f"def f(x, given):\n    import types\n    into = given\n{body}\n")
    f = auto_graph(module.f)
    with tf_kit.fallbacks() as messages:
        for x in (tf_kit.tensor([1.0]), tf_kit.tensor([-1.0])):
            ours, eager = [], []
            oracle.assert_same((f(x, ours), ours), (module.f(x, eager), eager))
    assert len(messages) == 1 and f.cache_info().compiles == 0


def test_a_returned_object_never_holds_a_symbolic_tensor(tf_kit):
    module = tf_kit.load("""
        class Box:
            def __init__(self, value):
                self.value = value

        def f(x):
            return Box(tf.tanh(x))
    """)
    with tf_kit.fallbacks() as messages:
        box = auto_graph(module.f)(x := tf_kit.normal(3))
    oracle.assert_same(box.value, module.f(x).value)
    assert "`Box`" in messages[0]


def test_an_abandoned_attempt_logs_nothing(tf_kit, caplog, monkeypatch):
    module = tf_kit.load("""
        def f(image, height):
            total = 0.0
            for top in tf.range(0, 8, height):
                total = total + tf.reduce_sum(image[top : top + height])
            return total
    """)
    monkeypatch.setattr(tf_kit.library.get_logger(), "propagate", True)
    f, args = auto_graph(module.f), (tf_kit.normal(8, 8), tf_kit.tensor(2, "int32"))
    with caplog.at_level(logging.WARNING):
        oracle.assert_same(f(*args), module.f(*args))
    assert "failed to build" in str(f.explain(*args)) and not caplog.records


def test_a_failed_compile_leaves_no_log_or_dump(ms_kit, python):
    script = """
        from transpile import auto_graph

        def g(x):
            return ops.tanh(x) + ops.ones(7) * x.sum() * x.mean()

        try:
            auto_graph(g)(ops.ones(3)).asnumpy()
        except ValueError:
            print("raised")
    """
    (ms_kit.folder / "script.py").write_text(ms_kit.source(script))
    done = python("script.py", GLOG_v="2")
    assert done.stdout.strip() == "raised" and "F302" in done.stderr
    assert "ANALYZER" not in done.stderr and not (ms_kit.folder / "rank_0").exists()


def test_an_argument_that_holds_itself_runs_eagerly_with_a_reason(kit):
    module = kit.load("""
        import dataclasses

        @dataclasses.dataclass
        class Node:
            gain: float
            other: object = None

        def f(xs, node):
            return $stack([$tanh(x) * node.gain for x in xs])
    """)
    node = module.Node(2.0)
    node.other = module.Node(3.0, node)
    f, xs = auto_graph(module.f), kit.normal(3, 2)
    with kit.fallbacks() as messages:
        oracle.assert_same(f(xs, node), module.f(xs, node))
    assert "F306" in messages[0] and "holds itself" in f.explain(xs, node).reason


def test_a_warning_about_a_library_model_points_at_the_users_line(tf_kit):
    module = tf_kit.load("""
        def noisy(x):
            print("call")
            return x

        net = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(noisy, output_shape=(3,))])
        net = auto_graph(net)
    """)
    with tf_kit.fallbacks() as messages:
        module.net(tf_kit.normal(2, 3))
    assert messages[0].startswith(f"{module.__file__}:{tf_kit.line(module, 'print')}: ")
    assert "`Sequential.call` runs eagerly" in messages[0]
    definition = module.net.call.explain(tf_kit.normal(2, 3)).definition
    assert definition[1:] == (module.__file__, tf_kit.line(module, "auto_graph(net)"))
