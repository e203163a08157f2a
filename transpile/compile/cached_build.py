"""The decorator's use of the cache on disk, which also keys its options and stores its report."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from transpile.compile.driver import Attempt
from transpile.compile.generate import placed
from transpile.options import Options
from transpile.passes.sites import Site
from transpile.passes.target import Target
from transpile.runtime.backends import Backend, GraphSpec
from transpile.runtime.disk.lookup import Lookup
from transpile.runtime.precision import Outcome


class CachedBuild:
    def __init__(self, options: Options, target: Target) -> None:
        self._chosen, self._start = (options, target), Lookup()
        self._files: list[str] = []
        self._shares = False
        self.calls = False
        """Whether the graph calls shared functions, which a second build could inline."""
        self.notes = self._start.notes

    def build(
        self,
        attempt: Attempt,
        backend: Backend,
        spec: GraphSpec,
        uncast: GraphSpec,
        outcome: Outcome,
    ) -> Callable[..., Any]:
        """Load or build the graph.

        It is keyed by `uncast`, since a `precision`'s casts hide the body.
        """
        generated, reuse = attempt.generated, attempt.reuse
        if attempt.autograph:  # whose converted code hides what it reaches
            self._shares = self.calls = False
            return self._start.without_disk(backend, spec, "it needs AutoGraph")
        own = placed(generated.transpiled.choices.sites.values())
        self._shares = bool(reuse.made)
        lines = [(site.line, site.column) for site in own if self._shares]
        guarded = reuse.repeats.guards.plain_values() if self._start.is_open else []
        also = *self._chosen, generated.source, reuse.repeats.read_only, lines, guarded
        graph = self._start.build(backend, spec, also, reuse.made, uncast)
        self._files = [*(site.file for site in own), *self._start.files]
        extra = self._start.extra
        extra["source"] = generated.source
        spec.observed.conceded |= extra.setdefault("conceded", spec.observed.conceded)
        self.calls = extra.setdefault("calls", reuse.repeats.calls or spec.observed.calls)
        for name, found in vars(outcome).items():  # tracing fills these in
            if isinstance(found, set):
                found.update(extra.setdefault("precision", {}).setdefault(name, sorted(found)))
        return graph

    def sites(self, found: list[Site]) -> list[Site]:
        """Return the sites to report, which for a loaded graph with shared blocks are the stored
        ones.

        Only a build shows what became of a block. A file is stored by number, since the project may
        move.
        """
        if not self._shares:
            return found
        if self._start.loaded:
            stored = self._start.extra["sites"]
            return [
                Site(**fields | ({"file": self._files[number]} if number is not None else {}))
                for number, fields in stored
            ]
        numbers = {file: number for number, file in enumerate(self._files)}
        self._start.extra["sites"] = [(numbers.get(s.file), dataclasses.asdict(s)) for s in found]
        return found
