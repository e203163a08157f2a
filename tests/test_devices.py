"""The cost tables, the planner's choice under each, and `transpile tune`."""

import dataclasses
import itertools
import json
import random
import warnings

import pytest

from tests.oracle import assert_same
from transpile import auto_graph, transpile_source
from transpile.cli import tuning
from transpile.compile import devices
from transpile.passes.costs import GROWING, UNROLLED, Cost, Table, Work

MAP = "def f(xs):\n    return [$tanh(x) * 2.0 for x in xs]\n"
DEAR, CHEAP = Cost(1e6, 0, 1e4, 100, 1e4), Cost(1e3, 0, 1, 0, 1)
WORKS = [Work(n, size) for n in (1, 4, 200, 100_000) for size in (256, 1 << 14)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(devices.VARIABLE, str(tmp_path))
    return tmp_path


def save(folder, framework, cheap):
    """A table for the CPU, by which the cheap strategies are far better than the others."""
    costs = {
        strategy: CHEAP if strategy in cheap else DEAR for strategy in tuning.MEASURED[framework]
    }
    devices.save(folder / "cpu.json", framework, costs, {})


def choice(kit, *args, text=MAP, **options):
    f = auto_graph(kit.load(text).f, **options)
    (site,) = [one for one in f.explain(*args).sites if one.kind == "loop"]
    return f, site


@pytest.mark.parametrize("device", ["cpu", "gpu", "ascend"])
def test_the_choice_under_each_shipped_table(kit, device):
    xs = kit.normal(4, 3)
    f, site = choice(kit, xs, device=device)
    assert (site.strategy, site.reason) == ("broadcast", "its iterations are independent")
    kit.check(f, xs)
    for table in devices.tables(device):
        assert ("unmeasured" in table.name, not table.costs) == (device != "cpu",) * 2


@pytest.mark.parametrize(
    ("options", "strategy"),
    [
        ({}, "hypermap"),
        ({"device": "gpu"}, "kept"),
        ({"device": "ascend"}, "kept"),
        ({"device": "ascend", "strategy": "hypermap"}, "hypermap"),
    ],
    ids=str,
)
def test_hypermap_is_for_the_cpu_or_on_request(ms_kit, options, strategy):
    xs = [ms_kit.normal(size) for size in (1, 2, 3, 4)]
    f, site = choice(ms_kit, xs, **options)
    assert site.strategy == strategy
    assert ("which is unmeasured, advises against hypermap" in site.reason) == (strategy == "kept")
    assert_same(f(xs), f.eager(xs))


def test_a_saved_table_decides_unless_the_user_does(kit, folder):
    rolled, xs = kit.pick("while", "map_fn"), kit.normal(4, 3)
    save(folder, kit.framework, [rolled])
    f, site = choice(kit, xs)
    kit.check(f, xs)
    assert site.strategy == rolled
    assert f"your cpu cost table has {rolled} over 2 times cheaper than broadcast" in site.reason
    assert choice(kit, xs, strategy="broadcast")[1].strategy == "broadcast"
    assert choice(kit, xs, device="gpu")[1].strategy == "broadcast"
    assert "cost table" not in str(transpile_source(kit.source(MAP)).sites)


def test_no_table_makes_a_strategy_safe(kit, folder):
    save(folder, kit.framework, ["broadcast", "vmap", "hypermap"])
    text = "def f(xs):\n    return [x * $rand((3,)) for x in xs]\n"
    _, site = choice(kit, kit.normal(4, 3), text=text, optimize="first_call")
    assert site.strategy == kit.pick("while", "map_fn")


def test_only_on_request_does_the_first_call_grow(ms_kit, folder):
    save(folder, "mindspore", ["hypermap"])
    xs = ms_kit.normal(4, 3)
    assert choice(ms_kit, xs)[1].strategy == "broadcast"
    f, site = choice(ms_kit, xs, optimize="steps")
    assert site.strategy == "hypermap"
    ms_kit.check(f, xs)


def test_the_trip_count_and_optimize_are_weighed():
    costs = {"vmap": Cost(300e3, 0, 100, 0, 0), "while": Cost(100e3, 0, 100, 100, 0)}
    table = Table("mindspore", "", tuple(costs.items()))

    def first(iterations, optimize):
        return table.order(["vmap", "while"], Work(iterations), optimize)[0]

    assert (first(10, "first_call"), first(10_000, "first_call")) == ("while", "vmap")
    assert (first(10, "balanced"), first(10, "steps")) == ("vmap", "vmap")


@pytest.mark.parametrize("framework", tuning.MEASURED)
def test_noise_leaves_the_default_order_on_the_cpu_as_it_is(framework):
    (table,) = [one for one in devices.tables("cpu") if one.framework == framework]
    preferred, noise = tuning.MEASURED[framework], random.Random(0)
    assert tuple(dict(table.costs)) == preferred
    for work, start, _ in itertools.product(WORKS, range(3), range(20)):
        costs = [
            (strategy, Cost(*(x * noise.uniform(0.8, 1.25) for x in dataclasses.astuple(cost))))
            for strategy, cost in table.costs
        ]
        noisy = dataclasses.replace(table, costs=tuple(costs))
        assert noisy.order(preferred[start:], work, "balanced")[0] == preferred[start], work


def test_no_figures_bring_up_a_strategy_that_grows():
    preferred, noise = tuning.MEASURED["mindspore"], random.Random(0)
    for work, _ in itertools.product(WORKS, range(50)):
        costs = [
            (strategy, Cost(*(10 ** noise.uniform(0, 6) for _ in range(5))))
            for strategy in preferred
        ]
        order = Table("mindspore", "", tuple(costs)).order(preferred, work, "balanced")
        assert sorted(order) == sorted(preferred) and set(order[-2:]) == set(GROWING)


def spoiled(old, new):
    return (devices.SHIPPED / "cpu.json").read_text().replace(old, new, 1)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (spoiled("", "")[:200], "isn't JSON"),
        ("[" * 100_000, "isn't JSON"),
        ("[]", "is damaged"),
        (spoiled('"format": 1', '"format": 2'), "has format 2, and this version reads 1"),
        (spoiled('"cpu"', '"gpu"'), "is damaged"),
        (spoiled('"first": ', '"first": -'), "is damaged"),
        (spoiled('"first_per_round": 0.0', '"first_per_round": NaN'), "is damaged"),
        (spoiled('"step"', '"stop"'), "is damaged"),
        (spoiled('"avoid": []', '"avoid": ["while"]'), "is damaged"),
    ],
    ids="truncated deep list newer foreign negative nan key avoid".split(),
)
def test_a_bad_table_is_one_warning(folder, text, told):
    shipped = devices.tables("cpu")
    (folder / "cpu.json").write_text(text)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert devices.tables("cpu") == devices.tables("cpu") == shipped
    (message,) = [str(one.message) for one in caught]
    assert str(folder / "cpu.json") in message and told in message and "help: " in message


