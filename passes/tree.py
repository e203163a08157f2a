"""The toolkit for gast trees: templates, walks, names and edits."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gast

Node = Any
Block = list[Node]

FORMS = "__rt__"
"""The receiver of every neutral form. Templates spell it `RT`, and the emitters replace it."""

LINES_PER_FILE = 10_000_000
"""A node inlined from file number `k` has `k * LINES_PER_FILE` added to its line."""

LOOPS = (gast.For, gast.While)
FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)
COMPREHENSIONS = (gast.ListComp, gast.GeneratorExp, gast.SetComp, gast.DictComp)
MUTATORS = frozenset(
    "append extend insert pop remove clear reverse sort update setdefault popitem".split()
)
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")
_NEVER_NODES = frozenset(
    "ctx op ops attr type_comment arg asname module level simple conversion is_async rest"
    " kwd_attrs tag str".split()
)
_ATOMS = frozenset((gast.Name, gast.Constant))
_ATOMS_AND_FUNCTIONS = _ATOMS.union(FUNCTIONS)
_DEFINITIONS = frozenset((gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef))
_PLAIN = frozenset((gast.Assign, gast.AugAssign, gast.Expr, gast.Return, gast.Raise))
_SIMPLE = _DEFINITIONS | _PLAIN
"""The commonest kinds of statement that hold no block."""
_BINARY, _ATTRIBUTE, _CALL, _ASSIGN = gast.BinOp, gast.Attribute, gast.Call, gast.Assign
_CODE = (list, gast.stmt)
_LEAVES = (gast.expr_context, gast.operator, gast.unaryop, gast.cmpop, gast.boolop)


def _is_branch(value: Any) -> bool:
    """Whether a field's value is a node with fields of its own."""
    return isinstance(value, ast.AST) and not isinstance(value, _LEAVES)


class _Fields(dict[type, tuple[tuple[str, bool], ...]]):
    """The fields of each class of node that hold nodes, last first, and which may have gaps."""

    def __missing__(self, kind: Any) -> tuple[tuple[str, bool], ...]:
        leaf = kind in (gast.Name, gast.Constant, gast.MatchSingleton, gast.Global, gast.Nonlocal)
        fields = [] if leaf else [one for one in kind._fields if one not in _NEVER_NODES]
        fields = [one for one in fields if one != "name" or kind is gast.ExceptHandler]
        self[kind] = tuple((one, one in ("keys", "kw_defaults")) for one in reversed(fields))
        return self[kind]


_FIELDS = _Fields()


def _push(node: Node, pending: list[Node]) -> None:
    """Add the node's children to a stack, so that the first is on top."""
    kind = type(node)
    if kind is _BINARY:  # every pass spends most of its time here, on these few kinds
        pending += (node.right, node.left)
        return
    if kind is _ATTRIBUTE:
        pending.append(node.value)
        return
    if kind is _CALL and not node.keywords:
        pending += node.args[::-1]
        pending.append(node.func)
        return
    if kind is _ASSIGN:
        pending.append(node.value)
        pending += node.targets[::-1]
        return
    for field, has_gaps in _FIELDS[kind]:
        value = getattr(node, field, None)
        if type(value) is list:
            pending += filter(None, value[::-1]) if has_gaps else value[::-1]
        elif value is not None:
            pending.append(value)


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    _push(node, found)
    found.reverse()
    return found


def walk(root: Node | Block, *, into_functions: bool = True) -> Iterator[Node]:
    """Every node, parents first and in source order."""
    pending = root[::-1] if isinstance(root, list) else [root]
    leaves = _ATOMS if into_functions else _ATOMS_AND_FUNCTIONS
    while pending:
        node = pending.pop()
        yield node
        if type(node) not in leaves:
            _push(node, pending)


def contains(root: Node | Block, kinds: type | tuple[type, ...]) -> bool:
    for node in walk(root, into_functions=False):
        if isinstance(node, kinds):
            return True
    return False


def parents(root: Node | Block) -> dict[Node, Node]:
    found = {}
    pending = root[::-1] if isinstance(root, list) else [root]
    while pending:
        node = pending.pop()
        if type(node) not in _ATOMS:
            known = len(pending)
            _push(node, pending)
            for child in pending[known:]:
                found[child] = node
    return found


