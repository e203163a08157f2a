"""Write a trace as functions for MindSpore to parse, with one function for blocks that are alike.

Blocks are alike if they call the same operators on the same shapes. What else differs between them,
such as a scale, a constant tensor or a drop rate, becomes an input of their function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import mindspore as ms
from mindspore import Tensor, ops

from transpile.runtime import build_context, modules
from transpile.runtime.backends import LOWERED
from transpile.runtime.mindspore.lifting import HANDED_ON, OF_LIBRARY
from transpile.runtime.mindspore.lowering.rules import DRAWS
from transpile.runtime.mindspore.lowering.values import (
    Kind,
    Op,
    Value,
    is_constant,
    mapped,
    values_in,
)
from transpile.runtime.mindspore.staging import decides
from transpile.runtime.objects.repeated import Group, RepeatedBlocks

_SCALING = frozenset("{} + {}|{} - {}|{} * {}|{} / {}|Add|Sub|Mul|Div|RealDiv".split("|"))
_FEWEST_OPS = 4
_predictions: dict[int, list[Kind | None]] = {}


@decides
def _expect(number: int, found: tuple[Any, ...]) -> bool:
    for kind, tensor in zip(_predictions[number], found):
        if kind != (getattr(tensor, "shape", None), getattr(tensor, "dtype", None)):
            raise build_context.ConditionFailed(f"a trace predicted {kind}, and not {tensor}")
    return True


class Span(NamedTuple):
    """The operators of one call of a block that has a like."""

    start: int
    end: int
    group: Group | None
    """Its group, if the graph may call its function. Otherwise that is inlined."""


Slot = tuple[int, int]
"""The position of an operator in a block, and that of an argument. -1 is the operator itself."""


@dataclass
class _Shape:
    """What is known of the blocks that have one skeleton."""

    first: dict[Slot, Hashable]
    varying: set[Slot] = field(default_factory=set)
    functions: dict[Hashable, Any] = field(default_factory=dict)


class Writer:
    """Writes the traces of one graph."""

    def __init__(self, repeats: RepeatedBlocks) -> None:
        self.repeats = repeats
        self._shapes: dict[Hashable, _Shape] = {}

    def function(
        self,
        code: list[Op],
        spans: Sequence[Span],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        result: Any,
        lifted: Sequence[Any],
    ) -> Callable[..., Any]:
        """Return a function of the `lifted` weights and then these arguments."""
        text = _Text()
        text.slots = {id(weight): k for k, weight in enumerate(lifted)}
        names = [f"arg{k}__" for k in range(len(args))] + [*kwargs]
        for name, given in zip(names, (*args, *kwargs.values())):
            text.name_parts(given, name)
        written = self._outlined(code, spans, result)
        if any(op.updates for op in code):  # which are dropped with any result that isn't used
            tensors = tuple(values_in(result))
            written.append(Op(ops.functional.depend, (tensors[0], tensors), None))
        return text.load([HANDED_ON, *names], written, result)

    def _outlined(self, code: list[Op], spans: Sequence[Span], result: Any) -> list[Op]:
        last_use = {one: k for k, op in enumerate(code) for one in values_in((op.args, op.kwargs))}
        last_use |= dict.fromkeys(values_in(result), len(code))
        blocks = []
        for start, end, group in spans:
            block = code[start:end]
            made = (one for op in block for one in values_in(op.result))
            outputs = tuple(one for one in made if last_use.get(one, 0) >= end)
            # An inlined copy of a seeded operator would repeat the others' numbers.
            repays = len(block) >= _FEWEST_OPS and not any(op.name in DRAWS for op in block)
            if outputs and (group or repays):
                blocks.append((start, end, group, outputs, self._shape(block, outputs)))
        written, position = list[Op](), 0
        for start, end, group, outputs, shape in blocks:
            written += code[position:start] + self._call(code[start:end], outputs, shape, group)
            position = end
        return written + code[position:]

    def _shape(self, block: list[Op], outputs: tuple[Value, ...]) -> _Shape:
        """Find the blocks that are like this one, and note where it differs from them."""
        numbers: dict[Value, int] = {}
        slots: dict[Slot, Hashable] = {}
        key_of = self.repeats.structure.of

        def told(one: Any) -> Hashable:
            if type(one) is not Value:
                return repr(one)
            if is_constant(one):
                return key_of(one.source).key, one.kind
            trained = getattr(one.source, "requires_grad", None)
            return numbers.setdefault(one, len(numbers)), one.kind, trained

        skeleton = []
        for k, op in enumerate(block):
            callee = key_of(op.callee).key if isinstance(op.callee, ops.Primitive) else op.callee
            if op.name == "Dropout" or (op.name in DRAWS and self.repeats.taped):
                slots[k, -1], callee = callee, op.name
            args = [*mapped(told, op.args)]
            for position in _replaceable(op):
                slots[k, position], args[position] = args[position], _kind_of(op, position)
            rest = mapped(told, (op.kwargs, op.result))
            skeleton.append((callee, repr((args, rest))))
        whole = *skeleton, *map(told, outputs)
        shape = self._shapes.setdefault(whole, _Shape(slots))
        for slot, content in slots.items():
            if content != shape.first[slot] or (slot[1] < 0 and self.repeats.taped):
                shape.varying.add(slot)
        return shape

    def _call(
        self, block: list[Op], outputs: tuple[Value, ...], shape: _Shape, group: Group | None
    ) -> list[Op]:
        """Return the operators that take a block's place, of which the last calls its function."""
        before, inside = list[Op](), list[Op]()
        for k, op in enumerate(block):
            args = list(op.args)
            for position in (slot[1] for slot in sorted(shape.varying) if slot[0] == k):
                if position >= 0:
                    args[position] = _as_input(op, position, before)
            op = replace(op, args=tuple(args))
            inside += _drawn_ahead(op, before) if (k, -1) in shape.varying else [op]
        made = {one for op in inside for one in values_in(op.result)}
        used = (one for op in inside for one in values_in((op.args, op.kwargs)))
        inputs = [*dict.fromkeys(one for one in used if one not in made and not is_constant(one))]
        outputs = tuple(one for one in outputs if one in made)
        calls = group is not None and not self.repeats.inlines(group, len(block))
        key = frozenset(shape.varying), calls
        if key not in shape.functions:
            text = _Text()
            text.names = {one: f"x{k}" for k, one in enumerate(inputs)}
            function = text.load([*text.names.values()], inside, _bare(outputs))
            shape.functions[key] = ms.no_inline(function) if calls else function
            if group is not None:
                group.compiles += 1
        return [*before, Op(shape.functions[key], tuple(inputs), _bare(outputs))]


