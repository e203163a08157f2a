"""Turn a tree into text with astor."""

from __future__ import annotations

import ast
import warnings

with warnings.catch_warnings():  # astor names classes of `ast` that Python has deprecated
    warnings.simplefilter("ignore", DeprecationWarning)
    import astor


class _Generator(astor.SourceGenerator):
    """astor's generator, without the brackets that it puts around each part of a subscript."""

    def visit_Subscript(self, node: ast.Subscript) -> None:
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        self.write(node.value, "[")
        for position, part in enumerate(parts):
            astor.code_gen.set_precedence(astor.op_util.Precedence.Comma, part)
            self.write(", " if position else "", part)
        lone = isinstance(node.slice, ast.Tuple) and len(parts) < 2
        self.write(("," if parts else "()") if lone else "", "]")

    def visit_ListComp(self, node: ast.ListComp) -> None:
        astor.code_gen.set_precedence(astor.op_util.Precedence.Comma, node.elt)
        super().visit_ListComp(node)


def _string(text: str, *_: object, **__: object) -> str:
    shown = repr(text)
    return f'"{shown[1:-1]}"' if '"' not in text and shown[0] == "'" else shown


def with_astor(node: ast.AST) -> str:
    return astor.to_source(
        node, pretty_source="".join, pretty_string=_string, source_generator_class=_Generator
    )
