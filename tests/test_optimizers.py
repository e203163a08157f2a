"""What an optimizer does for each weight is compiled once, and changes nothing."""

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph

PROGRAM = """
O, K = keras.optimizers, keras.ops
class Custom(O.Optimizer):
    def build(self, variables):
        super().build(variables)
        self.sums = [self.add_variable_from_reference(one, "sum") for one in variables]
        self.gains = [1.0 + k % 2 for k in range(len(variables))]
        self.special = variables[3].value

    def update_step(self, gradient, variable, rate):
        k = self._get_variable_index(variable)
        self.assign_add(self.sums[k], gradient)
        self.assign_sub(variable, rate * self.sums[k] * ({gain}))

shapes = [(3,), (2, 3), (5,), (3, 3)] * 4
weights = [
    keras.Variable(np.linspace(k, 2, np.prod(shape), dtype="f").reshape(shape), name=f"w{{k}}")
    for k, shape in enumerate(shapes)
]
optimizer = {optimizer}
{setting}
optimizer.build(weights)

def step(x):
    with tf.GradientTape() as tape:
        rows = tf.gather(weights[1], [0, 0])
        loss = tf.reduce_sum(rows) + sum(tf.reduce_sum(tf.sin(w * x)) for w in weights[2:])
    optimizer.apply_gradients(list(zip(tape.gradient(loss, weights), weights))[1:])
    return loss
"""


def notes_of_a_right_step(kit, optimizer, gain="1.0", setting=""):
    text = PROGRAM.format(optimizer=optimizer, gain=gain, setting=setting)
    ours, eager = kit.load(text), kit.load(text)
    step = auto_graph(ours.step, strict=True)
    for x in map(kit.tensor, (0.5, 0.7, 0.9)):
        oracle.assert_same(step(x), eager.step(x))
    state = ([one.numpy() for one in (*m.weights, *m.optimizer.variables)] for m in (ours, eager))
    oracle.assert_same(*state, slack=10)
    assert tuple(step.cache_info()) == (2, 1, 0)
    return " ".join(step.explain(x).notes)


@pytest.mark.parametrize(
    "optimizer",
    [
        "O.Adam(amsgrad=True)",
        "O.SGD(O.schedules.CosineDecay(0.1, 5), momentum=0.9)",
        "O.Nadam()",
        "O.Lamb()",
        "O.Adafactor()",
        "O.LossScaleOptimizer(O.RMSprop(), initial_scale=2.0)",
        "O.Adam(gradient_accumulation_steps=2)",
    ],
)
def test_an_update_is_shared(tf_kit, optimizer):
    assert "update is shared by" in notes_of_a_right_step(tf_kit, optimizer)


def test_a_tape_around_an_update_watches_only_real_variables(tf_kit):
    setting = """
def watched(x):
    with tf.GradientTape() as tape:
        step(x)
    return len(tape.watched_variables())
"""
    text = PROGRAM.format(optimizer="O.AdamW()", gain="1.0", setting=setting)
    f, x = auto_graph(tf_kit.load(text).watched, strict=True), tf_kit.tensor(0.5)
    assert f(x) == tf_kit.load(text).watched(x)


def test_decay_clipping_and_the_average_are_shared(tf_kit):
    optimizer = "O.AdamW(0.1, weight_decay=0.5, clipnorm=0.3, use_ema=True, ema_momentum=0.5)"
    setting = "optimizer.exclude_from_weight_decay(var_names=['w1[0-9]'])"
    notes = notes_of_a_right_step(tf_kit, optimizer, setting=setting)
    assert "weight decay is shared by 9 " in notes and "clipping is shared by 14 " in notes
    assert "moving average is shared by 16 " in notes


@pytest.mark.parametrize(
    ("gain", "shared"),
    [
        ("self.gains[k]", 14),
        ("1.0 / variable.shape[0]", 8),
        ("2.0 if gradient.shape[-1] == 3 else 1.0", 8),
        ("1.0 / K.cast(K.size(variable), 'float32')", 14),
        ("float(K.ndim(variable))", 14),
        ("2.0 if 'w1' in variable.name else 1.0", 0),
        ("2.0 if k == 5 else 1.0", 0),
        ("1.0 + k", 0),
        ("self.gains[k - 1]", 0),
        ("2.0 if variable is self.special else 1.0", 0),
    ],
)
def test_a_subclass_is_shared_as_far_as_it_treats_weights_alike(tf_kit, gain, shared):
    notes = notes_of_a_right_step(tf_kit, "Custom(0.1)", gain)
    assert f"shared by {shared} weights" in notes if shared else "shared" not in notes


