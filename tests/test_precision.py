"""`precision=` and `keep_float32=`.

Most tests feed an operator 1 + 2**-13, which float32 holds and half precision rounds to 1. So the
result tells in which dtype it really ran.
"""

import importlib
import re

import numpy as np
import pytest

from tests import oracle
from tests.conftest import ROOT
from transpile import TranspileError, auto_graph

FINE = 1 + 2**-13
LOWER = ["fp16", "mixed_fp16", "mixed_bf16"]

PRODUCT = """
def f(x, w):
    return $matmul(x, w)
"""


def casting(kit):
    return importlib.import_module(f"transpile.runtime.{kit.framework}.precision")


def needs(kit, mode):
    if mode == "mixed_bf16" and not casting(kit).supports("bfloat16"):
        pytest.skip("this device has no bfloat16")


def fine(kit, *shape):
    return kit.tensor(np.full(shape, FINE))


def eye(kit):
    return kit.tensor(np.eye(4))


def assert_all(result, value):
    """Every tensor in the result is float32, and holds exactly this value."""
    arrays = [oracle.to_numpy(one) for one in oracle.leaves(result)]
    assert arrays and all(one.dtype == np.float32 for one in arrays), arrays
    assert all((one == np.float32(value)).all() for one in arrays), arrays


@pytest.mark.parametrize("mode", LOWER)
def test_a_product_runs_in_half_precision_and_nothing_else_changes(kit, mode):
    needs(kit, mode)
    module, args = kit.load(PRODUCT), (fine(kit, 4, 4), eye(kit))
    f = auto_graph(module.f, precision=mode)
    assert_all(f(*args), 1)
    kit.assert_compiled(f)  # though it is too small to repay a graph
    assert repr(mode) in f.explain(*args).notes[0]
    assert_all(f.eager(*args), FINE)
    assert_all(auto_graph(module.f, strict=True)(*args), FINE)


def test_bfloat16_has_its_own_range_and_precision_or_is_refused(kit):
    f = auto_graph(kit.load(PRODUCT).f, precision="mixed_bf16")
    x = kit.tensor(np.full((4, 4), 2**20 * (1 + 2**-10)))
    if casting(kit).supports("bfloat16"):
        assert_all(f(x, eye(kit)), 2**20)
    else:
        with pytest.raises(TranspileError, match=r"py:\d+: .*bfloat16.*\n  help: .*'mixed_fp16'"):
            f(x, eye(kit))


def test_only_fp16_lowers_other_arithmetic(kit):
    module = kit.load("def f(x, y):\n    return x * y")
    args = fine(kit, 4), kit.tensor(np.ones(4))
    assert_all(auto_graph(module.f, precision="fp16")(*args), 1)
    assert_all(auto_graph(module.f, precision="mixed_fp16")(*args), FINE)


def test_fp32_computes_half_tensors_in_float32(kit):
    module = kit.load("def f(x):\n    return $sqrt(x * x)")
    x = kit.tensor([300, 300], np.float16)
    f = auto_graph(module.f, precision="fp32", verify=True)
    assert np.isinf(oracle.to_numpy(f.eager(x))).all()
    assert_all(f(x), 300)


BY_STRATEGY = {
    "broadcast": "return $stack([$matmul(x, w) for x in xs])",
    "vmap": "return $stack([$matmul(x, w) for x in xs])",
    "each": "return $stack([$matmul(x, w) for x in xs])",
    "scan": """
        h, out = xs[0], []
        for x in xs:
            h = $matmul(h, w)
            out.append(h)
        return h, $stack(out)
    """,
    "while": """
        h, n = xs[0], $sum(w)
        while n > 1.5:
            h, n = $matmul(h, w), n - 1.0
        return h
    """,
    "select": """
        h = xs[0]
        if $sum(w) > 0.0:
            h = $matmul(h, w)
        return h
    """,
}
BY_STRATEGY["cond"] = BY_STRATEGY["select"]


