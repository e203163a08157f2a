"""Read the source's comments: those to keep, and the `# transpile:` ones that steer a site."""

from __future__ import annotations

import io
import re
import tokenize

from transpile.passes.emit.printer import Comment
from transpile.passes.sites import STRATEGIES
from transpile.runtime.errors import Problem, TranspileError, suggestion

_DIRECTIVE = re.compile(r"#\s*transpile:\s*(\S*)")
_WORDS = ("keep", *STRATEGIES)
_LAYOUT = (tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT, tokenize.COMMENT)


def read(text: str, file: str, first_line: int = 1) -> tuple[dict[int, Comment], dict[int, str]]:
    """The comments by line, and each directive by every line of the statement that it steers."""
    comments: dict[int, Comment] = {}
    directives: dict[int, str] = {}
    if "#" not in text:
        return comments, directives
    word, start = None, 0
    for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
        line = token.start[0] + first_line - 1
        if token.type == tokenize.COMMENT:
            comments[line] = Comment(token.string.rstrip(), trailing=bool(start))
            if (found := _DIRECTIVE.search(token.string)) and not found[1].startswith("noqa"):
                word = found[1]
                if word not in _WORDS:
                    cause = f"unknown directive `# transpile: {word}`"
                    raise TranspileError(Problem(file, line, "", cause, suggestion(word, _WORDS)))
        elif token.type == tokenize.NEWLINE:
            directives |= dict.fromkeys(range(start, line + 1), word) if word and start else {}
            word, start = None, 0
        elif token.type not in _LAYOUT:
            start = start or line
    return comments, directives
