"""A repeated block is compiled once, and blocks that differ are never merged."""

import numpy as np
import pytest

from tests import models, oracle
from transpile import auto_graph

ONCE = "`Block` is compiled once for 4 layers"
LOOPS = {
    "chain": models.CHAIN,
    "index": "for i in range(len(self.blocks)):\n    x = self.blocks[i](x)\nreturn x",
    "named": "for i in range(4):\n    one = self.blocks[i]\n    x = one(x, shift=0.5)\nreturn x",
    "fan-out": "return $stack([block(x) for block in self.blocks])",
    "states": """
        states = ()
        for i, block in enumerate(self.blocks):
            x = block(x, shift=x)
            if i % 2:
                states += (x,)
        return $stack(states)
    """,
    "reversed": "for block in reversed(self.blocks):\n    x = block(x)\nreturn x",
    "attribute": "for block in self.blocks:\n    x = block(x) * block.scale\nreturn x",
}


@pytest.mark.parametrize("name", LOOPS)
def test_each_way_to_walk_layers(kit, name):
    m = models.program(kit, body=LOOPS[name])
    model = m.Stack([m.Block(0.5) for _ in range(4)])
    gradients = name in ("chain", "fan-out", "states")
    assert models.check(kit, model, kit.normal(2, 4), gradients=gradients) == [ONCE]


def test_a_long_chain_keeps_its_order_and_arguments(kit):
    m = models.program(kit, body="for one in self.blocks:\n    x = one(x, shift=0.5)\nreturn x")
    model = m.Stack([m.Block(0.3 if k == 2 else 0.1) for k in range(21)])
    reasons = models.check(kit, model, kit.normal(2, 4), gradients=True)
    assert reasons == [f"`Block` is compiled {kit.pick('3 times for 21', 'once for 21')} layers"]


def test_a_container_of_the_frameworks_own(kit):
    m = models.program(kit, "def make(blocks):\n    return $Sequential(blocks)")
    model = m.make([m.Block() for _ in range(4)])
    assert models.check(kit, model, kit.normal(2, 4), gradients=True) == [ONCE]


def test_stages_share_their_blocks(kit):
    m = models.program(kit)
    stages = [m.Stack([m.Block() for _ in range(count)]) for count in (3, 4)]
    reasons = models.check(kit, m.Stack(stages), kit.normal(2, 4), gradients=True)
    assert set(reasons) == {"`Block` is compiled once for 7 layers"}


