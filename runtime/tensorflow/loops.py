"""Loops: `tf.vectorized_map` for independent iterations, and `tf.while_loop` for the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.errors import summary
from transpile.runtime.forms import plain
from transpile.runtime.tensorflow.branches import is_unset, rehearse
from transpile.runtime.tensorflow.sizes import Size
from transpile.runtime.tensorflow.stacks import are_like, look, stack
from transpile.runtime.tensorflow.values import in_graph, in_xla, is_tensor, refuse_masks, truth

Step = Callable[..., Any]


def _is_ragged(sources: Sequence[Any], length: Any, place: str | None) -> bool:
    """Whether the loop walks tensors that can't be stacked, and is to be unrolled for that."""
    lists = [one for one in sources if not is_tensor(one)]
    if not all(isinstance(one, list | tuple) and all(map(is_tensor, one)) for one in lists):
        return False
    counts = [one.shape[0] if is_tensor(one) else len(one) for one in sources]
    counts += [] if length is None else [length]
    if all(map(are_like, lists)) or any(type(one) is not int for one in counts):
        return False
    return build_context.concedes(plain.UNLIKE, min(counts), place)


def _stacked(sources: Sequence[Any], length: int | None = None) -> tuple[list[Any], Any] | None:
    """The sources as tensors of one length, and that length. None if the plain loop must run."""
    if not in_graph():
        return None
    if not all(is_tensor(source) or are_like(source) for source in sources):
        build_context.give_up(plain.UNLIKE)
        return None
    refuse_masks([source for source in sources if not is_tensor(source)])
    tensors = [tf.convert_to_tensor(stack(source)) for source in sources]
    sizes = [tensor.shape[0] for tensor in tensors] + ([] if length is None else [length])
    if any(size is None or is_tensor(size) or isinstance(size, Size) for size in sizes):
        sizes = [tf.shape(tensor)[0] for tensor in tensors] + sizes[len(tensors) :]
        count = tf.reduce_min([tf.cast(tf.convert_to_tensor(size), tf.int32) for size in sizes])
        return [tensor[:count] if sizes[1:] else tensor for tensor in tensors], count
    count = min(sizes)
    if count <= 0:
        return None
    return [tensor if tensor.shape[0] == count else tensor[:count] for tensor in tensors], count


def _vectorised(function: Step, tensors: Sequence[Any], outputs: int) -> Any:
    def one(items: Any) -> Any:
        result = refuse_masks(function(*items))
        if not all(is_tensor(x) for x in (result if outputs != 1 else [result])):
            raise build_context.ConditionFailed(plain.NO_TENSOR)
        return result

    return tf.vectorized_map(one, tuple(tensors), fallback_to_while_loop=False, warn=False)


def batched_map(function: Step, *sources: Any, outputs: int = 1, place: str | None = None) -> Any:
    lists = [source for source in sources if isinstance(source, list | tuple)]
    ragged = any(not are_like(one) for one in lists) and all(
        is_tensor(x) for one in lists for x in one
    )
    if in_graph() and ragged and all(is_tensor(s) or isinstance(s, list | tuple) for s in sources):
        try:
            return _grouped(function, sources, outputs)
        except ValueError as error:  # an operator has no batching rule
            if not build_context.concedes(summary(error), len(lists[0]), place):
                raise
        return plain.map(_unmeasured(function), _listed(sources), outputs)
    found = _stacked(sources)
    if found is None:
        return plain.map(function, _listed(sources), outputs)
    try:
        return _vectorised(function, found[0], outputs)
    except ValueError as error:  # an operator has no batching rule
        why = f"vmap failed to build: {summary(error)}"
        if not build_context.concedes(why, found[1], place, "map_fn"):
            raise
    return map_fn(_unmeasured(function), *found[0], outputs=outputs)


def _unmeasured(function: Step) -> Step:
    """Return the function without the limit that `within` has put on its batch."""
    return getattr(function, "unmeasured", function)


