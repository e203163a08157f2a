"""The rule codes, and how `select` and `ignore` choose among them."""

from __future__ import annotations

from collections.abc import Iterable

from transpile.passes import sites
from transpile.runtime.errors import suggestion

HAZARDS = {
    "H401": "constant tensors in a list",
    "H402": "tensor built in a forward function",
    "H403": "weight or layer built in a forward function",
    "H404": "Python or NumPy randomness under jit",
    "H405": "Python side effect under jit",
    "H406": "constant whose dtype breaks mixed precision",
    "H407": "jit on a trivial function",
}
LITE = {
    "M501": "line that Lite would misread",
    "M502": "repeated key or section",
    "M503": "unknown key or section",
    "M504": "key in the wrong section",
    "M505": "value that Lite doesn't take",
    "M506": "GE inputs that aren't sorted by name",
    "M507": "buckets that don't match the shapes",
    "M508": "missing or malformed side file",
    "M509": "options that don't go together",
}
ERROR = "E901"
TITLES = {**sites.RULES, **HAZARDS, **LITE, ERROR: "file that can't be checked"}
DEFAULT = frozenset(TITLES) - sites.QUIET - {"K001"}


class UnknownCode(Exception):
    def __init__(self, word: str) -> None:
        super().__init__(f"no rule has the code `{word}`")
        self.fix = suggestion(word.upper(), [*TITLES], "`transpile rule` lists the codes")


def matching(selector: str) -> list[str]:
    """The codes that a code, a prefix of one, or `ALL` stands for."""
    found = [code for code in TITLES if selector == "ALL" or selector and code.startswith(selector)]
    if not found:
        raise UnknownCode(selector)
    return found


def resolve(
    start: frozenset[str], select: Iterable[str], ignore: Iterable[str] = ()
) -> frozenset[str]:
    """Return the codes that are selected.

    The more specific selector wins, and `ignore` wins a tie.
    """
    steps = [(one, True) for one in select] + [(one, False) for one in ignore]
    chosen = set(start)
    for selector, wanted in sorted(steps, key=lambda step: len(step[0]) * (step[0] != "ALL")):
        (chosen.update if wanted else chosen.difference_update)(matching(selector))
    return frozenset(chosen)


_COSTLIEST = (
    "E9 M5 H404 H405 H403 L107 L102 L105 L104 L103 L101 L106 L2 F3 H401 C101 H406 B".split()
)
"""Wrong results come first, then what takes longest to compile, then what slows each step."""


def rank(code: str) -> int:
    """Return a code's place among findings that are listed by their cost."""
    found = (k for k, prefix in enumerate(_COSTLIEST) if code.startswith(prefix))
    return next(found, len(_COSTLIEST))
