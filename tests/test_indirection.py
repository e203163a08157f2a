"""A graph follows what it baked in, by whatever way the code reached that."""

import importlib
import sys

import numpy as np
import pytest

from tests.oracle import assert_same, to_numpy
from transpile import auto_graph

WORLD = """
    import dataclasses, functools, os, threading, weakref

    class Base:
        def gain(self):
            return 1.0

    class Other:
        def gain(self):
            return 2.0

    class Thing(Base):
        size = 1

        def __len__(self):
            return self.size

        def __eq__(self, other):
            return self.size == other

        __hash__ = object.__hash__

        @functools.cached_property
        def kept(self):
            return 1.0

    class Attributes(dict):
        __getattr__ = dict.__getitem__

    class Labelled(list):
        gain = 1.0

    class Store:
        def __init__(self):
            self.held = {"gain": 1.0}

        def __getattr__(self, name):
            return self.held[name]

    @dataclasses.dataclass
    class Pair:
        first: int

    def one():
        return 1.0

    def two():
        return 2.0

    thing, pair, same = Thing(), Pair(1), Pair(1)
    thing.kept
    attributes, labelled, store = Attributes(gain=1.0), Labelled([1]), Store()
    table = {"gain": 1.0}
    view, proxy, local = table.values(), weakref.proxy(thing), threading.local()
    local.gain = 1.0

    def f(xs):
        return $stack([$tanh(x) * $term for x in xs])
"""

CHANGES = {
    "len": ("len(thing)", "thing.size = 2"),
    "truth": ("(1.0 if thing else 2.0)", "thing.size = 0"),
    "comparison": ("(1.0 if thing == 1 else 2.0)", "thing.size = 2"),
    "dataclasses compared": ("(1.0 if pair == same else 2.0)", "same.first = 2"),
    "cached property": ("thing.kept", "thing.kept = 2.0"),
    "class replaced": ("thing.gain()", "thing.__class__ = Other"),
    "method overridden": ("thing.gain()", "Thing.gain = Other.gain"),
    "dict with attributes": ("attributes.gain", "attributes['gain'] = 2.0"),
    "list with attributes": ("labelled.gain", "Labelled.gain = 2.0"),
    "attribute hook": ("store.gain", "store.held['gain'] = 2.0"),
    "view of a dict": ("sum(view)", "table['gain'] = 2.0"),
    "weak proxy": ("proxy.size", "thing.size = 2"),
    "thread-local": ("local.gain", "local.gain = 2.0"),
    "environment": ("float(os.environ['GAIN'])", "os.environ['GAIN'] = '2'"),
    "code replaced": ("one()", "one.__code__ = two.__code__"),
    "class attribute set": ("getattr(Other, 'factor', 1.0)", "Other.factor = 2.0"),
    "builtin hidden": ("abs(-1.0)", "abs = lambda value: 2.0"),
}
BEYOND_MINDSPORE = ("list with attributes", "attribute hook", "weak proxy")


@pytest.mark.parametrize("name", CHANGES)
def test_change_between_calls(kit, monkeypatch, name):
    monkeypatch.setenv("GAIN", "1")
    term, change = CHANGES[name]
    m, xs = kit.load(WORLD, term=term), kit.normal(4, 3)
    ours, before = auto_graph(m.f, optimize="first_call"), m.f(xs)
    with kit.fallbacks() as messages:
        assert_same([ours(xs), ours(xs)], [before, before])
    if kit.framework == "mindspore" and name in BEYOND_MINDSPORE:
        assert "F302" in messages[0]
    else:
        assert ours.cache_info() == (1, 1, 0)
    exec(change, vars(m))
    assert not np.array_equal(to_numpy(m.f(xs)), to_numpy(before))
    with kit.fallbacks():
        assert_same(ours(xs), m.f(xs))


def test_a_special_method_that_is_not_called_is_not_watched(kit):
    m, xs = kit.load(WORLD, term="thing.gain()"), kit.normal(4, 3)
    ours = auto_graph(m.f, optimize="first_call")
    for m.thing.size in range(3):
        assert_same(ours(xs), m.f(xs))
    assert ours.cache_info() == (2, 1, 0)


def test_a_frameworks_function_that_the_program_replaces(kit, monkeypatch):
    m = kit.load(
        """
        def centred(x):
            return x - x[0]

        def f(xs):
            return $stack([$library.relu(x) for x in xs])
        """,
        library=kit.pick("ops", "tf.nn"),
    )
    ours, xs = auto_graph(m.f, optimize="first_call"), kit.normal(4, 3)
    assert_same(ours(xs), m.f(xs))
    monkeypatch.setattr(eval(kit.pick("ops", "tf.nn"), vars(m)), "relu", m.centred)
    assert_same(ours(xs), xs - xs[:, :1])
    assert ours.cache_info() == (0, 2, 0)


def test_a_setting_of_keras(tf_kit):
    m = tf_kit.load(
        """
        def f(xs):
            return tf.stack([tf.cast(x, keras.backend.floatx()) for x in xs])
        """
    )
    ours, xs = auto_graph(m.f, optimize="first_call"), tf_kit.normal(4, 3)
    ours(xs)
    m.keras.config.set_floatx("float64")
    try:
        assert_same(ours(xs), m.tf.cast(xs, "float64"))
    finally:
        m.keras.config.set_floatx("float32")
    assert ours.cache_info() == (0, 2, 0)


def test_a_callee_whose_defaults_were_replaced(kit):
    m = kit.load(
        """
        def scaled(x, gain=1.0):
            return x * gain

        def f(xs):
            return $stack([scaled(x) for x in xs])

        scaled.__defaults__ = (2.0,)
        """
    )
    xs = kit.normal(4, 3)
    f = auto_graph(m.f, optimize="first_call")
    assert_same(f(xs), xs * 2.0)
    kit.assert_compiled(f)


@pytest.mark.parametrize("parameters", ["xs, gain=3.0", "xs, shift=1.0, gain=3.0"])
def test_a_function_that_a_notebook_reloads(kit, monkeypatch, parameters):
    from IPython.extensions.autoreload import superreload

    text = "def f($parameters):\n    return $stack([x * gain for x in xs])\n"
    path, xs = kit.folder / "edited.py", kit.normal(4, 3)
    path.write_text(kit.source(text, parameters="xs, gain=2.0"))
    monkeypatch.syspath_prepend(kit.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "edited", raising=False)
    module = importlib.import_module("edited")
    ours = auto_graph(module.f, optimize="first_call")
    assert_same(ours(xs), xs * 2.0)
    path.write_text(kit.source(text, parameters=parameters) + "# edited\n")
    superreload(module)
    assert_same(ours(xs), xs * 3.0)
    assert ours.cache_info() == (0, 2, 0)
