"""Compile a repeated Cell once: a `no_inline` function that takes each Cell's weights in turn."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
from mindspore import nn

from transpile.runtime import modules
from transpile.runtime.mindspore import function_table, layers, nesting, outer_graph, staging
from transpile.runtime.mindspore.function_table import FUNCTIONS
from transpile.runtime.mindspore.gradients import differentiating
from transpile.runtime.mindspore.lifting import HANDED_ON, Lifter, items_of
from transpile.runtime.mindspore.lowering.cells import as_written, lowered, rewritten
from transpile.runtime.objects.functions import is_library, unwrap
from transpile.runtime.objects.repeated import CannotShare, Group, RepeatedBlocks

_LONG_RUN = 16
_REDRAWN = (
    "it draws random numbers, and a tape outside the graph would draw others for the gradient;"
    " take the gradient inside the decorated function"
)

Lift = nesting.Specialise
"""Gives the function that takes weights first, for the other arguments of a call."""


def shared_call(target: Any, repeats: RepeatedBlocks) -> Callable[..., Any]:
    if isinstance(target, types.FunctionType):
        return _gradient(target, repeats) if is_library(target) else _function(target, repeats)
    lifter = _outer(repeats)
    if isinstance(target, types.MethodType) and not is_library(unwrap(target.__func__)):
        method = _rewritten(unwrap(target.__func__), target.__self__, repeats)
        return lifter.load(lifter.forwarding(f"{lifter.bind(method, 'method')}(None, "))
    return lifter.load(_called(lifter, target))


def _called(lifter: Lifter, target: Any) -> str:
    return lifter.forwarding("{}({}, ".format(*lifter.callee(target)))


def _calls(lifter: Lifter, cells: Sequence[Any]) -> list[str]:
    """Return the name to call for each Cell, which is the Cell's own if nothing in it is shared."""
    return [
        _called(lifter, one) if lifter.concerns(one) else lifter.bind(one, "cell") for one in cells
    ]


def shared_calls(
    targets: Sequence[Any], repeats: RepeatedBlocks, chained: bool
) -> Callable[[], Any]:
    lifter, names = _outer(repeats), list[str]()

    def long_run(cell: Any) -> Any:
        return chained and counts[repeats.key(cell)] >= _LONG_RUN and _shared(cell, repeats) or None

    counts = collections.Counter(map(repeats.key, targets))
    for block, run in itertools.groupby(targets, long_run):
        cells = list(run)
        if block and len(cells) >= _LONG_RUN:
            size = math.isqrt(len(cells))
            several = lifter.bind(_in_a_row(block, size, repeats), "blocks")
            while len(cells) >= size:
                weights = lifter.bind(tuple(map(repeats.weights, cells[:size])), "weights")
                names.append(lifter.forwarding(f"{several}({weights}, "))
                del cells[:size]
        if chained and not block and all(_may_lower(one, repeats) for one in cells):
            names.append(lifter.forwarding(f"{lifter.bind(_row(cells, repeats), 'row')}(None, "))
            continue
        names += _calls(lifter, cells)
    items = "".join(f"        {name},\n" for name in names)
    lifter.definitions.append(f"def shared_calls():\n    return (\n{items}    )")
    return lifter.load("shared_calls")


def _in_a_row(block: Callable[..., Any], size: int, repeats: RepeatedBlocks) -> Callable[..., Any]:
    """Return one function that calls `size` blocks, since a step slows with the square of its
    calls.
    """
    calls = "".join(f"    x = block(weights[{k}], x, *args, **kwargs)\n" for k in range(size))
    source = f"def blocks(weights, x, *args, **kwargs):\n{calls}    return x\n"
    blocks = modules.load_for_build("lifted", source, {"block": block}).blocks
    return _dispatcher(lambda *_: blocks, Group(), functools.partial(repeats.inlines, None))


def _function(function: Any, repeats: RepeatedBlocks) -> Callable[..., Any]:
    return nesting.entries(lambda args, kwargs: repeats.rewrite(function, args, kwargs, False))[0]


def _gradient(function: Any, repeats: RepeatedBlocks) -> Callable[..., Any]:
    """Return a copy of what `value_and_grad` gave, which differentiates a shared call instead."""
    found = differentiating(function, lambda inner: shared_call(unwrap(inner), repeats))
    if found is None:
        raise CannotShare("it isn't known what this gradient calls")
    return found


def _outer(repeats: RepeatedBlocks, parsed: Sequence[Any] = ()) -> Lifter:
    """Return a lifter that lifts no weight, and opens the Cells on the way to a repeated one.

    `parsed` are Cells whose trace has failed.
    """

    def replacement(cell: Any) -> tuple[Any, Any] | None:
        if not isinstance(cell, nn.Cell):
            return None
        if _may_lower(cell, repeats) and not any(cell is one for one in parsed):
            return _row([cell], repeats), None
        if (shared := _shared(cell, repeats)) is not None:
            return shared, repeats.weights(cell)
        if _has_sites(cell, repeats):
            return _rewritten(unwrap(type(cell).construct), cell, repeats), None
        return None

    def concerns(value: Any) -> bool:
        value = value.__self__ if isinstance(value, types.MethodType) else value
        if not isinstance(value, nn.Cell):
            return any(map(concerns, items_of(value) or ()))
        return any(
            (_may_lower(one, repeats) and not any(one is other for other in parsed))
            or _shared(one, repeats)
            or _has_sites(one, repeats)
            for one in (*[value] * repeats.is_deferred(value), *repeats.frontier(value))
        )

    lifter = Lifter((), concerns, replacement)
    lifter.namespace[HANDED_ON] = None
    return lifter


