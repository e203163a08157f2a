"""Loops: `ops.vmap`, `ops.HyperMap`, and a `while` that stays rolled by counting in a tensor.

MindSpore compiles this file.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence, Sized
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from transpile.runtime import build_context
from transpile.runtime.forms import plain
from transpile.runtime.mindspore import outer_graph, while_loops, widening
from transpile.runtime.mindspore.branches import alike, has_unset, is_symbolic
from transpile.runtime.mindspore.function_table import FUNCTIONS
from transpile.runtime.mindspore.sizes import aligned, any_dynamic, count_of, rows_at
from transpile.runtime.mindspore.stacks import are_like, is_fixed, is_ranked, look, rows
from transpile.runtime.mindspore.staging import decides, in_graph, is_tensor, python
from transpile.runtime.mindspore.values import truth

Step = Callable[..., Any]

_LARGEST_BUFFER = 2 << 20
_BLOCKS = 16
_EMPTY = "MindSpore's kernels fail on rows that have no elements"
_COUNTS = (int, type(None))

_gather, _scatter = ops.Gather(), ops.TensorScatterUpdate()
_hyper_map = ops.HyperMap()
_by_type = ops.MultitypeFuncGraph("by_type")


def _call(function: Step, *items: Any) -> Any:
    """Call `function`. HyperMap takes no closure itself, but it does take one as an argument."""
    return function(*items)


@_by_type.register("Function", "Tuple", "Tensor", "Number")
@_by_type.register("Function", "Tuple", "Number", "Number")
def _call_at(function: Step, sources: Any, first: Any, position: int) -> Any:
    return function(first, *[other[position] for other in sources[1:]])


def _length(source: Any) -> int:
    return source.shape[0] if is_tensor(source) else len(source)


def _has_empty_rows(source: Any) -> bool:
    return 0 in (source.shape[1:] if is_tensor(source) else getattr(source[0], "shape", ()))


@decides
def _rolled_count(sources: Sequence[Any], length: Any) -> int:
    """The trip count, -1 if it is dynamic, or 0 if the sources can't be stacked."""
    if not in_graph():
        return 0
    if not all((is_ranked(one) and one.shape) or are_like(one) for one in sources):
        return int(build_context.give_up(plain.UNLIKE))
    if any(map(_has_empty_rows, sources)):
        return int(build_context.give_up(_EMPTY))
    if length is not None and type(length) is not int:
        return int(build_context.give_up("the trip count isn't fixed"))
    if length is not None and length <= 0:
        return 0
    lengths = [*map(_length, sources), *([] if length is None else [length])]
    if min(lengths) < 0 and length is not None:
        return int(build_context.give_up("the trip count isn't fixed"))
    return 0 if 0 in lengths else min(lengths)


@decides
def _is_longer(tensor: Any, count: int) -> bool:
    return bool(tensor.shape[0] > count > 0)


def _stacked(source: Any, count: int) -> Any:
    if not isinstance(source, Tensor):
        source = ops.stack(source)
    if _is_longer(source, count):
        return source[:count]
    return source


@decides
def _are_tensors(values: Any, dynamic: bool = False) -> bool:
    known = all(map(is_ranked if dynamic else is_fixed, values))
    if known and any(0 in one.shape for one in values):
        return build_context.give_up(_EMPTY)
    return known or build_context.give_up(
        "an iteration gives something other than a tensor of fixed shape"
    )


@decides
def _is_batch(result: Any, model: Any, count: int) -> bool:
    """Whether vmap's result has the shape of a stack of `model`.

    Some of its rules are silently wrong.
    """
    pairs = zip(result, model) if isinstance(model, tuple) else [(result, model)]
    right = all(look(rows) == ((count, *row.shape), row.dtype) for rows, row in pairs)
    return right or build_context.give_up("vmap's result isn't a stack of the iterations' results")


@decides
def _would_widen(tensors: Any) -> bool:
    """Whether batching would change a dtype: many scalars widen a product, and one doesn't."""
    kinds = [(str(one.dtype).rstrip("0123456789").lstrip("BU"), one) for one in tensors]
    return any(
        len(scalars.shape) == 1 and kind == its and scalars.dtype != other.dtype
        for kind, scalars in kinds
        for its, other in kinds
    )


@decides
def _concedes(
    reason: str, sources: Sequence[Any], length: Any, stop: Any, place: Any, instead: str = ""
) -> bool:
    """Whether the loop is to take the strategy `instead` for this reason, or to be unrolled."""
    lists = [one for one in sources if not (is_fixed(one) and one.shape)]
    if not all(isinstance(one, list | tuple) and all(map(is_fixed, one)) for one in lists):
        return False
    if stop is not None or type(length) not in _COUNTS:
        return False
    count = min([*map(_length, sources), *([] if length is None else [length])])
    refused = (
        all(map(are_like, lists)) if reason == plain.UNLIKE else count > plain.LONGEST_UNSTEADY
    )
    return not refused and build_context.concedes(reason, count, place, instead)


