"""Decide what becomes of each function of a module, and run the passes on those that need it."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import gast

from transpile.frontend import comments, limits
from transpile.passes import sites, tree
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.flow import Env
from transpile.passes.analyse.types import Effect
from transpile.passes.sites import Plan, Refusal, Site
from transpile.passes.tree import Node
from transpile.runtime.errors import Problem, TranspileError
from transpile.source import triage
from transpile.source.module import FORWARD, Definition, Module, beyond

if TYPE_CHECKING:
    from transpile.passes.results import Transpiled

_BINDERS = ("builtins.staticmethod", "builtins.classmethod")
_BARRIERS = (gast.Yield, gast.YieldFrom, gast.ClassDef)


@dataclass
class Outcome:
    """What becomes of one function."""

    function: Definition
    sites: list[Site] = field(default_factory=list)
    problem: Problem | None = None
    """Why it is left alone, or isn't jitted."""
    transpiled: Transpiled | None = None
    """The rewritten function, if there is one."""
    calls_out: bool = False
    """Whether this rests on other functions of the user's."""


def outcomes(
    module: Module, wanted: Collection[str] = (), *, named: bool = True
) -> Iterator[Outcome]:
    """Yield an outcome for each function that has a site.

    `named` says that the user chose `wanted`.
    """
    if not (module.frameworks or module.framework or wanted):
        return
    decider, done = _Decider(module), 0
    for function in module.functions:
        node = function.node
        chosen = function.name in wanted or (named and node.name in wanted)
        if node.lineno <= done:
            continue
        if module.uses_transpile(function):
            done = node.end_lineno if module.uses_transpile(function, itself=True) else done
        elif (chosen or not wanted) and (found := decider.decide(function, chosen and named)):
            done = node.end_lineno if found.transpiled else done
            yield found


def _is_candidate(node: Node, named: bool) -> bool:
    special = node.name.startswith("__") and node.name != "__call__" or node.name == "build"
    if special or node.body[0].lineno == node.lineno:
        return False
    if named and tree.contains(node.body, (gast.Call, gast.If)):
        return not tree.contains(node.body, _BARRIERS)
    return triage.may_have_site(node)


