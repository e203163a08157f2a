"""A loop that turns out not to be rollable costs its own site, and no second build."""

import pytest

from tests import models, oracle
from transpile import auto_graph

PYRAMID = """
class Level($Layer):
    def __init__(self, inputs):
        super().__init__()
        self.inner = $Sequential([$Dense(inputs, inputs + 1)])

    def $forward(self, x):
        return $stack([self.inner(x)])[0]

levels = [Level(3 + k) for k in range(9)]

def f(x, rows):
    maps = []
    for level in levels:
        x = level(x)
        maps.append(x)
    $site
    for row in rows:
        x = $tanh(x + row)
    return x, found
"""
SITES = {
    "like tensors": "found = 0.0\n    for one in maps:\n        found = found * 0.5 + $sum(one)",
    "change in shape": "found = x\n    for _ in range(9):\n        found = $tanh(found[:, 1:])",
    "like results": "found = $stack([$sum($cumsum(one, 0)) for one in maps])",
    "with outputs": (
        "found = []\n    y = x\n    for _ in range(9):\n"
        "        y = y[:, 1:] * 2\n        found.append(y[:, 0])\n    found = $stack(found)"
    ),
}


def pyramid(kit, site):
    sequential = kit.pick("nn.SequentialCell", "keras.Sequential")
    module = models.program(kit, PYRAMID.replace("$Sequential", sequential).replace("$site", site))
    args = kit.normal(2, 3), kit.normal(20, 12)
    module.f(*args)
    return module, args


@pytest.mark.parametrize("case", SITES)
def test_a_loop_that_cannot_be_rolled_is_unrolled_where_it_stands(kit, case):
    module, args = pyramid(kit, SITES[case])
    f = auto_graph(module.f, strict=True, strategy="map_fn")
    oracle.assert_same(f(*args), module.f(*args), slack=10)
    report = f.explain(*args)
    site, neighbour = [one for one in report.sites if one.kind == "loop"][-2:]
    if case == "like results" and kit.framework == "mindspore":
        assert site.strategy == "hypermap", report
    else:
        assert site.code == "L203" and site.reason.startswith("it is unrolled"), report
    assert neighbour.code == "L102" and "failed to build" not in str(report)
    kit.check_gradients(f, module.f, *args)


def test_results_that_cannot_be_stacked_stay_a_list(kit):
    site = SITES["with outputs"].replace("y[:, 0]", "y").replace("$stack(found)", "found")
    module, args = pyramid(kit, site)
    f = auto_graph(module.f, strict=True)
    oracle.assert_same(f(*args), module.f(*args), slack=10)
    report = f.explain(*args)
    assert [one.code for one in report.sites][-2:] == ["L203", "L102"]
    assert "failed to build" not in str(report)


GRADIENTS = """
weights = [$Variable($tensor(np.ones(1 + k % 3, "f") * k), name=f"w{k}") for k in range(70)]

def loss(x):
    return sum($sum($tanh(w * x)) for w in weights)

$slopes

def f(x):
    parts = [part * 2 for part in slopes(x)]
    $site
"""


@pytest.mark.parametrize(
    "site",
    [
        "return [$cumsum(one, 0) for one in parts]",
        "return sum($sum(one * one) for one in parts)",
        "for one in parts:\n        x = x * 0.5 + $sum(one)\n    return x",
    ],
)
def test_a_long_list_that_turns_out_ragged_costs_no_second_build(kit, site):
    slopes = kit.pick(
        "slopes = ms.grad(loss, None, weights)",
        "@tf.function\ndef slopes(x):\n    return tf.gradients(loss(x), weights)",
    )
    module = kit.load(GRADIENTS.replace("$site", site), slopes=slopes)
    f, x = auto_graph(module.f, strict=True), kit.tensor(0.01)
    oracle.assert_same(f(x), module.f(x), slack=10)
    assert f.explain(x).compiled and "failed to build" not in str(f.explain(x))


def test_an_operator_without_a_batching_rule_is_rolled_in_the_same_build(tf_kit):
    text = """
        def f(xs):
            return tf.stack([tf.math.cumulative_logsumexp(x) for x in xs @ tf.transpose(xs)])
    """
    f, xs = auto_graph(tf_kit.load(text).f, strict=True), tf_kit.normal(9, 4)
    tf_kit.check(f, xs, gradients=True)
    report = f.explain(xs)
    assert report.sites[0].strategy == "map_fn" and "vmap failed" in report.sites[0].reason
    assert "rt.map(" in report.source


def test_a_loaded_graph_reports_its_unrolled_loop(kit, tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSPILE_CACHE_DIR", str(tmp_path / "cache"))
    module, args = pyramid(kit, SITES["change in shape"])
    reports = []
    for _ in range(2):
        f = auto_graph(module.f, strict=True)
        oracle.assert_same(f(*args), module.f(*args), slack=10)
        reports.append(f.explain(*args))
    assert "loaded from" in str(reports[1]) and "it is unrolled" in str(reports[1])
    assert reports[0].sites == reports[1].sites
