"""Run the passes on a live function, and load what they give as a module."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import textwrap
import types
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gast

from transpile.frontend import limits, sources
from transpile.frontend.live import MISSING, LiveFacts
from transpile.passes import pipeline, tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.flow import Env, Flow
from transpile.passes.analyse.types import Effect, is_dynamic
from transpile.passes.emit import printer, spelling  # noqa: F401 - now, and not in a first call
from transpile.passes.emit.emitter import import_line
from transpile.passes.job import Job
from transpile.passes.results import Transpiled
from transpile.passes.sites import Obstacle, Plan, Refusal, Site
from transpile.passes.target import Target
from transpile.passes.tree import Node
from transpile.runtime import backends, modules

_SPLIT = "split it into smaller functions and statements"


@dataclass
class Generated:
    transpiled: Transpiled
    source: str
    origins: list[int]
    """The user's line behind each line of the source."""
    module: types.ModuleType | None
    """The loaded module. None where the function is the user's own, as written."""
    function: Callable[..., Any]
    places: dict[str, int] = field(default_factory=dict)
    """The user's line for each `place` that a loop's helper is given."""

    @property
    def path(self) -> str:
        return self.function.__code__.co_filename

    def origin(self, file: str, line: int) -> int:
        """The user's line, as a tree numbers it, behind a line of any file."""
        if self.module is None or file != self.path:
            return sources.line_in(file, line)
        return self.origins[line - 1] if 0 < line <= len(self.origins) else 0


def survey_names(function: types.FunctionType, arguments: Env, facts: LiveFacts) -> None:
    """Analyse the function only so that the facts learn which of its code can run."""
    facts.shared_calls = None
    with contextlib.suppress(Refusal), within_limits(function):
        node, _ = definition(function, facts, keep_signature=False)
        Flow(node, arguments, facts.scope, facts)


@contextlib.contextmanager
def within_limits(function: types.FunctionType) -> Iterator[None]:
    line = sources.line(function.__code__)
    try:
        yield
    except sources.NoSource as error:
        raise Refusal("F303", line, error.cause, error.fix, Obstacle.REWRITE) from None
    except RecursionError:
        cause = "its code, or a value that it reads, nests too deep to analyse"
        raise Refusal("F306", line, cause, _SPLIT, Obstacle.REWRITE) from None


def as_written(
    function: types.FunctionType, arguments: Env, facts: LiveFacts, target: Target, plan: Plan
) -> Generated:
    """The function itself, if plain jit gives eager's result for it."""
    try:
        with within_limits(function):
            node, _ = definition(function, facts, keep_signature=False)
            job = Job(node, dict(arguments), facts.scope, facts, target, plan)
            pipeline.check_as_written(job)
    except Refusal as refusal:
        if (
            refusal.code not in ("F303", "F306")
            or not facts.traces
            or any(map(is_dynamic, arguments.values()))
        ):
            raise
        job = _unanalysed(function, facts, target, plan)
    if job.framework == "mindspore" and "__wrapped__" in vars(function):
        cause = "MindSpore would skip its decorator"
        raise Refusal("F304", job.function.lineno, cause, "put `auto_graph` under the decorator")
    lines = sources.text(function)
    code = function.__code__
    origins = [
        sources.line_in(code.co_filename, code.co_firstlineno + k) for k in range(len(lines))
    ]
    return Generated(job.result(), textwrap.dedent("".join(lines)), origins, None, function)


def _unanalysed(function: types.FunctionType, facts: LiveFacts, target: Target, plan: Plan) -> Job:
    """A job for a function of which only a trace can tell anything."""
    line = sources.line(function.__code__)
    node = tree.statement("def unanalysed():\n pass", types.SimpleNamespace(lineno=line))
    job = Job(node, {}, facts.scope, facts, target, plan, "tensorflow")
    job.survey.differentiates = True
    job.survey.graph_effects = [
        Effect(effects.STATE, "it can't be analysed", line, cause=Cause.UNKNOWN)
    ]
    return job


def generate(
    function: types.FunctionType, arguments: Env, facts: LiveFacts, target: Target, plan: Plan
) -> Generated:
    """The rewritten function. Raises `Refusal` if there can be none."""
    with within_limits(function):
        return _generate(function, arguments, facts, target, plan)


