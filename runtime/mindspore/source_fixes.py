"""Have MindSpore's compiler read the user's source as eager code does, in callees too.

    y += x                           y = y + (x)
    with ms._no_grad():       →
        goal = teacher(x)            goal = detached(teacher(x))

A graph would update `y` in place, and can't hold the `with`. It would also drop the surplus of
`a, b = x`, give garbage for `len` of a dynamic axis, and drop a layer's updates if its result is
only asked for its shape. The text keeps its line numbers.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Collection, Iterator
from typing import Any

import mindspore as ms
from mindspore import ops

from transpile.runtime import build_context
from transpile.runtime.mindspore import measuring, per_weight, positions
from transpile.runtime.mindspore._internals import Parser
from transpile.runtime.mindspore.lifting import OF_LIBRARY
from transpile.runtime.mindspore.values import detached, length, unpacked
from transpile.runtime.objects.functions import is_library

Edit = tuple[int, int, str]
"""Where a piece of text starts and ends, and what takes its place."""

_DETACHED, _LENGTH, _UNPACKED = "transpile_detached__", "transpile_len__", "transpile_unpacked__"
_PACKED = "transpile_packed__"
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//"}
_OPERATORS |= {ast.Mod: "%"}
_ARITHMETIC = ("add_", "sub_", "mul_", "div_", "exp_")
_usual = Parser.parse
_copying: set[str] = set()
_POSITION = ("lines", "line_offset", "col_offset")
_parsed: dict[Any, Any] = {}


def parse(parser: Any, writes: bool) -> Any:
    """Take the place of `Parser.parse`, and read a method's source once for all its instances.

    `writes` says whether the graph may update weights.
    """
    code = getattr(parser.fn, "__code__", None)
    code = code and (code, code.co_filename, id(parser.fn.__globals__), per_weight.is_on(), writes)
    if code not in _parsed:
        tokens, fixed = _parse(parser, writes)
        if code is None or tokens is None:
            return tokens, tokens and tokens.tree
        build_context.afterwards(_parsed.clear)
        _parsed[code] = tokens, fixed, {name: getattr(parser, name) for name in _POSITION}
    tokens, fixed, position = _parsed[code]
    vars(parser).update(position)
    if fixed:
        parser.global_namespace.dicts += (fixed,)
    return tokens, tokens.tree


def _parse(parser: Any, writes: bool) -> tuple[Any, dict[str, Any]]:
    """Return the function's tokens and, if its text was changed, the globals that it then needs."""
    tokens, _ = _usual(parser)
    if tokens is None or OF_LIBRARY in parser.fn.__name__:
        return tokens, {}
    text, names = tokens.text, {_DETACHED: detached, _LENGTH: length, _UNPACKED: unpacked}
    is_users = not is_library(parser.fn)
    edits = [*_edits(tokens, parser.fn)] if is_users else []
    if writes and is_users:
        edits, names = [*edits, *measuring.edits(tokens)], names | measuring.NAMES
    if per_weight.is_on() and "partial" in parser.fn.__code__.co_names:
        edits += _shared_updates(tokens, parser.fn, names)
    edits.sort(reverse=True)
    for start, end, new in edits:
        text = text[:start] + new + text[end:]
    if edits:
        tokens = positions.of(text)
        _Unblock().visit(tokens.tree)
    return tokens, names if edits else {}


class _Unblock(ast.NodeTransformer):
    """The text had to keep each `_no_grad` block's indent, under an `if` that this takes away."""

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        return node.body if getattr(node.test, "id", "") == _DETACHED else node


@functools.cache
def _copies(method: str, device: str) -> bool:
    """Whether eager code gives a new tensor from this method, as it does from some on a CPU."""
    with ms._no_grad():
        x = ops.ones(1) * 3
        getattr(x, method)(*[ops.ones(1) * 2] * (method != "exp_"))
    return bool(x.asnumpy()[0] == 3)


def copying_methods(names: Collection[str]) -> list[str]:
    """Those of the names that are in-place methods, and leave their tensor as it was here.

    Ask before a compile, since no operator may run during one.
    """
    device = ms.get_context("device_target")
    found = [name for name in _ARITHMETIC if name in names and _copies(name, device)]
    _copying.update(found)
    return found


def _edits(tokens: Any, function: Any) -> Iterator[Edit]:
    in_place = ms.get_context("device_target") == "Ascend"  # as eager code is there
    for node in ast.walk(tokens.tree):
        if isinstance(node, ast.AugAssign) and not in_place:
            yield from _update(tokens, node)
        elif isinstance(node, ast.Attribute) and node.attr in _copying:
            end = _span(tokens, node)[1]
            yield end - 1, end, ""
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len":
            if _may_be_tensor(node.args, function):
                yield *_span(tokens, node.func), _LENGTH
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple | ast.List):
            yield from _unpack(tokens, node.targets[0].elts, node.value)
        elif isinstance(node, ast.With) and len(node.items) == 1:
            if _is_no_grad(manager := node.items[0].context_expr, function):
                start, end = (
                    _span(tokens, node)[0],
                    _span(tokens, manager)[1],
                )
                yield start, end, f"if {_DETACHED}"
                yield from _detach(tokens, node.body)
        elif isinstance(node, ast.FunctionDef):
            if any(_is_no_grad(one, function) for one in node.decorator_list):
                yield from _detach(
                    tokens, [one for one in ast.walk(node) if type(one) is ast.Return]
                )


