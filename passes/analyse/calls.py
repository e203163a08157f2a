"""The type and effects of a call: of a library, of a built-in, or of the user's own code."""

from __future__ import annotations

import dataclasses
from collections.abc import Set
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse import (
    builtins,
    effects,
    forms,
    operators,
    reflection,
    shapes,
    unrolled,
)
from transpile.passes.analyse.causes import UNANALYSED, Cause
from transpile.passes.analyse.facts import Facts, Scope
from transpile.passes.analyse.types import (
    PYTHON,
    UNKNOWN,
    UNSET,
    WEAK_DTYPES,
    Api,
    Effect,
    Function,
    Known,
    Mapping,
    Method,
    Mixed,
    Number,
    OneOf,
    Operator,
    Partial,
    Record,
    Seq,
    Tensor,
    Type,
    data,
    is_number,
    is_python,
    join_all,
    mapping,
    of_data,
    sequence,
)
from transpile.passes.analyse.unanalysed import ACROSS_REPLICAS, UNKNOWN_CALL, Argument, Unanalysed
from transpile.passes.dialects import is_listed
from transpile.passes.tree import Node

_DEEPEST = 24
_WALKERS = frozenset("zip enumerate reversed list tuple sum min max any all".split())
_CONVERSIONS = [f"__{name}__" for name in "float int index array abs round tf_tensor".split()]
_DEAR = frozenset(("matmul", "matvec", "tensordot", "dense", "norm"))
_SEVERAL = frozenset(
    "topk top_k sort unique meshgrid svd qr eig eigh moments var_mean std_mean cummax cummin"
    " tensor_split broadcast_tensors clip_by_global_norm while_loop cond map_fn scan foldl"
    " vectorized_map".split()
)
_TAPE_METHODS = ("register_hook", "retain_grad", "backward")
_HOST_READS = frozenset("numpy asnumpy tolist eval".split())
_CROSS_REPLICA = frozenset(("run", "merge_call"))
"""Methods of what `get_strategy` and `get_replica_context` give."""
_TRANSFORMS = frozenset("grad value_and_grad vmap jit function partial recompute_grad".split())
_STATEFUL_CLASSES = frozenset(("tensor_array", "gradient_tape", "name_scope"))
_CASTS = {"float": "float32", "half": "float16", "double": "float64", "bool": "bool"}
_CASTS |= {"int": "int32", "long": "int64"}
_TENSOR_METHODS = frozenset(
    "flatten repeat tile broadcast_to expand expand_as masked_fill norm std var flip roll diagonal"
    " trace tril triu copy clone contiguous narrow repeat_interleave dot outer ravel".split()
)


