"""Decide what becomes of each function of a module, and run the passes on those that need it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import gast

from transpile.frontend import comments, limits
from transpile.passes import sites, tree
from transpile.passes.analyse import effects, growth
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.flow import Env, Flow
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.types import Api, Effect
from transpile.passes.sites import Plan, Refusal, Site
from transpile.passes.tree import Node
from transpile.runtime.errors import Problem, TranspileError
from transpile.source import triage
from transpile.source.models import Models
from transpile.source.module import FORWARD, Analysis, Definition, Module, beyond

if TYPE_CHECKING:
    from transpile.passes.results import Transpiled

_BINDERS = ("builtins.staticmethod", "builtins.classmethod")
_OUTSIDE = re.compile(r"builtins\.print|(logging|warnings|time|(numpy\.)?random)\.\w+")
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
    decorated: bool = False
    """Whether it is to get `@auto_graph`, and otherwise stay as it is."""
    calls_out: bool = False
    """Whether this rests on other functions of the user's."""


def outcomes(
    module: Module, wanted: Collection[str] = (), *, named: bool = True, decorates: bool = True
) -> Iterator[Outcome]:
    """Yield an outcome for each function that has a site.

    `named` says that the user chose `wanted`. Unless it `decorates`, none gets `@auto_graph`.
    """
    if not (module.frameworks or module.framework or wanted):
        return
    decider, done = _Decider(module, decorates and not (wanted and named)), 0
    for function in module.functions:
        node = function.node
        chosen = function.name in wanted or (named and node.name in wanted)
        if node.lineno <= done:
            continue
        if module.uses_transpile(function):
            done = node.end_lineno if module.uses_transpile(function, itself=True) else done
        elif (chosen or not wanted) and (found := decider.decide(function, chosen and named)):
            done = node.end_lineno if found.transpiled or found.decorated else done
            yield found


def _is_candidate(node: Node, named: bool) -> bool:
    special = node.name.startswith("__") and node.name != "__call__" or node.name == "build"
    if special or node.body[0].lineno == node.lineno:
        return False
    if named and tree.contains(node.body, (gast.Call, gast.If)):
        return not tree.contains(node.body, _BARRIERS)
    return triage.may_have_site(node)


def _is_replayed(flow: Flow, effect: Effect) -> bool:
    """Whether the source shows a plain effect: a write, or a call that prints, logs or draws."""
    name = getattr(flow.type(effect.subject), "name", "")
    return effect.cause == Cause.WRITE or bool(_OUTSIDE.fullmatch(name))


def _is_counted(loop: Node) -> bool:
    return type(loop) is gast.While or tree.stem(loop.iter) == "range"


class _Decider:
    def __init__(self, module: Module, decorates: bool) -> None:
        self.module = module
        ours = module.facts.module.lookup("auto_graph") == Api("transpile.auto_graph")
        self.decorates = decorates and (ours or "auto_graph" not in module.text)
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

    @cached_property
    def models(self) -> Models:
        return Models(self.module)

    def decide(self, function: Definition, named: bool) -> Outcome | None:
        if self.decorates and self.models.covers(function):
            return self._in_model(function)
        return self._alone(function, named)

    def _in_model(self, function: Definition) -> Outcome | None:
        """Return the outcome for a function of a model that `auto_graph` compiles as a whole."""
        module, node = self.module, function.node
        outcome = Outcome(function, decorated=function in self.models.outermost)
        analysis = module.analyse(function) if _is_candidate(node, False) else None
        if isinstance(analysis, Analysis):
            kept = triage.triage(analysis.node, analysis.flow, True).kept.items()
            found = [(key, why) for key, (code, why) in kept if code == "L106"]
            outcome.sites = self._placed([sites.site(k, "L106", "reuse", why) for k, why in found])
        if outcome.decorated and function in self.models.without_loops:
            why = "it runs containers of layers that are made in loops"
            site = sites.site(("L", node.lineno, node.col_offset), "L106", "reuse", why)
            outcome.sites = self._placed([site])
        return outcome if outcome.sites or outcome.decorated else None

    def _at_run_time(self, function: Definition, analysis: Analysis) -> Outcome | None:
        """Return an outcome with `@auto_graph`, if the source shows that only that can compile it.

        That is so if a loop's state grows, or the function has effects that Python is to replay.
        """
        flow, node = analysis.flow, analysis.node
        found = flow.effects_in(node.body, (effects.PYTHON,))
        steered = any(node.lineno <= line <= node.end_lineno for line in self.directives)
        if (
            not self.decorates
            or node.decorator_list
            or steered
            or not (flow.frameworks and flow.calls)
        ):
            return None
        if not all(_is_replayed(flow, one) for one in found) or "." in function.name.removeprefix(
            f"{function.scope.class_name}."
        ):
            return None
        loops = [one for _, one in tree.each_statement(node.body) if isinstance(one, tree.LOOPS)]
        live, listed = Liveness(node), []
        for loop in loops:
            long = (flow.trip_count(loop) or growth.SHORT) >= growth.SHORT
            if long and _is_counted(loop) and (name := growth.grown(flow, live, loop)):
                if (
                    any(call.family == "concat" for call in flow.calls.values())
                    and not flow.differentiates
                ):
                    why = f"`{name}` gets longer in each iteration"
                    listed.append(sites.site(sites.key_of(loop), "L107", "step", why))
        verdict = triage.triage(node, flow, False)
        acting = [key for key, (code, _) in verdict.kept.items() if code == "L201"]
        for key in [*verdict.hopeful, *acting] if found and not listed else ():
            if key[0] == "L":
                why = f"`auto_graph` compiles it, and replays the effects: {found[0].why}"
                listed.append(sites.site(key, "L201", "replay", why))
        return Outcome(function, self._placed(listed), decorated=True) if listed else None

    def _alone(self, function: Definition, named: bool) -> Outcome | None:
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
        if (decorated := self._at_run_time(function, analysis)) is not None:
            return decorated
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
