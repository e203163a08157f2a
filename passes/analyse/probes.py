"""Check what the catalogue says of a loop's operators against what the framework says.

A batch is written out from the shapes of one iteration, so a wrong shape there would be silent.
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.types import UNKNOWN, Method, Seq, Tensor, Type
from transpile.passes.tree import Block, Node

_NO_EXAMPLE = ("gather", "one_hot", "constant", "shape")
"""The families that aren't probed: an arbitrary tensor is no valid index, and the others compute
nothing.
"""


def disputed(flow: Flow, root: Node | Block) -> Node | None:
    """The first call whose result the framework and the catalogue disagree about."""
    for node in tree.walk(root):
        call = flow.calls.get(node)
        if call is None or call.library == "form" or call.family in _NO_EXAMPLE:
            continue
        if any(type(one) is gast.Starred for one in node.args):
            continue
        callee, args = flow.type(node.func), [*map(flow.type, node.args)]
        args[:0] = [callee.receiver] if isinstance(callee, Method) else []
        keywords = {one.arg: flow.type(one.value) for one in node.keywords}
        if not _agree(flow.type(node), flow.facts.probe(callee, args, keywords)):
            return node
    return None


def _agree(claimed: Type, found: Type) -> bool:
    if UNKNOWN in (claimed, found):
        return True
    if isinstance(claimed, Seq) and isinstance(found, Seq):
        items = found.items or ()
        pairs = zip(claimed.items or [claimed.item] * len(items), items)
        alike = claimed.kind is found.kind and claimed.length in (None, found.length)
        return alike and all(_agree(*pair) for pair in pairs)
    if not (isinstance(claimed, Tensor) and isinstance(found, Tensor)):
        return False
    return claimed.sizes in (None, found.sizes) and claimed.dtype in (None, found.dtype)
