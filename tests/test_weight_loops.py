"""The body of a loop over weights is compiled once, and the weights end up as in eager code."""

import pytest

from tests import oracle
from transpile import auto_graph
from transpile.runtime.call import rebuilding

PROGRAM = """
def made(stem, scale):
    values = (np.linspace(k, 9, 2 + k % 2, dtype="f") * scale for k in range(26))
    return [$Weight($tensor(one), name=f"{stem}{k}") for k, one in enumerate(values)]

weights, means = made("w", 0.1), made("m", -0.2)
flags, rate = [k % 4 < 2 for k in range(26)], $Weight($tensor(np.float32(0.3)), name="rate")
$more

def blend(a, b, x):
    return $tanh(a * x + b * (1 - x)) * 0.9 + $tanh(b * b) * x

def f(x):
    $body
"""
ZIP = "for w, m in zip(weights, means):\n    $assign(m, blend(w, m, x))\n"
SHARED = {
    "zip": ZIP + "return x * 2",
    "a constant result": ZIP + "return True",
    "a read afterwards": ZIP + "return means[11] * x",
    "a read before": "old = means[11] * x\n" + ZIP + "return old",
    "twice": ZIP + "for w, m in zip(weights, means):\n    $assign(w, blend(w, m, x))\nreturn x",
    "an index": (
        "for i in range(len(weights)):\n    m = means[i]\n"
        "    $assign(m, blend(weights[i], m, x))\nreturn x"
    ),
    "enumerate": (
        "for i, m in enumerate(means):\n    $assign(m, blend(weights[i], m, x))\nreturn x"
    ),
    "enumerate and zip": (
        "for i, (w, m) in enumerate(zip(weights, means)):\n"
        "    $assign(m, blend(w, m, x) * (2.0 if flags[i] else 1.0))\nreturn x"
    ),
    "a shorter list": ZIP.replace("weights", "weights[:20]") + "return x",
    "flags": (
        "for w, m, flag in zip(weights, means, flags):\n    if not flag:\n        continue\n"
        "    $assign(m, blend(w, m, x))\nreturn x"
    ),
    "a size": ZIP.replace("x))", "x) / w.shape[0])") + "return x",
    "a rate in a weight": ZIP.replace("x))", "x * rate))") + "return x",
    "an old value": (
        "for w, m in zip(weights, means):\n    old = $tanh($tanh(x)) * w\n"
        "    $assign(w, blend(w, m, x))\n    $assign(m, old)\nreturn x"
    ),
    "under a branch": "if x > 0.4:\n    " + ZIP.replace("\n    ", "\n        ") + "return x",
    "with a branch": (
        "for w, m in zip(weights, means):\n    new = blend(w, m, x)\n"
        "    if x > 0.4:\n        new = new * 2\n    $assign(m, new)\nreturn x"
    ),
    "in a rolled loop": (
        "for _ in range(12):\n    " + ZIP.replace("\n    ", "\n        ") + "    x = x * 0.9\n"
        "return x"
    ),
}
LATE_READ = (
    "for w, m, other in zip(weights, means, others):\n"
    "    late = $tanh($tanh($tanh(x))) * READ * m\n"
    "    $assign(w, blend(w, m, x))\n    $assign(m, late)\nreturn x"
)
ALIASED = {
    "two lists": (LATE_READ.replace("READ", "other"), "others = weights[:]"),
    "a global": (LATE_READ.replace("READ", "$sum(first)"), "others, first = flags, weights[8]"),
    "an item": (LATE_READ.replace("READ", "$sum(weights[8])"), "others = flags"),
    "a callee": (
        LATE_READ.replace("READ", "peek()"),
        "others = flags\ndef peek():\n    return $sum(weights[8])",
    ),
    "one list": (LATE_READ.replace("READ", "w"), "others, weights = flags, weights[:2] * 13"),
}


