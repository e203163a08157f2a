"""The command line's facts: imports, annotations and `__init__` bodies. Nothing is run.

Imports of the project's own modules are followed into their source.
A value in the source may be rebound before the function runs, so only its kind counts as known.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import gast

from transpile.frontend.project import Project, is_inner
from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.flow import Env, Flow
from transpile.passes.analyse.types import (
    PYTHON,
    UNKNOWN,
    Api,
    Effect,
    Function,
    Known,
    Mapping,
    Number,
    Operator,
    Record,
    Seq,
    Tensor,
    Type,
    is_number,
    is_python,
    join_all,
    number_kind,
)
from transpile.passes.tree import Block, Node

LOADER = "_load_transpile_runtime"
"""The function by which a standalone file gets what other files import from the runtime."""

_NUMBERS = {"builtins.int": int, "builtins.float": float, "builtins.bool": bool}
_SEQUENCES = {"list": list, "List": list, "tuple": tuple, "Tuple": tuple}
_DEFINITIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef)
_OBJECT = "builtins.object"
_SETUP = ("__init__", "__post_init__", "build")


@dataclass(frozen=True, eq=False)
class Class:
    node: Node
    scope: SourceScope

    @cached_property
    def methods(self) -> dict[str, Node]:
        """Return the class's methods by name, and each private one by its mangled name too."""
        found = [node for node in self.node.body if isinstance(node, gast.FunctionDef)]
        return {name: node for node in found for name in (node.name, _mangled(self, node.name))}


@dataclass(frozen=True, eq=False)
class Instance:
    cls: Class


@dataclass(frozen=True, eq=False)
class Module:
    """One of the project's modules, or a folder of them."""

    path: Path
    scope: SourceScope


