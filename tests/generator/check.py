"""Runs a program eagerly and through one front end of the transpiler, and compares the two."""

import contextlib
import inspect
import io
import random
import re
import tempfile
import warnings
from typing import NamedTuple

import numpy as np

from tests import oracle
from tests.generator.inputs import Inputs
from tests.generator.ties import TieWatch

# Through "eager" the program meets a second copy of itself, which tests the generator.
# "dynamic" is the decorator with dynamic axes, which may give them up but not differ from eager.
FRONT_ENDS = ("decorator", "source", "dynamic", "eager")

# A gradient sums over every iteration and output, so it rounds more than a value does.
GRADIENT_SLACK = 5


def _slack(gradient, dtype):
    """A gradient that is wider than its program has the program's rounding."""
    own = oracle.TOLERANCES[oracle.to_numpy(gradient).dtype.name]
    return GRADIENT_SLACK * max(1, oracle.TOLERANCES.get(dtype, 0) / own)


class Failure(AssertionError):
    """`cause` is short and free of values, so that failures can be grouped by it."""

    def __init__(self, cause, details):
        super().__init__(f"{cause}\n{details}")
        self.cause = cause


class NearTie(Exception):
    """Every input tried left some comparison to rounding, so the program proves nothing."""


class Outcome(NamedTuple):
    result: object
    error: Exception | None
    arguments: list
    effects: object
    printed: list


class Run:
    """One loaded copy of a program, with state of its own."""

    def __init__(self, program, source, folder):
        self.program = program
        self.module = oracle.load(source, folder)
        self.function = self.module.f

    def arguments(self, seed):
        return eval(self.program.arguments, self._names(seed))

    def call(self, seed, change):
        if change:
            exec(self.program.change, self._names(seed + 1))
        arguments, result, error = self.arguments(seed), None, None
        try:
            with _python(seed) as output:
                result = self.function(*arguments)
                _snapshot(result)  # MindSpore runs kernels late, and raises only when they are read
        except Exception as raised:
            error = raised
        effects = eval(self.program.effects, self._names(seed))
        # A Python float may differ in its last digits, as the tensor that it came from may.
        effects = oracle.map_leaves(lambda x: [np.float32(x)] if type(x) is float else x, effects)
        printed = re.split(r"(-?\d+\.\d+)", output.getvalue())
        printed[1::2] = map(np.float32, printed[1::2])
        return Outcome(_snapshot(result), error, *map(_snapshot, (arguments, effects, printed)))

    def gradients(self, seed):
        with _python(seed):
            return oracle.gradients(self.program.framework, self.function, self.arguments(seed))

    def _names(self, seed):
        return {"random": random, "np": np, **Inputs(self.program, seed).names(self.module)}


def _python(seed):
    """Seed Python's sources of values, and return a context that collects what is printed."""
    random.seed(seed)
    np.random.seed(seed)
    return contextlib.redirect_stdout(io.StringIO())


