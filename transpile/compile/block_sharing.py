"""The decorator's side of `passes/blocks/layers.py`: only it has live layers to compare."""

from __future__ import annotations

import dataclasses
import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any

from transpile.compile import devices
from transpile.compile.generate import Generated
from transpile.frontend.live import LiveFacts
from transpile.options import Options
from transpile.passes import sites
from transpile.passes.analyse.types import (
    Function,
    Known,
    OneOf,
    Operator,
    Seq,
    Type,
    sequence,
)
from transpile.passes.sites import Key, Refusal, Site
from transpile.passes.target import Target
from transpile.runtime import backends
from transpile.runtime.objects.guards import Guards
from transpile.runtime.objects.repeated import CannotShare, Group, RepeatedBlocks

_FEWEST_TRACED_WEIGHTS = 8
"""A smaller layer is as quick to inline as to trace."""


class BlockSharing:
    """What one attempt at a graph shares, across all the functions that are rewritten for it."""

    def __init__(
        self, guards: Guards, target: Target, options: Options, rewrite: Callable[..., Any]
    ) -> None:
        """`rewrite` is the driver's, for the methods of blocks."""
        self.options, self._compile = options, rewrite
        self.repeats = RepeatedBlocks(guards, target.gradient, options.optimize, self._rewrite)
        self.repeats.taped = target.taped
        self.traces = False
        """Whether a model may be left to a trace, and not inlined."""
        self.roots: list[Any] = []
        """The layers and functions that shared calls were made for."""
        self.made: list[tuple[Any, Any]] = []
        """Each shared call, with the layers that it was made for."""
        self.makers: list[tuple[LiveFacts, str, Callable[[], Any]]] = []
        """For each shared call: its function's facts, its name there, and what makes it."""
        self.groups: dict[Key, list[Group]] = {}
        self.rewritten: list[Generated] = []
        """The methods and functions that were rewritten as the graph was built."""
        self.traced: dict[Key, Site] = {}
        """The loops over layers that are left to a trace."""
        self._inner: dict[Key, Site] = {}

    def attach(self, facts: LiveFacts) -> None:
        facts.shared_calls = _Maker(self, facts)

    def inlined(self, facts: LiveFacts, function: Any) -> types.FunctionType:
        """Return a copy of a generated function, with new shared calls that inline their blocks."""
        self.repeats.inlined = True
        for group in self.repeats.groups.values():
            group.shared = None
        space = dict(function.__globals__)
        for owner, name, make in list(self.makers):
            if owner is facts and name in space:
                space[name] = make()
        return types.FunctionType(
            function.__code__, space, None, function.__defaults__, function.__closure__
        )

    def is_training(self) -> bool:
        return any(backends.load(name).context().training for name in backends.imported())

    def inner_target(self, facts: LiveFacts) -> Target:
        target = devices.nested_target(self.options, None, facts.frameworks)
        return dataclasses.replace(target, casts=self.options.precision != "origin")

    def _rewrite(self, function: Any, args: Any, kwargs: Any, inside: bool) -> Any:
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        bound.apply_defaults()
        done = self._compile(self, function, bound.arguments, inside)
        if isinstance(done, Refusal):
            self._inner |= {("", site.line, site.column): site for site in done.sites}
            return function
        self._inner |= done.transpiled.choices.sites
        self.rewritten.append(done.generated)
        return done.generated.function

    def sites(self, own: dict[Key, Site]) -> list[Site]:
        """The sites of a graph that has been built, with what became of each repeated block."""
        found = {**self.traced, **self._inner, **own}
        verb = "traced" if self.options.optimize == "steps" else "compiled"
        for key, groups in self.groups.items():
            if key in found and found[key].strategy == "reuse":
                site = found.pop(key)
                found |= {key: _outcome(site, groups, verb)} if groups else {}
        return list(found.values())


def _outcome(site: Site, groups: list[Group], verb: str) -> Site:
    told, shares = [], False
    for group in groups:
        count, name = len(group.members), _name(next(iter(group.members.values())))
        if group.refusal:
            told.append(f"`{name}` isn't shared, because {group.refusal}")
        elif 0 < group.compiles < count:
            times = "once" if group.compiles == 1 else f"{group.compiles} times"
            told.append(f"`{name}` is {verb} {times} for {count} layers")
            shares = True
        else:
            told.append(f"no two of {count} `{name}` layers are called with the same arguments")
    site = dataclasses.replace(site, reason="; ".join(told) + site.reason)
    return site if shares else dataclasses.replace(site, code="L202", strategy="kept")


