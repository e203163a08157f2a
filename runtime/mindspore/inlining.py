"""Have Cells that are alike go through one function, which the graph then inlines.

MindSpore parses and infers the `construct` of each instance anew, and most of that is the library's
Python that checks shapes. A plain function it infers once for each set of shapes. So during a
compile each such Cell's `construct` only passes its weights to a function that all of them share.
The graph is the same as plain jit's, and so is a step.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from mindspore import nn

from transpile.runtime import build_context, modules
from transpile.runtime.backends import Observed
from transpile.runtime.mindspore import layers, seeds
from transpile.runtime.mindspore.lifting import Lifter
from transpile.runtime.objects.functions import ORIGINAL, is_library, unwrap
from transpile.runtime.objects.repeated import CannotShare, RepeatedBlocks

_LONG = 200
"""The bytes of code from which a `construct` of the library's takes longer than a call of it."""


@contextlib.contextmanager
def applied(repeats: RepeatedBlocks | None, observed: Observed) -> Iterator[None]:
    """Share the Cells that the graph's code can reach, until the block ends."""
    methods: dict[Any, Any] = dict(_methods(repeats)) if repeats else {}

    def restore() -> None:
        for cell in methods:
            vars(cell).pop("construct", None)

    if methods:
        observed.inlined = "transpiled_inlined"
        observed.notes.append(f"{len(methods)} Cells are inlined from code that like ones share")
    with build_context.undone_by(restore):
        for cell, method in methods.items():
            vars(cell)["construct"] = method
        yield


def _methods(repeats: RepeatedBlocks) -> Iterator[tuple[Any, Any]]:
    """Yield each outermost Cell that has a like, with the method that is to stand for its own."""
    cells = [one for one in repeats.guards.reached.values() if isinstance(one, nn.Cell)]
    inner = {id(child) for one in cells for child in layers.sublayers(one)}
    alike: dict[Hashable, list[Any]] = collections.defaultdict(list)
    kinds = collections.Counter(map(type, cells))
    for cell in cells:
        if kinds[type(cell)] > 1 and _repays(cell):
            alike[repeats.key(cell)].append(cell)
    makers: dict[Hashable, Any] = {}
    pending, seen = [one for one in cells if id(one) not in inner], set[int]()
    while pending:
        cell = pending.pop()
        if id(cell) in seen or (repeats.group(cell) or _NO_GROUP).shared is not None:
            continue
        seen.add(id(cell))
        key = repeats.key(cell) if kinds[type(cell)] > 1 and _repays(cell) else None
        if len(alike.get(key, ())) > 1 and key not in makers:
            makers[key] = _maker(cell, repeats)
        if makers.get(key) and "construct" not in vars(cell):
            yield cell, makers[key](cell)
        else:
            pending += layers.sublayers(cell)


_NO_GROUP = types.SimpleNamespace(shared=None)


def _repays(cell: Any) -> bool:
    construct = unwrap(type(cell).construct)
    if not isinstance(construct, types.FunctionType) or isinstance(cell, nn.CellList | nn.CellDict):
        return False
    long = len(construct.__code__.co_code) > _LONG
    return long or not is_library(construct) or bool(layers.sublayers(cell))


def _maker(cell: Any, repeats: RepeatedBlocks) -> Callable[[Any], Any] | None:
    """Return a function from a Cell like this one to its method, or None if it can't be lifted."""
    construct, slots = unwrap(type(cell).construct), repeats.weights(cell)
    if any(True for _ in repeats.frontier(cell)) or repeats.is_exposed(cell):
        return None
    if seeds.are_set() and repeats.draws(cell):  # every copy would have this one's seeds
        return None
    lifted = set(map(id, slots))
    lifter = Lifter(slots, lambda one: not lifted.isdisjoint(map(id, repeats.weights(one))))
    try:
        shared = lifter.load(lifter.callee(cell)[0])
    except CannotShare:
        return None
    parameters = list(inspect.signature(construct).parameters.values())[1:]
    plain = all(
        one.kind is one.POSITIONAL_OR_KEYWORD and one.default is one.empty for one in parameters
    )
    names = ", ".join(one.name for one in parameters) if plain else "*args, **kwargs"
    source = (
        "def make(shared__, weights__):\n"
        f"    def construct(self, {names}):\n"
        f"        return shared__(weights__, {names})\n"
        "    return construct\n"
    )
    make = modules.load_for_build("inlined", source, {}).make

    def method(one: Any) -> Any:
        function = make(shared, repeats.weights(one))
        vars(function)[ORIGINAL] = function, construct, {}
        return types.MethodType(function, one)

    return method
