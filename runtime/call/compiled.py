"""One graph, and the work outside it: stacking on the way in, containers on the way out."""

from __future__ import annotations

import collections
import copy
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from transpile.runtime.backends import Backend, Context, GraphSpec, Input, Observed
from transpile.runtime.call.groups import Groups
from transpile.runtime.forms import results
from transpile.runtime.forms.plain import UNSET
from transpile.runtime.objects import signature
from transpile.runtime.objects.patterns import AnyList, Placeholder

Leaves = list[list[Any]]
"""The tensors in each argument."""


class CheckFailed(Exception):
    """Something that the graph assumed is false for these values. It has had no effect."""

    def __init__(self, cause: str = "", fix: str = "") -> None:
        """Without a `cause`, a check on values has failed, and eager code may raise too."""
        super().__init__(cause)
        self.cause, self.fix = cause, fix


def is_like_list(key: Hashable, value: Any) -> bool:
    """Whether an argument is a list of tensors of one shape and dtype."""
    if signature.kind_of(value) != signature.SEQUENCE or not len(value):
        return False
    tensors = signature.kind_of(value[0]) in (signature.TENSOR, signature.ARRAY)
    return tensors and len(set(key[1])) == 1  # type: ignore[index]


def twins(leaves: Leaves) -> tuple[int, ...]:
    """For each tensor, the position of the first that is the same object. Empty if all differ."""
    ids = [*map(id, chain(*leaves))]
    first = dict(zip(ids[::-1], range(len(ids))[::-1]))
    return tuple(map(first.__getitem__, ids)) if len(first) < len(ids) else ()


class Compiled:
    def __init__(
        self,
        backend: Backend,
        *,
        stacked: Collection[int] = (),
        groups: Groups | None = None,
        held: bool = False,
        written: Sequence[int] = (),
        records: Mapping[str, type] | None = None,
        distinct: bool = False,
        arrays: bool = True,
    ) -> None:
        self.backend, self.stacked, self.written = backend, frozenset(stacked), written
        self.weights: dict[int, Any] | None = {} if held else None
        self.run: Callable[..., Any]
        self.observed = Observed()
        self.recipe: Any = None
        """How to build it unrolled and inlined, if that may come to repay."""
        self.returns_arguments = False
        self.updates = True
        """Whether the graph may update a weight."""
        self.prologue: Callable[[Sequence[Any]], list[Any]] | None = None
        """Gives the graph's last inputs, from the numbers and sizes among the arguments."""
        self._arrays = arrays
        self.distinct = distinct
        """Whether the graph tells one tensor from two equal ones, as a gradient inside it does."""
        self._groups = groups or Groups()
        self._positions = [
            tuple(map(backend.from_numpy, arrays)) for arrays in self._groups.positions()
        ]
        self._finisher = Finisher(backend, records=records or {}, groups=self._groups)
        self.prepared: tuple[Leaves, list[Any]] | None = None
        """The inputs that the graph was built with, for the call that it was built for."""
        self._converts: list[bool] = []

    def _leaves(self, value: Any) -> list[Any]:
        if signature.kind_of(value) == signature.SEQUENCE and signature.tensor_class(value):
            return list(value)
        found: list[Any] = []
        signature.flatten(value, found, self._arrays)
        return found

    def spec(self, values: Sequence[Any], body: Callable[..., Any], context: Context) -> GraphSpec:
        """The body's arguments, with an `Input` for each tensor."""
        leaves = [self._leaves(value) for value in values]
        samples = [{type(leaf): leaf for leaf in some}.values() for some in leaves]
        self._converts = [signature.ARRAY in map(signature.kind_of, some) for some in samples]
        inputs = self._inputs(leaves)
        self.prepared = leaves, list(inputs)
        positions = iter(range(len(inputs)))

        def slot(leaf: Any) -> Any:
            if signature.is_leaf(leaf, self._arrays):
                return Input(next(positions))
            return (
                leaf.item()
                if type(leaf).__module__ == "numpy" and not leaf.shape and self._arrays
                else leaf
            )

        def argument(position: int, value: Any) -> Any:
            if position in self.stacked:
                return Input(next(positions))
            if position in self._groups.arguments:
                return tuple(Input(next(positions)) for _ in self._groups.of(position))
            return signature.rebuild(value, slot)

        args = [argument(*pair) for pair in enumerate([*values, *self._positions])]
        spec = GraphSpec(body, args, {}, inputs, context, twins=twins([inputs]) * self.distinct)
        self.observed, spec.differentiated = (
            spec.observed,
            context.gradient and not context.nested,
        )
        return spec

    def hides_twins(self, values: Sequence[Any]) -> bool:
        """Whether the graph would have to know that a row of a stack is another of its inputs."""
        hidden = self.stacked | self._groups.arguments.keys()
        if not (self.distinct and hidden):
            return False
        leaves = [self._leaves(value) for value in values]
        counts = collections.Counter(map(id, chain(*leaves)))
        return any(counts[id(leaf)] > 1 for position in hidden for leaf in leaves[position])

    def dynamic_shapes(self, spec: GraphSpec, placeholders: Mapping[int, Any]) -> dict[int, Any]:
        """Return the shapes of the inputs that have dynamic axes, given placeholders for some
        arguments.
        """
        found: dict[int, Any] = {}
        for position, value in placeholders.items():
            if isinstance(value, AnyList) and position in self.stacked:
                value = value.item._replace(shape=(None, *value.item.shape))
            slots: list[Any] = []
            standing: list[Any] = []
            signature.rebuild(spec.args[position], slots.append)
            signature.rebuild(value, standing.append)
            pairs = zip(slots, standing)
            found |= {a.position: b.shape for a, b in pairs if isinstance(b, Placeholder)}
        return found

    def _inputs(self, leaves: Leaves) -> list[Any]:
        backend, inputs = self.backend, []
        for position, tensors in enumerate(leaves):
            if self._converts[position]:
                tensors = self._converted(tensors, position in self.stacked)
            elif position in self.stacked:
                tensors = [backend.stack(tensors)]
            elif position in self._groups.arguments:
                groups = self._groups.of(position)
                tensors = [backend.stack([tensors[k] for k in group]) for group in groups]
            if self.weights is not None and position in self.stacked:
                self.weights[position] = backend.hold(tensors[0], self.weights.get(position))
                tensors = [self.weights[position]]
            inputs += tensors
        for tensors_of_layout in self._positions:
            inputs += tensors_of_layout
        return inputs

    def _converted(self, leaves: list[Any], stacked: bool) -> list[Any]:
        import numpy

        if stacked:
            return [self.backend.from_numpy(numpy.stack(leaves))]
        is_array = [signature.kind_of(leaf) == signature.ARRAY for leaf in leaves]
        return [self.backend.from_numpy(x) if array else x for x, array in zip(leaves, is_array)]

    def __call__(self, values: Sequence[Any], leaves: Leaves) -> Any:
        if self.prologue is not None:
            leaves = leaves + [[one] for one in self.prologue(values)]
        finisher = self._finisher
        if self.written:
            if self._overlap(values, leaves):
                raise CheckFailed(
                    "it writes into an argument that is a view, or shares memory with another",
                    "pass a copy of it",
                )
            finisher = replace(finisher, targets=[values[k] for k in self.written])
        if self.returns_arguments:
            finisher = replace(finisher, arguments=values)
        prepared, self.prepared = self.prepared, None
        same = prepared and all(map(operator.is_, chain(*prepared[0]), chain(*leaves)))
        return finisher.finish(
            self.run(*(prepared[1] if prepared and same else self._inputs(leaves)))
        )

    def _overlap(self, values: Sequence[Any], leaves: Leaves) -> bool:
        """Whether a write into an argument would show through another, or would be lost."""
        import numpy

        given, storage = [*chain(*leaves)], self.backend.storage
        arrays = [one for one in given if signature.kind_of(one) == signature.ARRAY]
        tensors = [one for one in given if signature.kind_of(one) != signature.ARRAY]
        for target in (values[k] for k in self.written):
            if signature.kind_of(target) == signature.ARRAY:
                if sum(numpy.may_share_memory(target, other) for other in arrays) > 1:
                    return True
            elif (own := storage(target, whole=True)) is None or [*map(storage, tensors)].count(
                own
            ) > 1:
                return True
        return False


