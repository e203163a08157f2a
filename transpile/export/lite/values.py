"""The small languages of a configuration's values."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Sequence

from transpile.export.lite import keys
from transpile.export.lite.keys import Kind, Values

Input = tuple[str, list[str]]
"""A name and its sizes, as they are written."""

_SIZE = r"0{0,9}[1-9][0-9]{0,9}"
_ATTENTION = ("input_layout", "seq_threshold", "inner_precise")
_LAYOUTS = ("BNSD", "BSH", "BNSD_BSND")


class Wrong(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    """Return the choice nearest to a word, or None.

    Case doesn't count, and `ge.` may be left out.
    """

    def plain(text: str) -> str:
        return re.sub(r"^ge\.(exec\.)?|[_\- ]", "", text[:200].lower())

    spelled = {plain(choice): choice for choice in reversed(list(choices))}
    close = difflib.get_close_matches(plain(word), spelled, n=1, cutoff=likeness)
    return spelled[close[0]] if close else None


def choose(what: str, word: object, choices: Collection[str]) -> None:
    if not isinstance(word, str) or word not in choices:
        close = nearest(str(word), choices)
        fix = f"did you mean `{close}`?" if close else f"use one of {', '.join(choices)}"
        raise Wrong(f"{what} can't be {word!r}", fix)


def check(section: str, key: str, text: str) -> None:
    values: Values = keys.SECTIONS[section][key]
    if isinstance(values, tuple):
        choose(f"`{key}`", text, values)
    elif values is Kind.INTEGER and not re.fullmatch("[0-9]+", text):
        raise Wrong(f"`{key}` can't be {text!r}", "use a whole number")
    elif values is Kind.GRAPH_KEY and not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", text):
        raise Wrong(f"`{key}` can't be {text!r}", "use up to 128 letters, digits, `_` and `-`")
    elif values is Kind.SHAPES:
        inputs(section, text)
    elif values is Kind.BUCKETS:
        buckets(text)
    elif values is Kind.PLUGINS:
        _plugins(text.split(","))
    elif values is Kind.TRIPLES:
        for part in text.removesuffix(";").split(";"):
            _triple(key, part)


def inputs(section: str, text: str) -> list[Input]:
    online = section in keys.ONLINE
    fix = "write it as `a:2,4,-1;b:1`, with no spaces and no `;` at the end"
    if section == keys.CONTEXT:
        text, fix = re.sub(r"[\[\]]", "", text), "write it as `a:[2,4,-1];b:[1]`"
    found: dict[str, list[str]] = {}
    for part in text.split(";"):
        name, _, shape = part.rpartition(":")
        if not name.strip() or online and name != name.strip():
            raise Wrong(f"{part!r} isn't an input's name and shape", fix)
        name, sizes = name.strip(), shape.split(",") if shape else []
        if name in found:
            raise Wrong(f"the input `{name}` is listed twice", "list each input once")
        if online and not sizes:
            fix = "give it an axis of size 1 in the model, or leave out `ge.inputShape`"
            raise Wrong(f"Lite's runtime takes no empty shape, as that of `{name}` is", fix)
        for size in sizes:
            ends = re.fullmatch(rf"-1|({_SIZE})(?:~({_SIZE}))?", size)
            if not ends or ends[2] and int(ends[1]) > int(ends[2]):
                raise Wrong(f"{size!r} in the shape of `{name}` isn't a size or -1", fix)
        found[name] = sizes
    return list(found.items())


def buckets(text: str) -> list[list[str]]:
    found = [part.split(",") for part in text.removesuffix(";").split(";")]
    for size in (size for bucket in found for size in bucket):
        if not re.fullmatch(_SIZE, size):
            fix = "write the buckets as `64,64;96,128`, with no spaces or brackets"
            raise Wrong(f"{size!r} in a bucket isn't a positive size", fix)
    return found


def spell_inputs(listed: Iterable[Input]) -> str:
    return ";".join(f"{name}:{','.join(sizes)}" for name, sizes in listed)


def spell_buckets(listed: Iterable[Sequence[str]]) -> str:
    return ";".join(",".join(bucket) for bucket in listed)


def by_name(listed: list[Input], sizes: list[list[str]]) -> tuple[list[Input], list[list[str]]]:
    """The inputs in the order that GE wants, and the buckets' sizes in step with their -1s."""
    owners = [name for name, shape in listed for size in shape if size == "-1"]
    order = sorted(range(len(owners)), key=owners.__getitem__)
    return sorted(listed), [[bucket[k] for k in order] for bucket in sizes]


def _plugins(names: list[str]) -> None:
    for name in names:
        choose("a fusion in `plugin_custom_ops`", name, keys.PLUGINS)
    if "None" in names and len(names) > 1:
        raise Wrong("`plugin_custom_ops` has `None` among other fusions", "remove `None`")


def _triple(key: str, text: str) -> None:
    parts = text.split(":")
    if len(parts) != 3 or not all(one and one == one.strip() for one in parts):
        form = "Operator:attribute:value" if key == "op_attrs" else "Operator:node,node:enable"
        raise Wrong(f"{text!r} in `{key}` isn't `{form}`", "join several with `;`, and no spaces")
    if key != "op_attrs":
        choose(f"the last part of {text!r}", parts[2], ("enable", "disable"))
    elif parts[0] == "FlashAttention":
        choose("an attribute of FlashAttention", parts[1], _ATTENTION)
        if parts[1] == "input_layout":
            choose("`input_layout`", parts[2], _LAYOUTS)
