"""Decide which Cells are traced, and put their traces in the place of their `construct`."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from mindspore import nn

from transpile.runtime import build_context, modules
from transpile.runtime.backends import Observed
from transpile.runtime.mindspore import layers, nesting, staging
from transpile.runtime.mindspore._internals import c_expression
from transpile.runtime.mindspore.lowering import probes, tracer, writer
from transpile.runtime.mindspore.lowering.stand_ins import StandIns
from transpile.runtime.mindspore.lowering.values import Kind, Untraceable, Value, mapped
from transpile.runtime.objects.functions import ORIGINAL, is_library, unwrap
from transpile.runtime.objects.repeated import RepeatedBlocks

_LONG = 100
"""The bytes of code from which a `construct` of the library's takes longer than its trace."""
_MOST_IN_A_LAYER = 200
"""More operators come from a loop, as in an RNN, whose body the parser infers only once."""
_MOST_NOTES = 5
_FEWEST_PROBED, _MOST_RESTARTS = 8, 3
"""The weights for whose lowering a compile is started again, and how often it may be."""

_lowerings: list[Any] = []


def lowered(
    cells: Sequence[Any], args: Any, kwargs: Any, lifted: Sequence[Any] = (), calls: bool = False
) -> Callable[..., Any] | None:
    """Return a function that calls these Cells in a row, or None if they have to be parsed.

    It takes the `lifted` weights first. If it `calls`, repeated blocks in it aren't inlined.
    """
    return _lowerings[-1].function(cells, args, kwargs, lifted, calls) if _lowerings else None


def compiled(attempt: Callable[[], Any]) -> Any:
    """Return what a compile gives. It is started again if a trace in it has needed probes."""
    while True:
        try:
            result = attempt()
        except Exception:
            if not (_lowerings and _lowerings[-1].learns()):
                raise
        else:  # under a tensor's branch, an error is only raised as the graph runs
            if not (_lowerings and _lowerings[-1].learns()):
                return result
        build_context.check_interrupt()


def applied(repeats: RepeatedBlocks | None, observed: Observed) -> AbstractContextManager[None]:
    """Lower the Cells that the graph's code can reach, until the block ends."""
    return contextlib.nullcontext() if repeats is None else _LOWERING(repeats, observed)


@contextlib.contextmanager
def _lowering(repeats: RepeatedBlocks, observed: Observed) -> Iterator[None]:
    cells = [one for one in repeats.layers if isinstance(one, nn.Cell)]
    if not (cells and _suits(repeats, cells)):
        yield
        return
    lowering = Lowering(repeats, cells, observed)
    methods = {
        one: _method(one, repeats) for one in cells if _repays(one) and lowering.is_plain(one)
    }

    def restore() -> None:
        _lowerings[:] = [one for one in _lowerings if one is not lowering]
        for cell in methods:
            vars(cell).pop("construct", None)

    tracer.no_data()
    calling = tracer.diverted(nn.Cell, "__call__", lowering.call_global)
    with build_context.undone_by(restore), build_context.patched(calling, *tracer.patches()):
        _lowerings.append(lowering)
        for cell, method in methods.items():
            vars(cell)["construct"] = method
        yield
    if lowering.count:
        observed.notes.append(f"calls of Cells that are lowered to operators: {lowering.count}")
    for why, name in list(lowering.obstacles.items())[:_MOST_NOTES]:
        observed.notes.append(f"`{name}` isn't lowered, since {why}")


_LOWERING: Any = _lowering
"""A standalone file, which lowers nothing, has None here, and so carries no tracer."""


def _suits(repeats: RepeatedBlocks, cells: Sequence[Any]) -> bool:
    for cell in cells:
        repeats.weights(cell)
    return c_expression.amp.get_curr_amp_strategy() is None and repeats.may_trace()


