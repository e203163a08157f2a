"""Divide a live function into a host and regions, and tell for which calls that division holds."""

from __future__ import annotations

import functools
import types
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from transpile.compile import generate
from transpile.frontend.live import LiveFacts
from transpile.passes import tree
from transpile.passes.emit import printer
from transpile.passes.job import Job
from transpile.passes.regions import division
from transpile.passes.regions.calls import Host
from transpile.passes.regions.replay import Replay
from transpile.passes.sites import NeedsStaticValue, Plan, Refusal, Site
from transpile.passes.target import Target
from transpile.runtime import backends
from transpile.runtime.objects import signature
from transpile.runtime.objects.functions import is_library, stored_names
from transpile.runtime.objects.guards import Guards, Slot
from transpile.runtime.objects.patterns import AnyNumber


@dataclass
class Division:
    host: Host
    text: str
    """The source of the host."""
    sites: list[Site]
    guards: Guards | None = None
    """The guards on the callees that were inlined, and on the objects whose state is held."""
    anonymous: set[str] = field(default_factory=set)
    """The arguments for which any plain object of the same class will do."""
    inlined: set[types.CodeType] = field(default_factory=set)


class _Changing:
    """The slots whose numbers may change: those that any code in reach sets, and some others."""

    def __init__(self, names: Collection[str], slots: Collection[Slot]) -> None:
        self.names, self.slots = names, slots

    def __contains__(self, slot: Any) -> bool:
        return slot[1] in self.names or slot in self.slots


def divide(
    function: types.FunctionType,
    arguments: dict[str, Any],
    reached: Collection[types.CodeType],
    slots: Collection[Slot],
    blamed: int,
    why: str,
    replays: bool,
    every: bool,
) -> tuple[Division, LiveFacts] | None:
    """Return the division for these arguments, or None if the function is best left whole.

    The line `blamed` was refused, for the reason `why` or because its graph failed to build.
    `reached` is the code that the function can reach. `slots` have numbers that its callers change.
    """
    contexts = [backends.load(name).context() for name in backends.imported()]
    stored = {name for code in reached for name in stored_names(code)}
    jobs: list[Job] = []

    def start() -> Job:
        facts = LiveFacts(function, any(one.training for one in contexts))
        facts.dynamic_slots = _Changing(stored, slots)
        kinds = {
            name: facts.describe(
                AnyNumber(type(one)) if signature.is_number(one) else one, argument=True
            )
            for name, one in arguments.items()
        }
        node, _ = generate.definition(function, facts, keep_signature=False)
        node.name = node.name.removesuffix("_graph")
        target, plan = Target(None, "call"), Plan(comments=facts.directives)
        jobs.append(Job(node, kinds, facts.scope, facts, target, plan))
        return jobs[-1]

    try:
        with generate.within_limits(function):
            host = division.divide(start, blamed, why, replays, every)
    except (Refusal, NeedsStaticValue):
        return None
    if host is None:
        return None
    facts = jobs[-1].facts
    assert isinstance(facts, LiveFacts)
    text = "\n".join(printer.to_text(host.function, {}).lines) + "\n"
    found = Division(host, text, [*jobs[-1].choices.sites.values()])
    if isinstance(host, Replay) and host.by_identity:
        bodies = [one for one in jobs[-1].inlined if isinstance(one, tree.FUNCTIONS)]
        found.inlined = {c for c, one in facts.analysed.items() if facts.source(one).node in bodies}
        loops = [one.iter for one in jobs[-1].inlined if isinstance(one, tree.LOOPS)]
        plain = {name for name, one in arguments.items() if is_plain_object(one)}
        found.anonymous = plain - tree.reads(loops) if len(plain) == 1 else set()
        arguments = {k: type(v) if k in found.anonymous else v for k, v in arguments.items()}
        found.guards = guards = Guards()
        guards.dynamic_slots = slots
        guards.live = dict.fromkeys(facts.analysed, facts.live_names - host.changes)
        guards.add(
            [function, *(one for k, one in arguments.items() if k not in host.changes)], baked=False
        )
        guards.reached.clear()
    return found, facts


def is_plain_object(value: Any) -> bool:
    """Whether it is an instance of the user's that holds only data, as a cache of tensors does."""
    cls = type(value)
    if signature.kind_of(value) != signature.OBJECT or backends.of_class(cls) or is_library(cls):
        return False
    plain = hasattr(value, "__dict__") and not callable(value)
    return plain and not any(True for _ in signature.objects(list(vars(value).values())))


def occasion(
    values: Sequence[Any], skipped: Collection[int], anonymous: Collection[int]
) -> Hashable:
    """Return what decides whether a callee can be inlined: the arguments, less sizes and numbers.

    Of a plain object at an `anonymous` position, only the class counts.
    """

    def erased(leaf: Any) -> Any:
        backend = backends.of_class(type(leaf))
        if backend is not None and signature.kind_of(leaf) == signature.TENSOR:
            return str(leaf.dtype), backend.has_mask(leaf)
        return type(leaf).__name__ if signature.is_number(leaf) or signature.is_leaf(leaf) else leaf

    kept = [
        type(one) if position in anonymous and is_plain_object(one) else one
        for position, one in enumerate(values)
        if position not in skipped
    ]
    modes = [backends.load(name).context().training for name in backends.imported()]
    return signature.flatten([signature.rebuild(kept, erased), modes], [])


def changed_objects(host: Replay, function: Any, arguments: dict[str, Any]) -> Iterator[Any]:
    """Yield the objects that the replayed effects change in place."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    for path in host.containers:
        root, *attributes = tree.text(path).split(".")
        try:
            outer = cells[root].cell_contents if root in cells else function.__globals__.get(root)
            yield functools.reduce(getattr, attributes, arguments.get(root, outer))
        except (AttributeError, ValueError):
            continue  # it is a variable of the function's, or the function sets it first


def names_read(guards: Guards) -> set[str]:
    """Return the attributes and outer variables that a graph with these guards may depend on."""
    running = (code for code in guards.codes if guards.live.get(code, True))
    return guards.names.union(*(code.co_freevars for code in running))


def layers_with_effects(flows: Sequence[Any]) -> Iterator[Any]:
    """Yield the outermost of the user's layers whose methods these flows lead to."""
    for flow in flows:
        first = tree.parameters(flow.function)[:1]
        start: dict[str, Any] = next(iter(flow.before.values()), {})
        owner = getattr(start.get(first[0]), "value", None) if first else None
        backend = backends.of_class(type(owner))
        if backend is not None and getattr(flow.function, "name", "") == backend.FORWARD:
            yield owner
        else:
            yield from layers_with_effects([f for some in flow.entered.values() for f in some])
