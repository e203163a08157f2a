"""Find what will be slow or wrong in graph mode, whether or not we rewrite anything."""

from __future__ import annotations

import re
from collections.abc import Iterator

import gast

from transpile.check import graphs
from transpile.passes import tree
from transpile.passes.analyse import effects, operators
from transpile.passes.analyse.types import UNKNOWN, Api, Mapping, Seq, Tensor, is_python
from transpile.passes.tree import Node
from transpile.source.module import Analysis, Module

Hazard = tuple[Node, str, str, str]
"""The place, the code, the message and the fix."""

_RANDOM = re.compile(r"(numpy\.)?random\.(?!seed$|get_state$|default_rng$|RandomState$)\w+")
_GENERATOR = re.compile(r"numpy\.random\.(default_rng|RandomState)|random\.(System)?Random")
_OUTSIDE = re.compile(
    r"builtins\.(open|input|next)|time\.\w+|datetime\.\w+\.(now|today|utcnow)"
    r"|logging\.(debug|info|warning|error)|warnings\.warn|os\.urandom|uuid\.uuid[14]"
)
_LAYER_WITH_WEIGHTS = re.compile(
    r"(mindspore\.(mint\.)?nn|keras\.layers)\.((Einsum)?Dense|Linear|\w*Conv\w*|Embedding\w*"
    r"|\w+Norm\w*|LSTM\w*|GRU\w*|\w*RNN\w*|PReLU|\w+Attention|Transformer\w*)"
)
_MADE = re.compile(r"\b(\w+)\s*=\s*([^\W\d]\w*)((?:\.\w+)*)\(")
_CHANGERS = ("append", "extend", "insert", "add", "update", "pop", "clear", "setdefault")
_STEERING = (gast.If, gast.IfExp, *tree.LOOPS, *tree.COMPREHENSIONS, *tree.FUNCTIONS)
_WIDE = ("float32", "float64")
_FEW = ("no operator", "one cheap operator", "two cheap operators")
_FOR_OTHER_ENDS = {"input_signature", "jit_compile"}
_ONCE = "only while the graph is built"


def find(module: Module) -> Iterator[Hazard]:
    """Yield the hazards of each function that reaches a graph, and of what it calls in the same
    module.
    """
    if not (module.frameworks or module.framework):
        return
    jitted = dict(graphs.jitted(module))
    forward = [one for one in module.functions if module.is_forward(one)]
    cells = [one for one in forward if one.node.name == "construct"]
    under_jit = graphs.with_callees(module, [*jitted, *cells * graphs.sets_graph_mode(module)])
    # Keras compiles `call` in `fit` and `predict`, and has its own ways to keep state there.
    under_keras = graphs.with_callees(module, [one for one in forward if one.node.name == "call"])
    makers = _makers(module) if under_jit or under_keras else {}
    for function in graphs.with_callees(module, [*jitted, *forward]):
        if isinstance(analysis := module.analyse(function), Analysis):
            finder = _Finder(module, analysis, makers)
            yield from finder.constants()
            yield from finder.weights()
            if function in under_jit or function in under_keras:
                yield from finder.randomness()
            yield from finder.side_effects() if function in under_jit else ()
            yield from finder.trivial(jitted[function]) if function in jitted else ()


def _makers(module: Module) -> dict[str, set[str]]:
    """For each name or attribute, the dotted names of the calls that set it anywhere."""
    found: dict[str, set[str]] = {}
    for name, root, rest in _MADE.findall(module.text):
        kind = module.facts.module.lookup(root)
        found.setdefault(name, set()).add((kind.name if isinstance(kind, Api) else root) + rest)
    return found


