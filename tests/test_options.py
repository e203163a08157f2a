"""The decorator's attributes and options, the comments that steer it, and the fallback order."""

import inspect

import numpy as np
import pytest

from tests.oracle import assert_same, to_numpy
from transpile import TranspileError, auto_graph, transpile_source
from transpile.passes.loops import batching, reductions

MAP = '''
    def f(xs, w):
        """Squash each row."""
        out = []
        for x in xs:  $comment
            out.append($tanh(x * w) + $sum(x))
        return $stack(out)
'''

BRANCH = """
    def f(x, w):
        if $sum(x) > 0:  $comment
            y = x * w
        else:
            y = x - w
        return y
"""

CARRIED = """
    def f(xs, h):
        for x in xs:
            h = $tanh(h * 0.5 + x)
        return h
"""

SUM = """
    def f(xs, w):
        total = w
        for x in xs:
            total = total + $tanh(x)
        return total
"""

STATEFUL = """
    state = $Variable($tensor(np.zeros(3, np.float32)), name="state")

    def f(xs):
        $assign(state, state + 1.0)
        return $stack([$tanh(x) + state for x in xs])
"""

MODEL = """
    class Net($Layer):
        def __init__(self):
            super().__init__()
            self.w = $Variable($tensor(np.ones(3, np.float32)), name="w")
            self.table = [$tensor(np.full(3, k, np.float32)) for k in range(4)]

        $decorator
        def $forward(self, x):
            return $stack([$tanh(x * self.w) + row for row in self.table])
"""


def decorated(kit, text, comment="", **options):
    return auto_graph(kit.load(text, comment=comment).f, **options)


def test_explain_names_each_site_and_shows_the_code(kit):
    module = kit.load(MAP, comment="")
    report = auto_graph(module.f).explain(kit.normal(4, 3), kit.normal(3))
    (site,) = report.sites
    assert report.compiled
    assert (site.line, site.code) == (kit.line(module, "for x"), "L101")
    assert site.strategy == "broadcast" and site.reason
    assert "for x in" not in report.source and "tanh" in report.source


def test_explain_does_not_run_and_its_graph_is_reused(kit):
    module, xs = kit.through("decorator", STATEFUL), kit.normal(4, 3)
    assert module.f.explain(xs).compiled
    assert_same(module.state, kit.tensor([0, 0, 0]))
    module.f(xs)
    assert_same(module.state, kit.tensor([1, 1, 1]))
    assert module.f.cache_info().compiles == 1


def test_explain_does_not_run_a_function_that_stays_eager(kit, capsys):
    f = decorated(kit, "def f(xs):\n    return [print(x, end='') for x in xs]\n")
    report = f.explain(kit.normal(4, 3))
    assert not report.compiled and "print" in str(report)
    assert [site.strategy for site in report.sites] == ["kept"]
    assert capsys.readouterr().out == ""


def test_cache_info_counts_signatures(kit):
    f = decorated(kit, MAP)
    for rows in (4, 4, 5, 4):
        f(kit.normal(rows, 3), kit.normal(3))
    f(w=kit.normal(3), xs=kit.normal(4, 3))
    info = f.cache_info()
    assert (info.hits, info.compiles, info.eager_calls) == (3, 2, 0)


def test_wrapper_looks_like_the_original(kit):
    original = kit.load(MAP, comment="").f
    f = auto_graph(strict=True)(original)
    assert f.eager is original
    assert (f.__name__, f.__doc__) == ("f", "Squash each row.")
    assert inspect.signature(f) == inspect.signature(original)


def test_eager_is_bound_for_a_method(kit):
    module, x = kit.load(MODEL, decorator="@auto_graph"), kit.normal(3)
    first, second = module.Net(), module.Net()
    second.table = second.table[:3]
    forwards = [getattr(net, kit.spell("$forward")) for net in (first, second)]
    assert [forward.eager(x).shape[0] for forward in forwards] == [4, 3]
    assert tuple(forwards[0].cache_info()) == (0, 0, 0)
    for forward in forwards:
        kit.check(forward, x)


