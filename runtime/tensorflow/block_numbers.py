"""Let blocks that differ only in floats, such as drop rates, share a trace that takes them in.

While one block is traced, a `Number` stands in each attribute that differs. Python's arithmetic and
comparisons on it are noted, so that they can be done again for another block. Where it becomes a
tensor, the function gets an input. Any other use ends the trace.
"""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.objects.structure import Attribute

Formula = Callable[[Sequence[float]], Any]
"""Computes something from a block's floats."""


class NeedsValue(BaseException):
    """The code needs a plain float. It passes through the handlers of the code that is traced."""


class Numbers:
    """What one trace has done with its block's floats."""

    def __init__(self, attributes: Sequence[Attribute], varying: Collection[int]) -> None:
        self.attributes, self.varying = attributes, varying
        self.values = [one.read() for one in attributes]
        self.tests: list[Formula] = []
        self.inputs: dict[int, Formula] = {}
        """The formula of each tensor that the trace has captured, by its `id`."""
        self.thread, self.outer = threading.get_ident(), tf.compat.v1.get_default_graph()

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        def put(make: Callable[[int], Any]) -> None:
            for k in self.varying:
                vars(self.attributes[k].owner)[self.attributes[k].name] = make(k)

        with build_context.undone_by(lambda: put(self.values.__getitem__)):
            put(lambda k: Number(self, operator.itemgetter(k)))
            yield

    def fit(self, values: Sequence[float]) -> bool:
        """Whether a block with these floats would have had the same trace."""
        fixed = (k for k in range(len(values)) if k not in self.varying)
        if any(repr(values[k]) != repr(self.values[k]) for k in fixed):
            return False
        try:
            results = [one(values) for one in self.inputs.values()]
            same = all(test(values) == test(self.values) for test in self.tests)
        except ArithmeticError:
            return False
        return same and all(type(one) is float for one in results)


class Number:
    """A float that differs from block to block. Another thread may use it as it likes."""

    __class__: Any = float
    __array_ufunc__ = None

    def __init__(self, numbers: Numbers, formula: Formula) -> None:
        self.numbers, self.formula, self.value = numbers, formula, formula(numbers.values)
        if numbers.thread == threading.get_ident():
            numbers.tests.append(lambda values: type(formula(values)))  # which raises as it would

    def _plain(self) -> float:
        if self.numbers.thread == threading.get_ident():
            raise NeedsValue
        return float(self.value)

    __float__ = _plain

    def __getattr__(self, name: str) -> Any:
        if not hasattr(float, name):
            raise AttributeError(name)
        return getattr(self._plain(), name)


def _replayed(name: str, function: Callable[..., Any], tests: bool) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        numbers = operands[0].numbers
        if not all(type(one) in (Number, int, float) for one in operands):
            if not tf.is_tensor(operands[-1]):
                return getattr(operands[0]._plain(), name)(*operands[1:])
            return NotImplemented

        def formula(values: Sequence[float]) -> Any:
            return function(*(x.formula(values) if type(x) is Number else x for x in operands))

        if numbers.thread != threading.get_ident():
            return formula(numbers.values)
        numbers.tests += [formula] * tests
        return formula(numbers.values) if tests else Number(numbers, formula)

    return method


def _define_operators() -> None:
    for name in "hash repr str format int round trunc floor ceil mod floordiv divmod".split():
        for full in {f"__{name}__", f"__r{name}__"} & {*dir(float)}:
            setattr(Number, full, lambda x, *args, full=full: getattr(x._plain(), full)(*args))
    for name in ("add", "sub", "mul", "truediv", "pow"):
        function = getattr(operator, name)
        reflected = _replayed(f"__r{name}__", lambda b, a, f=function: f(a, b), False)
        setattr(Number, f"__r{name}__", reflected)
    for name in "add sub mul truediv pow neg abs eq ne lt le gt ge".split():
        tests = len(name) == 2
        setattr(Number, f"__{name}__", _replayed(f"__{name}__", getattr(operator, name), tests))
    Number.__bool__ = _replayed("__bool__", bool, True)  # type: ignore[attr-defined]


def _as_tensor(number: Number, dtype: Any = None, name: Any = None, as_ref: bool = False) -> Any:
    numbers = number.numbers
    if numbers.thread != threading.get_ident():
        return tf.convert_to_tensor(number.value, dtype)
    with numbers.outer.as_default():  # a constant could be seen through
        given = tf.compat.v1.placeholder_with_default(tf.convert_to_tensor(number.value, dtype), ())
    numbers.inputs[id(given)] = number.formula
    return tf.identity(given)


_define_operators()
tf.register_tensor_conversion_function(Number, _as_tensor)
