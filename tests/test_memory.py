"""A loop is batched only as far as memory allows."""

from pathlib import Path

import numpy as np
import pytest

from bench import memory
from tests.oracle import FRAMEWORKS, assert_same
from transpile import auto_graph
from transpile.compile import devices
from transpile.passes.costs import Cost

# An iteration of 64 x 64 floats takes 16 KiB for each tensor that it holds.
OUTER = """
    def f(xs, w):
        out, last = [], []
        for i, x in enumerate(xs):
            wide = $tanh(x[:, None] * w) * (i + 1)
            out.append($sum(wide, 0))
            last.append(wide[0, 0])
        return $stack(out), last
"""
MEAN = "def f(xs, w):\n    return $stack([$sum($tanh(x[:, None] * w)) for x in xs])\n"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """A cost table with no figures, so that memory alone decides."""
    monkeypatch.setenv(devices.VARIABLE, str(tmp_path))
    for framework in FRAMEWORKS:
        devices.save(tmp_path / "cpu.json", framework, {}, {})
    return tmp_path / "cpu.json"


def loop_site(function, *args):
    (site,) = [one for one in function.explain(*args).sites if one.kind == "loop"]
    return site


def largest_tensor(tf, function, *args):
    """The bytes of the largest tensor in the graph and its loops."""
    graph = tf.function(function).get_concrete_function(*args).graph
    definition = graph.as_graph_def(add_shapes=True)
    nodes = [*definition.node, *(n for one in definition.library.function for n in one.node_def)]
    shapes = (shape for node in nodes for shape in node.attr["_output_shapes"].list.shape)
    return 4 * max(tf.TensorShape(shape).num_elements() or 0 for shape in shapes)


@pytest.mark.parametrize(("iterations", "strategy"), [(24, "broadcast"), (23, "vmap")])
def test_a_budget_cuts_a_loop_into_chunks(kit, iterations, strategy):
    f = auto_graph(kit.load(OUTER).f, memory="200 KiB", strategy=strategy)
    args = kit.normal(iterations, 64), kit.normal(64)
    kit.check(f, *args, gradients=kit.framework == "tensorflow")
    site = loop_site(f, *args)
    assert site.strategy == strategy
    assert "more than `memory`, so it runs in chunks of 6" in site.reason


def test_no_tensor_outgrows_the_budget(tf_kit):
    function, args = tf_kit.load(MEAN).f, (tf_kit.normal(64, 64), tf_kit.normal(64))
    sizes = [
        largest_tensor(tf_kit.library, auto_graph(function, memory=budget), *args)
        for budget in ("20 KiB", "256 KiB", None)
    ]
    assert sizes[0] <= 20 << 10 < sizes[1] <= 256 << 10 < sizes[2]


def test_chunks_of_a_list_are_reduced(kit):
    text = "def f(xs, w):\n    return sum($sum($tanh(x[:, None] * w)) for x in xs)\n"
    f = auto_graph(kit.load(text).f, memory="200 KiB")
    args = [kit.normal(64) for _ in range(13)], kit.normal(64)
    kit.check(f, *args, gradients=True)
    assert loop_site(f, *args).strategy == "reduce"
    assert "in chunks of" in loop_site(f, *args).reason


def test_an_iteration_that_fills_the_budget_is_rolled(kit):
    f, args = auto_graph(kit.load(MEAN).f, memory="40 KiB"), (kit.normal(8, 64), kit.normal(64))
    kit.check(f, *args)
    site = loop_site(f, *args)
    assert site.strategy == kit.pick("while", "map_fn")
    assert "would take about 256 KiB, more than `memory`" in site.reason


@pytest.mark.parametrize(("turn", "strategy"), [(1, "map_fn"), (1000, "broadcast")])
def test_chunks_are_for_iterations_that_cost_less_than_a_turn(tf_kit, table, turn, strategy):
    devices.save(table, "tensorflow", {"map_fn": Cost(0, 0, 0, turn, 1000)}, {})
    f = auto_graph(tf_kit.load(MEAN).f, memory="200 KiB")
    site = loop_site(f, tf_kit.normal(24, 64), tf_kit.normal(64))
    assert site.strategy == strategy
    assert ("by your cpu cost table chunks gain nothing" in site.reason) == (turn == 1)


