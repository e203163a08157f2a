"""The decorator's facts: names resolved by their values."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import inspect
import types
from collections.abc import Collection
from typing import Any

from transpile import sources
from transpile.passes import tree
from transpile.passes.analyse import effects
from transpile.passes.analyse.facts import StandIns
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Changing,
    DType,
    Effect,
    Function,
    Known,
    Number,
    Operator,
    Partial,
    Record,
    Seq,
    Tensor,
    Type,
    mapping,
    options_of,
    sequence,
)
from transpile.passes.emit.printer import Comment
from transpile.passes.sites import StaysEager
from transpile.runtime import backends, signature
from transpile.runtime.functions import is_library, is_patch, unwrap, wrapped
from transpile.runtime.guards import Slot
from transpile.runtime.patterns import AnyList, AnyNumber, Placeholder

MISSING = object()


class LiveScope:
    def __init__(self, function: types.FunctionType, facts: LiveFacts) -> None:
        self.function, self.facts = function, facts
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        self.aliases: dict[str, tuple[LiveScope, str]] = {}
        self.made: dict[str, Any] = {}
        owner = self.value("__class__") if "__class__" in self.cells else None
        self.owner = None if owner is None else Known(owner)
        path = getattr(function.__code__, "co_qualname", function.__qualname__).split(".")
        classes = [
            name for name, inner in zip(path, path[1:]) if "<" not in name and inner != "<locals>"
        ]
        self.class_name = classes[-1] if classes else ""

    def value(self, name: str) -> Any:
        if name in self.cells:
            try:
                return self.cells[name].cell_contents
            except ValueError:
                return MISSING
        if name in self.made:
            return self.made[name]
        if name in self.aliases:
            scope, original = self.aliases[name]
            return scope.value(original)
        return self.function.__globals__.get(name, getattr(builtins, name, MISSING))

    def lookup(self, name: str) -> Type:
        if name in self.aliases:
            scope, original = self.aliases[name]
            return scope.lookup(original)
        holder = self.cells.get(name, self.function.__globals__)
        return self.facts.describe_slot(holder, name, self.value(name))

    def defines(self, name: str) -> bool:
        return name in self.cells or name in self.function.__globals__


class LiveFacts:
    sees_values = True
    numpy_scalars = False
    stand_ins: StandIns | None = None

    def __init__(self, function: types.FunctionType, training: bool) -> None:
        self.training = training
        self.open_slots: Collection[Slot] = ()
        self.frameworks: set[str] = set()
        self.comments: dict[int, Comment] = {}
        self.directives: dict[int, str] = {}
        self._described: dict[int, tuple[Any, Type]] = {}
        self._scopes: dict[types.FunctionType, LiveScope] = {}
        self._modules: dict[str, Any] = {}
        self.implied: set[str] = set()
        """The special methods of the user's classes that the code calls without naming them."""
        self.scope = self._scope(function)
        named = (
            self.scope.value(name)
            for name in (*function.__code__.co_names, *function.__code__.co_freevars)
        )
        modules = {
            effects.framework_of(one.__name__) for one in named if isinstance(one, types.ModuleType)
        }
        found = modules - {None} or set(backends.imported())
        self.usual_framework = (found.pop() or "") if len(found) == 1 else ""

    def _scope(self, function: types.FunctionType) -> LiveScope:
        if function not in self._scopes:
            self._scopes[function] = LiveScope(function, self)
        return self._scopes[function]

    def source(self, function: types.FunctionType) -> sources.Source:
        source = sources.of(function)
        self.comments.update(source.comments)
        self.directives.update(source.directives)
        return source

    def bind(self, scope: Any, name: str, alias: str) -> None:
        self.scope.aliases[alias] = scope, name

    def define(self, name: str, value: Any, kind: Type) -> None:
        """Let generated code reach something that we have made."""
        self.scope.made[name] = value
        self._described[id(value)] = value, kind

    def describe(self, value: Any, *, argument: bool = False) -> Type:
        """The type of a value. An argument's dataclasses are taken apart by the call boundary."""
        kind = signature.kind_of(value)
        if isinstance(value, Placeholder | AnyList | AnyNumber):
            return self._describe_open(value)
        if kind in (signature.PLAIN, signature.FLOAT):
            backend = backends.of_class(type(value))
            if backend is not None:
                return DType(backend.dtype_name(value))
            if type(value).__module__ == "numpy":
                self.numpy_scalars, value = True, value.item()
            return Known(value)
        if kind == signature.RECORD and (argument or isinstance(value, tuple)):
            fields = ((name, getattr(value, name)) for name in signature.fields(value))
            return Record(
                type(value), tuple((k, self.describe(v, argument=argument)) for k, v in fields)
            )
        if id(value) not in self._described:
            self._described[id(value)] = value, Known(value)  # for a value that holds itself
            self._described[id(value)] = value, self._describe(value, kind, argument)
        return self._described[id(value)][1]

    def describe_slot(self, holder: Any, name: str, value: Any) -> Type:
        """Like `describe`, for the value of a global, a closure cell or an attribute."""
        slot = id(vars(holder) if isinstance(holder, types.ModuleType) else holder), name
        if slot not in self.open_slots or not signature.is_number(value):
            return self.describe(value)
        backend = backends.of_class(type(holder))
        layer = backend and backend.layer(holder)
        framework_reads = layer and (name in layer.watched or not layer.forward)
        return self.describe(value) if framework_reads else Changing(self._kind(type(value)), slot)

    def _kind(self, number: type) -> type:
        self.numpy_scalars |= number not in (int, float)
        return int if number is int else float

    def _describe_open(self, value: Placeholder | AnyList | AnyNumber) -> Type:
        if isinstance(value, AnyNumber):
            return Number(self._kind(value.kind))
        if isinstance(value, AnyList):
            return Seq(list, self._describe_open(value.item))
        self.frameworks |= {value.framework} if value.framework else set()
        return Tensor(value.shape, value.dtype, "" if value.framework else "array")

    def _describe(self, value: Any, kind: int, argument: bool) -> Type:
        if kind == signature.SEQUENCE:
            items = signature.each(value, lambda item: self.describe(item, argument=argument))
            return sequence(tuple if isinstance(value, tuple) else list, items)
        if kind == signature.MAPPING:
            return mapping(
                (key, self.describe(item, argument=argument)) for key, item in value.items()
            )
        if kind == signature.ARRAY and signature.is_leaf(value):
            return Tensor(value.shape, value.dtype.name, "array")
        if value is MISSING or type(value).__name__ == "Opaque":
            return UNKNOWN
        if isinstance(value, types.MethodType):
            function = self.describe(value.__func__)
            if isinstance(function, Function):
                return dataclasses.replace(function, receiver=self.describe(value.__self__))
            return self._library_method(value)
        if unwrap(value) is not value:
            return self.describe(unwrap(value))
        if (transformed := self._transformed(value)) is not None:
            return transformed
        if isinstance(value, types.ModuleType) and is_library(value):
            self._modules[_tidy(value.__name__)] = value
            return Api(_tidy(value.__name__))
        if (
            isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
            or type(value).__name__ == "ufunc"
        ):
            return self._callable(value)
        backend = backends.of_class(type(value))
        if backend is None:
            return Known(value)
        if kind in (signature.TENSOR, signature.VARIABLE):
            self.frameworks.add(backend.NAME)
            if (why := backend.obstacle(value)) is not None:
                raise StaysEager("F304", 0, why, "pass plain tensors of fixed shape")
            return Tensor(*backend.describe(value), variable=kind == signature.VARIABLE)
        layer = backend.layer(value)
        if layer is None:
            return Known(value)
        self.frameworks.add(backend.NAME)
        return Known(value) if layer.forward else self._operator(value, layer)

    def _library_method(self, method: types.MethodType) -> Type:
        owner = self.describe(method.__self__)
        if isinstance(owner, Operator) and method.__name__ in ("construct", "call", "__call__"):
            return dataclasses.replace(owner, instance=Known(method))
        if isinstance(owner, Operator) and method.__name__ in (
            "apply_gradients",
            "apply",
            "update_state",
        ):
            if any(effect.kind == effects.PYTHON for effect in owner.effects):
                return owner
            return Api(f"{owner.name}.{method.__name__}")
        return Known(method)

    def _callable(self, value: Any) -> Type:
        if type(value).__name__ == "ufunc":
            return Api(f"numpy.{value.__name__}")
        if isinstance(value, types.BuiltinFunctionType):
            bound = not isinstance(value.__self__, types.ModuleType | type(None))
            module = type(value.__self__).__module__ if bound else value.__module__
            return (
                Api(f"{module}.{value.__name__}")
                if not bound or "random" in module
                else Known(value)
            )
        if is_library(value):
            name = _tidy(f"{value.__module__}.{value.__name__}")
            return (
                DType(value.__name__)
                if name.startswith(("numpy.float", "numpy.int"))
                else Api(name)
            )
        if isinstance(value, type):
            return Known(value)
        try:
            node = self.source(value).node
        except sources.NoSource:
            return Known(value)
        return (
            Function(node, self._scope(value)) if _has_its_defaults(value, node) else Known(value)
        )

    def _transformed(self, function: Any) -> Type | None:
        """What a framework has made of the user's function, such as its gradient."""
        if not wrapped(function):
            return None
        code = function if isinstance(function, types.FunctionType) else type(function).__call__
        module = str(code.__globals__["__name__"])
        framework = effects.framework_of(module)
        if framework is None or "grad" not in module + code.__code__.co_name:
            return None
        self.frameworks.add(framework)
        return Operator(
            f"{framework}.grad",
            effects=(Effect(effects.STATE, "{} takes or defines a gradient"),),
            instance=Known(function),
            children=tuple(map(self.describe, wrapped(function))),
        )

    def _operator(self, value: Any, layer: backends.Layer) -> Operator:
        return Operator(
            layer.name,
            settings=tuple(
                (key, self.describe(setting)) for key, setting in layer.settings.items()
            ),
            effects=tuple(Effect(*effect) for effect in layer.effects),
            instance=Known(value),
            children=tuple(self.describe(child) for child in layer.children),
            chain=layer.chain,
        )

    def attribute_names(self, owner: Known) -> Collection[str] | None:
        value = owner.value
        hook = getattr(type(value), "__getattr__", None)
        backend = backends.of_class(type(value))
        if hook is not None and not (is_library(hook) and backend and backend.layer(value)):
            return None
        own = getattr(value, "__dict__", {})  # a Cell registers its parts in dicts of its own
        parts = [name for held in own.values() if hook and isinstance(held, dict) for name in held]
        return {
            *dir(value),
            *(name for name in parts if type(name) is str and hasattr(value, name)),
        }

    def member(self, library: Api, name: str) -> Type:
        value = getattr(self._modules.get(library.name), "__dict__", {}).get(name)
        if is_patch(value):
            return self.describe(value)
        if issubclass(type(value), types.ModuleType):
            self._modules[f"{library.name}.{name}"] = value
        return Api(f"{library.name}.{name}")

    def implies(self, operand: Type, *methods: str) -> None:
        for one in options_of(operand):
            if isinstance(one, Known) and not is_library(cls := type(one.value)):
                self.implied |= {name for name in methods if is_patch(getattr(cls, name, None))}

    def attribute(self, owner: Known, name: str) -> Type:
        member = inspect.getattr_static(owner.value, name, None)
        if isinstance(member, property) and isinstance(member.fget, types.FunctionType):
            getter = self.describe(member.fget)
            if isinstance(getter, Function):
                receiver = None if isinstance(owner.value, type) else owner
                return dataclasses.replace(getter, receiver=receiver, via="property")
        hook = getattr(type(owner.value), "__getattr__", None)
        if member is None and hook is not None and not is_library(hook):
            if not hasattr(type(owner.value), "keys") or name not in owner.value.keys():
                return UNKNOWN  # the user's `__getattr__` may give anything, on each call
        return self.describe_slot(owner.value, name, getattr(owner.value, name, MISSING))

    def inherited(self, cls: Known, receiver: Type, name: str) -> Type:
        instance = receiver.instance if isinstance(receiver, Operator) else receiver
        if not isinstance(instance, Known):
            return UNKNOWN
        return self.describe(getattr(super(cls.value, instance.value), name, MISSING))

    def callable(self, value: Known) -> Type:
        target = value.value
        if isinstance(target, type):
            return self._record(target)
        if type(target) is functools.partial:
            keywords = tuple((name, self.describe(one)) for name, one in target.keywords.items())
            args = tuple(map(self.describe, target.args))
            return Partial(self.describe(target.func), args, keywords)
        backend = backends.of_class(type(target))
        layer = backend and backend.layer(target)
        for kind, text in layer.effects if layer else ():
            return Effect(kind, text)
        method = layer.forward if layer else getattr(type(target), "__call__", None)  # noqa: B004
        function = self.describe(method)
        if not isinstance(function, Function):
            cause = "{} has no Python source, so it can't be analysed"
            return Effect(effects.PYTHON, cause)
        return dataclasses.replace(function, receiver=value, via=layer.via if layer else "")

    def _record(self, cls: Any) -> Type:
        """A class whose constructor only stores its arguments."""
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            defaults = cls._field_defaults
        elif dataclasses.is_dataclass(cls) and not hasattr(cls, "__post_init__"):
            fields = dataclasses.fields(cls)
            if any(f.default_factory is not dataclasses.MISSING or not f.init for f in fields):
                return UNKNOWN
            defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        else:
            return UNKNOWN
        return Record(
            cls, tuple((k, self.describe(defaults.get(k, MISSING))) for k in signature.fields(cls))
        )


def _has_its_defaults(function: types.FunctionType, node: tree.Node) -> bool:
    """Whether the defaults that the passes take from the source are still the function's."""
    code = function.__code__
    actual = dict(
        zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])
    )
    actual |= function.__kwdefaults__ or {}
    written = tree.literal_defaults(node).items()
    return all(repr(actual.get(name, value)) == repr(value) for name, value in written)


def _tidy(name: str) -> str:
    """The public name of a library's module or function."""
    name = (
        name.replace("._api.v2", "").replace("._tf_keras.keras", "").replace("keras.api", "keras")
    )
    return name.removeprefix("tensorflow.") if name.startswith("tensorflow.keras") else name