class Calls(Unanalysed):
    def __init__(self, function: Node, scope: Scope, facts: Facts, caller: Calls | None) -> None:
        super().__init__(function, scope, facts)
        self.callers: tuple[Node, ...] = (*(caller.callers if caller else ()), function)
        self.training: bool = caller.training if caller else facts.training
        self.calls: dict[Node, operators.Call] = {}
        self.callees: dict[Node, Function] = {}
        self._summaries: dict[Any, tuple[Any, list[Effect]]] = caller._summaries if caller else {}
        self.entered: dict[Node, list[Any]] = {}
        """The flows of the functions that each call leads to."""
        self.differentiates = False
        """Whether the function takes a gradient itself."""
        self.recursive: set[Node] = caller.recursive if caller else set()

    def enter(self, function: Function, arguments: dict[str, Type]) -> Any:
        """The flow of a callee."""
        raise NotImplementedError

    def _Call(self, node: Node) -> Type:
        self.calls.pop(node, None)
        self.callees.pop(node, None)
        callee = self._callee(node.func)
        args = self.spread(node.args)
        keywords: dict[str, Argument] = {}
        for keyword in node.keywords:
            kind = self.evaluate(keyword.value)
            if keyword.arg is not None:
                keywords[keyword.arg] = kind, keyword.value
            elif isinstance(kind, Mapping) and kind.items is not None:
                keywords.update({key: (value, None) for key, value in kind.items})
            else:
                args = None
        if args is None:
            args, keywords = [], {"*": (UNKNOWN, None)}
        return self.call(node, callee, args, keywords)

    def _callee(self, func: Node) -> Type:
        if not isinstance(func, gast.Attribute):
            return self.evaluate(func)
        if (inherited := self.inherited(func)) is not None:
            self.types[func] = self.facts.inherited(*inherited, func.attr)
        elif self.evaluate(func) is UNKNOWN and self.type(func.value) is UNKNOWN:
            self.types[func] = Method(UNKNOWN, func.attr)
        return self.types[func]

    def inherited(self, func: Node) -> tuple[Known, Type] | None:
        """The class and the receiver, for `super().name` and `super(cls, receiver).name`."""
        call = func.value
        if not isinstance(call, gast.Call) or tree.identifier(call.func) != "super":
            return None
        if len(call.args) == 2:
            cls, receiver = map(self.evaluate, call.args)
            return (cls, receiver) if isinstance(cls, Known) else None
        names = tree.parameters(self.function)
        if self.scope.owner is None or not names:
            return None
        return self.scope.owner, self.env.get(names[0], UNKNOWN)

    def call(
        self, node: Node, callee: Type, args: list[Argument], keywords: dict[str, Argument]
    ) -> Type:
        if isinstance(callee, Known):
            for effect in self.facts.effects_of_call(callee):
                self.note(node, effect.kind, effect.text, getattr(node, "func", node), effect.cause)
            bprop = self.facts.attribute(callee, "bprop") if self.facts.sees_values else None
            if isinstance(bprop, Function):
                self._user(node, bprop, [], {"*": (UNKNOWN, None)})
            made, callee = isinstance(callee.value, type), self.facts.callable(callee)
            if made and not isinstance(callee, Record):
                self.note(node, effects.MAKES, "{} creates an object", getattr(node, "func", node))
        if isinstance(callee, Effect):
            return self.unanalysed(node, callee, args, keywords)
        if isinstance(callee, OneOf):
            kinds = dict.fromkeys(map(self.representative, callee.options))
            result = join_all([self.call(node, one, args, keywords) for one in kinds])
            return self._indirect(node, result, "{} is one of several")
        if isinstance(callee, Partial):
            args = [*((kind, None) for kind in callee.args), *args]
            keywords = {key: (kind, None) for key, kind in callee.keywords} | keywords
            result = self.call(node, callee.function, args, keywords)
            self.note(node, effects.MISREAD, effects.MISREAD_WHY, node.func)
            return self._indirect(node, result, "{} has arguments of its own")
        if isinstance(callee, Function):
            self.callees[node] = callee
            return self._user(node, callee, args, keywords)
        if isinstance(callee, Record) and "*" not in keywords:
            self.note(node, effects.RECORD, "MindSpore's graphs lose the gradient of {}")
            given = dict(zip((name for name, _ in callee.fields), args)) | keywords
            filled = ((k, given[k][0] if k in given else default) for k, default in callee.fields)
            return Record(callee.cls, tuple(filled))
        if isinstance(callee, Method):
            return self._method(node, callee, args, keywords)
        if isinstance(callee, Operator) and callee.name.startswith("form."):
            if callee.name == "form.object":
                self._refuse(node, "{} creates an object, which can't be analysed", Cause.UNKNOWN)
            return callee.settings[0][1]
        if isinstance(callee, Api):
            for kind, _ in (*args, *keywords.values()):
                self.facts.implies(kind, *_CONVERSIONS)
        if isinstance(callee, Api) and not effects.framework_of(callee.name):
            return self._standard(node, callee, args, keywords)
        if isinstance(callee, Api | Operator):
            return self._library(node, callee, args, keywords)
        return self.unanalysed(node, UNKNOWN_CALL, args, keywords, callee=callee)

    def _indirect(self, node: Node, result: Type, why: str) -> Type:
        """Record that a callee is reached indirectly, so that it can be neither inlined nor
        batched.
        """
        self.note(node, effects.FOREIGN, why, getattr(node, "func", node))
        self.calls.pop(node, None)
        self.callees.pop(node, None)
        return result

    def representative(self, callee: Type) -> Type:
        """Return the one layer that is analysed in place of all those with the same structure."""
        is_layer = isinstance(callee, Known) or getattr(callee, "instance", None)
        maker = self.facts.shared_calls
        return maker.representative(callee) if maker and is_layer else callee

    def _catalogued(
        self, node: Node, callee: Type, args: list[Argument], keywords: dict[str, Argument]
    ) -> Type | None:
        call = operators.match(callee, args, keywords, getattr(node.func, "value", None))
        if call is None:
            return None
        self.calls[node] = call
        flat = (
            call.family in ("arg", "along")
            and "axis" not in call.types
            and "softmax" not in call.name
        )
        if flat and call.library != "tf" and len(call.tensor().shape or ()) != 1:
            self.note(
                node, effects.FOREIGN, "{} flattens its input, which vmap gets wrong", node.func
            )
        if call.family in _DEAR:
            self.note(node, effects.COSTLY, "{} is costly", node.func)
        return shapes.RULES[call.family](call)

    def _standard(
        self, node: Node, callee: Api, args: list[Argument], keywords: dict[str, Argument]
    ) -> Type:
        module, _, name = callee.name.rpartition(".")
        walks = module == "builtins" and name in _WALKERS
        kinds = [
            self.walked_type(given, kind) if walks and given else self.contents(kind)
            for kind, given in args
        ]
        result: Type | None = None
        if module == "form":
            result = forms.call_form(name, kinds) or self._catalogued(node, callee, args, keywords)
            if name in ("put_where", "as_size"):
                self.note(node, effects.FOREIGN, "the work of {} depends on a tensor")
            if name == "assign":
                self.note(
                    node, effects.STATE, "it updates the weight {}", node.args[0], Cause.UPDATE
                )
            if name == "compress":
                self.note(node, effects.FOREIGN, "the length of {} depends on a tensor")
        elif callee.name == "builtins.getattr" and len(args) in (2, 3):
            result = reflection.of_getattr(self, node, [kind for kind, _ in args])
        elif callee.name == "builtins.type" and len(args) == 1:
            result = reflection.of_type(self, node, args[0][0])
        elif module == "builtins":
            named = {key: kind for key, (kind, _) in keywords.items()}
            for kind in () if name in ("isinstance", "hasattr", "getattr") else kinds:
                self.facts.implies(kind, "__len__", "__bool__", "__iter__", "__index__", "__str__")
            result = builtins.call_builtin(name, kinds, named)
            if name == "sum" and "int" in (getattr(kinds[0] if kinds else 0, "dtype", "") or ""):
                self.note(node, effects.MISREAD, effects.MISREAD_WHY)  # it widens the integers
            if name == "len" and not isinstance(result, Known) and not all(map(is_python, kinds)):
                self.note(node, effects.LENGTH, "{} may be the size of a dynamic axis")
            if "*" in keywords and result is not None:
                result = Seq(list) if name == "zip" else UNKNOWN
        elif module in ("math", "numpy") and not name.startswith(("save", "load", "from")):
            result = builtins.call_math(module, name, kinds)
        if result is not None:
            return result
        return self.standard_call(node, callee, args, keywords)

    def _library(
        self,
        node: Node,
        callee: Api | Operator,
        args: list[Argument],
        keywords: dict[str, Argument],
    ) -> Type:
        leaf, name = callee.name.rpartition(".")[2], operators.short_name(callee.name)
        passed = [kind for kind, _ in (*args, *keywords.values()) if isinstance(kind, Function)]
        is_class = (
            isinstance(callee, Api)
            and leaf[:1].isupper()
            and leaf not in ("Tensor", "Assert")
            and ".raw_ops." not in callee.name
        )
        self.differentiates |= "grad" in name and name != "stop_gradient"
        found = [effects.of_library_call(callee.name)]
        if isinstance(callee, Operator) and callee.instance is not None:
            idle = is_listed("layer_library", callee.name) and not self._trains(
                callee, args, keywords
            )
            found = [e for e in callee.effects if not idle or e.kind not in ("random", "state")]
        elif isinstance(callee, Operator):
            found += callee.effects
        elif found[0] and found[0].cause in UNANALYSED and self.facts.sees_values:
            return self.framework_call(node, callee, found[0], args, keywords)
        for effect in filter(None, found):
            if not is_class or effect.kind == effects.PYTHON:
                self.note(node, effect.kind, effect.text, node.func, effect.cause)
        if data(keywords.get("mask", (Known(None),))[0]) is not None and self.facts.traces:
            self.note(node, effects.MASK, "{} may hand a Keras mask on", node.func)
        listed = (kind for kind, _ in args if isinstance(kind, Seq) and not is_python(kind))
        if is_listed("zeroes_lists", callee.name) and any(listed):
            self.note(node, effects.MISREAD, effects.MISREAD_WHY)
        target = args[0][0] if args else None
        if name.startswith(("assign", "scatter", "inplace", "index_add")) and isinstance(
            target, Tensor
        ):
            if (
                not target.variable
                and not is_class
                and any(e and e.kind == effects.STATE for e in found)
            ):
                self._refuse(
                    node, "{} changes a tensor that isn't a weight in place", Cause.IN_PLACE
                )
        self.call_passed(node, passed)
        if is_class:
            return self._construct(node, callee.name, args, keywords)
        if isinstance(callee, Operator) and callee.children:
            passing = self._children(node, callee, args, keywords)
            if callee.chain:
                return passing
        result = self._catalogued(node, callee, args, keywords)
        if result is not None:
            return result
        self._foreign(node, callee)
        if args and effects.elementwise_draw(callee.name):
            return _drawn(callee.name, [kind for kind, _ in args], keywords.keys())
        if name in _TRANSFORMS and isinstance(callee, Api):
            if not passed and args:
                self.call(node, args[0][0], [], {"*": (UNKNOWN, None)})
                self.callees.pop(node, None)
            return Operator(callee.name, effects=tuple(self.effects[node]))
        if effects.gives_python_number(callee.name):
            return Number()
        several = name in _SEVERAL | _TRANSFORMS or passed or "lstm" in name or "gru" in name
        return UNKNOWN if several else Tensor()

    def _foreign(self, node: Node, callee: Type) -> None:
        """Record a call that isn't catalogued. Where no table has its effects, ask for them."""
        if not any(one.kind in effects.IMPURE for one in self.effects.get(node, ())):
            for effect in self.facts.hidden_effects(callee, node.lineno):
                self.note(node, effect.kind, effect.text, node.func, effect.cause)
        self.note(node, effects.FOREIGN, "nothing is known about the cost of {}", node.func)

    def _trains(self, layer: Operator, args: list[Argument], keywords: dict[str, Argument]) -> bool:
        """Whether a Keras object may have its effects in this call."""
        usual = data(dict(layer.settings).get("training", UNKNOWN))
        if usual is UNKNOWN or "*" in keywords or any(is_number(kind) for kind, _ in args[1:]):
            return True
        given = data(keywords["training"][0]) if "training" in keywords else None
        return bool(usual or self.training) if given is None else given is not False

    def _children(
        self, node: Node, layer: Operator, args: list[Argument], keywords: dict[str, Argument]
    ) -> Type:
        """Follow the calls that a framework's layer makes, since they may be of the user's code."""
        usual, known = self.training, len(self.effects.get(node, ()))
        if "training" in keywords and keywords["training"][0] != Known(None):
            self.training = data(keywords["training"][0]) is not False
        passing = args[0][0] if args and layer.chain else Tensor()
        for child in layer.children:
            rest = {} if layer.chain else {"*": (UNKNOWN, None)}
            result = self.call(node, self.representative(child), [(passing, None)], rest)
            for backward in getattr(result, "items", None) or ():  # of a custom gradient
                if isinstance(backward, Function):
                    self._user(node, backward, [], {"*": (UNKNOWN, None)})
            passing = result if layer.chain else passing
        self.training = usual
        self.calls.pop(node, None)
        self.callees.pop(node, None)
        if operators.family_of(layer.name) == "dense" and node in self.effects:
            self.effects[node][known:] = [
                e for e in self.effects[node][known:] if e.kind != effects.FOREIGN
            ]
        self.note(node, effects.COSTLY, "{} is a layer", node.func)
        return passing

    def _construct(
        self, node: Node, name: str, args: list[Argument], keywords: dict[str, Argument]
    ) -> Type:
        if operators.short_name(name) in ("variable", "parameter"):
            return Tensor(variable=True)
        if operators.short_name(name) in _STATEFUL_CLASSES:
            return Method(Api(name), "")
        if ".nn." in name or is_listed("layer_library", name):
            if operators.family_of(name) not in ("unary", "along") and "Loss" not in name:
                if self.facts.creates_weights(Api(name)):
                    self._refuse(node, "{} creates a layer on every call", Cause.CREATES)
                else:
                    return self._refuse(node, "{} creates a layer", Cause.FRAMEWORK)
        inner = [
            one
            for kind, _ in args
            for one in getattr(kind, "items", None) or [getattr(kind, "item", kind)]
        ]
        if operators.short_name(name) in ("sequential", "sequential_cell", "cell_list"):
            return Operator(name, children=tuple(inner) or (UNKNOWN,), chain=True)
        return operator_instance(
            name, [k for k, _ in args], {k: v for k, (v, _) in keywords.items()}
        )

    def _method(
        self, node: Node, callee: Method, args: list[Argument], keywords: dict[str, Argument]
    ) -> Type:
        receiver, name = callee.receiver, callee.name
        if isinstance(receiver, Method) and isinstance(receiver.receiver, Api):
            return self._helper_object(node, receiver, name, [kind for kind, _ in args])
        if isinstance(receiver, Tensor | Mixed) or receiver is UNKNOWN:
            return self._tensor_method(node, callee, args, keywords)
        found = builtins.call_method(receiver, name, [kind for kind, _ in args])
        if found is None:
            changes = name in tree.MUTATORS and isinstance(receiver, Seq | Mapping)
            if changes and self.facts.sees_values:
                return self._refuse(node, "{} changes a container", self.cause_of_change(node.func))
            return self.unanalysed(node, UNKNOWN_CALL, args, keywords, callee=receiver)
        if name in tree.MUTATORS:
            variable = tree.identifier(node.func.value) if hasattr(node.func, "value") else None
            if variable not in self.env:
                why = "{} changes an object outside the function"
                return self._refuse(node, why, self.cause_of_change(node.func))
            self.env[variable] = found[1]
        return found[0]

    def _helper_object(self, node: Node, receiver: Method, name: str, args: list[Type]) -> Type:
        """A method of a `TensorArray` or a `GradientTape`."""
        self.note(node, effects.FOREIGN, "{} can't be batched", node.func)
        if "Tape" in getattr(receiver.receiver, "name", ""):
            sources = args[1] if name == "gradient" and args[1:] else None
            listed = isinstance(sources, Seq) and sources.length and self.facts.sees_values
            return Seq(sources.kind, UNKNOWN, sources.length) if listed else UNKNOWN  # type: ignore[union-attr]
        self.note(node, effects.PARTIAL, "{} may be out of range", node.func)
        return receiver if name in ("write", "unstack", "scatter", "split") else Tensor()

    def _tensor_method(
        self, node: Node, callee: Method, args: list[Argument], keywords: dict[str, Argument]
    ) -> Type:
        name = callee.name
        x = callee.receiver if isinstance(callee.receiver, Tensor) else Tensor()
        if name in _CROSS_REPLICA:
            return self.unanalysed(node, ACROSS_REPLICAS, args, keywords)
        if name in _HOST_READS:
            unsure = self.facts.traces and callee.receiver is UNKNOWN and name != "numpy"
            why = "{} reads a tensor's value into Python"
            return self._refuse(node, why, Cause.UNKNOWN if unsure else Cause.VALUE)
        if name in _TAPE_METHODS:
            return self._refuse(node, "{} works on the eager tape, which a graph lacks")
        if name == "item" and not args and x.dtype:
            kind = float if x.floating else bool if x.dtype == "bool" else int
            return Tensor((), WEAK_DTYPES[kind], "number")
        if name.startswith(("assign", "scatter_")) and not name.endswith("_"):
            self.note(node, effects.STATE, "{} updates a variable", node.func, Cause.UPDATE)
            return Tensor(x.shape, x.dtype, variable=self.facts.traces)  # it is the variable
        if name.endswith("_") and self.facts.corrects and not x.weak:
            if not x.variable:
                return self._refuse(node, "{} changes a tensor in place", Cause.IN_PLACE)
            self.note(node, effects.STATE, "{} updates a weight", node.func, Cause.UPDATE)
            self.note(node, effects.FOREIGN, "{} can't be batched", node.func)
            return x
        if name in tree.MUTATORS and callee.receiver is UNKNOWN:
            return self._refuse(node, "{} may change an object outside the function", Cause.ALIAS)
        if name == "item":
            return self._refuse(node, "{} reads a tensor's value into Python", Cause.VALUE)
        changes = name.endswith("_") or name in ("set_data", "set_dtype")
        if changes or (name in tree.MUTATORS and x.weak):
            return self._refuse(node, "{} changes an object in Python", Cause.OVERWRITE)
        if name in _CASTS and not args:
            return Tensor(x.shape, _CASTS[name])
        if name in ("value", "read_value") and x.variable:
            return Tensor(x.shape, x.dtype)
        if name in effects.ABOUT_TENSORS:
            return Number()
        if callee.receiver is UNKNOWN and name in ("items", "keys", "values"):
            return Seq(list, sequence(tuple, [PYTHON, UNKNOWN]) if name == "items" else UNKNOWN)
        if not x.weak and _is_misread(name, [kind for kind, _ in args], keywords.keys()):
            self.note(node, effects.MISREAD, effects.MISREAD_WHY)
        result = self._catalogued(node, callee, args, keywords)
        effect = effects.of_method(name)
        if effect is not None:
            self.note(node, effect.kind, effect.text, node.func, effect.cause)
        if result is not None:
            if x.weak == "array" and isinstance(result, Tensor):
                return dataclasses.replace(result, weak="array")
            return result
        known = name in _TENSOR_METHODS or operators.family_of(name)
        if callee.receiver is UNKNOWN and not known:
            return self.unanalysed(node, UNKNOWN_CALL, args, keywords, callee=UNKNOWN)
        self._foreign(node, callee)
        return UNKNOWN if name in _SEVERAL or name in ("max", "min") else Tensor()

    def _user(
        self, node: Node, callee: Function, args: list[Argument], keywords: dict[str, Argument]
    ) -> Type:
        kinds = [*([callee.receiver] if callee.receiver else []), *(kind for kind, _ in args)]
        named = {key: kind for key, (kind, _) in keywords.items()}
        arguments = _bind(callee.node, kinds, named)
        self.note(node, effects.COSTLY, "{} is a call", getattr(node, "func", node), Cause.CALL)
        if len(self.callers) > _DEEPEST:
            return self._refuse(node, "the calls under {} nest too deep to analyse", Cause.SYNTAX)
        if callee.node in self.callers and callee.via not in ("cell", "keras"):
            self.recursive.add(callee.node)
            if self.callers.count(callee.node) > 1:
                return UNKNOWN
            # Analysed once more with nothing known of its numbers, to cover every deeper call.
            arguments = {key: _forget(kind) for key, kind in arguments.items()}
        usual = self.training
        if "training" in named and named["training"] != Known(None):
            self.training = data(named["training"]) is not False
        key = (callee, tuple(arguments.items()), self.training)
        if callee.enclosing is not None or key not in self._summaries:
            inner = self.enter(callee, arguments)
            self.closures |= inner.closures
            found = [one for listed in inner.effects.values() for one in listed]
            tests = (one.test for one in inner.arms if hasattr(one, "test"))
            branches = inner.dynamic or any(map(inner.tests_tensor, tests))
            if branches:
                found.append(Effect(effects.FOREIGN, "a callee branches on a tensor"))
            if branches or tree.contains(callee.node.body, (*tree.LOOPS, *tree.COMPREHENSIONS)):
                kind = (
                    effects.SITES if branches or not unrolled.all_suit(inner) else effects.UNROLLED
                )
                found.append(Effect(kind, "a callee has a loop or a branch"))
            self._summaries[key] = inner, found
        self.training = usual
        inner, found = self._summaries[key]
        self.entered.setdefault(node, []).append(inner)
        result = inner.result
        self.frameworks |= inner.frameworks
        self.differentiates |= inner.differentiates
        if callee.scope is not None and self.is_beyond_analysis(found):
            self.callees.pop(node, None)
            return self.absorb(node, found, args, keywords)
        self.effects[node] += found
        if self.facts.shared_calls and callee.receiver and callee.via not in ("", "property"):
            if any(effect.kind == effects.SITES for effect in found):
                self.facts.shared_calls.note_sites(callee.receiver)
            elif any(effect.kind == effects.UNROLLED for effect in found):
                self.facts.shared_calls.note_loops(callee.receiver)
            if any(effect.kind == effects.RANDOM for effect in found):
                self.facts.shared_calls.note_random_ops(callee.receiver)
        if callee.via in ("keras", "opaque") and isinstance(result, Tensor):
            return Tensor(result.shape if callee.via == "keras" else None)
        if callee.via == "opaque" or result is UNSET:
            return UNKNOWN
        return result


