"""The options, switches and attributes of the jit that `auto_graph` replaces."""

import functools

import numpy as np
import pytest

from tests import oracle
from transpile import TranspileError, auto_graph

ROWS = "def f(xs):\n    return $stack([$tanh(x) * 2.0 for x in xs])\n"


def graph_of(f, *args):
    planner = f.cache_info.__self__
    run = planner.find(list(args))[0].compiled.run
    return run if hasattr(run, "concrete") else getattr(run, "run", run)


@pytest.mark.parametrize("replaced", [False, True])
def test_jit_compile(tf_kit, replaced):
    module, xs = tf_kit.load(ROWS), tf_kit.normal(5, 3)
    jitted = tf_kit.library.function(module.f, jit_compile=True)
    f = auto_graph(jitted) if replaced else auto_graph(module.f, jit_compile=True)
    tf_kit.check(f, xs, gradients=True)
    assert graph_of(f, xs).concrete.function_def.attr["_XlaMustCompile"].b


def test_jit_compile_false_rules_xla_out(tf_kit):
    text = "def f(xs, h):\n    for x in xs:\n        h = tf.tanh(h + x)\n    return h\n"
    module, args = tf_kit.load(text), (tf_kit.normal(9, 3), tf_kit.normal(3))
    assert "compiled with XLA" in auto_graph(module.f).explain(*args).notes
    assert not graph_of(auto_graph(module.f, jit_compile=False), *args).xla


def test_a_callee_keeps_its_own_xla(tf_kit):
    text = """
        @tf.function(jit_compile=True)
        def inner(x):
            return tf.tanh(x) * 2.0

        def f(x):
            return inner(x) + 1.0
    """
    f = auto_graph(tf_kit.load(text).f, strict=True)
    oracle.assert_same(f(x := tf_kit.normal(3)), f.eager(x))
    assert "inner(x)" in f.explain(x).source


@pytest.mark.parametrize("replaced", [False, True])
def test_jit_level_and_backend(ms_kit, replaced):
    module, xs = ms_kit.load(ROWS), ms_kit.normal(5, 3)
    options = {"jit_level": "O1", "backend": "ms_backend"}
    jitted = ms_kit.library.jit(module.f, **options)
    f = auto_graph(jitted) if replaced else auto_graph(module.f, **options)
    ms_kit.check(f, xs)
    assert options.items() <= graph_of(f, xs).jitted.jit_config_dict.items()


@pytest.mark.parametrize("replaced", [False, True])
def test_input_signature_converts_and_checks(tf_kit, replaced):
    tf, module = tf_kit.library, tf_kit.load(ROWS)
    specs = [tf.TensorSpec([None, 3])]
    jitted = tf.function(module.f, input_signature=specs)
    f = auto_graph(jitted) if replaced else auto_graph(module.f, input_signature=specs)
    for xs in (np.ones((5, 3)), [[1, 2, 3]] * 4, tf_kit.normal(7, 3)):
        oracle.assert_same(f(xs), module.f(tf.cast(xs, "float32")))
    assert f.cache_info().compiles == 1
    with pytest.raises(TypeError, match="`xs` of `f` doesn't fit"):
        f(tf_kit.normal(5, 4))


def test_reduce_retracing(tf_kit):
    f = auto_graph(tf_kit.library.function(tf_kit.load(ROWS).f, reduce_retracing=True))
    for rows in range(2, 7):
        tf_kit.check(f, tf_kit.normal(rows, 3))
    assert f.cache_info().compiles == 2


@pytest.mark.parametrize(
    "option", [{"jit_level": "O9"}, {"input_signature": 3}, {"jit_compile": 1}]
)
def test_a_wrong_value_is_an_error(option):
    with pytest.raises(TranspileError, match=f"`{next(iter(option))}` can't be"):
        auto_graph(**option)


def test_the_frameworks_switch_turns_graphs_off(kit, front_end, monkeypatch, request):
    f, xs = kit.through(front_end, ROWS).f, kit.normal(5, 3)
    expected = f(xs)
    if kit.framework == "mindspore":
        monkeypatch.setenv("MS_JIT", "0")
    else:
        kit.library.config.run_functions_eagerly(True)
        request.addfinalizer(lambda: kit.library.config.run_functions_eagerly(False))
    oracle.assert_same(f(xs), expected)
    assert tuple(f.cache_info()) == (0, 1, 1)


SCORER = """
    class Scorer(tf.Module):
        def __init__(self):
            self.w = tf.Variable(tf.eye(3) * 0.5)

        $decorators
        def score(self, x):
            for _ in range(5):
                x = tf.tanh(x @ self.w)
            return x
"""
SPECS = "input_signature=[tf.TensorSpec([None, 3])]"


@pytest.mark.parametrize(
    "decorators",
    [f"@auto_graph\n    @tf.function({SPECS})", f"@auto_graph({SPECS})", "@auto_graph"],
)
def test_a_method_is_saved_with_its_module(tf_kit, decorators):
    tf, scorer = tf_kit.library, tf_kit.load(SCORER, decorators=decorators).Scorer()
    x, folder = tf_kit.normal(2, 3), str(tf_kit.folder / "saved")
    tf_kit.check(scorer.score, x)
    concrete = scorer.score.get_concrete_function(tf.TensorSpec([None, 3]))
    tf.saved_model.save(scorer, folder, signatures=concrete)
    loaded = tf.saved_model.load(folder)
    (served,) = loaded.signatures["serving_default"](x=x).values()
    oracle.assert_same([loaded.score(x), concrete(x), served], [scorer.score.eager(x)] * 3)