def with_strategy(kit, case, **options):
    lines = kit.spell(BY_STRATEGY[case]).strip().splitlines()
    module = kit.load("def f(xs, w):\n" + "".join(f"    {line}\n" for line in lines))
    strategy = kit.pick("hypermap", "map_fn") if case == "each" else case
    return auto_graph(module.f, strategy=strategy, **options), strategy


@pytest.mark.parametrize("mode", LOWER)
@pytest.mark.parametrize("case", BY_STRATEGY)
def test_every_strategy_runs_in_the_mode(kit, case, mode):
    needs(kit, mode)
    f, strategy = with_strategy(kit, case, precision=mode)
    args = fine(kit, 6, 2, 4), eye(kit)
    assert_all(f(*args), 1)
    strategy = kit.pick("while", "scan") if case == "scan" else strategy
    report = f.explain(*args)
    assert strategy in [site.strategy for site in report.sites]
    assert strategy != "scan" or "compiled with XLA" in report.notes
    kit.assert_compiled(f)


@pytest.mark.parametrize("case", BY_STRATEGY)
def test_gradients_on_every_strategy_are_float32_and_near_eager(kit, case):
    f, _ = with_strategy(kit, case, precision="mixed_fp16")
    args = kit.normal(6, 2, 4), kit.tensor(np.eye(4) + 0.05 * kit.random.random((4, 4)))
    actual, expected = (oracle.gradients(kit.framework, one, args) for one in (f, f.eager))
    oracle.assert_same(actual, expected, slack=300)
    with pytest.raises(AssertionError, match="values differ"):
        oracle.assert_same(actual, expected, slack=0.1)
    kit.assert_compiled(f)


@pytest.mark.parametrize("case", ["broadcast", "vmap", "scan"])
def test_a_kept_operator_stays_in_float32_whatever_it_is_rewritten_to(kit, case):
    f, _ = with_strategy(kit, case, precision="fp16", keep_float32=["MatMul"])
    assert_all(f(fine(kit, 6, 2, 4), eye(kit)), FINE)
    kit.assert_compiled(f)


def test_a_kept_sum_does_not_overflow(kit):
    module = kit.load("def f(x):\n    return $sum(x * 1.0)")
    x = kit.tensor(np.full(100, 1000 * FINE))
    assert_all(auto_graph(module.f, precision="fp16")(x), np.inf)
    assert_all(auto_graph(module.f, precision="fp16", keep_float32=["Sum"])(x), 100_000)


@pytest.mark.parametrize("constants", ["stack", "parameter"])
def test_stacked_and_hoisted_constants_are_cast_like_any_tensor(kit, constants):
    module = kit.load(
        """
        SCALES = [$tensor(np.full(4, $FINE, np.float32)) for _ in range(6)]

        def f(x):
            return $stack([x * scale * $tensor([$FINE] * 4) for scale in SCALES])
        """,
        FINE=FINE,
    )
    f, x = auto_graph(module.f, precision="fp16", constants=constants), kit.tensor(np.ones(4))
    assert_all(f(x), 1)
    assert {"hoist", constants} <= {site.strategy for site in f.explain(x).sites}
    assert_all(module.SCALES, FINE)


@pytest.mark.parametrize("mode", ["mixed_fp16", "fp16"])
def test_a_python_float_in_the_graph_is_never_rounded(kit, mode):
    module = kit.load("""
        def f(x):
            t = 2048.0
            for row in x:
                if $sum(row) > 0.0:
                    t = t + 0.5
            return x * (t - 2048.0)
    """)
    with kit.fallbacks() as messages:
        assert_all(auto_graph(module.f, precision=mode)(kit.tensor(np.ones((6, 4)))), 3)
    assert not messages


