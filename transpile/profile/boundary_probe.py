"""Watch `auto_graph` and the `rt.jit` of emitted files."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from transpile.compile.planner import Planner
from transpile.compile.staging import Stage, Stager
from transpile.profile import events
from transpile.profile.patching import around
from transpile.profile.recorder import Recorder, Subject
from transpile.report import Report
from transpile.runtime.call.boundary import Boundary
from transpile.runtime.diagnostics import history


def install(recorder: Recorder) -> None:
    def subject(boundary: Boundary) -> Subject:
        compiler = events.DECORATOR if isinstance(boundary, Planner) else events.EMITTED
        code = getattr(boundary, "as_written", boundary.function).__code__
        return recorder.subject(code.co_qualname, code, compiler, library=False)

    @contextlib.contextmanager
    def listen(miss: history.Miss) -> Iterator[None]:
        boundary, function = miss.boundary, subject(miss.boundary)
        with recorder.compile(function, miss.why, miss.retry) as span:
            yield
            if miss.entry is not None and miss.entry.compiled is None:
                span.outcome = events.EAGER
                span.detail = miss.entry.problem.cause if miss.entry.problem else ""
            elif miss.entry is not None and isinstance(boundary, Planner):
                span.detail = "; ".join(miss.entry.details.cached.notes())
        if miss.entry is not None and isinstance(boundary, Planner):
            with recorder.aside(f"get the report on `{function.name}`"):
                _explain(recorder, function, boundary.report(miss.entry))

    history.listeners.append(listen)

    @around(Boundary, "call")
    def call(original: Callable[..., Any], boundary: Boundary, *args: Any) -> Any:
        before = boundary.cache_info()
        with recorder.call(subject(boundary)) as span:
            result = original(boundary, *args)
            if boundary.eager_calls > before.eager_calls:
                span.outcome = events.EAGER
            else:
                span.outcome = events.STEP if boundary.hits > before.hits else events.FIRST
            return result

    shown: dict[Stage, int] = weakref.WeakKeyDictionary()  # type: ignore[assignment]

    @around(Stager, "run_host")
    def run_host(original: Callable[..., Any], stager: Stager, stage: Stage, values: Any) -> Any:
        with recorder.call(subject(stager)) as span:
            span.outcome = events.DIVIDED
            result = original(stager, stage, values)
        if shown.get(stage) != stager.compiles and (report := stager.summary()) is not None:
            shown[stage] = stager.compiles
            _explain(recorder, subject(stager), report)
        return result


def _explain(recorder: Recorder, function: Subject, report: Report) -> None:
    for file in {site.file for site in report.sites} | {file for file, _ in report.origins}:
        recorder.keep(file)
    recorder.write(events.Explained(function.number, dataclasses.asdict(report)))
