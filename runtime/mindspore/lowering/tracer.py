"""Record the operators that Python code calls, and run none of them.

A `Traced` tensor records its methods, and `patches` makes primitives record their calls. Whatever
reaches MindSpore's kernels by another way ends the trace, so no result is baked in unnoticed.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import math
import operator
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, ops

from transpile.runtime.build_context import Patch, patched
from transpile.runtime.mindspore import _internals
from transpile.runtime.mindspore.lowering import probes, rules
from transpile.runtime.mindspore.lowering.values import (
    Kind,
    Op,
    Untraceable,
    Value,
    current,
    mapped,
    thread,
    values_in,
)
from transpile.runtime.objects.functions import is_library

_MOST_OPS = 20_000
_PLAIN = frozenset((type(None), type(...), bool, int, float, str))
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**", "matmul": "@"}
_SIGNS |= {"floordiv": "//", "mod": "%", "and": "&", "or": "|"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_QUESTIONS: dict[str, Callable[[Kind], Any]] = {
    "shape": lambda x: x.shape,
    "dtype": lambda x: x.dtype,
    "ndim": lambda x: len(x.shape),
    "size": lambda x: math.prod(x.shape),
    "numel": lambda x: lambda: math.prod(x.shape),
    "dim": lambda x: lambda: len(x.shape),
    "is_floating_point": lambda x: lambda: x.dtype in rules.FLOATS,
}
_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "Shape": lambda x: x.shape,
    "DType": lambda x: x.dtype,
    "Rank": lambda x: x.ndim,
    "Size": lambda x: x.size,
    "IsConstant": lambda _: True,
    "IsDimUnKnown": lambda _: False,
    "IsShapeUnKnown": lambda _: False,
    "typeof": lambda x: _internals.c_expression.typing.TensorType(x.dtype),
    "make_range": lambda *bounds: tuple(range(*bounds)),
}
"""The primitives that give Python's values, with what they give in eager code."""
_PYTHON_CALLS = frozenset(("DtypeToEnum", "StringToEnum", "TupleToTensor"))
"""The primitives whose call is plain Python."""
_MANAGING = re.compile(
    "^_|_$|^(assign|set|from|item|data|init|offload|move_to|pin|flush|wait|inplace|resize|value)"
    "|numpy|tolist|hook|storage|bytes|dlpack|_info"
)
"""The methods that write a tensor or reach its memory, which a `Traced` lacks."""
_SLICE, _RESHAPE, _TRANSPOSE = ops.StridedSlice(), ops.Reshape(), ops.Transpose()
_BARE = {"{} + {}": ops.Add(), "{} - {}": ops.Sub(), "{} * {}": ops.Mul()}
"""For two float32 tensors, these take half as long to compile as the signs do."""
_make_tensor = Tensor.__init__
_value = operator.attrgetter("value__")


def is_plain(value: Any) -> bool:
    if type(value) is slice:
        return _PLAIN.issuperset(map(type, (value.start, value.stop, value.step)))
    return type(value) in _PLAIN or isinstance(value, ms.Type)


@functools.cache
def no_data() -> Any:
    """Return the storage of every `Traced`, which fails if it is read. Ask before a compile."""
    return ms.mint.empty((), device="meta")


class Traced(Tensor):
    """A tensor that has a shape and a dtype, and no values."""

    def __init__(self, value: Value) -> None:
        _make_tensor(self, no_data())
        object.__setattr__(self, "value__", value)

    def __getattribute__(self, name: str) -> Any:
        value = object.__getattribute__(self, "value__")
        if name == "value__":
            return value
        if name == "__class__":
            return Parameter if isinstance(value.source, Parameter) else Tensor
        if name in _QUESTIONS:
            return _QUESTIONS[name](_kind(value))
        if name == "T":
            return _recording().as_eager(Tensor.T.fget, self)
        if not _MANAGING.search(name) and callable(getattr(Tensor, name, None)):
            return functools.partial(_method, name, self)
        if hasattr(Tensor if value.source is None else value.source, name):
            raise Untraceable(f"it uses a tensor's `{name}`")
        raise AttributeError(name)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __neg__(self) -> Any:
        return _recording().record("-{}", rules.METHODS["__neg__"], (self,))

    def __getitem__(self, index: Any) -> Any:
        return _recording().index(self, index)

    def __del__(self) -> None:
        """Do nothing, where `Tensor` would tidy what this never had."""


