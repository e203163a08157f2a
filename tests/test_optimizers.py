"""What a Keras optimizer does for each weight is traced once, and changes nothing."""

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
