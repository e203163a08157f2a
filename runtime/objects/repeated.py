"""Find the blocks that repeat in a model, so that each kind of block can be compiled once.

Each layer's call is then replaced by a *shared call*, which takes the same arguments and passes the
layer's weights to the one compiled function. The layers themselves are never changed.
"""

from __future__ import annotations

import collections
import itertools
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from transpile.runtime import backends
from transpile.runtime.objects.functions import is_library
from transpile.runtime.objects.guards import Guards
from transpile.runtime.objects.structure import StructuralKeys, Structure

Rewrite = Callable[[Any, tuple[Any, ...], dict[str, Any], bool], Callable[..., Any]]
"""Transpiles a function for these arguments. The flag says whether it is inside a shared block."""

_WORTH_SHARING = {"balanced": (3, 4), "first_call": (2, 1), "steps": (3, 4)}
"""The fewest repeats, and the fewest weights in a block. A call costs about as much as a layer."""
_FEW_WEIGHTS, _SMALL_MODEL = 8, 100
"""Below these weights in a block and in all, a block is inlined where that is safe."""
_FEW_OPERATORS = 1000
_TELLING = frozenset(("type", "id", "Parameter"))
"""Code with one of these names could tell a stand-in from what it stands for."""


class CannotShare(Exception):
    """Why a block can't be given other weights."""


@dataclass(eq=False)
class Group:
    """Blocks that are alike."""

    members: dict[int, Any] = field(default_factory=dict)
    compiles: int = 0
    """How often the block was compiled: once for each set of shapes and Python values that it is
    given.
    """
    refusal: str = ""
    difference: str = ""
    """If no two are just alike, so that only a trace can share them: what keeps them apart."""
    shared: Any = None
    """The compiled block, in the form that the framework's package keeps."""


