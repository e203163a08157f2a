"""Write the offline and the online configuration of one model."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from transpile.export.lite import checker, keys, side_files, values
from transpile.export.lite.keys import BUCKETS, OFFLINE, ONLINE, Kind
from transpile.export.lite.reading import Reading
from transpile.export.lite.values import Input, Wrong
from transpile.runtime.errors import TranspileError

Inputs = Sequence[tuple[str, Sequence[int | None]]]
Buckets = Mapping[str, Sequence[Sequence[int]]]

_MODES = {
    "origin": "must_keep_origin_dtype",
    "fp32": "force_fp32",
    "fp16": "force_fp16",
    "mixed_fp16": "allow_mix_precision_fp16",
    "mixed_bf16": "allow_mix_precision_bf16",
}
_ON_ASCEND = {
    "Softmax": "SoftmaxV2",
    "LogSoftmax": "LogSoftmaxV2",
    "MatMul": "MatMulV2",
    "GeLU": "Gelu",
}
"""Operators whose type in GE isn't their name in MindSpore."""
_SIDE_FILES = {
    Kind.MIXLIST: "mixlist.json",
    Kind.SWITCHES: "fusion.json",
    Kind.OP_MODES: "op_precision.ini",
}
_DERIVED = {
    **dict.fromkeys(
        "input_shape input_shape_range input_format dynamic_dims ge.inputShape ge.dynamicDims"
        " ge.dynamicNodeType ge.dynamicBatchSize ge.dynamicImageSize".split(),
        "use `dynamic` or `buckets`",
    ),
    **dict.fromkeys(
        ["precision_mode", keys.PRECISION_V2], f"use `precision` or `{keys.PRECISION}`"
    ),
    **dict.fromkeys([keys.MIXLIST, "mixprecision_list_path"], "use `keep_float32`"),
    "fusion_switch_config_file_path": "use `ge.fusionSwitchFile`",
    "op_select_impl_mode": "use `ge.opSelectImplmode`",
    "ge.deterministic": "use `configure(deterministic=True)`",
    "ge.graph_key": "leave it out: it is derived from the graph",
    "provider": "leave it out: there is a file for each provider",
}
_NAME = r"[\w./-]+"
_TEXT = r"[\w./|~+@,:;-]+(?: [\w./|~+@,:-]+)*"


@dataclass(frozen=True)
class Configuration:
    files: dict[str, str]
    """The text of each file, by its name in the model's folder."""
    command: str
    """The command that converts the model, in a POSIX shell in that folder."""
    offline: str
    online: str
    """The names of the two configurations among the files."""
    notes: tuple[str, ...]


def configuration(
    model: str,
    inputs: Inputs,
    *,
    buckets: Buckets | None = None,
    precision: str = "origin",
    keep_float32: Sequence[str] = (),
    deterministic: bool = False,
    digest: str,
    options: Mapping[str, Any] | None = None,
) -> Configuration:
    """Return the configuration files for a model.

    `digest` must change with the graph and its weights, since GE's cache trusts it.
    """
    try:
        draft = _Draft(os.path.basename(model))
        draft.shapes(inputs, buckets or {})
        if not isinstance(options, Mapping | None):
            raise Wrong(f"the options can't be {options!r}", 'write {"ge.exec.formatMode": 1}')
        for key, value in (options or {}).items():
            draft.option(key, value)
        draft.precision(precision, keep_float32)
        if deterministic:
            draft.put("ge.deterministic", "1")
        return draft.finish(digest)
    except Wrong as wrong:
        raise TranspileError(f"Lite configuration: {wrong.cause}\n  help: {wrong.fix}") from None


def _name(what: str, name: object) -> str:
    """Return a name, or raise if it could end a field. Neither of Lite's parsers has an escape."""
    if not isinstance(name, str) or not re.fullmatch(_NAME, name) or name.startswith("//"):
        raise Wrong(f"{what} can't be {name!r}", "use only letters, digits, `_`, `-`, `.` and `/`")
    return name


