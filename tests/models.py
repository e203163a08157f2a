"""What the tests of whole models share: a block, a stack of them, and ways to compare."""

from tests import oracle
from transpile import auto_graph

BLOCK = """
class Block($Layer):
    def __init__(self, scale=1.0, width=4):
        super().__init__()
        self.up, self.down, self.scale = $Dense(4, width), $Dense(width, 4), scale

    def $forward(self, x, shift=0.0):
        return x + self.down($tanh(self.up(x))) * self.scale + shift
"""
STACK = """
class Stack($Layer):
    def __init__(self, blocks):
        super().__init__()
        self.blocks = $List(blocks)

    def $forward(self, x):
        $body
"""
CHAIN = "for block in self.blocks:\n    x = block(x)\nreturn x"


def program(kit, text="", body=CHAIN):
    """A module with `Block` and `Stack`, whose forward method is `body`."""
    body = kit.spell(body).strip().replace("\n", "\n        ")
    return kit.load(BLOCK + STACK + kit.spell(text), body=body)


def forward(kit, model):
    return getattr(model, kit.pick("construct", "call"))


def weights(kit, model):
    return model.trainable_params() if kit.framework == "mindspore" else model.trainable_variables


def values(kit, model):
    """A copy of every weight, trainable or not."""
    every = model.get_parameters() if kit.framework == "mindspore" else model.weights
    return [oracle.to_numpy(one) for one in every]


def assign(kit, model, arrays):
    every = model.get_parameters() if kit.framework == "mindspore" else model.weights
    for weight, array in zip(every, arrays, strict=True):
        weight.set_data(kit.tensor(array)) if kit.framework == "mindspore" else weight.assign(array)


def reuses(kit, model, *args):
    """What the report says of each loop whose block is shared."""
    report = forward(kit, model).explain(*args)
    assert report.compiled, str(report)
    return [site.reason for site in report.sites if site.strategy == "reuse"]


def check(kit, model, *args, gradients=False, **options):
    """Decorate a model, compare it with what it was, and give the report's words on reuse."""
    expected = model(*args)
    trainable = weights(kit, model)
    slopes = kit.weight_gradients(model, trainable, *args) if gradients else None
    assert auto_graph(model, **options) is model
    oracle.assert_same(model(*args), expected)
    if gradients:
        oracle.assert_same(kit.weight_gradients(model, trainable, *args), slopes, slack=10)
    kit.assert_compiled(forward(kit, model))
    return reuses(kit, model, *args)