class RepeatedBlocks:
    """The repeated blocks of one graph."""

    def __init__(self, guards: Guards, gradient: bool, optimize: str, rewrite: Rewrite) -> None:
        self.guards, self.structure = guards, StructuralKeys(guards.names, gradient, guards.codes)
        self.optimize, self.rewrite = optimize, rewrite
        self.with_sites: set[Hashable] = set()
        """The keys of the layers whose own code has something to rewrite."""
        self.deferred: set[Hashable] = set()
        """The keys of the layers whose code is rewritten only if it can't be traced."""
        self.with_random_ops: set[Hashable] = set()
        """The keys of the user's layers that draw random numbers."""
        self.taped = False
        """Whether an eager tape is recording the graph."""
        self.read_only = False
        """Whether the graph neither updates a weight nor has a gradient taken."""
        self.lowers = False
        """Whether layers are lowered by tracing, which also shares those that differ in numbers."""
        self.inlined = False
        """Whether the graph is being built a second time, without calls of shared blocks."""
        self.calls = False
        """Whether a block has been left to a call."""
        self.layers: list[Any] = []
        """The framework's objects that the graph's code can reach."""
        self.groups: dict[Hashable, Group] = collections.defaultdict(Group)
        self._families: dict[int, tuple[Any, Hashable]] = {}
        self._globals, self._scanned, self._named = guards.alike(), 0, set[int]()

    def key(self, layer: Any) -> Hashable:
        """Return a layer's structural key.

        An object in it that a global also names counts by identity.
        """
        if isinstance(layer, types.FunctionType):  # a gradient's, whose globals are no block's
            return layer
        look = self.structure.of(layer)
        return self._with_named(look.key, look)

    def _with_named(self, key: Hashable, look: Structure) -> Hashable:
        if not look.plain:
            return key
        named = self.named()
        return key, *((k, one) for k, one in enumerate(look.plain) if one in named)

    def family(self, layer: Any) -> Hashable:
        """Return a key that is equal for layers which a trace may find to be alike.

        On TensorFlow it leaves out the layers' floats. Where layers are lowered, it leaves out the
        settings of the user's layers, and the layers that have no weights.
        """
        if not self.weights(layer) or self.has_sites(layer):
            return self.key(layer)
        look = self.structure.of(layer)
        if look.floats and self.named().isdisjoint(id(one.owner) for one in look.floats):
            return self._with_named(look.loose, look)
        if not self.lowers or self.is_single(layer):
            return self.key(layer)
        if id(layer) not in self._families:
            inner = [self.family(one) for one in self.sublayers(layer) if self.weights(one)]
            key = type(layer), *inner, *(one.shape for one in self.weights(layer))
            self._families[id(layer)] = layer, self.structure.number(key)
        return self._families[id(layer)][1]

    def inlines(self, group: Group | None, operators: int = 0) -> bool:
        """Whether a group's blocks are to be inlined, since calls would cost more than they save.

        A lowered block, whose `operators` are known, is quick to compile unless it has a gradient.
        """
        members = [*group.members.values()] if group else []
        count = len(self.weights(members[0])) if members else _FEW_WEIGHTS
        small = count < _FEW_WEIGHTS and count * len(members) < _SMALL_MODEL
        small |= 0 < operators * len(members) <= _FEW_OPERATORS
        inlined = self.inlined or (small and self.optimize == "balanced" and self.read_only)
        self.calls |= not inlined
        return inlined

    def weights(self, value: Any) -> tuple[Any, ...]:
        return self.structure.of(value).weights

    def group(self, layer: Any) -> Group | None:
        group = self.groups.get(self.family(layer))
        return group if group and id(layer) in group.members else None

    def has_sites(self, layer: Any) -> bool:
        return self.key(layer) in self.with_sites

    def is_deferred(self, layer: Any) -> bool:
        return self.key(layer) in self.deferred

    def may_trace(self) -> bool:
        """Whether no code could tell a trace's stand-ins from the layers and weights met so far."""
        return _TELLING.isdisjoint(self.guards.names) and not self.names_weights()

    def draws(self, layer: Any) -> bool:
        backend = backends.of_class(type(layer))
        own = backend and backend.layer(layer)
        if own and any(one.kind == "random" for one in own.effects):
            return True
        return self.key(layer) in self.with_random_ops or any(
            map(self.draws, self.sublayers(layer))
        )

    def find(self, layers: Sequence[Any], forced: bool) -> list[Group]:
        """Group the outermost of these layers and their descendants that repeat."""
        least, weights = _WORTH_SHARING["first_call" if forced else self.optimize]
        found: dict[Hashable, dict[int, Any]] = collections.defaultdict(dict)

        def repeats(key: Hashable) -> bool:
            return len(found[key]) >= least or key in self.groups

        level = list(layers)
        while level:
            level = [one for one in level if len(self.weights(one)) >= weights]
            if weights > 1:
                level = [one for one in level if not self.is_single(one)]
            for one in level:
                if not self.is_exposed(one):
                    found[self.family(one)][id(one)] = one
            # A kind that repeats only further down, as in the stages of a ResNet, is found there.
            unique = [one for one in level if not repeats(self.family(one))]
            level = [child for one in unique for child in self.sublayers(one)]
        keys = [key for key in found if found[key] and repeats(key)]
        for key in keys:
            self.groups[key].members.update(found[key])
            members = [*self.groups[key].members.values()]
            apart = len({*map(self.key, members)}) == len(members) > 1
            self.groups[key].difference = self.why_not(members) if apart else ""
        return [self.groups[key] for key in keys]

    def is_single(self, layer: Any) -> bool:
        """Whether it is one of the framework's own layers, with no others in it."""
        return is_library(type(layer)) and not self.sublayers(layer)

    def why_not(self, layers: Sequence[Any]) -> str:
        """Return why `find` found no repeated block among these layers."""
        for a, b in itertools.pairwise(layers):
            if type(a) is type(b) and self.weights(a) and self.key(a) != self.key(b):
                path = self.structure.difference(a, b).lstrip(".")
                return f"its `{type(a).__name__}` layers differ" + f" in `{path}`" * bool(path)
        return "no block in it repeats often enough, and is large enough, to repay a call"

    def sublayers(self, layer: Any) -> list[Any]:
        backend = backends.of_class(type(layer))
        return backend.sublayers(layer) if backend else []

    def frontier(self, layer: Any) -> Iterator[Any]:
        """The outermost layers at or under this one that are shared or rewritten."""
        if self.group(layer) or self.has_sites(layer):
            yield layer
        else:
            for child in self.sublayers(layer):
                yield from self.frontier(child)

    def is_exposed(self, layer: Any) -> bool:
        """Whether a block's code can reach its weights through a global, and not through `self`."""
        weights = self.weights(layer)
        return not self.named().isdisjoint(map(id, weights))

    def names_weights(self) -> bool:
        """Whether the code of the layers met so far can reach any weight through a global."""
        self.named()
        return bool(self._globals.variables)

    def named(self) -> set[int]:
        """The `id` of each object that the layers' code can reach through a global."""
        code = self.structure.code
        if len(code) > self._scanned:
            self._globals.add(list(code.values())[self._scanned :], baked=False)
            self._scanned, self._named = len(code), set(self._globals.places)
        return self._named