def test_a_fit_finds_the_cost_behind_its_samples():
    cost = Cost(40_000, 2_500, 230, 12, 180)

    def samples(size):
        step = cost.step + size.iterations * (cost.step_per_round + size.width / 2**16 * 180)
        first = cost.first + size.iterations * cost.first_per_round + step
        return [tuning.Sample(first * 3, step * 2), tuning.Sample(first, step)]

    found = tuning.fit(UNROLLED, [samples(size) for size in tuning.sizes(UNROLLED)])
    assert dataclasses.astuple(found) == pytest.approx(dataclasses.astuple(cost), rel=0.05)


def test_tune_saves_a_table_that_the_planner_reads(cli, folder, monkeypatch):
    pytest.importorskip("tensorflow")
    monkeypatch.setenv("TRANSPILE_DISABLE", "1")
    save(folder, "mindspore", ["while"])
    done = cli("tune", "--framework", "tensorflow", "--repeats", "1")
    assert done.status == 0 and b"map_fn" in done.out and "0/12" in done.err
    assert [path.name for path in folder.iterdir()] == ["cpu.json"]
    assert json.loads((folder / "cpu.json").read_text())["format"] == devices.FORMAT
    other, own = devices.tables("cpu")
    assert dict(other.costs)["while"] == CHEAP
    assert (
        own.name == "your cpu cost table"
        and tuple(dict(own.costs)) == tuning.MEASURED["tensorflow"]
    )
    assert all(cost.first + cost.first_per_round > 0 for _, cost in own.costs)


def test_tune_says_at_once_when_it_cannot_save(cli, tmp_path):
    (tmp_path / "file").touch()
    done = cli("tune", "-o", tmp_path / "file" / "costs")
    assert done.status == 2 and "can't be saved here" in done.err and "help: " in done.err
    assert cli("tune", "--repeats", "0").status == 2


def test_a_relative_xdg_config_home_is_ignored(monkeypatch):
    monkeypatch.delenv("TRANSPILE_COSTS_DIR", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", "relative")
    assert devices.folder().is_absolute()
