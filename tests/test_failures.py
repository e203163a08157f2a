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
    assert site.code == "L203" and site.reason.startswith("it is unrolled"), report
    assert neighbour.code == "L102" and "failed to build" not in str(report)
    kit.check_gradients(f, module.f, *args)


def test_results_that_cannot_be_stacked_stay_a_list(kit):
    site = SITES["with outputs"].replace("y[:, 0]", "y").replace("$stack(found)", "found")
    module, args = pyramid(kit, site)
    f = auto_graph(module.f, strict=True)
    oracle.assert_same(f(*args), module.f(*args), slack=10)
    assert [one.code for one in f.explain(*args).sites][-2:] == ["L203", "L102"]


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
