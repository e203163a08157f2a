"""Show a function after each pass that changes it: `python -m tests.stages FILE`.

The file's last function is compiled for its default arguments, in which `ones(4, 3)` makes a
tensor. `ms`, `nn` and `ops`, or `tf` and `keras`, need no import. The function may be under
`@auto_graph(...)` for its options, and the comment `# under a tape` has its gradient recorded.
"""

import ast
import inspect
import re
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tests import oracle
from transpile import auto_graph
from transpile.passes import pipeline, tree
from transpile.passes.emit import printer

_IMPORTS = {
    "mindspore": "import mindspore as ms\nfrom mindspore import nn, ops\n"
    "def ones(*shape): return ops.ones(shape)\n",
    "tensorflow": "import keras, tensorflow as tf\ndef ones(*shape): return tf.ones(shape)\n",
}
_ALWAYS = "import itertools, typing\nfrom transpile import auto_graph\n"


class Stage(NamedTuple):
    phase: str
    run: object
    files: set
    """Those whose code ran in the pass."""
    text: str


def _text(job):
    statements = [tree.clone(one) for one in (*job.preamble.prelude, job.function)]
    for node in tree.walk(statements):
        if tree.identifier(node) == tree.FORMS:
            node.id = "RT"
    lines = (line for one in statements for line in printer.to_text(one, {}, "    ").lines)
    return textwrap.dedent("\n".join(filter(str.strip, lines)))


def stages(source):
    """The passes that changed the tree, in the attempt that was compiled."""
    framework = "tensorflow" if re.search(r"\b(tf|keras)\.", source) else "mindspore"
    found = []

    def recorded(phase, run):
        def watched(job):
            if run is first:
                found.clear()
            before, files = _text(job), set()
            sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
            try:
                run(job)
            finally:
                sys.setprofile(None)
            if _text(job) != before:
                found.append(Stage(phase, run, files, _text(job)))

        return watched

    first = next(iter(pipeline.PHASES.values()))[0]
    phases = {name: [recorded(name, run) for run in runs] for name, runs in pipeline.PHASES.items()}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(pipeline.PHASES, phases):
        module = oracle.load(_ALWAYS + _IMPORTS[framework] + source, folder)
        f = getattr(module, ast.parse(source).body[-1].name)
        f = f if hasattr(f, "explain") else auto_graph(f, strict=True)
        args = [one.default for one in inspect.signature(f).parameters.values()]
        if "# under a tape" in source:
            oracle.gradients(framework, f, args)
        else:
            assert f.explain(*args).compiled
    return found


if __name__ == "__main__":
    for stage in stages(Path(sys.argv[1]).read_text()):
        print(f"# {stage.phase}: {stage.run.__module__}.{stage.run.__name__}\n{stage.text}\n")
