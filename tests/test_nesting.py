"""A transpiled function inside someone else's graph, or under a gradient."""

import pytest

from tests.models import program
from tests.oracle import assert_same
from transpile import auto_graph

BODIES = {
    "map": """
        def f(xs, w):
            out = []
            for x in xs:
                out.append($tanh(x * w) + 1.0)
            return $stack(out)
    """,
    "branch": """
        def f(xs, w):
            out = []
            for x in xs:
                total = $sum(x * w)
                if total > 0:
                    y = x * $sqrt(total)
                else:
                    y = x * 0.1
                out.append(y)
            return $stack(out)
    """,
    "recurrence": """
        def f(xs, w):
            h = w
            states = []
            for t in range(xs.shape[0]):
                h = $tanh(xs[t] + h * w)
                states.append(h)
            return $stack(states)
    """,
}

OUTER = """
    inner = None

    @$jit
    def outer(xs, w):
        return inner(xs * 2.0, w) + 1.0

    @$jit
    def outer_of_list(xs, w):
        ys = inner(xs, w)
        return ys[0] + ys[-1] * len(ys)

    class Holder($Layer):
        def $forward(self, xs, w):
            return inner(xs * 2.0, w) + 1.0
"""

MODEL = """
    class Net($Layer):
        def __init__(self):
            super().__init__()
            self.w = $Variable($tensor(np.linspace(-1, 1, 3, dtype=np.float32)), name="w")

        $decorator
        def $forward(self, xs):
            h = xs[0] * 0.5
            states = []
            for x in xs:
                h = $tanh(x * self.w + h)
                states.append(h)
            return $stack(states)

    net = Net()

    @$jit
    def outer(xs):
        return net(xs) * 2.0
"""


@pytest.fixture
def graph_mode(ms_kit):
    ms = ms_kit.library
    before = ms.get_context("mode")
    yield lambda: ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_context(mode=before)


def around(kit, inner):
    module = kit.load(OUTER)
    module.inner = inner
    return module


def assert_entered(kit, front_end, function):
    """An emitted function is its own rewrite, so MindSpore parses it with nothing to count."""
    info = function.cache_info()
    assert info.eager_calls == 0
    assert info.compiles or (kit.framework, front_end) == ("mindspore", "source")


def models(kit, front_end):
    """The model as written, and transpiled, and the transpiled one's forward method."""
    if front_end == "source":
        ours = kit.emit(MODEL, decorator="")
    else:
        ours = kit.load(MODEL, decorator="@auto_graph" if front_end == "decorator" else "")
    if front_end == "instance":
        ours.net = auto_graph(ours.net)
    return kit.load(MODEL, decorator="").net, ours, getattr(ours.net, kit.spell("$forward"))


@pytest.mark.parametrize("body", BODIES)
def test_function_in_an_outer_jit(kit, front_end, body):
    f, eager = kit.through(front_end, BODIES[body]).f, kit.load(BODIES[body]).f
    outer = around(kit, f).outer
    for _ in range(2):
        xs, w = kit.normal(5, 3), kit.normal(3)
        assert_same(outer(xs, w), eager(xs * 2.0, w) + 1.0)
    assert_entered(kit, front_end, f)


def test_list_result_is_a_list_in_an_outer_jit(kit, front_end):
    text = "def f(xs, w):\n    return [$tanh(x * w) for x in xs]\n"
    f, xs, w = kit.through(front_end, text).f, kit.normal(5, 3), kit.normal(3)
    ys = kit.load(text).f(xs, w)
    assert_same(around(kit, f).outer_of_list(xs, w), ys[0] + ys[-1] * 5)
    assert_entered(kit, front_end, f)


def test_jit_directly_above_the_decorator(kit):
    f = auto_graph(kit.load(BODIES["recurrence"]).f)
    jit = kit.library.jit if kit.framework == "mindspore" else kit.library.function
    xs, w = kit.normal(5, 3), kit.normal(3)
    assert_same(jit(f)(xs, w), f.eager(xs, w))
    kit.assert_compiled(f)


def test_same_function_inside_and_outside_a_graph(kit):
    f = auto_graph(kit.load(BODIES["map"]).f)
    xs, w = kit.normal(5, 3), kit.normal(3)
    kit.check(f, xs, w)
    assert_same(around(kit, f).outer(xs, w), f.eager(xs * 2.0, w) + 1.0)
    kit.check(f, xs, w)


@pytest.mark.parametrize("front_end", ["decorator", "instance", "source"])
def test_model_in_an_outer_jit(kit, front_end):
    eager, ours, forward = models(kit, front_end)
    xs = kit.normal(5, 3)
    assert_same(ours.outer(xs), eager(xs) * 2.0)
    assert_entered(kit, front_end, forward)


def test_function_in_graph_mode(ms_kit, graph_mode, front_end):
    f = ms_kit.through(front_end, BODIES["recurrence"]).f
    xs, w = ms_kit.normal(5, 3), ms_kit.normal(3)
    expected = ms_kit.load(BODIES["recurrence"]).f(xs * 2.0, w)
    graph_mode()
    assert_same(around(ms_kit, f).Holder()(xs, w), expected + 1.0)
    assert_entered(ms_kit, front_end, f)
    assert_same(f(xs * 2.0, w), expected)


