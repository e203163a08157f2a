"""Trace a repeated block once, and call that function with the variables of each block.

While a shared call runs, the `call` of each repeated layer under it is diverted. Keras' own
`__call__` still runs, so casts, masks and the training mode are handled as ever.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import types
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.objects import signature
from transpile.runtime.objects.functions import unwrap
from transpile.runtime.objects.repeated import CannotShare, Group, RepeatedBlocks
from transpile.runtime.tensorflow import layers, segments
from transpile.runtime.tensorflow._internals import record, values_util, variable_accessed
from transpile.runtime.tensorflow.block_numbers import NeedsValue, Number, Numbers
from transpile.runtime.tensorflow.seeds import has_seeded_random_op
from transpile.runtime.tensorflow.sizes import Size
from transpile.runtime.tensorflow.tracing import Trace

ROWS = "transpile_rows"
"""Where a table of handles lists them, so that another process can make one of its own."""


class _Number(NamedTuple):
    """A `Size` on its way into a shared block."""

    value: Any


def _packed(leaf: Any) -> Any:
    return _Number(leaf.value) if isinstance(leaf, Size) else leaf


def _unpacked(value: Any) -> Any:
    if isinstance(value, _Number):
        return Size(value.value)
    if type(value) is dict:
        return {key: _unpacked(item) for key, item in value.items()}
    return type(value)(map(_unpacked, value)) if type(value) in (list, tuple) else value


class SharedCall:
    autograph_info__ = None  # AutoGraph has nothing to add to a call of one

    def __init__(self, target: Any, repeats: RepeatedBlocks) -> None:
        self.target, self.repeats = target, repeats
        self.layer = target.__self__ if isinstance(target, types.MethodType) else target
        self.handles: Sequence[Any] | None = None
        """The variable handles to use in place of the layer's own, in an iteration of a rolled
        loop.
        """
        self.shared = False
        """Whether its last call was of the shared function."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            found = {id(one): one for one in self.repeats.frontier(self.layer)}.values()
            for layer in found:
                stack.enter_context(_diverted(layer, "call", functools.partial(self._call, layer)))
            cut = (one.model() for one in found if isinstance(one, segments.Segment))
            for model in {id(one): one for one in cut}.values():
                stack.enter_context(_diverted(model, "_run_through_graph", segments.runner(model)))
            return self.target(*args, **kwargs)

    def _call(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        repeats, group = self.repeats, self.repeats.group(layer)
        tensors: list[Any] = []
        given, (args, kwargs) = (args, kwargs), signature.rebuild((args, kwargs), _packed)
        key = signature.flatten((args, kwargs), tensors, arrays=False), layers.call_context()
        if group is not None and not any(True for _ in signature.objects([args, kwargs])):
            block = _block_for(layer, group, repeats, (key, _replica()), args, kwargs)
            self.shared = block is not None and not block.refusal
            if block is not None and self.shared:
                return block(tensors, layer, repeats, self.handles)
        elif group is not None:
            self.shared = False
            group.refusal = "it is called with a variable or an object"
        return _forward(layer, repeats, given[0], given[1], inside=False)


def _replica() -> Hashable:
    """Return what sets a replica's traces apart: its number, and the graph that it is part of."""
    if not tf.distribute.has_strategy():
        return None
    graph = tf.compat.v1.get_default_graph()
    while getattr(getattr(graph, "outer_graph", None), "building_function", False):
        graph = graph.outer_graph
    return values_util.get_current_replica_id_as_int(), graph


@dataclass
class _Traces:
    """The functions of one group."""

    by_call: dict[Hashable, list[_Block]] = field(default_factory=dict)
    takes_floats: bool = True


def _floats(layer: Any, repeats: RepeatedBlocks) -> list[float]:
    return [one.read() for one in repeats.structure.of(layer).floats]


def _block_for(
    layer: Any, group: Group, repeats: RepeatedBlocks, key: Hashable, args: Any, kwargs: Any
) -> _Block | None:
    """Return the function that serves this call of a layer, unless it would serve no other."""
    traces = group.shared = group.shared or _Traces()
    blocks, own = traces.by_call.setdefault(key, []), _floats(layer, repeats)
    if found := next((one for one in blocks if one.numbers.fit(own)), None):
        return found
    others = [_floats(one, repeats) for one in group.members.values()]
    varying = {k for k, column in enumerate(zip(*others)) if len({*map(repr, column)}) > 1}
    if varying and traces.takes_floats and "type" not in repeats.guards.names:
        try:
            found = _Block(layer, repeats, args, kwargs, varying)
        except (NeedsValue, Exception):  # if the fault is the user's, the next trace has it too
            traces.takes_floats = False
    group.compiles += 1
    if found is None and varying and others.count(own) == 1:
        group.refusal = group.refusal or group.difference
        return None
    blocks.append(found or _Block(layer, repeats, args, kwargs, ()))
    group.refusal = group.refusal or blocks[-1].refusal
    return blocks[-1]


def _forward(layer: Any, repeats: RepeatedBlocks, args: Any, kwargs: Any, inside: bool) -> Any:
    function = unwrap(type(layer).call)
    if repeats.has_sites(layer):
        function = repeats.rewrite(function, (layer, *args), kwargs, inside)
    return function(layer, *args, **kwargs)


@contextlib.contextmanager
def _diverted(layer: Any, method: str, call: Callable[..., Any]) -> Iterator[None]:
    attributes, usual, thread = vars(layer), getattr(layer, method), threading.get_ident()
    own = method in attributes

    def diverted(*args: Any, **kwargs: Any) -> Any:
        return (call if threading.get_ident() == thread else usual)(*args, **kwargs)

    def restore() -> None:
        attributes.pop(method, None)
        attributes.update({method: usual} if own else {})

    with build_context.undone_by(restore):
        attributes[method] = diverted
        yield


class _Block:
    """The traced function of one block, in which the variables of any other can take the place."""

    def __init__(
        self, layer: Any, repeats: RepeatedBlocks, args: Any, kwargs: Any, varying: Collection[int]
    ) -> None:
        """`varying` are the positions of the layer's floats that are to be inputs."""
        self.refusal, self.numbers = "", Numbers(repeats.structure.of(layer).floats, varying)

        def body(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = _unpacked((args, kwargs))
            return _forward(layer, repeats, args, kwargs, inside=True)

        body.__name__ = type(layer).__name__
        inlined = repeats.optimize == "steps" or repeats.inlined
        repeats.calls |= not inlined
        with self.numbers.standing_in():
            self.trace = Trace.of_call(body, args, kwargs, layer._flatten_layers(), inlined)
        if Number in map(type, signature.objects([self.trace.template])):
            raise NeedsValue
        own = {id(layers.variable(one).handle): k for k, one in enumerate(repeats.weights(layer))}
        self.captured = [(own.get(id(one)), one) for one in self.trace.concrete.captured_inputs]
        if has_seeded_random_op(self.trace.concrete.graph):
            self.refusal = "each copy of its seeded random operator would draw the same numbers"

    def __call__(
        self, tensors: list[Any], layer: Any, repeats: RepeatedBlocks, handles: Sequence[Any] | None
    ) -> Any:
        captured, weights = [], repeats.weights(layer)
        for slot, tensor in self.captured:
            if formula := self.numbers.inputs.get(id(tensor)):
                tensor = tf.convert_to_tensor(formula(_floats(layer, repeats)), tensor.dtype)
            elif slot is not None and handles is not None:
                tensor = handles[slot]
            elif slot is not None:
                variable_accessed(layers.variable(weights[slot]))
                tensor = layers.variable(weights[slot]).handle
            captured.append(tensor)
        outputs = self.trace.concrete._call_flat(self.trace.arguments(tensors), captured)
        return self.trace.result(outputs, self.trace.losses.added and layer._flatten_layers())


def shared_call(target: Any, repeats: RepeatedBlocks) -> Callable[..., Any]:
    if isinstance(target, types.FunctionType):
        raise CannotShare("it has a gradient of its own")
    return SharedCall(target, repeats)


def shared_calls(
    targets: Sequence[Any], repeats: RepeatedBlocks, chained: bool
) -> Callable[[], Any]:
    made = tuple(SharedCall(target, repeats) for target in targets)
    return lambda: made


def chain(blocks: Sequence[SharedCall], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`for block in blocks: x = block(x, *args, **kwargs)`, with each run of like blocks rolled."""

    def group_of(block: SharedCall) -> tuple[Group | None, Hashable]:
        return block.repeats.group(block.target), block.repeats.key(block.target)

    for (group, _), (first, *rest) in itertools.groupby(blocks, group_of):
        before, x = _specs(x), first(x, *args, **kwargs)
        steady = before is not None and before == _specs(x)
        may_roll = first.repeats.read_only and not record.could_possibly_record()
        may_roll &= not (first.repeats.inlined or tf.distribute.has_strategy())
        if (
            group
            and len(rest) > 1
            and steady
            and first.shared
            and may_roll
            and not _adds_loss(group)
        ):
            x = _rolled(rest, x, args, kwargs)
        else:
            for block in rest:
                x = block(x, *args, **kwargs)
    return x


def _adds_loss(group: Group) -> bool:
    return any(one.trace.losses.added for some in group.shared.by_call.values() for one in some)


def _specs(value: Any) -> Hashable:
    leaves = tf.nest.flatten(value)
    plain = all(isinstance(one, tf.Tensor) and not layers.has_mask(one) for one in leaves)
    return signature.flatten(value, []) if plain else None


def table(handles: list[list[Any]]) -> Any:
    stacked = tf.raw_ops.Pack(values=[tf.raw_ops.Pack(values=row) for row in handles])
    setattr(stacked, ROWS, handles)
    return stacked


def _rolled(blocks: Sequence[SharedCall], x: Any, args: Any, kwargs: Any) -> Any:
    """Call the blocks in a `tf.while_loop` over a table of their handles, so that no weight is
    copied.
    """
    model, weights = blocks[0], blocks[0].repeats.weights
    with tf.init_scope():
        handles = [[layers.variable(w).handle for w in weights(one.target)] for one in blocks]
        rows = table(handles)

    def body(index: Any, x: Any) -> Any:
        model.handles = tf.unstack(rows[index], len(handles[0]))
        try:
            return index + 1, model(x, *args, **kwargs)
        finally:
            model.handles = None

    return tf.while_loop(lambda index, _: index < len(blocks), body, (0, x))[1]
