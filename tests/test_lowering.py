"""MindSpore's Cells are traced to operators, and whatever a trace can't record is parsed."""

import ctypes
import itertools
import threading
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import models, oracle
from transpile import auto_graph

CELL = """
from mindspore import mint

class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = ms.Parameter(np.linspace(-1, 1, 6, dtype=np.float32), name="w")
        self.rows = ms.Tensor([1, 0, 1], ms.int32)
        self.layer = $layer
        # Only a model of some size is probed.
        self.spare = nn.CellList([nn.Dense(1, 1, "ones", "ones") for _ in range(4)])

    def construct(self, x):
        $body

net = nn.SequentialCell([Net()])  # or the passes would inline it

def f(x):
    return net(x)
"""


def load(kit, body, layer="None", more=""):
    return kit.load(CELL + more, body=body.replace("\n", "\n        "), layer=layer)


def notes(f, *args):
    return " ".join(f.explain(*args).notes)


def check_lowered(kit, module, x, gradients=True):
    f = auto_graph(module.f, strict=True)
    oracle.assert_same(f(x), module.f(x), slack=10)
    assert "are lowered" in notes(f, x) and "isn't lowered" not in notes(f, x), notes(f, x)
    if gradients:
        kit.check_gradients(f, module.f, x)
    kit.assert_compiled(f)


