"""Run the passes on a live function, and load what they give as a module."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import gast

from transpile import sources
from transpile.live import MISSING, LiveFacts
from transpile.passes import pipeline, tree
from transpile.passes.analyse.flow import Env
from transpile.passes.emit import printer, spelling  # noqa: F401 - now, and not in a first call
from transpile.passes.emit.emitter import import_line
from transpile.passes.job import Job, Target
from transpile.passes.sites import Plan, Site
from transpile.passes.tree import Node
from transpile.runtime import backends, modules


@dataclass
class Generated:
    job: Job
    source: str
    origins: list[int]
    """The user's line behind each line of the source."""
    module: types.ModuleType
    function: Callable[..., Any]


def generate(
    function: types.FunctionType, arguments: Env, facts: LiveFacts, target: Target, plan: Plan
) -> Generated:
    node, defaults = _definition(function, facts, keep_signature=not target.boundary)
    job = pipeline.transpile(node, arguments, facts.scope, facts, target, plan)
    printed = printer.Printed()
    for name, dotted in sorted(job.imports.items()):
        printed.add(import_line(name, dotted))
    comments = dict(facts.comments)
    for statement in (*job.prelude, job.function):
        printed.extend(printer.Printed(["", ""], [0, 0]) if printed.lines else printer.Printed())
        printed.extend(printer.to_text(statement, comments if statement is job.function else {}))
    source = "\n".join(printed.lines) + "\n"
    backends.load(job.framework)  # says what to install, where the import would not
    namespace = dict(defaults)
    for name in tree.reads([*job.prelude, job.function]) - namespace.keys():
        value = facts.scope.value(name)
        ours = name in facts.scope.aliases or name in facts.scope.made
        if value is not MISSING and (facts.scope.defines(name) or ours):
            namespace[name] = value
    module = modules.load_for_build(function.__name__, source, namespace)
    return Generated(job, source, printed.origins, module, getattr(module, job.function.name))


def _definition(
    function: types.FunctionType, facts: LiveFacts, keep_signature: bool
) -> tuple[Node, dict[str, Any]]:
    """The function as a bare `def`, and the values that its defaults now name.

    The call boundary binds the arguments, so behind it every parameter is a plain one.
    """
    node = tree.clone(facts.source(function).node)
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