def _repays(cell: Any) -> bool:
    construct = unwrap(type(cell).construct)
    if not isinstance(construct, types.FunctionType) or isinstance(cell, nn.CellList | nn.CellDict):
        return False
    if "construct" in vars(cell):  # it is decorated
        return False
    long = len(construct.__code__.co_code) > _LONG
    return long or not is_library(construct) or bool(layers.sublayers(cell))


def _method(cell: Any, repeats: RepeatedBlocks) -> Any:
    """Return a `construct` that is the Cell's trace for the given shapes, or else its own."""
    construct = unwrap(type(cell).construct)

    def specialise(args: Any, kwargs: Any) -> Callable[..., Any]:
        if function := lowered([cell], args, kwargs):
            return function
        if repeats.is_deferred(cell):
            return rewritten(construct, cell, repeats, args, kwargs)
        return as_written(types.MethodType(construct, cell))

    function = _forwarder(construct)(nesting.after_weights(specialise))
    vars(function)[ORIGINAL] = function, construct, {}
    return types.MethodType(function, cell)


def rewritten(
    forward: Any, cell: Any, repeats: RepeatedBlocks, args: Any, kwargs: Any
) -> Callable[..., Any]:
    """Return a call of what the passes make of a method, for an unshared Cell."""
    function = repeats.rewrite(forward, (cell, *args), kwargs, False)
    return as_written(types.MethodType(function, cell))


def as_written(callee: Any) -> Callable[..., Any]:
    """Return a function that drops its first argument, which is for weights, and calls `callee`."""

    def call(weights: Any, *args: Any, **kwargs: Any) -> Any:
        return callee(*args, **kwargs)

    return call


def _forwarder(construct: Any) -> Any:
    parameters = list(inspect.signature(construct).parameters.values())[1:]
    plain = all(p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)
    return _forwarder_of(", ".join(p.name for p in parameters) if plain else "*args, **kwargs")


@functools.lru_cache(maxsize=256)
def _forwarder_of(names: str) -> Any:
    source = (
        "def make(chosen__):\n"
        f"    def construct(self, {names}):\n"
        f"        return chosen__(None, {names})\n"
        "    return construct\n"
    )
    return modules.load("forwarder", source, {}).make


def _argument(given: Any) -> Any:
    if type(given) is staging.Abstract and min(given.shape, default=0) >= 0:
        return Value(Kind(given.shape, given.dtype))
    if not tracer.is_plain(given):
        raise Untraceable("an argument is an object, or has a dynamic axis")
    return given