def _generate(
    function: types.FunctionType, arguments: Env, facts: LiveFacts, target: Target, plan: Plan
) -> Generated:
    node, defaults = definition(function, facts, keep_signature=not target.boundary)
    transpiled = pipeline.transpile(node, arguments, facts.scope, facts, target, plan)
    printed = printer.Printed()
    for name, dotted in sorted(transpiled.preamble.imports.items()):
        printed.add(import_line(name, dotted))
    comments = dict(facts.comments)
    for statement in (*transpiled.preamble.prelude, transpiled.function):
        printed.extend(printer.Printed(["", ""], [0, 0]) if printed.lines else printer.Printed())
        printed.extend(
            printer.to_text(statement, comments if statement is transpiled.function else {})
        )
    source = "\n".join(printed.lines) + "\n"
    backends.load(transpiled.framework)  # says what to install, where the import would not
    namespace = dict(defaults)
    for name in tree.reads([*transpiled.preamble.prelude, transpiled.function]) - namespace.keys():
        value = facts.scope.value(name)
        ours = name in facts.scope.aliases or name in facts.scope.made
        if value is not MISSING and (facts.scope.defines(name) or ours):
            namespace[name] = value
    loaded, places = _with_places(source, printed.origins, transpiled)
    module = modules.load_for_build(function.__name__, loaded, namespace)
    made = getattr(module, transpiled.function.name)
    return Generated(transpiled, source, printed.origins, module, made, places)


def _with_places(
    source: str, origins: list[int], transpiled: Transpiled
) -> tuple[str, dict[str, int]]:
    """Give each call of a loop's helper a `place`, by which it can report what became of the loop.

    Also returns the user's line for each. A place is alike in every process, for the disk's sake.
    """
    may_roll = transpiled.framework == "mindspore" or transpiled.plan.optimize != "steps"
    names = ["scan", "map_fn", *["map"] * may_roll]
    helpers = {f"{transpiled.preamble.runtime_name}.{name}" for name in names}
    choices, places = transpiled.choices, dict[str, int]()
    growing = {line for key in choices.growing for line in choices.spans.get(key, ())}
    if not any(f"{one}(" in source for one in helpers):
        return source, places
    lines, checksum = source.encode().split(b"\n"), zlib.crc32(source.encode())
    nodes: Iterable[Any] = ast.walk(ast.parse(source))
    calls: list[Any] = [
        one for one in nodes if type(one) is ast.Call and ast.unparse(one.func) in helpers
    ]
    for call in sorted(calls, key=lambda one: -one.end_col_offset):
        if origins[call.lineno - 1] in growing:
            continue
        places[place := f"{checksum:x}.{len(places)}"] = origins[call.lineno - 1]
        row, column = call.end_lineno - 1, call.end_col_offset - 1
        before = b"".join([*lines[call.lineno - 1 : row], lines[row][:column]])
        added = ("" if before.rstrip().endswith(b",") else ", ") + f"place={place!r}"
        lines[row] = lines[row][:column] + added.encode() + lines[row][column:]
    return b"\n".join(lines).decode(), places


def definition(
    function: types.FunctionType, facts: LiveFacts, keep_signature: bool
) -> tuple[Node, dict[str, Any]]:
    """The function as a bare `def`, and the values that its defaults now name.

    The call boundary binds the arguments, so behind it every parameter is a plain one.
    """
    written = facts.source(function).node
    if (excess := limits.excess(written)) is not None:
        raise Refusal("F306", written.lineno, excess, _SPLIT, Obstacle.REWRITE)
    facts.analysed[function.__code__] = function
    node = tree.clone(written)
    body = (
        [tree.locate(gast.Return(node.body), node.body)]
        if isinstance(node, gast.Lambda)
        else node.body
    )
    name = getattr(node, "name", "anonymous")
    name += "_graph" * (name in tree.reads(body))  # a recursive call must find the original
    bare = tree.statement("def name():\n pass", node, name=name)
    bare.body, spec = body, node.args
    for parameter in tree.walk(
        [*spec.posonlyargs, *spec.args, *filter(None, [spec.vararg, spec.kwarg]), *spec.kwonlyargs]
    ):
        parameter.annotation = None
    if not keep_signature:
        bare.args.args = [gast.Name(one, gast.Param(), None, None) for one in tree.parameters(node)]
        return bare, {}
    bare.args = spec
    positional = [*spec.posonlyargs, *spec.args][::-1]
    given = dict(zip((p.id for p in positional), (function.__defaults__ or ())[::-1]))
    spec.defaults = [tree.name(f"default_{one}") for one in reversed(given)]
    given |= function.__kwdefaults__ or {}
    spec.kw_defaults = [
        tree.name(f"default_{p.id}") if p.id in given else None for p in spec.kwonlyargs
    ]
    return bare, {f"default_{one}": value for one, value in given.items()}


def placed(sites: Iterable[Site]) -> list[Site]:
    """The sites in source order, each with its own file and line."""
    found = [
        (site, *sources.place(site.line))
        for site in sorted(sites, key=lambda s: (s.line, s.column))
    ]
    return [dataclasses.replace(site, file=file, line=line) for site, file, line in found]
