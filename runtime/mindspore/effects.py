"""Ask MindSpore what one of its functions, methods or Cells does besides giving a value.

Its compiler parses and doesn't trace, so this follows the library's own code to the operators that
it can reach, and reads their flags. It may find an effect that a call wouldn't have.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from mindspore import Tensor, nn, ops

from transpile.runtime.backends import LayerEffect
from transpile.runtime.mindspore._internals import (
    standard_method,
    tensor_method,
    tensor_operator_registry,
)
from transpile.runtime.objects.functions import codes, is_library, names_behind

_RANDOM = LayerEffect("random", "{} draws random numbers")
_STATE = LayerEffect("state", "{} may update state")
_FOLDED = LayerEffect("python", "{} draws random numbers, which a MindSpore graph would repeat")
_FLAGS = {"side_effect_hidden": _RANDOM, "side_effect_mem": _STATE, "side_effect_io": _STATE}
_FLAGS |= dict.fromkeys(("seed", "seed2", "Seed0"), _RANDOM)
_UNFLAGGED = frozenset(("Cauchy",))
"""Random operators that have neither a flag nor a seed. The operator sweep looks for others."""

Effects = frozenset[LayerEffect]


def of_callee(callee: Any) -> Effects:
    """Return the effects of a function, an operator, a Cell, or a tensor's method by its name."""
    if isinstance(callee, str):
        return _of_method(callee)
    if isinstance(callee, nn.Cell):
        return _of_cell(callee)
    return _of_operator(callee) if isinstance(callee, ops.Primitive) else _reached(callee)


@functools.cache
def _of_method(name: str) -> Effects:
    known = [
        getattr(Tensor, name, None),
        getattr(standard_method, name, None),
        *(getattr(tensor_method, f"{old}tensor_{name}", None) for old in ("", "deprecated_")),
    ]
    functions = [one for one in known if isinstance(one, types.FunctionType)]
    return _union(map(_reached, functions)) if functions else frozenset([_STATE])


def _of_cell(cell: Any) -> Effects:
    """Return a Cell's effects.

    One that reads `training` is taken to have them only while it trains.
    """
    names = names_behind(cell.__class__, "construct")
    if "training" in names and not cell.training:
        return frozenset()
    # A distribution calls its methods by a name that it is given.
    every = vars(cell) if "getattr" in names or "_sample" in dir(cell) else names
    members = [vars(base).get(name) for base in type(cell).__mro__[:-1] for name in names]
    members = [one for one in members if one not in vars(nn.Cell).values()]
    held = [one for name, one in vars(cell).items() if name in every and callable(one)]
    return _union(of_callee(one) for one in (*members, *held) if _is_followed(one))


def _is_followed(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, ops.Primitive)
    return isinstance(value, ops.Primitive) or (
        isinstance(value, types.FunctionType) and is_library(value)
    )


def _of_operator(operator: Any) -> Effects:
    if type(operator).__name__ in _UNFLAGGED:
        return frozenset([_FOLDED])
    flags = (name for name in _FLAGS if operator.attrs.get(name, False) is not False)
    return frozenset(map(_FLAGS.__getitem__, flags))


def _of_class(cls: type) -> Effects:
    code = getattr(getattr(cls.__init__, "__wrapped__", cls.__init__), "__code__", None)  # type: ignore[misc]
    words = (*code.co_consts, *code.co_varnames) if code else ()
    found = [effect for flag, effect in _FLAGS.items() if flag in words]
    return frozenset([_FOLDED] if cls.__name__ in _UNFLAGGED else found)


@functools.cache
def _reached(root: Any) -> Effects:
    found, pending, seen = set[LayerEffect](), [root], {id(root)}
    while pending:
        one = pending.pop()
        if isinstance(one, ops.Primitive):
            found |= _of_operator(one)
        elif isinstance(one, type):
            found |= _of_class(one)
        elif isinstance(one, types.FunctionType):
            fresh = {id(v): v for v in _named(one) if id(v) not in seen and _is_followed(v)}
            seen |= fresh.keys()
            pending += fresh.values()
    return frozenset(found)


def _named(function: types.FunctionType) -> Iterator[Any]:
    """What a function's code names: globals, members of modules, and registered operators."""
    if not str(function.__globals__.get("__name__")).startswith("mindspore."):
        return
    yield getattr(function, "__wrapped__", None)
    for code in codes(function.__code__):
        for value in map(function.__globals__.get, code.co_names):
            yield value
            if isinstance(value, types.ModuleType):
                yield from map(vars(value).get, code.co_names)
            elif value is tensor_operator_registry:
                yield from (vars(value).get(one) for one in code.co_consts if type(one) is str)


def _union(sets: Iterable[Effects]) -> Effects:
    return frozenset().union(*sets)
