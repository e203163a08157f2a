"""Columns: values that Python computes ahead for each iteration, and that the loop then walks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse.flow import is_bound
from transpile.passes.analyse.types import (
    UNKNOWN,
    WEAK_DTYPES,
    Known,
    Number,
    Seq,
    Tensor,
    Type,
    data,
    number_kind,
    of_data,
)
from transpile.passes.job import Job
from transpile.passes.normalise import loops
from transpile.passes.tree import Block, Node
from transpile.passes.values.tables import Table


class Unschedulable(Exception):
    """The loop must stay as written, for the reason given."""


class UnevenSlices(Unschedulable):
    """Its slices can't be taken ahead of the loop, as one tensor."""


@dataclass
class Column:
    """One value for each iteration."""

    name: str
    kind: Type
    base: Node = None
    """What the values index, if they are keys."""
    axis: int = 0
    limit: int | None = None
    may_be_dict: bool = False
    values: Node = None
    """Their expression, where they need no table."""


class Columns:
    def __init__(self, job: Job, loop: Node, walked: dict[str, Node], static: set[str]) -> None:
        self.job, self.flow, self.loop, self.walked = job, job.flow, loop, walked
        self.sources = [pair for pair in loops.sources(loop) if pair[0] not in walked]
        self.count = self.flow.trip_count(loop)
        self.table = Table(job, static, loop)
        self.columns: dict[str, Column] = {}
        """Each column, by the name that an iteration gives its value."""
        self.steps: Block = []
        """What Python does in each iteration to fill them."""

    def attach(self, carried: list[str], outliving: list[str], end: Any) -> tuple[Block, Block]:
        """Make the columns the loop's sources. Gives the statements to put before and after it."""
        job, loop = self.job, self.loop
        tabled = [column for column in self.columns.values() if column.values is None]
        before: Block = []
        after: Block = []
        finals = {name: job.fresh(f"last_{name}") for name in outliving}
        if tabled or finals or any(isinstance(n, gast.Assert) for n in tree.walk(self.steps)):
            code = self._table_code(tabled, carried, outliving)
            values = self.table.evaluate(code)
            names = [*(column.name for column in tabled), *finals.values()]
            values = [values] if len(names) == 1 else values
            values = [UNKNOWN] * len(names) if values is UNKNOWN else values
            for column, found in zip(tabled, values):
                job.declared[column.name] = self._declare(column, found)
            for (name, final), found in zip(finals.items(), values[len(tabled) :]):
                job.declared[final] = end.get(name, UNKNOWN) if found is UNKNOWN else of_data(found)
                after.append(tree.assign(name, final, loop))
            call = self.table.define(f"{job.function.name.strip('_')}_schedule", code)
            before.append(tree.assign(tree.pack_if_many(names or ["_"], loop), call, loop))
        pairs = self.sources + [(name, self._source(one)) for name, one in self.columns.items()]
        if not pairs or (self.walked and not self.columns and self.count is None):
            first = next(iter(self.walked.values()))
            if type(data(self.flow.type(first))) is not range and tree.stem(first) != "range":
                first = tree.expression("range(len(s))", loop, s=first)
            pairs.append((job.fresh("turn"), first))
        loops.set_sources(loop, pairs)
        return before, after

    def _table_code(self, tabled: list[Column], carried: list[str], outliving: list[str]) -> Block:
        loop, table = self.loop, self.table
        start: Block = []
        for name in sorted({*carried, *outliving}):
            if is_bound(self.flow.before[loop], name) and (name in carried or not self.count):
                table.parameter(tree.name(name, loop), self.flow.before[loop][name])
            elif not self.count:
                start += tree.statements("name = None", loop, name=name)
        walked = [table.adopt(source) for source in self.walked.values()]
        names = list(self.walked) or ["_"]
        if not walked:
            lengths = [tree.expression("len(s)", loop, s=source) for _, source in self.sources]
            total = tree.expression("min(n)", loop, n=lengths) if lengths[1:] else lengths[0]
            if self.count is None:
                total = tree.name(table.parameter(total), loop)
            count = total if self.count is None else tree.literal(self.count)
            walked = [tree.expression("range(n)", loop, n=count)]
        holes = {
            "names": tree.pack_if_many(names),
            "steps": self.steps or tree.statements("pass", loop),
        }
        holes["walked"] = tree.expression("zip(s)", loop, s=walked) if walked[1:] else walked[0]
        results = [
            tree.expression("c" if column.base else "RT.numbers(c)", loop, c=column.name)
            for column in tabled
        ]
        results += [tree.name(name, loop) for name in outliving]
        holes["results"] = tree.pack_if_many(results, loop)
        if len(self.steps) == len(tabled) and not outliving:
            for column, step in zip(tabled, self.steps):
                template = "c = [value for names in walked]"
                start += tree.statements(
                    template, loop, c=column.name, value=step.value.args[0], **holes
                )
            return start + tree.statements("return results", loop, **holes)
        start += [tree.statement("c = []", loop, c=column.name) for column in tabled]
        return start + tree.statements(
            "for names in walked:\n steps\nreturn results", loop, **holes
        )

    def _declare(self, column: Column, values: Any) -> Type:
        known = values is not UNKNOWN
        if known and column.limit is not None and column.kind != Number(slice):
            check_bounds(values, column.limit, self.loop.iter)
        if column.base is None:
            kinds = {type(value) for value in values} if known else {number_kind(column.kind)}
            if known and not kinds <= {bool, int, float}:
                kinds = {float}
            dtype = WEAK_DTYPES[kinds.pop() if len(kinds) == 1 else None]
            return Tensor((self.count,), dtype, "number")
        if known and column.kind == Number(slice) and column.limit is not None:
            widths = {len(range(column.limit)[window]) for window in values}
            if len(widths) > 1:
                raise UnevenSlices(f"its slices of {tree.quote(column.base)} differ in length")
            return Seq(list, Known(slice(widths.pop())), self.count)
        return Seq(list, column.kind, self.count)

    def _source(self, column: Column) -> Node:
        loop, keys = self.loop, column.values or column.name
        if column.base is None:
            return tree.expression("RT.numbers(k)" if column.values else "k", loop, k=keys)
        whole = (
            column.values is not None
            and not (column.may_be_dict and column.limit)
            and (
                tree.text(keys) == f"range({column.limit})"
                or tree.text(keys) in whole_ranges(column.base, column.axis)
            )
        )
        if whole and column.axis == 0 and not (column.may_be_dict and "len(" in tree.text(keys)):
            return column.base
        template = "RT.take(x, keys, axis)" if column.axis else "RT.take(x, keys)"
        return tree.expression(
            template, loop, x=column.base, keys=keys, axis=tree.literal(column.axis)
        )


def whole_ranges(base: Node, axis: int) -> list[str]:
    source = tree.text(base)
    return [f"range({source}.shape[{axis}])", *([] if axis else [f"range(len({source}))"])]


def check_bounds(indices: Any, size: int, node: Node) -> None:
    for index in indices:
        if type(index) is int and not -size <= index < size:
            raise Unschedulable(f"index {index} is out of range for a size of {size}")