class _Finder:
    def __init__(self, module: Module, analysis: Analysis, makers: dict[str, set[str]]) -> None:
        self.flow = flow = analysis.flow
        self.body, self.name, self.makers = analysis.node.body, analysis.node.name, makers
        self.nodes = [*tree.walk(self.body, into_functions=False)]
        self.parents = {child: one for one in self.nodes for child in tree.children(one)}
        self.calls = [one for one in self.nodes if type(one) is gast.Call and one in flow.types]
        self.is_mindspore = "mindspore" in (flow.frameworks or module.frameworks)
        parameters, bound = tree.parameters(analysis.node), flow.scope.owner is not None
        self.arguments = set(parameters[bound:])
        self.own = flow.locals - set(parameters[:bound])
        """The names of what doesn't outlive the call."""

    def _api(self, call: Node) -> str:
        callee = self.flow.type(call.func)
        return callee.name if isinstance(callee, Api) else ""

    def _around(self, node: Node) -> Iterator[Node]:
        while node := self.parents.get(node):
            yield node

    def _is_outer(self, node: Node) -> bool:
        root, kind = tree.base_name(node), self.flow.type(node)
        return root is not None and root not in self.own and not isinstance(kind, Api | Tensor)

    def _runs_once(self, node: Node) -> bool:
        """Whether it stands under `if self.x is None`, `if not self.built` or the like."""
        for test in (one.test for one in self._around(node) if type(one) is gast.If):
            if type(test) is gast.UnaryOp and isinstance(test.op, gast.Not):
                asked = getattr(test.operand, "args", None) or [test.operand]
            elif type(test) is gast.Compare and isinstance(test.ops[0], gast.Is | gast.NotIn):
                asked = [test.left, *test.comparators]
            else:
                continue
            if any(self._is_outer(one) and tree.stem(one) != "training" for one in asked):
                return True
        return False

    def _is_constant(self, node: Node) -> bool:
        """Whether it is a call that makes a tensor of data which no argument has a part in."""
        name = self._api(node) if type(node) is gast.Call and node.args else ""
        if not effects.framework_of(name) or operators.family_of(name) != "constant":
            return False
        data = node.args[0]
        if not is_python(self.flow.type(data)) or self.flow.effects_in(data, effects.IMPURE):
            return False
        lists = [one for one in self._around(node) if type(one) is gast.ListComp]
        private = tree.stores([part.target for one in lists for part in one.generators])
        return not tree.reads(data) & self.own.difference(private)

    def _lists_constants(self, node: Node) -> bool:
        if type(node) is gast.ListComp:
            return self._is_constant(node.elt)
        items = node.elts if type(node) in (gast.List, gast.Tuple) else []
        return len(items) > 1 and all(map(self._is_constant, items))

    def constants(self) -> Iterator[Hazard]:
        listed: set[Node] = set()
        for node in self.nodes:
            if self._lists_constants(node):
                listed.update(tree.walk(node))
                message = "each tensor of this list becomes a constant node of its own"
                yield node, "H401", message, "build one stacked tensor, once, and index it"
            elif type(node) in (gast.For, gast.comprehension):
                yield from self._walks_constants(node.iter)
        for call in self.calls:
            if self._is_constant(call) and call not in listed and not self._runs_once(call):
                message = f"{tree.quote(call)} is built again on every call of `{self.name}`"
                yield call, "H402", message, "build it once, in `__init__` or at module level"
            yield from self._precision(call)

    def _walks_constants(self, source: Node) -> Iterator[Hazard]:
        """Yield a hazard for a list of tensors from a global or an attribute, which the graph takes
        one by one.
        """
        for node in tree.walk(source):
            kind = self.flow.type(node)
            if isinstance(kind, Seq) and kind.item == Tensor():
                if tree.is_path(node) and self._is_outer(node):
                    message = f"each tensor of {tree.quote(node)} becomes a node of its own"
                    yield node, "H401", message, "stack them into one tensor, or use `@auto_graph`"

    def _fixed_dtype(self, call: Node) -> str | None:
        """The dtype of a constant, where it doesn't follow that of another value."""
        known = self.flow.calls.get(call)
        if known is None or not (
            known.family in ("zeros", "full", "eye") or self._is_constant(call)
        ):
            return None
        if "dtype" in known.types:
            return tree.stem(known.nodes["dtype"])
        floats = any(type(getattr(one, "value", 0)) is float for one in tree.walk(call.args))
        usual = "float32" if floats or known.family in ("zeros", "eye") else None
        return getattr(self.flow.type(call), "dtype", None) or usual

    def _precision(self, call: Node) -> Iterator[Hazard]:
        """Yield a hazard for a constant of a wide float dtype, beside a value whose dtype may be
        narrow.
        """
        if (dtype := self._fixed_dtype(call)) not in _WIDE:
            return
        if self.is_mindspore and getattr(self.flow.type(call), "shape", None) == ():
            return  # a scalar takes the other operand's dtype
        uses = [call]
        if name := tree.assigned_name(self.parents.get(call)):
            uses = tree.mentions(self.body, name) * (tree.stores(self.body).count(name) == 1)
        for use in uses:
            if type(parent := self.parents.get(use)) in (gast.BinOp, gast.AugAssign):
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
        return kind is UNKNOWN and bool(tree.reads(node) & self.arguments)

    def weights(self) -> Iterator[Hazard]:
        for call in self.calls:
            is_layer = _LAYER_WITH_WEIGHTS.fullmatch(self._api(call))
            is_weight = _makes_weight(self._api(call) or "." + tree.stem(call))
            if (is_layer or is_weight) and not self._runs_once(call):
                made = "a layer, with new weights," if is_layer else "a weight"
                message = f"{tree.quote(call.func)} creates {made} on every call of `{self.name}`"
                yield call, "H403", message, "create it once, in `__init__` or `build`"

    def _made_by(self, node: Node) -> set[str]:
        name = getattr(node, "attr", None) or tree.identifier(node)
        return self.makers.get(name or "", set())

    def randomness(self) -> Iterator[Hazard]:
        for call in self.calls:
            generators = map(_GENERATOR.fullmatch, self._made_by(getattr(call.func, "value", None)))
            if _RANDOM.fullmatch(self._api(call)) or any(generators):
                how = "`ops.rand` and its kin" if self.is_mindspore else "`tf.random`"
                message = f"{tree.quote(call.func)} draws {_ONCE}, and every call gets the same"
                if not self._runs_once(call):
                    yield call, "H404", message, f"use {how}, or draw outside and pass it in"

    def side_effects(self) -> Iterator[Hazard]:
        when = "only in the graph's own copy" if self.is_mindspore else _ONCE
        for call in (one for one in self.calls if not self._runs_once(one)):
            name, is_statement = self._api(call), type(self.parents[call]) is gast.Expr
            if name == "builtins.print" and not self.is_mindspore:  # whose graphs can print
                yield call, "H405", f"`print` runs {_ONCE}", "use `tf.print`"
            elif _OUTSIDE.fullmatch(name):
                yield call, "H405", f"{tree.quote(call.func)} runs {_ONCE}", "move it to the caller"
            elif is_statement and tree.method_call(call)[1] in _CHANGERS:
                if self._is_outer(call.func.value):
                    message = f"{tree.quote(call.func.value)} is changed {when}"
                    yield call, "H405", message, "return the value, and store it in the caller"
        for node in self.nodes:
            if type(getattr(node, "ctx", None)) is gast.Store and node in self.flow.effects:
                if self._sets_python_state(node) and not self._runs_once(node):
                    fix = "keep the value in a Parameter or Variable, or return it"
                    yield node, "H405", f"{tree.quote(node)} is set {when}", fix

    def _sets_python_state(self, target: Node) -> bool:
        if type(target) is gast.Name:
            return target.id not in self.own
        if type(target) is gast.Subscript:
            return isinstance(self.flow.type(target.value), Seq | Mapping) and self._is_outer(
                target
            )
        return self._is_outer(target.value) and not self.is_mindspore  # whose graphs do set it

    def trivial(self, mark: Node) -> Iterator[Hazard]:
        if {one.arg for one in getattr(mark, "keywords", ())} & _FOR_OTHER_ENDS:
            return
        if self.flow.effects_in(self.body, effects.ANY) or tree.contains(self.body, _STEERING):
            return
        work = [one for one in self.nodes if type(one) in (gast.Call, gast.BinOp, gast.Compare)]
        count = sum(not is_python(self.flow.type(one)) for one in work)
        if count < len(_FEW):
            message = f"`{self.name}` has {_FEW[count]}, so its graph costs more than it saves"
            yield mark, "H407", message, "remove the jit, and put one on a caller that does more"


def _makes_weight(callee: str) -> bool:
    is_class = effects.framework_of(callee) and callee.endswith((".Variable", ".Parameter"))
    return bool(is_class) or callee.endswith(".add_weight")
