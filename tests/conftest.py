"""Fixtures that let one test run on both frameworks."""

import contextlib
import importlib
import inspect
import os
import re
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np
import pytest

from tests import oracle
from transpile import FallbackWarning, auto_graph, transpile_source
from transpile.cli import main
from transpile.passes import pipeline
from transpile.passes.sites import Obstacle, Refusal

ROOT = Path(__file__).parent.parent

IMPORTS = {
    "mindspore": "import mindspore as ms\nimport numpy as np\nfrom mindspore import nn, ops\n",
    "tensorflow": "import keras\nimport numpy as np\nimport tensorflow as tf\n",
}

# What `$name` in a test's program stands for, on MindSpore and on TensorFlow. There is
# also `$assign(weight, value)`.
SPELLINGS = {
    "Dense": ("nn.Dense", "(lambda _, units: keras.layers.Dense(units))"),
    "Layer": ("nn.Cell", "keras.layers.Layer"),
    "List": ("nn.CellList", "list"),
    "Sequential": ("nn.SequentialCell", "keras.Sequential"),
    "Tensor": ("ms.Tensor", "tf.Tensor"),
    "Variable": ("ms.Parameter", "tf.Variable"),
    "argmax": ("ops.argmax", "tf.argmax"),
    "concat": ("ops.cat", "tf.concat"),
    "cumsum": ("ops.cumsum", "tf.cumsum"),
    "forward": ("construct", "call"),
    "jit": ("ms.jit", "tf.function"),
    "log": ("ops.log", "tf.math.log"),
    "matmul": ("ops.matmul", "tf.matmul"),
    "rand": ("ops.rand", "tf.random.uniform"),
    "sqrt": ("ops.sqrt", "tf.sqrt"),
    "stack": ("ops.stack", "tf.stack"),
    "sum": ("ops.sum", "tf.reduce_sum"),
    "tanh": ("ops.tanh", "tf.tanh"),
    "tensor": ("ms.Tensor", "tf.constant"),
}


class Kit:
    """Writes, loads and checks programs on one framework."""

    def __init__(self, framework, folder):
        self.framework, self.folder = framework, folder
        self.random = np.random.default_rng(0)

    @property
    def library(self):
        return importlib.import_module(self.framework)

    def pick(self, mindspore, tensorflow):
        return mindspore if self.framework == "mindspore" else tensorflow

    def spell(self, text, **more):
        text = re.sub(r"\$assign\((\w+), ", self.pick(r"ops.assign(\1, ", r"\1.assign("), text)
        words = {name: self.pick(*pair) for name, pair in SPELLINGS.items()}
        return Template(textwrap.dedent(text)).substitute(words | more)

    def source(self, text, **more):
        return IMPORTS[self.framework] + self.spell(text, **more)

    def load(self, text, **more):
        """The program as a module. It may use `auto_graph` without importing it."""
        source = "from transpile import auto_graph\n" + self.source(text, **more)
        return oracle.load(source, self.folder)

    def emit(self, text, **more):
        """The program as a transpiled module, in which something was rewritten."""
        result = transpile_source(self.source(text, **more))
        assert any(site.strategy != "kept" for site in result.sites), result
        return oracle.load(result.code, self.folder)

    def through(self, front_end, text, **more):
        """The program as a module whose `f` has been through one front end of the transpiler."""
        if front_end == "source":
            return self.emit(text, **more)
        module = self.load(text, **more)
        module.f = auto_graph(module.f)
        return module

    def tensor(self, values, dtype=np.float32):
        return oracle.tensor(self.framework, np.asarray(values, dtype))

    def normal(self, *shape):
        return self.tensor(self.random.standard_normal(shape))

    def line(self, module, text):
        lines = inspect.getsource(module).splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)

    def strategies(self, function, *args, kind="loop"):
        report = function.explain(*args)
        assert report.compiled, str(report)
        sites = [site for site in report.sites if site.kind == kind]
        return [site.strategy for site in sites if site.code not in ("L200", "B200")]

    def assert_fired(self, function, *args, kind="loop"):
        found = self.strategies(function, *args, kind=kind)
        assert found and "kept" not in found, str(function.explain(*args))

    def assert_compiled(self, function):
        info = function.cache_info()
        assert info.compiles and not info.eager_calls, info

    def check(self, function, *args, kind="loop", gradients=False):
        """A decorated function equals eager, with every site of one kind rewritten."""
        oracle.assert_same(function(*args), function.eager(*args))
        self.assert_fired(function, *args, kind=kind)
        if gradients:
            self.check_gradients(function, function.eager, *args)
        self.assert_compiled(function)

    def check_gradients(self, function, eager, *args):
        expected = oracle.gradients(self.framework, eager, args)
        actual = oracle.gradients(self.framework, function, args)
        assert all(np.isfinite(oracle.to_numpy(one)).all() for one in expected)
        oracle.assert_same(actual, expected, "gradients", slack=5)

    def weight_gradients(self, function, weights, *args):
        """The gradients of the sum of the result's squares."""
        if self.framework == "mindspore":
            differentiate = self.library.grad(
                lambda *args: (function(*args) ** 2).sum(), None, weights
            )
            return list(oracle.despite_backend_fault(lambda: differentiate(*args)))
        with self.library.GradientTape() as tape:
            loss = self.library.reduce_sum(function(*args) ** 2)
        return tape.gradient(loss, weights)

    @contextlib.contextmanager
    def fallbacks(self):
        """A list that holds the text of every `FallbackWarning` once the block ends."""
        messages = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield messages
        messages += [str(one.message) for one in caught if one.category is FallbackWarning]