def check(program, front_end, gradients=True):
    """Raise `Failure` unless the program does through `front_end` what it does eagerly."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        if not program.compiles or front_end in ("source", "dynamic"):
            warnings.simplefilter("ignore")
        _Check(program, front_end, folder).run(gradients and program.differentiable)


class _Check:
    def __init__(self, program, front_end, folder):
        self.program = program
        self.front_end = front_end
        self.folder = folder
        self.ours = None
        self.transpiled = None

    def run(self, with_gradients):
        program = self.program
        with self._stage("invalid program"):
            seeds = self._seeds()
            eager = Run(program, program.source, self.folder)
            outcomes = [eager.call(seed, change=index) for index, seed in enumerate(seeds)]
            for outcome in outcomes:
                if outcome.error and not program.raises:
                    raise outcome.error
                assert outcome.error or not program.raises, "eager did not raise"
            gradients = eager.gradients(seeds[-1]) if with_gradients else []

        with self._stage("transpiling"):
            self._through_front_end()
        for index, (seed, expected) in enumerate(zip(seeds, outcomes)):
            with self._stage(("first call", "second call")[index]):
                _assert_same_outcome(self.ours.call(seed, change=index), expected)
        if gradients and all(np.isfinite(oracle.to_numpy(each)).all() for each in gradients):
            with self._stage("gradient"):
                actual = self.ours.gradients(seeds[-1])
                for k, (own, its) in enumerate(zip(actual, gradients, strict=True)):
                    oracle.assert_same(own, its, f"gradients[{k}]", _slack(its, program.dtype))
        if self.front_end == "decorator" and program.compiles:
            with self._stage("report"):
                self._assert_rewritten(self.ours.function.explain(*self.ours.arguments(0)))

    def _seeds(self):
        """Seeds for two calls in a row, in which no comparison is nearly tied."""
        ties = TieWatch(self.program)
        if "watch(" not in ties.source:
            return [0, 2]
        watched = Run(self.program, ties.source, self.folder)
        watched.module.watch = ties.watch
        seeds = []
        for seed in range(0, 80, 2):
            ties.tied = False
            watched.call(seed, change=bool(seeds))
            if not ties.tied:
                seeds.append(seed)
            if len(seeds) == 2:
                return seeds
        raise NearTie

    def _through_front_end(self):
        source = self.program.source
        if self.front_end == "source":
            from transpile import transpile_source

            self.transpiled = transpile_source(source)
            source = self.transpiled.code
        ours = Run(self.program, source, self.folder)
        if self.front_end in ("decorator", "dynamic"):
            from transpile import auto_graph

            dynamic = self._axes(ours) if self.front_end == "dynamic" else None
            ours.function = auto_graph(ours.function, dynamic=dynamic)
        self.ours = ours

    def _axes(self, run):
        """Every axis for some programs, and the first of each argument for the others."""
        if len(self.program.source) % 3 == 0:
            return True
        given = inspect.signature(run.function).bind(*run.arguments(0)).arguments
        return {
            name: [0]
            for name, value in given.items()
            if len(getattr(value, "shape", ())) or (type(value) is list and _are_like(value))
        }

    def _assert_rewritten(self, report):
        assert report.compiled, "not compiled"
        for line in self.program.lines:
            sites = [site for site in report.sites if site.line == line]
            assert sites, f"no site\nat line {line}"
            fired = any(site.strategy != "kept" for site in sites)
            assert fired, f"kept as {sites[0].code}\nat line {line}"

    @contextlib.contextmanager
    def _stage(self, name):
        try:
            yield
        except NearTie:
            raise
        except Exception as error:
            kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
            summary = str(error).strip().partition("\n")[0]
            details = [str(error), self.program.listing(), *self._evidence()]
            raise Failure(f"{name}: {kind}{summary}", "\n\n".join(details)) from error

    def _evidence(self):
        """What the transpiler made of the program, as far as it got."""
        if self.transpiled:
            return [_table(self.transpiled.sites), self.transpiled.code]
        if self.front_end == "eager" or not self.ours:
            return []
        try:
            report = self.ours.function.explain(*self.ours.arguments(0))
            return [f"compiled: {report.compiled}", _table(report.sites), str(report.source)]
        except Exception as error:
            return [f"explain raised {error!r}"]


def _are_like(items):
    looks = {oracle.framework_of(one) and (str(one.shape), one.dtype) for one in items}
    return len(looks) == 1 and all(looks)


def _assert_same_outcome(actual, expected):
    if expected.error is None and actual.error is not None:
        raise actual.error
    if expected.error is not None:
        assert isinstance(actual.error, type(expected.error)), (
            f"raised {type(actual.error).__name__}, expected {type(expected.error).__name__}\n"
            f"{actual.error}"
        )
    oracle.assert_same(actual.result, expected.result)
    oracle.assert_same(actual.arguments, expected.arguments, "arguments")
    oracle.assert_same(actual.effects, expected.effects, "effects")
    oracle.assert_same(actual.printed, expected.printed, "output")


def _snapshot(value):
    """A copy that later calls can't write to."""

    def copy(leaf):
        framework = oracle.framework_of(leaf)
        return oracle.tensor(framework, oracle.to_numpy(leaf)) if framework else leaf

    return oracle.map_leaves(copy, value)


def _table(sites):
    rows = [f"line {site.line}: {site.strategy} {site.code} {site.reason}" for site in sites]
    return "\n".join(rows) or "no sites"
