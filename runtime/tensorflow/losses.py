"""Make `layer.add_loss` work across a graph's edge.

Keras keeps such losses in Python lists, which a call clears and fills. A trace does that to
temporary lists. The graph returns the losses, and each run does the same to the real lists.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from transpile.runtime.call.compiled import CheckFailed


class _Log(list[Any]):
    """Takes the place of a layer's list while the graph is traced."""

    def __init__(self, earlier: list[Any]) -> None:
        super().__init__(earlier)
        self.earlier, self.cleared, self.read_earlier = earlier, False, False

    def clear(self) -> None:
        self.cleared = True
        super().clear()

    def __setitem__(self, key: Any, value: Any) -> None:
        self.cleared |= key == slice(None)  # as Keras clears it from 3.16 on
        super().__setitem__(key, value)

    def __getitem__(self, key: Any) -> Any:
        self.read_earlier |= not self.cleared
        return super().__getitem__(key)

    def added(self) -> list[Any]:
        return [*self][0 if self.cleared else len(self.earlier) :]


class Losses:
    """What one trace did to the losses of some layers, which are known by their positions."""

    def __init__(self) -> None:
        self.cleared: list[int] = []
        self.added: list[int] = []
        """The layer of each of the graph's last outputs."""
        self.read: dict[int, list[Any]] = {}
        """The losses of earlier calls that the graph has baked in."""

    @contextlib.contextmanager
    def recorded(self, layers: Sequence[Any], outputs: list[Any]) -> Iterator[None]:
        """Trace inside this. The losses that the trace adds are appended to `outputs`."""
        logs = [_Log(layer._losses) for layer in layers]
        for layer, log in zip(layers, logs):
            vars(layer)["_losses"] = log
        try:
            yield
        finally:
            for layer, log in zip(layers, logs):
                vars(layer)["_losses"] = log.earlier
        self.cleared = [k for k, log in enumerate(logs) if log.cleared]
        self.read = {k: log.earlier[:] for k, log in enumerate(logs) if log.read_earlier}
        self.added = [k for k, log in enumerate(logs) for _ in log.added()]
        outputs += [loss for log in logs for loss in log.added()]

    def check(self, layers: Sequence[Any]) -> None:
        for position, baked in self.read.items():
            now = layers[position]._losses[:]
            if len(now) != len(baked) or not all(map(operator.is_, now, baked)):
                raise CheckFailed(
                    f"it reads the `losses` that another call left in `{layers[position].name}`",
                    "call the layer inside the function, or pass its losses in",
                )

    def replay(self, layers: Sequence[Any], outputs: Sequence[Any]) -> None:
        for position in self.cleared:
            layers[position]._losses.clear()
        for position, loss in zip(self.added, outputs[len(outputs) - len(self.added) :]):
            layers[position]._losses.append(loss)
