"""A gradient is that of the random numbers that the result was made with.

Each program is linear in `xs`, which is all ones, so the gradient of its sum equals its result.
"""

import re

import numpy as np
import pytest

from tests import oracle
from tests.oracle import to_numpy
from transpile import auto_graph

DROP = """
drop = $Dropout
hidden = $hidden

def helper(x):
    return drop(x)
"""

ROLLED = {
    "carried": """
        def f(xs, h):
            out = []
            for x in xs:
                h = drop(h * 0.0 + x)
                out.append(h)
            return $stack(out)
    """,
    "independent": """
        def f(xs, h):
            return $stack([$dropout(x, 0.5) for x in xs])
    """,
    "twice": """
        def f(xs, h):
            return $stack([drop($dropout(xs[i], 0.25)) for i in range(len(xs))])
    """,
    "uniform": """
        def f(xs, h):
            return $stack([x * $rand((64,)) for x in xs])
    """,
    "nested": """
        def f(xs, h):
            return $stack([$stack([drop(x) for x in rows]) for rows in $reshape(xs, (2, 3, 64))])
    """,
    "in_a_helper": """
        def f(xs, h):
            return $stack([helper(x) for x in xs])
    """,
    "in_an_arm": """
        def f(xs, h):
            out = []
            for x in xs:
                if $sum(x) > 0:
                    x = drop(x)
                out.append(x)
            return $stack(out)
    """,
}

OTHERS = {
    "in_a_container": """
        def f(xs, h):
            return $stack([hidden(x) for x in xs])
    """,
    "branch": """
        def f(xs, h):
            if $sum(h) > 0:
                y = drop(xs)
            else:
                y = xs * 3.0
            return y
    """,
    "branch_around_a_container": """
        def f(xs, h):
            if $sum(h) > 0:
                xs = hidden(xs)
            return xs
    """,
    "while": """
        def f(xs, h):
            while $sum(h) > 20.0:
                xs, h = drop(xs), h * 0.5
            return xs
    """,
}

BLOCKS = """
class Block($Layer):
    def __init__(self):
        super().__init__()
        self.scale = $weight
        self.drop = $Dropout

    def $forward(self, x):
        return $body

class Model($Layer):
    def __init__(self):
        super().__init__()
        self.blocks = $List([Block() for _ in range(3)])

    def $forward(self, xs, h):
        for block in self.blocks:
            xs = block(xs)
        return xs

model = Model()

def f(xs, h):
    return model(xs, h)
"""


def words(kit):
    return {
        "Dropout": kit.pick("nn.Dropout(p=0.5).set_train()", "lambda x: tf.nn.dropout(x, 0.5)"),
        "hidden": kit.pick("nn.SequentialCell([drop])", "drop"),
        "dropout": kit.pick("ops.dropout", "tf.nn.dropout"),
        "reshape": kit.pick("ops.reshape", "tf.reshape"),
        "weight": kit.pick("ms.Parameter(ops.ones(64))", "self.add_weight((64,), 'ones')"),
    }


def program(kit, body, front_end="decorator"):
    if front_end == "source":  # a file can't tell what the object `drop` is
        return kit.emit(re.sub(r"drop\((.*)\)", r"$dropout(\1, 0.5)", body), **words(kit))
    return kit.through(front_end, kit.spell(DROP, **words(kit)) + kit.spell(body, **words(kit)))


def inputs(kit):
    return kit.tensor(np.ones((6, 64))), kit.tensor(np.ones(64))


def taped(kit, f):
    """The result of a call under a tape, and what the function reports there."""
    (xs, h), reports = inputs(kit), []

    def call(xs):
        reports.append(f.explain(xs, h) if hasattr(f, "explain") else None)
        return f(xs, h)

    if kit.framework == "mindspore":
        result, gradient = kit.library.value_and_grad(call)(xs)
    else:
        with kit.library.GradientTape() as tape:
            tape.watch(xs)
            result = call(xs)
        gradient = kit.library.convert_to_tensor(tape.gradient(result, xs))
    rows = to_numpy(result).reshape(6, 64)
    np.testing.assert_allclose(to_numpy(gradient), rows, rtol=1e-5)
    return rows, reports[0]


