"""The options of `auto_graph`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from transpile.passes.sites import STRATEGIES
from transpile.runtime import sizes
from transpile.runtime.backends import NAMES
from transpile.runtime.call import shapes
from transpile.runtime.call.shapes import Shapes
from transpile.runtime.errors import TranspileError, suggestion

_CHOICES: dict[str, Sequence[Any]] = {
    "framework": (None, *NAMES),
    "strict": (False, True),
    "verify": (False, True),
    "strategy": (None, *STRATEGIES),
    "constants": ("stack", "parameter"),
    "device": (None, "cpu", "gpu", "ascend"),
    "optimize": ("balanced", "first_call", "steps"),
    "precision": ("origin", "fp32", "fp16", "mixed_fp16", "mixed_bf16"),
    "jit_compile": (None, False, True),
    "reduce_retracing": (False, True),
    "jit_level": (None, "O0", "O1"),
    "backend": (None, "ms_backend", "GE"),
}
_FREE = ("dynamic", "buckets", "keep_float32", "memory", "input_signature")
_OF_JIT = {"tensorflow": ("jit_compile",), "mindspore": ("jit_level", "backend")}
_NATIVE = ("jit_compile", "input_signature", "jit_level", "backend")
_NOT_LOWER = ("origin", "fp32")


@dataclasses.dataclass(frozen=True)
class Options:
    framework: str | None = None
    strict: bool = False
    verify: bool = False
    strategy: str | None = None
    constants: str = "stack"
    device: str | None = None
    optimize: str = "balanced"
    shapes: Shapes = dataclasses.field(default_factory=Shapes)
    precision: str = "origin"
    keep_float32: tuple[str, ...] = ()
    memory: int | None = None
    """The most bytes that batching a loop may take."""
    jit_compile: bool | None = None
    input_signature: tuple[Any, ...] | None = None
    jit_level: str | None = None
    backend: str | None = None
    others: tuple[tuple[str, Any], ...] = ()
    """The further options of a jit that has been replaced, which are passed on as they are."""

    def for_jit(self, framework: str) -> dict[str, Any]:
        """Return the options that the framework's own jit takes."""
        chosen = {name: getattr(self, name) for name in _OF_JIT[framework]}
        return {name: one for name, one in chosen.items() if one is not None} | dict(self.others)

    def over(self, replaced: dict[str, Any]) -> Options:
        """Return these options, completed by those of a jit that `auto_graph` replaces."""
        rest = dict(replaced)
        relaxed = rest.pop("reduce_retracing", False) or self.shapes.relaxed
        given = {name: rest.pop(name) for name in _NATIVE if name in rest}
        chosen = {name: one for name, one in given.items() if getattr(self, name) is None}
        shapes = dataclasses.replace(self.shapes, relaxed=relaxed)
        return dataclasses.replace(self, **chosen, shapes=shapes, others=tuple(rest.items()))


def check(name: str, value: Any) -> None:
    if name not in _CHOICES:
        hint = suggestion(name, [*_CHOICES, *_FREE])
        raise TranspileError(f"unknown option `{name}`\n  help: {hint}")
    if not any(type(value) is type(choice) and value == choice for choice in _CHOICES[name]):
        hint = suggestion(value, _CHOICES[name])
        raise TranspileError(f"`{name}` can't be {value!r}\n  help: {hint}")


def parse(given: dict[str, Any]) -> Options:
    """Check the options that are given, and fill in the others."""
    chosen = {name: value for name, value in given.items() if name not in _FREE}
    if chosen.get("constants") is None:
        chosen["constants"] = "parameter" if given.get("strategy") == "parameter" else "stack"
    for name, value in chosen.items():
        check(name, value)
    if given.get("keep_float32") and (mode := given.get("precision", "origin")) in _NOT_LOWER:
        raise TranspileError(
            f"`keep_float32` means nothing when `precision` is {mode!r}\n"
            "  help: remove it, or set `precision` to 'fp16', 'mixed_fp16' or 'mixed_bf16'"
        )
    axes = shapes.parse(given.get("dynamic"), given.get("buckets"))
    relaxed = chosen.pop("reduce_retracing", False)
    return Options(
        **chosen,
        shapes=dataclasses.replace(axes, relaxed=relaxed),
        input_signature=_specs(given.get("input_signature")),
        keep_float32=_operators(given.get("keep_float32", ())),
        memory=None if given.get("memory") is None else sizes.parse("memory", given["memory"]),
    )


def _specs(specs: Any) -> tuple[Any, ...] | None:
    if specs is not None and not isinstance(specs, list | tuple):
        raise TranspileError(
            f"`input_signature` can't be {specs!r}\n"
            "  help: list a `tf.TensorSpec` for each argument"
        )
    return None if specs is None else tuple(specs)


def _operators(names: Any) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or not all(isinstance(one, str) for one in names):
        raise TranspileError(
            f"`keep_float32` can't be {names!r}\n"
            '  help: list the names of operators, as in ["Softmax"]'
        )
    return tuple(names)