@pytest.mark.parametrize("front_end", ["decorator", "instance", "source"])
def test_model_in_graph_mode(ms_kit, graph_mode, front_end):
    eager, ours, forward = models(ms_kit, front_end)
    xs = ms_kit.normal(5, 3)
    expected = eager(xs)
    graph_mode()
    assert_same(ours.net(xs), expected)
    assert_entered(ms_kit, front_end, forward)


def test_weight_gradients_in_graph_mode(ms_kit, graph_mode):
    eager, ours, forward = models(ms_kit, "decorator")
    xs, grad = ms_kit.normal(5, 3), ms_kit.library.grad
    expected = grad(eager, 0, eager.trainable_params())(xs)
    graph_mode()
    assert_same(grad(ours.net, 0, ours.net.trainable_params())(xs), expected)
    ms_kit.assert_compiled(forward)


def test_gradients_to_inputs_after_a_plain_call(kit, front_end):
    f, eager = kit.through(front_end, BODIES["recurrence"]).f, kit.load(BODIES["recurrence"]).f
    xs, w = kit.normal(5, 3), kit.normal(3)
    assert_same(f(xs, w), eager(xs, w))
    kit.check_gradients(f, eager, xs, w)
    kit.assert_compiled(f)


@pytest.mark.parametrize("body", ["branch", "recurrence"])
def test_gradients_through_an_outer_jit(kit, front_end, body):
    f, eager = kit.through(front_end, BODIES[body]).f, kit.load(BODIES[body]).f
    args = kit.normal(5, 3), kit.normal(3)
    kit.check_gradients(around(kit, f).outer, lambda xs, w: eager(xs * 2.0, w) + 1.0, *args)
    assert_entered(kit, front_end, f)


@pytest.mark.parametrize("front_end", ["decorator", "instance", "source"])
def test_gradients_to_weights(kit, front_end):
    eager, ours, forward = models(kit, front_end)
    for _ in range(2):
        xs = kit.normal(5, 3)
        expected = kit.weight_gradients(eager, [eager.w], xs)
        assert_same(kit.weight_gradients(ours.net, [ours.net.w], xs), expected, slack=5)
    kit.assert_compiled(forward)


def test_gradient_inside_an_outer_jit(kit, front_end):
    step = kit.pick(
        """
        @ms.jit
        def step(xs, w):
            return ms.grad(inner, 1)(xs, w)
        """,
        """
        @tf.function
        def step(xs, w):
            with tf.GradientTape() as tape:
                tape.watch(w)
                result = inner(xs, w)
            return tape.gradient(result, w)
        """,
    )
    ours, plain = kit.load(step), kit.load(step.replace(kit.spell("@$jit"), ""))
    ours.inner = kit.through(front_end, BODIES["recurrence"]).f
    plain.inner = kit.load(BODIES["recurrence"]).f
    xs, w = kit.normal(5, 3), kit.normal(3)
    assert_same(ours.step(xs, w), plain.step(xs, w), slack=5)
    assert_entered(kit, front_end, ours.inner)


@pytest.mark.parametrize("how", ["per_sample", "in_a_step", "jacrev", "jacfwd"])
def test_a_vmap_of_a_gradient_around_a_recurrence(ms_kit, front_end, how):
    text = """
    def f(h, w):
        for _ in range(4):
            h = ops.tanh(h * w + 0.1)
        return h

    def per_sample(f):
        return ms.vmap(ms.grad(f), (0, None))

    def in_a_step(f):
        each = per_sample(f)

        @ms.jit
        def step(h, w):
            return each(h, w) * 2.0

        return step

    jacrev, jacfwd = ms.jacrev, ms.jacfwd
    """
    ours, eager = ms_kit.through(front_end, text), ms_kit.load(text)
    around, args = getattr(eager, how), (ms_kit.normal(3, 2), ms_kit.normal(2))
    assert_same(around(ours.f)(*args), around(eager.f)(*args))


def test_a_jacobian_of_a_model_with_repeated_blocks(ms_kit):
    module, x = program(ms_kit, ""), ms_kit.normal(2, 4)
    model = module.Stack([module.Block() for _ in range(3)])
    expected = ms_kit.library.jacrev(model)(x)
    fast = auto_graph(model, optimize="first_call")
    assert_same(ms_kit.library.jacrev(fast)(x), expected)
    assert ms_kit.strategies(fast.construct, x) == ["reuse"]


def test_a_gradient_inside_xla_after_one_inside_a_plain_graph(tf_kit, front_end):
    tf, body = tf_kit.library, BODIES["recurrence"]
    f, eager = tf_kit.through(front_end, body).f, tf_kit.load(body).f

    def gradient(f, xs, w):
        with tf.GradientTape() as tape:
            tape.watch(w)
            result = f(xs, w)
        return tape.gradient(result, w)

    args = tf_kit.normal(5, 3), tf_kit.normal(3)
    for xla in (False, True):
        step = tf.function(lambda xs, w: gradient(f, xs, w), jit_compile=xla)
        assert_same(step(*args), gradient(eager, *args), slack=5)
    tf_kit.assert_compiled(f)
