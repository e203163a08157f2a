"""In a notebook, a report is the source beside the generated code."""

import os
import re

import pytest

from tests.conftest import ROOT
from tests.test_profile import HOSTILE, Page


def test_in_an_ipython_kernel(ms_kit):
    manager = pytest.importorskip("jupyter_client.manager")
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "IPYTHONDIR": str(ms_kit.folder)}
    cells = [
        ms_kit.source("from transpile import auto_graph"),
        f"@auto_graph\ndef f(xs):\n    return [ops.tanh(行) for 行 in xs]  # {HOSTILE}",
        "f.explain(ops.ones((4, 3)))",
    ]
    messages = []
    kernel, client = manager.start_new_kernel(
        env=environment, cwd=ms_kit.folder, startup_timeout=120
    )
    try:
        for cell in cells:
            reply = client.execute_interactive(cell, output_hook=messages.append, timeout=120)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    (result,) = (one["content"]["data"] for one in messages if one["msg_type"] == "execute_result")
    shown = Page(result["text/html"])
    assert "script" not in shown.tags
    assert "f is compiled · first call" in shown.text
    assert cells[1].splitlines()[-1] + "L101 loop → broadcast" in shown.text
    assert "Generated code" in shown.text


def test_a_callee_is_shown_and_linked(tf_kit):
    text = """
        def helper(xs):
            return $stack([$tanh(x) for x in xs])

        def unrelated():
            pass

        @auto_graph
        def f(xs):
            return helper(xs) * 2.0
    """
    report = tf_kit.load(text).f.explain(tf_kit.normal(4, 3))
    markup = report._repr_html_()
    shown = Page(markup).text
    assert all(line in shown for line in report.source.splitlines())
    assert shown.index("@auto_graph") < shown.index("def helper(xs):") < shown.index("L101")
    assert "unrelated" not in shown
    original, generated = (
        set(re.findall(r'class="line[^"]* (o\d+)"', half))
        for half in markup.split("Generated code")
    )
    assert generated and generated == original


def test_a_function_that_runs_eagerly(tf_kit):
    text = """
        @auto_graph
        def f(xs):
            print("<b>")
            return xs * 2.0
    """
    shown = Page(tf_kit.load(text).f.explain(tf_kit.normal(4, 3))._repr_html_()).text
    assert 'print("<b>")' in shown and "help: move it out of the function" in shown
    assert "Generated code" not in shown


def test_a_function_without_source(tf_kit):
    module = tf_kit.load("")
    exec("f = auto_graph(lambda xs: [x * 2.0 for x in xs])", vars(module))
    assert "its source isn't available" in Page(module.f.explain([1.0])._repr_html_()).text