def _listed(sources: Sequence[Any]) -> list[Any]:
    """Return each source as a list, since a tensor in a graph can't be iterated."""
    return [tf.unstack(source) if is_tensor(source) else source for source in sources]


def _grouped(function: Step, sources: Sequence[Any], outputs: int) -> Any:
    """Batch the iterations whose tensors agree in shape and dtype."""
    iterations = list(zip(*_listed(sources)))
    groups: dict[Any, list[int]] = {}
    for position, items in enumerate(iterations):
        fixed = all(are_like([item]) for item in items)
        groups.setdefault(tuple(look(x) for x in items) if fixed else position, []).append(position)
    results: list[Any] = [None] * len(iterations)
    for members in groups.values():
        if len(members) == 1:
            results[members[0]] = function(*iterations[members[0]])
            continue
        batch = _vectorised(
            function, [stack(c) for c in zip(*(iterations[k] for k in members))], outputs
        )
        split = tf.unstack(batch) if outputs == 1 else zip(*(tf.unstack(one) for one in batch))
        for position, result in zip(members, split):
            results[position] = result
    return plain.columns(results, outputs)


def _first(tensors: Sequence[Any]) -> list[Any]:
    return [tensor[0] for tensor in tensors]


def _are_fixed(specs: Any) -> bool:
    return all(isinstance(s, tf.TensorSpec) and s.shape.is_fully_defined() for s in specs)


def map_fn(function: Step, *sources: Any, outputs: int = 1, place: str | None = None) -> Any:
    if _is_ragged(sources, None, place):
        return _unrolled(function, (), sources, None, outputs)
    found = _stacked(sources)
    if found is not None and not build_context.unrolls(found[1]):
        tensors = found[0]
        specs = rehearse(lambda: refuse_masks(function(*_first(tensors))))
        if not outputs:
            return scan(function, (), *tensors)
        each = [specs] if outputs == 1 else specs
        dynamic = not _are_fixed(map(tf.TensorSpec.from_tensor, tensors))
        if _are_fixed(each) and build_context.opens(found[1]):
            return _unrolled(function, (), tensors, found[1], outputs)
        if dynamic and not _are_fixed(each):
            return scan(function, (), *tensors, outputs=outputs)
        if _are_fixed(each) or build_context.give_up("an iteration's result has no fixed shape"):
            return tf.map_fn(
                lambda items: function(*items),
                tuple(tensors),
                fn_output_signature=specs,
                parallel_iterations=1,
            )
    return plain.map(function, _listed(sources), outputs)


def _specs(state: Any) -> Any:
    return tf.nest.map_structure(
        lambda x: (
            tf.TensorSpec(x.shape, x.dtype)
            if is_tensor(x)
            else tf.TensorArraySpec(dtype=x.dtype)
            if isinstance(x, tf.TensorArray)
            else x
        ),
        state,
    )


def _is_stable(state: Any, after: Any) -> bool:
    """Whether an iteration gives back tensors just like those that it took."""
    if not all(isinstance(leaf, tf.TypeSpec) for leaf in tf.nest.flatten(after)):
        return False
    try:
        tf.nest.assert_same_structure(state, after)
    except (TypeError, ValueError):
        return False
    pairs = zip(tf.nest.flatten(_specs(state)), tf.nest.flatten(after))
    return all(isinstance(before, tf.TypeSpec) and before == later for before, later in pairs)


def _widened(state: Any, after: Any) -> Any:
    """Return specs that fit both, if they differ in sizes alone. Otherwise None."""
    try:
        before = _specs(state)
        tf.nest.assert_same_structure(before, after)
    except (TypeError, ValueError):
        return None
    pairs = list(zip(tf.nest.flatten(before), tf.nest.flatten(after)))
    if not all(isinstance(one, tf.TensorSpec) for pair in pairs for one in pair):
        return None
    common = [a.most_specific_common_supertype([b]) for a, b in pairs]
    known = all(one is not None and one.shape.rank is not None for one in common)
    return tf.nest.pack_sequence_as(before, common) if known else None


