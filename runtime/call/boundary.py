"""The call boundary: find the graph for these arguments, or have one made. This is the hot path."""

from __future__ import annotations

import contextvars
import inspect
import os
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from transpile.runtime import backends, build_context
from transpile.runtime.call.compiled import CheckFailed, Compiled, Leaves, twins
from transpile.runtime.call.rebuilding import Rebuilding
from transpile.runtime.diagnostics import callers, history
from transpile.runtime.diagnostics.recompiles import RecompileCounter
from transpile.runtime.errors import BuildError, FallbackWarning, Problem, TranspileError
from transpile.runtime.objects import ownership, signature
from transpile.runtime.objects.changes import Change
from transpile.runtime.objects.guards import Guards
from transpile.runtime.objects.patterns import EXACT, Pattern

MOST_SIGNATURES = 128
MOST_STATES = 8
"""How many states of its globals and attributes each signature keeps a graph for."""

MOST_PATTERNS = 16

_TOO_DEEP = (
    "an argument or an object that it reads holds itself, or nests too deep",
    "pass only the parts that the function needs",
)
_FAILED_CHECK = (
    "its graph doesn't hold for this call's values, as when a filter leaves no item",
    "handle that case in the caller, or mask the values in place of filtering them",
)
_FAILED_NUMBER = (
    "a Python number in this call doesn't fit the dtype of the tensor that it meets",
    "cast the tensor to a wider dtype",
)

Key = tuple[Hashable, ...]


class Misfit(BuildError):
    """A graph with dynamic axes failed on these shapes."""


class CacheInfo(NamedTuple):
    hits: int
    compiles: int
    eager_calls: int


@dataclass
class Entry:
    """How to run one signature, in one state of the world."""

    guards: Guards
    values: list[Any]
    """The arguments that are keyed by identity, kept alive so that no other takes their place."""
    compiled: Compiled | None = None
    problem: Problem | None = None
    """Why it runs eagerly. None for a function that is quietly too small."""
    fetch: Callable[[list[Any]], list[Any]] | None = None
    """Gives the captured tensors that the graph takes as inputs."""
    fetched: Hashable = None
    """The signature of the captured tensors, and which of all the tensors are one object if that
    matters.
    """
    details: Any = None
    """Whatever else the maker of the entry keeps."""
    ran: bool = False
    why: Sequence[Change] = ()
    """What made the earlier entries unfit for the call that this one was made for."""
    occasion: history.Occasion | None = None
    pattern: Pattern = EXACT
    """Which axes and numbers of the arguments are dynamic."""
    harmless: bool = False
    """Whether a run that fails has had no effect."""


class Entries(list[Entry]):
    """The entries of one signature, the latest first."""

    owner: dict[Hashable, Entries]


ALL_EAGER = contextvars.ContextVar("all_eager", default=False)
"""While this is set, the thread's calls run eagerly, as they do under TRANSPILE_DISABLE."""


def disabled() -> bool:
    return os.environ.get("TRANSPILE_DISABLE", "0") not in ("", "0") or ALL_EAGER.get()