class _Draft:
    def __init__(self, model: str) -> None:
        self.model, self.stem = model, model.removesuffix(".mindir")
        self.offline: dict[str, dict[str, str]] = {name: {} for name in OFFLINE}
        self.online: dict[str, dict[str, str]] = {keys.CONTEXT: {"provider": "ge"}}
        self.online |= {name: {} for name in ONLINE}
        self.mode: str | None = None
        self.files: dict[str, str] = {}
        self.notes: list[str] = []

    def put(self, key: str, text: str) -> None:
        """Put a key into each file that has a section for it."""
        for sections in [self.online] if key in keys.RUNTIME_KEYS else [self.offline, self.online]:
            if section := keys.home(key, sections):
                values.check(section, key, text)
                sections[section][key] = text

    def put_file(self, key: str, kind: Kind, contents: Any) -> None:
        stem = re.sub(r"[^A-Za-z0-9_.-]", "_", self.stem)
        if stem != self.stem:  # CANN takes few characters in a path
            stem += "-" + _digest(self.stem)[:8]
        name = f"{stem}.{_SIDE_FILES[kind]}"
        self.files[name] = side_files.spell(kind, contents)
        self.put(key, f"./{name}")

    def shapes(self, inputs: Inputs, buckets: Buckets) -> None:
        sizes = self._buckets(inputs, buckets)
        only = iter(sizes.pop() if len(sizes) == 1 else ())
        listed: list[Input] = [
            (
                _name("the name of an input", name),
                [next(only, "-1") if size is None else str(size) for size in shape],
            )
            for name, shape in inputs
        ]
        if any("0" in some for some in (*sizes, *(shape for _, shape in listed))):
            self.notes.append("Lite takes no size of 0, so its files leave the shapes to the model")
            return
        if listed:
            self.offline[keys.BUILD]["input_shape"] = values.spell_inputs(listed)
        if sizes:
            self.offline[keys.BUILD] |= {"input_format": "ND", BUCKETS: values.spell_buckets(sizes)}
        scalar = next((name for name, shape in listed if not shape), None)
        if scalar and sizes:
            self.notes.append(
                f"Lite's runtime takes no shape for a scalar such as `{scalar}`, so online the"
                " shapes are fully dynamic; give it an axis of size 1 to have buckets"
            )
        if listed and not scalar:
            listed, sizes = values.by_name(listed, sizes)
            self.put("ge.inputShape", values.spell_inputs(listed))
            if sizes:
                self.online[keys.GRAPH][BUCKETS] = values.spell_buckets(sizes)
                self.put("ge.dynamicNodeType", "1")

    def _buckets(self, inputs: Inputs, buckets: Buckets) -> list[list[str]]:
        """For each distinct bucket, the size of every dynamic axis."""
        shapes = dict(inputs)
        if len(set(map(len, buckets.values()))) > 1:
            raise Wrong("the inputs have different numbers of buckets", "list equally many")
        for name, listed in buckets.items():
            values.choose("an input in `buckets`", name, shapes)
            for one in listed:
                pairs = zip(shapes[name], one)
                if len(one) != len(shapes[name]) or any(a not in (None, b) for a, b in pairs):
                    cause = f"the bucket {tuple(one)} doesn't fit `{name}`, {tuple(shapes[name])}"
                    raise Wrong(cause, "let buckets differ only in dynamic axes")
        axes = [(name, k) for name, shape in inputs for k, size in enumerate(shape) if size is None]
        if not buckets or not axes:
            return []
        if free := next((name for name, _ in axes if name not in buckets), None):
            self.notes.append(
                f"`{free}` has a dynamic axis and no buckets, and Lite can't mix the two, so its"
                " files are for fully dynamic shapes"
            )
            return []
        rows = zip(*([str(one[k]) for one in buckets[name]] for name, k in axes))
        return [list(row) for row in dict.fromkeys(rows)]

    def precision(self, precision: str, keep_float32: Sequence[str]) -> None:
        values.choose("`precision`", precision, _MODES)
        if isinstance(keep_float32, str):
            raise Wrong(f"`keep_float32` can't be {keep_float32!r}", f"write [{keep_float32!r}]")
        kept = [_name("an operator in `keep_float32`", one) for one in keep_float32]
        mode = self.mode or _MODES[precision]
        if kept and mode not in (_MODES["origin"], _MODES["fp32"], *keys.MIXED):
            if self.mode:
                raise Wrong(f"`keep_float32` can't go with {mode}", f"use {keys.MIXED[0]}")
            mode = _MODES["mixed_fp16"]
            self.notes.append(
                f"Lite keeps operators in float32 only in a mixed mode, so it has {mode}"
            )
        self.put(keys.PRECISION, mode)
        if kept and mode in keys.MIXED:
            both = (name for one in kept for name in (one, _ON_ASCEND.get(one, one)))
            contents = {"black-list": {"to-add": list(dict.fromkeys(both))}}
            self.put_file(keys.MIXLIST, Kind.MIXLIST, contents)

    def option(self, key: str, value: Any) -> None:
        if key in _DERIVED:
            raise Wrong(f"`{key}` isn't given as an option", _DERIVED[key])
        if not (section := keys.home(key, OFFLINE + ONLINE)):
            known = (one for one in keys.HOMES if keys.home(one, OFFLINE + ONLINE))
            close = values.nearest(str(key), known)
            fix = f"did you mean `{close}`?" if close else "see docs/lite.md for the options"
            raise Wrong(f"unknown option {key!r}", fix)
        kind = keys.SECTIONS[section][key]
        if kind is Kind.FILE:
            raise Wrong(f"`{key}` names a file of your own", "add it to the written configuration")
        value = _parsed(key, value)
        if isinstance(kind, Kind) and kind in _SIDE_FILES:
            self.put_file(key, kind, _contents(key, kind, value))
            return
        text = _text(key, kind, value)
        if key == keys.PRECISION:
            values.check(section, key, text)
            self.mode = text
        elif text:
            self.put(key, text)
        if key == "ge.graph_compiler_cache_dir":
            self.notes.append(f"GE's cache folder, {text}, must exist before the model is loaded")

    def finish(self, digest: str) -> Configuration:
        # The options are part of what GE compiles, so a change in them must miss its cache too.
        self.put("ge.graph_key", _digest(json.dumps([digest, self.online, self.files]))[:32])
        offline, online = f"{self.stem}.acl.cfg", f"{self.stem}.ge.cfg"
        texts = {
            offline: "# For converter_lite's --configFile.\n" + side_files.spell_ini(self.offline),
            online: "# For loading the model with GE.\n" + side_files.spell_ini(self.online),
        }
        beside = {f"./{name}": text.encode() for name, text in self.files.items()}
        for text in texts.values():  # options that are each right may not go together
            for fault in checker.check(Reading(text.encode()), beside.get):
                raise Wrong(fault.cause, fault.fix)
        flags = {
            "fmk": "MINDIR",
            "modelFile": self.model,
            "outputFile": f"{self.stem}_ascend",
            "optimize": "ascend_oriented",
            "configFile": offline,
        }
        command = shlex.join(["converter_lite", *(f"--{k}={v}" for k, v in flags.items())])
        return Configuration(texts | self.files, command, offline, online, tuple(self.notes))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def _parsed(key: str, value: Any) -> Any:
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise Wrong(f"`{key}` isn't JSON: {error}", "put names in double quotes") from None