MAPPED = """
from mindspore.experimental import optim

update, hyper_map = ops.MultitypeFuncGraph("update"), ops.HyperMap()

@update.register("Tensor", "Tensor", "Tensor", "Tensor", "Tensor", "Bool")
def _update(rate, count, weight, moment, gradient, decays):
    mean = 0.9 * moment + (1 - 0.9) * gradient
    change = ops.tanh(mean * 0.5 + gradient * 0.5) / (ops.sqrt(ops.square(mean)) + 1)
    if decays:
        change = change + 0.1 * weight
    $more
    ops.assign(moment, mean)
    ops.assign(weight, weight - rate * change)
    return $result

class Custom(nn.Optimizer):
    def __init__(self, weights):
        super().__init__(0.1, weights)
        self.moments = self.parameters.clone("moment", "zeros")
        self.count = ms.Parameter(ms.Tensor(1.0), name="count")
        self.decays = tuple(one.ndim > 1 or k == 30 for k, one in enumerate(weights))

    def construct(self, gradients):
        return $mapping(
            ops.partial(update, self.get_lr(), self.count),
            self.parameters, self.moments, gradients, self.decays,
        )

shapes = [(7,)] + [(3,), (2, 3), (5,), (3, 3)] * 9
weights = ms.ParameterTuple(
    ms.Parameter(np.linspace(k, 2, np.prod(shape), dtype="f").reshape(shape), name=f"w{k}")
    for k, shape in enumerate(shapes)
)
optimizer = $optimizer

def step(gradients, going):
    $call
"""
MAPPINGS = {
    "a subclass": {},
    "a global map": {"mapping": "hyper_map"},
    "Map": {"mapping": "self.map_"},
    "in order": {"more": "ops.assign_add(count, count * 0.01); change = change * count"},
    "in place": {"more": "moment.copy_(mean * 2); mean = moment * 1"},
    "in place, for nothing": {
        "more": "weight.copy_(weight - rate * change); return True",
        "call": "optimizer(gradients)\n    return True",
    },
    "in a branch": {"call": "if going:\n        optimizer(gradients)\n    return going"},
    "experimental": {"optimizer": "optim.AdamW(list(weights), 0.1)"},
}
USES = {
    "dropped": "optimizer(gradients)\n    return True",
    "waited for": "return ops.depend(going, optimizer(gradients))",
    "before a read": "optimizer(gradients)\n    return weights[9] + weights[33]",
    "returned": "return optimizer(gradients)",
}
MAPPINGS |= {
    f"{result}, {use}": {"result": result, "call": USES[use]}
    for result in ("True", "ops.depend(True, ops.assign_add(moment, mean))")
    for use in USES
}


def mapped(kit, **given):
    usual = {"more": "pass", "mapping": "self.hyper_map", "optimizer": "Custom(weights)"}
    usual["result"] = "change"
    module = kit.load(MAPPED, **usual | {"call": "return optimizer(gradients)"} | given)
    gradients = tuple(kit.tensor(np.cos(np.ones(one) * k)) for k, one in enumerate(module.shapes))
    return module, (gradients, kit.library.Tensor(True))


@pytest.mark.parametrize("case", MAPPINGS)
def test_mindspore_compiles_a_long_update_once_for_like_runs_of_weights(ms_kit, case):
    (ours, args), (eager, _) = (mapped(ms_kit, **MAPPINGS[case]) for _ in range(2))
    step = auto_graph(ours.step, strict=True)
    for _ in range(3):
        oracle.assert_same(step(*args), eager.step(*args), slack=10)
    state = ([*map(oracle.to_numpy, one.optimizer.get_parameters())] for one in (ours, eager))
    oracle.assert_same(*state, slack=10)
    oracle.assert_same(*([*map(oracle.to_numpy, one.weights)] for one in (ours, eager)), slack=10)
    assert "an update's code is shared by" in " ".join(step.explain(*args).notes)


def test_a_long_update_of_weights_that_do_not_repeat_stays_a_map(ms_kit):
    few = {"optimizer": "Custom(weights[:9])", "call": "return optimizer(gradients[:9])"}
    (ours, args), (eager, _) = (mapped(ms_kit, **few) for _ in range(2))
    step = auto_graph(ours.step, strict=True)
    oracle.assert_same(step(*args), eager.step(*args), slack=10)
    assert not step.explain(*args).notes


@pytest.mark.parametrize("kit", ["mindspore"], indirect=True)
def test_a_shared_update_draws_anew_for_each_weight(kit, ms_kit, any_seed):
    module, args = mapped(ms_kit, more="change = ops.standard_normal(weight.shape)")
    step = auto_graph(module.step, strict=True)
    drawn = [oracle.to_numpy(one).tobytes() for _ in range(2) for one in step(*args)]
    assert len(set(drawn)) == len(drawn)
    assert "an update's code is shared by" in " ".join(step.explain(*args).notes)


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ({"optimizer": "nn.Adam(weights)"}, {}),
        ({"result": "None"}, {}),
        ({}, {"optimize": "steps"}),
    ],
)
def test_an_update_is_copied_where_a_call_would_not_repay(ms_kit, given, options):
    module, args = mapped(ms_kit, **given)
    report = auto_graph(module.step, **options).explain(*args)
    assert report.compiled and "shared" not in " ".join(report.notes)