def test_by_default_a_batch_may_take_as_much_as_the_inputs_and_results(tf_kit):
    kit, wide = tf_kit, tf_kit.tensor(np.zeros((4096, 4096)))
    same = auto_graph(kit.load("def f(xs):\n    return $stack([$tanh(x * 2.0) for x in xs])\n").f)
    assert loop_site(same, wide).reason == "its iterations are independent"
    site = loop_site(auto_graph(kit.load(MEAN).f), wide[:, :48], wide[0, :48])
    assert "over twice what the loop needs, so it runs in chunks" in site.reason


@pytest.mark.parametrize(
    ("step", "told"),
    [
        ("total = total + x[:, None] * x", "a table of all its terms would take about 128 KiB"),
        ("total = $tanh(total + x[:, None] * x)", "it carries `total`"),
        ("total = x[:, None] * x", "it carries `total`"),
    ],
    ids=["terms", "work that is split out", "last value"],
)
def test_no_table_outgrows_the_budget(tf_kit, step, told):
    text = f"def f(xs, total):\n    for x in xs:\n        {step}\n    return total\n"
    function, args = tf_kit.load(text).f, (tf_kit.normal(8, 64), tf_kit.normal(64, 64))
    f, tf = auto_graph(function, memory="64 KiB"), tf_kit.library
    tf_kit.check(f, *args)
    assert told in loop_site(f, *args).reason
    assert (
        largest_tensor(tf, f, *args) <= 64 << 10 < largest_tensor(tf, auto_graph(function), *args)
    )


@pytest.mark.parametrize(("budget", "strategy"), [("1 MiB", "vmap"), ("100 KiB", "map_fn")])
def test_an_iteration_of_unknown_shape_is_measured_as_it_is_traced(tf_kit, budget, strategy):
    text = "def f(xs, w):\n    return [$sum(tf.nn.conv2d(x[None], w, 1, 'SAME')) for x in xs]\n"
    f = auto_graph(tf_kit.load(text).f, memory=budget)
    args = tf_kit.normal(8, 16, 16, 1), tf_kit.normal(3, 3, 1, 32)
    tf_kit.check(f, *args)
    site = loop_site(f, *args)
    assert site.strategy == strategy
    assert ("would take about 270,3" in site.reason) == (strategy == "map_fn")


def test_terms_of_unknown_shape_are_added_as_they_come(kit):
    text = "def f(xs):\n    return sum($tile(x, (512,)) for x in xs)\n"
    f = auto_graph(kit.load(text, tile=kit.pick("ops.tile", "tf.tile")).f, memory="32 KiB")
    xs = kit.normal(8, 4)
    kit.check(f, xs)
    assert loop_site(f, xs).strategy == kit.pick("while", "scan")
    assert "a table of them may be large" in loop_site(f, xs).reason


@pytest.mark.parametrize("axis", [0, 1])
def test_under_a_budget_a_loop_of_no_fixed_size_is_rolled(tf_kit, axis):
    function = tf_kit.load("def f(xs):\n    return $stack([$sum($tanh(x)) for x in xs])\n").f
    free, bound = (auto_graph(function, dynamic={"xs": [axis]}, memory=m) for m in (None, "1 GiB"))
    xs = tf_kit.normal(5, 3)
    tf_kit.check(bound, xs)
    assert loop_site(free, xs).strategy == "broadcast"
    assert "a size isn't fixed" in loop_site(bound, xs).reason


def test_the_budget_holds_inside_another_graph(ms_kit):
    module = ms_kit.load(MEAN + "\n@$jit\ndef outer(xs, w):\n    return inner(xs, w)\n")
    module.inner = auto_graph(module.f, memory="200 KiB")
    args = ms_kit.normal(12, 64), ms_kit.normal(64)
    assert_same(module.outer(*args), module.f(*args))
    nested = module.inner.__wrapped__.specialise(args, {})
    assert "x_chunk" in Path(nested.__code__.co_filename).read_text()


def test_the_benchmark_gives_ratios(capsys):
    pytest.importorskip("tensorflow")
    chosen = ["--framework", "tensorflow", "--loop", "projection", "--rounds", "4"]
    assert memory.main(chosen) == 0
    *_, ratio, _, _, _, ran, _ = capsys.readouterr().out.splitlines()[-1].split("|")
    assert float(ratio) >= 0 and ran.strip() == "broadcast"