def _invariants(state: Any, advance: Step) -> tuple[Any, Any]:
    """Return the shapes that a growing state keeps, and the specs of an iteration's other results.

    `advance` takes a state, and gives the next one and those results.
    """
    after, others = rehearse(lambda: advance(state))
    specs = _widened(state, after)

    def at_any_size() -> Any:
        blank = tf.nest.map_structure(_of_spec, state, specs)
        return advance(blank)

    while specs is not None:
        after, others = rehearse(at_any_size)
        wider, specs = specs, _widened(specs, after)
        if specs == wider:
            return tf.nest.map_structure(lambda one: one.shape, specs), others
    raise build_context.ConditionFailed(plain.UNSTEADY)


def _of_spec(tensor: Any, spec: Any) -> Any:
    return tf.raw_ops.PlaceholderWithDefault(input=tensor, shape=spec.shape)


def _bound(count: Any) -> dict[str, Any]:
    """Return the option that bounds a `tf.while_loop` under XLA, which its gradient needs."""
    return {"maximum_iterations": count} if in_xla() else {}


def scan(
    step: Step,
    state: Any,
    *sources: Any,
    length: Any = None,
    outputs: int = 0,
    stop: int | None = None,
    ordered: bool = False,
    grows: bool = False,
    place: str | None = None,
) -> Any:
    """Run `plain.scan` as a rolled loop. If the state `grows`, its axes may be dynamic."""
    place = place if stop is None else None
    if _is_ragged(sources, length, place):
        return _unrolled(step, state, sources, length, outputs)
    found = _stacked(sources, length)
    if found is None or (stop is None and build_context.unrolls(found[1])):
        return plain.scan(step, state, _listed(sources), length, outputs, stop)
    tensors, count = found
    width = len(state)

    def advance(*args: Any) -> Any:
        result = plain.parts(refuse_masks(step(*refuse_masks(args))), width + outputs)
        return result[:width], result[width:]

    if grows and not is_tensor(count) and not in_xla():
        state, first = advance(*state, *_first(tensors))
        shapes, specs = _invariants(state, lambda now: advance(*now, *_first(tensors)))
        if not _are_fixed(specs) or specs != _specs(first):
            raise build_context.ConditionFailed("an iteration's result has no fixed shape")
        return _rolled(advance, state, tensors, count, specs, first, stop, ordered, shapes)
    after, specs = rehearse(lambda: advance(*state, *_first(tensors)))
    given = [leaf for leaf in tf.nest.flatten((tensors, state)) if is_tensor(leaf)]
    ragged = any(isinstance(spec, tf.TensorSpec) and not _are_fixed([spec]) for spec in specs)
    if ragged and not is_tensor(count) and _are_fixed(map(tf.TensorSpec.from_tensor, given)):
        build_context.give_up("an iteration's result has no fixed shape")
        return plain.scan(step, state, _listed(sources), length, outputs, stop)
    steady = stop is None and _is_stable(state, after) and _are_fixed(specs)
    if steady and all(map(is_tensor, state)) and build_context.opens(count):
        return _unrolled(step, state, tensors, count, outputs)
    peeled = None
    if not _is_stable(state, after):
        # The state starts as something else, such as 0 or None, so the first iteration is peeled.
        def twice() -> Any:
            once, _ = advance(*state, *_first(tensors))
            again, items = advance(*once, *_first(tensors))
            return _is_stable(once, _specs(again)), items

        stable, later = rehearse(twice)
        # In a graph of ours, `aligned` or the call boundary ensures that there is an iteration.
        unsure = is_tensor(count) and build_context.current() != build_context.STRICT
        if not stable or later != specs or unsure:
            short = type(count) is int and count <= plain.LONGEST_UNSTEADY
            if short and build_context.concedes(plain.UNSTEADY, count, place):
                return _unrolled(step, state, tensors, count, outputs)
            build_context.give_up(plain.UNSTEADY)
            return plain.scan(step, state, _listed(sources), length, outputs, stop)
        if stop is None and _are_fixed(specs) and build_context.opens(count):
            return _unrolled(step, state, tensors, count, outputs)
        state, peeled = advance(*state, *_first(tensors))
    if not _are_fixed(specs) and not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        raise build_context.ConditionFailed(plain.NO_TENSOR)
    return _rolled(advance, state, tensors, count, specs, peeled, stop, ordered)


