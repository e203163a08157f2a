"""Ragged lists are grouped by shape at the call boundary, so the graph doesn't grow with them."""

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph

SHAPES = [(2, 3), (3,), (4, 3), (3,), (2, 3), (2, 3), (3,)]

GROUPED = {
    "returned": "return [g / $sqrt($sum(g * g) + 1.0) for g in grads]",
    "returned as it came": "return grads, [g * 2 for g in grads]",
    "zipped": "return tuple(p - 0.1 * g for p, g in zip(params, grads))",
    "indexed": "return [params[i] * grads[i] + 0.25 * i for i in range(len(grads))]",
    "with like tensors": "return [g * s for g, s in zip(grads, scales)]",
    "like results": "return [$sum(g * p) for g, p in zip(grads, params)]",
    "stacked results": "return $stack([$norm(g) for g in grads])",
    "one item": "out = [$tanh(g) for g in grads]\nreturn {'all': out, 'one': out[-2] / len(out)}",
    "branch in an iteration": "return [g * 2 if $sum(g) > 0 else $tanh(g) for g in grads]",
    "test of a shape": """
out = []
for g, p in zip(grads, params):
    if len(p.shape) > 1:
        g = g + p / p.shape[0]
    out.append(g)
return out""",
    "global norm": """
norm = $sqrt(sum($sum(g * g) for g in grads))
if norm > 1.0:
    grads = [g / norm for g in grads]
return [p - g for p, g in zip(params, grads)], grads, norm""",
    "any": "return any($sum(g) > 1.0 for g in grads), sum($norm(p) for p in params)",
    "in a rolled loop": """
for _ in range(3):
    params = [p - 0.1 * $tanh(p * g) for p, g in zip(params, grads)]
return params""",
}

NOT_GROUPED = {
    "carried": """
h = scales[0]
for g in grads:
    h = $tanh(h + $sum(g))
return h, [g * 2 for g in grads]""",
    "grown": "out = [g * 2 for g in grads]\nout.append(scales[0])\nreturn out",
    "backwards": "return [g * $sum(p) for g, p in zip(grads, reversed(params))]",
    "zipped with a shorter list": "return [g * p for g, p in zip(grads, params[:5])]",
}


def load(kit, body, **options):
    text = "def f(grads, params, scales):" + f"\n{body.strip()}".replace("\n", "\n    ")
    return auto_graph(kit.load(text, norm=kit.pick("ops.norm", "tf.norm")).f, **options)


def arguments(kit, shapes=SHAPES):
    grads, params = ([kit.normal(*shape) for shape in shapes] for _ in range(2))
    return grads, params, [kit.normal() for _ in shapes]


def is_grouped(function, *args):
    return any("stacks of like tensors" in site.reason for site in function.explain(*args).sites)


@pytest.mark.parametrize("name", GROUPED)
def test_like_tensors_are_batched(kit, name):
    f, args = load(kit, GROUPED[name]), arguments(kit)
    kit.check(f, *args, gradients=True)
    assert is_grouped(f, *args), f.explain(*args)
    assert "hypermap" not in kit.strategies(f, *args)
    others = arguments(kit)
    oracle.assert_same(f(*others), f.eager(*others))


@pytest.mark.parametrize("name", NOT_GROUPED)
def test_a_list_whose_order_matters_stays_whole(kit, name):
    f, args = load(kit, NOT_GROUPED[name]), arguments(kit)
    oracle.assert_same(f(*args), f.eager(*args))
    kit.assert_compiled(f)
    assert not is_grouped(f, *args)


def test_the_code_does_not_grow_with_the_list(kit):
    f = load(kit, GROUPED["global norm"])
    short, long = (arguments(kit, SHAPES * count) for count in (1, 40))
    kit.check(f, *long)
    lines = [len(f.explain(*args).source.splitlines()) for args in (short, long)]
    assert lines[0] == lines[1]


def test_another_order_of_the_same_shapes_gets_its_own_graph(kit):
    f = load(kit, GROUPED["zipped"])
    for shapes in (SHAPES, SHAPES[::-1]):
        kit.check(f, *arguments(kit, shapes))
    assert f.cache_info().compiles == 2