class Boundary:
    """The cache of one function's graphs.

    A subclass says how to make an entry, and how to run the function eagerly.
    """

    strict = False
    arrays = True
    """Whether NumPy arrays are inputs of the graph."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function: Any = function
        self.name: str = function.__name__
        self.place = function.__code__.co_filename, function.__code__.co_firstlineno
        """The user's file and line for the function as a whole."""
        self.names: list[str] = []
        self._cache: weakref.WeakValueDictionary[Hashable, Entries] = weakref.WeakValueDictionary()
        self._owner = ownership.GraphOwner()
        """Owns the entries that no model does."""
        self._patterns: tuple[Pattern, ...] = ()
        """The patterns of the entries that have something dynamic, the latest first."""
        self._warned: set[Problem] = set()
        self._history, self._recompiles = history.History(), RecompileCounter(self.function)
        self.hits = self.compiles = self.eager_calls = 0
        self._read_parameters()

    def _read_parameters(self) -> None:
        """Read the function's signature.

        This runs again after `%autoreload` has replaced its code.
        """
        function = self.function
        self.signature = inspect.Signature(_parameters(function))
        if self.names != [*self.signature.parameters]:
            for entry in [entry for entries in self._cache.values() for entry in entries]:
                self._forget(entry)
            self.names[:], self._patterns = self.signature.parameters, ()
        kinds = [parameter.kind for parameter in self.signature.parameters.values()]
        simple = all(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        self._arity = len(kinds) if simple else -1
        self._code, self._defaults = function.__code__, function.__defaults__
        self._keyword_defaults = function.__kwdefaults__

    def make(
        self, values: list[Any], keys: list[Hashable], failed: tuple[Entry, BuildError] | None
    ) -> Entry:
        raise NotImplementedError

    def note_stale(self, entries: Sequence[Entry]) -> None:
        """Called before `make`, with the entries that fit the arguments but whose guards failed."""

    def note_first_build(self, entry: Entry) -> None:
        """Called before a call runs eagerly so that layers can create their weights."""

    def note_misfit(self, entry: Entry, error: Exception) -> None:
        """Called when a graph with dynamic axes has failed as it ran."""

    def eager(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def first_run(self, entry: Entry, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        return run()

    def explain_error(self, entry: Entry, error: Exception) -> None:
        """Add what is known to an error that a graph raised as it ran."""

    def cache_info(self) -> CacheInfo:
        return CacheInfo(self.hits, self.compiles, self.eager_calls)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """One value for each parameter."""
        function = self.function
        if (
            function.__code__ is not self._code
            or function.__defaults__ is not self._defaults
            or function.__kwdefaults__ is not self._keyword_defaults
        ):
            self._read_parameters()
        if not kwargs and len(args) == self._arity:
            return list(args)
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.function.__qualname__}() {error}") from None
        bound.apply_defaults()
        return list(bound.arguments.values())

    def find(
        self, values: list[Any], failed: tuple[Entry, BuildError] | None = None, ahead: bool = False
    ) -> tuple[Entry, Leaves]:
        """Return the entry for these arguments, made if need be, and the tensors to run it with.

        A compile that the user asked for `ahead` of a call doesn't count as a repeated recompile.
        """
        leaves: Leaves = [[] for _ in values]
        arrays, flatten = self.arrays, signature.flatten
        keys = [flatten(value, found, arrays) for value, found in zip(values, leaves)]
        key = (*keys, *[backends.load(name).context() for name in backends.imported()])
        found = self._match(key, values, leaves) or self._match_dynamic(key, values, leaves, failed)
        if found is None:
            with build_context.LOCK:
                found = self._match(key, values, leaves)
                found = found or self._match_dynamic(key, values, leaves, failed)
                if found is None:
                    entry = self._miss(key, values, keys, failed, ahead)
                    more, entry.fetched = self._captured(entry, values, leaves)
                    self._store(_under(entry.pattern, key, values), entry)
                    return entry, leaves + more
        return found[0], leaves + found[1]

    def _match_dynamic(
        self, key: Key, values: list[Any], leaves: Leaves, failed: tuple[Entry, BuildError] | None
    ) -> tuple[Entry, Leaves] | None:
        for pattern in self._patterns:
            if not pattern.is_dynamic or not self.wants_own_graph(values, failed):
                if found := self._match(_under(pattern, key, values), values, leaves):
                    return found
        return None

    def wants_own_graph(self, values: list[Any], failed: tuple[Entry, BuildError] | None) -> bool:
        """Whether these shapes are to have a graph of their own, though a dynamic one fits."""
        if failed is None:
            return False
        return isinstance(failed[1], Misfit) or not failed[0].pattern.is_dynamic

    def _miss(
        self,
        key: Key,
        values: list[Any],
        keys: list[Hashable],
        failed: tuple[Entry, BuildError] | None,
        ahead: bool,
    ) -> Entry:
        """Have an entry made, and record why."""
        call = sum(self.cache_info()) + 1
        occasion = history.Occasion.of(self.names, values, keys, self.arrays)
        general = {one: _under(one, key, values) for one in (EXACT, *self._patterns)}
        occasion = replace(occasion, general={one: k for one, k in general.items() if k})
        stale = [k for k in general.values() if self._cache.get(k)]
        self.note_stale([entry for k in stale for entry in self._cache.get(k, ())])
        nearest = next(iter(stale or filter(self._history.was_dropped, general.values())), key)
        why = failed[0].why if failed else self._history.why(self._cache, nearest, occasion)
        counted = () if failed or ahead else why
        self._recompiles.check(counted, call)
        with history.announced(history.Miss(self, why, failed is not None)) as miss:
            with build_context.scope():
                entry = miss.entry = self.make(values, keys, failed)
            own = {entry.pattern: _under(entry.pattern, key, values)}
            entry.why, entry.occasion = why, replace(occasion, pattern=entry.pattern, general=own)
        entry.guards.reached.clear()
        if (graph := entry.compiled) is not None:
            if graph.recipe is not None:
                graph.run = Rebuilding(graph.run, graph.backend, graph.recipe, self)
            graph.run = entry.guards.pin(graph.run, graph.backend, graph.observed, graph.updates)
            for cause, fix in graph.observed.caveats:
                self.warn(Problem(*self.place, "F304", f"`{self.name}` {cause}", fix), refuse=False)
            self._recompiles.count(counted, call)
        return entry

    def _match(
        self, key: Hashable, values: list[Any], leaves: Leaves
    ) -> tuple[Entry, Leaves] | None:
        for entry in self._cache.get(key, ()):
            if entry.guards.holds():
                more, fetched = self._captured(entry, values, leaves)
                if fetched == entry.fetched:
                    return entry, more
        return None

    @staticmethod
    def _captured(entry: Entry, values: list[Any], given: Leaves) -> tuple[Leaves, Hashable]:
        distinct = entry.compiled is not None and entry.compiled.distinct
        if entry.fetch is None:
            return [], twins(given) if distinct else None
        captured = entry.fetch(values)
        leaves: Leaves = [[] for _ in captured]
        key = tuple([signature.flatten(*pair) for pair in zip(captured, leaves)])
        return leaves, (key, twins(given + leaves)) if distinct else key

    def _store(self, key: Hashable, entry: Entry) -> None:
        if entry.pattern != EXACT:
            others = [one for one in self._patterns if one != entry.pattern]
            self._patterns = (entry.pattern, *others)[:MOST_PATTERNS]
        entries = Entries([entry, *self._cache.pop(key, ())][:MOST_STATES])
        entries.owner = (ownership.of_first(entry.values) or self._owner).kept.setdefault(self, {})
        entries.owner[key] = self._cache[key] = entries
        if len(self._cache) > MOST_SIGNATURES:
            oldest = next(iter(self._cache))
            del self._cache.pop(oldest).owner[oldest]
            self._history.dropped(oldest, history.EVICTED)

    def _forget(self, entry: Entry, why: Change | None = None) -> None:
        with build_context.LOCK:
            for key, entries in self._cache.items():
                others = [other for other in entries if other is not entry]
                if why is not None and len(others) < len(entries):
                    self._history.dropped(key, why)
                entries[:] = others

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if disabled():
            self.eager_calls += 1
            return self.eager(args, kwargs)
        values, failed = self.bind(args, kwargs), None
        while True:
            try:
                entry, leaves = self.find(values, failed)
            except RecursionError:
                self.warn(self.too_deep())
                break
            compiled = entry.compiled
            if compiled is None:
                self.warn(entry.problem)
                if entry.problem is not None and entry.problem.passing:
                    self._forget(entry, history.BUILT)
                    self.note_first_build(entry)
                break
            try:
                if entry.ran:
                    result = compiled(values, leaves)
                    self.hits += 1
                    return result
                result = self.first_run(entry, lambda: compiled(values, leaves), args, kwargs)  # noqa: B023
                entry.ran = True
                return result
            except CheckFailed as failure:
                if not failure.cause:
                    return self._despite_check(failure, args, kwargs)
                self.warn(self.problem("F304", failure.cause, failure.fix))
                break
            except BuildError as error:
                self._forget(entry)
                self.compiles -= 1
                error.late = True
                failed = entry, error
            except Exception as error:
                if compiled.backend.NAME == "mindspore":
                    # A graph that raised inside a loop can't run again.
                    self._forget(entry, history.RAISED)
                if entry.pattern.is_dynamic and not isinstance(error, TranspileError):
                    self.note_misfit(entry, error)
                    if entry.harmless:  # a graph for these very shapes does as eager code does
                        failed = entry, Misfit()
                        continue
                self.explain_error(entry, error)
                raise
        self.eager_calls += 1
        return self.eager(args, kwargs)

    def _despite_check(
        self, failure: CheckFailed, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run eagerly after a check in the graph has failed, which is usually to raise an error."""
        self.eager_calls += 1
        result = self.eager(args, kwargs)
        why = _FAILED_NUMBER if failure.__cause__ else _FAILED_CHECK
        self.warn(self.problem("F304", *why), refuse=False)
        return result

    def too_deep(self) -> Problem:
        return self.problem("F306", *_TOO_DEEP)

    def problem(self, rule: str, why: str, fix: str) -> Problem:
        """A reason to run eagerly that belongs to no one line."""
        return Problem(*self.place, rule, f"`{self.name}` runs eagerly: {why}", fix)

    def warn(self, problem: Problem | None, refuse: bool = True) -> None:
        if problem is not None and self.strict and refuse and not problem.passing:
            raise TranspileError(problem)
        if problem is not None and problem not in self._warned and not problem.passing:
            callers.warn(FallbackWarning(problem))
            self._warned.add(problem)


def _under(pattern: Pattern, key: Key, values: list[Any]) -> Key:
    """The key of the calls that one graph with this pattern serves. Empty if it doesn't fit."""
    return tuple(pattern.keys(values, key) or ())


def _parameters(function: Any) -> list[inspect.Parameter]:
    """The parameters of the function's own code, whatever it claims to wrap."""
    bare = type(function)(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return list(inspect.signature(bare).parameters.values())