class _Decider:
    def __init__(self, module: Module) -> None:
        self.module = module
        steered = "transpile:" in module.text
        self.directives = comments.read(module.text, module.filename)[1] if steered else {}
        self.imports: dict[str, str] = {}

    @cached_property
    def taken(self) -> set[str]:
        """Names that generated code must not use, at first those that may mean something else."""
        module = self.module
        if module.facts.module.defines("*"):
            return {node.id for node in tree.walk(module.node) if type(node) is gast.Name}
        classes = {one.scope.owner.value.node for one in module.functions if one.scope.owner}
        return {name for node in classes for name in tree.stores(node.body) if name == "rt"}

    def decide(self, function: Definition, named: bool) -> Outcome | None:
        module, node = self.module, function.node
        if not _is_candidate(node, named):
            return None
        analysis = module.analyse(function)
        if isinstance(analysis, Problem):
            return Outcome(function, problem=analysis)
        flow, is_forward = analysis.flow, node.name in FORWARD
        certain = flow.frameworks or analysis.annotated or module.framework or named
        looks_it = flow.calls and module.imports_one  # such as `x.sum()`
        if not (certain or looks_it or is_forward):
            return None
        found = triage.triage(analysis.node, flow, bool(named or module.framework or is_forward))
        likely = named or is_forward or (looks_it and found.effect is None)
        usual = min(module.frameworks) if likely and len(module.frameworks) == 1 else ""
        if not (certain or usual):
            return None
        if len(found.hopeful) > limits.MOST_SITES:
            why = f"it has more than {limits.MOST_SITES} sites"
            return Outcome(function, problem=beyond(module.filename, node, why))
        if named or (found.hopeful and not found.stuck):
            module.facts.frameworks = set(analysis.annotated)
            module.facts.usual_framework = module.framework or min(flow.frameworks, default=usual)
            outcome = self._rewrite(function, analysis.arguments, found, named)
        else:
            outcome = self._leave(function, found)
        outcome.calls_out = any(
            one.cause == Cause.CALL for listed in flow.effects.values() for one in listed
        )
        return outcome

    def _not_jitted(self, function: Definition, effect: Effect) -> Problem:
        cause = f"`{function.node.name}` isn't jitted: {effect.why}"
        fix = "move it out of the function, or use `@auto_graph`, which sees what it is"
        return Problem(*self.module.place(effect.line), "F301", cause, fix)

    def _leave(self, function: Definition, found: triage.Triage) -> Outcome:
        kept, problem = found.kept, None
        if found.stuck and found.hopeful:
            reason = f"a branch on a tensor keeps the function eager: {found.stuck.why}"
            kept = dict.fromkeys(found.hopeful, ("F301", reason)) | kept
            problem = self._not_jitted(function, found.stuck)
        listed = [sites.site(key, code, "kept", reason) for key, (code, reason) in kept.items()]
        return Outcome(function, self._placed(listed), problem)

    def _placed(self, listed: Collection[Site]) -> list[Site]:
        """Return the sites with their file, and with `# transpile: keep` as the reason wherever it
        stands.
        """
        found = []
        for site in listed:
            if site.strategy == "kept" and self.directives.get(site.line) == "keep":
                reason = "a `# transpile: keep` comment asks for it"
                site = dataclasses.replace(site, code="K001", reason=reason)
            found.append(dataclasses.replace(site, file=self.module.filename))
        return found

    def _rewrite(
        self, function: Definition, arguments: Env, found: triage.Triage, named: bool
    ) -> Outcome:
        from transpile.passes import pipeline  # most files never get this far
        from transpile.passes.target import Target

        module, node, scope = self.module, function.node, function.scope
        # The framework's own jit stays in charge, and what another decorator needs isn't known.
        plain = all(name in _BINDERS for name in module.decorators(function))
        target = Target(module.framework, front_end="file", boundary=plain)
        plan = Plan(comments=self.directives, kept=dict(found.kept))
        try:
            transpiled = pipeline.transpile(
                node, arguments, scope, module.facts, target, plan, self.taken
            )
            self._check_names(transpiled)
        except RecursionError:
            return Outcome(function, problem=beyond(module.filename, node, "it nests too deep"))
        except Refusal as error:
            cause = f"`{node.name}` is left as it is: {error}"
            problem = Problem(*module.place(error.line), error.code, cause, error.fix)
            if named and error.code == "F305":
                raise TranspileError(problem) from None
            real = {key[1:] for key in (*found.hopeful, *plan.kept)}
            listed = [one for one in error.sites if (one.line, one.column) in real]
            said = listed or error.code == "F305" or error.__cause__
            return Outcome(function, self._placed(listed), problem if said else None)
        outcome = Outcome(function, self._placed(transpiled.choices.sites.values()))
        if transpiled.framework == "mindspore" and not transpiled.has_boundary:
            if all(site.strategy in ("kept", "cond") for site in outcome.sites):
                # Its graphs take such a branch as it is written, so there is nothing to do.
                outcome.sites = [site for site in outcome.sites if site.strategy == "kept"]
        if named or any(site.strategy != "kept" for site in outcome.sites):
            outcome.transpiled = transpiled
            self.taken.update(statement.name for statement in transpiled.preamble.prelude)
            self.imports |= transpiled.preamble.imports
            if transpiled.survey.effect is not None:
                outcome.problem = self._not_jitted(function, transpiled.survey.effect)
        return outcome

    def _check_names(self, transpiled: Transpiled) -> None:
        """Refuse the rewrite unless what moves to the module's top level finds its names there."""
        scope, preamble = self.module.facts.module, transpiled.preamble
        for name in sorted(tree.reads(preamble.prelude) - preamble.imports.keys()):
            if transpiled.scope.lookup(name) != scope.lookup(name):
                cause = f"`{name}` is imported inside a function"
                fix = "import it at the top of the module"
                error = Refusal("F304", transpiled.function.lineno, cause, fix)
                error.sites = [
                    dataclasses.replace(one, code="F304", strategy="kept", reason=cause)
                    for one in transpiled.choices.sites.values()
                ]
                raise error
        clashes = {
            n for n, dotted in preamble.imports.items() if self.imports.get(n, dotted) != dotted
        }
        for name in clashes:  # one module with functions of both frameworks
            other = f"{name}_{transpiled.framework}"
            while other in self.module.text:
                other += "_"
            for node in tree.walk([*preamble.prelude, transpiled.function]):
                if type(node) is gast.Name and node.id == name:
                    node.id = other
            preamble.imports[other] = preamble.imports.pop(name)
            preamble.runtime_name = (
                other if preamble.runtime_name == name else preamble.runtime_name
            )