def test_updates_in_a_loop_and_in_a_branch_happen(kit):
    module = kit.load("""
        total = $Variable($tensor(np.zeros((4, 4), np.float32)))

        def f(xs, w):
            h = xs[0]
            for x in xs:
                h = $matmul(h, w)
                $assign(total, total + h)
            if $sum(w) > 0.0:
                $assign(total, total + $matmul(xs[0], w))
            if $sum(w) > 1.0:
                h = $matmul(h, w)
                $assign(total, total + h)
            return h
    """)
    f = auto_graph(module.f, precision="mixed_fp16")
    assert_all(f(fine(kit, 6, 4, 4), eye(kit)), 1)
    assert_all(module.total, 8)
    kit.assert_fired(f, fine(kit, 6, 4, 4), eye(kit))


MODEL = """
class Block($Layer):
    def __init__(self):
        super().__init__()
        self.dense = $Dense(4, 4)

    def $forward(self, x):
        return self.dense(x)

class Model($Layer):
    def __init__(self):
        super().__init__()
        self.blocks = $List([Block() for _ in range(6)])

    def $forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x
"""


def identity_model(kit):
    model = kit.load(MODEL).Model()
    model(fine(kit, 2, 4))
    weights = model.trainable_params() if kit.framework == "mindspore" else model.weights
    for weight in weights:
        value = kit.tensor(np.eye(4) if len(weight.shape) == 2 else np.zeros(4))
        weight.set_data(value) if kit.framework == "mindspore" else weight.assign(value)
    return model, weights


def test_reused_blocks_run_in_the_mode_and_the_model_stays_as_it_is(kit):
    model, weights = identity_model(kit)
    x = fine(kit, 2, 4)
    expected = kit.weight_gradients(model, weights, x)
    auto_graph(model, precision="mixed_fp16", strategy="reuse")
    forward = getattr(model, kit.pick("construct", "call"))
    assert_all(model(x), 1)
    assert "reuse" in kit.strategies(forward, x)
    gradients = kit.weight_gradients(model, weights, x)
    oracle.assert_same(gradients, expected, slack=10)
    assert_all(gradients, 4)
    kit.assert_compiled(forward)
    assert_all([forward.eager(x), model.blocks[0](x)], FINE)
    assert all(oracle.to_numpy(weight).dtype == np.float32 for weight in weights)


def test_the_mode_holds_inside_an_outer_tf_function_and_ends_with_the_call(tf_kit):
    module = tf_kit.load("""
        @auto_graph(precision="mixed_fp16")
        def inner(xs, w):
            h = xs[0]
            for x in xs:
                h = $matmul(h, w)
            return h

        @$jit
        def outer(xs, w):
            return $matmul(xs[0], w), inner(xs, w), $matmul(xs[1], w)
    """)
    before, inside, after = module.outer(fine(tf_kit, 6, 2, 4), eye(tf_kit))
    assert_all(inside, 1)
    assert_all([before, after], FINE)


def test_inside_an_outer_jit_a_model_keeps_its_mode_or_says_that_it_does_not(kit):
    model, _ = identity_model(kit)
    auto_graph(model, precision="mixed_fp16")
    module = kit.load("@$jit\ndef outer(x):\n    return model(x)")
    module.model = model
    with kit.fallbacks() as messages:
        assert_all(module.outer(fine(kit, 2, 4)), kit.pick(FINE, 1))
    assert ["outer MindSpore graph" in one for one in messages] == kit.pick([True], [])


def test_a_caller_with_another_precision_stays_eager(kit):
    model, _ = identity_model(kit)
    auto_graph(model, precision="mixed_fp16")
    module = kit.load("def f(xs):\n    return $stack([model(x) for x in xs])")
    module.model, xs = model, fine(kit, 3, 2, 4)
    with kit.fallbacks() as messages:
        assert_all(auto_graph(module.f)(xs), 1)
    assert len(messages) == 1 and "a `precision` of its own" in messages[0]
    same = auto_graph(module.f, precision="mixed_fp16")
    assert_all(same(xs), 1)
    kit.assert_compiled(same)