def clone(node: Any) -> Any:
    if type(node) is list:
        return [clone(item) for item in node]
    if not isinstance(node, ast.AST) or isinstance(node, _LEAVES):
        return node
    copy = type(node).__new__(type(node))
    fields = copy.__dict__
    fields.update(node.__dict__)
    for key in node._fields:
        value = fields.get(key)
        if value is not None and type(value) is not str:
            fields[key] = clone(value)
    return copy


def locate(node: Node, at: Node) -> Node:
    """Give `node` the position of `at`, which is how reports and errors find the user's line."""
    for field in _POSITION:
        setattr(node, field, getattr(at, field, 0))
    return node


def become(node: Node, other: Node) -> None:
    """Replace `node` in place. Copy it first if `other` is to contain it."""
    node.__class__, node.__dict__ = other.__class__, dict(other.__dict__)


def detach(node: Node) -> Node:
    """A copy that shares the children of `node`, so that edits pending on them still apply."""
    twin = node.__new__(type(node))
    twin.__dict__.update(node.__dict__)
    return twin


def wrap(node: Node, template: str, **holes: Any) -> None:
    """Replace `node` in place by `template`, in which `_` stands for what it was."""
    inner, outer = detach(node), expression(template, node, _="<hole>", **holes)
    become(node, replace(outer, lambda one: inner if identifier(one) == "<hole>" else None))


def replace(root: Any, change: Callable[[Node], Node | None]) -> Any:
    """Swap each outermost node for which `change` gives another."""
    if type(root) is list:
        root[:] = [replace(item, change) for item in root]
    elif isinstance(root, ast.AST) and not isinstance(root, _LEAVES):
        other = change(root)
        if other is not None:
            return other
        for field in root._fields:
            value = getattr(root, field, None)
            if value is not None and type(value) is not str:
                setattr(root, field, replace(value, change))
    return root


def name(identifier: str, at: Node = None) -> Node:
    return locate(gast.Name(identifier, gast.Load(), None, None), at)


def literal(value: Any, at: Node = None) -> Node:
    """The source of plain data."""
    if isinstance(value, tuple | list):
        kind = gast.Tuple if isinstance(value, tuple) else gast.List
        return locate(kind([literal(item, at) for item in value], gast.Load()), at)
    if isinstance(value, float) and repr(value) in ("inf", "-inf", "nan"):
        return expression("float(text)", at, text=literal(repr(value)))
    if isinstance(value, int | float) and repr(value).startswith("-"):
        return locate(gast.UnaryOp(gast.USub(), literal(-value, at)), at)
    return locate(gast.Constant(value, None), at)


def pack(items: Iterable[Node | str], at: Node = None) -> Node:
    """A tuple display."""
    elements = [name(item, at) if isinstance(item, str) else item for item in items]
    return locate(gast.Tuple(elements, gast.Load()), at)


def pack_if_many(items: list[Any], at: Node = None) -> Node:
    packed = pack(items, at)
    return packed.elts[0] if len(items) == 1 else packed


def with_context(node: Node, context: type) -> Node:
    node.ctx = context()
    if isinstance(node, gast.Tuple | gast.List):
        for element in node.elts:
            with_context(element, context)
    elif isinstance(node, gast.Starred):
        with_context(node.value, context)
    return node


@functools.cache
def _parsed(template: str) -> Block:
    return gast.parse(template).body


def statements(template: str, at: Node, **holes: Any) -> Block:
    """Fill a template. A hole takes a name, a node, or a list of nodes to splice in."""

    def fill(node: Any) -> Any:
        if type(node) is list:
            filled = [fill(item) for item in node]
            return [one for item in filled for one in (item if type(item) is list else [item])]
        if not _is_branch(node):
            return node
        if type(node) is gast.Expr and type(holes.get(getattr(node.value, "id", ""))) is list:
            return holes[node.value.id]
        if type(node) is gast.Name and (node.id in holes or node.id == "RT"):
            return plug(holes.get(node.id, FORMS), type(node.ctx))
        copy = node.__new__(type(node))
        for field in node._fields:
            setattr(copy, field, fill(getattr(node, field, None)))
        if type(copy) is gast.FunctionDef:
            copy.name = holes.get(copy.name, copy.name)
        return locate(copy, at)

    def plug(value: Any, context: type) -> Any:
        if type(value) is list:
            return [plug(item, context) for item in value]
        value = name(value, at) if isinstance(value, str) else clone(value)
        if not getattr(value, "lineno", 0):
            locate(value, at)
        return with_context(value, context) if hasattr(value, "ctx") else value

    return fill(_parsed(template))


