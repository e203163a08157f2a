"""Each family of batching rules against the loop, over ranks, shapes, axes and batched operands.

`BATCHING_EXAMPLES=25 pytest tests/test_batching.py` runs longer, and takes gradients too.
"""

import os
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracle
from tests.generator.strategies import SETTINGS
from transpile import auto_graph

EXAMPLES = int(os.environ.get("BATCHING_EXAMPLES", 0))
LOOPS = 6
"""How many loops share one graph."""


class Case:
    """One expression, and the operands that it has drawn."""

    def __init__(self, kit, source, rounds, prefix):
        self.kit, self.random, self.rounds, self.prefix = kit, source, rounds, prefix
        self.arguments, self.walked = {}, []

    def size(self):
        """A wrong broadcast hides where a size is 1, or equals the trip count."""
        return self.random.choice([1, self.rounds, self.rounds, 2, 4])

    def shape(self, least=0, most=4):
        return tuple(self.size() for _ in range(self.random.randint(least, most)))

    def below(self, shape):
        """A shape that broadcasts to this one."""
        tail = shape[self.random.randint(0, len(shape)) :]
        return tuple(self.random.choice([size, size, 1]) for size in tail)

    def axis(self, rank):
        return self.random.randrange(-rank, rank)

    def one_of(self, both="", mindspore="", tensorflow=""):
        listed = f"{both};{self.kit.pick(mindspore, tensorflow)}".split(";")
        return self.random.choice([one.strip() for one in listed if one.strip()])

    def operand(self, shape, batched=True, span=None):
        """A name for floats, or for integers from the range `span`."""
        name = f"{self.prefix}{len(self.arguments)}"
        shape = (self.rounds, *shape) if batched else shape
        values = np.random.default_rng(self.random.getrandbits(32))
        self.arguments[name + "s" * batched] = (
            self.kit.tensor(values.integers(span.start, span.stop, shape), np.int32)
            if span
            else self.kit.tensor(values.standard_normal(shape))
        )
        self.walked += [name] * batched
        return name

    def operands(self, *shapes):
        """Any of them are batched, and at least one."""
        mask = self.random.randrange(1, 2 ** len(shapes))
        return [self.operand(shape, bool(mask >> k & 1)) for k, shape in enumerate(shapes)]

    def loop(self, expression):
        names, sources = ", ".join(self.walked), ", ".join(f"{one}s" for one in self.walked)
        walk = f"{names} in zip({sources})" if self.walked[1:] else f"{names} in {sources}"
        return f"[{expression} for {walk}]"


def elementwise(case):
    shape = case.shape()
    shapes = case.random.sample([shape, case.below(shape)], 2)
    return case.one_of(
        "{} + {}; {} * -{}; {} / (abs({}) + 1.0); $tanh({}) - 2 * {}; {} < {}",
        "ops.maximum({}, {}); {}.sub({}); ops.Mul()({}, {})",
        "tf.maximum({}, {}); tf.math.squared_difference({}, {})",
    ).format(*case.operands(*shapes))


def matmul(case):
    batch, inner = case.shape(0, 2), case.size()
    left, right = (*case.below(batch), case.size(), inner), (*case.below(batch), inner, case.size())
    if case.kit.framework == "mindspore":
        left, right = (case.random.choice([one, one, (inner,)]) for one in (left, right))
        return case.one_of("{} @ {}; ops.matmul({}, {})").format(*case.operands(left, right))
    text = case.one_of("{} @ {}; matmul; matmul; tf.linalg.matvec({}, {}); tf.tensordot({}, {}, 1)")
    if text == "matmul":
        flips = [case.random.random() < 0.5 for _ in "ab"]
        left, right = (
            (*one[:-2], one[-1], one[-2]) if flip else one
            for one, flip in zip((left, right), flips)
        )
        text = f"tf.matmul({{}}, {{}}, transpose_a={flips[0]}, transpose_b={flips[1]})"
    elif "@" not in text:
        right = right[-2:] if "dot" in text and case.random.random() < 0.5 else (inner,)
    return text.format(*case.operands(left, right))


def reductions(case):
    shape = case.shape(1)
    x, rank, keep = case.operand(shape), len(shape), case.random.random() < 0.5
    some = case.random.sample(range(rank), case.random.randint(1, rank))
    axes = tuple(axis - case.random.choice([0, rank]) for axis in some)
    return case.one_of(
        "$sum({x}); $sum({x}, {axes}, {keep}); $sum({x}, {axis})",
        "{x}.mean(); {x}.mean({axes}, {keep}); {x}.max(); ops.amin({x}, {axes}, {keep});"
        "{x}.sum(axis={axis}, keepdims={keep}); ops.prod({x}, {axis}); ops.argmax({x}, {axis});"
        "ops.softmax({x}, {axis}); ops.cumsum({x}, {axis}); ({x} > 0).any({axis})",
        "tf.reduce_mean({x}, {axes}, keepdims={keep}); tf.reduce_max({x}, keepdims={keep});"
        "tf.reduce_prod({x}, axis={axis}); tf.argmax({x}, {axis}); tf.nn.softmax({x}, {axis});"
        "tf.cumsum({x}, {axis}); tf.reduce_any({x} > 0, {axes}); tf.reduce_logsumexp({x}, {axis})",
    ).format(x=x, axes=axes, axis=case.axis(rank), keep=keep)


