"""`f.export`, as a decorated function has it. The rest of this package is imported on first use."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Never

from transpile.compile.planner import Planner
from transpile.runtime.configuration import Default

if TYPE_CHECKING:
    from transpile.export.result import Exported

_SAME = Default.UNCHANGED


def exporting(planner: Planner, bound: tuple[Any, ...]) -> Callable[..., Exported]:
    """Return the `export` of a decorated function, which may be `bound` to an object."""

    def export(
        path: str | os.PathLike[str],
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        examples: Sequence[tuple[Any, ...]] | None = None,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        weights: Literal["inside", "external"] | None = None,
        random: bool = False,
        lite: bool | Mapping[str, Any] = False,
        dynamic: bool | Mapping[str, Sequence[int]] | None | Default = _SAME,
        buckets: Mapping[str, Sequence[Sequence[int]]] | None | Default = _SAME,
        precision: str | Default = _SAME,
        keep_float32: Sequence[str] | Default = _SAME,
        strategy: str | None | Default = _SAME,
        device: str | None | Default = _SAME,
        optimize: str | Default = _SAME,
        memory: int | str | None | Default = _SAME,
        **unknown: Never,
    ) -> Exported:
        """Write the graph as a file that runs with the framework alone.

        The file is loaded again and compared with eager code before it takes its place. The options
        from `dynamic` on are those of `auto_graph`, whose values hold unless they are given here.

        Args:
            path: A .mindir file, a .tflite file, or a folder for a SavedModel.
            *args: An example call. Each tensor becomes an input, and all else is fixed in the file.
            kwargs: The example's keyword arguments.
            examples: More tuples of arguments to compare on.
            inputs: Names for the file's inputs. By default they are named for the parameters.
            outputs: Names for the file's outputs.
            weights: Whether the weights are "inside" the graph's file, or "external" to it.
            random: Export a function that draws random numbers, and compare only its shapes.
            lite: Write MindSpore Lite's configuration too. A dict gives options of Lite's own.
            dynamic: The axes on which the file takes any size.
            buckets: The shapes that the file is to take.
            precision: The precision to compute in.
            keep_float32: Operators that a lower precision is to leave alone.
            strategy: A strategy to try first wherever it is safe.
            device: The device whose cost table picks the strategies.
            optimize: With "steps", a SavedModel's rolled loops use XLA where that is safe.
            memory: The most that a batched loop may hold at once.

        Returns:
            The files that were written, their inputs and outputs, and the checks that they passed.

        Raises:
            TranspileError: There can be no such file, or it differs from eager code.

        Example:
            print(predict.export("predict.mindir", x, mask, dynamic={"x": [0], "mask": [0]}))
        """
        passed = dict(locals())
        from transpile.export import exporter, request

        given = {name: passed[name] for name in request.OPTIONS if passed[name] is not _SAME}
        return exporter.export(planner, bound, path, args, given | unknown)

    return export
