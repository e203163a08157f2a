"""Which parts of Python's library have no effect of their own. Any other is taken to have one."""

from __future__ import annotations

import re

from transpile.runtime import backends

_PURE = frozenset(
    """
    abc array ast builtins cmath collections contextlib contextvars copy copyreg dataclasses decimal
    enum fractions functools hashlib inspect itertools json keyword math numbers operator re sre
    statistics string struct textwrap thread types typing unicodedata weakref
    numpy ml_dtypes optree pybind11_builtins
    """.split()
) | frozenset(backends.PACKAGES)
_EXCEPTIONS = re.compile(
    r"builtins\.(print|input|open|exec|eval|breakpoint|exit|quit|id)|thread\.start.*"
    r"|operator\.(setitem|delitem|iadd|iconcat)|json\.(dump|load)|numpy\.(random\.|save|load|from).*"
)
_HARMLESS = re.compile(r"sys\.(_getframe|exc_info|intern|getrecursionlimit)|warnings\._filters.*")


def is_pure(dotted: str) -> bool:
    """Whether a function of Python's or NumPy's changes nothing but what it is given."""
    dotted = dotted.lstrip("_")  # `_operator` is the C module behind `operator`
    if _HARMLESS.fullmatch(dotted):
        return True
    return dotted.partition(".")[0] in _PURE and not _EXCEPTIONS.fullmatch(dotted)
