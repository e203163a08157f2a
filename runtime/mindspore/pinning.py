"""Keep a graph right when `set_data` gives one of its weights new memory.

A graph that has run goes on reading the old memory, in silence, so it has to be compiled again.
For a weight that keeps moving, such as a learning rate, the new graph gets a private buffer, and
the weight's values are copied in and out around each run.
"""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime import build_context

_SMALL = 4096
"""A weight with more elements may move once, as when a checkpoint is loaded, and get no buffer."""

_moves: collections.Counter[int] = collections.Counter()
"""How often each weight has been seen to move, by its `id`."""


class Pinned:
    """Runs a graph, and notices when one of its weights has moved."""

    def __init__(self, run: Callable[..., Any], weights: Sequence[Any], updates: bool) -> None:
        self.run, self.updates = run, updates
        moving = [_moves[id(one)] > (one.size > _SMALL) for one in weights]
        self.fixed = [one for one, moves in zip(weights, moving) if not moves]
        self.buffered = [
            (w, ops.zeros(w.shape, w.dtype)) for w, moves in zip(weights, moving) if moves
        ]
        self.addresses: list[int] | None = None
        self.counted = False
        self.trained = [one for one in weights if updates and one.requires_grad]
        self.hooks = [*map(Tensor.hooks, self.trained)]

    def __call__(self, *inputs: Any) -> Any:
        result = self._with_buffers(inputs) if self.buffered else self.run(*inputs)
        if self.addresses is None:
            self.addresses = [*map(Tensor.data_ptr, self.fixed)]
        return result

    def _with_buffers(self, inputs: Sequence[Any]) -> Any:
        with build_context.LOCK:
            with ms._no_grad():
                own = [Tensor(weight) for weight, _ in self.buffered]  # each shares its memory
                for (weight, buffer), memory in zip(self.buffered, own):
                    buffer.copy_(memory)
                    weight.assign_value(buffer)
            try:
                return self.run(*inputs)
            finally:
                with ms._no_grad():
                    for (weight, buffer), memory in zip(self.buffered, own):
                        if self.updates:
                            memory.copy_(buffer)
                        weight.assign_value(memory)

    def has_its_hooks(self) -> bool:
        """Whether the weights have the hooks that a gradient inside the graph was compiled with."""
        return [*map(Tensor.hooks, self.trained)] == self.hooks

    def holds(self) -> bool:
        """Whether the graph still reads its weights."""
        if any(weight.shape != buffer.shape for weight, buffer in self.buffered):
            return False
        now = [*map(Tensor.data_ptr, self.fixed)] if self.addresses else self.addresses
        if now != self.addresses and not self.counted:
            self.counted = True
            for weight, old, new in zip(self.fixed, self.addresses or (), now or ()):
                if old != new:
                    _moves[id(weight)] += 1
                    weakref.finalize(weight, _moves.pop, id(weight), None)
        return now == self.addresses
