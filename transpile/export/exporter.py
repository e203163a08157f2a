"""The steps of an export: analyse, run eagerly, build, write, load, compare, move into place."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from transpile.compile import declared
from transpile.compile.driver import place_of
from transpile.compile.guarding import FEW_FUNCTIONS
from transpile.compile.planner import Planner
from transpile.compile.precision import Precision
from transpile.compile.verify import Comparison
from transpile.export import ports, reference, request, staging, trials
from transpile.export.builder import Builder
from transpile.export.call import Call
from transpile.export.errors import BUILD, CannotExport
from transpile.export.graph import Built, Format
from transpile.export.lite_files import Lite, stale
from transpile.export.ports import Port
from transpile.export.reference import Output, Outputs, Reference
from transpile.export.request import Request
from transpile.export.result import Exported
from transpile.export.trials import Trial, Trials
from transpile.passes.analyse import effects
from transpile.passes.analyse.causes import UNANALYSED, Cause
from transpile.runtime import backends
from transpile.runtime.errors import BuildError, Problem, TranspileError
from transpile.runtime.objects import signature
from transpile.runtime.objects.guards import Guards
from transpile.runtime.objects.scan import TooMuchCode

_MODULES = {request.MINDIR: "mindir", request.SAVED_MODEL: "saved_model", request.TFLITE: "tflite"}


def export(
    planner: Planner,
    bound: Sequence[Any],
    path: Any,
    args: Sequence[Any],
    options: Mapping[str, Any],
) -> Exported:
    asked = request.parse(path, options, planner.options)
    try:
        _check_framework(planner, [*bound, *args, asked.kwargs], asked)
        staging.check(asked.path, asked.format)
        backend = backends.load(asked.framework)
        _check_setting(planner, bound, backend)
        return _Export(Call(planner, bound, args, asked, backend), asked).run()
    except CannotExport as error:
        raise TranspileError(_problem(planner, error)) from error.__cause__


def _problem(planner: Planner, error: CannotExport) -> Problem:
    file, line = place_of(error.line, planner.place)
    name = planner.function.__qualname__.rpartition("<locals>.")[2]
    return Problem(file, line, error.code, f"`{name}` can't be exported: {error.cause}", error.fix)


def _check_framework(planner: Planner, values: list[Any], asked: Request) -> None:
    guards = Guards()
    guards.most_functions = FEW_FUNCTIONS
    with contextlib.suppress(TooMuchCode):
        guards.add([planner.function, *values], baked=False)
    tensors = (leaf for _, leaf in ports.walk(values) if signature.is_leaf(leaf, arrays=False))
    given = {backend.NAME for one in tensors if (backend := backends.of_class(type(one)))}
    used = given or guards.frameworks or set(backends.imported())
    if used and asked.framework not in used:
        if asked.framework == "mindspore":
            cause, fix = "TensorFlow", "name a folder for a SavedModel, or a .tflite file"
        else:
            cause, fix = "MindSpore", "name a file that ends in .mindir"
        raise CannotExport(f"it uses {cause}, and the path asks for {asked.format}", fix)


def _check_setting(planner: Planner, bound: Sequence[Any], backend: backends.Backend) -> None:
    context = backend.context()
    if context.nested or context.gradient or context.training or context.replica:
        cause = "`export` was called inside a graph, a gradient or a training step"
        raise CannotExport(cause, "call it from plain Python")
    layer = backend.layer(bound[0]) if bound else None
    if layer is None or planner.function.__name__ != backend.FORWARD:
        return
    model = f"`{type(bound[0]).__name__}`"
    for kind, text, why in layer.effects:
        if kind in (effects.PYTHON, effects.MASK, effects.LOSS) and why not in UNANALYSED:
            raise CannotExport(text.format(model), BUILD if why == Cause.UNBUILT else "remove that")
    if layer.forward and layer.via == "opaque":
        cause = f"calling {model} does more than its `{backend.FORWARD}`, such as casting"
        raise CannotExport(cause, "export a function that calls the model")


def _share_precision(call: Call, asked: Request) -> tuple[str, str, list[str]]:
    """The mode whose casts are in the graph, the mode that the file runs in, and notes on that."""
    mode = asked.options.precision
    if asked.format == request.TFLITE and mode not in ("origin", "fp32"):
        if mode == "mixed_bf16" or asked.options.keep_float32:
            cause = "TensorFlow Lite has no bfloat16, and no precision for single operators"
            raise CannotExport(cause, "use 'fp16' without `keep_float32`, or a SavedModel")
        note = "TensorFlow Lite stores the weights in float16, and a CPU computes in float32"
        return "origin", mode, [note]
    try:
        Precision(call.planner.function, asked.options).check_device(asked.framework)
    except TranspileError:
        if asked.lite is None:
            raise
        note = (
            f"this machine can't run {mode!r}, so only Lite's configuration has it, "
            "and the error is that of the MindIR without it"
        )
        return "origin", "origin", [note]
    return mode, mode, []


class _Export:
    def __init__(self, call: Call, asked: Request) -> None:
        self.call, self.request = call, asked
        module = importlib.import_module(f"transpile.export.{_MODULES[asked.format]}")
        self.form = cast(Format, module)
        shapes = declared.shapes(asked.options.shapes, call.planner.names, call.values)
        self.trials = Trials(call, shapes)
        casts, self.mode, self.notes = _share_precision(call, asked)
        self.graphs = replace(asked, options=replace(asked.options, precision=casts))
        """The request as the graphs are to see it."""
        # Nothing of the user's runs before it is known to have no effect that can't be undone.
        survey = Builder(call, self.graphs, self.form)
        self.effects = survey.transpiled.survey.graph_effects
        weights = {id(one): one for one in survey.guards.variables}.values()
        own = [one for one in weights if backends.of_class(type(one)) is call.backend]
        self.reference = Reference(call, own, calls=2 if self.effects else 1)
        self.random = False
        self.comparison: Comparison
        self.seen: list[tuple[list[Port], list[Output]]]
        """The inputs and outputs of each check."""

    def run(self) -> Exported:
        asked = self.request
        examples = [self.call.another(args) for args in asked.examples]
        buckets = self.trials.variants(self.reference, examples)
        whole = trials.merged(buckets)
        self.random = self._is_random(whole.trials[0])
        variants = buckets if self.form.GRAPH_PER_BUCKET else [whole]
        lite = None if asked.lite is None else Lite(asked, buckets)
        with staging.stage(asked.path) as stage:
            builders = [Builder(self.call, self.graphs, self.form, one) for one in variants]
            while not self._written(builders, stage.path):
                stage.clear()
            made = lite and lite.write(stage.path.parent)
            files = stage.commit()
        first = builders[0]
        return Exported(
            asked.path,
            asked.format,
            files,
            whole.ports,
            _output_ports(first.built.names, [outputs for _, outputs in self.seen]),
            [inputs for inputs, _ in self.seen],
            None if self.random else float(self.comparison.error),
            first.report,
            [
                *self.call.notes,
                *self.notes,
                *first.report.notes,
                *(made.notes if made else stale(asked)),
            ],
            made.command if made else None,
        )

    def _is_random(self, trial: Trial) -> bool:
        """Whether two runs from the same weights differ. A seed that is a weight repeats."""
        draws = [one for one in self.effects if one.kind == effects.RANDOM]
        if not draws:
            return False
        again = self.reference(trial.inputs)[0]
        pairs = zip(again.values(), trial.expected[0].values())
        if self.request.random or all(np.array_equal(a.array, b.array) for a, b in pairs):
            return self.request.random
        cause = f"{draws[0].why}, so the file can't be compared with eager code"
        fix = "put the model in evaluation mode, or pass random=True to check only shapes"
        raise CannotExport(cause, fix, draws[0].line)

    def _written(self, builders: list[Builder], path: Path) -> bool:
        """Write and check the file.

        Returns False if a graph failed, and has moved on to its next strategy.
        """
        built, suspects = [one.built for one in builders], builders
        self.comparison, self.seen = Comparison(self.mode), []
        try:
            self.form.write(built, path, self.request)
            for which, builder in enumerate(builders):
                suspects = [builder]
                self._check(path, built, which, builder.trials())
        except BuildError as error:
            error.late = True
            for builder in suspects:
                builder.compile(error)
            return False
        return True

    def _check(self, path: Path, built: list[Built], which: int, chosen: list[Trial]) -> None:
        run = None
        for trial in chosen:
            try:
                if run is None or self.effects:  # each trial starts from the weights in the file
                    run = self.form.load(path, built, which)
                results = [run(trial.inputs) for _ in trial.expected]
            except Exception as error:
                raise BuildError from error
            for got, wanted in zip(results, trial.expected):
                self._compare(built[which], got, wanted, trial)
            self.seen.append((trial.ports, results[0]))

    def _compare(self, built: Built, got: list[Output], wanted: Outputs, trial: Trial) -> None:
        where = f"for {ports.spell(trial.ports)}"
        if len(got) != len(wanted) or wanted.keys() != set(built.ways):
            cause = f"{where} eager code gives other outputs than the file's {len(got)}"
            raise CannotExport(cause, "return as many tensors for every shape, such as one stack")
        for name, steps, one in zip(built.names, built.ways, got):
            pair = [reference.blank(x) if self.random else x for x in (one, wanted[steps])]
            said = f"{where} the file's `{name}`"
            for difference in reference.differences(self.comparison, pair[0], pair[1], said):
                raise CannotExport(difference, self.comparison.fix())


def _output_ports(names: list[str], seen: list[list[Output]]) -> list[Port]:
    return [
        Port(name, column[0].dtype, ports.common([one.array.shape for one in column]))
        for name, column in zip(names, zip(*seen))
    ]