def _text(key: str, kind: keys.Values, value: Any) -> str:
    if isinstance(value, bool):
        value = str(value).lower() if isinstance(kind, tuple) and "true" in kind else int(value)
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif kind is Kind.PLUGINS and isinstance(value, list | tuple):
        value = ",".join(_name(f"a fusion in `{key}`", one) for one in value) or "None"
    elif key == "op_attrs" and isinstance(value, Mapping):
        if not all(isinstance(one, Mapping) for one in value.values()):
            fix = 'write it as {"FlashAttention": {"input_layout": "BSH"}}'
            raise Wrong(f"`{key}` can't be {value!r}", fix)
        triples = ((op, *pair) for op, attributes in value.items() for pair in attributes.items())
        value = ";".join(":".join(_name(f"a part of `{key}`", str(k)) for k in t) for t in triples)
        if not value:
            return ""
    if isinstance(kind, tuple):
        values.choose(f"`{key}`", str(value), kind)
    if not isinstance(value, int | str) or not re.fullmatch(_TEXT, str(value)):
        fix = "Lite has no escapes, so use only letters, digits, single spaces and `_-./|~+@,:;`"
        raise Wrong(f"`{key}` can't be {value!r}", fix)
    return str(value)


def _contents(key: str, kind: Kind, value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise Wrong(f"`{key}` can't be {value!r}", "give the file's contents, as a dict or JSON")
    if kind is Kind.SWITCHES and "Switch" not in value:
        value = {"Switch": value}
    try:
        side_files.check_contents(kind, value)
    except Wrong as wrong:
        raise Wrong(f"`{key}`: {wrong.cause}", wrong.fix) from None
    groups = value["Switch"] if kind is Kind.SWITCHES else value
    named = {
        group: {_name(f"a name in `{key}`", name): one for name, one in entries.items()}
        for group, entries in groups.items()
    }
    return {"Switch": named} if kind is Kind.SWITCHES else named
