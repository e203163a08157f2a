"""Find what will be slow or wrong in graph mode, whether or not we rewrite anything.

A *forward function* is the `construct` or `call` of a layer. Code is *under jit* if `ms.jit` or
`tf.function` is put on it, or if it is a Cell's `construct` in a module that sets `GRAPH_MODE`.
What either calls in the same module counts with it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects, operators
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.types import (
    UNKNOWN,
    Api,
    Mapping,
    Seq,
    Tensor,
    is_python,
)
from transpile.passes.tree import Node
from transpile.rewriting.module import FORWARD, Analysis, Definition, Module

Hazard = tuple[Node, str, str, str]
"""The place, the code, the message and the fix."""

_JIT = re.compile(r"mindspore\.(common\.api\.)?(jit|ms_function)|tensorflow\.function")
_MENTIONS_JIT = re.compile(r"\b(?:jit|ms_function|function)\b")
_RANDOM = re.compile(r"(numpy\.)?random\.(?!seed$|get_state$|default_rng$|RandomState$)\w+")
_GENERATORS = re.compile(r"numpy\.random\.(default_rng|RandomState)|random\.(System)?Random")
_OUTSIDE = re.compile(
    r"builtins\.(open|input|next)|time\.\w+|datetime\.\w+\.(now|today|utcnow)"
    r"|logging\.(debug|info|warning|error)|warnings\.warn|os\.urandom|uuid\.uuid[14]"
)
_LAYER = re.compile(r"(mindspore\.nn|keras\.(layers|models))\.[A-Z]\w*|keras\.(Sequential|Model)")
_WITH_WEIGHTS = re.compile(
    r"(Einsum)?Dense|Linear|\w*Conv\w*|Embedding\w*|\w+Norm\w*|LSTM\w*|GRU\w*|\w*RNN\w*|PReLU"
    r"|\w+Attention|Transformer\w*"
)
_FILLED = ("zeros", "full", "eye")
_WIDE = ("float32", "float64")
_FEW_OPERATORS = 2
_FOR_OTHER_ENDS = {"input_signature", "jit_compile"}


def find(module: Module) -> Iterator[Hazard]:
    if not (module.frameworks or module.framework):
        return
    by_node = {one.node: one for one in module.functions}
    jitted = {one: mark for one, mark in _jitted(module) if not module.uses_transpile(one)}
    forward = [one for one in module.functions if _is_forward(module, one)]
    in_graph = [one for one in forward if one.node.name == "construct"] * _sets_graph_mode(module)
    under_jit = _with_callees(module, [*jitted, *in_graph], by_node)
    for function in _with_callees(module, [*jitted, *forward], by_node):
        analysis = module.analyse(function)
        if isinstance(analysis, Analysis):
            finder = _Finder(module, function, analysis.node, analysis.flow)
            yield from finder.in_forward()
            yield from finder.under_jit() if function in under_jit else ()
            yield from finder.trivial(jitted[function]) if function in jitted else ()


def _is_jit(function: Definition, node: Node) -> bool:
    kind = function.scope.evaluate(node) if tree.is_path(node) else None
    return isinstance(kind, Api) and bool(_JIT.fullmatch(kind.name))


def _jitted(module: Module) -> Iterator[tuple[Definition, Node]]:
    """Each function that is given to a framework's jit, with the place where it is."""
    for function in module.functions:
        for decorator in function.node.decorator_list:
            if _is_jit(function, getattr(decorator, "func", decorator)):
                yield function, decorator
    if not re.search(r"(?<!@)\b\w+\.(jit|function)\(|(?<![@.\w])jit\(", module.text):
        return
    named: dict[str, list[Definition]] = {}
    for function in module.functions:
        named.setdefault(function.node.name, []).append(function)
    for node in tree.walk(module.node):
        if type(node) is gast.Call and node.args and tree.is_path(node.args[0]):
            if _MENTIONS_JIT.fullmatch(tree.stem(node)):
                found = named.get(getattr(node.args[0], "attr", None) or node.args[0].id, [])
                if len(found) == 1 and _is_jit(found[0], node.func):
                    yield found[0], node


