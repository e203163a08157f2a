"""Each neutral form becomes a native call or a runtime helper's.

    def f(x=ones(3), flag=ones()):
        return tf.exp(x) if flag > 0 else x

becomes

    def f(x, flag):
        taken = flag > 0
        chosen_if = tf.exp(x)
        chosen_else = x
        return tf.where(taken, chosen_if, chosen_else)
"""

from __future__ import annotations

import gast

from transpile.passes import tree
from transpile.passes.analyse.types import Api
from transpile.passes.job import Job
from transpile.passes.tree import Node


def run(job: Job) -> None:
    """Rewrite the function and its prelude in place, and note the imports that they now need."""
    emitter = job.dialect.emitter
    imports = job.preamble.imports
    aliases: dict[str, str] = {}
    taken = {
        *tree.parameters(job.function),
        *(
            n
            for f in tree.walk(job.function)
            if isinstance(f, tree.FUNCTIONS)
            for n in tree.local_names(f)
        ),
    }

    def alias(usual: str) -> str:
        if usual not in aliases:
            dotted, name = emitter.modules[usual], usual
            while name in taken or (
                (job.scope.defines(name) or name in job.names)
                and job.scope.lookup(name) != Api(dotted)
            ):
                name += "_"
            aliases[usual] = name
            if not job.scope.defines(name):
                imports[name] = dotted
        return aliases[usual]

    def fill(template: str, at: Node, **holes: object) -> Node:
        used = {usual: alias(usual) for usual in emitter.modules if f"{usual}." in template}
        return tree.expression(template, at, **used, **holes)

    roots = [*job.preamble.prelude, job.function]
    for node in list(tree.walk(roots))[::-1]:
        form = tree.form(node)
        template = emitter.native(form, node.args) if form else None
        if template is not None:
            holes = dict(zip("abc", node.args)) | {"more": node.args[1:], "rest": node.args[3:]}
            if "dtype" in template:
                holes["dtype"] = fill(emitter.dtype(node.args[-1].value), node)
            tree.become(node, fill(template, node, **holes))
    for node in tree.walk(roots):
        if type(node) is gast.Name and node.id == tree.FORMS:
            node.id = alias("rt")
    job.preamble.runtime_name = (
        alias("rt")
        if job.target.front_end == "file" and job.has_boundary
        else aliases.get("rt", "")
    )


def import_line(name: str, dotted: str) -> str:
    package, _, module = dotted.rpartition(".")
    start = f"from {package} import {module}" if package else f"import {module}"
    return start if module == name else f"{start} as {name}"