def _shared_updates(tokens: Any, function: Any, names: dict[str, Any]) -> Iterator[Edit]:
    """Hand each `hyper_map(ops.partial(update, ...), ...)` that gains by it to `per_weight`."""
    code = function.__code__
    for node in ast.walk(tokens.tree):
        bound: Any = node.args[0] if isinstance(node, ast.Call) and node.args[1:] else None
        if not (isinstance(node, ast.Call) and isinstance(bound, ast.Call) and bound.args):
            continue
        paths, given = (node.func, bound.func, bound.args[0]), [*bound.args[1:], *node.args[1:]]
        if node.keywords or bound.keywords or ast.Starred in map(type, given):
            continue
        own = {*code.co_varnames, *code.co_cellvars}
        mapping, partial, update = (
            None if getattr(one, "id", "") in own else _value(one, function) for one in paths
        )
        attribute = getattr(node.func, "attr", "")
        maps = per_weight.maps_of(attribute) if mapping is None else [mapping]
        if partial is ops.partial and per_weight.repays(maps, update, len(given)):
            name = f"transpile_map{len(names)}__"
            names |= {name: per_weight.mapper(update, maps[0]), _PACKED: per_weight.packed}
            yield *_span(tokens, node.func), name
            yield *_span(tokens, bound.func), _PACKED


def _update(tokens: Any, node: Any) -> Iterator[Edit]:
    listed = isinstance(node.value, ast.List | ast.Tuple | ast.ListComp)
    start, after = _span(tokens, node.target)
    target, parts = tokens.text[start:after], {*map(type, ast.walk(node.target))}
    sliced = ast.Slice in parts and ast.Call not in parts and "\n" not in target
    if (sliced or hasattr(node.target, "id")) and type(node.op) in _OPERATORS and not listed:
        end, sign = _span(tokens, node)[1], tokens.text.index(_OPERATORS[type(node.op)], after)
        yield sign, tokens.text.index("=", sign) + 1, f"= {target} {_OPERATORS[type(node.op)]} ("
        yield end, end, ")"


def _may_be_tensor(args: list[Any], function: Any) -> bool:
    """Whether this is the built-in `len`, of something other than a shape or a list of layers."""
    code = function.__code__
    hidden = "len" in (*function.__globals__, *code.co_varnames, *code.co_freevars)
    return len(args) == 1 and not hidden and not isinstance(args[0], ast.Attribute)


def _unpack(tokens: Any, targets: list[Any], value: ast.AST) -> Iterator[Edit]:
    starred = any(isinstance(one, ast.Starred) for one in targets)
    if not starred and not isinstance(value, ast.Tuple | ast.List):
        start, end = _span(tokens, value)
        yield start, start, f"{_UNPACKED}({len(targets)}, "
        yield end, end, ")"


def _span(tokens: Any, node: ast.AST) -> tuple[int, int]:
    return tokens.get_text_range(node, padded=False)


def _is_no_grad(node: ast.AST, function: Any) -> bool:
    return isinstance(node, ast.Call) and _value(node.func, function) is ms._no_grad


def _value(path: ast.AST, function: Any) -> Any:
    if isinstance(path, ast.Attribute):
        owner = _value(path.value, function)
        return getattr(owner, path.attr, None) if isinstance(owner, type(ms)) else None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    name = getattr(path, "id", "")
    with contextlib.suppress(ValueError):  # the cell is empty
        return cells[name].cell_contents if name in cells else function.__globals__.get(name)
    return None


def _detach(tokens: Any, block: list[Any]) -> Iterator[Edit]:
    """Stop the gradient of whatever these statements compute and keep."""
    for node in {one for statement in block for one in ast.walk(statement)}:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            end, name = _span(tokens, node)[1], node.target.id
            yield end, end, f"; {name} = {_DETACHED}({name})"
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.Return) and node.value:
            yield from _around(tokens, node.value)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("append", "extend"):
            yield from _around(tokens, node.args[0])


def _around(tokens: Any, value: ast.AST) -> Iterator[Edit]:
    if isinstance(value, ast.Tuple | ast.List):
        for item in value.elts:
            yield from _around(tokens, item)
    elif not isinstance(value, ast.Name | ast.Constant | ast.Starred):  # a name is as it was
        start, end = _span(tokens, value)
        yield start, start, f"{_DETACHED}("
        yield end, end, ")"