def _bare(values: tuple[Value, ...]) -> Any:
    return values[0] if len(values) == 1 else values


def _replaceable(op: Op) -> Iterator[int]:
    """Yield the positions of the arguments that an input could stand for."""
    scales = op.name in _SCALING and op.result.kind.dtype == ms.float32
    for position, one in enumerate(op.args):
        if (scales and type(one) in (int, float)) or (
            is_constant(one) and (one.source.ndim > 1 or scales)  # a vector may hold sizes
        ):
            yield position


def _kind_of(op: Op, position: int) -> Kind:
    return getattr(op.args[position], "kind", None) or Kind((), op.result.kind.dtype)


def _as_input(op: Op, position: int, before: list[Op]) -> Value:
    """Return a number or a constant as a tensor for whose value MindSpore compiles nothing."""
    given, kind = op.args[position], _kind_of(op, position)
    constant = given if type(given) is Value else Value(kind, Tensor(given, kind.dtype))
    before.append(Op(ms.mutable, (constant,), Value(kind)))
    return before[-1].result


def _drawn_ahead(op: Op, before: list[Op]) -> list[Op]:
    """Move a draw in front of its block. Of a dropout, a product with the scaled mask remains."""
    if op.name != "Dropout":
        before.append(op)
        return []
    (x,), (result, packed) = op.args, op.result
    ones, mask = Value(result.kind), Value(result.kind)
    before += [Op(ops.ones, tuple(result.kind), ones), Op(op.callee, (ones,), (mask, packed))]
    return [Op("{} * {}", (x, mask), result)]


