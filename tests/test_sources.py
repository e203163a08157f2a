"""Functions from wherever Python lets one be written, and the libraries that they call."""

import os
import sys
from pathlib import Path

import pytest

from tests.oracle import assert_same, load
from transpile import auto_graph, transpile_source

TWICE = """
    import functools

    def twice(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * 2.0

        return wrapper
"""

# Each defines `f`. `$decorator` stands above the function that holds the loop, named `inner`.
PLACES = {
    "nested": """
    def make(scale):
        $decorator
        def inner(xs):
            def squash(x):
                return $tanh(x) * scale

            return $stack([squash(x) for x in xs])

        return inner

    f = inner = make(3.0)
    """,
    "static method": """
    class Tools:
        @staticmethod
        $decorator
        def inner(xs):
            return $stack([$tanh(x) for x in xs])

    f, inner = Tools().inner, Tools.inner
    """,
    "above a static method": """
    class Tools:
        $decorator
        @staticmethod
        def inner(xs):
            return $stack([$tanh(x) for x in xs])

    f, inner = Tools().inner, Tools.inner
    """,
    "class method": """
    class Base:
        scale = 2.0

        @classmethod
        $decorator
        def inner(cls, xs):
            return $stack([$tanh(x) * cls.scale for x in xs])

    class Child(Base):
        scale = 5.0

    def f(xs):
        return Base.inner(xs), Child().inner(xs)

    inner = Child.inner
    """,
    "above a class method": """
    class Tools:
        scale = 2.0

        $decorator
        @classmethod
        def inner(cls, xs):
            return $stack([$tanh(x) * cls.scale for x in xs])

    f = inner = Tools.inner
    """,
    "super": """
    class Base:
        def step(self, x):
            return $tanh(x)

    class Child(Base):
        def step(self, x):
            return x * 100.0

        $decorator
        def inner(self, xs):
            out = []
            for x in xs:
                out.append(super().step(x) + self.step(x))
            return $stack(out)

    f = inner = Child().inner
    """,
    "super in a model": """
    class Base($Layer):
        def $forward(self, xs):
            return $tanh(xs)

    class Child(Base):
        $decorator
        def $forward(self, xs):
            ys = super().$forward(xs)
            return $stack([y * 2.0 + $sum(y) for y in ys])

    f = Child()
    inner = f.$forward
    """,
    "private names": """
    class Tools:
        def __init__(self):
            self.__scale = 3.0

        def __squash(self, x):
            return $tanh(x) * self.__scale

        $decorator
        def inner(self, xs):
            __out = []
            for x in xs:
                __out.append($tanh(self.__squash(x)) + self.__scale)
            return $stack(__out)

    f = inner = Tools().inner
    """,
    "decorator above": TWICE
    + """
    @twice
    $decorator
    def f(xs):
        return $stack([$tanh(x) for x in xs])

    inner = f.__wrapped__
    """,
    "decorator below": TWICE
    + """
    $decorator
    @twice
    def f(xs):
        return $stack([$tanh(x) for x in xs])

    inner = f
    """,
    "recursive callee": """
    def power(x, k):
        if k == 0:
            return x
        return $tanh(power(x, k - 1)) * 2.0

    $decorator
    def f(xs):
        return $stack([power($tanh(x), 3) for x in xs])

    inner = f
    """,
    "recursive itself": """
    $decorator
    def f(xs, depth=2):
        ys = $stack([$tanh(x) * 2.0 for x in xs])
        return f(ys, depth - 1) if depth else ys

    inner = f
    """,
}


@pytest.mark.parametrize("place", PLACES)
def test_decorated(kit, place):
    ours, xs = kit.load(PLACES[place], decorator="@auto_graph"), kit.normal(4, 3)
    assert_same(ours.f(xs), kit.load(PLACES[place], decorator="").f(xs))
    kit.assert_fired(ours.inner, xs)
    kit.assert_compiled(ours.inner)


@pytest.mark.parametrize("place", [place for place in PLACES if not place.startswith("above")])
def test_emitted(kit, place):
    if (kit.framework, place) == ("mindspore", "super"):
        (site,) = transpile_source(kit.source(PLACES[place], decorator="")).sites
        assert site.strategy == "kept" and "super()" in site.reason
        return
    ours, xs = kit.emit(PLACES[place], decorator=""), kit.normal(4, 3)
    assert_same(ours.f(xs), kit.load(PLACES[place], decorator="").f(xs))


def test_lambda(kit):
    module = kit.load("f = auto_graph(lambda xs, k=2.0: [$tanh(x) * k for x in xs])")
    kit.check(module.f, kit.normal(4, 3))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="code objects have no columns")
def test_two_lambdas_on_one_line(kit):
    module = kit.load("fs = lambda xs: [$tanh(x) for x in xs], lambda xs: [x * 2.0 for x in xs]")
    for f in module.fs:
        kit.check(auto_graph(f), kit.normal(4, 3))


def test_callee_in_another_module(kit):
    helpers = kit.load("""
        SCALE = 3.0

        def squash(xs):
            return $stack([$tanh(x) * SCALE for x in xs])
    """)
    text = """
        import $name as helpers

        SCALE = 100.0

        @auto_graph
        def f(xs):
            return helpers.squash(xs) + SCALE
    """
    f, xs = kit.load(text, name=helpers.__name__).f, kit.normal(4, 3)
    kit.check(f, xs)
    helpers.SCALE = 4.0
    kit.check(f, xs)
    (site,) = f.explain(xs).sites
    assert (site.file, site.line) == (helpers.__file__, kit.line(helpers, "for x"))


