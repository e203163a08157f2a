"""Each thing that can go wrong gets a message that names the cause and the fix."""

import contextlib
import gc
import importlib
import signal
import textwrap

import numpy as np
import pytest

from tests.oracle import FRAMEWORKS, assert_same, tensor
from transpile import TranspileError, auto_graph, transpile_source
from transpile.runtime import build_context

PROGRAM = "def f(xs):\n    return $stack([$tanh(x) for x in xs])\n"

BOTH = """
    import tensorflow as tf

    def f(xs, ys):
        return [ops.tanh(x) for x in xs], [tf.tanh(y) for y in ys]
"""


def without_a_file(kit):
    names = {}
    exec(kit.source(PROGRAM), names)
    return names["f"]


def last_error(done):
    """The message of the `TranspileError` that ended a process."""
    assert done.returncode == 1
    assert "TranspileError: " in done.stderr, done.stderr
    return done.stderr.rpartition("TranspileError: ")[2]


def test_function_without_source_runs_eagerly_and_warns_once(kit):
    f, xs = auto_graph(without_a_file(kit)), kit.normal(4, 3)
    with kit.fallbacks() as messages:
        for _ in range(2):
            assert_same(f(xs), f.eager(xs))
    (message,) = messages
    assert "source" in message and "help: define it in a file" in message


def test_function_without_source_is_an_error_when_strict(kit):
    with pytest.raises(TranspileError, match="source"):
        auto_graph(without_a_file(kit), strict=True)(kit.normal(4, 3))


def test_file_edited_after_import_is_not_trusted(kit):
    module, xs = kit.load(PROGRAM), kit.normal(4, 3)
    path = kit.folder / module.__file__
    path.write_text(path.read_text().replace("for x in", "* 2.0 for x in"))
    with kit.fallbacks() as messages:
        assert_same(auto_graph(module.f)(xs), module.f(xs))
    (message,) = messages
    assert "changed" in message


@pytest.mark.parametrize("target", [3, len, dict])
def test_decorating_something_else(target):
    with pytest.raises(TranspileError, match="help: give it a Python function"):
        auto_graph(target)


def test_wrong_arguments_are_a_type_error(kit):
    with pytest.raises(TypeError, match=r"f\(\) missing .*'xs'"):
        auto_graph(kit.load(PROGRAM).f)()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_framework_is_not_installed(python, tmp_path, framework):
    script = f"""
        import sys
        from importlib.machinery import PathFinder

        class Without(PathFinder):
            @classmethod
            def find_spec(cls, name, path=None, target=None):
                if name not in ("mindspore", "tensorflow", "keras"):
                    return super().find_spec(name, path, target)

        sys.meta_path[sys.meta_path.index(PathFinder)] = Without

        from transpile import auto_graph

        @auto_graph(framework={framework!r})
        def f(xs):
            return [x * 2 for x in xs]

        f([1, 2])
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    message = last_error(python("script.py"))
    assert f"{framework} isn't installed" in message and "pip install" in message


def test_numpy_2_beside_mindspore(ms_kit, python):
    script = """
        from transpile import auto_graph

        xs = ms.Tensor(np.ones((4, 3), np.float32))
        np.__version__ = "2.1.0"
        auto_graph(f)(xs)
    """
    (ms_kit.folder / "script.py").write_text(ms_kit.source(PROGRAM) + textwrap.dedent(script))
    message = last_error(python("script.py"))
    assert "NumPy 2" in message and "numpy<2" in message


@pytest.mark.usefixtures("tf_kit")
def test_both_frameworks_in_one_function(ms_kit):
    f = auto_graph(ms_kit.load(BOTH).f)
    args = ms_kit.normal(4, 3), tensor("tensorflow", np.ones((4, 3), np.float32))
    with ms_kit.fallbacks() as messages:
        assert_same(f(*args), f.eager(*args))
    (message,) = messages
    assert "both MindSpore and TensorFlow" in message and "help: split" in message


def test_both_frameworks_in_one_function_of_a_file(ms_kit):
    source = ms_kit.source(BOTH)
    result = transpile_source(source)
    assert result.code == source
    assert "both MindSpore and TensorFlow" in result.notes[0]
    with pytest.raises(TranspileError, match="both"):
        transpile_source(source, functions=["f"])


def test_framework_option_that_contradicts_the_code(kit):
    other = kit.pick("tensorflow", "mindspore")
    pytest.importorskip(other)
    with pytest.raises(TranspileError, match=f"uses {kit.framework}.*set to {other}"):
        auto_graph(kit.load(PROGRAM).f, framework=other, strict=True)(kit.normal(4, 3))


@pytest.mark.parametrize(
    ("source", "line"), [("x = 1\ndef f(:\n    pass\n", 2), ("if x:\npass\n", 2), ("x = '\n", 1)]
)
def test_syntax_error(source, line):
    with pytest.raises(TranspileError, match=rf"(?s)^model.py:{line}: syntax error.*help: "):
        transpile_source(source, filename="model.py")


def test_unknown_framework():
    with pytest.raises(TranspileError, match="did you mean 'tensorflow'"):
        transpile_source("", "tensorflw")


@pytest.mark.parametrize("swallowed", [False, True])
def test_an_interrupt_ends_a_build_and_leaves_the_process_as_it_was(kit, monkeypatch, swallowed):
    """The frameworks catch some interrupts, and turn others into errors of their own."""
    internals = importlib.import_module(f"transpile.runtime.{kit.framework}._internals")
    owner, name = (
        (internals.Parser, "parse")
        if kit.framework == "mindspore"
        else (internals.FuncGraph, "_create_op_internal")
    )
    usual, handler = getattr(owner, name), signal.getsignal(signal.SIGINT)
    f = auto_graph(kit.load("def f(xs):\n    return [$tanh(x) for x in xs]\n").f)
    patched, xs = build_context.patched, kit.normal(4, 3)

    @contextlib.contextmanager
    def interrupted(*patches):
        with patched(*patches):
            if getattr(owner, name) is not usual:
                try:
                    signal.raise_signal(signal.SIGINT)
                except KeyboardInterrupt:
                    if not swallowed:
                        raise RuntimeError("the framework's own words") from None
            yield

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(build_context, "patched", interrupted)
        f(xs)
    assert getattr(owner, name) is usual and signal.getsignal(signal.SIGINT) is handler
    assert gc.isenabled() and not build_context.has_fallback()
    kit.check(f, xs)
