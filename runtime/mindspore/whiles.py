"""Write the `while` of a rolled loop, with one variable for each tensor that it carries.

MindSpore takes a tuple that a `while` carries for one whose length may vary, and can then do little
with it. So there is no one loop for every state, and each shape of state gets its own.
"""

from __future__ import annotations

import functools
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime import building, modules
from transpile.runtime.mindspore import shelf
from transpile.runtime.mindspore.branches import alike
from transpile.runtime.mindspore.staging import decides
from transpile.runtime.mindspore.values import truth

_COUNTED = """\
def loop(step, state, tensors, buffers, models, index, end):
    {unpack}
    while {test}:
        after, items = step({arguments})
        if steady(({state}, models), (after, items)):
            {update}
        index = index + one
    return {state}, ({buffers})
"""
_OPEN = """\
def loop(test, step, state, going):
    {unpack}
    while going:
        after = step(*{state})
        if steady({state}, after):
            {update}
        going = truth(test(*{state}))
    return {state}
"""


@decides
def _steady(state: Any, after: Any) -> bool:
    if not alike(state, after):
        raise building.ConditionFailed("the carried values change in shape or type between rounds")
    return True


_NAMESPACE = {
    "steady": _steady,
    "truth": truth,
    "one": Tensor(1, ms.int32),
    "gather": ops.Gather(),
    "scatter": ops.TensorScatterUpdate(),
    "reshape": ops.Reshape(),
    "expand": ops.ExpandDims(),
    "both": ops.LogicalAnd(),
    "negate": ops.LogicalNot(),
}


def _display(value: Any, path: str, paths: list[str]) -> str:
    """The source that rebuilds `value` from its tensors, whose paths are added to `paths`."""
    if isinstance(value, dict):
        pairs = (f"{key!r}: {_display(item, f'{path}[{key!r}]', paths)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        items = "".join(f"{_display(item, f'{path}[{k}]', paths)}, " for k, item in enumerate(value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    paths.append(path)
    return f"carried_{len(paths) - 1}"


@functools.cache
def _load(source: str) -> Any:
    return modules.load("loop", source, _NAMESPACE).loop


def _fill(template: str, unpack: list[str], update: list[str], paths: list[str], **more: str) -> str:
    unpack = [f"carried_{k} = state{path}" for k, path in enumerate(paths)] + unpack
    update = [f"carried_{k} = after{path}" for k, path in enumerate(paths)] + update
    holes = {"unpack": "\n    ".join(unpack), "update": "\n            ".join(update) or "pass"}
    return shelf.put(_load(template.format(**holes, **more)))


@decides
def counted(state: Any, tensors: Any, buffers: Any, stop: int | None) -> str:
    """A loop that reads a row of each tensor, and writes a row of each buffer, in every round."""
    paths: list[str] = []
    parts = [_display(item, f"[{k}]", paths) for k, item in enumerate(state)]
    rows, outputs = range(len(tensors)), range(len(buffers))
    write = "buffer_{0} = scatter(buffer_{0}, reshape(index, (1, 1)), expand(items[{0}], 0))"
    return _fill(
        _COUNTED,
        [f"tensor_{k} = tensors[{k}]" for k in rows] + [f"buffer_{k} = buffers[{k}]" for k in outputs],
        [write.format(k) for k in outputs],
        paths,
        state="(" + "".join(f"{part}, " for part in parts) + ")",
        test="index < end" if stop is None else f"both(index < end, negate({parts[stop]}))",
        arguments=", ".join([*parts, *(f"gather(tensor_{k}, index, 0)" for k in rows)]),
        buffers="".join(f"buffer_{k}, " for k in outputs),
    )


@decides
def open_ended(state: Any) -> str:
    """A loop that goes on while a test on its state holds."""
    _steady(state, state)
    paths: list[str] = []
    return _fill(_OPEN, [], [], paths, state=_display(state, "", paths))
