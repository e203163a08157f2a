"""The command line's facts: imports, annotations and `__init__` bodies. Nothing is run.

A value in the source may be rebound before the function runs, so only its kind counts as known.
"""

from __future__ import annotations

import builtins
from dataclasses import dataclass, replace
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.flow import Env, Flow
from transpile.passes.analyse.types import (
    PYTHON,
    UNKNOWN,
    Api,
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

_NUMBERS = {"builtins.int": int, "builtins.float": float, "builtins.bool": bool}
_SEQUENCES = {"list": list, "List": list, "tuple": tuple, "Tuple": tuple}
_DEFINITIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef)


@dataclass(frozen=True, eq=False)
class Class:
    node: Node
    scope: SourceScope


@dataclass(frozen=True, eq=False)
class Instance:
    cls: Class


class SourceScope:
    """The names that a module, or a function around the one in hand, binds."""

    def __init__(self, node: Node, facts: SourceFacts, parent: SourceScope | None = None) -> None:
        self.node, self.facts, self.parent = node, facts, parent
        self.owner: Known | None = None
        self.class_name: str = parent.class_name if parent else ""
        self._types: dict[str, Type] = {}
        self._bindings: dict[str, list[Node]] = {}
        if isinstance(node, gast.FunctionDef):
            self._bindings = {name: [node.args] for name in tree.parameters(node)}
        for _, statement in tree.each_statement(node.body if node else []):
            inner = {name for block in tree.blocks(statement) for name in tree.stores(block)}
            for name in set(tree.stores(statement)) - inner:
                self._bindings.setdefault(name, []).append(statement)

    def inside(self, cls: Class) -> SourceScope:
        """The scope of the class's methods."""
        scope = SourceScope(None, self.facts, self)
        scope.owner, scope.class_name = Known(cls), cls.node.name
        return scope

    def defines(self, name: str) -> bool:
        return name in self._bindings or (self.parent is not None and self.parent.defines(name))

    def lookup(self, name: str) -> Type:
        if name not in self._bindings:
            if self.parent is not None:
                return self.parent.lookup(name)
            return Api(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN
        if name not in self._types:
            self._types[name] = UNKNOWN
            self._types[name] = join_all(self._bound(name, node) for node in self._bindings[name])
        return self._types[name]

    def _bound(self, name: str, node: Node) -> Type:
        if isinstance(node, gast.Import | gast.ImportFrom):
            return imported(node).get(name, UNKNOWN)
        if isinstance(node, gast.FunctionDef):
            return self.function(node)
        if isinstance(node, gast.ClassDef):
            return Known(self.facts.class_of(node, self))
        if isinstance(node, gast.arguments):
            return self.facts.arguments(self.node, self.parent or self)[name]
        if isinstance(node, gast.AnnAssign) and self.annotated(node.annotation) is not UNKNOWN:
            return self.annotated(node.annotation)
        if tree.assigned_name(node) == name:
            return _kind_only(self.evaluate(node.value))
        return UNKNOWN

    def function(self, node: Node) -> Type:
        """A function with decorators that we don't know may do anything."""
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
        if isinstance(annotation, gast.Subscript):
            kind, parts = _SEQUENCES.get(tree.stem(annotation)), tree.index_parts(annotation)
            items = [self.annotated(part) for part in parts if not isinstance(part, gast.Constant)]
            return Seq(kind, join_all(items)) if kind else UNKNOWN
        named = (
            self.evaluate(annotation)
            if annotation is not None and tree.is_path(annotation)
            else None
        )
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


def imported(node: Node) -> dict[str, Type]:
    if isinstance(node, gast.Import):
        roots = (
            (a.asname, a.name) if a.asname else (a.name.partition(".")[0],) * 2 for a in node.names
        )
        pairs = list(roots)
    else:
        pairs = [
            (a.asname or a.name, f"{'.' * node.level}{node.module}.{a.name}") for a in node.names
        ]
    return {name: Api(dotted.replace("tensorflow.keras", "keras")) for name, dotted in pairs}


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


class SourceFacts:
    sees_values = numpy_scalars = False
    stand_ins: Any = None
    training = True

    def __init__(self, module: Node) -> None:
        self.frameworks: set[str] = set()
        self.usual_framework = ""
        self._classes: dict[Node, Class] = {}
        self._instances: dict[Class, Known] = {}
        self._attributes: dict[Class, dict[str, Type]] = {}
        self.module = SourceScope(module, self)

    def class_of(self, node: Node, scope: SourceScope) -> Class:
        return self._classes.setdefault(node, Class(node, scope))

    def _instance(self, cls: Class) -> Known:
        return self._instances.setdefault(cls, Known(Instance(cls)))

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
        bases = (cls.scope.evaluate(base) for base in cls.node.bases)
        own = [b.value for b in bases if isinstance(b, Known) and isinstance(b.value, Class)]
        return [cls, *(one for base in own if base is not cls for one in self._lineage(base))]

    def _member(self, classes: list[Class], name: str, receiver: Type) -> Type | None:
        for cls in classes:
            for node in reversed(cls.node.body):
                if isinstance(node, gast.FunctionDef) and name in (
                    node.name,
                    _mangled(cls, node.name),
                ):
                    found = cls.scope.inside(cls).function(node)
                    static = "staticmethod" in map(tree.identifier, node.decorator_list)
                    bound = isinstance(found, Function) and not static
                    return replace(found, receiver=receiver) if bound else found  # type: ignore[type-var]
        return None

    def attribute(self, owner: Known, name: str) -> Type:
        cls = owner.value.cls if isinstance(owner.value, Instance) else owner.value
        if not isinstance(cls, Class):
            return UNKNOWN
        classes = self._lineage(cls)
        found = [self._set_by(one)[name] for one in classes if name in self._set_by(one)]
        if found:
            return join_all(found)
        member = self._member(classes, name, owner) or UNKNOWN
        unbound = isinstance(owner.value, Class) and isinstance(member, Function)
        return UNKNOWN if unbound and member.receiver else member  # type: ignore[attr-defined]

    def _set_by(self, cls: Class) -> dict[str, Type]:
        """What the class's methods store on `self`. Only `__init__` is looked into."""
        if cls not in self._attributes:
            found = self._attributes[cls] = {}
            scope = cls.scope.inside(cls)
            for method in (node for node in cls.node.body if isinstance(node, gast.FunctionDef)):
                kinds: dict[str, list[Type]] = {}
                flow = (
                    Flow(method, self.arguments(method, scope), scope, self)
                    if method.name == "__init__"
                    else None
                )
                for node in tree.walk(method.body):
                    values = (
                        dict.fromkeys(node.targets, node.value)
                        if isinstance(node, gast.Assign)
                        else {}
                    )
                    for target, value in values.items():
                        if isinstance(target, gast.Attribute) and flow is not None:
                            kinds.setdefault(_mangled(cls, target.attr), []).append(
                                _kind_only(flow.type(value))
                            )
                    changed = (
                        node.func.value if tree.method_call(node)[1] in tree.MUTATORS else None
                    )
                    if isinstance(changed, gast.Attribute):
                        kinds.setdefault(changed.attr, []).append(UNKNOWN)
                    elif (
                        isinstance(node, gast.Attribute)
                        and isinstance(node.ctx, gast.Store)
                        and flow is None
                    ):
                        kinds.setdefault(node.attr, []).append(UNKNOWN)
                for name, listed in kinds.items():
                    found[name] = join_all([*listed, *([found[name]] if name in found else [])])
        return self._attributes[cls]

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
        methods = {node.name for node in cls.node.body if isinstance(node, gast.FunctionDef)}
        plain = (
            decorators == [Api("dataclasses.dataclass")]
            and not bases
            and "__post_init__" not in methods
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