def _unrolled(step: Step, state: Any, tensors: Sequence[Any], count: Any, outputs: int) -> Any:
    """Give what `_rolled` does, by a copy of the step for each iteration."""
    found = plain.scan(step, state, _listed(tensors), count, outputs, None)
    parts = plain.parts(found, len(state) + outputs)
    lists = refuse_masks(parts)[len(state) :]
    if not all(is_tensor(item) for one in lists for item in one):
        raise build_context.ConditionFailed(plain.NO_TENSOR)
    return plain.whole((*parts[: len(state)], *(stack(x) if are_like(x) else x for x in lists)))


def _rolled(
    advance: Step,
    state: Any,
    tensors: Sequence[Any],
    count: Any,
    specs: Any,
    peeled: Any,
    stop: int | None,
    ordered: bool,
    shapes: Any = None,
) -> Any:
    """The `tf.while_loop` of a scan. `peeled` has the first iteration's outputs, if it has run."""
    arrays = [tf.TensorArray(spec.dtype, count, element_shape=spec.shape) for spec in specs]
    if peeled is not None:
        arrays = [array.write(0, item) for array, item in zip(arrays, peeled)]
    # Reading from a TensorArray, unlike slicing, has a gradient whose cost is linear.
    readers = [
        tf.TensorArray(x.dtype, count, element_shape=x.shape[1:]).unstack(x) for x in tensors
    ]

    def goes_on(index: Any, state: Any, arrays: Any) -> Any:
        return index < count if stop is None else (index < count) & ~state[stop]

    def body(index: Any, state: Any, arrays: Any) -> Any:
        state, items = advance(*state, *[reader.read(index) for reader in readers])
        return index + 1, state, [array.write(index, item) for array, item in zip(arrays, items)]

    start = (tf.constant(int(peeled is not None)), tuple(state), arrays)
    invariants = shapes and (
        tf.TensorShape(()),
        tuple(shapes),
        [tf.TensorShape(None)] * len(arrays),
    )
    _, state, arrays = tf.while_loop(
        goes_on, body, start, invariants, 1 if ordered else 10, **_bound(count)
    )
    length = None if is_tensor(count) else count
    stacks = [tf.ensure_shape(a.stack(), [length, *spec.shape]) for a, spec in zip(arrays, specs)]
    return plain.whole((*state, *stacks))


def repeat(test: Step, step: Step, state: Any, grows: bool = False) -> Any:
    if tf.executing_eagerly():
        return plain.repeat(test, step, state)

    def advance(state: Any) -> Any:
        return plain.parts(refuse_masks(step(*refuse_masks(state))), len(state))

    while not is_tensor(going := test(*state)):
        if not going:
            return plain.whole(state)
        state = advance(state)  # an iteration that is sure to run may change the state's types
    if any(is_unset(value) for value in state):
        raise build_context.ConditionFailed(
            "a variable is first set in a loop that may have no iterations"
        )
    invariants = None
    if grows and not in_xla():
        invariants = tf.TensorShape(()), _invariants(state, lambda now: (advance(now), ()))[0]
    elif not _is_stable(state, rehearse(lambda: advance(state))):
        raise build_context.ConditionFailed(plain.UNSTEADY)

    def body(_: Any, state: Any) -> Any:
        state = advance(state)
        return truth(test(*state)), state

    # The test is a carried flag, since XLA miscounts the iterations of some tests on an integer.
    _, state = tf.while_loop(lambda going, _: going, body, (truth(going), state), invariants)
    return plain.whole(state)