def _name(block: Any) -> str:
    """Return the class of a layer, or of the first and last in a functional model's segment."""
    ends = getattr(block, "operations", None) if type(block).__name__ == "Segment" else None
    return "...".join(type(one).__name__ for one in ((ends[0], ends[-1]) if ends else (block,)))


def _instance(kind: Type) -> Any:
    known = kind.instance if isinstance(kind, Operator) else kind
    return known.value if isinstance(known, Known) else None


class _Maker:
    def __init__(self, reuse: BlockSharing, facts: LiveFacts) -> None:
        self.reuse, self.repeats, self.facts = reuse, reuse.repeats, facts
        self._first: dict[Any, Type] = {}

    @property
    def traces(self) -> bool:
        steered = self.facts.directives or self.reuse.options.strategy not in (None, "reuse")
        return self.reuse.traces and not steered and self.repeats.may_trace()

    def representative(self, layer: Type) -> Type:
        return self._first.setdefault(self.repeats.key(_instance(layer)), layer)

    def note_sites(self, layer: Type) -> None:
        self.repeats.with_sites.add(self.repeats.key(_instance(layer)))

    def note_loops(self, layer: Type) -> None:
        self.repeats.deferred.add(self.repeats.key(_instance(layer)))

    def trace_whole(self, layer: Type) -> bool:
        weights = self.repeats.weights(_instance(layer))  # first, since `traces` reads its code
        if len(weights) < _FEWEST_TRACED_WEIGHTS or not self.traces:
            return False
        self.note_loops(layer)
        return True

    def attribute(self, call: Key, loop: Key, layers: list[Type]) -> None:
        repeats, values, groups = self.repeats, [*map(_instance, layers)], self.reuse.groups
        under = {repeats.group(one) for value in values for one in repeats.frontier(value)}
        moved = [group for group in groups.get(call, ()) if group in under]
        if moved and call != loop:
            groups[call] = [group for group in groups[call] if group not in under]
            groups[loop] = [*groups.get(loop, ()), *moved]
        if groups.get(loop):
            self.reuse.traced[loop] = sites.site(loop, "L106", "reuse", "")
        else:
            why = (
                "it walks layers, each of which is traced"
                if any(under)
                else repeats.why_not(values)
            )
            self.reuse.traced[loop] = sites.site(loop, "L202", "kept", why)

    def note_random_ops(self, layer: Type) -> None:
        self.repeats.with_random_ops.add(self.repeats.key(_instance(layer)))

    def for_each(self, name: str, key: Key, layers: Seq, forced: bool, chained: bool) -> str | None:
        values = [_instance(one) for one in layers.items or ()]
        groups = self.repeats.find(values, forced)
        if not groups:
            return self.repeats.why_not(values)
        items = sequence(tuple, (OneOf((one,)) for one in layers.items or ()))
        kind = Operator("form.constant", (("value", items),))
        return self._define(
            name, kind, key, groups, values, lambda b: b.shared_calls(values, self.repeats, chained)
        )

    def for_one(self, name: str, key: Key, kind: Type, forced: bool) -> str | None:
        target = _instance(kind) if not isinstance(kind, Function) else kind.scope.function
        layer = target.__self__ if isinstance(target, types.MethodType) else target
        repeats = self.repeats
        later = isinstance(target, types.FunctionType) or repeats.has_sites(layer)
        groups = [] if later else repeats.find(repeats.sublayers(layer), forced)
        later = later or repeats.is_deferred(layer)
        if not (groups or later or any(map(repeats.has_sites, repeats.frontier(layer)))):
            return "no block in it repeats"
        return self._define(
            name, OneOf((kind,)), key, groups, [target], lambda b: b.shared_call(target, repeats)
        )

    def _define(
        self,
        name: str,
        kind: Type,
        key: Key,
        groups: list[Group],
        roots: Iterable[Any],
        make: Callable[[backends.Backend], Any],
    ) -> str | None:
        """Have the framework's package make a shared call. Returns why not, if it can't."""
        (framework,) = self.facts.frameworks or {self.facts.usual_framework}
        if framework == "mindspore" and self.repeats.optimize == "steps" and groups:
            self.repeats.groups.clear()
            return 'a shared block is a little slower a step, and `optimize` is "steps"'
        try:
            made = make(backends.load(framework))
        except CannotShare as error:
            return str(error)
        if groups and all(group.refusal for group in groups):
            return groups[0].refusal
        self.reuse.groups[key] = [*dict.fromkeys([*self.reuse.groups.get(key, ()), *groups])]
        self.reuse.roots += roots
        self.reuse.made.append((made, roots))
        self.reuse.makers.append((self.facts, name, lambda: make(backends.load(framework))))
        self.facts.define(name, made, kind)
        return None