class Lowering:
    """The traces of one graph."""

    def __init__(self, repeats: RepeatedBlocks, cells: Sequence[Any], observed: Observed) -> None:
        self.repeats, self.observed, self.writer = repeats, observed, writer.Writer(repeats)
        self.count, self.probe = 0, probes.Probe()
        self.obstacles: dict[str, str] = {}
        """Each reason why a trace has failed, with the class of the innermost Cell that it hit."""
        self._likes = collections.Counter(map(repeats.family, cells))
        self._plain: dict[int, bool] = {}
        self._run: _Run
        self._unasked: tuple[Sequence[Any], Any] | None = None
        """The Cells and arguments of a trace that needs probes."""
        self._restarts = 0

    def is_plain(self, cell: Any) -> bool:
        """Whether calling a Cell only runs its `construct`, in which nothing is to be rewritten."""
        if id(cell) not in self._plain:
            flagged = getattr(cell, "_func_graph_flags", {}).keys() - {"training"}
            special = flagged or layers.more_than_construct(cell) or layers.has_hooks(cell)
            self._plain[id(cell)] = not (special or self.repeats.has_sites(cell))
        return self._plain[id(cell)]

    def has_like(self, cell: Any) -> bool:
        return self._likes[self.repeats.family(cell)] > 1

    def call_global(self, cell: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Trace a Cell that the code has made, or has reached by another way than `self`."""
        if self.repeats.weights(cell):
            raise Untraceable("it makes a Cell that has weights")
        return self._run.call(cell, args, kwargs)

    def function(
        self, cells: Sequence[Any], args: Any, kwargs: Any, lifted: Sequence[Any], calls: bool
    ) -> Callable[..., Any] | None:
        try:
            given = mapped(_argument, (args, kwargs))
            run, result = self._traced(cells, given, calls)
        except Untraceable as why:
            if isinstance(why, probes.Unasked) and self._repays_restart(cells):
                self._unasked = cells, given
                raise build_context.ConditionFailed(str(why)) from None
            self.obstacles[str(why)] = type(cells[0]).__name__
            return None
        self.count += run.count
        self.observed.lowered = True
        return self.writer.function(run.trace.ops, run.spans, given[0], given[1], result, lifted)

    def _traced(self, cells: Sequence[Any], given: Any, calls: bool) -> tuple[_Run, Any]:
        run = self._run = _Run(self, calls)
        return run, run.trace.run(functools.partial(run.chain, cells, given))

    def _repays_restart(self, cells: Sequence[Any]) -> bool:
        """Whether these Cells are more than those compiled so far. An error would wipe a tape."""
        weights = [len(self.repeats.weights(one)) for one in cells]
        size = max(sum(weights), weights[0] * self._likes[self.repeats.family(cells[0])])
        large = size >= max(self.count, _FEWEST_PROBED)
        return large and self._restarts < _MOST_RESTARTS and not self.repeats.taped

    def learns(self) -> bool:
        """Probe the operators for which a compile was ended. Returns whether one was."""
        if self._unasked is None:
            return False
        self.probe.may_run = True
        try:
            with contextlib.suppress(Untraceable):
                self._traced(*self._unasked, calls=False)
        finally:
            self.probe.may_run, self._unasked = False, None
        self.count, self._restarts = 0, self._restarts + 1
        return True


class _Run:
    """One trace, and where its repeated blocks start and end."""

    def __init__(self, lowering: Lowering, calls: bool) -> None:
        self.lowering, self.calls, self.trace = lowering, calls, tracer.Trace(lowering.probe)
        self.stand_ins = StandIns(self.trace, self.call, lowering.repeats.named())
        self.spans: list[writer.Span] = []
        self.count, self._in_span = 0, False

    def chain(self, cells: Sequence[Any], given: Any) -> Any:
        args, kwargs = mapped(lambda one: tracer.Traced(one) if type(one) is Value else one, given)
        result = self.call(cells[0], args, kwargs)
        for cell in cells[1:]:
            result = self.call(cell, (result, *args[1:]), kwargs)
        if mapped(self.trace.operand, (args, kwargs)) != given:
            raise Untraceable("it changes a list or a dict that it is given")
        return result

    def call(self, cell: Any, args: Any, kwargs: Any) -> Any:
        if not self.lowering.is_plain(cell):
            raise Untraceable(f"`{type(cell).__name__}` does more than its `construct` shows")
        self.count += 1
        start = len(self.trace.ops)
        result = self._call(cell, args, kwargs)
        if len(self.trace.ops) - start > _MOST_IN_A_LAYER and self.lowering.repeats.is_single(cell):
            raise Untraceable(f"`{type(cell).__name__}` has a long loop")
        return result

    def _call(self, cell: Any, args: Any, kwargs: Any) -> Any:
        lowering, repeats = self.lowering, self.lowering.repeats
        construct = self.stand_ins.construct_of(cell)
        if self._in_span or not repeats.weights(cell):
            return construct(*args, **kwargs)
        group = repeats.group(cell) if self.calls else None
        if group is None and (not lowering.has_like(cell) or [*repeats.frontier(cell)][1:]):
            return construct(*args, **kwargs)
        self._in_span, start = True, self.trace.boundary()
        result = construct(*args, **kwargs)
        self._in_span = False
        self.spans.append(writer.Span(start, self.trace.boundary(), group))
        return result
