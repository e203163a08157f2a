"""A graph that is called often gets a second one with its short loops unrolled."""

import pytest

import transpile
from tests.oracle import assert_same
from transpile import auto_graph
from transpile.runtime.call import unrolling

COUNTING = """
    total = $Variable($tensor(np.zeros(3, np.float32)))

    def f(xs: $Tensor, h: $Tensor):
        out = []
        for x in xs:
            h = $tanh(h * x) + $noise
            out.append(h)
        $assign(total, total + h)
        return $stack(out)
"""


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(unrolling, "AFTER_CALLS", 3)


def called(kit, module, rows=10):
    inputs = [(kit.normal(rows, 3), kit.normal(3)) for _ in range(18)]
    return inputs, [module.f(*args) for args in inputs]


def test_results_and_state_go_on_as_before(kit, front_end):
    module, eager = kit.through(front_end, COUNTING, noise="0.5"), kit.load(COUNTING, noise="0.5")
    inputs, results = called(kit, module)
    assert_same(results, [eager.f(*args) for args in inputs])
    assert_same(module.total.numpy(), eager.total.numpy())
    assert module.f.cache_info() == (17, 2, 0)
    if front_end == "decorator":
        assert "a graph with its loops unrolled" in str(module.f.explain(*inputs[0]))


@pytest.mark.parametrize("why", ["long", "first_call", "draws", "deterministic"])
def test_a_graph_that_stays(kit, why):
    noise = kit.pick("ops.rand(3)", "tf.random.uniform([3])") if why == "draws" else "0.5"
    module = kit.load(COUNTING, noise=noise)
    module.f = auto_graph(module.f, optimize=why if why == "first_call" else "balanced")
    transpile.configure(deterministic=why == "deterministic")
    try:
        inputs, _ = called(kit, module, unrolling.LONGEST + 1 if why == "long" else 10)
        kit.assert_fired(module.f, *inputs[0])
    finally:
        transpile.configure(deterministic=False)
    assert module.f.cache_info() == (17, 1, 0)
