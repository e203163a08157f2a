"""The type and effects of an expression. Calls are in `calls.py`, and statements in `flow.py`."""

from __future__ import annotations

import functools
import math
from typing import Any

import gast

from transpile.passes import tree
from transpile.passes.analyse import effects, shapes
from transpile.passes.analyse.arithmetic import (
    OPERATORS,
    arithmetic_kind,
    combine_sequences,
    combine_tensors,
    compare,
    fold,
    item_of,
)
from transpile.passes.analyse.causes import UNANALYSED, Cause
from transpile.passes.analyse.facts import Facts, Scope
from transpile.passes.analyse.types import (
    PYTHON,
    UNKNOWN,
    UNSET,
    Api,
    Changing,
    DType,
    Effect,
    Function,
    Known,
    Mapping,
    Method,
    Mixed,
    Number,
    OneOf,
    Operator,
    Record,
    Seq,
    Tensor,
    Type,
    data,
    element_of,
    is_callable,
    is_number,
    is_object,
    is_python,
    join,
    join_all,
    length_of,
    mapping,
    may_be_tensor,
    number_kind,
    sequence,
    sizes_of,
    weaken,
)
from transpile.passes.dialects import FRAMEWORKS
from transpile.passes.tree import Node

_ORDERINGS = (gast.Lt, gast.LtE, gast.Gt, gast.GtE)
_DTYPES = frozenset(
    "bool bool_ float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 complex64".split()
)
_COMPARISONS = [f"__{name}__" for name in "eq ne lt le gt ge contains iter hash".split()]
_ARITHMETIC = [
    f"__{side}{name}__"
    for side in ("", "r", "i")
    for name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
]
_OWN_OPERATOR = "{} calls an object's own operator"
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None}


def _is_numerical(library: Api) -> bool:
    return library.name.partition(".")[0] in ("math", "numpy", *FRAMEWORKS)