DIFFERENT = {
    "number": "Block(scale=2.0)",
    "width": "Block(width=6)",
    "class": "Other()",
    "tied": "tied(Block())",
    "sublayer": "swapped(Block())",
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_block_that_differs_splits_the_run(kit, name):
    text = """
    class Other(Block):
        def $forward(self, x):
            return x - self.down(self.up(x))

    def tied(block):
        block.down = block.up
        return block

    def swapped(block):
        block.up = $Sequential([$Dense(4, 4), Other()])
        return block
    """
    m = models.program(kit, text)
    blocks = [m.Block(), m.Block(), eval(DIFFERENT[name], vars(m)), m.Block(), m.Block()]
    shared = ONCE.replace("4", "5") if name == "number" else ONCE
    assert models.check(kit, m.Stack(blocks), kit.normal(2, 4)) == [shared]


@pytest.mark.parametrize(
    ("held", "use"),
    [
        ("$tensor([k, 1.0, 1.0, 1.0])", "self.held"),
        ("{'factor': [k]}", "self.held['factor'][0]"),
        ("Config(k)", "self.held.factor"),
        ("lambda v: v * k", "self.held(x)"),
        ("Config(1.0) if k == 1.0 else NAMED[k]", "(2.0 if self.held == NAMED[3.0] else 1.0)"),
    ],
    ids=["tensor", "dict", "object", "closure", "named object"],
)
def test_what_a_block_holds_is_compared_by_value(kit, held, use):
    text = f"""
    class Config:
        def __init__(self, factor):
            self.factor = factor

    NAMED = {{3.0: Config(1.0), 0.5: Config(1.0)}}

    class Holder(Block):
        def __init__(self, k, unread):
            super().__init__()
            self.held = {held}
            self.unread = unread

        def $forward(self, x):
            return self.down(self.up(x)) * {use}
    """
    m = models.program(kit, text)
    model = m.Stack([m.Holder(k, i) for i, k in enumerate([1.0, 1.0, 3.0, 1.0, 0.5])])
    lowered = "3 times for 5" if "NAMED" in held else "once for 5"  # a trace can't compare objects
    shared = f"`Holder` is compiled {kit.pick(lowered, 'once for 3')} layers"
    assert models.check(kit, model, kit.normal(2, 4)) == [shared]


UNTRACED = """
class Untraced(Block):
    def $forward(self, x, shift=0.0):
        return self.down(self.up(x)) * $untraced * round(self.scale, 2) + shift
"""


def untraced(kit):
    return UNTRACED.replace("$untraced", kit.pick("x.itemsize", "4"))


def test_the_report_names_what_keeps_blocks_apart(kit):
    m, x = models.program(kit, untraced(kit)), kit.normal(2, 4)
    model = m.Stack([m.Untraced(0.1 * k) for k in range(3)])
    assert models.check(kit, model, x) == []
    assert "its `Untraced` layers differ in `scale`" in str(models.forward(kit, model).explain(x))


def test_one_block_used_twice_sums_its_gradients(kit):
    m = models.program(kit)
    blocks = [m.Block(0.5) for _ in range(4)]
    model = m.Stack([*blocks, blocks[0]])
    assert models.check(kit, model, kit.normal(2, 4), gradients=True) == [ONCE]


def test_a_block_that_is_also_read_through_a_global(kit):
    text = """
    class Peeker(Block):
        def $forward(self, x):
            return self.down(self.up(x)) + FIRST.up(x)

    FIRST = Peeker()
    """
    m = models.program(kit, text)
    model = m.Stack([m.FIRST, *(m.Peeker() for _ in range(3))])
    assert models.check(kit, model, kit.normal(2, 4)) == ["`Peeker` is compiled once for 3 layers"]


def test_the_index_as_an_argument_shares_nothing_and_says_so(kit):
    body = "for i, block in enumerate(self.blocks):\n    x = block(x, shift=i)\nreturn x"
    m = models.program(kit, untraced(kit), body)
    model, x = m.Stack([m.Untraced() for _ in range(3)]), kit.normal(2, 4)
    assert models.check(kit, model, x) == []
    assert "same arguments" in str(models.forward(kit, model).explain(x))


@pytest.mark.parametrize("shift", ["i % 2", "SHIFTS[i]", "$tensor(0.5 * i)"])
def test_each_call_keeps_its_own_constants(kit, shift):
    body = f"for i, block in enumerate(self.blocks):\n    x = block(x, shift={shift})\nreturn x"
    m = models.program(kit, "SHIFTS = [$tensor(0.5 * i) for i in range(4)]", body)
    (reason,) = models.check(kit, m.Stack([m.Block() for _ in range(4)]), kit.normal(2, 4))
    assert reason == (ONCE.replace("once", "2 times") if "%" in shift else ONCE)


def test_a_shared_block_has_its_own_loops_and_branches_rewritten(kit):
    text = """
    class Gated(Block):
        def $forward(self, x):
            rows = []
            for row in self.up(x):
                if $sum(row) > 0:
                    rows.append(row * 2.0)
                else:
                    rows.append(-row)
            return self.down($stack(rows))
    """
    m = models.program(kit, text)
    model, x = m.Stack([m.Gated() for _ in range(3)]), kit.normal(5, 4)
    assert models.check(kit, model, x, gradients=True) == ["`Gated` is compiled once for 3 layers"]
    assert "kept" not in kit.strategies(models.forward(kit, model), x)
    assert kit.strategies(models.forward(kit, model), x, kind="branch") == ["select"]


def test_a_block_that_walks_layers_of_its_own(kit):
    text = """
    class Inner($Layer):
        def __init__(self):
            super().__init__()
            self.first = $Sequential([$Dense(4, 4), Block()])
            self.rest, self.absent = $List([Block(), Block(0.5)]), None

        def $forward(self, x):
            x = self.first(x) if self.absent is None else self.absent(x)
            for i, block in enumerate(self.rest):
                x = block(x, shift=i)
            return self.last(x)

        def last(self, x):
            return self.rest[0](x) * 0.5
    """
    m = models.program(kit, text)
    reasons = models.check(kit, m.Stack([m.Inner() for _ in range(3)]), kit.normal(2, 4))
    assert reasons == ["`Inner` is compiled once for 3 layers"]


def test_a_change_to_one_block_is_noticed(kit):
    m = models.program(kit)
    model, x = m.Stack([m.Block() for _ in range(4)]), kit.normal(2, 4)
    models.check(kit, model, x)
    model.blocks[2].scale = 3.0
    oracle.assert_same(model(x), models.forward(kit, model).eager(x))
    assert models.reuses(kit, model, x) == [ONCE]


def test_dropout_differs_by_block_and_by_call(kit, any_seed):
    text = """
    class Noisy(Block):
        def __init__(self):
            super().__init__()
            self.drop = $dropout

        def $forward(self, x):
            return self.drop(x * 0 + 1) + 0 * $sum(self.down(self.up(x)))
    """
    dropout = kit.pick("nn.Dropout(p=0.5)", "keras.layers.Dropout(0.5)")
    m = models.program(kit, text.replace("$dropout", dropout), LOOPS["fan-out"])
    model, x = m.Stack([m.Noisy() for _ in range(3)]), kit.normal(32, 4)
    model(x)
    run = kit.pick(lambda: model.set_train()(x), lambda: model(x, training=True))
    auto_graph(model)
    masks = [mask.tobytes() for _ in range(2) for mask in oracle.to_numpy(run())]
    assert len(set(masks)) == 6
    assert models.reuses(kit, model, x) == ["`Noisy` is compiled once for 3 layers"]
    kit.assert_compiled(models.forward(kit, model))


def test_a_seeded_random_operator_is_not_shared(tf_kit):
    text = """
    class Noisy(Block):
        def call(self, x):
            return tf.random.uniform((8,)) + 0 * tf.reduce_sum(self.down(self.up(x)))
    """
    m = models.program(tf_kit, text, LOOPS["fan-out"])
    model, x = m.Stack([m.Noisy() for _ in range(3)]), tf_kit.normal(2, 4)
    model(x)
    m.tf.random.set_seed(1)
    try:
        assert len(np.unique(auto_graph(model)(x))) == 24
        assert "seeded" in str(model.call.explain(x))
    finally:
        m.tf.random.set_seed(None)


def test_optimize_trades_the_first_call_against_steps(kit):
    m = models.program(kit, "def dense():\n    return $Dense(4, 4)")
    x = kit.normal(2, 4)

    def shared(make, optimize):
        return models.check(kit, m.Stack([make() for _ in range(4)]), x, optimize=optimize)

    assert shared(m.dense, "balanced") == []
    assert shared(m.dense, "first_call") == ["`Dense` is compiled once for 4 layers"]
    assert shared(m.Block, "steps") == kit.pick([], ["`Block` is traced once for 4 layers"])


def test_steps_leaves_a_recurrence_unrolled_where_rolling_is_slower(kit):
    text = """
    def f(xs, w):
        h = xs[0]
        for x in xs:
            h = $tanh($matmul(h, w) + x)
        return h
    """
    f, args = (
        auto_graph(kit.load(text).f, optimize="steps"),
        (kit.normal(5, 2, 3), kit.normal(3, 3)),
    )
    oracle.assert_same(f(*args), f.eager(*args))
    assert kit.strategies(f, *args) == [kit.pick("kept", "scan")]


def test_a_model_that_never_ran_eagerly_and_has_an_unused_layer(ms_kit):
    m, x = models.program(ms_kit), ms_kit.normal(2, 4)
    model = m.Stack([m.Block() for _ in range(3)])
    model.unused = m.nn.Dense(4, 4)
    results = [auto_graph(model)(x), model(x), model(x)]
    oracle.assert_same(results, [model.construct.eager(x)] * 3)
    model(x)
    assert model.construct.cache_info() == (3, 1, 0)


def test_keep_leaves_the_layers_alone(kit):
    m = models.program(kit, body=models.CHAIN.replace(":", ":  # transpile: keep", 1))
    assert models.check(kit, m.Stack([m.Block() for _ in range(3)]), kit.normal(2, 4)) == []


def test_inside_the_frameworks_own_jit(kit):
    m = models.program(
        kit, "def outer(model):\n    def f(x):\n        return model(x) * 2\n    return $jit(f)"
    )
    model, x = m.Stack([m.Block() for _ in range(4)]), kit.normal(2, 4)
    expected = model(x) * 2
    oracle.assert_same(m.outer(auto_graph(model))(x), expected)
    kit.assert_compiled(models.forward(kit, model))


def test_blocks_that_swap_an_int_and_a_float_differ(kit):
    text = """
    class Shifted(Block):
        def __init__(self, scale, shift):
            super().__init__(scale)
            self.shift = shift

        def $forward(self, x):
            for _ in range(4):
                x = $tanh(self.down(self.up(x))) * self.scale + self.shift
            return x
    """
    m = models.program(kit, text)
    model = m.Stack([*(m.Shifted(1, 2.0) for _ in range(3)), m.Shifted(2.0, 1)])
    assert models.check(kit, model, kit.normal(2, 4)) == ["`Shifted` is compiled once for 3 layers"]