def statement(template: str, at: Node, **holes: Any) -> Node:
    return statements(template, at, **holes)[0]


def expression(template: str, at: Node, **holes: Any) -> Node:
    return statement(template, at, **holes).value


def assign(target: Node | str, value: Node | str, at: Node) -> Node:
    """`target = value`. Unlike a template, this doesn't copy `value`, so its type stays known."""
    target = name(target, at) if isinstance(target, str) else target
    value = name(value, at) if isinstance(value, str) else value
    return locate(gast.Assign([with_context(target, gast.Store)], value, None), at)


def assigned_name(node: Node) -> str | None:
    """`x`, if the statement is `x = ...`."""
    if type(node) is gast.Assign and len(node.targets) == 1:
        return identifier(node.targets[0])
    return None


def identifier(node: Node) -> str | None:
    return node.id if type(node) is gast.Name else None


def form(node: Node) -> str | None:
    """The name of the neutral form that `node` calls."""
    if type(node) is gast.Call and type(node.func) is gast.Attribute:
        if identifier(node.func.value) == FORMS:
            return str(node.func.attr)
    return None


def method_call(node: Node) -> tuple[str | None, str | None]:
    """The receiver and method of `x.m(...)`."""
    if type(node) is gast.Call and type(node.func) is gast.Attribute:
        return identifier(node.func.value), node.func.attr
    return None, None


def index_parts(subscript: Node) -> list[Node]:
    key = subscript.slice
    return list(key.elts) if type(key) is gast.Tuple else [key]


def blocks(node: Node) -> list[Block]:
    """The statement lists directly inside a statement, in the same scope."""
    if type(node) in _SIMPLE:
        return []
    found = [getattr(node, field, None) for field in ("body", "orelse", "finalbody")]
    parts = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    return [block for block in found if type(block) is list] + [part.body for part in parts]


def each_statement(block: Block, *, inner_first: bool = False) -> Iterator[tuple[Block, Node]]:
    """Every statement of one scope, with the list that holds it. That list may be edited."""
    for node in list(block):
        if not inner_first:
            yield block, node
        if type(node) not in _SIMPLE:
            for inner in blocks(node):
                yield from each_statement(inner, inner_first=inner_first)
        if inner_first:
            yield block, node


def jumps(
    block: Block, kinds: tuple[type, ...] = (gast.Break, gast.Continue)
) -> list[tuple[Block, Node]]:
    """The statements that leave this block, as opposed to a loop inside it, each with its block."""
    found = []
    for node in block:
        if isinstance(node, kinds):
            found.append((block, node))
        for inner in [node.orelse] if isinstance(node, LOOPS) else blocks(node):
            found += jumps(inner, kinds)
    return found


def splice(block: Block, old: Node, new: Block) -> None:
    position = block.index(old)
    block[position : position + 1] = new


def parameters(function: Node) -> list[str]:
    spec = function.args
    listed = [*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg]
    return [parameter.id for parameter in listed if parameter is not None]


def literal_defaults(function: Node) -> dict[str, Any]:
    """The values of those defaults that are immutable literals."""
    spec, found = function.args, {}
    pairs = [*zip([*spec.posonlyargs, *spec.args][::-1], spec.defaults[::-1])]
    for parameter, default in [*pairs, *zip(spec.kwonlyargs, spec.kw_defaults)]:
        simple = gast.Constant | gast.Tuple | gast.UnaryOp
        if default is not None and all(isinstance(node, simple) for node in walk(default)):
            found[parameter.id] = ast.literal_eval(gast.gast_to_ast(default))
    return found


def is_path(node: Node) -> bool:
    """Whether the expression is a name or a chain of attributes, and so free to repeat."""
    while type(node) is gast.Attribute:
        node = node.value
    return type(node) is gast.Name


