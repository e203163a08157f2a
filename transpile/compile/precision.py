"""The `precision` option: check it, turn it into casts in a graph spec, and say what it did.

Whatever compiles or saves the graph spec afterwards has the casts in its graph.
"""

from __future__ import annotations

import importlib
import types
from collections.abc import Iterable
from typing import Any

from transpile.frontend import sources
from transpile.options import Options
from transpile.passes.analyse.causes import Cause
from transpile.passes.results import Transpiled
from transpile.passes.sites import Refusal
from transpile.runtime import backends, build_context
from transpile.runtime.backends import GraphSpec
from transpile.runtime.errors import Problem, TranspileError, suggestion
from transpile.runtime.precision import DTYPES, Casting, Outcome, Policy

WITHOUT = ", so `precision` doesn't apply"

_building: list[Precision] = []
"""The precision of each graph that is being built."""


def outer_has_precision() -> bool:
    return bool(_building)


class Precision:
    """The option, for one function. With "origin" it is false, and changes nothing."""

    def __init__(self, function: types.FunctionType, options: Options) -> None:
        self.mode, self.keep = options.precision, options.keep_float32
        self.name = function.__name__
        self.place = function.__code__.co_filename, function.__code__.co_firstlineno

    def __bool__(self) -> bool:
        return self.mode != "origin"

    def _is_like(self, other: Precision) -> bool:
        return (self.mode, {*self.keep}) == (other.mode, {*other.keep})

    def _error(self, cause: str, fix: str, line: int = 0) -> TranspileError:
        file, line = sources.place(line) if line else self.place
        return TranspileError(Problem(file, line, "", cause, fix))

    def policy(self, framework: str) -> Policy:
        casting = _casting(framework)
        every = [*casting.PRODUCTS, *casting.ARITHMETIC]
        known = {*casting.operators(), *(family[0] for family in every)}
        for name in self.keep:
            if name not in known:
                raise self._error(
                    f"`keep_float32` names {name!r}, and {framework} has no such operator",
                    _nearest(name, known),
                )
        related = [family for family in every if not set(family).isdisjoint(self.keep)]
        kept = frozenset(self.keep).union(*related)
        chosen = casting.PRODUCTS if self.mode.startswith("mixed") else every
        return Policy(self.mode, frozenset[str]().union(*chosen) - kept, kept)

    def check(self, transpiled: Transpiled, wrappers: Iterable[Any]) -> None:
        """Raise unless the mode suits the device, the function's effects and its callees."""
        self.check_callees(wrappers)
        if self:
            self.check_device(transpiled.framework)
            self.check_effects(transpiled)

    def check_device(self, framework: str) -> None:
        """Raise unless this machine can run the mode. A graph that is only saved needn't ask."""
        casting = _casting(framework)
        if self and not casting.supports(DTYPES[self.mode]):
            others = [repr(mode) for mode, dtype in DTYPES.items() if casting.supports(dtype)]
            raise self._error(
                f"`precision` can't be {self.mode!r} here: {framework} can't multiply "
                f"{DTYPES[self.mode]} matrices on this {backends.load(framework).device().upper()}",
                f"use one of {', '.join(others)}, or a device that has {DTYPES[self.mode]}",
            )

    def check_effects(self, transpiled: Transpiled) -> None:
        """Raise if the mode would round the weights that the function updates."""
        updates = [one for one in transpiled.survey.graph_effects if one.cause == Cause.UPDATE]
        if self.mode == "fp16" and updates:
            raise self._error(
                f"`precision` can't be 'fp16' for `{self.name}`, which would round its weights: "
                f"{updates[0].why}",
                "use 'mixed_fp16' to train",
                updates[0].line,
            )

    def check_callees(self, wrappers: Iterable[Any]) -> None:
        """Refuse a function that calls one with another precision, since a graph has only one."""
        for wrapper in wrappers:
            planner = getattr(getattr(wrapper, "cache_info", None), "__self__", None)
            inner = getattr(planner, "precision", None)
            if inner and not self._is_like(inner):
                cause = f"it uses `{inner.name}`, which has a `precision` of its own"
                raise Refusal("F304", 0, cause, "give both the same `precision`")

    def apply(self, spec: GraphSpec, framework: str, wrappers: Iterable[Any] = ()) -> Outcome:
        """Put the casts into the spec, which must then be built in the same `build_context.scope`.

        `wrappers` are the decorated functions that the body can reach.
        """
        if not self:
            return Outcome()
        with build_context.scope():
            _building.append(self)
            build_context.afterwards(_building.pop)
        return _casting(framework).apply(spec, self.policy(framework), wrappers)

    def in_outer_graph(self) -> Problem | None:
        """Return the warning that an outer MindSpore graph compiles this in its first caller's
        precision.
        """
        if not self or (_building and self._is_like(_building[-1])):
            return None
        cause = f"`{self.name}` is part of an outer MindSpore graph{WITHOUT}"
        fix = "compile the outer function with `auto_graph`, and give that the `precision`"
        return Problem(*self.place, "", cause, fix)

    def notes(self, outcome: Outcome) -> list[str]:
        if not self:
            return []
        dtype = DTYPES[self.mode]
        if not outcome.told:
            what = "products and convolutions" if self.mode.startswith("mixed") else "arithmetic"
            but = f", but for {', '.join(self.keep)}" if self.keep else ""
        else:
            what, but = ", ".join(sorted(outcome.cast)) or "no operator", ""
        notes = [f"precision {self.mode!r} casts {what} to {dtype}{but}"]
        if outcome.without_kernel:
            names = ", ".join(sorted(outcome.without_kernel))
            notes.append(f"the device has no {dtype} kernel for {names}")
        return notes

    def problems(self, outcome: Outcome) -> list[Problem]:
        """Return a warning for each part of the graph that the mode didn't reach."""
        return [
            Problem(
                *self.place,
                "",
                f"`{self.name}` calls `{callee}`, a `tf.function` with a graph of its own{WITHOUT}"
                " there",
                f"remove `tf.function` from `{callee}`",
            )
            for callee in sorted(outcome.unreached)
        ]

    def eager_call(self) -> Problem:
        """Return the warning that a call runs eagerly, and so without the mode."""
        cause = f"one call of `{self.name}` runs eagerly{WITHOUT} to it"
        fix = "build its layers and optimizers first, and keep its indices in range"
        return Problem(*self.place, "", cause, fix)


def _casting(framework: str) -> Casting:
    backends.load(framework)  # says what to install, where the import would not
    return importlib.import_module(f"transpile.runtime.{framework}.precision")


def _nearest(name: str, known: set[str]) -> str:
    same = [one for one in sorted(known) if one.lower() == name.lower().replace("_", "")]
    hint = suggestion(same[0] if same else name, sorted(known))
    return hint if hint.startswith("did") else "name an operator, such as 'MatMul' or 'Softmax'"
