"""`transpile export`: its arguments, as the options of `f.export`."""

from __future__ import annotations

import argparse
import inspect
import re
from collections.abc import Sequence
from typing import Any

from transpile.cli import examples
from transpile.cli.settings import words
from transpile.display import terminal
from transpile.runtime.errors import TranspileError

_EPILOG = """\
examples:
  transpile export net.py:predict -o net.mindir --input x=float32[2,3] --dynamic x=[0]
  transpile export net.py:model -o saved --input batch.npz --bucket x=[1,64] --bucket x=[1,128]
  transpile export net.py:build() -o net.tflite --example make_arguments

It runs FILE, though not as __main__. Exit status: 0 when done, 2 on an error."""

_SIZES = re.compile(r"\s*(\w+)=\[\s*(-?\d+(?:\s*,\s*-?\d+)*)?\s*\]\s*(?:,|$)")


def _sizes(text: str) -> dict[str, tuple[int, ...]]:
    found = _SIZES.findall(text)
    if not found or _SIZES.sub("", text):
        raise argparse.ArgumentTypeError(f"{text!r} isn't like x=[1,64] or x=[1,64],mask=[1,64]")
    return {name: tuple(map(int, re.findall(r"-?\d+", sizes))) for name, sizes in found}


def _axes(text: str) -> bool | dict[str, tuple[int, ...]]:
    return text == "all" if text in ("all", "none") else _sizes(text)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} isn't like KEY=VALUE")
    return key, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="transpile export",
        description="Write a function's rewritten graph as a file, and check that against eager.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("target", metavar="FILE:NAME", help="a function, a model or its method; build() calls")
    add("-o", "--output", required=True, metavar="PATH", help=".mindir, .tflite or a folder")
    add("-q", "--quiet", action="store_true", help="report only errors")
    add = parser.add_argument_group("example arguments").add_mutually_exclusive_group().add_argument
    add(
        "--input",
        action="append",
        default=[],
        metavar="SPEC",
        help="x=float32[2,3], x=file.npy, file.npz, or a Python value as in k=5; may be repeated",
    )
    add("--example", metavar="NAME", help="a function in FILE that returns the arguments")
    add = parser.add_argument_group("the file").add_argument
    add(
        "--dynamic",
        action="append",
        type=_axes,
        metavar="AXES",
        help="axes of any size, as in x=[0,1]; or all, or none",
    )
    add(
        "--bucket",
        action="append",
        type=_sizes,
        metavar="SHAPES",
        help="one set of shapes, as in x=[1,64],mask=[1,64]; repeat it for each",
    )
    add("--weights", choices=("inside", "external"), help="where the weights go")
    add("--input-names", action="append", metavar="NAMES", help="in place of the parameters'")
    add("--output-names", action="append", metavar="NAMES", help="one for each output")
    add("--precision", metavar="MODE", help="origin, fp32, fp16, mixed_fp16 or mixed_bf16")
    add("--keep-float32", action="append", metavar="OPERATORS", help="leave these in float32")
    add("--optimize", metavar="GOAL", help="balanced, first_call or steps")
    add("--device", help="the one that it will run on: cpu, gpu or ascend")
    add("--random", action="store_true", help="it draws random numbers; check only shapes")
    add = parser.add_argument_group("MindSpore Lite").add_argument
    add("--lite", action="store_true", help="write its configuration beside the MindIR")
    add(
        "--lite-option",
        action="append",
        type=_setting,
        metavar="KEY=VALUE",
        help="one more of its options, as in ge.exec.formatMode=1; implies --lite",
    )
    return parser


def _dynamic(given: list[Any]) -> Any:
    if len(given) == 1:
        return given[0]
    if any(isinstance(one, bool) for one in given):
        raise TranspileError("`--dynamic all` and `none` stand alone\n  help: drop the others")
    pairs = [pair for one in given for pair in one.items()]
    return {name: [a for n, axes in pairs if n == name for a in axes] for name, _ in pairs}


def _buckets(given: list[dict[str, tuple[int, ...]]]) -> dict[str, list[tuple[int, ...]]]:
    if any(one.keys() != given[0].keys() for one in given):
        raise TranspileError(
            "each `--bucket` must name the same inputs\n"
            "  help: give a whole bucket in one, as in --bucket x=[1,64],mask=[1,64]"
        )
    return {name: [one[name] for one in given] for name in given[0]}


def _options(flags: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `export` that the flags give. The others stay the decorator's."""
    found = {name: getattr(flags, name) for name in ("weights", "precision", "optimize", "device")}
    found |= {
        "dynamic": flags.dynamic and _dynamic(flags.dynamic),
        "buckets": flags.bucket and _buckets(flags.bucket),
        "keep_float32": words(flags.keep_float32),
        "inputs": words(flags.input_names),
        "outputs": words(flags.output_names),
        "random": flags.random,
        "lite": dict(flags.lite_option or ()) or flags.lite,
    }
    return {name: value for name, value in found.items() if value is not None}


def _exportable(target: Any, name: str) -> Any:
    """Return the target as something that has `export`.

    If the user has decorated it, their options hold.
    """
    from transpile import auto_graph
    from transpile.runtime import backends

    if isinstance(target, type):
        raise TranspileError(
            f"`{name}` is a class\n  help: name a model that has its weights, or write {name}()"
        )
    backend = backends.of_class(type(target))
    forward = backend.FORWARD if backend and backend.layer(target) else ""
    if not hasattr(getattr(target, forward, target), "cache_info"):
        target = auto_graph(target)
    return getattr(target, forward, target)


def _call(function: Any, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Return the example's positional and keyword arguments. Each goes by keyword if it can."""
    parameters = inspect.signature(function).parameters
    kinds = {name: one.kind for name, one in parameters.items()}
    first = [n for n in kinds if n in given and kinds[n] is inspect.Parameter.POSITIONAL_ONLY]
    options: dict[str, Any] = {}
    if [*kinds.values()][:1] == [inspect.Parameter.VAR_POSITIONAL]:
        tensors = [name for name, value in given.items() if hasattr(value, "shape")]
        first = [name for name in tensors if name not in [*kinds][1:]]
        options["inputs"] = first if first == tensors else None
    options["kwargs"] = {name: value for name, value in given.items() if name not in first}
    return [given[name] for name in first], options


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    flags = parser.parse_args(arguments)
    file, _, name = flags.target.rpartition(":")
    if not file or not name:
        parser.error("name a file and something in it, as in net.py:predict")
    if not flags.input and not flags.example:
        parser.error("give example arguments, with --input or --example")
    options, given = _options(flags), examples.parse(flags.input)
    with examples.loaded(file) as script:
        function = _exportable(script.find(name), name)
        if flags.example:
            given = script.find(flags.example.removesuffix("()") + "()")
        if isinstance(given, dict):
            args, implied = _call(function, given)
        else:
            args, implied = list(given) if isinstance(given, tuple) else [given], {}
        exported = function.export(flags.output, *args, **implied | options)
    if not flags.quiet:
        terminal.report(str(exported).split("\n"))
    return 0