def indexing(case):
    shape, choose = case.shape(1), case.random.choice
    if case.random.random() < 0.15:
        return f"{case.operand(shape, False)}[{case.operand((), span=range(-shape[0], shape[0]))}]"
    if case.random.random() < 0.15:
        table, picks = (
            case.operand(shape, False),
            case.operand(case.shape(0, 1), span=range(shape[0])),
        )
        return case.one_of("", "ops.gather({}, {}, 0)", "tf.gather({}, {})").format(table, picks)
    # Among other keys, eager MindSpore may leave an axis unreversed.
    backwards = "::-1" if case.kit.framework == "tensorflow" or not shape[1:] else ":"
    parts = [
        choose([str(case.axis(size)), ":", f"{case.axis(size)}:", f":{size}:2", backwards])
        for size in shape
    ]
    start, end = sorted(case.random.randint(0, len(parts)) for _ in range(2))
    parts = choose([parts, parts[: max(1, start)], [*parts[:start], "...", *parts[end:]]])
    if case.random.random() < 0.3 and (case.kit.framework == "tensorflow" or "::-1" not in parts):
        parts.insert(case.random.randint(0, len(parts)), "None")
    return f"{case.operand(shape)}[{', '.join(parts)}]"


def reshapes(case):
    shape = case.shape(1)
    rank, library = len(shape), case.kit.pick("ops", "tf")
    order = tuple(case.random.sample(range(rank), rank))
    new = [shape[axis] for axis in order]
    new[case.axis(rank)] = -1
    if case.random.random() < 0.3:
        name, axis = case.random.choice(
            [("stack", case.axis(rank + 1)), ("concat", case.axis(rank))]
        )
        return f"{library}.{name}([{', '.join(case.operands(shape, shape))}], {axis})"
    return case.one_of(
        "{lib}.reshape({x}, {new}); {lib}.reshape({x}, (-1,)); {lib}.transpose({x}, {order});"
        "{lib}.expand_dims({x}, {axis}); {lib}.squeeze({x})",
        "{x}.reshape({new}); {x}.T; {x}.swapaxes(0, -1); {x}.unsqueeze({axis})",
        "tf.transpose({x})",
    ).format(
        x=case.operand(shape), lib=library, new=tuple(new), order=order, axis=case.axis(rank + 1)
    )


def select(case):
    shape = case.shape()
    shapes = case.random.sample([shape, case.below(shape), case.below(shape)], 3)
    return case.one_of("", "ops.where({} > 0, {}, {})", "tf.where({} > 0, {}, {})").format(
        *case.operands(*shapes)
    )


def check(kit, family, seed):
    source = random.Random(f"{family.__name__} {seed}")
    cases = [Case(kit, source, source.choice([1, 2, 3, 3]), f"x{k}_") for k in range(LOOPS)]
    loops = [case.loop(family(case)) for case in cases]
    arguments = {name: value for case in cases for name, value in case.arguments.items()}
    lines = "".join(f"        {loop},\n" for loop in loops)
    function = kit.load(f"def f({', '.join(arguments)}):\n    return (\n{lines}    )\n").f
    ours, args = auto_graph(function, strict=True, strategy="broadcast"), [*arguments.values()]
    told = [
        f"{loop} for {[tuple(one.shape) for one in case.arguments.values()]}"
        for loop, case in zip(loops, cases)
    ]
    for text, actual, expected in zip(told, ours(*args), function(*args), strict=True):
        oracle.assert_same(actual, expected, text)
    assert dict(zip(told, kit.strategies(ours, *args))) == dict.fromkeys(told, "broadcast")
    if EXAMPLES and has_sound_gradient(kit, function, args, lines):
        kit.check_gradients(ours, function, *args)


def has_sound_gradient(kit, function, args, text):
    """Eager MindSpore's own fails on some slices, and is wrong for some softmaxes and products."""
    if kit.framework == "tensorflow":
        return True
    if re.search(r"softmax|::-1|, :\d:2", text):
        return False
    shapes = [one.shape for one in oracle.gradients(kit.framework, function, args)]
    return shapes == [one.shape for one in args if oracle.is_float_tensor(one)]


def test_gradients_that_mindspore_fails_on_when_batched_as_written(ms_kit):
    text = """
        def f(xs, columns, rows, cubes, w):
            stepped = [x[::2] for x in xs]
            outer = [column @ row for column, row in zip(columns, rows)]
            return stepped, outer, [cube @ w for cube in cubes]
    """
    f = auto_graph(ms_kit.load(text).f)
    args = ms_kit.normal(2, 3, 2), ms_kit.normal(1, 2, 1), ms_kit.normal(1, 1, 2)
    args += ms_kit.normal(2, 2, 2, 2), ms_kit.normal(1, 2, 2)
    ms_kit.check(f, *args, gradients=True)
    assert ms_kit.strategies(f, *args) == ["broadcast"] * 3


@pytest.mark.parametrize("family", [elementwise, matmul, reductions, indexing, reshapes, select])
def test_a_rule_equals_the_loop(kit, family):
    @settings(SETTINGS, derandomize=True, max_examples=EXAMPLES or 3)
    @given(st.integers(0, 2**32))
    def run(seed):
        check(kit, family, seed)

    run()