def operator_instance(name: str, args: list[Type], keywords: dict[str, Type]) -> Operator:
    """What constructing an operator or layer class gives."""
    wanted = operators.SETTINGS.get(operators.family_of(name) or "", ())
    settings = dict(zip(wanted, args)) | {operators.setting_name(k): v for k, v in keywords.items()}
    if wanted == ("axis",) and operators.family_of(name) != "squeeze":
        settings.setdefault("axis", Known(-1 if "softmax" in name.lower() else 0))
    if operators.family_of(name) == "gather" and settings | dict(enumerate(args)):
        return Operator(name, (("batch_dims", UNKNOWN),))
    if len(args) > len(wanted) and wanted:
        settings = dict.fromkeys(wanted, UNKNOWN)
    return Operator(name, tuple((key, kind) for key, kind in settings.items() if key in wanted))


def _drawn(name: str, args: list[Type], keywords: Set[str]) -> Tensor:
    """Return the type of a random operator's result, which is unknown if it is given a seed or a
    dtype.
    """
    first, way = args[0], effects.elementwise_draw(name)
    if way == "mask":
        plain = len(args) <= 3 and keywords <= {"p", "training"}
    else:
        plain = not keywords and (len(args) == 1 or all(map(is_number, args)))
    if not plain:
        return Tensor()
    if way != "shape":
        x = first if isinstance(first, Tensor) and not first.weak else Tensor()
        return Tensor(x.shape, "float32" if name.endswith("randn_like") else x.dtype)
    sizes = data(first if isinstance(first, Seq) else sequence(tuple, args))
    fixed = sizes is not UNKNOWN and all(type(size) is int for size in sizes)
    return Tensor(tuple(sizes), "float32") if fixed else Tensor()


