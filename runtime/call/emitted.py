"""The `jit` decorator of emitted files. It has no planner, only three strategies.

First the helpers roll and batch what they can, then they all run their plain loops, and then the
function runs eagerly.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from transpile.runtime import backends, build_context, settings
from transpile.runtime.call import rebuilding, wrappers
from transpile.runtime.call.boundary import Boundary, Entry
from transpile.runtime.call.compiled import Compiled, Finisher, is_like_list
from transpile.runtime.diagnostics import callers
from transpile.runtime.disk.lookup import Lookup
from transpile.runtime.errors import BuildError, EffectSeen, Problem, summary
from transpile.runtime.objects import signature
from transpile.runtime.objects.functions import codes, is_library, unwrap
from transpile.runtime.objects.guards import Guards

_ATTEMPTS = (
    (build_context.ADAPTIVE, True),
    (build_context.ADAPTIVE, False),
    (build_context.PLAIN, False),
)
_LOOKUP: type[Lookup] | None = Lookup
"""None in a standalone file, which doesn't carry the cache."""


def decorator(framework: str) -> Callable[..., Any]:
    def jit(
        function: Callable[..., Any] | None = None,
        *,
        stack: Sequence[str] = (),
        writes: Sequence[str] = (),
        xla: bool = False,
    ) -> Any:
        """Compile a rewritten function once for each signature.

        `stack` names the arguments that may enter the graph as one tensor, if they are lists of
        like tensors. `writes` names those that the function writes into.
        """
        if function is None:
            return lambda function: jit(function, stack=stack, writes=writes, xla=xla)
        boundary = _Emitted(function, backends.load(framework), stack, writes, xla)

        def extras(bound: tuple[Any, ...]) -> dict[str, Any]:
            def eager(*args: Any, **kwargs: Any) -> Any:
                return boundary.eager((*bound, *args), kwargs)

            return {"eager": eager, "cache_info": boundary.cache_info}

        return wrappers.wrap(boundary, boundary.specialise, extras)

    return jit