def report_of_right_steps(kit, body, more="", weight=None, calls=3, **options):
    text = PROGRAM.replace("$body", body.replace("\n", "\n    ")).replace("$more", more)
    weight = weight or kit.pick("ms.Parameter", "tf.Variable")
    ours, eager = (kit.load(text, Weight=weight) for _ in range(2))
    f = auto_graph(ours.f, strict=True, **options)
    for x in map(kit.tensor, (0.5, 0.3, 0.7) * (calls // 3)):
        oracle.assert_same(f(x), eager.f(x), slack=10)
    state = ([w.numpy() for w in (*one.weights, *one.means)] for one in (ours, eager))
    oracle.assert_same(*state, slack=10)
    kit.assert_compiled(f)
    return f.explain(x)


def fired(report):
    return "per_weight" in [site.strategy for site in report.sites]


def is_shared(report):
    return fired(report) and "a loop's body is shared by" in " ".join(report.notes)


@pytest.mark.parametrize("case", SHARED)
def test_the_body_is_shared(kit, case):
    report = report_of_right_steps(kit, SHARED[case])
    assert is_shared(report) and "failed to build" not in str(report), report


@pytest.mark.parametrize("case", ALIASED)
def test_a_weight_with_two_names_is_read_and_written_in_order(kit, case):
    assert fired(report_of_right_steps(kit, *ALIASED[case]))


@pytest.mark.parametrize(
    "body",
    [
        "for i, m in enumerate(means):\n    $assign(m, m * x + i)\nreturn x",
        ZIP + "return m * x",
        ZIP + "    x = x * 0.9\nreturn x",
        "for m, flag in zip(means, flags):\n    if not flag:\n        break\n"
        "    $assign(m, m * x)\nreturn x",
        ZIP.replace("weights", "weights[:3]") + "return x",
    ],
)
def test_a_loop_whose_iterations_differ_or_are_few_is_right(kit, body):
    assert not fired(report_of_right_steps(kit, body))


def test_a_flag_that_only_waits_for_the_updates_is_not_carried(ms_kit):
    body = (
        "done = True\nfor w, m in zip(weights, means):\n"
        "    done = ops.depend(done, ops.assign(m, m * x + w))\nreturn ops.depend(x, done)"
    )
    assert is_shared(report_of_right_steps(ms_kit, body))


@pytest.mark.parametrize("update", ["m.copy_(blend(w, m, x))", "copy(m, blend(w, m, x))"])
def test_a_method_that_writes_in_place_keeps_its_loop(ms_kit, update):
    body = f"for w, m in zip(weights, means):\n    {update}\nreturn x"
    assert not fired(report_of_right_steps(ms_kit, body, "def copy(a, b):\n    a.copy_(b)"))


def test_a_loop_may_update_weights_and_fill_a_list(tf_kit):
    body = (
        "steps = [x]\nfor w, m in zip(weights, means):\n    step = blend(w, m, x)\n"
        "    w.assign_add(step)\n    steps.append(step)\nreturn steps"
    )
    assert is_shared(report_of_right_steps(tf_kit, body))


def test_optimizing_for_steps_leaves_no_call(kit):
    report = report_of_right_steps(kit, SHARED["zip"], optimize="steps")
    assert fired(report) and not is_shared(report)


def test_the_second_graph_inlines_the_body(kit, monkeypatch):
    monkeypatch.setattr(rebuilding, "_SOONEST", 9)
    monkeypatch.setattr(rebuilding, "_LOST_SHARE", 1e9)
    report = report_of_right_steps(kit, SHARED["zip"], calls=24)
    assert is_shared(report) and "a graph with its blocks inlined" in str(report)


@pytest.mark.parametrize("weight", ["tf.Variable", "keras.Variable"])
@pytest.mark.parametrize(
    ("update", "shared"),
    [
        ("means[i].assign(blend(w, means[i], x))", True),
        ("means[i].assign(blend(w, means[i], x) * (2.0 if w.name[:2] == 'w1' else 1.0))", False),
        ("means[i].assign(blend(w, means[i], x) * (2.0 if w is weights[4] else 1.0))", False),
    ],
)
def test_a_body_is_shared_unless_it_tells_variables_apart(tf_kit, weight, update, shared):
    body = f"for i, w in enumerate(weights):\n    {update}\nreturn x"
    assert is_shared(report_of_right_steps(tf_kit, body, weight=weight)) == shared


def test_an_item_of_a_list_of_like_variables_is_no_row_of_a_tensor(tf_kit, front_end):
    text = """
        means = [tf.Variable(tf.ones(3) * k) for k in range(5)]
        def f(xs: tf.Tensor):
            for i in range(5):
                means[i].assign(xs[i] * 2)
            return tf.stack([x + 1 for x in xs])
    """
    module, xs = tf_kit.through(front_end, text), tf_kit.normal(5, 3)
    oracle.assert_same(module.f(xs), xs + 1)
    oracle.assert_same([one.numpy() for one in module.means], list(xs.numpy() * 2))


TAPED = """
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(tf.gather(weights[1], [0, 0])) * x
    loss += sum(tf.reduce_sum(tf.sin(w * x)) for w in weights[2:])
slopes = tape.gradient(loss, weights)
slopes = [None if g is None else tf.clip_by_norm(g, 0.3) for g in slopes]
for g, w, m in zip(slopes, weights, means):
    if g is None:
        continue
    w.assign(blend(w, m, x) - tf.convert_to_tensor(g))
return slopes[2:]"""


@pytest.mark.parametrize("weight", ["tf.Variable", "keras.Variable"])
def test_gradients_that_are_sparse_or_none_go_their_own_way(tf_kit, weight):
    report = report_of_right_steps(tf_kit, TAPED.strip(), weight=weight)
    assert [site.strategy for site in report.sites].count("per_weight") == 2, report
    assert set(report.notes) == {"a loop's body is shared by 24 weights"}
    assert "failed to build" not in str(report)


def test_a_copy_of_a_list_is_another_list(ms_kit):
    text = """
        def f(x):
            pair = [x, x * 2]
            longer = list(pair)
            longer.append(x * 3)
            return pair, longer, tuple(longer), list((x, 1, None))
    """
    module, x = ms_kit.load(text), ms_kit.normal(3)
    f = auto_graph(module.f, strict=True)
    oracle.assert_same(f(x), module.f(x))
    ms_kit.assert_compiled(f)