def test_dtypes_are_kept_apart(kit):
    f = load(kit, "return [g * g + g for g in grads]")
    dtypes = [np.float16, np.int32, np.float64] * 20
    args = [kit.tensor([k, 2], dtype) for k, dtype in enumerate(dtypes)], [], []
    kit.check(f, *args)
    assert is_grouped(f, *args)


def test_no_two_alike_are_not_stacked(kit):
    f, args = load(kit, GROUPED["returned"]), arguments(kit, [(1,), (2,), (3,)])
    oracle.assert_same(f(*args), f.eager(*args))
    kit.assert_compiled(f)
    assert not is_grouped(f, *args)


@pytest.mark.parametrize("optimize", ["balanced", "first_call"])
def test_a_few_large_tensors_are_stacked_only_for_the_first_call(tf_kit, optimize):
    f = load(tf_kit, GROUPED["zipped"], optimize=optimize)
    args = arguments(tf_kit, [(400, 400), (400,)] * 2)
    tf_kit.check(f, *args)
    assert is_grouped(f, *args) == (optimize == "first_call")


def test_weights_are_read_on_every_call_and_get_gradients(kit):
    f = load(kit, "return sum($sum(p * p * g) for p, g in zip(params, grads))")
    grads, values, _ = arguments(kit)
    variable = getattr(kit.library, kit.pick("Parameter", "Variable"))
    params = [variable(value, name=f"p{k}") for k, value in enumerate(values)]
    kit.check(f, grads, params, [])
    assert is_grouped(f, grads, params, [])
    getattr(params[1], kit.pick("set_data", "assign"))(kit.normal(3))
    kit.check(f, grads, params, [])
    found = [kit.weight_gradients(one, params, grads, params, []) for one in (f, f.eager)]
    oracle.assert_same(*found, slack=5)


def test_an_iteration_that_asks_about_a_weight_gets_the_weight(kit):
    flag = kit.pick("requires_grad", "trainable")
    f = load(kit, f"return [p * 2 if p.{flag} else p * 3 for p in params]")
    variable = getattr(kit.library, kit.pick("Parameter", "Variable"))
    values = arguments(kit, SHAPES[:2] * 2)[0]
    params = [variable(x, name=f"p{k}", **{flag: k < 2}) for k, x in enumerate(values)]
    with kit.fallbacks():
        oracle.assert_same(f([], params, []), f.eager([], params, []))
    assert not is_grouped(f, [], params, [])


def test_a_captured_list_is_grouped(kit):
    module = kit.load("""
        @auto_graph
        def f(x):
            return [$tanh(table * x) for table in TABLES]
    """)
    for _ in range(2):
        module.TABLES = arguments(kit)[0]
        kit.check(module.f, kit.normal(3))
    assert is_grouped(module.f, kit.normal(3))


def test_iterations_whose_shapes_depend_on_values_fall_back_to_the_whole_list(kit):
    f, args = load(kit, "return [g[g > 0] for g in grads]"), arguments(kit)
    oracle.assert_same(f(*args), f.eager(*args))
    kit.assert_compiled(f)


def test_an_emitted_file_takes_a_ragged_list(kit):
    text = "def f(grads):\n    return [$tanh(g) / $sum(g * g) for g in grads]"
    grads = arguments(kit)[0]
    oracle.assert_same(kit.emit(text).f(grads), kit.load(text).f(grads))


def test_an_assert_in_an_iteration_still_raises(kit):
    body = "out = []\nfor g in grads:\n    assert $sum(g) < 50\n    out.append(g * 2)\nreturn out"
    f, args = load(kit, body), arguments(kit)
    kit.check(f, *args)
    assert is_grouped(f, *args)
    args[0][3] += 100
    with pytest.raises(AssertionError):
        f(*args)


def test_lists_that_never_meet_are_grouped_apart(kit):
    f = load(kit, "return [g * 2 for g in grads], [$tanh(p) for p in params]")
    args = arguments(kit)[0], arguments(kit, [(1,), (2,), (2,), (1,)])[0], []
    kit.check(f, *args)
    assert str(f.explain(*args)).count("stacks of like tensors") == 2


def test_hypermap_can_be_forced(ms_kit):
    f, args = load(ms_kit, GROUPED["zipped"], strategy="hypermap"), arguments(ms_kit)
    ms_kit.check(f, *args)
    assert ms_kit.strategies(f, *args) == ["hypermap"]
