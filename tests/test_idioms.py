"""The ways in which model code asks about its layers, and spells a loop with a library call."""

import pytest

from tests import models
from tests.oracle import assert_same
from transpile import auto_graph

# Each test calls only some of the layers, and Keras warns of the others.
pytestmark = pytest.mark.filterwarnings("ignore:`build\\(\\)` was called")

WORLD = """
    import enum, functools, itertools

    class Mode(enum.Enum):
        PRE, POST = 1, 2

    class Other(Block):
        pass

    def scaled(x, by):
        return x * by

    class Net(Stack):
        def __init__(self):
            super().__init__([Block(), Block(), Block(), Other()])
            self.layer0, self.layer1 = Block(0.5), Block(2.0)
            self.mode, self.halve = Mode.POST, functools.partial(scaled, by=0.5)

    class Outer(Stack):
        def $forward(self, x):
            for block in self.blocks:
                x = block(x)
            return x
"""
EACH = "for block in self.blocks:\n    x = block(x)\n    if {}:\n        x = $tanh(x)\nreturn x"
NAMED = "for i in range(2):\n    x = $tanh(getattr(self, {})(x))\nreturn x"
IDIOMS = {
    "is": EACH.format("block is self.blocks[0]"),
    "is not": EACH.format("block is not self.blocks[-1]"),
    "in": EACH.format("block in (self.blocks[0], self.blocks[2])"),
    "not in": EACH.format("block not in [self.blocks[1]]"),
    "enum": EACH.format("self.mode is Mode.POST"),
    "type": EACH.format("type(block).__name__ == 'Other'"),
    "callable": EACH.format("callable(self.halve)"),
    "default taken": EACH.format("getattr(block, 'absent', True)"),
    "default not taken": EACH.format("getattr(self.layer1, 'scale', 0.0) > 1.0"),
    "f-string": NAMED.format("f'layer{i}'"),
    "percent": NAMED.format("'layer%d' % i"),
    "format": NAMED.format("'layer{}'.format(i)"),
    "sum of strings": NAMED.format("'layer' + str(i)"),
    "partial": "for block in self.blocks:\n    x = self.halve(block(x))\nreturn x",
    "map": "return $stack(list(map(self.layer0, x)))",
    "map of two": "return sum(map(lambda a, b: self.layer0(a) * b, x, x * 2.0))",
    "chain": "for one in itertools.chain(self.blocks, [self.layer0]):\n    x = one(x)\nreturn x",
    "set only in a loop": "for block in self.blocks:\n    y = block(x)\nreturn y",
    "product": """
        for i, j in itertools.product(range(2), range(3)):
            x = $tanh(self.layer0(x)) * (i + 1) + j
        return x
    """,
}


def network(kit, code):
    m = models.program(kit, WORLD, body=code)
    net, x = m.Net(), kit.normal(3, 2, 4)
    net(x)
    return m, net, x


@pytest.mark.parametrize("name", IDIOMS)
def test_it_compiles_to_the_eager_result(kit, name):
    _, net, x = network(kit, IDIOMS[name])
    eager = net(x)
    assert_same(auto_graph(net, optimize="first_call")(x), eager)
    assert models.forward(kit, net).cache_info() == (0, 1, 0)


def test_a_mapped_function_is_batched(kit):
    m = kit.load("def f(xs):\n    return $stack(list(map($tanh, xs)))\n")
    ours, xs = auto_graph(m.f), kit.normal(5, 3)
    assert_same(ours(xs), m.f(xs))
    kit.assert_fired(ours, xs)


def test_an_attribute_that_was_absent_is_set(kit):
    _, net, x = network(kit, "return self.layer0(x) * getattr(self, 'gain', 1.0)")
    eager = net(x)
    ours = auto_graph(net, optimize="first_call")
    assert_same(ours(x), eager)
    net.gain = 2.0
    assert_same(ours(x), eager * 2.0)
    assert models.forward(kit, net).cache_info() == (0, 2, 0)


def test_an_effect_behind_any_name_that_fits_is_found(kit):
    _, net, x = network(kit, NAMED.format("f'layer{i}'"))
    seen = []
    del net.layer1
    net.layer1 = lambda x: seen.append(x) or x
    model = auto_graph(net, optimize="first_call")
    with kit.fallbacks():
        model(x), model(x)
    assert len(seen) == 2
    assert_same(seen[0], seen[1])


@pytest.mark.parametrize("name", ["is not", "in", "partial"])
def test_in_a_block_that_is_not_inlined(kit, name):
    m, _, x = network(kit, IDIOMS[name])
    model = m.Outer([m.Net() for _ in range(3)])
    eager = model(x)
    assert_same(auto_graph(model, optimize="first_call")(x), eager)
    kit.assert_compiled(getattr(model, kit.spell("$forward")))