def _is_misread(method: str, args: list[Type], keywords: Set[str]) -> bool:
    """Whether MindSpore's graphs compute this method differently from eager code.

    Eager code gives positions for `x.max(0)`, and searches all of `x` for `x.argmax()`.
    """
    if method in ("max", "min"):
        return 0 < len(args) <= 2 and keywords <= {"keepdim"} and is_number(args[0])
    return method == "argmax" and not args and keywords.isdisjoint(("axis", "dim"))


def _forget(kind: Type) -> Type:
    if isinstance(kind, Tensor):
        return Tensor(weak=kind.weak, variable=kind.variable)
    if isinstance(kind, Seq):
        return Seq(kind.kind, _forget(kind.item))
    return PYTHON if is_python(kind) else kind


def _bind(function: Node, args: list[Type], keywords: dict[str, Type]) -> dict[str, Type]:
    spec = function.args
    bound = dict.fromkeys(tree.parameters(function), UNKNOWN)
    positional = [parameter.id for parameter in (*spec.posonlyargs, *spec.args)]
    if "*" not in keywords:
        bound |= {key: of_data(value) for key, value in tree.literal_defaults(function).items()}
        if spec.vararg:
            bound[spec.vararg.id] = sequence(tuple, args[len(positional) :])
        if spec.kwarg:
            bound[spec.kwarg.id] = mapping(
                item for item in keywords.items() if item[0] not in bound
            )
    bound |= dict(zip(positional, args))
    return bound | {key: kind for key, kind in keywords.items() if key in bound}