class _Text:
    """The source of one function, and its globals."""

    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.slots: dict[int, int] = {}
        self.namespace: dict[str, Any] = {"expect": _expect}
        self._bound: dict[int, str] = {}

    def name_parts(self, given: Any, path: str) -> None:
        if type(given) is Value:
            self.names[given] = path
        elif type(given) in (tuple, list, dict):
            for key, item in given.items() if type(given) is dict else enumerate(given):
                self.name_parts(item, f"{path}[{key!r}]")

    def load(self, parameters: Sequence[str], code: Sequence[Op], result: Any) -> Any:
        used = {*values_in([(op.args, op.kwargs) for op in code]), *values_in(result)}
        code = [op for op in code if op.name != "Reshape" or op.result in used]
        lines = [*map(self._statement, code)]
        results = (pair for op in code for pair in enumerate(values_in(op.result)))
        made = tuple(one for k, one in results if one.kind and (not k or one in used))
        if made:
            number = max(_predictions, default=0) + 1
            _predictions[number] = [one.kind for one in made]
            build_context.afterwards(_predictions.clear)
            lines.append(f"expect({number}, {self._source(made)})")
        lines.append(f"return {self._source(result)}")
        name = LOWERED + OF_LIBRARY
        source = "\n    ".join([f"def {name}({', '.join(parameters)}):", *lines]) + "\n"
        return getattr(modules.load_for_build(LOWERED, source, self.namespace), name)

    def _statement(self, op: Op) -> str:
        args = [*map(self._source, op.args)]
        args += [f"{name}={self._source(one)}" for name, one in op.kwargs.items()]
        if type(op.callee) is not str:
            call = f"{self._global(op.callee, op.name or 'function')}({', '.join(args)})"
        elif op.callee.startswith("{}."):
            call = f"{op.callee.format(args[0])}({', '.join(args[1:])})"
        elif op.callee == "{}[{}]" and type(op.args[1]) is tuple:
            call = op.callee.format(args[0], args[1][1:-1] or "()")
        else:
            call = op.callee.format(*args)
        if op.result is None:
            return call
        name = f"v{len(self.names)}__"
        self.name_parts(op.result, name)
        if type(op.result) is tuple and [one.kind is None for one in op.result][:2] == [
            False,
            True,
        ]:
            self.names[op.result[0]], call = name, f"{call}[0]"
        return f"{name} = {call}"

    def _source(self, one: Any) -> str:
        if type(one) is Value:
            if id(one.source) in self.slots:
                return f"{HANDED_ON}[{self.slots[id(one.source)]}]"
            return self.names.get(one) or self._global(one.source, "tensor")
        if type(one) in (tuple, list):
            items = "".join(f"{self._source(item)}, " for item in one)
            return f"({items})" if type(one) is tuple else f"[{items}]"
        if type(one) is dict:
            pairs = (f"{self._source(key)}: {self._source(item)}" for key, item in one.items())
            return "{" + ", ".join(pairs) + "}"
        if type(one) is slice:
            return ":".join("" if n is None else repr(n) for n in (one.start, one.stop, one.step))
        if type(one) in (int, float) and (not math.isfinite(one) or str(one)[0] == "-"):
            return self._global(one, "number")  # a literal would be a negation to infer
        return self._global(one, "dtype") if isinstance(one, ms.Type) else ascii(one)

    def _global(self, value: Any, stem: str) -> str:
        if id(value) not in self._bound:
            self._bound[id(value)] = name = f"{stem}_{len(self._bound)}__"
            self.namespace[name] = value
        return self._bound[id(value)]