def test_too_small_a_function_runs_eagerly_and_quietly_unless_strict(kit):
    text, x = "def f(x):\n    return $tanh(x) + 1.0\n", kit.normal(3)
    quiet, strict = decorated(kit, text), decorated(kit, text, strict=True)
    assert_same(quiet(x), strict(x))
    assert tuple(quiet.cache_info()) == (0, 0, 1) and not quiet.explain(x).compiled
    assert tuple(strict.cache_info()) == (0, 1, 0)


def test_strict_raises_on_every_call(kit):
    f = decorated(kit, "def f(xs):\n    return $tanh(xs) * print($tanh(xs).numpy())\n", strict=True)
    for _ in range(2):
        with pytest.raises(TranspileError, match=r"(?s)\.py:\d+: .*print.*help: "):
            f(kit.normal(4, 3))


def test_verify_passes_a_right_rewrite(kit):
    kit.check(decorated(kit, MAP, verify=True), kit.normal(4, 3), kit.normal(3))


def test_verify_catches_a_broken_pass_on_every_call(kit, monkeypatch):
    monkeypatch.setattr(reductions, "_OPERATORS", dict.fromkeys(reductions._OPERATORS, "prod"))
    f = decorated(kit, SUM.replace("$tanh(x)", "x"), verify=True)
    for _ in range(2):
        with pytest.raises(TranspileError, match="verify.*differs"):
            f(kit.tensor([[2], [3], [4]], "int32"), kit.tensor([5], "int32"))


def test_verify_applies_an_update_once(kit):
    module, xs = kit.load(STATEFUL), kit.normal(4, 3)
    f = auto_graph(module.f, verify=True)
    assert_same(f(xs), kit.load(STATEFUL).f(xs))
    assert_same(module.state, kit.tensor([1, 1, 1]))
    kit.assert_fired(f, xs)


def test_verify_applies_a_write_into_an_argument_once(ms_kit):
    text = """
        def f(xs):
            for i in range(xs.shape[0]):
                xs[i] = xs[i] + 1.0
            return xs * 2.0
    """
    f, xs = decorated(ms_kit, text, verify=True), ms_kit.tensor(np.zeros((4, 3)))
    assert_same(f(xs), ms_kit.tensor(np.full((4, 3), 2)))
    assert_same(xs, ms_kit.tensor(np.ones((4, 3))))
    ms_kit.assert_fired(f, xs)


def test_verify_says_when_it_cannot_check(kit):
    f = decorated(kit, "def f(xs):\n    return [x * $rand((3,)) for x in xs]\n", verify=True)
    with pytest.warns(UserWarning, match="can't check"):
        assert len(f(kit.normal(4, 3))) == 4
    kit.assert_compiled(f)


@pytest.mark.parametrize(
    ("text", "strategies"),
    [
        (MAP, ("broadcast", "broadcast")),
        (MAP, ("vmap", "vmap")),
        (MAP, ("hypermap", "map_fn")),
        (MAP, ("while", "map_fn")),
        (CARRIED, ("while", "scan")),
        (SUM, ("reduce", "reduce")),
    ],
    ids=["broadcast", "vmap", "mapped", "rolled", "carried", "reduce"],
)
def test_forced_loop_strategy(kit, text, strategies):
    strategy, args = kit.pick(*strategies), (kit.normal(4, 3), kit.normal(3))
    f = decorated(kit, text, strategy=strategy)
    kit.check(f, *args, gradients=True)
    assert kit.strategies(f, *args) == [strategy]


@pytest.mark.parametrize("strategy", ["select", "cond"])
def test_forced_branch_strategy(kit, strategy):
    f, w = decorated(kit, BRANCH, strategy=strategy), kit.normal(3)
    for x in (kit.tensor([1, 2, 3]), kit.tensor([-1, -2, -3])):
        kit.check(f, x, w, kind="branch", gradients=True)
        assert kit.strategies(f, x, w, kind="branch") == [strategy]


