"""What a mode of precision asks of a framework's operators."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from transpile.runtime.backends import GraphSpec

DTYPES = {"fp32": "float32", "fp16": "float16", "mixed_fp16": "float16", "mixed_bf16": "bfloat16"}
"""What each mode computes in."""

Families = list[list[str]]
"""Operators that one piece of source may become. The first name is the same on every framework."""


def families(text: str) -> Families:
    return [family.split("/") for family in text.split()]


@dataclass(frozen=True)
class Policy:
    """A mode, in the names of one framework's operators."""

    mode: str
    cast: frozenset[str]
    """The operators that compute in `dtype`."""
    kept: frozenset[str]
    """The operators that the user wants in float32."""

    @property
    def dtype(self) -> str:
        return DTYPES[self.mode]


@dataclass
class Outcome:
    """What a policy did to a graph. It is filled in as the graph is built."""

    told: bool = False
    """Whether the framework tells which operators were cast."""
    cast: set[str] = field(default_factory=set)
    without_kernel: set[str] = field(default_factory=set)
    unreached: set[str] = field(default_factory=set)
    """The functions that the framework compiles by themselves."""


class Casting(Protocol):
    """The `precision` module of a framework's package."""

    PRODUCTS: Families
    ARITHMETIC: Families

    def operators(self) -> Collection[str]:
        """The name of every operator that the framework has."""

    def supports(self, dtype: str) -> bool:
        """Whether the device multiplies matrices of this dtype."""

    def apply(self, spec: GraphSpec, policy: Policy, wrappers: Iterable[Any]) -> Outcome:
        """Give the graph spec a body that has the casts in it."""