def _refusal(what: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise Untraceable(what)

    return refuse


def _infix(name: str, sign: str, reflected: bool = False) -> Callable[..., Any]:
    rule = rules.METHODS.get(f"__{name}__")
    return lambda *pair: _recording().record(f"{{}} {sign} {{}}", rule, pair[:: 1 - 2 * reflected])


def _update(name: str) -> Callable[..., Any]:
    """Return `x += y`, which eager code computes out of place on every device but Ascend."""

    def update(x: Any, y: Any) -> Any:
        if ms.get_context("device_target") == "Ascend" or _value(x).source is not None:
            raise Untraceable("it updates a tensor in place")
        return getattr(Traced, f"__{name}__")(x, y)

    return update


def _define_operators() -> None:
    kept = {*vars(Traced), "__class__", "__new__", "__init_subclass__", "__subclasshook__"}
    for name in {*dir(Tensor)} - kept:
        if name.startswith("__") and callable(getattr(Tensor, name)):
            setattr(Traced, name, _refusal(f"it uses a tensor's `{name}`"))
    for name, sign in (_SIGNS | _COMPARISONS).items():
        setattr(Traced, f"__{name}__", _infix(name, sign))
    for name, sign in _SIGNS.items():
        setattr(Traced, f"__r{name}__", _infix(name, sign, reflected=True))
    for name in ("add", "sub", "mul", "truediv"):
        setattr(Traced, f"__i{name}__", _update(name))


_define_operators()


def _kind(value: Any) -> Any:
    if type(value) is Value and value.kind is None:
        raise Untraceable("it uses an operator's scratch result")
    return value.kind if type(value) is Value else value


def _recording() -> Trace:
    if (trace := current()) is None:
        raise TypeError("a tensor of a trace was kept beyond it")
    return trace


def _method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    if name in ("astype", "to") and not kwargs and args == (x.dtype,):
        return x
    trace, rule = _recording(), rules.METHODS.get(name)
    if rule is None:
        try:
            return trace.as_eager(getattr(Tensor, name), x, *args, **kwargs)
        except _Kernel as kernel:
            if not probes.is_pure(getattr(_internals.primitives, kernel.name, object)):
                raise
    return trace.record(f"{{}}.{name}", rule, (x, *args), kwargs)


class Trace:
    """The operators that were called, in their order."""

    def __init__(self, probe: probes.Probe) -> None:
        self.probe = probe
        self.ops: list[Op] = []
        self._known: dict[int, Traced] = {}
        self._roots: dict[Value, Value] = {}
        self._reshapes: dict[tuple[Value, Kind], Value] = {}

    def run(self, function: Callable[[], Any]) -> Any:
        """Call a function, and return its result with a `Value` for each tensor."""
        thread.trace = self
        try:
            # The parser must find the usual `print`, so that is diverted for no longer than this.
            with _firewall()(), patched(diverted(builtins, "print", _refusal("it prints"))):
                result = mapped(self.operand, function())
        except Exception as error:  # as written, it raises this with the user's lines
            raise Untraceable(f"it raises {error!r}") from None
        finally:
            thread.trace = None
        self._check_updates(result)
        return result

    def _check_updates(self, result: Any) -> None:
        """Refuse an update that the result doesn't need, which the graph would drop."""
        needed = set(values_in(result))
        for op in reversed(self.ops):
            if not needed.isdisjoint(values_in(op.result)):
                needed.update(values_in((op.args, op.kwargs)))
            elif op.updates:
                raise Untraceable("it calls a layer only to update its statistics")

    def known(self, tensor: Any) -> Traced:
        """Return what stands for a weight or a constant."""
        if id(tensor) not in self._known:
            special = getattr(tensor, "__ms_mutable__", False) or tensor.device == "meta"
            if special or not (type(tensor) is Tensor or isinstance(tensor, Parameter)):
                raise Untraceable("it uses a special tensor")
            self._known[id(tensor)] = Traced(Value(Kind(tensor.shape, tensor.dtype), tensor))
        return self._known[id(tensor)]

    def operand(self, given: Any) -> Any:
        if type(given) is Traced:
            return _value(given)
        if type(given) is Tensor:
            return _value(self.known(given))
        if isinstance(given, np.float64 | np.integer):
            return given.item()
        if not is_plain(given):
            raise Untraceable(f"it passes a {type(given).__name__}")
        return given

    def as_eager(self, method: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Record the operators that eager code runs for a tensor's method."""
        start, reshapes = len(self.ops), dict(self._reshapes)
        try:
            result = method(x, *args, **kwargs)
        except _Kernel:
            del self.ops[start:]
            self._reshapes = reshapes
            raise
        # What is written in C++ may have answered from the storage, which has another shape.
        is_python = type(method) is types.FunctionType
        parts = result if type(result) in (tuple, list) and result else [result]
        if any(type(one) is not Traced or (one is x and not is_python) for one in parts):
            raise Untraceable(f"it uses a tensor's `{method.__name__}`")
        return result

    def record(self, callee: Any, rule: rules.Rule | None, args: Any, kwargs: Any = None) -> Any:
        args, kwargs = mapped(self.operand, (args, kwargs or {}))
        primitive = callee if isinstance(callee, ops.Primitive) else None
        given, named = mapped(_kind, (args, kwargs))
        try:
            found = rule and rule(primitive, *given, **named)
        except Exception:
            found = rule = None
        found = found or self._probed(callee, args, kwargs)
        if len(self.ops) > _MOST_OPS:
            raise Untraceable("it has too many operators")
        if rule in rules.RESHAPES:
            return Traced(self._reshaped(args[0], found))
        if rule is not None and rule in rules.TRANSPOSES:
            axes = Kind(tuple(range(len(found.shape))), None)
            order = rule(primitive, axes, *given[1:], **named).shape
            callee, args, kwargs = _TRANSPOSE, (args[0], order), {}
        elif type(callee) is str and all(
            getattr(one, "dtype", None) == ms.float32 for one in given
        ):
            callee = _BARE.get(callee, callee)
        self.ops.append(Op(callee, args, mapped(Value, found), kwargs))
        return mapped(Traced, self.ops[-1].result)

    def _probed(self, callee: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(callee, "name", None) or getattr(callee, "__name__", callee)
        why = f"no rule covers its use of `{name.replace('{}', 'x')}`"
        if any(map(self._may_hold_sizes, values_in((args, kwargs)))):
            raise Untraceable(why)
        return self.probe.ask(callee, args, kwargs, why)

    def _may_hold_sizes(self, value: Value) -> bool:
        """Whether it is a few integers that the graph computes, for which zeros can't stand."""
        kind = _kind(value)
        few = len(kind.shape) < 2 and kind.dtype in probes.INTEGERS
        return few and any(value in values_in(op.result) for op in self.ops)

    def _reshaped(self, x: Value, kind: Kind) -> Value:
        """Record a reshape, unless it undoes or repeats one. Each dense layer makes two."""
        root = self._roots.get(x, x)
        if root.kind == kind and root.source is None:
            return root
        if (root, kind) not in self._reshapes:
            made = self._reshapes[root, kind] = Value(kind)
            self._roots[made] = root
            self.ops.append(Op(_RESHAPE, (root, kind.shape), made))
        return self._reshapes[root, kind]

    def boundary(self) -> int:
        """Start or end a block, across which nothing is merged. Returns the number of operators."""
        self._roots, self._reshapes = {}, {}
        return len(self.ops)

    def index(self, x: Any, index: Any) -> Any:
        """Record `x[index]`, as one slice if it can be: MindSpore's indexing is slow to compile."""
        rule = rules.METHODS["__getitem__"]
        written = self.record("{}[{}]", rule, (x, index))
        if not rules.is_plain_index(self.ops[-1].args[1]):
            return written
        shape, index = written.shape, self.ops[-1].args[1]
        parts = [one for one in (index if type(index) is tuple else [index]) if one is not None]
        at = parts.index(...) if ... in parts else len(parts)
        parts[at : at + 1] = [slice(None)] * (x.ndim - len(parts) + (... in parts))
        spans = [range(size)[one] for size, one in zip(x.shape, parts)]
        spans = [range(one, one + 1) if type(one) is int else one for one in spans]
        bounds = [(one.start, one.stop, one.step) for one in spans]
        forward = spans and all(len(one) and one.step > 0 for one in spans)
        if not forward or x.dtype not in (ms.float32, ms.float16) or _value(x).source is not None:
            return written
        self.ops.pop()
        if [*map(len, spans)] != [*x.shape]:
            x = _SLICE(x, *zip(*bounds))
        return x if x.shape == shape else _RESHAPE(x, shape)


class _Kernel(Untraceable):
    """The code has reached a kernel by a way that records nothing."""

    def __init__(self, name: str) -> None:
        super().__init__(f"it runs `{name}` in a way that can't be recorded")
        self.name = name


@functools.cache
def _firewall() -> Any:
    def stop(_: Any, function: Any, args: Any = (), kwargs: Any = None) -> Any:
        if current() is None:
            return function(*args, **(kwargs or {}))
        raise _Kernel(function.name)

    return type("Firewall", (_internals.DispatchMode,), {"__ms_dispatch__": stop})


def diverted(owner: Any, name: str, instead: Callable[..., Any]) -> Patch:
    """Return a patch that has a thread which is tracing call another function."""
    usual = getattr(owner, name)

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (usual if current() is None else instead)(*args, **kwargs)

    return owner, name, choose


def _primitive(op: Any, *args: Any, **kwargs: Any) -> Any:
    if op.name in _IN_PYTHON:
        return _IN_PYTHON[op.name](*args)
    rule = rules.OPERATORS.get(op.name)
    if not (rule or probes.is_pure(type(op))) or not is_library(type(op)) or kwargs:
        raise Untraceable(f"no rule covers `{op.name}`")
    if op.name == "Cast" and type(args[0]) is Traced:
        return _method("astype", *args)
    return _recording().record(op, rule, args)


def _function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _recording().record(function, rules.METHODS[function.__name__], args, kwargs)


def _kernel(cls: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Record a primitive for a direct call of its kernel, which takes its settings last."""
    given = inspect.signature(call).bind(*args, **kwargs).arguments
    names = cls.__init__.__wrapped__.__code__.co_varnames[1:]
    settings = {name: given.pop(name) for name in names if name in given}
    return _primitive(cls(**settings), *[*given.values()][1:])


def _subclasses(cls: Any) -> Iterator[type]:
    yield cls
    for one in cls.__subclasses__():
        yield from _subclasses(one)


def _tensor(self: Any, *args: Any, **kwargs: Any) -> None:
    def check(given: Any) -> None:
        if type(given) is Traced or isinstance(given, Parameter):
            raise Untraceable("it copies a tensor with `Tensor`")

    mapped(check, (args, kwargs))
    _make_tensor(self, *args, **kwargs)


def patches() -> Iterator[Patch]:
    """Yield the patches without which a trace ends at its first primitive."""
    for cls in set(_subclasses(ops.Primitive)):
        call = vars(cls).get("__call__")
        # A `constexpr` is a local class, whose call is plain Python. So are ours.
        is_python = "<locals>" in cls.__qualname__ or cls.__module__.startswith("transpile.")
        if type(call) is types.FunctionType and not is_python and cls.__name__ not in _PYTHON_CALLS:
            yield diverted(cls, "__call__", _primitive)
    for name in rules.OPERATORS:
        if kernel := getattr(_internals.kernels, f"_Pyboost{name}Prim", None):
            primitive, usual = getattr(_internals.primitives, name), kernel.__call__
            yield diverted(kernel, "__call__", functools.partial(_kernel, primitive, usual))
    for name in rules.METHODS:
        if hasattr(module := _internals.overloads, native := f"_{name}_instance"):
            yield diverted(module, native, functools.partial(_function, getattr(module, name)))
    yield diverted(Tensor, "__init__", _tensor)
    yield diverted(_internals.JitExecutor, "__call__", _refusal("it calls a jitted function"))
    yield diverted(ms._no_grad, "__enter__", _refusal("it switches gradients off"))
    for name in ("check_run", "new_graph", "set_grad_flag"):
        yield diverted(type(_internals.pynative_executor), name, _refusal("it takes a gradient"))