def test_unsafe_strategy_is_not_forced(kit):
    f, args = decorated(kit, CARRIED, strategy="vmap"), (kit.normal(4, 3), kit.normal(3))
    kit.check(f, *args)
    assert kit.strategies(f, *args) == [kit.pick("while", "scan")]


@pytest.mark.parametrize("constants", ["stack", "parameter"])
def test_constants_add_no_weight_or_checkpoint_key(kit, constants):
    def keys(net):
        if kit.framework == "mindspore":
            return list(net.parameters_dict()), [one.name for one in net.trainable_params()]
        saved = kit.library.train.Checkpoint(net=net).write(str(kit.folder / "checkpoint"))
        return kit.library.train.list_variables(saved), len(net.trainable_weights)

    module, x = kit.load(MODEL, decorator=""), kit.normal(3)
    plain, ours = module.Net(), auto_graph(module.Net(), constants=constants)
    assert type(ours) is module.Net
    assert_same(ours(x), plain(x))
    assert keys(ours) == keys(plain)
    forward = getattr(ours, kit.spell("$forward"))
    assert kit.strategies(forward, x, kind="constant") == [constants]
    for net in (ours, plain):
        net.table[1] = x
    assert_same(ours(x), plain(x))


def test_list_argument_held_as_a_parameter_takes_new_values(kit):
    f = decorated(kit, MAP, constants="parameter")
    for _ in range(2):
        xs, w = [kit.normal(3) for _ in range(4)], kit.normal(3)
        kit.check(f, xs, w)
    assert kit.strategies(f, xs, w, kind="constant") == ["parameter"]
    assert f.cache_info().compiles == 1
    kit.check_gradients(f, f.eager, xs, w)


@pytest.mark.parametrize(("word", "strategy"), [("keep", "kept"), ("vmap", "vmap")])
def test_comment_steers_one_loop(kit, word, strategy):
    text = """
        def f(xs):
            out = []
            for x in xs:  $comment
                out.append($tanh(x))
            return $stack(out) + $stack([x * 2.0 for x in xs])
    """
    f, xs = decorated(kit, text, f"# transpile: {word}"), kit.normal(4, 3)
    assert_same(f(xs), f.eager(xs))
    assert kit.strategies(f, xs) == [strategy, "broadcast"]


def test_comment_beats_the_option(kit):
    f = decorated(kit, BRANCH, "# transpile: cond", strategy="select")
    args = kit.normal(3), kit.normal(3)
    kit.check(f, *args, kind="branch")
    assert kit.strategies(f, *args, kind="branch") == ["cond"]


def test_keep_comment_leaves_a_file_alone(kit):
    source = kit.source(MAP, comment="# transpile: keep")
    result = transpile_source(source)
    assert result.code == source
    assert [(site.code, site.strategy) for site in result.sites] == [("K001", "kept")]


def test_unknown_comment_is_an_error(kit):
    with pytest.raises(TranspileError, match="did you mean 'vmap'"):
        decorated(kit, MAP, "# transpile: vmpa")(kit.normal(4, 3), kit.normal(3))
    with pytest.raises(TranspileError, match=r":8: .*vmpa"):
        transpile_source(kit.source(MAP, comment="# transpile: vmpa"))


def test_disable_makes_everything_eager(kit, front_end, monkeypatch):
    f, args = kit.through(front_end, MAP, comment="").f, (kit.normal(4, 3), kit.normal(3))
    monkeypatch.setenv("TRANSPILE_DISABLE", "1")
    eager = f(*args)
    assert_same(eager, kit.load(MAP, comment="").f(*args))
    assert tuple(f.cache_info()) == (0, 0, 1)
    monkeypatch.setenv("TRANSPILE_DISABLE", "0")
    assert_same(f(*args), eager)
    assert tuple(f.cache_info()) == (0, 1, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strcit": True}, "did you mean 'strict'"),
        ({"strategy": "vmpa"}, "did you mean 'vmap'"),
        ({"framework": "torch"}, "mindspore.*tensorflow"),
        ({"constants": "inline"}, "stack.*parameter"),
        ({"verify": "yes"}, "verify"),
        ({"device": "abacus"}, "cpu"),
    ],
)
def test_unknown_option_or_value_is_an_error(options, message):
    with pytest.raises(TranspileError, match=message):
        auto_graph(**options)