def _is_forward(module: Module, function: Definition) -> bool:
    owner = function.scope.owner
    if function.node.name not in FORWARD or owner is None:
        return False
    bases = module.facts.libraries_behind(owner.value)
    return any(effects.framework_of(name) or name == "?" for name in bases)


def _sets_graph_mode(module: Module) -> bool:
    if "GRAPH_MODE" not in module.text:
        return False
    calls = (node for node in tree.walk(module.node) if type(node) is gast.Call)
    keywords = (one for call in calls if tree.stem(call) == "set_context" for one in call.keywords)
    return any(one.arg == "mode" and tree.stem(one.value) == "GRAPH_MODE" for one in keywords)


def _with_callees(
    module: Module, roots: list[Definition], by_node: dict[Node, Definition]
) -> dict[Definition, None]:
    found: dict[Definition, None] = {}
    while roots:
        function = roots.pop()
        if function not in found and not module.uses_transpile(function):
            found[function] = None
            analysis = module.analyse(function)
            callees = analysis.flow.callees.values() if isinstance(analysis, Analysis) else ()
            roots += [by_node[one.node] for one in callees if one.node in by_node]
    return found


class _Finder:
    def __init__(self, module: Module, function: Definition, node: Node, flow: Flow) -> None:
        self.module, self.function, self.flow, self.body = module, function, flow, node.body
        self.name = function.node.name
        self.nodes = [*tree.walk(node.body, into_functions=False)]
        self.parents = {child: one for one in self.nodes for child in tree.children(one)}
        self.calls = [one for one in self.nodes if type(one) is gast.Call and one in flow.types]
        self.is_mindspore = "mindspore" in (flow.frameworks or module.frameworks)

    def _api(self, call: Node) -> str:
        callee = self.flow.type(call.func)
        return callee.name if isinstance(callee, Api) else ""

    def _around(self, node: Node) -> Iterator[Node]:
        while node := self.parents.get(node):
            yield node

    def _is_lazy(self, node: Node) -> bool:
        """Whether it stands under `if self.x is None` or the like, and so runs once."""
        tests = (one.test for one in self._around(node) if type(one) is gast.If)
        asked = (part for test in tests for part in tree.walk(test))
        return any(
            isinstance(getattr(part, "ops", [0])[0], gast.Is | gast.NotIn)
            or isinstance(getattr(part, "op", None), gast.Not)
            for part in asked
        )

    def in_forward(self) -> Iterator[Hazard]:
        listed: set[Node] = set()
        for node in self.nodes:
            if type(node) in (gast.List, gast.Tuple, gast.ListComp) and _lists_constants(
                self, node
            ):
                listed.update(tree.walk(node))
                message = "each tensor of this list becomes a constant node of its own"
                yield node, "H401", message, "build one stacked tensor, once, and index it"
            elif type(node) in (gast.For, gast.comprehension):
                yield from self._walks_constants(node.iter)
        for call in self.calls:
            yield from self._weights(call)
            if self.is_constant(call) and call not in listed and not self._is_lazy(call):
                message = f"{tree.quote(call)} is built again on every call of `{self.name}`"
                yield call, "H402", message, "build it once, in `__init__` or at module level"
            yield from self._precision(call)

    def is_constant(self, node: Node) -> bool:
        """Whether it is a call that makes a tensor of data which no argument has a part in."""
        if (
            type(node) is not gast.Call
            or not node.args
            or not effects.framework_of(self._api(node))
        ):
            return False
        if operators.family_of(self._api(node)) != "constant":
            return False
        own = self.flow.locals - set(
            tree.parameters(self.function.node)[: bool(self.flow.scope.owner)]
        )
        comprehensions = (one for one in self._around(node) if type(one) is gast.ListComp)
        own -= {
            n for one in comprehensions for part in one.generators for n in tree.stores(part.target)
        }
        data = node.args[0]
        from_python = is_python(self.flow.type(data)) and not self.flow.effects_in(
            data, effects.IMPURE
        )
        return from_python and not tree.reads(data) & own

    def _walks_constants(self, source: Node) -> Iterator[Hazard]:
        """A list of tensors from a global or an attribute, which the graph takes in one by one."""
        for node in tree.walk(source):
            kind = self.flow.type(node)
            if tree.is_path(node) and isinstance(kind, Seq) and kind.item == Tensor():
                outer = type(node) is gast.Attribute or node.id not in self.flow.locals
                if outer and tree.base_name(node) not in self._arguments():
                    message = (
                        f"each tensor of {tree.quote(node)} becomes a constant node of its own"
                    )
                    yield node, "H401", message, "stack them into one tensor, or use `@auto_graph`"

    def _arguments(self) -> list[str]:
        return tree.parameters(self.function.node)[bool(self.flow.scope.owner) :]

    def _weights(self, call: Node) -> Iterator[Hazard]:
        name, leaf = self._api(call), tree.stem(call)
        is_weight = effects.framework_of(name) and name.endswith((".Variable", ".Parameter"))
        is_layer = _LAYER.fullmatch(name) and _WITH_WEIGHTS.fullmatch(name.rpartition(".")[2])
        if (is_weight or is_layer or leaf == "add_weight") and not self._is_lazy(call):
            made = "a layer, with new weights," if is_layer else "a weight"
            message = f"{tree.quote(call.func)} creates {made} on every call of `{self.name}`"
            yield call, "H403", message, "create it once, in `__init__` or `build`"

    def _precision(self, call: Node) -> Iterator[Hazard]:
        """A constant of a wide float dtype, beside a value whose dtype may be narrow."""
        known, kind = self.flow.calls.get(call), self.flow.type(call)
        if known is None or not (known.family in _FILLED or self.is_constant(call)):
            return
        dtype = getattr(kind, "dtype", None)
        if "dtype" in known.types and tree.stem(known.nodes["dtype"]) not in _WIDE:
            return
        literal = any(type(getattr(one, "value", 0)) is float for one in tree.walk(call.args))
        dtype = dtype or ("float32" if known.family in _FILLED[::2] or literal else None)
        uses = [call]
        if name := tree.assigned_name(self.parents.get(call)):
            once = tree.stores(self.body).count(name) == 1
            uses = tree.mentions(self.body, name) if once else []
        for use in uses if dtype in _WIDE else ():
            parent = self.parents.get(use)
            if type(parent) in (gast.BinOp, gast.AugAssign):
                (other,) = (one for one in tree.children(parent) if one is not use)
                if self._follows_input(other):
                    result = f"makes the result {dtype}" if self.is_mindspore else "is an error"
                    message = f"if {tree.quote(other)} is float16, this {dtype} constant {result}"
                    fix = "use a Python number, or give it the other operand's dtype"
                    yield call, "H406", message, fix
                    return

    def _follows_input(self, node: Node) -> bool:
        kind = self.flow.type(node)
        if isinstance(kind, Tensor):
            return kind.dtype in (None, "float16", "bfloat16") and not kind.weak
        return kind is UNKNOWN and bool(tree.reads(node) & set(self._arguments()))

    def under_jit(self) -> Iterator[Hazard]:
        once = "only while the graph is built"
        for node in self.nodes:
            if type(node) is gast.Call and node in self.flow.types and not self._is_lazy(node):
                yield from self._call_under_jit(node, once)
            elif type(getattr(node, "ctx", None)) is gast.Store and self._is_outer_store(node):
                fix = "keep the value in a Parameter or Variable, or return it"
                yield node, "H405", f"{tree.quote(node)} is set {once}", fix

    def _call_under_jit(self, call: Node, once: str) -> Iterator[Hazard]:
        name, shown = self._api(call), tree.quote(call.func)
        if _RANDOM.fullmatch(name) or self._is_generator(getattr(call.func, "value", None)):
            how = "`ops.rand` and its kin" if self.is_mindspore else "`tf.random`"
            message = f"{shown} draws {once}, so every call gets the same numbers"
            yield call, "H404", message, f"use {how}, or draw outside and pass the result in"
        elif name == "builtins.print" and not self.is_mindspore:
            yield call, "H405", f"`print` runs {once}", "use `tf.print`"
        elif _OUTSIDE.fullmatch(name):
            yield call, "H405", f"{shown} runs {once}", "move it into the caller"
        elif type(self.parents.get(call)) is gast.Expr and tree.method_call(call)[1] in _GROWERS:
            if self._is_outer(call.func.value):
                message = f"{tree.quote(call.func.value)} is changed {once}"
                yield call, "H405", message, "return the value, and store it in the caller"

    def _is_generator(self, node: Node) -> bool:
        """Whether a name or an attribute is set, anywhere in the module, to a random generator."""
        if node is None or not tree.is_path(node) or isinstance(self.flow.type(node), Api):
            return False
        word = re.escape(getattr(node, "attr", None) or node.id)
        for match in re.finditer(rf"\b{word}\s*=\s*([^\W\d]\w*)((?:\.\w+)*)\(", self.module.text):
            root = self.function.scope.lookup(match[1])
            if isinstance(root, Api) and _GENERATORS.fullmatch(root.name + match[2]):
                return True
        return False

    def _is_outer(self, node: Node) -> bool:
        """Whether it is an object that outlives the call."""
        root = tree.base_name(node)
        if root is None or isinstance(self.flow.type(node), Api | Tensor):
            return False
        return root not in self.flow.locals or root in tree.parameters(self.function.node)[:1] * (
            self.flow.scope.owner is not None
        )

    def _is_outer_store(self, node: Node) -> bool:
        if node not in self.flow.effects and type(node) is not gast.Name or self._is_lazy(node):
            return False
        if type(node) is gast.Name:
            return node.id not in self.flow.locals and self._is_shared(node.id)
        if type(node) is gast.Subscript:
            return isinstance(self.flow.type(node.value), Seq | Mapping) and self._is_outer(node)
        old = self.flow.attribute(self.flow.type(node.value), node.attr)
        owner = self.flow.type(node.value)
        is_weight = getattr(old, "variable", False) or self._holds_weight(node)
        return self._is_outer(node.value) and not is_weight and not isinstance(owner, Tensor)

    def _holds_weight(self, node: Node) -> bool:
        """In MindSpore's graphs, `self.step = value` updates a Parameter."""
        word = re.escape(node.attr)
        made = re.search(
            rf"\.{word}\s*=\s*[\w.]*(Parameter|Variable|add_weight)\(", self.module.text
        )
        return made is not None

    def _is_shared(self, name: str) -> bool:
        shared = (one for one in self.nodes if type(one) in (gast.Global, gast.Nonlocal))
        return any(name in one.names for one in shared)

    def trivial(self, mark: Node) -> Iterator[Hazard]:
        flow, steering = self.flow, (gast.If, gast.IfExp, *tree.LOOPS, *tree.COMPREHENSIONS)
        exported = {one.arg for one in getattr(mark, "keywords", ())} & _FOR_OTHER_ENDS
        if (
            exported
            or any(flow.effects_in(self.body, effects.ANY))
            or tree.contains(self.body, steering)
        ):
            return
        work = [one for one in self.nodes if type(one) in (gast.Call, gast.BinOp, gast.Compare)]
        count = sum(not is_python(flow.type(one)) for one in work)
        if count <= _FEW_OPERATORS and not tree.contains(self.body, tree.FUNCTIONS):
            size = ("no operator", "one cheap operator", "two cheap operators")[count]
            message = f"`{self.name}` has {size}, so calling its graph costs more than it saves"
            yield mark, "H407", message, "remove the jit, and put one on a caller that does more"


_GROWERS = ("append", "extend", "insert", "add", "update", "pop", "clear", "setdefault")


def _lists_constants(finder: _Finder, node: Node) -> bool:
    if type(node) is gast.ListComp:
        return finder.is_constant(node.elt)
    return len(node.elts) > 1 and all(map(finder.is_constant, node.elts))