@pytest.mark.parametrize("decorator", ["auto_graph(strict=True)", "$jit"])
@pytest.mark.parametrize("used_before", [False, True])
def test_a_compiled_callee_is_cast_or_named_and_never_changed(kit, decorator, used_before):
    module = kit.load(f"""
        @{decorator}
        def helper(x, w):
            return $matmul(x, w)

        def f(x, w):
            return helper(*[x, w][: len(x.shape)])

        @$jit
        def other(x, w):
            return helper(x, w)
    """)
    args = fine(kit, 4, 4), eye(kit)
    if used_before:
        assert_all([module.helper(*args), module.other(*args)], FINE)
    with kit.fallbacks() as messages:
        result = auto_graph(module.f, precision="mixed_fp16")(*args)
    named = decorator == "$jit" and kit.framework == "tensorflow"
    assert_all(result, FINE if named else 1)
    assert ["`helper`" in message for message in messages] == [True] * named
    assert_all([module.helper(*args), module.other(*args)], FINE)


def test_a_fallback_says_that_the_precision_is_lost(kit):
    module = kit.load("def f(x, w):\n    return print(end='') or $matmul(x, w)")
    f = auto_graph(module.f, precision="fp16")
    with kit.fallbacks() as messages:
        assert_all([f(fine(kit, 4, 4), eye(kit)) for _ in range(2)], FINE)
    assert len(messages) == 1 and "F301" in messages[0]
    assert "`precision` doesn't apply" in messages[0]


def test_a_single_eager_call_says_so_too(tf_kit):
    model = auto_graph(tf_kit.load(MODEL).Block(), precision="mixed_fp16")
    with tf_kit.fallbacks() as messages:
        model.call(fine(tf_kit, 2, 4))
        model.call(fine(tf_kit, 2, 4))
    assert len(messages) == 1 and "`precision` doesn't apply" in messages[0]
    assert model.call.cache_info().compiles == 1


TRAIN = {
    "mindspore": """
        w = ms.Parameter(ms.Tensor(np.eye(4, dtype=np.float32) * $FINE), name="w")
        optimizer = nn.SGD([w], 0.5)
        gradient = ms.grad(lambda x: ops.matmul(x, w).sum(), None, (w,))

        def f(x):
            optimizer(gradient(x))
            return x
    """,
    "tensorflow": """
        w = tf.Variable(np.eye(4, dtype=np.float32) * $FINE)
        optimizer = keras.optimizers.SGD(0.5)
        optimizer.build([w])

        def f(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.matmul(x, w))
            optimizer.apply(tape.gradient(loss, [w]), [w])
            return x
    """,
}


def test_a_training_step_updates_float32_weights_and_fp16_refuses_it(kit):
    module, x = kit.load(TRAIN[kit.framework], FINE=FINE), fine(kit, 1, 4)
    with pytest.raises(TranspileError, match="'fp16'.*\n  help: use 'mixed_fp16'"):
        auto_graph(module.f, precision="fp16")(x)
    f = auto_graph(module.f, precision="mixed_fp16", verify=True)
    f(x)
    assert (oracle.to_numpy(module.w) == np.eye(4) * FINE - 0.5).all()
    kit.assert_compiled(f)


def test_verify_notes_the_error_and_raises_beyond_the_tolerance(kit):
    module = kit.load(PRODUCT)
    f, args = auto_graph(module.f, precision="fp16", verify=True), (fine(kit, 4, 4), eye(kit))
    f(*args)
    assert "the error against eager float32 is 0.00012" in f.explain(*args).notes[-1]
    with pytest.raises(TranspileError, match="up to inf.*'fp16' allows.*\n  help: .*keep_float32"):
        f(kit.tensor(np.full((2, 4), 1e5)), kit.tensor(np.ones((4, 4))))


@pytest.mark.parametrize("name", ["softmax", "Sofmax", "soft_max"])
def test_an_unknown_operator_gets_a_suggestion(kit, name):
    f = auto_graph(kit.load(PRODUCT).f, precision="fp16", keep_float32=[name])
    with pytest.raises(TranspileError, match=r"py:\d+: .*\n  help: did you mean 'Softmax'"):
        f(eye(kit), eye(kit))