def batched_map(function: Step, *sources: Any, outputs: int = 1, place: Any = None) -> Any:
    if _concedes(plain.UNLIKE, sources, None, None, place, "hypermap"):
        return hypermap(function, *sources, outputs=outputs)
    count = _rolled_count(sources, None)
    if not count:
        return hypermap(function, *sources, outputs=outputs)
    tensors = tuple([_stacked(source, count) for source in sources])
    if any_dynamic(tensors) or _would_widen(tensors):
        return scan(function, (), *tensors, outputs=outputs)
    model = function(*_row(tensors, _ZERO))  # only its types are used, so it never runs
    if _are_tensors((model,) if outputs == 1 else model):
        result = ops.vmap(function)(*tensors)
        if _is_batch(result, model, count):
            return result
    return plain.map(function, sources, outputs)


@decides
def _hyper_count(sources: Sequence[Any]) -> int:
    """The trip count, or 0 if HyperMap would descend into an element."""
    if not in_graph() or not all(is_fixed(one) or isinstance(one, list | tuple) for one in sources):
        return 0
    if any(is_tensor(one) and _has_empty_rows(one) for one in sources):
        return int(build_context.give_up(_EMPTY))
    items = [item for one in sources if not is_tensor(one) for item in one]
    if not all(is_tensor(item) or type(item) in (bool, int) for item in items):
        return int(build_context.give_up("an element is neither a tensor nor an integer"))
    return min(_length(one) for one in sources)


@decides
def _is_mixed(source: Any) -> bool:
    return len({is_tensor(item) for item in source}) > 1


def hypermap(function: Step, *sources: Any, outputs: int = 1) -> Any:
    count = _hyper_count(sources)
    if not count:
        return plain.map(function, sources, outputs)
    tuples = tuple([rows(source, tuple)[:count] for source in sources])
    if not _is_mixed(tuples[0]):
        return plain.columns(_hyper_map(ops.partial(_call, function), *tuples), outputs)

    results = _hyper_map(ops.partial(_by_type, function, tuples), tuples[0], tuple(range(count)))
    return plain.columns(results, outputs)


_ZERO, _ONE = Tensor(0, ms.int32), Tensor(1, ms.int32)


@python
def _counter(count: int) -> Any:
    return Tensor(count, ms.int32)


def _row(tensors: Any, index: Any, state: Any = ()) -> Any:
    if any_dynamic((tensors, state)):
        return tuple([rows_at(tensor, index) for tensor in tensors])
    return tuple([_gather(tensor, index, 0) for tensor in tensors])


def _buffers(models: Any, size: Any) -> Any:
    return tuple([ops.zeros((size,) + model.shape, model.dtype) for model in models])


def _write(buffer: Any, index: Any, item: Any) -> Any:
    return _scatter(buffer, ops.reshape(index, (1, 1)), ops.expand_dims(item, 0))


def _loop(
    step: Step, state: Any, tensors: Any, models: Any, size: int, span: Any, stop: Any
) -> Any:
    """Run the iterations in `span`, and give the state and `size` rows of each output."""
    buffers = _buffers(models, size)
    loop = getattr(FUNCTIONS, while_loops.counted(state, tensors, buffers, stop, False))
    return loop(step, state, tensors, buffers, plain.whole(state + models), span[0], span[1])