def stores(root: Node | Block) -> list[str]:
    """The names that are bound in this scope, once for each binding."""
    found = []
    pending = root[::-1] if isinstance(root, list) else [root]
    while pending:
        node = pending.pop()
        kind = type(node)
        if kind is gast.Name:
            if type(node.ctx) is not gast.Load:
                found.append(node.id)
        elif kind in _DEFINITIONS:
            found.append(node.name)
        elif kind is gast.alias:
            found.append(node.asname or node.name.partition(".")[0])
        elif kind is gast.comprehension:
            pending += [*node.ifs, node.iter]
        elif kind is not gast.Lambda and kind is not gast.Constant:
            if (kind is gast.MatchAs or kind is gast.MatchStar) and node.name:
                found.append(node.name)
            _push(node, pending)
    return found


def base_name(node: Node) -> str | None:
    """`x`, for `x[i].y[j]`."""
    while isinstance(node, gast.Subscript | gast.Attribute):
        node = node.value
    return identifier(node)


def mutated(root: Node | Block) -> list[str]:
    """The names whose object is changed in place."""
    found = []
    for node in walk(root, into_functions=False):
        if type(node) is gast.Subscript and type(node.ctx) is not gast.Load:
            found.append(base_name(node))
        elif type(node) is gast.Expr and method_call(node.value)[1] in MUTATORS:
            found.append(
                base_name(node.value.func)
            )  # `y = ops.sort(x)` has a result, so it isn't one
        elif type(node) is gast.Call and method_call(node)[1] in ("pop", "popitem", "setdefault"):
            found.append(base_name(node.func))
    return [one for one in found if one and one != FORMS]


def writes(root: Node | Block) -> set[str]:
    return {*stores(root), *mutated(root)}


def local_names(function: Node, stores: Callable[[Any], Iterable[str]] = stores) -> set[str]:
    statements = each_statement(function.body) if type(function.body) is list else ()
    shared = {
        one
        for _, node in statements
        if type(node) is gast.Nonlocal or type(node) is gast.Global
        for one in node.names
    }
    return {*parameters(function), *stores(function.body)} - shared


def free_names(root: Node | Block, bound: frozenset[str] = frozenset()) -> Iterator[Node]:
    """The `Name` nodes that belong to the scope of `root`, and not to one nested in it."""
    pending = root[::-1] if isinstance(root, list) else [root]
    while pending:
        node = pending.pop()
        kind = type(node)
        if kind is gast.Name:
            if node.id not in bound and node.id != FORMS:
                yield node
        elif kind in FUNCTIONS:
            outside = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            yield from free_names([*getattr(node, "decorator_list", ()), *outside], bound)
            yield from free_names(node.body, bound | local_names(node))
        elif kind in COMPREHENSIONS:
            first = node.generators[0]
            inner = bound | {one for part in node.generators for one in stores(part.target)}
            yield from free_names(first.iter, bound)
            yield from free_names([c for c in children(node) if c is not first] + first.ifs, inner)
        elif kind is not gast.Constant:
            _push(node, pending)


def reads(root: Node | Block) -> set[str]:
    found = {node.id for node in free_names(root) if type(node.ctx) is not gast.Store}
    if type(root) is gast.AugAssign or (type(root) not in _PLAIN and isinstance(root, _CODE)):
        updates = (node.target for node in walk(root) if type(node) is gast.AugAssign)
        found.update(target.id for target in updates if type(target) is gast.Name)
    return found


def mentions(root: Node | Block, variable: str) -> list[Node]:
    return [node for node in free_names(root) if node.id == variable]


def rename(root: Node | Block, names: dict[str, str]) -> None:
    for node in list(free_names(root)):
        node.id = names.get(node.id, node.id)
    for node in walk(root, into_functions=False):
        if type(node) is gast.FunctionDef:
            node.name = names.get(node.name, node.name)


def same(left: Node, right: Node) -> bool:
    return text(left) == text(right)


def text(node: Node) -> str:
    """The source of an expression, for a message or a comparison."""
    return ast.unparse(ast.fix_missing_locations(gast.gast_to_ast(node))).replace(FORMS + ".", "")


def quote(node: Node) -> str:
    source = text(node)
    return f"`{source}`" if len(source) <= 48 else f"`{source[:45]}...`"


def stem(node: Node, default: str = "value") -> str:
    """A word of the user's own, to name something after."""
    while isinstance(node, gast.Subscript | gast.Call):
        node = node.value if type(node) is gast.Subscript else node.func
    word = node.attr if type(node) is gast.Attribute else identifier(node)
    return (word or default).strip("_") or default
