"""Turn a Cell's methods into plain functions, so that their weights can be arguments.

    def construct(self, x):                       def construct(weights, x):
        return self.act(self.dense(x))     →          return act(dense_construct(weights, x))

MindSpore reads `self.weight` as a constant of the graph, and so compiles every instance again.
"""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import linecache
import types
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
from mindspore import nn

from transpile.runtime import modules
from transpile.runtime.mindspore import layers
from transpile.runtime.objects.functions import is_library, unwrap
from transpile.runtime.objects.repeated import CannotShare

HANDED_ON = "weights__"
"""The first parameter of every lifted function."""

OF_LIBRARY = "__library__"
"""In the name of a function that was one of MindSpore's, whose source needs no fix."""
_ABSENT = object()
_WALKERS = ("enumerate", "zip", "reversed", "list", "tuple")


class Lifter:
    """Writes one module. Each of its functions takes `weights` first, and hands them on."""

    def __init__(
        self,
        slots: Sequence[Any],
        concerns: Callable[[Any], bool],
        replacement: Callable[[Any], tuple[Any, Any] | None] = lambda _: None,
    ) -> None:
        """`slots` are the weights to lift, and `concerns` says whether an object leads to one.

        `replacement` may give the function that is to run in a Cell's place, and its weights,
        or None for those that are being handed on.
        """
        self.slots = {id(weight): position for position, weight in enumerate(slots)}
        self.concerns, self.replacement = concerns, replacement
        self.namespace: dict[str, Any] = {}
        self.definitions: list[str] = []
        self._names: dict[Any, str] = {}

    def load(self, name: str) -> Any:
        source = "\n\n\n".join(self.definitions) + "\n"
        return getattr(modules.load_for_build("lifted", source, self.namespace), name)

    def bind(self, value: Any, stem: str) -> str:
        """The global under which the module has a value."""
        if id(value) not in self._names:
            self._names[id(value)] = name = f"{stem.strip('_')}__{len(self._names)}"
            self.namespace[name] = value
        return self._names[id(value)]

    def callee(self, target: Any) -> tuple[str, str]:
        """The function that does what calling a Cell or a method does, and its first argument."""
        replaced = self.replacement(target)
        if replaced is not None:
            weights = HANDED_ON if replaced[1] is None else self.bind(replaced[1], "weights")
            return self.bind(replaced[0], "block"), weights
        if isinstance(target, types.MethodType):
            return self.function(unwrap(target.__func__), target.__self__), HANDED_ON
        if why := layers.more_than_construct(target):
            raise CannotShare(why)
        return self.function(unwrap(type(target).construct), target), HANDED_ON

    def function(self, function: Any, cell: Any) -> str:
        """Write a method out as a function, and give its name."""
        key = function, id(cell)
        if key not in self._names:
            stem = function.__name__.strip("_") + (OF_LIBRARY if is_library(function) else "__")
            self._names[key] = name = f"{stem}{len(self._names)}"
            node = _Method(self, function, cell).lifted(name)
            self.definitions.append(ast.unparse(node))
        return self._names[key]

    def source(self, value: Any, stem: str) -> str:
        """The expression for a value that the method reached through `self`."""
        if id(value) in self.slots:
            return f"{HANDED_ON}[{self.slots[id(value)]}]"
        if isinstance(value, ms.Parameter) or not self.concerns(value):
            return self.bind(value, stem)
        if items_of(value) is None:
            raise CannotShare(f"it keeps weights in a {type(value).__name__}")
        items = "".join(f"{self.source(item, stem)}, " for item in items_of(value) or ())
        return f"[{items}]" if isinstance(value, list) else f"({items})"

    def pairs(self, value: Any) -> str:
        """A Cell as the pair of its function and weights, or a tuple of such pairs.

        A partial or a closure would do, but MindSpore mixes up their keyword arguments in silence.
        """
        if items_of(value) is not None and not isinstance(value, nn.SequentialCell):
            return "(" + "".join(f"{self.pairs(item)}, " for item in items_of(value) or ()) + ")"
        if not callable(value):
            raise CannotShare(f"it keeps a {type(value).__name__} among its Cells")
        if self.concerns(value):
            return "({}, {})".format(*self.callee(value))
        return f"({self.forwarding(self.bind(value, 'cell') + '(', HANDED_ON + ', ')}, None)"

    def forwarding(self, start: str, first: str = "") -> str:
        """Write a function that ends the call `start` with its arguments, and give its name."""
        name = f"call__{len(self.definitions)}"
        self.definitions.append(
            f"def {name}({first}*args, **kwargs):\n    return {start}*args, **kwargs)"
        )
        return name


