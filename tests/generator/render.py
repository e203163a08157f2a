"""Renders neutral program text for one framework.

Neutral text is Python in which `T.name(...)` stands for an operator of `SPELLINGS`, and a
trailing `#!` marks a statement whose loop or branch must be rewritten.
"""

import ast
import re
import textwrap

from tests.oracle import FRAMEWORKS

MARK = "#!"

# Spellings for MindSpore, then for TensorFlow. `_0` and `_1` are the operands.
SPELLINGS = {
    "tanh": ("ops.tanh(_0) | _0.tanh()", "tf.tanh(_0) | tf.nn.tanh(_0)"),
    "sigmoid": ("ops.sigmoid(_0)", "tf.sigmoid(_0)"),
    "sin": ("ops.sin(_0)", "tf.sin(_0)"),
    "cos": ("ops.cos(_0)", "tf.cos(_0)"),
    "exp": ("ops.exp(_0)", "tf.exp(_0)"),
    "log": ("ops.log(_0)", "tf.math.log(_0)"),
    "sqrt": ("ops.sqrt(_0)", "tf.sqrt(_0)"),
    "square": ("ops.square(_0)", "tf.square(_0)"),
    "abs": ("ops.abs(_0) | _0.abs()", "tf.abs(_0) | abs(_0)"),
    "relu": ("ops.relu(_0)", "tf.nn.relu(_0)"),
    "softmax": ("ops.softmax(_0, -1)", "tf.nn.softmax(_0)"),
    "add": ("ops.add(_0, _1)", "tf.add(_0, _1)"),
    "mul": ("ops.mul(_0, _1)", "tf.multiply(_0, _1)"),
    "maximum": ("ops.maximum(_0, _1)", "tf.maximum(_0, _1)"),
    "minimum": ("ops.minimum(_0, _1)", "tf.minimum(_0, _1)"),
    "matmul": ("ops.matmul(_0, _1)", "tf.tensordot(_0, _1, 1)"),
    "sum": ("_0.sum() | ops.sum(_0)", "tf.reduce_sum(_0)"),
    "mean": ("_0.mean() | ops.mean(_0)", "tf.reduce_mean(_0)"),
    "max": ("_0.max()", "tf.reduce_max(_0)"),
    "any": ("_0.any()", "tf.reduce_any(_0)"),
    "sum_axis": ("_0.sum(axis=_1)", "tf.reduce_sum(_0, axis=_1)"),
    "stack": ("ops.stack(_0)", "tf.stack(_0)"),
    "stack_axis": ("ops.stack(_0, axis=_1)", "tf.stack(_0, axis=_1)"),
    "concat": ("ops.concat(_0, _1) | ops.cat(_0, axis=_1)", "tf.concat(_0, _1)"),
    "zeros_like": ("ops.zeros_like(_0)", "tf.zeros_like(_0)"),
    "ones_like": ("ops.ones_like(_0)", "tf.ones_like(_0)"),
    "zeros": ("ops.zeros(_0, DTYPE)", "tf.zeros(_0, DTYPE)"),
    "constant": ("ms.Tensor(_0, DTYPE)", "tf.constant(_0, DTYPE)"),
    "integer": ("ms.Tensor(_0, ms.int32)", "tf.constant(_0, tf.int32)"),
    "cast": ("_0.astype(DTYPE)", "tf.cast(_0, DTYPE)"),
    "from_numpy": ("ms.Tensor(_0)", "tf.constant(_0) | tf.convert_to_tensor(_0)"),
    "other_tanh": (
        "mint.tanh(_0) | ops.Tanh()(_0)",
        "keras.ops.tanh(_0) | tf.experimental.numpy.tanh(_0)",
    ),
    "other_mul": (
        "mint.mul(_0, _1) | ops.Mul()(_0, _1)",
        "keras.ops.multiply(_0, _1) | tf.experimental.numpy.multiply(_0, _1)",
    ),
}

IMPORTS = {
    "dataclasses": "import dataclasses",
    "functools": "import functools",
    "collections": "import collections",
    "math": "import math",
    "random": "import random",
    "types": "import types",
    "keras": "import keras",
    "ms": "import mindspore as ms",
    "np": "import numpy as np",
    "tf": "import tensorflow as tf",
    "mint": "from mindspore import mint",
    "nn": "from mindspore import nn",
    "ops": "from mindspore import ops",
}


def block(*parts):
    """Join statements into one piece that takes the indentation of the line it is put on."""
    lines = [line for part in parts for line in textwrap.dedent(part).split("\n") if line.strip()]
    return "\v".join(line.replace("\v", "\v" + re.match(" *", line)[0]) for line in lines)


def render(text, framework, dtype, random):
    """The source of a module, and the lines on which its marked statements came out."""
    text = block(text).replace("\v", "\n")
    marked = {number for number, line in enumerate(text.split("\n"), 1) if line.endswith(MARK)}
    tree = ast.parse(text)
    is_marked = [statement.lineno in marked for statement in _statements(tree)]
    body = ast.unparse(_Speller(framework, dtype, random).visit(tree))

    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    header = "".join(f"{line}\n" for name, line in IMPORTS.items() if name in used)
    if not used & {"ms", "ops", "tf"}:
        header += IMPORTS["ms" if framework == "mindspore" else "tf"] + "\n"
    header += "\n"
    statements = zip(_statements(ast.parse(body)), is_marked, strict=True)
    lines = sorted(node.lineno + header.count("\n") for node, wanted in statements if wanted)
    return f"{header}{body}\n", lines


def _statements(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def _expression(text):
    return ast.parse(text, mode="eval").body


class _Speller(ast.NodeTransformer):
    def __init__(self, framework, dtype, random):
        self.column = FRAMEWORKS.index(framework)
        self.dtype = f"{('ms', 'tf')[self.column]}.{dtype}"
        self.random = random

    def visit_Name(self, node):
        return _expression(self.dtype) if node.id == "DTYPE" else node

    def visit_Call(self, node):
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(value=ast.Name(id="T"), attr=operator):
                spelling = self.random.choice(SPELLINGS[operator][self.column].split(" | "))
                filled = re.sub(
                    r"\b_(\d)", lambda slot: f"({ast.unparse(node.args[int(slot[1])])})", spelling
                )
                return _expression(filled.replace("DTYPE", self.dtype))
        return node
