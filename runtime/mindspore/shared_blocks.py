"""Compile a repeated Cell once: a `no_inline` function that takes each Cell's weights in turn."""

from __future__ import annotations

import contextlib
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
from transpile.runtime.objects.functions import is_library, unwrap
from transpile.runtime.objects.repeated import CannotShare, Group, RepeatedBlocks

_LONG_RUN = 16
_FEW_WEIGHTS, _SMALL_MODEL = 8, 100
"""Below these weights in a block and in all, calls would slow a step more than they save."""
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


def shared_calls(
    targets: Sequence[Any], repeats: RepeatedBlocks, chained: bool
) -> Callable[[], Any]:
    lifter, names = _outer(repeats), list[str]()
    for group, run in itertools.groupby(targets, repeats.group):
        cells = list(run)
        if chained and group and len(cells) >= _LONG_RUN and _shared(group, repeats):
            size = math.isqrt(len(cells))
            several = lifter.bind(_in_a_row(group.shared, size), "blocks")
            while len(cells) >= size:
                weights = lifter.bind(tuple(map(repeats.weights, cells[:size])), "weights")
                names.append(lifter.forwarding(f"{several}({weights}, "))
                del cells[:size]
        names += [
            _called(lifter, one) if lifter.concerns(one) else lifter.bind(one, "cell")
            for one in cells
        ]
    items = "".join(f"        {name},\n" for name in names)
    lifter.definitions.append(f"def shared_calls():\n    return (\n{items}    )")
    return lifter.load("shared_calls")


def _in_a_row(block: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Return one function that calls `size` blocks, since a step slows with the square of its
    calls.
    """
    calls = "".join(f"    x = block(weights[{k}], x, *args, **kwargs)\n" for k in range(size))
    source = f"def blocks(weights, x, *args, **kwargs):\n{calls}    return x\n"
    blocks = modules.load_for_build("lifted", source, {"block": block}).blocks
    return _dispatcher(lambda *_: blocks, Group())


def _function(function: Any, repeats: RepeatedBlocks) -> Callable[..., Any]:
    return nesting.entries(lambda args, kwargs: repeats.rewrite(function, args, kwargs, False))[0]


def _gradient(function: Any, repeats: RepeatedBlocks) -> Callable[..., Any]:
    """Return a copy of what `value_and_grad` gave, which differentiates a shared call instead."""
    found = differentiating(function, lambda inner: shared_call(unwrap(inner), repeats))
    if found is None:
        raise CannotShare("it isn't known what this gradient calls")
    return found


def _outer(repeats: RepeatedBlocks) -> Lifter:
    """Return a lifter that lifts no weight, and opens the Cells on the way to a repeated one."""

    def replacement(cell: Any) -> tuple[Any, Any] | None:
        if not isinstance(cell, nn.Cell):
            return None
        group = repeats.group(cell)
        if group is not None and _shared(group, repeats) is not None:
            return group.shared, repeats.weights(cell)
        if _has_sites(cell, repeats):
            return _rewritten(unwrap(type(cell).construct), cell, repeats), None
        return None

    def concerns(value: Any) -> bool:
        value = value.__self__ if isinstance(value, types.MethodType) else value
        if not isinstance(value, nn.Cell):
            return any(map(concerns, items_of(value) or ()))
        found = ((one, repeats.group(one)) for one in repeats.frontier(value))
        return any((g and _shared(g, repeats)) or _has_sites(one, repeats) for one, g in found)

    lifter = Lifter((), concerns, replacement)
    lifter.namespace[HANDED_ON] = None
    return lifter


def _has_sites(cell: Any, repeats: RepeatedBlocks) -> bool:
    return repeats.has_sites(cell) and not layers.more_than_construct(cell)


def _rewritten(forward: Any, cell: Any, repeats: RepeatedBlocks) -> Callable[..., Any]:
    """Return a call of a method of an unshared Cell, which is rewritten once its arguments are
    known.
    """

    def specialise(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        function = repeats.rewrite(forward, (cell, *args), kwargs, False)
        method = types.MethodType(function, cell)

        def call(weights: Any, *args: Any, **kwargs: Any) -> Any:
            return method(*args, **kwargs)

        return call

    return nesting.after_weights(specialise)


def _shared(group: Group, repeats: RepeatedBlocks) -> Any:
    """The function that serves the whole group, or None if its Cells can't be lifted."""
    if group.shared is None and not group.refusal:
        model = next(iter(group.members.values()))
        try:
            if repeats.taped and repeats.draws(model):
                raise CannotShare(_REDRAWN)
            if outer_graph.is_under_vmap():
                raise CannotShare("MindSpore's vmap fails on a function that isn't inlined")
            weights = repeats.weights(model)
            small = len(weights) < _FEW_WEIGHTS and len(weights) * len(group.members) < _SMALL_MODEL
            cheap = small and repeats.optimize == "balanced"
            lift = _lifted(model, weights, repeats)
            group.shared = _dispatcher(lift, group, lambda: cheap and repeats.read_only)
        except CannotShare as error:
            group.refusal = str(error)
    return group.shared


def _dispatcher(
    lift: Lift, group: Group, inlined: Callable[[], bool] = lambda: False
) -> Callable[..., Any]:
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
        if inner is cell or not isinstance(inner, nn.Cell) or not _has_sites(inner, repeats):
            return None
        return nesting.after_weights(_lifted(inner, slots, repeats)), None

    lifter = Lifter(slots, concerns, replacement)
    as_written = lifter.load(lifter.callee(cell)[0])

    def specialise(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        if repeats.has_sites(cell):
            forward = unwrap(type(cell).construct)
            function = repeats.rewrite(forward, (cell, *args), kwargs, True)
            with contextlib.suppress(CannotShare):
                again = Lifter(slots, concerns, replacement)
                return again.load(again.function(function, cell))
        return as_written

    return specialise