def _kit(framework, folder):
    pytest.importorskip(framework)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield Kit(framework, folder)


@pytest.fixture(params=oracle.FRAMEWORKS)
def kit(request, tmp_path):
    """Each framework in turn. A `FallbackWarning` that the test doesn't expect is an error."""
    yield from _kit(request.param, tmp_path)


@pytest.fixture
def ms_kit(tmp_path):
    yield from _kit("mindspore", tmp_path)


@pytest.fixture
def tf_kit(tmp_path):
    yield from _kit("tensorflow", tmp_path)


@pytest.fixture(params=[False, True], ids=["unseeded", "seeded"])
def any_seed(request, kit, monkeypatch):
    """Runs a test without and with the framework's global seed, which doesn't outlast it."""
    if request.param and kit.framework == "mindspore":
        monkeypatch.setattr(importlib.import_module("mindspore.common.seed"), "_GLOBAL_SEED", 1)
    elif request.param:
        kit.library.random.set_seed(1)
        request.addfinalizer(lambda: kit.library.random.set_seed(None))


@pytest.fixture(params=["decorator", "source"])
def front_end(request):
    return request.param


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in the test's folder, with this checkout importable."""

    def run(*arguments, **environment):
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": path, **environment},
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


@pytest.fixture(autouse=True, scope="session")
def _no_tables_of_the_user(tmp_path_factory):
    """The planner goes by the shipped cost tables, whatever `transpile tune` has saved here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRANSPILE_COSTS_DIR", str(tmp_path_factory.mktemp("costs")))
        yield


@pytest.fixture(autouse=True)
def _no_pass_crashes(request, monkeypatch):
    """The product falls back after a crash, which a test of results alone would never notice."""
    usual, crashes = pipeline.transpile, []

    def watched(*args):
        try:
            return usual(*args)
        except Refusal as refusal:
            crashes.extend([refusal] * (refusal.obstacle is Obstacle.FAULT))
            raise

    monkeypatch.setattr(pipeline, "transpile", watched)
    yield
    request.node.user_properties.append(("retries", len(oracle.RETRIED)))
    oracle.RETRIED.clear()
    if crashes and not request.node.get_closest_marker("pass_may_crash"):
        raise crashes[0]


def pytest_terminal_summary(terminalreporter):
    reports = [one for some in terminalreporter.stats.values() for one in some]
    ended = [one for one in reports if getattr(one, "when", "") == "teardown"]
    retries = sum(dict(one.user_properties).get("retries", 0) for one in ended)
    crashes = len(terminalreporter.stats.get("rerun", ()))
    terminalreporter.write_line(f"MindSpore's known faults: {retries} races, {crashes} crashes")


class Done(NamedTuple):
    status: int
    out: bytes
    err: str


@pytest.fixture
def cli(capsysbinary):
    """Runs the `transpile` command in this process."""

    def run(*arguments):
        try:
            status = main([str(one) for one in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsysbinary.readouterr()
        assert b"Traceback" not in err and b"transpile itself failed" not in err
        return Done(status, out, err.decode())

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into the test's folder, which becomes the current one."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return tmp_path

    return write


_RERUN = set()


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem, report, sched):
    """MindSpore may crash where a kernel raises inside a loop: see docs/differences.md."""
    if "is_not_clamped[mindspore" in crashitem and crashitem not in _RERUN:
        _RERUN.add(crashitem)
        sched.mark_test_pending(crashitem)
        report.outcome = "rerun"


def pytest_report_teststatus(report):
    return ("rerun", "R", "RERUN") if report.outcome == "rerun" else None


@pytest.fixture(autouse=True)
def _unsettled_softmax():
    """An earlier test may have had an operator fail, on which MindSpore forgets its gradients."""
    oracle.settle_softmax.cache_clear()
