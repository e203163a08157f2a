"""What the driver is asked to compile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from transpile.compile.block_sharing import BlockSharing
from transpile.frontend.live import LiveFacts
from transpile.options import Options
from transpile.passes.analyse.flow import Env
from transpile.passes.target import Target
from transpile.runtime.objects.guards import Guards


@dataclass
class Request:
    """A function to compile, for arguments of given types."""

    function: Any
    arguments: Env
    facts: LiveFacts
    target: Target
    options: Options
    guards: Guards = field(default_factory=Guards)
    """Gets the guards on all that the graph bakes in."""
    values: Sequence[Any] = ()
    """The arguments themselves, whose objects are guarded too."""
    shares: bool = True
    """Whether repeated blocks are compiled once."""
    lowers: bool = False
    """Whether layers may be lowered to operators, by tracing them."""
    outer: BlockSharing | None = None
    """What the graph around this function shares, if that graph is ours."""
    plain_jit: bool = True
    """Whether the function may be compiled as written."""
