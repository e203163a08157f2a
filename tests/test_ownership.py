"""A decorated model stays the user's: its class, weights, checkpoints, hooks and lifetime."""

import copy
import gc
import pickle
import weakref

import pytest

from tests import models, oracle
from transpile import auto_graph

SAVED = """
class Model(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.stack = Stack([Block() for _ in range(3)])

    def call(self, x):
        return self.stack(x)
"""


def stack(kit, m, x):
    model = m.Stack([m.Block() for _ in range(3)])
    model(x)
    return model


def test_names_and_weights_are_unchanged(kit):
    m, x = models.program(kit), kit.normal(2, 4)
    model = stack(kit, m, x)

    def facts():
        names = [getattr(one, "path", one.name) for one in models.weights(kit, model)]
        return type(model), names, [id(one) for one in models.weights(kit, model)]

    before = facts()
    assert models.check(kit, model, x)
    assert facts() == before
    assert not any(kit.pick("construct", "call") in vars(block) for block in model.blocks)


def test_checkpoints_load_both_ways_after_compiling(kit, tmp_path):
    m, x = models.program(kit, kit.pick("", SAVED)), kit.normal(2, 4)
    ours, plain, third = (
        stack(kit, m, x) if kit.framework == "mindspore" else m.Model() for _ in range(3)
    )
    path = str(tmp_path / kit.pick("model.ckpt", "model.weights.h5"))
    expected = plain(x)
    third(x)
    assert models.check(kit, ours, x)

    def move(source, target):
        if kit.framework == "mindspore":
            m.ms.save_checkpoint(source, path)
            assert m.ms.load_param_into_net(target, m.ms.load_checkpoint(path)) == ([], [])
        else:
            source.save_weights(path)
            target.load_weights(path)

    move(plain, ours)
    oracle.assert_same(ours(x), expected)
    move(ours, third)
    oracle.assert_same(third(x), expected)
    assert models.forward(kit, ours).cache_info().compiles == kit.pick(2, 1)


def test_a_hook_runs_and_the_fallback_says_so(ms_kit):
    m, x, seen = models.program(ms_kit), ms_kit.normal(2, 4), []
    model = stack(ms_kit, m, x)
    assert models.check(ms_kit, model, x)
    handle = model.blocks[1].up.register_forward_hook(lambda *_: seen.append(1))
    with ms_kit.fallbacks() as messages:
        model(x), model(x)
    assert len(seen) == 2 and "has a hook" in messages[0]
    handle.remove()
    model(x)
    assert len(seen) == 2


def test_a_hook_on_a_tensor_changes_its_gradient(ms_kit):
    m = ms_kit.load(
        """
        def f(xs):
            xs = xs * 2.0
            xs.register_hook(lambda gradient: gradient * 10.0)
            return ops.stack([ops.tanh(x) for x in xs])
        """
    )
    xs = ms_kit.normal(3, 2)
    f = auto_graph(m.f)
    with ms_kit.fallbacks():
        oracle.assert_same(m.ms.grad(f)(xs), m.ms.grad(m.f)(xs))
    assert "`xs.register_hook` works on the eager tape" in str(f.explain(xs))


def test_a_hook_on_the_model_itself_runs_around_its_graph(ms_kit):
    m, x = models.program(ms_kit), ms_kit.normal(2, 4)
    model = stack(ms_kit, m, x)
    model.register_forward_hook(lambda cell, inputs, output: output + 1)
    assert models.check(ms_kit, model, x)


@pytest.mark.parametrize("container", [False, True], ids=["own", "sequential"])
def test_a_deep_copy_has_its_own_weights(ms_kit, container):
    m, x = models.program(ms_kit), ms_kit.normal(2, 4)
    model = m.nn.SequentialCell([m.Block() for _ in range(3)]) if container else stack(ms_kit, m, x)
    assert models.check(ms_kit, model, x)
    expected, twin = model(x), copy.deepcopy(model)
    models.assign(ms_kit, twin, [0 * one for one in models.values(ms_kit, twin)])
    oracle.assert_same([twin(x), twin.construct.eager(x), model(x)], [x, x, expected])
    assert models.reuses(ms_kit, twin, x)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_copying_and_pickling_work_as_before(kit, clone):
    text = """
    class Scale($Layer):
        def __init__(self):
            super().__init__()
            self.weight = $Variable($tensor(np.random.rand(4).astype("float32")))

        def $forward(self, x):
            return x * self.weight
    """
    m, x = models.program(kit, text), kit.normal(2, 4)
    if kit.framework == "mindspore":
        model = m.Stack([m.Scale() for _ in range(3)])  # MindSpore can't pickle a `Dense`
    else:
        model = m.keras.Sequential([m.keras.layers.Dense(4) for _ in range(3)])
    assert models.check(kit, model, x, optimize="first_call")
    assert b"transpile." not in pickle.dumps(model)
    oracle.assert_same(clone(model)(x), model(x))


@pytest.mark.parametrize("how", ["model", "method", "argument"])
def test_a_model_is_collected(kit, how):
    text = """
    class Decorated(Stack):
        @auto_graph
        def $forward(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    @auto_graph
    def run(model, x):
        return model(x)
    """
    m, x = models.program(kit, text), kit.normal(2, 4)
    cls = m.Decorated if how == "method" else m.Stack
    model = cls([m.Block() for _ in range(3)])
    model(x)
    if how == "model":
        auto_graph(model)
    function = m.run if how == "argument" else models.forward(kit, model)
    m.run(model, x) if how == "argument" else model(x)
    assert function.cache_info().compiles == 1
    alive = [weakref.ref(one) for one in (model, *model.blocks)]
    del model, function
    gc.collect(), gc.collect()
    assert [one() for one in alive] == [None] * 4
