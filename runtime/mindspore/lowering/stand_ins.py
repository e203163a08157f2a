"""Show a Cell to its own code with traced tensors for weights, so that a trace can't change it."""

from __future__ import annotations

import collections
import enum
import operator
import types
from collections.abc import Callable, Container
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from transpile.runtime.mindspore.lowering.tracer import Trace, is_plain
from transpile.runtime.mindspore.lowering.values import Untraceable
from transpile.runtime.objects.functions import is_library, jit_options, unwrap, wrapped

Call = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

_CODE = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type, ops.Primitive)
_SEQUENCES = {tuple: tuple, list: list, ms.ParameterTuple: tuple}
_parts = object.__getattribute__


class StandIns:
    """What a trace sees in place of each object that it reaches through a Cell."""

    def __init__(self, trace: Trace, call: Call, named: Container[int]) -> None:
        """`call` is given each Cell that is called, with the arguments.

        `named` has the `id` of what the code can also reach through a global, and so test by `is`.
        """
        self.trace, self.call, self.named = trace, call, named
        self._made: dict[int, tuple[Any, Any]] = {}

    def of(self, real: Any) -> Any:
        if is_plain(real) or isinstance(real, np.generic | enum.Enum):
            return real
        if id(real) not in self._made:
            self._made[id(real)] = real, self._make(real)
        return self._made[id(real)][1]

    def construct_of(self, cell: Any) -> Any:
        """Return the `construct` of a Cell's class: its own is what starts a trace."""
        return types.MethodType(_function(type(cell).construct), self.of(cell))

    def _make(self, real: Any) -> Any:
        cls = type(real)
        if id(real) in self.named:  # it holds no weight, or nothing would be traced
            return real
        if isinstance(real, Tensor):
            return self.trace.known(real)
        if cls in _SEQUENCES:
            items = [*map(self.of, real)]
            same = cls is tuple and all(map(operator.is_, items, real))
            return real if same else _SEQUENCES[cls](items)
        if cls in (dict, collections.OrderedDict):
            return cls({key: self.of(item) for key, item in real.items()})
        if cls is types.MethodType:
            return types.MethodType(_function(real.__func__), self.of(real.__self__))
        if isinstance(real, _CODE) and not (is_library(real) and wrapped(real)):
            return real
        plain = cls is types.SimpleNamespace or (cls.__bases__ == (object,) and not is_library(cls))
        if plain or isinstance(real, nn.Cell):
            return _StandIn(real, self)
        raise Untraceable(f"it reads a {cls.__name__}")


def _function(method: Any) -> Any:
    if jit_options(method):
        raise Untraceable("it calls a method that is jitted with options of its own")
    return unwrap(method)


class _StandIn:
    def __init__(self, real: Any, others: StandIns) -> None:
        vars_of = _parts(self, "__dict__")
        vars_of["parts"] = real, others

    def __getattribute__(self, name: str) -> Any:
        real, others = _parts(self, "parts")
        if name == "__class__":
            return type(real)
        member = getattr(type(real), name, None)
        if isinstance(member, property) and member.fget:
            return member.fget(self)
        if name == "construct" and isinstance(real, nn.Cell):
            return others.construct_of(real)
        return others.of(getattr(real, name))

    def __setattr__(self, name: str, value: Any) -> None:
        raise Untraceable(f"it sets `{name}`")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        real, others = _parts(self, "parts")
        if isinstance(real, nn.Cell):
            return others.call(real, args, kwargs)
        return _special(self, "__call__", *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice and type(_parts(self, "parts")[0]) is nn.CellList:
            return [*self][key]  # a new CellList would rename the weights
        if type(key) is slice:
            raise Untraceable("it slices a Cell")
        return _special(self, "__getitem__", key)

    def __bool__(self) -> bool:
        return bool(_parts(self, "parts")[0])

    def __len__(self) -> int:
        return len(_parts(self, "parts")[0])

    def __iter__(self) -> Any:
        return _special(self, "__iter__")

    def __contains__(self, item: Any) -> Any:
        return _special(self, "__contains__", item)

    def _compared(self, *_: Any) -> Any:
        raise Untraceable("it compares, hashes or prints an object")

    __eq__ = __hash__ = __repr__ = _compared


def _special(stand_in: _StandIn, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(stand_in.__class__, name)(stand_in, *args, **kwargs)
