"""The decorator's facts: names resolved by their values."""

from __future__ import annotations

import builtins
import collections
import dataclasses
import functools
import inspect
import operator
import re
import sys
import types
from collections.abc import Collection, Container, Set
from typing import Any

from transpile.frontend import probes, sources
from transpile.passes import tree
from transpile.passes.analyse import effects, operators
from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.facts import BlockSharer
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Changing,
    DType,
    Effect,
    Function,
    Known,
    Method,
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
from transpile.passes.sites import Refusal
from transpile.runtime import backends, build_context
from transpile.runtime.objects import purity, signature
from transpile.runtime.objects.functions import (
    is_library,
    is_patch,
    jit_options,
    sets_attributes,
    unwrap,
    wrapped,
)
from transpile.runtime.objects.guards import Slot
from transpile.runtime.objects.patterns import AnyList, AnyNumber, Placeholder

MISSING = object()
_MUTATORS = tree.MUTATORS | effects.MORE_MUTATORS
_WATCHABLE = (
    types.FunctionType,
    type(functools.cache(len)),
    operator.attrgetter,
    operator.itemgetter,
)
_REPORTERS = ("tqdm", "rich", "loguru")
_MAKES_WEIGHTS = re.compile("Parameter|add_weight|SeedGenerator|Dense|Conv|Cell$|Norm$")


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
    numpy_scalars = masked = False
    reads_losses = False
    trusts_unbuilt = met_unbuilt = False
    """Whether a layer without weights is taken for one that is never called, and one was met."""
    shared_calls: BlockSharer | None = None

    def __init__(self, function: types.FunctionType, training: bool) -> None:
        self.training = training
        self.dynamic_slots: Container[Slot] = ()
        self.frameworks: set[str] = set()
        self.comments: dict[int, Comment] = {}
        self.directives: dict[int, str] = {}
        self._described: dict[int, tuple[Any, Type]] = {}
        self._weights: set[int] = set()
        """The `id` of each type that was made for one weight."""
        self._scopes: dict[types.FunctionType, LiveScope] = {}
        self._modules: dict[str, Any] = {}
        self._classes: dict[str, Any] = {}
        self.implied: set[str] = set()
        """The special methods of the user's classes that the code calls without naming them."""
        self.analysed: dict[types.CodeType, types.FunctionType] = {}
        self.deferred: set[types.CodeType] = set()
        """The functions that only a running graph calls."""
        self.live_names: set[str] = set()
        """The names in those parts of the analysed functions that can run."""
        self.impure: set[int] = set()
        """The lines of the calls that a trace has shown to have an effect."""
        self.dynamic_sizes: Set[int] = frozenset()
        self.flows: dict[Any, Any] | None = None
        self._ours = build_context.has_fallback()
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

    @property
    def traces(self) -> bool:
        return (self.frameworks or {self.usual_framework}) == {"tensorflow"}

    @property
    def corrects(self) -> bool:
        return self._ours and (self.frameworks or {self.usual_framework}) == {"mindspore"}

    def note_name(self, name: str) -> None:
        self.live_names.add(name)

    def note_entry(self, function: Function, deferred: bool) -> None:
        if function.scope is not None and deferred:
            self.deferred.add(function.scope.function.__code__)
        elif function.scope is not None:
            self.analysed[function.scope.function.__code__] = function.scope.function

    def weight_id(self, kind: Type) -> int:
        return id(kind) if id(kind) in self._weights else 0

    def is_pure(self, function: Api) -> bool:
        """Whether a library's function has no effect.

        One outside Python's library may wrap the user's code.
        """
        package = function.name.partition(".")[0]
        standard = package in sys.stdlib_module_names or package == "numpy"
        return purity.is_pure(function.name) or not standard

    def creates_weights(self, cls: Api) -> bool:
        found = self._classes.get(cls.name)
        if not isinstance(found, type):
            return True
        own = [vars(base) for base in found.__mro__ if "__call__" not in vars(base)]
        methods = (members.get(name) for members in own for name in ("__init__", "build"))
        codes = (getattr(inspect.unwrap(one), "__code__", None) for one in methods if one)
        return any(_MAKES_WEIGHTS.search(name) for one in codes if one for name in one.co_names)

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
            return self._describe_dynamic(value)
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
        if slot not in self.dynamic_slots or not signature.is_number(value):
            return self.describe(value)
        backend = backends.of_class(type(holder))
        layer = backend and backend.layer(holder)
        framework_reads = layer and (name in layer.watched or not layer.forward)
        return self.describe(value) if framework_reads else Changing(self._kind(type(value)), slot)

    def _kind(self, number: type) -> type:
        self.numpy_scalars |= number not in (int, float)
        return int if number is int else float

    def _describe_dynamic(self, value: Placeholder | AnyList | AnyNumber) -> Type:
        if isinstance(value, AnyNumber):
            return Number(self._kind(value.kind))
        if isinstance(value, AnyList):
            return Seq(list, self._describe_dynamic(value.item))
        self.frameworks |= {value.framework} if value.framework else set()
        return Tensor(value.shape, value.dtype, "" if value.framework else "array")

    def _describe(self, value: Any, kind: int, argument: bool) -> Type:
        if kind == signature.SEQUENCE:
            items = signature.each(value, lambda item: self.describe(item, argument=argument))
            return sequence(tuple if isinstance(value, tuple) else list, items)
        if kind == signature.MAPPING:
            moved = type(value) is collections.OrderedDict and [*value] != [*dict.keys(value)]
            if moved and not argument and not self.traces:
                cause = "MindSpore's graphs miss a `move_to_end` on an `OrderedDict`"
                raise Refusal("F304", 0, cause, "make a new dict in the order that you want")
            return mapping(
                (key, self.describe(item, argument=argument)) for key, item in value.items()
            )
        if kind == signature.ARRAY and signature.is_leaf(value):
            return Tensor(value.shape, value.dtype.name, "array")
        if kind == signature.COMPOSITE:
            self.frameworks.add("tensorflow")
            return Known(value) if hasattr(value, "element_spec") and not argument else UNKNOWN
        if value is MISSING or type(value).__name__ == "Opaque":
            return UNKNOWN
        if isinstance(value, types.MethodType) and _reports(value):
            return Known(value)
        if isinstance(value, types.MethodType):
            function = self.describe(value.__func__)
            if isinstance(function, Function):
                return dataclasses.replace(function, receiver=self.describe(value.__self__))
            return self._library_method(value)
        if unwrap(value) is not value:
            inner = self.describe(unwrap(value))
            kept = isinstance(inner, Function) and jit_options(value)  # inlined, it would lose them
            return dataclasses.replace(inner, via="opaque") if kept else inner  # type: ignore[type-var]
        if (transformed := self._transformed(value)) is not None:
            return transformed
        if isinstance(value, types.ModuleType) and is_library(value):
            self._modules[effects.public_name(value.__name__)] = value
            return Api(effects.public_name(value.__name__))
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
                raise Refusal("F304", 0, why, "pass plain tensors of fixed shape")
            self.masked |= backend.has_mask(value)
            tensor = Tensor(*backend.describe(value), variable=kind == signature.VARIABLE)
            if tensor.variable and not argument:
                self._weights.add(id(tensor))
            return tensor
        layer = backend.layer(value)
        if layer is None:
            return Known(value)
        self.frameworks.add(backend.NAME)
        if layer.inner is not None and isinstance(inner := self.describe(layer.inner), Function):
            return dataclasses.replace(inner, via="opaque")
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
            name = _catalogued_name(value)
            self._classes[name] = value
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
            effects=self._effects(layer),
            instance=Known(value),
            children=tuple(self.describe(child) for child in layer.children),
            chain=layer.chain,
            keys=tuple(layer.keys),
        )

    def _effects(self, layer: backends.Layer) -> tuple[Effect, ...]:
        found = [Effect(kind, text, cause=Cause(cause)) for kind, text, cause in layer.effects]
        unbuilt = [one for one in found if one.cause == Cause.UNBUILT and self.trusts_unbuilt]
        self.met_unbuilt |= bool(unbuilt)
        return tuple(one for one in found if one not in unbuilt)

    def effects_of_call(self, value: Known) -> tuple[Effect, ...]:
        """Return the effects of calling a user's layer, or the layer whose inherited method this
        is.
        """
        target = value.value.__self__ if isinstance(value.value, types.MethodType) else value.value
        backend = backends.of_class(type(target))
        layer = backend and backend.layer(target)
        if not layer or target is value.value:
            return self._effects(layer) if layer else ()
        adds = value.value.__name__ == "add_loss"
        return (Effect(effects.LOSS, "{} adds a loss to a layer"),) * adds

    def _library_value(self, callee: Type) -> Any:
        """The function, class or object behind a callee. For a tensor's method, its name."""
        if isinstance(callee, Method):
            return callee.name
        if isinstance(callee, Operator) and callee.instance is not None:
            return getattr(callee.instance.value, "__self__", callee.instance.value)
        return self._classes.get(getattr(callee, "name", ""))

    def hidden_effects(self, callee: Type, line: int) -> tuple[Effect, ...]:
        if line in self.impure:
            return (Effect(effects.STATE, "{} draws random numbers or updates state"),)
        value, frameworks = self._library_value(callee), self.frameworks or {self.usual_framework}
        if value is None or len(frameworks) != 1 or not all(frameworks):
            return ()
        found = sorted(backends.load(min(frameworks)).hidden_effects(value))
        return tuple(Effect(kind, text, cause=Cause(cause)) for kind, text, cause in found)

    def probe(self, callee: Type, args: list[Type], keywords: dict[str, Type]) -> Type:
        value, frameworks = self._library_value(callee), self.frameworks or {self.usual_framework}
        if value is None or isinstance(value, type) or len(frameworks) != 1:
            return UNKNOWN
        ask = probes.result_of.__wrapped__ if isinstance(callee, Operator) else probes.result_of
        return ask(min(frameworks), value, tuple(args), tuple(keywords.items()))

    def items(self, value: Known) -> Type:
        held = value.value
        if not is_library(type(held)) or backends.of_class(type(held)):
            return value
        if isinstance(held, collections.deque) and self.traces:
            return sequence(tuple, map(self.describe, held))
        return value

    def effect_of_use(self, value: Known) -> Effect | None:
        held, kind = value.value, signature.kind_of(value.value)
        if kind == signature.ITERATOR and backends.of_class(type(held)) is None:
            return Effect(effects.PYTHON, "{} is a Python iterator", cause=Cause.ITERATOR)
        if kind == signature.COMPOSITE:
            return Effect(effects.CONVERT, "{} is a dataset, which the graph walks by itself")
        if backends.of_class(type(held)) and is_library(type(held)):
            return Effect(effects.PYTHON, "", cause=Cause.FRAMEWORK)
        if is_library(type(held)) and not purity.is_pure(f"{type(held).__module__}.use"):
            return Effect(effects.PYTHON, "{} runs in Python, outside any graph", cause=Cause.HOST)
        return Effect(effects.PYTHON, "", cause=Cause.UNKNOWN)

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
        dotted = effects.public_name(f"{library.name}.{name}")
        if dotted == "keras":  # `tf.keras`, which stands for the package
            value = sys.modules.get("keras", value)
        (self._modules if issubclass(type(value), types.ModuleType) else self._classes)[dotted] = (
            value
        )
        return Api(dotted)

    def implies(self, operand: Type, *methods: str) -> None:
        for one in options_of(operand):
            if isinstance(one, Known) and backends.of_class(cls := type(one.value)) is None:
                if hasattr(one.value, "__dict__") and not callable(one.value):
                    defined = (name for base in cls.__mro__[:-1] for name in vars(base))
                    self.implied.update(name for name in defined if name in methods)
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
        if isinstance(member, property) and backends.of_class(type(owner.value)):
            return self._computed(owner.value, name)
        return self.describe_slot(owner.value, name, getattr(owner.value, name, MISSING))

    def _computed(self, owner: Any, name: str) -> Type:
        """Return the type of a property of a framework's object.

        One that computes tensors runs in the graph.
        """
        if name == "losses":
            self.reads_losses = True
            return UNKNOWN
        leaves: list[Any] = []
        signature.flatten(value := getattr(owner, name, MISSING), leaves, arrays=False)
        computes = any(signature.kind_of(leaf) != signature.VARIABLE for leaf in leaves)
        return UNKNOWN if computes else self.describe_slot(owner, name, value)

    def inherited(self, cls: Known, receiver: Type, name: str) -> Type:
        instance = receiver.instance if isinstance(receiver, Operator) else receiver
        if not isinstance(instance, Known):
            return UNKNOWN
        return self.describe(getattr(super(cls.value, instance.value), name, MISSING))

    def callable(self, value: Known) -> Type:
        target = value.value
        if _reports(target):
            return Effect(effects.PYTHON, "{} runs in Python, outside any graph", cause=Cause.HOST)
        if isinstance(target, type):
            return self._record(target)
        if isinstance(target, types.MethodType | types.BuiltinFunctionType):
            return self._effect_of_method(target)
        if type(target) is functools.partial:
            keywords = tuple((name, self.describe(one)) for name, one in target.keywords.items())
            args = tuple(map(self.describe, target.args))
            return Partial(self.describe(target.func), args, keywords)
        backend = backends.of_class(type(target))
        layer = backend and backend.layer(target)
        method = layer.forward if layer else getattr(type(target), "__call__", None)  # noqa: B004
        function = self.describe(method)
        if not isinstance(function, Function):
            if backend is not None:
                return Effect(effects.PYTHON, "{} may have effects", cause=Cause.FRAMEWORK)
            if isinstance(target, _WATCHABLE) or isinstance(method, types.FunctionType):
                return Effect(effects.PYTHON, "{} can't be analysed", cause=Cause.UNKNOWN)
            return Effect(effects.PYTHON, "{} is native code, whose effects can't be seen")
        return dataclasses.replace(function, receiver=value, via=layer.via if layer else "")

    def _effect_of_method(self, method: Any) -> Effect:
        """Return the effect of a method that a library has written, or whose source is missing."""
        owner, name = method.__self__, method.__name__
        cls = owner if isinstance(owner, type) else type(owner)
        if backends.of_class(cls) is None:
            if name in _MUTATORS and is_library(cls):
                return Effect(
                    effects.PYTHON, "{} changes an object outside the function", cause=Cause.WRITE
                )
            if is_library(cls) and not purity.is_pure(f"{cls.__module__}.{name}"):
                return Effect(
                    effects.PYTHON, "{} runs in Python, outside any graph", cause=Cause.HOST
                )
            return Effect(effects.PYTHON, "{} can't be analysed", cause=Cause.UNKNOWN)
        if name in ("run", "reduce", "gather") and hasattr(owner, "num_replicas_in_sync"):
            return Effect(effects.PYTHON, "{} runs across replicas", cause=Cause.REPLICAS)
        if name.startswith(("save", "load", "restore")):
            return Effect(effects.PYTHON, "{} runs in Python, outside any graph")
        if not self.traces and sets_attributes(cls, name):  # MindSpore doesn't run what it compiles
            return Effect(effects.PYTHON, "{} changes an object in Python", cause=Cause.OVERWRITE)
        return Effect(effects.PYTHON, "{} may have effects", cause=Cause.FRAMEWORK)

    def _record(self, cls: Any) -> Type:
        """Return the type of a class whose constructor only stores its arguments."""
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


def _reports(callee: Any) -> bool:
    """Whether it is a method or a class of a library of progress bars or logs."""
    return str(getattr(callee, "__module__", "")).partition(".")[0] in _REPORTERS


def _catalogued_name(value: Any) -> str:
    """Return the catalogue's name for a function that was imported by itself, if it is that very
    one.
    """
    leaf = value.__name__
    if effects.framework_of(str(value.__module__)) and (leaf == "Tensor" or leaf.islower()):
        for home in operators.homes(leaf):
            package, *path = home.split(".")
            found = sys.modules.get(package)
            if functools.reduce(lambda at, k: getattr(at, k, None), [*path, leaf], found) is value:
                return f"{home}.{leaf}"
    return effects.public_name(f"{value.__module__}.{leaf}")


def _has_its_defaults(function: types.FunctionType, node: tree.Node) -> bool:
    """Whether the defaults that the passes take from the source are still the function's."""
    code = function.__code__
    actual = dict(
        zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])
    )
    actual |= function.__kwdefaults__ or {}
    written = tree.literal_defaults(node).items()
    return all(repr(actual.get(name, value)) == repr(value) for name, value in written)