def test_a_plain_function_has_a_concrete_function(tf_kit):
    f, xs = auto_graph(tf_kit.load(ROWS).f), tf_kit.normal(5, 3)
    oracle.assert_same(f.get_concrete_function(xs)(xs), f.eager(xs))


def test_whatever_tf_function_takes(tf_kit):
    tf, x = tf_kit.library, tf_kit.normal(2, 3)
    module = tf_kit.load(SCORER + "\n        __call__ = score\n", decorators="")
    scorer, jitted = module.Scorer(), tf_kit.load(SCORER, decorators="@tf.function").Scorer()
    partial = functools.partial(module.Scorer.score, scorer)
    for target in (tf.function(scorer.score), jitted.score, scorer, partial):
        f = auto_graph(target, strict=True)
        oracle.assert_same(f(x), scorer.score(x))
        tf_kit.assert_compiled(f)


def test_a_gradient_function_of_mindspores(ms_kit):
    gradient = ms_kit.library.grad(ms_kit.load(ROWS).f)
    f, xs = auto_graph(gradient, strict=True), ms_kit.normal(5, 3)
    oracle.assert_same(f(xs), gradient(xs))
    ms_kit.assert_compiled(f)


def test_ragged_and_sparse_arguments_compile_once(tf_kit):
    tf = tf_kit.library
    module = tf_kit.load("""
        def f(ragged, sparse):
            return tf.tanh(ragged) * 2.0, ragged.row_lengths(), tf.sparse.reduce_sum(sparse, 0)
    """)
    f = auto_graph(module.f, strict=True)
    for k in range(1, 4):
        ragged = tf.RaggedTensor.from_row_lengths(tf_kit.normal(k + 2, 3), [k, 2])
        args = ragged, tf.sparse.from_dense(tf.eye(4) * (np.arange(4) < k))
        (ours, *rest), (eager, *expected) = f(*args), module.f(*args)
        oracle.assert_same([ours.to_tensor(), *rest], [eager.to_tensor(), *expected])
    assert tuple(f.cache_info()) == (2, 1, 0)


@pytest.mark.parametrize("listed", [False, True])
def test_one_tensor_passed_twice_has_a_graph_of_its_own(tf_kit, listed):
    module = tf_kit.load("""
        def f(a, others):
            with tf.GradientTape() as tape:
                tape.watch(a)
                loss = tf.reduce_sum(tf.stack([tf.tanh(a * b) for b in others]))
            return tape.gradient(loss, a)
    """)
    f = auto_graph(module.f, strict=True)
    for _ in range(2):
        a, b, c = (tf_kit.normal(3, 3) for _ in range(3))
        for others in ([a, c], [b, c]) if listed else (a, b):
            oracle.assert_same(f(a, others), module.f(a, others))
    assert tuple(f.cache_info()) == (2, 2, 0)


@pytest.mark.parametrize("size", [3, 5000])
def test_set_data_before_each_call_does_not_keep_compiling(ms_kit, size):
    text = f"""
        w = ms.Parameter(ops.ones({size}), name="w")
        total = ms.Parameter(ops.zeros({size}), name="total")

        def f(xs):
            return ops.stack([ops.tanh(x * w) for x in xs])

        def add(x):
            ops.assign_add(total, ops.tanh(x * w) * 2 + 1)
            return total * 1
    """
    module, eager = ms_kit.load(text), ms_kit.load(text)
    f, add, taped = auto_graph(module.f), auto_graph(module.add), auto_graph(module.f)
    for _ in range(6):
        xs, new = ms_kit.normal(3, size), oracle.to_numpy(ms_kit.normal(size))
        given = ms_kit.tensor(new)
        for one, value in ((module, given), (eager, ms_kit.tensor(new))):
            one.w.set_data(value)
            one.total.set_data(one.total * 0.5)
        oracle.assert_same((f(xs), add(xs[0])), (eager.f(xs), eager.add(xs[0])))
        oracle.assert_same(module.total, eager.total)
        expected = ms_kit.weight_gradients(eager.f, [eager.w], xs)
        oracle.assert_same(ms_kit.weight_gradients(taped, [module.w], xs), expected)
        assert (oracle.to_numpy(given) == new).all()
    assert max(one.cache_info().compiles for one in (f, add, taped)) <= 2 + (size > 3)


def test_forward_mode_after_a_tape(tf_kit):
    tf, xs = tf_kit.library, tf_kit.normal(4, 3)
    text = "def f(xs):\n    h = xs[0]\n    for x in xs:\n        h = tf.tanh(h * x)\n    return h\n"
    f, found = auto_graph(tf_kit.load(text).f), []
    tf_kit.check(f, xs, gradients=True)
    for function in (f, f.eager):
        with tf.autodiff.ForwardAccumulator(xs, xs) as accumulator:
            result = function(xs)
        found.append(accumulator.jvp(result))
    oracle.assert_same(*found)
    tf_kit.assert_compiled(f)
