"""Give MindSpore's parser the positions of a function's nodes, without tokenizing its source.

It uses `asttokens` only for positions and for the text of a node, which Python's own tree has too.
Tokenizing takes a sixth of the time in which a model compiles.
"""

from __future__ import annotations

import ast
import types
from typing import Any

from transpile.runtime.mindspore._internals import POSITIONS, asttokens, find, parser_module


class Positions:
    """What the parser needs of `asttokens.ASTTokens`."""

    def __init__(self, text: str) -> None:
        self.text, self.tree, self._starts = text, ast.parse(text), [0]
        for line in text.split("\n"):
            self._starts.append(self._starts[-1] + len(line) + 1)
        node: Any
        for node in ast.walk(self.tree):
            if hasattr(node, "end_lineno"):
                start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
                node.first_token = node.last_token = types.SimpleNamespace(start=start, end=end)

    def get_text_range(self, node: Any, padded: bool = False) -> tuple[int, int]:
        (first, start), (last, end) = node.first_token.start, node.last_token.end
        return self._starts[first - 1] + start, self._starts[last - 1] + end

    def get_text(self, node: Any) -> str:
        return self.text[slice(*self.get_text_range(node))] if hasattr(node, "first_token") else ""


def of(text: str, parse: bool = True) -> Any:
    """Return the positions, or tokens where a tree's columns in UTF-8 aren't those of the text."""
    return Positions(text) if text.isascii() else asttokens.ASTTokens(text, parse=parse)


PATCHES = [
    (parser_module, "asttokens", types.SimpleNamespace(ASTTokens=of)),
    (parser_module.Parser, "ast_cache", {}),  # so that nobody else's compile gets these trees
] * find.has(POSITIONS)
