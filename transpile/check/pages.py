"""The rules as Markdown: what `transpile rule` prints, and what docs/codes.md holds."""

from __future__ import annotations

import textwrap

from transpile.check import codes
from transpile.check.rules import RULES
from transpile.runtime.errors import TranspileError
from transpile.source.files import transpile_source

_INTRODUCTION = """\
# Rule codes

<!-- Written by `transpile rule --all`, from transpile/check/rules.py. Edit that file. -->

L1, B1 and C1 codes are rewrites. L2, B2 and K codes are sites that stay as written, F codes are
functions that run eagerly, H codes are hazards of graph mode, and M codes are faults in a
[MindSpore Lite configuration](lite.md). `transpile check` reports all but L200, B200 and K001
unless [told otherwise](cli.md#choosing-rules).

| Code | Meaning |
|---|---|
"""


def _title(code: str) -> str:
    return codes.TITLES[code][0].upper() + codes.TITLES[code][1:]


def index() -> str:
    return "".join(f"{code}  {_title(code)}\n" for code in codes.TITLES)


def page(code: str) -> str:
    code = code.upper()
    if code not in RULES:
        error = codes.UnknownCode(code)
        raise TranspileError(f"{error}\n  help: {error.fix}")
    rule = RULES[code]
    parts = [f"## {code}", f"**{_title(code)}.** {rule.why}", f"Fix: {rule.fix}."]
    parts = [textwrap.fill(one, 100, break_on_hyphens=False) for one in parts]
    if rule.before:
        after = rule.after or transpile_source(rule.before).code
        for word, text in (("Before", rule.before), ("After", after)):
            parts.append(f"{word}:\n\n```{rule.language}\n{text}```")
    return "\n\n".join(parts) + "\n"


def manual() -> str:
    rows = "".join(f"| [{code}](#{code.lower()}) | {_title(code)} |\n" for code in codes.TITLES)
    return "\n".join([_INTRODUCTION + rows, *map(page, codes.TITLES)])
