"""Finds inputs on which no comparison is so close that rounding could decide it."""

import ast

import numpy as np

from tests import oracle

MARGINS = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-3, "int32": 0}


class TieWatch:
    """`source` is the program's, with each operand of a comparison passed through `watch`."""

    def __init__(self, program):
        self.margin = MARGINS[program.dtype]
        self.source = ast.unparse(_Instrument().visit(ast.parse(program.source)))
        self.previous = {}
        self.tied = False

    def watch(self, comparison, position, operand):
        if position:
            self.tied |= self._are_close(self.previous[comparison], operand)
        self.previous[comparison] = operand
        return operand

    def _are_close(self, *operands):
        if not any(map(oracle.is_float_tensor, operands)):
            return False
        left, right = (oracle.to_numpy(x) if oracle.framework_of(x) else x for x in operands)
        with np.errstate(invalid="ignore"):
            return bool(np.any(np.abs(left - right) < self.margin))


class _Instrument(ast.NodeTransformer):
    def visit_Compare(self, node):
        self.generic_visit(node)
        if isinstance(node.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE)):
            key = ast.Constant(f"{node.lineno}:{node.col_offset}")
            node.left, *node.comparators = (
                ast.Call(ast.Name("watch"), [key, ast.Constant(position), operand], [])
                for position, operand in enumerate([node.left, *node.comparators])
            )
        return node
