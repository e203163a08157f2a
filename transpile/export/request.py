"""The options of `export`, checked before any work is done."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transpile import options as settings
from transpile.options import Options
from transpile.runtime.errors import TranspileError, suggestion

MINDIR, SAVED_MODEL, TFLITE = "MindIR", "SavedModel", "TensorFlow Lite"

_SUFFIXES = {".mindir": MINDIR, ".tflite": TFLITE}
_OTHER_FORMATS = (".air", ".ckpt", ".h5", ".keras", ".ms", ".om", ".onnx", ".pb", ".py")
_OWN = ("kwargs", "examples", "inputs", "outputs", "weights", "random", "lite")
_SHARED = (
    *("dynamic", "buckets", "precision", "keep_float32"),
    *("strategy", "device", "optimize", "memory"),
)
"""The options of `auto_graph` that mean something to a file."""
OPTIONS = (*_OWN, *_SHARED)


@dataclasses.dataclass(frozen=True)
class Request:
    path: Path
    format: str
    options: Options
    kwargs: Mapping[str, Any]
    examples: Sequence[Sequence[Any]]
    inputs: Sequence[str] | None
    outputs: Sequence[str] | None
    weights: str | None
    random: bool
    lite: Mapping[str, Any] | None
    """Further options for MindSpore Lite's configuration. None if there is to be none."""

    @property
    def framework(self) -> str:
        return "mindspore" if self.format == MINDIR else "tensorflow"


def parse(path: Any, given: Mapping[str, Any], decorated: Options) -> Request:
    for name in given:
        if name not in OPTIONS:
            hint = suggestion(name, OPTIONS)
            raise TranspileError(f"`export` has no option `{name}`\n  help: {hint}")

    def option(name: str, default: Any, fits: bool, fix: str) -> Any:
        if given.get(name) is None:
            return default
        if not fits:
            raise TranspileError(f"`{name}` can't be {given[name]!r:.80}\n  help: {fix}")
        return given[name]

    target, form = _target(path)
    places = ("inside",) if form == TFLITE else ("inside", "external")
    examples, lite = given.get("examples"), given.get("lite")
    if lite not in (None, False) and form != MINDIR:
        raise TranspileError(
            f"`lite` configures MindSpore Lite, which doesn't read a {form} file\n"
            "  help: leave it out"
        )
    lite = option("lite", False, isinstance(lite, bool | Mapping), "use True, or a dict of options")
    names = "list distinct names of letters, digits and underscores"
    return Request(
        target,
        form,
        _override(decorated, {name: given[name] for name in _SHARED if name in given}),
        option("kwargs", {}, isinstance(given.get("kwargs"), Mapping), "use a dict"),
        option(
            "examples",
            (),
            isinstance(examples, list | tuple) and all(type(one) is tuple for one in examples),
            "list a tuple of arguments for each, as in [(x,), (y,)]",
        ),
        option("inputs", None, _are_names(given.get("inputs")), names),
        option("outputs", None, _are_names(given.get("outputs")), names),
        option(
            "weights",
            None,
            given.get("weights") in places,
            f"a {form} file has them {' or '.join(map(repr, places))}",
        ),
        option("random", False, isinstance(given.get("random"), bool), "use True or False"),
        None if lite is False else {} if lite is True else lite,
    )


def _target(path: Any) -> tuple[Path, str]:
    fix = "name a .mindir file, a .tflite file, or a folder for a SavedModel"
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise TranspileError(f"`export` takes a path first, and not {path!r:.80}\n  help: {fix}")
    target = Path(os.path.realpath(text))
    if target.suffix.lower() in (*_OTHER_FORMATS, *_SUFFIXES) and target.suffix not in _SUFFIXES:
        raise TranspileError(f"`export` can't write a {target.suffix} file\n  help: {fix}")
    return target, _SUFFIXES.get(target.suffix, SAVED_MODEL)


def _are_names(names: Any) -> bool:
    if not isinstance(names, list | tuple):
        return False
    plain = all(isinstance(one, str) and re.fullmatch(r"[A-Za-z]\w*", one, re.A) for one in names)
    return plain and len({one.lower() for one in names}) == len(names)


def _override(decorated: Options, given: dict[str, Any]) -> Options:
    mode = given.get("precision", decorated.precision)
    if mode in ("origin", "fp32"):
        given = {"keep_float32": ()} | given
    chosen = settings.parse(given | {"precision": mode})
    of_shapes = {name for name in ("dynamic", "buckets") if name in given}
    shapes = {name: getattr(chosen.shapes, name) for name in of_shapes}
    return dataclasses.replace(
        decorated,
        **{name: getattr(chosen, name) for name in given.keys() - of_shapes},
        shapes=dataclasses.replace(decorated.shapes, **shapes),
    )