def _may_lower(cell: Any, repeats: RepeatedBlocks) -> bool:
    if not (repeats.lowers and isinstance(cell, nn.Cell)) or layers.more_than_construct(cell):
        return False
    return not any(map(repeats.has_sites, repeats.frontier(cell)))


def _row(cells: Sequence[Any], repeats: RepeatedBlocks) -> Callable[..., Any]:
    """Return a call of Cells in a row, each of which gets the last one's result.

    They are traced once their arguments are known, and parsed if that fails.
    """

    def specialise(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        if function := lowered(cells, args, kwargs, calls=True):
            return function
        lifter = _outer(repeats, cells if len(cells) == 1 else ())
        try:
            calls = _calls(lifter, cells)
        except CannotShare as error:
            for group in filter(None, map(repeats.group, repeats.frontier(cells[0]))):
                group.refusal = str(error)
            calls = [lifter.bind(one, "cell") for one in cells]
        if len(calls) == 1:
            return as_written(lifter.load(calls[0]))
        steps = "".join(f"    x = {call}(x, *args, **kwargs)\n" for call in calls)
        lifter.definitions.append(f"def row(weights, x, *args, **kwargs):\n{steps}    return x")
        return lifter.load("row")

    return nesting.after_weights(specialise)


def _has_sites(cell: Any, repeats: RepeatedBlocks) -> bool:
    """Whether a Cell that isn't lowered is to be rewritten."""
    wanted = repeats.has_sites(cell) or repeats.is_deferred(cell)
    return wanted and not layers.more_than_construct(cell)


def _rewritten(forward: Any, cell: Any, repeats: RepeatedBlocks) -> Callable[..., Any]:
    """Return a call of a method of an unshared Cell, which is rewritten once its arguments are
    known.
    """
    return nesting.after_weights(functools.partial(rewritten, forward, cell, repeats))


def _shared(cell: Any, repeats: RepeatedBlocks) -> Any:
    """Return the lifted function that serves a Cell and those just like it, if there is one."""
    group, key = repeats.group(cell), repeats.key(cell)
    if group is None:
        return None
    shared = group.shared = group.shared or {}
    if key not in shared:
        shared[key] = None
        try:
            if repeats.taped and repeats.draws(cell):
                raise CannotShare(_REDRAWN)
            if outer_graph.is_under_vmap():
                raise CannotShare("MindSpore's vmap fails on a function that isn't inlined")
            if group.difference:
                raise CannotShare(f"it isn't lowered, and {group.difference}")
            if sum(repeats.key(one) == key for one in group.members.values()) == 1:
                group.compiles += 1
                return None
            lift = _lifted(cell, repeats.weights(cell), repeats)
            shared[key] = _dispatcher(lift, group, functools.partial(repeats.inlines, group))
        except CannotShare as error:
            group.refusal = str(error)
    return shared[key]


def _dispatcher(lift: Lift, group: Group, inlined: Callable[[], bool]) -> Callable[..., Any]:
    """Return a call of one function for each set of shapes and Python values.

    If it is `inlined`, it is still parsed and inferred only once, and a step makes no call.
    """
    functions: dict[str, Any] = {}

    def choose(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        if staging.holds((args, kwargs), staging.Opaque):
            group.refusal = "it is called with a function or a Cell"
            return lift(args, kwargs)
        key = repr((args, kwargs))
        if key not in functions:
            group.compiles += 1
            function = lift(args, kwargs)
            functions[key] = function if inlined() else _not_inlined(function)
        return functions[key]

    return nesting.after_weights(choose)


def _not_inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    name = function_table.put(
        function
    )  # by name, since the graph would keep a closure's model alive

    def block(weights: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(FUNCTIONS, name)(weights, *args, **kwargs)

    return ms.no_inline(block)


def _lifted(cell: Any, slots: Sequence[Any], repeats: RepeatedBlocks) -> Lift:
    lifted = set(map(id, slots))

    def concerns(value: Any) -> bool:
        return not lifted.isdisjoint(map(id, repeats.weights(value)))

    def replacement(inner: Any) -> tuple[Any, Any] | None:
        if inner is cell or not isinstance(inner, nn.Cell):
            return None
        if not (_has_sites(inner, repeats) or _may_lower(inner, repeats)):
            return None
        return nesting.after_weights(_lifted(inner, slots, repeats)), None

    lifter = Lifter(slots, concerns, replacement)
    parsed = lifter.load(lifter.callee(cell)[0])

    def specialise(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        if not repeats.has_sites(cell) and (function := lowered([cell], args, kwargs, slots)):
            return function
        if _has_sites(cell, repeats):
            forward = unwrap(type(cell).construct)
            function = repeats.rewrite(forward, (cell, *args), kwargs, True)
            with contextlib.suppress(CannotShare):
                again = Lifter(slots, concerns, replacement)
                return again.load(again.function(function, cell))
        return parsed

    return specialise