@dataclass
class Finisher:
    """Turns a graph's result into the function's."""

    backend: Backend
    targets: Sequence[Any] = ()
    """The arguments that the function writes into."""
    records: Mapping[str, type] = field(default_factory=dict)
    groups: Groups = field(default_factory=Groups)
    arguments: Sequence[Any] = ()

    def finish(self, value: Any) -> Any:
        mark = results.mark_of(value)
        if mark is not None:
            return self._unmark(mark, value)
        if type(value) in (tuple, list):
            return type(value)([self.finish(item) for item in value])
        if isinstance(value, str) and value == UNSET:
            UNSET.fail()
        if type(value) is dict:
            return {key: self.finish(item) for key, item in value.items()}
        return value

    def _rows(self, value: Any) -> Any:
        return self.backend.unstack(value) if signature.is_leaf(value) else self.finish(value)

    def _numbers(self, value: Any) -> Any:
        return self.backend.to_numpy(value).tolist() if signature.is_leaf(value) else value

    def _unmark(self, mark: int, value: Any) -> Any:
        first = value[1]
        if mark in (results.LIST, results.TUPLE):
            return (list if mark == results.LIST else tuple)(self._rows(first))
        if mark == results.ARGUMENT:
            return self.arguments[first]
        if mark == results.GRID:
            return [list(self._rows(row)) for row in self._rows(first)]
        if mark == results.REGROUPED:
            return self.groups.in_order(first, map(self.backend.unstack, value[2]))
        if mark == results.NUMBER:
            return signature.rebuild(first, self._numbers)
        if mark == results.STASHED:
            return self.finish(copy.deepcopy(results.stashed(first)))
        if mark == results.RECORD:
            cls = self.records[self.finish(first)]
            return signature.make_record(
                cls, dict(zip(signature.fields(cls), map(self.finish, value[2])))
            )
        if mark == results.DICT:
            return dict(zip(self.finish(first), map(self.finish, value[2])))
        if mark == results.CHECKED and not self._numbers(first):
            raise CheckFailed
        for target, contents in zip(self.targets, first) if mark == results.WRITING else ():
            if target is not contents:
                self.backend.assign(target, contents)
        return self.finish(value[2])
