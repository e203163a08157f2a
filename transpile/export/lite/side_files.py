"""The JSON and INI files that a configuration names."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from transpile.export.lite.keys import Kind
from transpile.export.lite.values import Wrong, choose

_GROUPS = ("ByOpType", "ByNodeName")
_MODES = (
    "high_precision",
    "high_performance",
    "super_performance",
    "enable_float_32_execution",
    "enable_hi_float_32_execution",
    "support_out_of_bound_index",
    "keep_fp16",
)


def spell(kind: Kind, contents: Mapping[str, Any]) -> str:
    if kind is not Kind.OP_MODES:
        return json.dumps(contents, indent=2) + "\n"
    return spell_ini(contents)


def spell_ini(sections: Mapping[str, Mapping[str, str]]) -> str:
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in entries.items())
        for name, entries in sections.items()
        if entries
    )


def check(kind: Kind, raw: bytes) -> None:
    if kind is Kind.FILE:
        return
    if b"\0" in raw:
        raise Wrong("it isn't UTF-8 text", "save it as UTF-8")
    text = raw.decode("utf-8", "replace")
    if kind is Kind.OP_MODES:
        _op_modes(text)
        return
    try:
        contents = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        why = "it is nested too deeply, or has too long a number"
        if isinstance(error, json.JSONDecodeError):
            why = f"line {error.lineno}: {error.msg}"
        fix = "write plain JSON, with no comments and no comma before a closing bracket"
        raise Wrong(f"it isn't JSON ({why})", fix) from None
    check_contents(kind, contents)


def check_contents(kind: Kind, contents: Any) -> None:
    if kind is Kind.MIXLIST:
        for name, changes in _table("it", contents, ("black-list", "white-list", "gray-list")):
            for change, operators in _table(f"`{name}`", changes, ("to-add", "to-remove")):
                if not isinstance(operators, list) or not all(type(k) is str for k in operators):
                    raise Wrong(f"`{change}` isn't a list of names", 'write it as ["SoftmaxV2"]')
    elif kind is Kind.SWITCHES:
        for _, groups in _table("it", contents, ("Switch",)):
            for name, passes in _table("`Switch`", groups, ("GraphFusion", "UBFusion")):
                for one, state in _table(f"`{name}`", passes):
                    choose(f"`{one}`", state, ("on", "off"))
    else:
        for name, modes in _table("it", contents, _GROUPS):
            for operator, mode in _table(f"`{name}`", modes):
                choose(f"the mode of `{operator}`", mode, _MODES)


def _table(what: str, value: Any, names: Collection[str] = ()) -> list[tuple[str, Any]]:
    if not isinstance(value, Mapping):
        example = json.dumps(next(iter(names), "name"))
        raise Wrong(f"{what} isn't a table", f"write it as {{{example}: ...}}")
    for name in value if names else ():
        choose(f"a key in {what}", name, names)
    return list(value.items())


def _op_modes(text: str) -> None:
    """Check a file of operator modes, in which CANN passes over a bad line almost in silence."""
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.strip()
        try:
            # Operator types come first by default, so a byte order mark doesn't spoil their header.
            if line.startswith("\ufeff") and not line.startswith(("\ufeff[ByOpType]", "\ufeff#")):
                raise Wrong("it starts with a byte order mark", "save it as UTF-8 without one")
            line = line.removeprefix("\ufeff")
            if line.startswith("["):
                choose("a section", line, [f"[{name}]" for name in _GROUPS])
            elif line and not line.startswith("#"):
                operator, equals, mode = line.partition("=")
                if not equals or not operator:
                    raise Wrong(f"{line!r} sets nothing", "write it as `Gelu=high_precision`")
                choose(f"the mode of `{operator.strip()}`", mode.strip(), _MODES)
        except Wrong as wrong:
            raise Wrong(f"line {number}: {wrong.cause}", wrong.fix) from None