def items_of(value: Any) -> list[Any] | None:
    chain = isinstance(value, nn.CellList | nn.SequentialCell) and is_library(type(value))
    return list(value) if chain or type(value) in (list, tuple, ms.ParameterTuple) else None


@functools.lru_cache(maxsize=256)
def _text(code: types.CodeType) -> str:
    lines = inspect.getblock(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :])
    return "if 1:\n" * lines[0][:1].isspace() + "".join(lines)


def definition(function: Any) -> ast.FunctionDef:
    try:
        node: Any = ast.parse(_text(function.__code__)).body[0]
    except (AttributeError, IndexError, SyntaxError):
        raise CannotShare(f"`{function.__name__}` has no source") from None
    node = node.body[0] if isinstance(node, ast.If) else node
    named = isinstance(node, ast.FunctionDef) and node.name == function.__code__.co_name
    if not named or not function.__code__.co_argcount:
        raise CannotShare(f"`{function.__name__}` isn't a plain method")
    return node


class _Method(ast.NodeTransformer):
    def __init__(self, lifter: Lifter, function: Any, cell: Any) -> None:
        self.lifter, self.function, self.cell = lifter, function, cell
        self.node = definition(function)
        self.receiver = [*self.node.args.posonlyargs, *self.node.args.args][0]
        self.self_name = self.receiver.arg
        self.nodes = [one for statement in self.node.body for one in ast.walk(statement)]
        self.parents = {child: one for one in self.nodes for child in ast.iter_child_nodes(one)}
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        self.locals = {one.arg for one in ast.walk(self.node) if isinstance(one, ast.arg)}
        self.locals |= {one.name for one in self.nodes if isinstance(one, ast.FunctionDef)}
        stores = (n for n in self.nodes if isinstance(n, ast.Name) and type(n.ctx) is not ast.Load)
        self.locals |= {one.id for one in stores}
        self.checked: set[str] = set()
        self.paired: set[ast.AST] = set()
        """The expressions that give a pair where they gave a Cell."""

    def lifted(self, name: str) -> ast.FunctionDef:
        node, spec, bind = self.node, self.node.args, self.lifter.bind
        shadows = (getattr(one, "arg", None) == self.self_name for one in self.nodes)
        if any(shadows) or any(isinstance(n, ast.Global | ast.Import) for n in self.nodes):
            self._refuse(node, "has a statement that can't be moved")
        self._find_pairs()
        node.body = [self.visit(statement) for statement in node.body]
        node.name, node.decorator_list, node.returns, self.receiver.arg = name, [], None, HANDED_ON
        for one in ast.walk(spec):
            if isinstance(one, ast.arg):
                one.annotation = None
        spec.defaults = [ast.Name(bind(v, "default")) for v in self.function.__defaults__ or ()]
        named = self.function.__kwdefaults__ or {}
        spec.kw_defaults = [
            ast.Name(bind(named[one.arg], "default")) if one.arg in named else None
            for one in spec.kwonlyargs
        ]
        return node

    def _refuse(self, node: Any, why: str) -> Any:
        raise CannotShare(f"`{self.function.__qualname__}` {why}")

    def _value(self, node: ast.AST) -> Any:
        """The object that a path from `self` leads to."""
        if isinstance(node, ast.Name):
            return self.cell if node.id == self.self_name else _ABSENT
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super":
            if "__class__" not in self.cells and not node.args:
                self._refuse(node, "calls `super` in an unusual way")
            owner = self._global(node.args[0].id) if node.args else self._global("__class__")  # type: ignore[attr-defined]
            return super(owner, self.cell)
        if isinstance(node, ast.Subscript):
            items, key = items_of(self._value(node.value)), self._key(node.slice)
            inside = items is not None and type(key) is int and -len(items) <= key < len(items)
            return items[key] if items and inside else _ABSENT
        if not isinstance(node, ast.Attribute):
            return _ABSENT
        owner = self._value(node.value)
        opened = owner is self.cell or isinstance(owner, super)
        if owner is _ABSENT or isinstance(owner, ms.Tensor):
            return _ABSENT
        if not opened and not self.lifter.concerns(owner):
            return _ABSENT
        name = self._mangled(node.attr)
        member = inspect.getattr_static(type(owner), name, None)
        if isinstance(member, property) and member.fget and not is_library(member.fget):
            return _Property(types.MethodType(member.fget, owner))
        if not hasattr(owner, name):
            return _Missing()
        return getattr(owner, name)

    def _key(self, node: ast.AST) -> Any:
        try:
            return ast.literal_eval(node)
        except ValueError:
            return None

    def _mangled(self, name: str) -> str:
        owner = self.function.__qualname__.rpartition(".")[0].rpartition(".")[2]
        private = name.startswith("__") and not name.endswith("__")
        return f"_{owner.lstrip('_')}{name}" if private else name

    def _global(self, name: str) -> Any:
        if name in self.cells:
            return self.cells[name].cell_contents
        return self.function.__globals__.get(name, _ABSENT)

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id == self.self_name:
            self._refuse(node, f"hands `{node.id}` on")
        value = _ABSENT if node.id in self.locals else self._global(node.id)
        if value is _ABSENT or value is getattr(builtins, node.id, _ABSENT):
            return node
        return ast.Name(self.lifter.bind(value, node.id))

    def visit_Attribute(self, node: Any) -> Any:
        value = self._value(node)
        if value is _ABSENT:
            return self.generic_visit(node)
        if type(node.ctx) is not ast.Load:
            self._refuse(node, f"sets `{ast.unparse(node)}`")
        lifter, stem = self.lifter, getattr(node, "attr", "item")
        if isinstance(value, _Missing):  # in an arm that this Cell never takes
            return _parse(f"{lifter.bind(_MISSING, 'missing')}.{stem}")
        if isinstance(value, _Property):
            return _parse("{}({})".format(*lifter.callee(value.getter)))
        if not self._is_cells(value):
            return _parse(lifter.source(value, stem))
        if _is_test_for_none(self.parents.get(node)):
            return ast.Constant(True)
        if isinstance(value, nn.SequentialCell) and items_of(value) is not None:
            value = list(value)  # it is walked, since it isn't called
        return _parse(lifter.pairs(value))

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> Any:
        value = self._value(node.func)
        parts: list[Any]
        if self._is_cells(value):
            parts = [ast.Name(name) for name in self.lifter.callee(value)]
        elif node.func in self.paired:
            pair = self.visit(node.func)
            parts = [ast.Subscript(pair, ast.Constant(k)) for k in (0, 1)]
        else:
            return self.generic_visit(node)
        rest = [self.visit(one) for one in node.args]
        return ast.Call(parts[0], [parts[1], *rest], [self.visit(one) for one in node.keywords])

    def _is_cells(self, value: Any) -> bool:
        """Whether this is a Cell, a method or a list of Cells that has to be lifted."""
        return _holds_cell(value) and self.lifter.concerns(value)

    def _find_pairs(self) -> None:
        for node in self.nodes:
            if isinstance(node, ast.Attribute | ast.Subscript) and self._is_cells(
                self._value(node)
            ):
                parent = self.parents[node]
                if self._value(parent) is _ABSENT and not _is_test_for_none(parent):
                    self._require_only_called(node)

    def _require_only_called(self, node: ast.AST) -> None:
        """Refuse to share the block unless this Cell is only called, which is all that its pair
        allows.
        """
        route: list[int] = []
        one, parent = node, self.parents.get(node)
        while True:
            name = getattr(getattr(parent, "func", None), "id", "")
            if isinstance(parent, ast.Call) and (parent.func is one or name == "len"):
                self.paired.add(one)
                return
            if isinstance(parent, ast.Call) and name in _WALKERS and one in parent.args:
                route += {"enumerate": [1], "zip": [parent.args.index(one)]}.get(name, [])
            elif not (isinstance(parent, ast.Subscript) and parent.value is one):
                break
            one, parent = parent, self.parents.get(parent)
        target: Any = getattr(parent, "target", None) or getattr(parent, "targets", [None])[0]
        for position in reversed(route):
            target = target.elts[position] if isinstance(target, ast.Tuple) else None
        if not isinstance(target, ast.Name):
            self._refuse(node, f"does more with `{ast.unparse(node)}` than call it")
        if target.id not in self.checked:
            self.checked.add(target.id)
            for use in self.nodes:
                if getattr(use, "id", "") == target.id and type(use.ctx) is ast.Load:  # type: ignore[attr-defined]
                    self._require_only_called(use)


class _Property:
    def __init__(self, getter: types.MethodType) -> None:
        self.getter = getter


class _Missing:
    """An attribute that the Cell doesn't have."""


_MISSING = types.ModuleType("missing")


def _holds_cell(value: Any) -> bool:
    owner = value.__self__ if isinstance(value, types.MethodType) else value
    return isinstance(owner, nn.Cell) or any(map(_holds_cell, items_of(value) or ()))


def _is_test_for_none(node: Any) -> bool:
    sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
    return any(isinstance(one, ast.Constant) and one.value is None for one in sides)


def _parse(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body