class SourceScope:
    """The names that a module, or a function around the one in hand, binds."""

    def __init__(
        self,
        node: Node,
        facts: SourceFacts,
        parent: SourceScope | None = None,
        path: Path | None = None,
    ) -> None:
        self.node, self.facts, self.parent = node, facts, parent
        self.path: Path | None = parent.path if parent else path
        self.owner: Known | None = None
        self.class_name: str = parent.class_name if parent else ""
        self._types: dict[str, Type] = {}
        self._insides: dict[Class, SourceScope] = {}

    @cached_property
    def bindings(self) -> dict[str, list[Node]]:
        """The statements that bind each name. Those of `from x import *` stand under "*"."""
        node = self.node
        found = (
            {name: [node.args] for name in tree.parameters(node)}
            if isinstance(node, gast.FunctionDef)
            else {}
        )
        for _, statement in tree.each_statement(node.body if node else []):
            for name in _bound_by(statement):
                found.setdefault(name, []).append(statement)
        for statement in _every_statement(node.body if node else []):
            if type(statement) is (gast.Nonlocal if self.parent else gast.Global):
                for name in statement.names:
                    found.setdefault(name, []).append(statement)
        return found

    def inside(self, cls: Class) -> SourceScope:
        """The scope of the class's methods."""
        if cls not in self._insides:
            scope = self._insides[cls] = SourceScope(None, self.facts, self)
            scope.owner, scope.class_name = Known(cls), cls.node.name
        return self._insides[cls]

    def defines(self, name: str) -> bool:
        return name in self.bindings or (self.parent is not None and self.parent.defines(name))

    def lookup(self, name: str) -> Type:
        if name not in self._types:
            if name not in self.bindings and self.parent is not None:
                return self.parent.lookup(name)
            self._types[name] = UNKNOWN
            if name in self.bindings:
                self._types[name] = join_all(self._bound(name, one) for one in self.bindings[name])
            else:
                self._types[name] = self._from_outside(name)
        return self._types[name]

    def _from_outside(self, name: str) -> Type:
        for node in reversed(self.bindings.get("*", []) if not name.startswith("_") else []):
            source = self.facts.imported(self.path, node.module, node.level)
            scope = source.value.scope if isinstance(source, Known) else None
            if scope is not None and scope.defines(name):
                return UNKNOWN if scope.defines("__all__") else scope.lookup(name)
        return Api(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN

    def _import(self, name: str, node: Node) -> Type:
        alias = [one for one in node.names if name in tree.stores(one)][-1]
        if isinstance(node, gast.Import):
            return self.facts.imported(self.path, alias.name if alias.asname else name)
        source = self.facts.imported(self.path, node.module, node.level)
        if isinstance(source, Api):
            return _library(f"{source.name}.{alias.name}")
        assert isinstance(source, Known)
        if source.value.scope is self:  # `from . import layers`, in the package itself
            return self.facts.submodule(source.value, alias.name)
        return self.facts.attribute(source, alias.name)

    def _bound(self, name: str, node: Node) -> Type:
        if isinstance(node, gast.Import | gast.ImportFrom):
            return self._import(name, node)
        if isinstance(node, gast.FunctionDef):
            return self.function(node)
        if isinstance(node, gast.ClassDef):
            return Known(self.facts.class_of(node, self))
        if isinstance(node, gast.arguments):
            return self.facts.arguments(self.node, self.parent or self)[name]
        if isinstance(node, gast.AnnAssign) and self.annotated(node.annotation) is not UNKNOWN:
            return self.annotated(node.annotation)
        if tree.assigned_name(node) == name:
            if tree.identifier(getattr(node.value, "func", None)) == LOADER:
                return Api(f"transpile.runtime.{getattr(node.value.args[0], 'value', '')}")
            return _kind_only(self.evaluate(node.value))
        return UNKNOWN

    def function(self, node: Node) -> Type:
        """Return the type of a function. One with decorators that we don't know may do anything."""
        names = [
            getattr(self.evaluate(getattr(d, "func", d)), "name", "?") for d in node.decorator_list
        ]
        if any(name.rpartition(".")[2] not in _HARMLESS for name in names):
            return UNKNOWN
        return Function(node, self, via="property" if "builtins.property" in names else "")

    def evaluate(self, node: Node) -> Type:
        function = gast.Lambda(gast.arguments([], [], None, [], [], None, []), node)
        return Flow(function, {}, self, self.facts).result

    def annotated(self, annotation: Node) -> Type:
        if annotation is None:
            return UNKNOWN
        if isinstance(annotation, gast.Constant) and isinstance(annotation.value, str):
            try:
                return self.annotated(gast.parse(annotation.value, mode="eval").body)
            except (SyntaxError, ValueError):
                return UNKNOWN
        if isinstance(annotation, gast.Subscript):
            kind, parts = _SEQUENCES.get(tree.stem(annotation)), tree.index_parts(annotation)
            items = [self.annotated(p) for p in parts if getattr(p, "value", None) is not ...]
            return Seq(kind, join_all(items)) if kind else UNKNOWN
        named = self.evaluate(annotation) if tree.is_path(annotation) else None
        if isinstance(named, Known) and isinstance(named.value, Class):
            return self.facts.annotated_instance(named.value)
        name = named.name if isinstance(named, Api) else ""
        if effects.framework_of(name) and name.endswith((".Tensor", ".Variable", ".Parameter")):
            self.facts.frameworks.add(effects.framework_of(name) or "")
            return Tensor(variable=not name.endswith(".Tensor"))
        if name in _NUMBERS:
            return Number(_NUMBERS[name])
        return PYTHON if name == "builtins.str" else UNKNOWN


_HARMLESS = frozenset("staticmethod classmethod property jit function auto_graph".split())


def _mangled(cls: Class, name: str) -> str:
    private = name.startswith("__") and not name.endswith("__")
    return f"_{cls.node.name.lstrip('_')}{name}" if private else name


def _library(dotted: str) -> Api:
    return Api(
        "internal.module" if is_inner(dotted) else dotted.replace("tensorflow.keras", "keras")
    )


def _bound_by(statement: Node) -> set[str]:
    """The names that a statement binds itself, and not through the statements in it."""
    if not tree.blocks(statement):
        return set(tree.stores(statement))
    parts = [one for one in tree.children(statement) if not isinstance(one, gast.stmt)]
    clauses = [one for one in parts if isinstance(one, gast.ExceptHandler | gast.match_case)]
    heads = [head for one in clauses for head in tree.children(one) if head not in one.body]
    return set(tree.stores([one for one in parts if one not in clauses] + heads))


def _every_statement(block: Block) -> Iterator[Node]:
    """The statements of a block, and of the functions and classes in it."""
    for _, node in tree.each_statement(block):
        yield node
        if type(node) in _DEFINITIONS:
            yield from _every_statement(node.body)


def _kind_only(kind: Type) -> Type:
    if is_number(kind):
        return Number(number_kind(kind))
    if isinstance(kind, Seq):
        return Seq(kind.kind, _kind_only(kind.item) if kind.length != 0 else UNKNOWN)
    if isinstance(kind, Mapping):
        return Mapping(_kind_only(kind.item) if kind.items != () else UNKNOWN)
    if isinstance(kind, Tensor):
        return Tensor(variable=kind.variable) if not kind.weak else UNKNOWN
    if isinstance(kind, Function) and kind.scope is None:
        return Function(kind.node, kind.enclosing.scope)
    return UNKNOWN if kind == Known(None) or kind is PYTHON else PYTHON if is_python(kind) else kind


def _declared(node: Node, scope: SourceScope) -> list[tuple[str, Type]]:
    """What a statement in a class's body says of an attribute. A subclass may set another value."""
    if isinstance(node, gast.AnnAssign) and tree.identifier(node.target):
        unset = getattr(node.value, "value", 0) is None
        kind = UNKNOWN if unset else scope.annotated(node.annotation)
        return [(node.target.id, kind)] if kind is not UNKNOWN or node.value else []
    return [(name, UNKNOWN) for name in tree.stores(node)] if type(node) is gast.Assign else []


def _paired(target: Node, value: Node, flow: Flow) -> dict[Node, Type]:
    """The kind of value that each target of an assignment gets."""
    if isinstance(target, gast.Tuple) and isinstance(value, gast.Tuple):
        pairs = zip(target.elts, value.elts)
        even = not any(type(one) is gast.Starred for one in (*target.elts, *value.elts))
        return {k: v for pair in pairs if even for k, v in _paired(*pair, flow).items()}
    if tree.method_call(value)[1] == "add_weight":
        return {target: Tensor(variable=True)}
    return {target: _kind_only(flow.type(value))}


class SourceFacts:
    sees_values = numpy_scalars = traces = corrects = masked = reads_losses = False
    dynamic_sizes: Set[int] = frozenset()
    shared_calls: Any = None
    training = True

    def __init__(
        self, module: Node, path: Path | None = None, project: Project | None = None
    ) -> None:
        self.frameworks: set[str] = set()
        self.usual_framework = ""
        self.project = project
        self.flows: dict[Any, Flow] = {}
        """The analyses of callees, which `Flow` shares among their callers."""
        self._classes: dict[Node, Class] = {}
        self._instances: dict[Class, Known] = {}
        self._attributes: dict[Class, dict[str, Type]] = {}
        self._lineages: dict[Class, list[Class]] = {}
        self.module = SourceScope(module, self, path=path)
        self._modules = {path: Known(Module(path, self.module))} if path else {}

    def imported(self, importer: Path | None, module: str | None, level: int = 0) -> Type:
        """What a module's name stands for: one of the project's, or a library."""
        if self.project is None or importer is None:
            return _library("." * level + (module or ""))
        found = self.project.find(importer, module, level)
        return _library(found) if isinstance(found, str) else self._module(found)

    def _module(self, path: Path) -> Known:
        if path not in self._modules:
            node = self.project.tree(path) if self.project else None
            self._modules[path] = Known(Module(path, SourceScope(node, self, path=path)))
        return self._modules[path]

    @property
    def modules(self) -> set[Path]:
        """Return the modules that facts have come from so far."""
        return set(self._modules)

    def submodule(self, package: Module, name: str) -> Type:
        path = self.project.submodule(package.path, name) if self.project else None
        return self._module(path) if path else UNKNOWN

    def class_of(self, node: Node, scope: SourceScope) -> Class:
        return self._classes.setdefault(node, Class(node, scope))

    def _instance(self, cls: Class) -> Known:
        return self._instances.setdefault(cls, Known(Instance(cls)))

    def annotated_instance(self, cls: Class) -> Type:
        """Return the type of an annotated instance, if its class only holds settings.

        A subclass may override.
        """
        plain = all(name in _SETUP for one in self._lineage(cls) for name in one.methods)
        return self._instance(cls) if plain and not self.libraries_behind(cls) else UNKNOWN

    def libraries_behind(self, cls: Class) -> list[str]:
        """The dotted names of a class's bases that aren't the project's. "?" for an unknown one."""
        bases = (one.scope.evaluate(base) for one in self._lineage(cls) for base in one.node.bases)
        foreign = (base for base in bases if not isinstance(getattr(base, "value", 0), Class))
        return [name for base in foreign if (name := getattr(base, "name", "?")) != _OBJECT]

    def arguments(self, function: Node, scope: SourceScope) -> Env:
        spec = function.args
        listed = [*spec.posonlyargs, *spec.args, *spec.kwonlyargs]
        found = {parameter.id: scope.annotated(parameter.annotation) for parameter in listed}
        for name, value in tree.literal_defaults(function).items():
            if value is None:
                found[name] = UNKNOWN
        found |= {spec.vararg.id: Seq(tuple)} if spec.vararg else {}
        found |= {spec.kwarg.id: Mapping()} if spec.kwarg else {}
        decorators = set(map(tree.identifier, function.decorator_list))
        if scope.owner is not None and listed and "staticmethod" not in decorators:
            is_class = "classmethod" in decorators
            found[listed[0].id] = scope.owner if is_class else self._instance(scope.owner.value)
        return found

    def _lineage(self, cls: Class) -> list[Class]:
        """The class and those of its bases that have source, each before its own bases."""
        if cls not in self._lineages:
            self._lineages[cls] = [cls]
            bases = (getattr(cls.scope.evaluate(base), "value", None) for base in cls.node.bases)
            found = [one for b in bases if isinstance(b, Class) for one in self._lineage(b)]
            last_first = dict.fromkeys(one for one in reversed(found) if one is not cls)
            self._lineages[cls] = [cls, *reversed(last_first)]
        return self._lineages[cls]

    def _member(self, classes: list[Class], name: str, receiver: Type) -> Type | None:
        for cls in classes:
            if node := cls.methods.get(name):
                found = cls.scope.inside(cls).function(node)
                static = "staticmethod" in map(tree.identifier, node.decorator_list)
                if isinstance(found, Function) and not static:
                    return replace(found, receiver=receiver)
                return found
        return None

    def attribute_names(self, owner: Known) -> None:
        return None

    def member(self, library: Api, name: str) -> Type:
        return Api(effects.public_name(f"{library.name}.{name}"))

    def implies(self, operand: Type, *methods: str) -> None:
        pass

    def note_name(self, name: str) -> None:
        pass

    def note_entry(self, function: Function, deferred: bool) -> None:
        pass

    def weight_id(self, kind: Type) -> int:
        return 0

    def is_pure(self, function: Api) -> bool:
        return False

    def creates_weights(self, cls: Api) -> bool:
        return True

    def hidden_effects(self, callee: Type, line: int) -> tuple[Effect, ...]:
        return ()

    def probe(self, callee: Type, args: list[Type], keywords: dict[str, Type]) -> Type:
        return UNKNOWN

    def effects_of_call(self, value: Known) -> list[Effect]:
        return []

    def items(self, value: Known) -> Type:
        return value

    def effect_of_use(self, value: Known) -> Effect | None:
        return None

    def attribute(self, owner: Known, name: str) -> Type:
        if isinstance(owner.value, Module):
            scope = owner.value.scope
            found = scope.lookup(name) if scope.defines(name) or scope.defines("*") else UNKNOWN
            return (
                self.submodule(owner.value, name)
                if not scope.defines(name) and found is UNKNOWN
                else found
            )
        cls = owner.value.cls if isinstance(owner.value, Instance) else owner.value
        if not isinstance(cls, Class):
            return UNKNOWN
        classes = self._lineage(cls)
        stored = [self._set_by(one)[name] for one in classes if name in self._set_by(one)]
        if stored:
            return join_all(stored)
        member = self._member(classes, name, owner) or UNKNOWN
        unbound = isinstance(owner.value, Class) and isinstance(member, Function)
        return UNKNOWN if unbound and member.receiver else member  # type: ignore[attr-defined]

    def _set_by(self, cls: Class) -> dict[str, Type]:
        """What the class declares, and what its methods store on `self`."""
        if cls not in self._attributes:
            self._attributes[cls] = {}
            # What is analysed meanwhile knows none of the attributes, and so isn't worth keeping.
            flows, self.flows = self.flows, {}
            frameworks = set(self.frameworks)
            scope, kinds = cls.scope.inside(cls), dict[str, list[Type]]()
            for node in cls.node.body:
                is_method = isinstance(node, gast.FunctionDef)
                found = self._stored_in(node, scope) if is_method else _declared(node, scope)
                for name, kind in found:
                    kinds.setdefault(_mangled(cls, name), []).append(kind)
            self._attributes[cls] = {name: join_all(listed) for name, listed in kinds.items()}
            self.flows, self.frameworks = flows, frameworks
        return self._attributes[cls]

    def _stored_in(self, method: Node, scope: SourceScope) -> list[tuple[str, Type]]:
        """Each attribute that a method sets or changes. Only those that set up are looked into."""
        flow = None
        if method.name in _SETUP:
            flow = Flow(method, self.arguments(method, scope), scope, self)
        receiver, known, found = tree.parameters(method)[:1], dict[Node, Type](), []
        for node in tree.walk(method.body):
            kind = type(node)
            if flow is not None and kind in (gast.Assign, gast.AnnAssign) and node.value:
                for target in getattr(node, "targets", None) or [node.target]:
                    known |= _paired(target, node.value, flow)
                if kind is gast.AnnAssign and getattr(node.value, "value", 0) is not None:
                    if (declared := scope.annotated(node.annotation)) is not UNKNOWN:
                        known[node.target] = declared
            elif kind is gast.Attribute and type(node.ctx) is not gast.Load:
                own = [tree.identifier(node.value)] == receiver
                found.append((node.attr, known.get(node, UNKNOWN) if own else UNKNOWN))
            elif kind is gast.Subscript and type(node.ctx) is not gast.Load:
                found += [(node.value.attr, UNKNOWN)] if type(node.value) is gast.Attribute else []
            elif kind is gast.Call and tree.method_call(node)[1] in tree.MUTATORS:
                changed = node.func.value
                found += [(changed.attr, UNKNOWN)] if type(changed) is gast.Attribute else []
        return found

    def inherited(self, cls: Known, receiver: Type, name: str) -> Type:
        if not isinstance(cls.value, Class):
            return UNKNOWN
        return self._member(self._lineage(cls.value)[1:], name, receiver) or UNKNOWN

    def callable(self, value: Known) -> Type:
        if isinstance(value.value, Class):
            return self._constructor(value.value)
        if isinstance(value.value, Instance):
            classes = self._lineage(value.value.cls)
            for name, via in (("__call__", ""), ("construct", "cell"), ("call", "keras")):
                found = self._member(classes, name, value)
                if isinstance(found, Function):
                    return replace(found, via=via)
        return UNKNOWN

    def _constructor(self, cls: Class) -> Type:
        bases = [cls.scope.evaluate(base) for base in cls.node.bases]
        decorators = [cls.scope.evaluate(getattr(d, "func", d)) for d in cls.node.decorator_list]
        plain = (
            decorators == [Api("dataclasses.dataclass")]
            and not bases
            and "__post_init__" not in cls.methods
        )
        if plain or bases == [Api("typing.NamedTuple")]:
            fields = [node.target.id for node in cls.node.body if isinstance(node, gast.AnnAssign)]
            return Record(cls, tuple((name, UNKNOWN) for name in fields))
        return Operator("form.object", (("value", self._instance(cls)),))

    def bind(self, scope: Any, name: str, alias: str) -> None:
        raise NotImplementedError("a file's functions are rewritten one by one, and never inlined")

    def define(self, name: str, value: object, kind: Type) -> None:
        raise NotImplementedError("a file holds no objects")


def functions(
    block: Block, scope: SourceScope, prefix: str = ""
) -> list[tuple[str, Node, SourceScope]]:
    """Every function in a block, outer ones first, with its qualified name and its scope."""
    found = []
    for _, node in tree.each_statement(block):
        if isinstance(node, gast.ClassDef):
            inside = scope.inside(scope.facts.class_of(node, scope))
            found += functions(node.body, inside, f"{prefix}{node.name}.")
        elif isinstance(node, gast.FunctionDef):
            found.append((prefix + node.name, node, scope))
            if any(isinstance(inner, _DEFINITIONS) for _, inner in tree.each_statement(node.body)):
                found += functions(
                    node.body, SourceScope(node, scope.facts, scope), f"{prefix}{node.name}."
                )
    return found