@pytest.mark.parametrize("options", [{}, {"precision": "origin"}, {"precision": "fp32"}])
def test_keep_float32_needs_a_mode_that_lowers(options):
    with pytest.raises(TranspileError, match="`keep_float32` means nothing.*\n  help: "):
        auto_graph(keep_float32=["Softmax"], **options)


def test_the_tables_name_real_operators(kit):
    module = casting(kit)
    families = [*module.PRODUCTS, *module.ARITHMETIC]
    named = {name for first, *others in families for name in others or [first]}
    assert named - set(module.operators()) == set()


def test_the_names_in_the_manual_work_on_each_framework(kit):
    page = (ROOT / "docs/precision.md").read_text()
    names = re.findall(r"`(\w+)`", page.split("which work on both:")[1].split("\n\n")[1])
    f = auto_graph(kit.load(PRODUCT).f, precision="fp16", keep_float32=names)
    assert_all(f(fine(kit, 4, 4), eye(kit)), FINE)


def test_tensors_in_two_dtypes_can_be_stacked(kit):
    module = kit.load("def f(x, w):\n    return $stack([$matmul(x, w), w * 0.0 + 1.0])")
    assert_all(auto_graph(module.f, precision="mixed_fp16")(fine(kit, 4, 4), eye(kit)), 1)


def test_one_graph_leaves_no_trace_in_the_next(kit):
    module = kit.load("def f(x, w):\n    return x @ w\ndef bad(x, w):\n    return (x @ w)[0, 0, 0]")
    args = fine(kit, 4, 4), eye(kit)
    for mode, value in [("origin", FINE), ("mixed_fp16", 1), ("origin", FINE), ("fp16", 1)]:
        assert_all(auto_graph(module.f, precision=mode, strict=True)(*args), value)
        assert not auto_graph(module.bad, precision=mode).explain(*args).compiled


def test_a_saved_model_holds_the_casts(tf_kit, tmp_path):
    tf, f = tf_kit.library, auto_graph(tf_kit.load(PRODUCT).f, precision="mixed_fp16")
    root, args = tf.Module(), (fine(tf_kit, 4, 4), eye(tf_kit))
    root.f = tf.function(lambda x, w: f(x, w), input_signature=[tf.TensorSpec((4, 4))] * 2)
    tf.saved_model.save(root, str(tmp_path / "saved"))
    assert_all(tf.saved_model.load(str(tmp_path / "saved")).f(*args), 1)


def test_replicas_that_wait_for_each_other_keep_the_mode(tf_kit, python, tmp_path):
    script = tf_kit.source("""
        from transpile import auto_graph

        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

        @auto_graph(precision="mixed_fp16", strict=True)
        def step(x):
            total = tf.distribute.get_replica_context().all_reduce("SUM", tf.matmul(x, x))
            return total, tf.matmul(x, x)

        total, after = tf.function(lambda x: strategy.run(step, (x,)))(tf.constant([[1 + 2**-13]]))
        print(*(float(one[0, 0]) for one in strategy.experimental_local_results(total)))
        print(*(float(one[0, 0]) for one in strategy.experimental_local_results(after)))
    """)
    (tmp_path / "script.py").write_text(script)
    done = python("script.py")
    assert done.stdout.split() == ["2.0", "2.0", "1.0", "1.0"], done.stderr


@pytest.mark.parametrize("mode", ["mixed_fp16", "fp16"])
def test_one_graph_serves_changing_sizes_and_numbers_in_the_mode(kit, mode):
    module = kit.load("""
        def f(xs, w, beta):
            h = xs[0]
            for x in xs:
                h = $matmul(h, w)
            return h * ((1 - beta) * 2**30)
    """)
    f = auto_graph(module.f, precision=mode)
    for size in range(3, 9):
        assert_all(f(fine(kit, size, 2, 4), eye(kit), 1 - size * 2**-30), size)
    assert f.cache_info().hits >= 3
    kit.assert_compiled(f)