@decides
def _block_size(tensors: Any, models: Any, size: int) -> int:
    """How many iterations an inner loop takes, or 0 for one flat loop.

    Writing one row copies the whole buffer, and so does the gradient of reading one. Nesting the
    loop keeps each buffer small, or else short, so that the cost of an iteration has a bound.
    """
    if type(size) is not int or not all(map(is_fixed, (*tensors, *models))):
        return 0
    elements = [math.prod(x.shape[1:]) for x in tensors] + [math.prod(x.shape) for x in models]
    if size <= _BLOCKS or 4 * size * max(elements, default=0) <= _LARGEST_BUFFER:
        return 0
    return -(-size // _BLOCKS)


@decides
def _blocking(size: int, block: int) -> Any:
    blocks = -(-size // block)
    positions = np.minimum(np.arange(blocks * block), size - 1).reshape(blocks, block)
    return blocks, Tensor(positions, ms.int32), Tensor(np.arange(blocks) * block, ms.int32)


def _run_block(step: Step, models: Any, layout: Any, first: Any, end: Any, *args: Any) -> Any:
    """One iteration of an outer loop. `args` has the state, the block's start and its tensors."""
    block, width, stop = layout
    span = (
        ops.maximum(first - args[width], _ZERO),
        ops.minimum(end - args[width], _counter(block)),
    )
    return plain.whole(_roll(step, args[:width], args[width + 1 :], models, block, span, stop))


def _roll(
    step: Step, state: Any, tensors: Any, models: Any, size: int, span: Any, stop: Any
) -> Any:
    block = _block_size(tensors, models, size)
    if not block:
        return _loop(step, state, tensors, models, size, span, stop)
    blocks, positions, starts = _blocking(size, block)
    width = len(state)

    outer = ops.partial(_run_block, step, models, (block, width, stop), span[0], span[1])
    wholes = _buffers(models, block)
    split = (starts,) + _row(tensors, positions)
    result = _loop(outer, state, split, wholes, blocks, (_ZERO, _counter(blocks)), stop)
    joined = [ops.reshape(one, (blocks * block,) + one.shape[2:])[:size] for one in result[width:]]
    return result[:width] + tuple(joined)


@decides
def _is_strict() -> bool:
    return build_context.current() == build_context.STRICT


@decides
def _sets_its_variables(state: Any, sources: Sequence[Any], length: Any) -> bool:
    """Raise if a loop with no iterations would leave a variable unset, and otherwise return True.

    A graph would fail only as it ran, with another error than eager code's, and may hang.
    """
    if build_context.has_fallback() and has_unset(state):
        counts = [_length(one) for one in sources if isinstance(one, Sized) or is_tensor(one)]
        if 0 in counts or (type(length) is int and length <= 0):
            raise build_context.ConditionFailed("a loop has no iterations to set a variable in")
    return True


def scan(
    step: Step,
    state: Any,
    *sources: Any,
    length: Any = None,
    outputs: int = 0,
    stop: Any = None,
    ordered: bool = False,
    draws: bool = False,
    unroll: int = 1,
    place: Any = None,
) -> Any:
    """Run `plain.scan` as a rolled loop. `unroll` iterations may run between two tests of the
    counter.

    MindSpore takes milliseconds to compile each operator here, so the usual case goes without any.
    """
    if _is_short(sources, length, stop):
        return plain.scan(step, state, sources, length, outputs, stop)
    if _is_usual(state, sources, length, ordered or draws, widening.has_precision()):
        # Only the types of this call are used, so it never runs.
        model = step(*state, *_hyper_map(_first_row, sources))
        loop, buffers, end = _usual_loop(state, sources, model, length, outputs, stop, unroll)
        if loop is not None:
            if _opens(sources, length, stop):
                return _unrolled(step, state, sources, length, outputs)
            return getattr(FUNCTIONS, loop)(step, state, sources, buffers, model, _ZERO, end)
    if not (state or ordered or draws) and length is None and outputs:
        if _concedes(plain.UNLIKE, sources, length, stop, place, "hypermap"):
            return _restacked(plain.parts(hypermap(step, *sources, outputs=outputs), outputs), 0)
    if _concedes(plain.UNLIKE, sources, length, stop, place):
        return _unrolled(step, state, sources, length, outputs)
    if not _may_roll(draws):
        return plain.scan(step, state, sources, length, outputs, stop)
    return _scan(step, state, sources, length, outputs, stop, ordered, place)


@decides
def _is_short(sources: Sequence[Any], length: Any, stop: Any) -> bool:
    sized = [one for one in sources if isinstance(one, list | tuple) or is_fixed(one) and one.shape]
    counts = [*map(_length, sized), *([] if length is None else [length])]
    known = len(sized) == len(sources) and all(type(one) is int for one in counts)
    return stop is None and known and build_context.unrolls(min(counts, default=0))


@decides
def _opens(tensors: Sequence[Any], length: Any, stop: Any) -> bool:
    fixed = stop is None and all(map(is_fixed, tensors))
    return fixed and build_context.opens(length or _length(tensors[0]))


def _unrolled(step: Step, state: Any, tensors: Any, length: Any, outputs: int) -> Any:
    """Give what a rolled loop does, by a copy of the step for each iteration."""
    items, width = tuple([rows(one) for one in tensors]), len(state)
    found = plain.parts(plain.scan(step, state, items, length, outputs, None), width + outputs)
    return _restacked(found, width)


def _restacked(found: Any, width: int) -> Any:
    """Give a scan's result, in which each list after the state is stacked if it can be."""
    lists = [ops.stack(one) if _can_stack(one) else one for one in found[width:]]
    return plain.whole(found[:width] + tuple(lists))


@decides
def _can_stack(items: Any) -> bool:
    if not all(map(is_fixed, items)):
        raise build_context.ConditionFailed(plain.NO_TENSOR)
    return bool(are_like(items))


@decides
def _may_roll(draws: bool) -> bool:
    why = outer_graph.obstacle(draws) if in_graph() else None
    return why is None or build_context.give_up(why)


def _first_row(tensor: Any) -> Any:
    return _gather(tensor, _ZERO, 0)


@decides
def _is_usual(state: Any, sources: Any, length: Any, acts: bool, casts: bool) -> bool:
    """Whether it carries tensors over whole tensors, all of fixed shape, and has no effect."""
    if acts or casts or not in_graph() or type(length) not in _COUNTS:
        return False
    if not all(map(is_fixed, (*state, *sources))) or not all(one.shape for one in sources):
        return False
    if any(map(_has_empty_rows, sources)):
        return False
    counts = {*map(_length, sources), *([] if length is None else [length])}
    return len(counts) == 1 and counts.pop() > 0 and not outer_graph.obstacle(draws=False)


@decides
def _usual_loop(
    state: Any, sources: Any, model: Any, length: Any, outputs: int, stop: Any, unroll: int
) -> Any:
    """The loop, its buffers and its end, if the state is steady and the loop is to be flat."""
    result, count = plain.parts(model, len(state) + outputs), length or _length(sources[0])
    after, items = result[: len(state)], result[len(state) :]
    if not (alike(state, after) and all(map(is_fixed, items))) or _block_size(
        sources, items, count
    ):
        return None, None, None
    if any(0 in one.shape for one in items):
        return None, None, None
    if 4 * count * sum(math.prod(one.shape) for one in items) > _LARGEST_BUFFER:
        return None, None, None  # these buffers would be constants of the graph
    buffers = tuple(Tensor(np.zeros((count, *one.shape)), one.dtype) for one in items)
    unroll = 1 if count % unroll or stop is not None else unroll
    return (
        while_loops.counted(state, sources, buffers, stop, True, unroll),
        buffers,
        _counter(count),
    )


def _scan(
    step: Step,
    state: Any,
    sources: Any,
    length: Any,
    outputs: int,
    stop: Any,
    ordered: bool,
    place: Any,
) -> Any:
    count = _rolled_count(sources, length)
    if not count and _sets_its_variables(state, sources, length):
        return plain.scan(step, state, sources, length, outputs, stop)
    if count < 0 and not _is_strict():  # the planner's code has done this where it is needed
        sources = plain.parts(aligned(*sources), len(sources))
    tensors = tuple([_stacked(source, count) for source in sources])
    step, state = widening.loop(step, state)
    if count > 0:
        end = _counter(count)
    else:
        count, end = tensors[0].shape[0], count_of(tensors[0], ms.int32)
    # Unless its values are used, this call gives types alone and never runs.
    width = len(state)
    result = plain.parts(step(*(state + _row(tensors, _ZERO, state))), width + outputs)
    after, first = result[:width], result[width:]
    if not ordered and not _are_tensors(first, any_dynamic(tensors + state)):
        return plain.scan(step, state, sources, length, outputs, stop)
    if not ordered and alike(state, after):
        if _opens(tensors, count, stop):
            return _unrolled(step, state, tensors, count, outputs)
        return plain.whole(_roll(step, state, tensors, first, count, (_ZERO, end), stop))
    if not ordered and (place is not None or not _is_strict()):
        if not alike(plain.whole(result), step(*(after + _row(tensors, _ZERO)))):
            if _concedes(plain.UNSTEADY, sources, length, stop, place):
                return _unrolled(step, state, sources, length, outputs)
            if not _is_strict():
                return plain.scan(step, state, sources, length, outputs, stop)
    if not ordered and _opens(tensors, count, stop):
        return _unrolled(step, state, tensors, count, outputs)
    # The state starts as something else, such as 0 or None, so the first iteration runs by itself.
    result = _roll(step, after, tensors, first, count, (_ONE, end), stop)
    buffers = [_write(buffer, _ZERO, item) for buffer, item in zip(result[width:], first)]
    return plain.whole(result[:width] + tuple(buffers))


@decides
def _is_eager() -> bool:
    return not in_graph() and build_context.current() != build_context.PLAIN


def repeat(test: Step, step: Step, state: Any) -> Any:
    if _is_eager():
        return plain.repeat(test, step, state)
    going = test(*state)
    if not is_symbolic(going):
        if not going:
            return plain.whole(state)
        # An iteration that is sure to run may change the state's types.
        return repeat(test, step, plain.parts(step(*state), len(state)))
    step, state = widening.loop(step, state)
    loop = getattr(FUNCTIONS, while_loops.open_ended(state))
    return plain.whole(loop(test, step, state, plain.whole(state), truth(going)))
