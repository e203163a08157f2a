"""Change each attribute of a step's model, optimizer and loss, and call the step again.

The change comes between two calls of one function, and between a function that has stored its graph
on disk and a new one that looks for it there.
"""

import numbers
import tempfile

import transpile
from tests import oracle
from tests.sweeps.common import IMPORTS, REMARKS, Verdict, attempt, listening, settled
from transpile import auto_graph

PROGRAMS = {
    "tensorflow": """
keras.utils.set_random_seed(0)
L = keras.layers

class Gate(L.Layer):
    gain, on = 0.5, True

    def __init__(self):
        super().__init__()
        self.shift, self.depth = 0.25, 2

    def call(self, x):
        for _ in range(self.depth):
            x = tf.tanh(x * self.gain + self.shift) if self.on else x
        return x

dense, norm, gate = L.Dense(4, "relu", kernel_regularizer="l2"), L.BatchNormalization(), Gate()
attention, leaky = L.MultiHeadAttention(2, 2), L.LeakyReLU()
entry = keras.Input((3, 4))
hidden = leaky(gate(norm(dense(entry))))
model = keras.Model(entry, attention(hidden, hidden))
schedule = keras.optimizers.schedules.ExponentialDecay(0.05, 2, 0.5)
optimizer = keras.optimizers.SGD(schedule, momentum=0.5, weight_decay=0.1, clipvalue=2.0)
optimizer.build(model.trainable_variables)
loss, kernel, penalty = keras.losses.Huber(0.5), dense.kernel, dense.kernel.regularizer
x = tf.random.stateless_normal((2, 3, 4), (1, 2))
state = lambda: model.weights

def step(x):
    with tf.GradientTape() as tape:
        value = loss(x, model(x, training=True)) + sum(model.losses)
    weights = model.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(value, weights), weights))
    return value

def predict(x):
    return loss(x, model(x))
""",
    "mindspore": """
class Gate(nn.Cell):
    gain, on = 0.5, True

    def __init__(self):
        super().__init__()
        self.shift, self.depth = 0.25, 2

    def construct(self, x):
        for _ in range(self.depth):
            x = ops.tanh(x * self.gain + self.shift) if self.on else x
        return x

x = ms.Tensor(np.random.default_rng(0).normal(size=(4, 4)), ms.float32)
dense, norm, gate = nn.Dense(4, 4, x * 0.5, "ones"), nn.BatchNorm1d(4), Gate()
leaky, softmax = nn.LeakyReLU(), nn.Softmax()
model = nn.SequentialCell([dense, norm, gate, leaky, softmax]).set_train()
optimizer = nn.Momentum(model.trainable_params(), 0.05, 0.5, weight_decay=0.1)
loss, kernel = nn.HuberLoss(delta=0.5), dense.weight
state = lambda: list(model.get_parameters())

def predict(x):
    return loss(model(x), x)

gradient = ms.value_and_grad(predict, None, optimizer.parameters)

def step(x):
    value, grads = gradient(x)
    optimizer(grads)
    return value
""",
}
OWNERS = "model dense norm gate attention leaky softmax schedule optimizer loss kernel penalty"
_UNCHANGED = {}
"""What eager code gives when nothing is changed."""
_TEXT = {"mean": "sum", "sum_over_batch_size": "sum"}


def _load(framework, folder):
    return oracle.load(IMPORTS[framework] + PROGRAMS[framework], folder)


def _changed(value):
    """Another value of the same kind, or the value itself if there is none."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, numbers.Real):
        return value + 1 if isinstance(value, int) else value * 0.75 + 0.15
    return 0.125 if value is None else _TEXT.get(value, value) if isinstance(value, str) else value


def cases(framework):
    with tempfile.TemporaryDirectory() as folder:
        module = _load(framework, folder)
    found = []
    for owner in filter(vars(module).__contains__, OWNERS.split()):
        held = getattr(module, owner)
        for name in (one for one in dir(held) if one[0] != "_"):
            value = attempt(lambda: [getattr(held, name)])  # noqa: B023
            if value and _changed(value[0][0]) is not value[0][0]:
                found.append(f"{owner}.{name}")
    return found


def _history(framework, name, folder, function, wrap, anew):
    """With `anew`, the calls after the change are of a function that has no graph in memory."""
    module, (owner, attribute) = _load(framework, folder), name.split(".")
    f = wrap(getattr(module, function))
    before = settled(f(module.x))
    held = getattr(module, owner)
    if attribute:
        setattr(held, attribute, _changed(getattr(held, attribute)))
    f = wrap(getattr(module, function)) if anew else f
    return before, [settled(f(module.x)) for _ in range(2)], settled(module.state())


def check(framework, name, seed, folder):
    verdicts = set()
    for function, anew in (("step", False), ("step" if seed % 2 else "predict", True)):
        expected = attempt(_history, framework, name, folder, function, lambda f: f, anew)
        if (framework, function) not in _UNCHANGED:
            usual = attempt(_history, framework, "model.", folder, function, lambda f: f, False)
            _UNCHANGED[framework, function] = repr(usual)
        if expected is None or repr(expected) == _UNCHANGED[framework, function]:
            continue  # eager code refuses the change, or makes nothing of it
        transpile.configure(cache_dir=f"{folder}/cache" if anew else None)
        try:
            with listening() as said:
                actual = attempt(_history, framework, name, folder, function, auto_graph, anew)
        finally:
            transpile.configure(cache_dir=None)
        REMARKS.extend([str(one.message) for one in said] + ["it raised"] * (actual is None))
        verdicts.add(Verdict.LOUD if said or actual is None else Verdict.EQUAL)
        if actual is not None:
            oracle.assert_same(actual, expected, f"{name} in `{function}`, anew={anew}", slack=10)
    return Verdict.LOUD if Verdict.LOUD in verdicts else max(verdicts, default=Verdict.UNUSABLE)