def test_strategy_that_fails_to_build_drops_to_the_next(kit, monkeypatch):
    right = batching.Batcher._with_axis
    monkeypatch.setattr(
        batching.Batcher, "_with_axis", lambda self, node, call, x, _: right(self, node, call, x, 9)
    )
    f, args = decorated(kit, MAP), (kit.normal(4, 3), kit.normal(3))
    kit.check(f, *args)
    (site,) = f.explain(*args).sites
    assert site.strategy != "broadcast"
    assert "broadcast failed to build" in site.reason and "Error" in site.reason
    assert f.cache_info().compiles == 1


def test_vectorized_map_does_not_fall_back_in_silence(tf_kit):
    text = "def f(xs):\n    return tf.stack([tf.math.cumulative_logsumexp(x) for x in xs])\n"
    f, xs = decorated(tf_kit, text, strategy="vmap"), tf_kit.normal(4, 3)
    tf_kit.check(f, xs)
    (site,) = f.explain(xs).sites
    assert site.strategy == "map_fn" and "vmap failed to build" in site.reason


def test_function_that_no_strategy_builds_raises_the_eager_error(kit):
    f, args = decorated(kit, MAP), (kit.normal(4, 3), kit.normal(2))
    with pytest.raises(Exception, match="(?i)shape") as eager:
        to_numpy(f.eager(*args))
    with kit.fallbacks() as messages, pytest.raises(eager.type):
        to_numpy(f(*args))
    assert len(messages) == 1 and "failed to build" in messages[0]


def test_run_time_error_names_the_users_line_and_is_not_retried(kit):
    text = """
        calls = $Variable($tensor(np.zeros((), np.float32)), name="calls")

        def f(xs, picks):
            $assign(calls, calls + 1.0)
            ys = $stack([$tanh(x) * calls for x in xs])
            return $gather
    """
    module = kit.through(
        "decorator", text, gather=kit.pick("ops.gather(ys, picks, 0)", "tf.gather(ys, picks)")
    )
    xs, good, bad = kit.normal(4, 3), kit.tensor([0, 3], "int32"), kit.tensor([0, 9], "int32")
    assert tuple(module.f(xs, good).shape) == (2, 3)
    with pytest.raises(Exception, match="(?i)ind(ex|ices)") as raised:
        to_numpy(module.f(xs, bad))
    assert to_numpy(module.calls) <= 2 and module.f.cache_info().eager_calls == 0
    place = f'File "{module.__file__}", line {kit.line(module, "gather")}'
    assert place in "".join(getattr(raised.value, "__notes__", ()))
    assert tuple(module.f(xs, good).shape) == (2, 3)


@pytest.mark.parametrize(
    ("iterations", "optimize", "doubled"),
    [
        (64, "balanced", True),
        (65, "balanced", False),
        (8, "balanced", False),
        (64, "first_call", False),
    ],
)
def test_a_long_light_loop_runs_two_iterations_to_a_turn(ms_kit, iterations, optimize, doubled):
    m = ms_kit.load(
        """
        def f(xs, h, c):
            states = []
            for x in xs:
                h, c = ops.tanh(x + c), h * 0.5
                states.append(h)
            return ops.stack(states), c
        """
    )
    ours = auto_graph(m.f, optimize=optimize)
    args = ms_kit.normal(iterations, 3), ms_kit.normal(3), ms_kit.normal(3)
    assert_same(ours(*args), m.f(*args))
    ms_kit.assert_fired(ours, *args)
    assert ("unroll=2" in ours.explain(*args).source) is doubled
