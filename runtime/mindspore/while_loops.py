"""Write the `while` of a rolled loop, with one variable for each tensor that it carries.

MindSpore takes a tuple that a `while` carries for one whose length may vary, and can then do little
with it. So there is no one loop for every state, and each shape of state gets its own.
"""

from __future__ import annotations

import functools
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime import build_context, modules
from transpile.runtime.forms import plain
from transpile.runtime.mindspore import function_table
from transpile.runtime.mindspore.branches import alike
from transpile.runtime.mindspore.sizes import any_dynamic, rows_at
from transpile.runtime.mindspore.staging import decides
from transpile.runtime.mindspore.values import truth

# A graph with control flow can't return an empty tuple, so `iterations` returns a flat one.
_COUNTED = """\
def iterations(step, state, tensor, buffer, model, index, end):
    {unpack}
    while {test}:
        after = step({arguments})
        steady(model, after)
        {update}
    return {flat}{buffers}index,


def loop(step, state, tensors, buffers, model, index, end):
    {flat}{buffers}index, = iterations(step, state, tensors, buffers, model, index, end)
    return {result}
"""
_OPEN = """\
def iterations(test, step, state, model, going):
    {unpack}
    while going:
        after = step({state})
        steady(model, after)
        {update}
        going = truth(test({state}))
    return {flat}going,


def loop(test, step, state, model, going):
    {flat}going, = iterations(test, step, state, model, going)
    return {result}
"""


@decides
def _steady(state: Any, after: Any) -> bool:
    if not alike(state, after):
        raise build_context.ConditionFailed(plain.UNSTEADY)
    return True


_NAMESPACE = {
    "steady": _steady,
    "truth": truth,
    "add": ops.Add(),
    "less": ops.Less(),
    "one": Tensor(1, ms.int32),
    "detach": ops.stop_gradient,
    "cast": ops.Cast(),
    "int32": ms.int32,
    "flag": ms.bool_,
    "gather": ops.Gather(),
    "rows_at": rows_at,
    "scatter": ops.TensorScatterUpdate(),
    "reshape": ops.Reshape(),
    "expand": ops.ExpandDims(),
    "both": ops.LogicalAnd(),
    "negate": ops.LogicalNot(),
}


def _display(value: Any, path: str, paths: list[str]) -> str:
    """The source that rebuilds `value` from its tensors, whose paths are added to `paths`."""
    if isinstance(value, dict):
        pairs = (
            f"{key!r}: {_display(item, f'{path}[{key!r}]', paths)}" for key, item in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        items = "".join(
            f"{_display(item, f'{path}[{k}]', paths)}, " for k, item in enumerate(value)
        )
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    name = f"carried_{len(paths)}"
    if value.dtype == ms.bool_:  # no kernel adds up the gradients of flags, so carry an integer
        paths.append(f"cast({{}}{path.replace('{', '{{').replace('}', '}}')}, int32)")
        return f"detach(cast({name}, flag))"
    paths.append("{}" + path.replace("{", "{{").replace("}", "}}"))
    return name


@functools.cache
def _load(source: str) -> Any:
    return modules.load("loop", source, _NAMESPACE).loop


def _unpacking(name: str, count: int) -> list[str]:
    """Return the line that unpacks a tuple, which MindSpore compiles several times as fast as
    subscripts.
    """
    return ["".join(f"{name}_{k}, " for k in range(count)) + f"= {name}"] * bool(count)


def _fill(
    template: str,
    state: Any,
    outputs: int,
    unpack: list[str],
    update: list[str],
    bare: bool,
    unroll: int = 1,
    **more: Any,
) -> str:
    """Return a loop's source from a template. If `bare`, a single result isn't put in a tuple."""
    paths: list[str] = []
    parts = [_display(item, f"_{k}", paths) for k, item in enumerate(state)]
    width = len(state) + outputs
    unpack = [f"carried_{k} = {path.format('state')}" for k, path in enumerate(paths)] + unpack
    update = [f"carried_{k} = {path.format('after')}" for k, path in enumerate(paths)] + update
    given = ["after_0 = after"] if width == 1 else _unpacking("after", width)
    results = [*parts, *(f"buffer_{k}" for k in range(outputs))]
    holes = {hole: fill(parts) for hole, fill in more.items()}
    again = [f"after = step({holes.get('arguments')})", *given, *update] * (unroll - 1)
    source = template.format(
        unpack="\n    ".join(_unpacking("state", len(state)) + unpack),
        update="\n        ".join(given + update + again),
        result=results[0] if bare and width == 1 else f"({''.join(f'{r}, ' for r in results)})",
        state="".join(f"{part}, " for part in parts),
        flat="".join(f"carried_{k}, " for k in range(len(paths))),
        **holes,
    )
    return function_table.put(_load(source))


@decides
def counted(
    state: Any, tensors: Any, buffers: Any, stop: int | None, bare: bool, unroll: int = 1
) -> str:
    """A loop that reads a row of each tensor, and writes a row of each buffer, in every iteration.

    It runs `unroll` iterations between tests, so that must divide the count.
    """
    rows, outputs = range(len(tensors)), range(len(buffers))
    dynamic = any_dynamic((state, tensors, buffers))
    read = "rows_at(tensor_{}, index)" if dynamic else "gather(tensor_{}, index, 0)"
    # No kernel gives the gradient of a row of flags, though it would be dropped.
    reads = [(f"detach({read})" if tensors[k].dtype == ms.bool_ else read).format(k) for k in rows]
    write = "buffer_{0} = scatter(buffer_{0}, reshape(index, (1, 1)), expand(after_{1}, 0))"
    return _fill(
        _COUNTED,
        state,
        len(buffers),
        _unpacking("tensor", len(tensors)) + _unpacking("buffer", len(buffers)),
        [*(write.format(k, len(state) + k) for k in outputs), "index = add(index, one)"],
        bare,
        unroll,
        test=lambda parts: (
            "less(index, end)" if stop is None else f"both(less(index, end), negate({parts[stop]}))"
        ),
        arguments=lambda parts: ", ".join([*parts, *reads]),
        buffers=lambda _: "".join(f"buffer_{k}, " for k in outputs),
    )


@decides
def open_ended(state: Any) -> str:
    """A loop that goes on while a test on its state holds."""
    _steady(state, state)
    return _fill(_OPEN, state, 0, [], [], bare=False)
