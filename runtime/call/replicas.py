"""A replica's part of a distributed step, where it can't have a graph of its own."""

from __future__ import annotations

import traceback
from typing import Any

from transpile.runtime import build_context
from transpile.runtime.backends import GraphSpec, Input
from transpile.runtime.objects import signature


class Inline:
    """Runs a body in its caller's graph, the only place where it can wait for the other replicas.

    It runs outside `build_context.LOCK`, which those replicas may need.
    """

    def __init__(self, spec: GraphSpec, refusal: Exception) -> None:
        self.body, self.call = spec.body, (spec.args, spec.kwargs)
        self.frames = traceback.extract_tb(refusal.__traceback__)
        """The stack at the first wait, outermost first."""
        planned = build_context.current() == build_context.STRICT
        self.mode = build_context.STRICT if planned else build_context.PLAIN
        """The helpers' mode. A rolled loop can't wait, so an emitted file rolls none."""

    def __call__(self, *inputs: Any) -> Any:
        args, kwargs = signature.rebuild(
            self.call, lambda leaf: inputs[leaf.position] if type(leaf) is Input else leaf
        )
        with build_context.thread_mode(self.mode):
            return self.body(*args, **kwargs)
