"""Keep the random operators of seeded graphs independent, as they are in eager code.

MindSpore gives each copy of an operator a kernel that starts from the operator's seed. So under
`ms.set_seed`, a Dropout that is called twice, or compiled twice, repeats its masks. Here each copy
claims a stream that no other has had since `set_seed`, and gets a new seed if it has to.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator
from typing import Any

from transpile.runtime.mindspore._internals import seed_state

_MARK = ("transpile", 0)
"""A key among MindSpore's counters of seeds, which `set_seed` puts back to zero."""
_SERIES = 0x5EED
MARKS = ("side_effect_hidden", "seed2")
"""A random operator has one of these attributes."""

_periods = itertools.count(1)
_claims: set[tuple[str, int, int]] = set()


def period() -> int:
    """A number that changes whenever `ms.set_seed` is called."""
    if not seed_state._KERNEL_SEED.get(_MARK):
        seed_state._KERNEL_SEED[_MARK] = next(_periods)
        _claims.clear()
    return int(seed_state._KERNEL_SEED[_MARK])


def are_set() -> bool:
    """Whether the program has given a seed, globally or to any operator."""
    return seed_state.get_seed() is not None or bool(seed_state._KERNEL_SEED.keys() - {_MARK})


def state() -> list[Any]:
    """Return all that decides the seeds which the next random operators get, as plain data."""
    period()
    counters = ([*key, n] for key, n in seed_state._KERNEL_SEED.items() if key != _MARK)
    return [seed_state.get_seed(), sorted(counters), sorted(map(list, _claims))]


def restore(after: list[Any]) -> None:
    """Use up the seeds that another process did, when it built a graph from the same `state`."""
    _, counters, claims = after
    seed_state._KERNEL_SEED.update({(kernel, seed): n for kernel, seed, n in counters})
    _claims.update(map(tuple, claims))


def for_dropout() -> tuple[int, int]:
    """The next pair in a series of our own, which `set_seed` starts again."""
    return seed_state._get_graph_seed(_SERIES * (seed_state.get_seed() is not None), "dropout")


def separate(model: Any) -> bool:
    """Give each random operator of a MindIR model its own stream.

    Returns whether that changed it.
    """
    period()
    primitives = {f"REF::{one.name}": one for one in model.primitives}
    graphs, changed = (model.graph, *model.functions), False
    constants = {n.output[0]: n for graph in graphs for n in graph.node if n.op_type == "Constant"}
    for graph in graphs:
        for node in [node for node in graph.node if node.op_type in primitives]:
            primitive = primitives[node.op_type]
            as_inputs = primitive.op_type == "Dropout" and constants.keys() >= {*node.input[2:4]}
            if as_inputs:
                seeds = [constants[name].attribute[0] for name in node.input[2:4]]
            else:
                seeds = [_attribute(primitive, name) for name in ("seed", "seed2")]
            if None in seeds or (new := _claim(primitive.op_type, seeds[0].i, seeds[1].i)) is None:
                continue
            changed = True
            if as_inputs:
                _set_input(graph, node, constants[node.input[3]], new)
            else:
                _set_attribute(model, node, primitive, new)
    return changed


def _attribute(primitive: Any, name: str) -> Any:
    return next((one for one in primitive.attribute if one.name == name), None)


def _claim(operator: str, first: int, second: int) -> int | None:
    """The second seed that the operator needs. None if its own will do."""
    if not (first or second):
        return None
    seed = seed_state.get_seed()
    # A layer keeps the seed of the time when it was made.
    stale = (
        seed is not None and first != (seed or seed_state.DEFAULT_GRAPH_SEED) % seed_state._MAXINT32
    )
    candidates = itertools.chain([second] * (not stale), _derived(second, seed))
    chosen = next(one for one in candidates if (operator, first, one) not in _claims)
    _claims.add((operator, first, chosen))
    return None if chosen == second else chosen


def _derived(second: int, seed: int | None) -> Iterator[int]:
    return (zlib.crc32(repr((second, seed, k)).encode()) >> 1 or 1 for k in itertools.count())


def _set_input(graph: Any, node: Any, constant: Any, seed: int) -> None:
    own = type(constant)()
    own.CopyFrom(constant)
    own.name = own.output[0] = node.input[3] = f"{node.output[0]}_seed"
    own.attribute[0].i = seed
    graph.node.insert(0, own)


def _set_attribute(model: Any, node: Any, primitive: Any, seed: int) -> None:
    own = model.primitives.add()
    own.CopyFrom(primitive)
    own.name = f"{primitive.name}_{seed}"
    _attribute(own, "seed2").i = seed
    node.op_type = f"REF::{own.name}"