class Expressions:
    """Evaluates expressions over types, in the environment `env`."""

    def __init__(self, function: Node, scope: Scope, facts: Facts) -> None:
        self.function, self.scope, self.facts = function, scope, facts
        self.env: dict[str, Type] = {}
        self.types: dict[Node, Type] = {}
        self.effects: dict[Node, list[Effect]] = {}
        self.frameworks: set[str] = set()
        self.locals = tree.local_names(function, self.stores)
        self.read_unbound: set[str] = set()
        self.closures: set[Node] = set()
        """The nested functions met so far. A call of one may read any variable."""

    def stores(self, statements: tree.Block) -> set[str]:
        return set(tree.stores(statements))

    @functools.cached_property
    def walked(self) -> set[str]:
        """The variables of the function's loops."""
        walks = (n for n in tree.walk(self.function) if type(n) in (gast.For, gast.comprehension))
        return {name for node in walks for name in tree.stores(node.target)}

    def type(self, node: Node) -> Type:
        return self.types.get(node, UNKNOWN)

    def note(
        self, node: Node, kind: str, why: str, about: Node = None, cause: Cause = Cause.OTHER
    ) -> None:
        """Record an effect. `{}` in `why` stands for the source of `about`, or else of `node`.

        With live values, unanalysed code is taken to update state, which keeps it in its place.
        """
        found, place = (
            self.effects.setdefault(node, []),
            (getattr(node, "lineno", 0), about or node),
        )
        if cause in UNANALYSED and self.facts.sees_values:
            kind = effects.STATE
            found.append(Effect(effects.FOREIGN, why, *place))
        found.append(Effect(kind, why, *place, cause))

    def note_use(self, node: Node, kind: Type, why: str, *methods: str) -> None:
        """Record that the code may call these special methods of an object."""
        if isinstance(kind, Known) and not is_python(kind):
            self.facts.implies(kind, *methods)
            effect = self.facts.effect_of_use(kind) or Effect(effects.PYTHON, why)
            unanalysed = "{} uses an object whose code isn't analysed"
            self.note(node, effect.kind, effect.text or unanalysed, cause=effect.cause)
            if effect.kind == effects.CONVERT:
                self.note(node, effects.STATE, effect.text, cause=Cause.FRAMEWORK)

    def evaluate(self, node: Node) -> Type:
        self.effects.pop(node, None)
        kind = getattr(self, "_" + type(node).__name__, self._other)(node)
        if type(kind) is Known and not self.facts.sees_values and self._rests_on_a_type(node):
            kind = Number(bool)
        self.types[node] = kind
        if type(kind) is Changing:
            self.note(node, effects.CHANGING, "it reads a number that changes", kind.slot)
        if isinstance(kind, Api | Operator) and (framework := effects.framework_of(kind.name)):
            self.frameworks.add(framework)
        return kind

    def _rests_on_a_type(self, node: Node) -> bool:
        """Whether an expression tests a value's type, and so knows more than an annotation or a
        guess does.
        """
        if type(node) is gast.Compare and isinstance(node.ops[0], gast.Is | gast.IsNot):
            asked = [node.left, *node.comparators]
        elif type(node) is gast.Call and tree.identifier(node.func) == "isinstance":
            asked = node.args[:1]
        else:
            return False
        return any(data(self.type(one)) is UNKNOWN for one in asked)

    def truth(self, node: Node) -> bool | None:
        """Evaluate a condition, and give its truth if that is known."""
        return self.known_truth(self.evaluate(node))

    def known_truth(self, kind: Type) -> bool | None:
        if isinstance(kind, Seq | Mapping):
            return None if length_of(kind) is None else bool(length_of(kind))
        if isinstance(kind, Function | Api | DType):
            return True if self.facts.sees_values else None  # `settings.DEBUG` is an `Api` too
        self.facts.implies(kind, "__bool__", "__len__")
        return None if data(kind) is UNKNOWN else bool(data(kind))

    def tests_tensor(self, test: Node) -> bool:
        """Whether a condition is a tensor, or compares values that are likely to be."""
        kind = self.type(test)
        if isinstance(kind, Tensor | Mixed):
            return True
        if kind is not UNKNOWN:
            return False
        if self.facts.sees_values or not self.walked.isdisjoint(tree.reads(test)):
            return True  # what is still unknown came out of the graph, or out of a loop's tensors
        if isinstance(test, gast.BoolOp | gast.UnaryOp):
            return any(map(self.tests_tensor, tree.children(test)))
        if isinstance(test, gast.Compare):
            sides = [test.left, *test.comparators]
            computed = any(not isinstance(s, gast.Attribute | gast.Constant) for s in sides)
            return computed and any(isinstance(op, _ORDERINGS) for op in test.ops)
        return False

    def contents(self, value: Type) -> Type:
        """A container of layers as a `Seq` or a `Mapping`. Anything else stays as it is."""
        if isinstance(value, Operator) and value.keys:
            return mapping(zip(value.keys, value.children))
        if isinstance(value, Known):
            return self.facts.items(value)
        if isinstance(value, Operator) and value.chain:
            return (
                sequence(list, value.children)
                if value.instance
                else Seq(list, join_all(value.children))
            )
        return value

    def walked_type(self, node: Node, kind: Type) -> Type:
        """The contents of what a loop or a function such as `zip` walks."""
        source = self.contents(kind)
        self.note_use(node, source, "{} is a Python iterator", "__iter__", "__getitem__", "__len__")
        return source

    def bind(self, target: Node, kind: Type) -> None:
        raise NotImplementedError

    def call(self, node: Node, callee: Type, args: list[Any], keywords: dict[str, Any]) -> Type:
        raise NotImplementedError

    def _other(self, node: Node) -> Type:
        for child in tree.children(node):
            self.evaluate(child)
        if isinstance(node, gast.Yield | gast.YieldFrom | gast.Await):
            self.note(node, effects.PYTHON, "a graph can't be suspended", cause=Cause.SYNTAX)
        return UNKNOWN

    def _Constant(self, node: Node) -> Type:
        return Known(node.value)

    def _Name(self, node: Node) -> Type:
        if node.id in self.env:
            return self.env[node.id]
        if node.id in self.locals:
            self.read_unbound.add(node.id)
            return UNKNOWN
        self.facts.note_name(node.id)
        return Api("form") if node.id == tree.FORMS else self.scope.lookup(node.id)

    def _NamedExpr(self, node: Node) -> Type:
        self.bind(node.target, self.evaluate(node.value))
        return self.type(node.value)

    def _Lambda(self, node: Node) -> Type:
        self.closures.add(node)
        return Function(node, enclosing=self)

    def _JoinedStr(self, node: Node) -> Type:
        pieces = []
        for part in node.values:
            if isinstance(part, gast.Constant):
                pieces.append(part.value)
                continue
            kind = self.evaluate(part.value)
            if not is_python(kind):
                unsure = self.facts.traces and not isinstance(kind, Tensor | Mixed)
                why = f"it formats {tree.quote(part.value)} as text"
                self.note(node, effects.PYTHON, why, cause=Cause.UNKNOWN if unsure else Cause.VALUE)
            spec = data(self.evaluate(part.format_spec)) if part.format_spec else ""
            plain = part.conversion == -1 and spec is not UNKNOWN
            formatted = fold(format, kind, Known(spec)) if plain else None
            pieces.append(data(formatted or UNKNOWN))
        return PYTHON if UNKNOWN in pieces else Known("".join(pieces))

    def _TemplateStr(self, node: Node) -> Type:
        self._other(node)
        self.note(node, effects.PYTHON, "it makes a template string", cause=Cause.VALUE)
        return UNKNOWN

    def spread(self, nodes: list[Node]) -> list[tuple[Type, Node | None]] | None:
        """Evaluate a list in which stars may stand. None if its length isn't known."""
        found: list[tuple[Type, Node | None]] | None = []
        for node in nodes:
            starred = isinstance(node, gast.Starred)
            kind = self.contents(self.evaluate(node.value)) if starred else self.evaluate(node)
            if found is None:
                continue
            if not starred:
                found.append((kind, node))
            elif isinstance(kind, Seq) and kind.length is not None:
                found += [(item, None) for item in kind.items or [kind.item] * kind.length]
            else:
                found = None
        return found

    def _List(self, node: Node, kind: Any = list) -> Type:
        items = self.spread(node.elts)
        return Seq(kind) if items is None else sequence(kind, (item for item, _ in items))

    def _Tuple(self, node: Node) -> Type:
        return self._List(node, tuple)

    def _Dict(self, node: Node) -> Type:
        keys = [UNKNOWN if key is None else data(self.evaluate(key)) for key in node.keys]
        values = [self.evaluate(value) for value in node.values]
        if any(key is UNKNOWN or type(key) is list for key in keys):
            return Mapping(UNKNOWN if None in node.keys else join_all(values))
        return mapping(dict(zip(keys, values)).items())

    def _Slice(self, node: Node) -> Type:
        bounds = [
            self.evaluate(bound) if bound else Known(None)
            for bound in (node.lower, node.upper, node.step)
        ]
        return fold(slice, *bounds) or Number(slice)

    def _comprehension(self, node: Node, parts: list[Node]) -> tuple[Type, int | None]:
        outside, count = self.env, 1
        self.env = dict(outside)
        for clause in node.generators:
            source = self.walked_type(clause.iter, self.evaluate(clause.iter))
            self.bind(clause.target, element_of(source))
            for test in clause.ifs:
                self.evaluate(test)
            length = length_of(source)
            count = -1 if length is None or clause.ifs or count < 0 else count * length
        item = [self.evaluate(part) for part in parts][-1]
        self.env = outside
        return item, None if count < 0 else count

    def _ListComp(self, node: Node) -> Type:
        return Seq(list, *self._comprehension(node, [node.elt]))

    _GeneratorExp = _ListComp

    def _SetComp(self, node: Node) -> Type:
        return PYTHON if is_python(self._comprehension(node, [node.elt])[0]) else UNKNOWN

    def _DictComp(self, node: Node) -> Type:
        return Mapping(self._comprehension(node, [node.key, node.value])[0])

    def _IfExp(self, node: Node) -> Type:
        decided = self.truth(node.test)
        if decided is not None:
            return self.evaluate(node.body if decided else node.orelse)
        kind = join(self.evaluate(node.body), self.evaluate(node.orelse))
        return weaken(kind) if self.tests_tensor(node.test) else kind

    def _BoolOp(self, node: Node) -> Type:
        kind: Type = UNSET
        for value in node.values:
            decided = self.truth(value)
            stops = decided is isinstance(node.op, gast.Or)
            if decided is None or stops or value is node.values[-1]:
                kind = join(kind, self.type(value))
            if stops:
                break
        return kind

    def _UnaryOp(self, node: Node) -> Type:
        kind = self.evaluate(node.operand)
        if isinstance(node.op, gast.Not):
            if (decided := self.known_truth(kind)) is not None:
                return Known(not decided)
            if isinstance(kind, Tensor | Mixed):
                return Tensor((), "bool", "number")
            return UNKNOWN if kind is UNKNOWN else Number(bool)
        if is_number(kind):
            usual = Number(int if number_kind(kind) is bool else number_kind(kind))
            return fold(OPERATORS[type(node.op)], kind) or usual
        if isinstance(kind, Tensor):
            return kind.shaped(kind.shape)
        self.note_use(node, kind, _OWN_OPERATOR, "__neg__", "__pos__", "__invert__")
        return kind if isinstance(kind, Mixed) else UNKNOWN

    def _BinOp(self, node: Node) -> Type:
        return self.combine(node, node.op, self.evaluate(node.left), self.evaluate(node.right))

    def combine(self, node: Node, op: Node, left: Type, right: Type) -> Type:
        if isinstance(left, Seq) or isinstance(right, Seq):
            if not isinstance(left, Tensor) and not isinstance(right, Tensor):
                return combine_sequences(op, left, right)
        if is_number(left) and is_number(right):
            folded = fold(OPERATORS[type(op)], left, right)
            safe = folded is not None or (isinstance(right, Known) and right.value != 0)
            if not safe and isinstance(op, gast.Div | gast.FloorDiv | gast.Mod):
                self.note(node, effects.PARTIAL, "{} may divide by zero")
            return folded or Number(arithmetic_kind(op, left, right))
        if is_python(left) and is_python(right):
            return fold(OPERATORS[type(op)], left, right) or PYTHON
        for side in (left, right):
            self.note_use(node, side, _OWN_OPERATOR, *_ARITHMETIC)
        result = combine_tensors(op, left, right)
        if isinstance(op, gast.MatMult):
            self.note(node, effects.COSTLY, "{} is a matrix product")
        elif isinstance(op, gast.FloorDiv | gast.Mod | gast.Pow) and not isinstance(right, Known):
            if not getattr(result, "floating", False):
                self.note(node, effects.PARTIAL, "{} fails for some integers")
        return result

    def _Compare(self, node: Node) -> Type:
        sides = [self.evaluate(side) for side in (node.left, *node.comparators)]
        for op, left, right in zip(node.ops, sides, sides[1:]):
            for side in () if isinstance(op, gast.Is | gast.IsNot) else (left, right):
                self.facts.implies(side, *_COMPARISONS)
            made = all(
                may_be_tensor(side) or isinstance(side, Seq | Mapping) for side in (left, right)
            )
            if made and isinstance(op, gast.Is | gast.IsNot):
                why = "{} asks which object a value is"
                self.note(node, effects.PYTHON, why, cause=Cause.IDENTITY)
            elif isinstance(op, gast.Is | gast.IsNot) and is_object(left) and is_object(right):
                self.note(node, effects.MISREAD, effects.MISREAD_WHY)
            elif isinstance(op, gast.In | gast.NotIn) and is_callable(left):
                self.note(node, effects.MISREAD, effects.MISREAD_WHY)
        results = [compare(*each) for each in zip(node.ops, sides, sides[1:])]
        if all(isinstance(one, Known) for one in results):
            return Known(all(data(one) for one in results))
        return join_all(one for one in results if not isinstance(one, Known) or not one.value)

    def _Subscript(self, node: Node) -> Type:
        owner, key = self.evaluate(node.value), self.evaluate(node.slice)
        if getattr(node.value, "attr", "") == "shape" and data(item_of(owner, key)) is not UNKNOWN:
            self.effects.pop(node.value, None)  # this size is fixed, whatever the others are
        parts = list(key.items or [UNKNOWN]) if getattr(key, "kind", 0) is tuple else [key]  # type: ignore[attr-defined]
        self.facts.implies(key, "__index__", "__hash__", "__eq__")
        owner = self.contents(owner)
        if isinstance(owner, Record):
            owner = sequence(tuple, (value for _, value in owner.fields))
        if isinstance(owner, Tensor) or owner is UNKNOWN:
            result = shapes.index(owner, parts) if isinstance(owner, Tensor) else UNKNOWN
            slices = (one for one in tree.index_parts(node) if isinstance(one, gast.Slice))
            bounds = [self.type(bound) for one in slices for bound in tree.children(one)]
            if any(map(may_be_tensor, parts)) or any(isinstance(b, Tensor) for b in bounds):
                self.note(node, effects.PARTIAL, "{} may be out of range")
                if sizes_of(result) is None:
                    self.note(node, effects.FOREIGN, "the shape of {} may vary")
            return result
        if isinstance(owner, Known) and self.facts.sees_values and type(node.ctx) is gast.Load:
            if isinstance(method := self.facts.attribute(owner, "__getitem__"), Function):
                self.facts.implies(owner, "__getitem__")
                return self.call(node, method, [(key, node.slice)], {})
        self.note_use(node, owner, "{} calls an object's `__getitem__`", "__getitem__")
        if isinstance(key, Tensor):
            self.note(node, effects.PARTIAL, "{} may be out of range")
            return weaken(item_of(owner, key))
        return item_of(owner, key)

    def _Attribute(self, node: Node) -> Type:
        kind = self.attribute(owner := self.evaluate(node.value), node.attr)
        for option in owner.options if isinstance(owner, OneOf) else ():
            if type(one := self.attribute(option, node.attr)) is Changing:
                self.note(node, effects.CHANGING, "it reads a number that changes", one.slot)
        if isinstance(kind, Function) and kind.via == "property":
            return self.call(node, kind, [], {})
        if node.attr == "shape" and isinstance(kind, Seq) and data(kind) is UNKNOWN:
            self.note(node, effects.SIZE, "{} would hold None for a dynamic axis")
        return kind

    def attribute(self, owner: Type, name: str) -> Type:
        self.facts.note_name(name)
        if isinstance(owner, OneOf):
            return join_all(self.attribute(option, name) for option in owner.options)
        if isinstance(owner, Api):
            if owner.name == "form" and name == "UNSET":
                return UNSET
            if not self.facts.sees_values and not _is_numerical(owner):
                return Api(f"{owner.name}.{name}")
            if name in _DTYPES:
                return DType(name.rstrip("_"))
            return Known(_CONSTANTS[name]) if name in _CONSTANTS else self.facts.member(owner, name)
        if isinstance(owner, Operator):
            if owner.keys and name in ("keys", "values", "items"):
                return Method(self.contents(owner), name)
            if owner.instance is not None:
                return self.facts.attribute(owner.instance, name)
            return Api(f"{owner.name}.{name}")
        if isinstance(owner, Known) and not is_python(owner):
            return self.facts.attribute(owner, name)
        if isinstance(owner, Record):
            if name in dict(owner.fields):
                return dict(owner.fields)[name]
            member = self.facts.attribute(Known(owner.cls), name)
            if isinstance(member, Function) and member.receiver is None:
                return Function(member.node, member.scope, owner, member.via)
            return member
        if isinstance(owner, DType):
            return PYTHON
        x = owner if isinstance(owner, Tensor) else Tensor()
        if isinstance(owner, Tensor) or owner is UNKNOWN:
            if name == "shape":
                return shapes.shape_of(x)
            if name == "dtype":
                return DType(x.dtype) if x.dtype else PYTHON
            if name in ("ndim", "size"):
                value = (
                    x.sizes and math.prod(x.sizes) if name == "size" else x.shape and len(x.shape)
                )
                return Known(value) if value else Number(int)
        if isinstance(owner, Tensor) and name == "T":
            return x.shaped(None if x.shape is None else x.shape[::-1])
        if isinstance(owner, Seq) and name in ("rank", "ndims"):
            return Number(int) if owner.length is None else Known(owner.length)
        return UNKNOWN if owner is UNKNOWN or name == "_keras_mask" else Method(owner, name)