def test_effect_in_another_module(kit):
    helpers = load("LOG = []\n\ndef note(x):\n    LOG.append(1)\n    return x\n", kit.folder)
    text = "from $name import note\n\ndef f(xs):\n    return [$tanh(note(x)) for x in xs]\n"
    f = auto_graph(kit.load(text, name=helpers.__name__).f)
    with kit.fallbacks() as messages:
        for _ in range(2):
            f(kit.normal(4, 3))
    assert len(helpers.LOG) == 8
    (message,) = messages
    assert message.startswith(f"{helpers.__file__}:4: ")


def test_operator_objects_and_sublayers_on_self(kit):
    text = """
        class Net($Layer):
            def __init__(self):
                super().__init__()
                self.dense, self.squash, self.add = $parts

            @auto_graph
            def $forward(self, xs):
                return $stack([self.add($operands) for x in xs])

        net = Net()
    """
    parts = kit.pick(
        "nn.Dense(3, 3), ops.Tanh(), ops.Add()",
        "keras.layers.Dense(3), keras.layers.Activation('tanh'), keras.layers.Add()",
    )
    operands = kit.pick("{}", "[{}]").format("self.squash(self.dense(x)), x")
    net, xs = kit.load(text, parts=parts, operands=operands).net, kit.normal(4, 2, 3)
    first, forward = net(xs), getattr(net, kit.spell("$forward"))
    assert_same(first, forward.eager(xs))
    assert_same(net(xs), first)
    assert kit.strategies(forward, xs) in (["broadcast"], ["vmap"])


LIBRARY = """
    $line

    def f(xs, w):
        h, out = xs[0], []
        for x in xs:
            h = lib.tanh(lib.matmul(h, w) + x)
        for x in xs:
            y = lib.exp(-lib.abs(lib.matmul(x, w)))
            out.append(y / lib.sum(y) if lib.mean(x) > 0 else y)
        return out, h
"""


def check_library(kit, front_end, line):
    f, eager = kit.through(front_end, LIBRARY, line=line).f, kit.load(LIBRARY, line=line).f
    args = kit.normal(5, 2, 3), kit.normal(3, 3)
    assert_same(f(*args), eager(*args))
    kit.assert_compiled(f)
    if front_end == "decorator":
        kit.assert_fired(f, *args)
        kit.assert_fired(f, *args, kind="branch")


def test_mint(ms_kit, front_end):
    check_library(ms_kit, front_end, "from mindspore import mint as lib")


@pytest.mark.parametrize("line", ["from keras import ops as lib", "lib = tf.experimental.numpy"])
def test_keras_ops_and_tensorflow_numpy(tf_kit, front_end, line):
    check_library(tf_kit, front_end, line)


def test_cells_of_an_ipython_kernel(kit):
    manager = pytest.importorskip("jupyter_client.manager")
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).parent.parent),
        "IPYTHONDIR": str(kit.folder),
    }
    define = "@auto_graph(strict=True)\ndef f(xs):\n    return [helper(x) * {} for x in xs]"
    check = """
        assert_same(f(xs), f.eager(xs))
        assert [site.strategy for site in f.explain(xs).sites] == ["broadcast"]
    """
    cells = [
        kit.source("from tests.oracle import assert_same\nfrom transpile import auto_graph"),
        "xs = $tensor(np.random.rand(4, 3).astype(np.float32))",
        "def helper(x):\n    return $tanh(x)",
        "%precision 3\n" + define.format(2.0),
        check,
        define.format(3.0),
        check,
        "def helper(x):\n    return x + 1.0",
        check,
    ]
    kernel, client = manager.start_new_kernel(env=environment, cwd=kit.folder, startup_timeout=120)
    try:
        for cell in cells:
            reply = client.execute(kit.spell(cell), reply=True, timeout=120)["content"]
            assert reply["status"] == "ok", "\n".join(reply["traceback"])
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


@pytest.mark.parametrize("callee", ["self.shared", "super().shared", "Base.shared", "bound"])
def test_a_class_method_gets_its_class_however_it_is_reached(kit, callee):
    text = """
        class Base:
            factor = 2.0

            @classmethod
            def shared(cls, a):
                return $tanh(a * cls.factor) + cls.table

        class Model(Base):
            factor = 3.0

            def __init__(self):
                self.factor = 5.0

            @auto_graph
            def run(self, xs):
                out = []
                for x in xs:
                    out.append($callee(x))
                return $stack(out)

        bound = Model.shared
    """
    module = kit.load(text, callee=callee)
    module.Base.table, model, xs = kit.normal(3), module.Model(), kit.normal(4, 3)
    kit.check(model.run, xs)
    module.Base.table, module.Base.factor, module.Model.factor = kit.normal(3), 0.5, 0.25
    kit.check(model.run, xs)


def test_a_nested_function_that_no_iteration_calls_is_not_compiled(kit):
    module = kit.load("""
        @auto_graph(strict=True)
        def f(xs, h):
            def advance(x):
                nonlocal h
                h = $tanh(h + x)

            for x in xs:
                advance(x)
            return h * 2
    """)
    h = kit.normal(3)
    assert_same(module.f([], h), module.f.eager([], h))
    kit.assert_compiled(module.f)


def test_the_decorator_of_an_unused_nested_function_still_runs(kit):
    module = kit.load("""
        SEEN = []

        def twice(x):
            return x * 2

        @auto_graph
        def f(xs):
            @SEEN.append
            def unused():
                pass

            return [twice(x) for x in xs]
    """)
    for _ in range(2):
        module.f(kit.normal(4, 3))
    assert [one.__qualname__ for one in module.SEEN] == ["f.<locals>.unused"] * 2
    kit.assert_compiled(module.f)