@pytest.mark.parametrize("name", ROLLED)
def test_a_loop_that_draws_is_rewritten(kit, any_seed, name):
    f = program(kit, ROLLED[name]).f
    (first, report), (second, _) = taped(kit, f), taped(kit, f)
    assert report.compiled
    assert "kept" not in [site.strategy for site in report.sites if site.kind == "loop"]
    rounds = np.concatenate([first, second])
    assert len(np.unique(rounds, axis=0)) == 12
    assert rounds.mean() == pytest.approx(0.5 if name == "uniform" else 1.0, rel=0.25)


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_draw_agrees_with_its_gradient(kit, name):
    with kit.fallbacks():
        rows, report = taped(kit, program(kit, OTHERS[name]).f)
    assert 0.2 < (rows == 0).mean() < 0.9
    if kit.framework == "mindspore" and name != "branch":
        assert "for the gradient" in str(report)


@pytest.mark.parametrize("name", ["carried", "in_an_arm", "branch"])
def test_a_draw_in_an_emitted_file(kit, name):
    with kit.fallbacks() as warned:
        rows, _ = taped(kit, program(kit, (ROLLED | OTHERS)[name], "source").f)
    assert bool(warned) == (kit.framework == "mindspore" and name != "carried")
    assert 0.3 < (rows == 0).mean() < 0.7


@pytest.mark.parametrize("front_end", ["decorator", "source"])
def test_a_draw_inside_plain_jit(ms_kit, front_end):
    inner = program(ms_kit, ROLLED["carried"], front_end).f

    @ms_kit.library.jit
    def outer(xs, h):
        return inner(xs, h)

    rows, _ = taped(ms_kit, outer)
    assert 0.3 < (rows == 0).mean() < 0.7


@pytest.mark.parametrize("body", ["self.drop(x * self.scale)", "$dropout(x * self.scale, 0.5)"])
def test_a_block_that_draws(kit, body):
    module = kit.load(BLOCKS, body=kit.spell(body, **words(kit)), **words(kit))
    kit.pick(lambda: module.model.set_train(), lambda: module.f(*inputs(kit)))()
    rows, report = taped(kit, auto_graph(module.f, optimize="first_call"))
    assert report.compiled and 0.7 < (rows == 0).mean() < 0.98
    if kit.framework == "mindspore":
        assert "is compiled once" in str(report)


def test_a_block_that_draws_and_has_no_trace_is_not_shared_under_a_tape(ms_kit):
    body = "self.drop(x * self.scale) + 0 * ops.cumsum(x, 0)"
    module = ms_kit.load(BLOCKS, body=body, **words(ms_kit))
    module.model.set_train()
    rows, report = taped(ms_kit, auto_graph(module.f, optimize="first_call"))
    assert 0.7 < (rows == 0).mean() < 0.98 and "take the gradient inside" in str(report)


def test_a_gradient_inside_the_function_keeps_blocks_shared(ms_kit):
    step = "\ngradient = ms.value_and_grad(f)\n\ndef step(xs, h):\n    return gradient(xs, h)\n"
    module = ms_kit.load(BLOCKS + step, body="self.drop(x * self.scale)", **words(ms_kit))
    module.model.set_train()
    f = auto_graph(module.step, optimize="first_call")
    oracle.assert_same(*f(*inputs(ms_kit)))
    assert "reuse" in ms_kit.strategies(f, *inputs(ms_kit))


@pytest.mark.parametrize("draw", ["rand_like(x)", "randn_like(x)", "randn(64)", "randn(x.shape)"])
def test_noise_that_is_drawn_ahead_keeps_its_dtype(ms_kit, draw):
    module = ms_kit.load(f"def f(xs, h):\n    return ops.stack([x * ops.{draw} for x in xs])\n")
    f, xs = auto_graph(module.f), ms_kit.tensor(np.ones((6, 64)), np.float16)
    result, gradient = ms_kit.library.value_and_grad(f)(xs, xs)
    assert result.dtype == module.f(xs, xs).dtype
    np.testing.assert_allclose(to_numpy(gradient), to_numpy(result), rtol=1e-2, atol=1e-4)
    assert len(np.unique(to_numpy(result), axis=0)) == 6
    ms_kit.assert_compiled(f)
