"""The shapes that a file takes, and the inputs on which it is compared with eager code."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from transpile.export import ports
from transpile.export.call import Call, Tensors
from transpile.export.errors import CannotExport
from transpile.export.ports import Port
from transpile.export.reference import Outputs, Reference
from transpile.runtime.call.shapes import Shape, Shapes
from transpile.runtime.errors import suggestion
from transpile.runtime.objects import patterns, signature

Axis = tuple[int, int]
"""The position of an input, and one of its axes."""

_TENSORFLOW_NOISE = re.compile(r"\{\{function_node .*?\}\}| name: *$", re.MULTILINE)
_MOST_PROBES = 24
"""How many sets of equally long axes are tried, to find those that vary together."""


@dataclass(frozen=True)
class Trial:
    inputs: Tensors
    ports: list[Port]
    expected: list[Outputs]
    edge: bool = False
    """Whether it has a size of 1, or one that is unlikely to be a multiple of anything."""


@dataclass(frozen=True)
class Variant:
    """What one graph takes, and its trials. The first of those is the one that it is built for."""

    ports: list[Port]
    trials: list[Trial]

    def takes(self, trial: Trial) -> bool:
        return all(
            (own.dtype, len(own.shape)) == (other.dtype, len(other.shape))
            and all(size in (None, given) for size, given in zip(own.shape, other.shape))
            for own, other in zip(self.ports, trial.ports)
        )


def merged(variants: Sequence[Variant]) -> Variant:
    """Return one variant for all of these, in which the axes where they differ are dynamic."""
    found = [
        Port(column[0].name, column[0].dtype, ports.common([port.shape for port in column]))
        for column in zip(*(one.ports for one in variants))
    ]
    return Variant(found, [trial for one in variants for trial in one.trials])


class Trials:
    def __init__(self, call: Call, shapes: Shapes) -> None:
        self.call, self.shapes = call, shapes
        known = list(dict.fromkeys([*call.names, *(str(steps[0]) for steps in call.ways)]))
        for name in shapes.names:
            if name not in known:
                cause = f"`dynamic` or `buckets` names `{name}`, which is no input"
                raise CannotExport(cause, suggestion(name, known[:12]))

    def _key(self, position: int, table: object) -> tuple[str, tuple[int, ...]]:
        """The name by which an option knows an input, and the sizes before the input's own axes.

        As for `auto_graph`, the first axis of a list of like tensors is the list itself.
        """
        name, argument = self.call.names[position], str(self.call.ways[position][0])
        if not isinstance(table, Mapping) or name in table or argument not in table:
            return name, ()
        value = self.call.filled(self.call.example)[self.call.planner.names.index(argument)]
        return argument, (len(value),) * patterns.is_stack(value, signature.flatten(value, []))

    def _shapes(self, position: int, count: int) -> list[Shape]:
        """Return the shape of one input in each bucket."""
        shape = tuple(self.call.example[position].shape)
        name, listed = self._key(position, self.shapes.buckets)
        found = self.shapes.buckets.get(name, (shape,) * count)
        if len(found[0]) != len((*listed, *shape)):
            cause = (
                f"the buckets of `{name}` have {len(found[0])} axes, "
                f"and its example has {len((*listed, *shape))}"
            )
            raise CannotExport(cause, "give each bucket as a whole shape")
        if any(one[: len(listed)] != listed for one in found):
            raise _varying_list(name)
        return [one[len(listed) :] for one in found]

    def _buckets(self) -> list[list[Shape]]:
        """The shape of each input in each bucket. Without buckets, the example is the only one."""
        count = max(map(len, self.shapes.buckets.values()), default=1)
        columns = [self._shapes(position, count) for position in range(len(self.call.names))]
        return [list(bucket) for bucket in dict.fromkeys(zip(*columns))]

    def _dynamic(self) -> Iterator[Axis]:
        for position, tensor in enumerate(self.call.example):
            name, listed = self._key(position, self.shapes.dynamic)
            for axis in Shapes(self.shapes.dynamic).axes(name, len((*listed, *tensor.shape))):
                if axis < len(listed):
                    raise _varying_list(name)
                yield position, axis - len(listed)

    def variants(self, reference: Reference, examples: Sequence[Tensors]) -> list[Variant]:
        """Return a variant for each bucket."""
        asked = list(self._dynamic())
        given = [self._required(reference, one, "one of `examples`") for one in examples]
        found = [self._variant(reference, bucket, asked, given) for bucket in self._buckets()]
        for trial in given:
            if not any(one.takes(trial) for one in found):
                cause = f"the file wouldn't take one of `examples`: {ports.spell(trial.ports)}"
                raise CannotExport(cause, "name the axes that differ in `dynamic` or `buckets`")
        return found

    def _variant(
        self, reference: Reference, bucket: list[Shape], asked: list[Axis], given: list[Trial]
    ) -> Variant:
        what = "a bucket" if self.shapes.buckets else "the example"
        first = self._required(reference, self.call.resized(bucket), what)
        widest = Variant(self._opened(bucket, asked), [])
        trials = [first, *filter(widest.takes, given)]
        for size in sorted({bucket[k][axis] for k, axis in asked}):
            alike = [(k, axis) for k, axis in asked if bucket[k][axis] == size]
            trials += self._probes(reference, bucket, alike, size)
        varied = [(k, a) for k, a in asked if len({t.ports[k].shape[a] for t in trials}) > 1]
        for position, axis in asked:
            if (position, axis) not in varied and (self.shapes.dynamic is not True or not varied):
                cause = (
                    f"axis {axis} of `{self.call.names[position]}` is dynamic, but eager code "
                    "fails on every other size that was tried"
                )
                fix = "make the axes that must match it dynamic too, or pass a size in `examples`"
                raise CannotExport(cause, fix)
        return Variant(self._opened(bucket, varied), trials)

    def _opened(self, bucket: list[Shape], axes: Sequence[Axis]) -> list[Port]:
        return self.call.ports(_with_size(bucket, axes, None))

    def _trial(self, reference: Reference, inputs: Tensors) -> Trial:
        return Trial(inputs, self.call.ports(self.call.shapes(inputs), inputs), reference(inputs))

    def _required(self, reference: Reference, inputs: Tensors, what: str) -> Trial:
        try:
            return self._trial(reference, inputs)
        except CannotExport:
            raise
        except Exception as error:
            shown = ports.spell(self.call.ports(self.call.shapes(inputs), inputs))
            said = _TENSORFLOW_NOISE.sub("", str(error)).strip().partition("\n")[0]
            cause = f"eager code fails on {what}, {shown} ({type(error).__name__}: {said:.200})"
            raise CannotExport(cause, "give shapes and values that the function takes") from error

    def _probes(
        self, reference: Reference, bucket: list[Shape], alike: list[Axis], size: int
    ) -> Iterator[Trial]:
        """Other sizes for axes that are equally long. Eager code says which must stay so."""

        def attempt(axes: Sequence[Axis], other: int) -> Trial | None:
            inputs = self.call.resized(_with_size(bucket, axes, other))
            try:
                return self._trial(reference, inputs)
            except Exception:
                return None

        # A size of 1 broadcasts, so it can't show that an axis is free.
        sizes = [n for n in dict.fromkeys((size * 2, size + 3, size - 1, size // 2)) if n > 1]
        alone: set[Axis] = set()
        for axes in itertools.islice(self._subsets(alike), _MOST_PROBES):
            if alone.issuperset(axes):
                continue
            if found := next(filter(None, (attempt(axes, other) for other in sizes)), None):
                yield found
                edges = (attempt(axes, other) for other in (size * 2 + 1, 1) if other != size)
                yield from (replace(one, edge=True) for one in edges if one)
                if len(axes) < len(alike):
                    alone.update(axes)

    def _subsets(self, alike: list[Axis]) -> Iterator[list[Axis]]:
        """All of the axes, and then the fewest first. The items of a list go together."""
        units: dict[object, list[Axis]] = {}
        for position, axis in alike:
            steps = self.call.ways[position]
            listed = len(alike) > _MOST_PROBES // 4 and isinstance(steps[-1], int)
            units.setdefault((steps[:-1] if listed else steps, axis), []).append((position, axis))
        for count in (len(units), *range(1, len(units))):
            for some in itertools.combinations(units.values(), count):
                yield [axis for unit in some for axis in unit]


def _varying_list(name: str) -> CannotExport:
    cause = f"the length of `{name}` is to vary, and a file has an input for each of its items"
    return CannotExport(cause, f"pass `{name}` as one stacked tensor")


def _with_size(bucket: list[Shape], axes: Sequence[Axis], size: int | None) -> list:
    chosen = set(axes)
    return [
        tuple(size if (position, axis) in chosen else old for axis, old in enumerate(shape))
        for position, shape in enumerate(bucket)
    ]