class _Emitted(Boundary):
    arrays = False  # nothing has checked that the function treats them as it would tensors

    def __init__(
        self,
        function: Any,
        backend: backends.Backend,
        stack: Sequence[str],
        writes: Sequence[str],
        xla: bool,
    ) -> None:
        super().__init__(function)
        self.backend, self.xla = backend, xla
        self._is_new = True
        """Whether a call may yet run eagerly in silence, to create weights."""
        self.stack = [self.names.index(name) for name in stack]
        self.writes = [self.names.index(name) for name in writes]

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.stack:  # the rewritten loops may ask for a length
            walked = {self.names[position] for position in self.stack}
            args = tuple(_sized(x) if k in self.stack else x for k, x in enumerate(args))
            kwargs = {name: _sized(x) if name in walked else x for name, x in kwargs.items()}
        return super().call(args, kwargs)

    def eager(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        targets = [self.bind(args, kwargs)[k] for k in self.writes] if self.writes else []
        function = self.backend.call_as_written(self.function)
        return Finisher(self.backend, targets).finish(function(*args, **kwargs))

    def specialise(self, *_: Any) -> Any:
        """The function for an outer MindSpore graph to parse."""
        self._mind_order()
        return self.function

    def _mind_order(self) -> None:
        """Warn once if `deterministic` is on, since a batch that is already written out may reorder
        sums.
        """
        code = self.function.__code__
        cause = (
            f"`{self.function.__name__}` was rewritten before `deterministic` was set, "
            "and may add floats in another order than the original"
        )
        fix = "put `@auto_graph` on the original, which refuses such rewrites"
        problem = Problem(code.co_filename, code.co_firstlineno, "", cause, fix)
        if settings.current.deterministic and problem not in self._warned:
            callers.warn(UserWarning(str(problem)))
            self._warned.add(problem)

    def make(
        self, values: list[Any], keys: list[Hashable], failed: tuple[Entry, BuildError] | None
    ) -> Entry:
        self._mind_order()
        entry = Entry(Guards(), [*signature.objects(values)])
        entry.guards.add([self.function, *values], baked=True)
        leaves: list[Any] = []
        signature.flatten(values, leaves, arrays=False)
        if self.backend.context().switched_off:
            return entry
        if not leaves and not entry.guards.frameworks:
            return entry  # Python values alone, for which a graph would only add rounding
        entry.problem = self._surprise(values, leaves)
        if entry.problem is not None:
            return entry
        stacked = [
            k
            for k in self.stack
            if is_like_list(keys[k], values[k]) and signature.is_leaf(values[k][0], False)
        ]
        compiled = Compiled(self.backend, stacked=stacked, written=self.writes, arrays=False)
        cause = failed[1] if failed else None
        start = _LOOKUP() if _LOOKUP else None
        xla = self.xla and not settings.current.deterministic
        for strategy in range(failed[0].details + 1 if failed else int(not xla), len(_ATTEMPTS)):
            spec = compiled.spec(values, self.function, self.backend.context())
            call = inspect.BoundArguments(self.signature, dict(zip(self.names, spec.args)))
            spec.args, spec.kwargs = list(call.args), call.kwargs
            mode, spec.xla = _ATTEMPTS[strategy]
            try:
                with build_context.mode(mode), build_context.opening() as rolled:
                    compiled.run = (
                        start.build(self.backend, spec, entry.guards.plain_values())
                        if start
                        else self.backend.build(spec)
                    )
            except BuildError as error:
                cause = error
                continue
            except EffectSeen as effect:
                entry.problem = replace(self._problem("F301", effect.text), passing=self._is_new)
                return entry
            compiled.recipe = rebuilding.recipe(spec, mode, rolled)
            entry.compiled, entry.details = compiled, strategy
            self.compiles, self._is_new = self.compiles + 1, True
            return entry
        why = "its graph failed to build" + (
            f" ({summary(cause.__cause__ or cause)})" if cause else ""
        )
        entry.problem = self._problem("F302", why)
        return entry

    def _surprise(self, values: list[Any], leaves: list[Any]) -> Problem | None:
        """Return the problem with an argument that the rewrite takes for a tensor, and that acts
        otherwise.
        """
        code = self.function.__code__
        in_place = any(
            step.opname == "BINARY_OP" and "=" in step.argrepr
            for one in codes(code)
            for step in dis.get_instructions(one)
        )
        used = {name for one in codes(code) for name in one.co_names}
        for why in filter(None, map(self.backend.obstacle, leaves)):
            return self._problem("F304", why)
        if any(map(self.backend.has_mask, leaves)):
            return self._problem("F304", "an argument carries a Keras mask, which a loop may lose")
        for name, value in zip(self.names, values):
            kind = signature.kind_of(value)
            if kind == signature.ARRAY and in_place:
                return self._problem("F301", f"it may change the NumPy array `{name}` in place")
            methods = (inspect.getattr_static(type(value), one, None) for one in used)
            own = any(inspect.isfunction(method) and not is_library(method) for method in methods)
            if name in ("self", "cls"):
                own = _overrides(value if isinstance(value, type) else type(value), self.function)
            if kind == signature.ITERATOR or own:
                return self._problem(
                    "F301", f"using `{name}` runs Python code that wasn't analysed"
                )
        return None

    def _problem(self, rule: str, why: str) -> Problem:
        fix = "put `@auto_graph` on the original, which has the facts to do more"
        return self.problem(rule, why, fix)

    def note_first_build(self, entry: Entry) -> None:
        self._is_new = False


def _overrides(cls: type, method: Any) -> bool:
    """Whether a subclass replaces a method that this one reaches. Its own class's was analysed."""
    owner = method.__qualname__.rpartition(".")[0], method.__module__
    home = next((c for c in cls.__mro__ if (c.__qualname__, c.__module__) == owner), cls)
    pending, seen = [method], {method.__name__}
    while pending and home is not cls:
        for name in {name for one in codes(pending.pop().__code__) for name in one.co_names} - seen:
            seen.add(name)
            analysed, actual = (inspect.getattr_static(one, name, None) for one in (home, cls))
            inner = getattr(analysed, "__func__", None) or getattr(analysed, "fget", analysed)
            if inspect.isfunction(inner := unwrap(inner)) and not is_library(inner):
                if actual is not analysed:
                    return True
                pending.append(inner)
    return False


def _sized(value: Any) -> Any:
    return list(value) if signature.kind_of(value) == signature.ITERATOR else value