EXPRESSIONS = [
    "-x * self.w + 2 / (1 + x ** 2) - -0.5, 1 - x, x @ x.swapaxes(-1, -2), x > 0",
    "x.reshape(2, -1).view(4, -1).reshape((2, 4, 6, 6)), x.flatten(start_dim=1), ops.flatten(x)",
    "x.transpose(0, 2, 1, 3), x.permute(3, 0, 1, 2), x[0, 0].transpose(0, 1), x.transpose(1, 2)",
    "x.mean((2, 3), keep_dims=True), x.sum(axis=-1), ops.mean(x, 1), x.var(1), x.mean()",
    "ops.cat([x, x * 2], -1), ops.stack([x, x], 1), ops.split(x, 2, 1), ops.unstack(x, 1)",
    "ops.tile(x, (2, 1, 1, 1)), ops.broadcast_to(x[:1], (3, -1, -1, -1))",
    "ops.gather(x, self.rows, 1), x[self.rows], x[..., ::-1], self.w[1:]",
    "x.unsqueeze(1).squeeze(1), (x * 2)[None, 1, ..., 1:5:2]",
    "ms.numpy.roll(x, (1, -2), (2, 3)), ops.softmax(x, 1), ops.gelu(x), ops.relu(x), x.tanh()",
    "ops.where(x > 0, x, x * 3), x.masked_fill(x < 0, 2.0), x.astype(ms.float16).float()",
    "mint.add(x, x, alpha=2), mint.mul(x, self.w), x * ops.ones((6,), x.dtype) * float('-1e30')",
    "x.std(1), x.cumsum(2), x[:1].expand_as(x), x.chunk(2, 1), x.amax(1), x.prod(1), x.norm()",
    "x.clip(0, 1), x.repeat_interleave(2, 1), x.narrow(1, 1, 2), x.argmax(1), x.T, x.max()",
    "ops.interpolate(x, (4, 9)), ops.interpolate(x, (5, 5), mode='bilinear'), ops.topk(x, 2)",
    "ops.pad(x, (1, 2, 0, 1)), x[:, self.rows], x[..., [0, 2]], x // 0.3, x % 0.3, x.numel() * x",
    "(x > 0) & (x < 1), (x > 0) | (x < -1), x.unsqueeze(2).squeeze(), x[0].swapaxes(0, -1)",
    "{'sum': [x + 1, x.shape[1]], 'none': None}['sum']",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions_are_lowered_to_what_eager_code_gives(ms_kit, expression):
    module = load(ms_kit, f"return {expression}")
    check_lowered(ms_kit, module, ms_kit.normal(2, 4, 6, 6), gradients=False)


LAYERS = [
    "nn.Conv2d(4, 3, 3, stride=2, pad_mode='same', has_bias=True), nn.BatchNorm2d(3), nn.ReLU()",
    "nn.Conv2d(4, 4, (3, 2), pad_mode='pad', padding=(1, 0, 2, 1), dilation=2, group=2)",
    "nn.Conv2d(4, 2, 3, stride=(1, 2), pad_mode='valid'), nn.Flatten(), nn.Dense(16, 3)",
    "nn.MaxPool2d(3, 2, 'same'), nn.AvgPool2d(2), nn.Pad(((0, 0), (0, 0), (1, 2), (0, 1)))",
    "nn.MaxPool2d(3, 2, 'pad', padding=1), nn.AvgPool2d(3, 1, 'pad', padding=1)",
    "nn.Dense(6, 5, activation='tanh'), nn.LayerNorm((5,)), nn.GELU(), nn.Softmax()",
]


@pytest.mark.parametrize("layers", LAYERS)
def test_layers_are_lowered(ms_kit, layers):
    module = load(ms_kit, "return self.layer(x)", f"nn.SequentialCell([{layers}])")
    check_lowered(ms_kit, module, ms_kit.normal(2, 4, 6, 6), gradients="Softmax" not in layers)


def test_a_loss_is_lowered(ms_kit):
    body = "return self.layer(x, self.rows)"
    module = load(ms_kit, body, "nn.CrossEntropyLoss(label_smoothing=0.1)")
    check_lowered(ms_kit, module, ms_kit.normal(3, 4))


BOUND = st.none() | st.integers(-5, 5)
PART = st.none() | st.integers(-2, 1) | st.builds(slice, BOUND, BOUND, st.sampled_from([None, 2]))


def test_any_plain_index_gives_eagers_items(ms_kit):
    x = ms_kit.normal(2, 3, 4)

    @settings(max_examples=15, deadline=None, derandomize=True, database=None)
    @given(st.lists(PART, min_size=1, max_size=3), st.none() | st.integers(0, 3))
    def check(parts, ellipsis):
        if ellipsis is not None:
            parts.insert(ellipsis, ...)
        expected = (oracle.to_numpy(x) * 2)[tuple(parts)]
        if expected.size:
            f = auto_graph(load(ms_kit, "return (x * 2)[self.layer]", repr(tuple(parts))).f)
            np.testing.assert_array_equal(oracle.to_numpy(f(x)), expected, strict=True)
            assert "isn't lowered" not in notes(f, x) and "are lowered" in notes(f, x)

    check()


PARSED = {
    "no rule covers `NonZero": "return self.layer(x) * ops.nonzero(x).sum()",
    "no rule covers its use of `x[x]`": "return self.layer(x) * x[x > 0].sum()",
    "it switches gradients off": "with ms._no_grad():\n    y = self.layer(x)\nreturn y * x",
    "it uses a tensor's `itemsize`": "return self.layer(x) * x.itemsize",
    "it runs `Muls`": "return self.layer(x) * (SCALE * 2)",
    "it calls a jitted function": "return jitted(self.layer(x))",
    "it takes a gradient": "return ms.grad(square)(self.layer(x))",
}
HELPERS = """
SCALE = ms.Tensor(3.0)

def square(x):
    return (x * x).sum()

@ms.jit(jit_level="O1")
def jitted(x):
    return x * 2
"""


@pytest.mark.parametrize("why", PARSED)
def test_what_a_trace_cannot_record_is_parsed_and_its_layers_are_lowered(ms_kit, why):
    module, x = load(ms_kit, PARSED[why], "nn.Dense(6, 6)", HELPERS), ms_kit.normal(3, 2, 6)
    f = auto_graph(module.f, strict=True)
    oracle.assert_same(f(x), module.f(x))
    assert f"`Net` isn't lowered, since {why}" in notes(f, x) and "are lowered" in notes(f, x)
    if "gradient" not in why or "off" in why:
        ms_kit.check_gradients(f, module.f, x)


@pytest.mark.parametrize("use", ["W * 2", "W.reshape(1, 6)", "W"])
def test_a_weight_behind_a_global_is_read_on_each_call(ms_kit, use):
    more = "W = ms.Parameter(np.ones(6, np.float32), name='W')"
    module, x = load(ms_kit, f"return x * ({use})", more=more), ms_kit.normal(2, 6)
    f = auto_graph(module.f)
    for _ in range(2):
        oracle.assert_same(f(x), module.f(x))
        module.ops.assign(module.W, module.W + 1)


@pytest.mark.parametrize("update", ["self.w += 1", "ops.assign_add(self.w, x[0])"])
def test_a_trace_updates_no_weight(ms_kit, update):
    ours, eager = (load(ms_kit, f"{update}\nreturn x * self.w") for _ in range(2))
    f, x = auto_graph(ours.f), ms_kit.normal(2, 6)
    for _ in range(2):
        oracle.assert_same(f(x), eager.f(x))
    oracle.assert_same(*(models.values(ms_kit, one.net) for one in (ours, eager)))


def test_a_wrong_prediction_costs_only_the_lowering(ms_kit, monkeypatch):
    from transpile.runtime.mindspore.lowering import rules

    monkeypatch.setitem(rules.OPERATORS, "Tanh", lambda _, x: x._replace(shape=(7, 7)))
    module = load(ms_kit, "y = ops.tanh(x)\nreturn y * y.shape[0]")
    f, x = auto_graph(module.f, strict=True), ms_kit.normal(2, 6)
    oracle.assert_same(f(x), module.f(x))
    assert "lowered" not in notes(f, x)


def test_other_threads_run_operators_while_a_cell_is_traced(ms_kit, monkeypatch):
    from transpile.runtime.mindspore.lowering import rules

    ms, usual, seen = ms_kit.library, rules.OPERATORS["Tanh"], []

    def rule(*args):
        other = threading.Thread(target=lambda: seen.append((ms.Tensor([1.0, 2.0]) + 1).shape))
        other.start()
        other.join()
        return usual(*args)

    monkeypatch.setitem(rules.OPERATORS, "Tanh", rule)
    call = ms.ops.Primitive.__call__
    check_lowered(ms_kit, load(ms_kit, "return ops.tanh(x)"), ms_kit.normal(6), gradients=False)
    assert seen == [(2,)] and ms.ops.Primitive.__call__ is call


DROPPING = """
class Block(nn.Cell):
    def __init__(self, rate):
        super().__init__()
        self.a, self.b, self.drop = nn.Dense(4, 4), nn.Dense(4, 4), nn.Dropout(p=rate)

    def construct(self, x):
        return self.drop(x + 0 * self.b(self.a(x)))

blocks = nn.CellList([Block(rate) for rate in (0.2, 0.5, 0.8, 0.5)]).set_train()

def f(x):
    kept = []
    for block in blocks:
        kept.append(block(x))
    return ops.stack(kept)

inside = ms.value_and_grad(f)

def step(x):
    return inside(x)
"""


@pytest.mark.parametrize("taped", [False, True])
@pytest.mark.parametrize("kit", ["mindspore"], indirect=True)
def test_blocks_keep_their_own_drop_rates_and_masks(kit, ms_kit, any_seed, taped):
    module, x = ms_kit.load(DROPPING), ms_kit.tensor(np.ones((1000, 4)))
    f = auto_graph(module.f if taped else module.step, strict=True)
    step = ms_kit.library.value_and_grad(f) if taped else f
    (first, gradient), (second, _) = (map(oracle.to_numpy, step(x)) for _ in range(2))
    np.testing.assert_allclose((first == 0).mean((1, 2)), [0.2, 0.5, 0.8, 0.5], atol=0.05)
    np.testing.assert_allclose(first.max((1, 2)), [1.25, 2, 5, 2], rtol=1e-5)
    np.testing.assert_allclose(gradient, first.sum(0), rtol=1e-5)
    assert len({mask.tobytes() for mask in (*first, *second)}) == 8
    reports = []

    def explain(x):
        reports.append(str(f.explain(x)))
        return x

    (ms_kit.library.grad(explain) if taped else explain)(x)
    assert ("once" if taped else "2 times") + " for 4 layers" in reports[0]


def test_the_index_as_an_argument_becomes_an_input(ms_kit):
    body = "for i, block in enumerate(self.blocks):\n    x = block(x, shift=i)\nreturn x"
    m = models.program(ms_kit, body=body)
    model, x = m.Stack([m.Block(0.5) for _ in range(6)]), ms_kit.normal(2, 4)
    shared = models.check(ms_kit, model, x, gradients=True)
    assert shared == ["`Block` is compiled 2 times for 6 layers"]


def test_statistics_are_updated_by_a_layer_whose_result_is_unused(ms_kit):
    ours, eager = (load(ms_kit, "self.layer(x)\nreturn x * 2", "nn.BatchNorm1d(6)") for _ in "ab")
    f, x = auto_graph(ours.f, strict=True), ms_kit.normal(4, 6)
    for module in (ours, eager):
        module.net.set_train()
    oracle.assert_same(f(x), eager.f(x))
    oracle.assert_same(*(models.values(ms_kit, one.net) for one in (ours, eager)))
    assert "only to update its statistics" in notes(f, x)


@pytest.mark.parametrize("call", ["print('said')", "print('said', x)", "ops.print_('said')"])
def test_a_cell_prints_on_every_call(ms_kit, capfd, call):
    module, x = load(ms_kit, f"{call}\nreturn x * self.w"), ms_kit.normal(6)
    f = auto_graph(module.f)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(3):
            oracle.to_numpy(f(x))
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out.count("said") == 3


@pytest.mark.parametrize("held", ["nn.ReLU()", "Settings()", "(1, 2)", "[1]", "Way.UP"])
def test_is_tells_an_attribute_from_a_global_as_in_eager_code(ms_kit, held):
    start = f"import enum\nclass Settings: pass\nWay = enum.Enum('Way', 'UP')\nHELD = {held}\n"
    body = "return x * self.w * (2.0 if self.layer is HELD else 1.0)"
    module, x = ms_kit.load(start + CELL, body=body, layer="HELD"), ms_kit.normal(6)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        oracle.assert_same(auto_graph(module.f)(x), module.f(x))


@pytest.mark.parametrize("inner", ["x", "x * x.itemsize"], ids=["lowered", "parsed"])
@pytest.mark.parametrize("count", [2, 4])
def test_each_call_of_a_cell_keeps_its_own_keywords(ms_kit, inner, count):
    text = f"""
    class Named(Block):
        def construct(self, x, gain=1.0, *, shift=0.0, mask=None):
            y = self.down(self.up({inner})) * gain + shift
            return y if mask is None else y * mask
    """
    body = """
for i, block in enumerate(self.blocks):
    x = block(x, shift=i) + block(x, mask=x, gain=0.5) - block(x, 2.0, shift=-1.0, mask=None)
return x
"""
    m = models.program(ms_kit, text, body)
    model = m.Stack([m.Named(0.1 * k) for k in range(count)])
    models.check(ms_kit, model, ms_kit.normal(2, 4), gradients=True)


def test_no_operator_is_probed_under_a_tape(ms_kit):
    module, x = load(ms_kit, "return ops.cumsum(x, 0) * self.w"), ms_kit.normal(3, 6)
    f, said = auto_graph(module.f, strict=True), []
    ms_kit.library.grad(lambda x: said.append(notes(f, x)) or x)(x)
    assert "no rule covers its use of `CumSum`" in said[0]
    check_lowered(ms_kit, module, x)


def test_a_probe_that_fails_does_the_build_no_harm(ms_kit):
    module = load(ms_kit, "return ops.cholesky(x @ x.T + ops.eye(6)) * self.w")
    f, x = auto_graph(module.f, strict=True), ms_kit.normal(6, 6)
    oracle.assert_same(f(x), module.f(x), slack=100)
    assert "no rule covers its use of `Cholesky`" in notes(f, x)


def test_no_operator_that_the_analysis_takes_for_impure_is_probed(ms_kit):
    from transpile.passes.analyse import effects
    from transpile.runtime.mindspore.lowering import probes, tracer

    probed = [*filter(probes.is_pure, tracer._subclasses(ms_kit.library.ops.Primitive))]
    found = {one: effects.of_library_call(f"mindspore.ops.{one.__name__}") for one in probed}
    assert len(found) > 500
    assert not [one for one, effect in found.items() if effect and effect.kind in effects.IMPURE]


WHOLE = """
class Branches(nn.Cell):
    def __init__(self):
        super().__init__()
        self.parts = nn.CellList([nn.Dense(2, 2), nn.Dense(2, 2, activation="tanh")])

    def construct(self, x):
        halves = [part(half) for part, half in zip(self.parts, ops.split(x, 2, 1))]
        return ops.concat(halves, 1) $inner

class Model(nn.Cell):
    def __init__(self):
        super().__init__()
        self.blocks = nn.CellList([Branches() for _ in range(4)])
        self.gain = $gain

    def construct(self, x):
        for block in self.blocks:
            x = x + block(x)
        $last
        return x * self.gain

model = Model()

def f(x):
    return model(x)
"""


def whole(kit, inner="", gain="0.5", last="pass"):
    module, x = kit.load(WHOLE, inner=inner, gain=gain, last=last), kit.normal(20, 4)
    f = auto_graph(module.f, strict=True)
    oracle.assert_same(f(x), module.f(x), slack=10)
    report = f.explain(x)
    kit.check_gradients(f, module.f, x)
    (site,) = (one for one in report.sites if one.strategy == "reuse")
    assert site.reason == "`Branches` is compiled once for 4 layers"
    assert site.line == module.Model.construct.__code__.co_firstlineno + 1
    return module, f, report


def test_a_model_whose_loops_walk_layers_is_traced_whole(ms_kit):
    _, _, report = whole(ms_kit)
    assert "for " not in report.source and "isn't lowered" not in str(report)


@pytest.mark.parametrize("where", [{"inner": "* x.itemsize"}, {"last": "x = x * x.itemsize"}])
def test_a_model_whose_trace_fails_still_shares_its_blocks(ms_kit, where):
    assert "isn't lowered" in str(whole(ms_kit, **where)[2])


@pytest.mark.parametrize(
    ("last", "code"),
    [
        ("x = ops.stack([ops.tanh(row) for row in x.reshape(20, 4)])", "L101"),
        ("x = x * 2 if x.sum() > 0 else x", "B101"),
    ],
)
def test_a_model_with_a_site_of_its_own_is_rewritten(ms_kit, last, code):
    assert code in [site.code for site in whole(ms_kit, last=last)[2].sites]


def test_a_tensor_that_a_model_holds_stays_an_input(ms_kit):
    module, f, _ = whole(ms_kit, gain="ms.Tensor(0.5)")
    x, compiles = ms_kit.normal(20, 4), f.cache_info().compiles
    module.model.gain = ms_kit.library.Tensor(3.0)
    oracle.assert_same(f(x), module.f(x), slack=10)
    assert f.cache_info().compiles == compiles


def test_a_number_that_a_traced_model_holds_is_followed(ms_kit):
    module, f, _ = whole(ms_kit)
    x, compiles = ms_kit.normal(20, 4), f.cache_info().compiles
    for module.model.gain in (0.25, 2.0, 3.0, 4.0):
        oracle.assert_same(f(x), module.f(x), slack=10)
    assert f.cache_info().compiles == compiles + 1


@pytest.mark.parametrize("shape", [(), (3,), (1, 2), (2, 1, 3), (1, 2, 1, 3)], ids=str)
def test_a_method_that_becomes_a_reshape_or_a_transpose_does_what_eager_code_does(ms_kit, shape):
    from transpile.runtime.mindspore.lowering import probes, rules, tracer, values

    array = np.arange(np.prod(shape), dtype="f").reshape(shape)
    axes, x, checked = range(-3, 4), ms_kit.tensor(array), 0
    calls = [(), *((one,) for one in axes), *itertools.product(axes, axes)]
    calls += [*itertools.permutations(range(len(shape))), (-1, 1, 1)]
    calls += [(one,) for one in calls] + [([*one],) for one in calls]
    names = [k for k, rule in rules.METHODS.items() if rule in rules.RESHAPES | rules.TRANSPOSES]
    for name, args in itertools.product(names, calls):
        trace, given = tracer.Trace(probes.Probe()), values.Value(values.Kind(shape, x.dtype))
        try:
            found = trace.run(lambda: getattr(tracer.Traced(given), name)(*args))  # noqa: B023
        except values.Untraceable:
            continue
        moved = [op.args[1] for op in trace.ops if op.name == "Transpose"]
        ours = array.transpose(moved[0]) if moved else array.reshape(found.kind.shape)
        try:
            expected = oracle.to_numpy(getattr(x, name)(*args))
        except (TypeError, ValueError, RuntimeError, IndexError):
            continue  # a program that fails eagerly has no result to keep
        np.testing.assert_array_equal(ours, expected, f"{name}{args}", strict=True)
        checked += 1
    assert checked > 5


NORMED = """
class Model(nn.Cell):
    def __init__(self):
        super().__init__()
        self.main, self.aside = (nn.CellList([nn.BatchNorm1d(4) for _ in range(3)]) for _ in "ab")
        self.rate = 0.7

    def construct(self, x):
        y = z = x
        for one, other in zip(self.main, self.aside):
            y, z = one(y), other(z)
        return y, $second

model = Model().set_train()

def f(x):
    $use
"""


@pytest.mark.parametrize(
    ("second", "use"),
    [
        ("z", "return model(x)[0]"),
        ("z", "model(x)\n    return x * 2"),
        ("z + y", "return x * model(x)[1].shape[0]"),
        ("z, self.rate / 3", "return model(x)"),
    ],
)
def test_a_model_updates_its_statistics_whatever_is_done_with_its_result(ms_kit, second, use):
    ours, eager = (ms_kit.load(NORMED, second=second, use=use) for _ in range(2))
    f, x = auto_graph(ours.f, strict=True), ms_kit.normal(8, 4)
    actual, expected = f(x), eager.f(x)
    oracle.assert_same(actual, expected, slack=10)
    assert "rate" not in second or actual[2] == expected[2]
    oracle.assert_same(*(models.values(ms_kit, one.model) for one in (ours, eager)), slack=10)


def test_the_long_loop_of_a_recurrent_layer_is_left_to_the_parser(ms_kit):
    module, x = load(ms_kit, "return self.layer(x)[0]", "nn.GRU(2, 2)"), ms_kit.normal(16, 1, 2)
    f = auto_graph(module.f, strict=True)
    oracle.assert_same(f(x), module.f(x), slack=10)
    assert "has a long loop" in notes(f, x)


def test_a_model_is_traced_whole_under_a_gradient_too(ms_kit):
    more = "def loss(x):\n    return model(x).sum()\ngradient = ms.grad(loss)\n"
    text = WHOLE + more + "def g(x):\n    return gradient(x)\n"
    module, x = ms_kit.load(text, inner="", gain="0.5", last="pass"), ms_kit.normal(2, 4)
    g = auto_graph(module.g, strict=True)
    oracle.assert_same(g(x), module.g(x), slack=10)
    report = g.explain(x)
    assert "once for 4 layers" in str(report)
    assert report.notes == ["calls of Cells that are lowered to operators: 17"]
