"""Run the command line over the installed frameworks and the standard library, and time it.

    python -m bench.corpus [mindspore tensorflow keras stdlib] [--keep DIR]

Nothing may crash, and every output must parse and be a fixed point. A file with no rewrite must
come out byte for byte as it went in. The exit status is 1 if any of that fails.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from transpile.cli.workers import cores

ROOT = Path(__file__).parent.parent
CORPORA = ("mindspore", "tensorflow", "keras", "stdlib")
_EVERY_FILE = ("--isolated", "--no-respect-gitignore", "--exclude", "site-packages")
_OUR_FAULT = re.compile(r"the (pass `.*`|analysis) failed")
_STARTS = 9
_ONE_IN = 10
"""A file that has no diff is copied with `-o`, and compared, once in this many."""
_LAYER = """

class Block{0}(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.dense = nn.Dense(width, width)
        self.norm = nn.LayerNorm((width,))

    def construct(self, x, mask=None):
        if mask is not None:
            x = x * mask
        return self.norm(x + ops.gelu(self.dense(x)))
"""


@dataclass
class Row:
    name: str
    files: int = 0
    lines: int = 0
    findings: int = 0
    rewritten: int = 0
    refused: int = 0
    """Files that Python itself doesn't compile."""
    check_seconds: float = 0
    diff_seconds: float = 0
    faults: list[str] = field(default_factory=list)


class Command:
    """Runs `transpile` as an installed one runs: in a new process, from cached bytecode."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        self.environment |= {"PYTHONPATH": str(ROOT), "PYTHONPYCACHEPREFIX": str(scratch / "cache")}

    def __call__(self, *arguments: object) -> tuple[subprocess.CompletedProcess[bytes], float]:
        line = [sys.executable, "-m", "transpile", *map(str, arguments)]
        start = time.perf_counter()
        done = subprocess.run(line, cwd=self.scratch, env=self.environment, capture_output=True)
        return done, time.perf_counter() - start


def locate(name: str) -> Path | None:
    if name == "stdlib":
        return Path(sysconfig.get_paths()["stdlib"])
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def compiles(contents: bytes) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(contents, "<corpus>", "exec", dont_inherit=True)
            importlib.util.decode_source(contents)
    except (SyntaxError, ValueError):
        return False
    return True


def _lines(contents: bytes) -> list[bytes]:
    *whole, last = contents.split(b"\n")
    return [line + b"\n" for line in whole] + [last] * bool(last)


def patched(diff: bytes) -> dict[Path, bytes]:
    """What each file that a unified diff names holds once it is applied."""
    found: dict[Path, list[bytes]] = {}
    steps = _lines(diff.replace(b"\n\\ No newline at end of file\n", b"\0\n"))
    old: list[bytes] = []
    new: list[bytes] = []
    position = 0
    for step, following in zip(steps, [*steps[1:], b""]):
        text = step[1:].removesuffix(b"\0\n")
        if step.startswith(b"--- ") and following == b"+++" + step[3:]:
            new += old[position:]
            path = Path(os.fsdecode(step[4:-1]))
            old, new, position = _lines(path.read_bytes()), found.setdefault(path, []), 0
        elif step.startswith(b"@@ "):
            start = int(step.split()[1][1:].partition(b",")[0]) - 1
            new += old[position:start]
            position = start
        elif new or position or not step.startswith(b"+++ "):
            if step[:1] != b"+":
                if old[position] != text:
                    raise ValueError(f"the diff doesn't apply at line {position + 1}")
                position += 1
            new += [text] * (step[:1] != b"-")
    new += old[position:]
    return {path: b"".join(lines) for path, lines in found.items()}


def measure(name: str, folder: Path, transpile: Command, keep: Path | None = None) -> Row:
    paths = [p for p in folder.rglob("*.py") if "site-packages" not in p.relative_to(folder).parts]
    row = Row(name, len(paths), sum(len(_lines(path.read_bytes())) for path in paths))
    checked, row.check_seconds = transpile(
        "check", folder, "--select=ALL", "--format=json", *_EVERY_FILE
    )
    diffed, row.diff_seconds = transpile(folder, "--diff", *_EVERY_FILE)
    findings = json.loads(checked.stdout)
    refused = {one["filename"] for one in findings if one["code"] == "E901"}
    row.findings, row.refused = len(findings) - len(refused), len(refused)
    for line in (checked.stderr + diffed.stderr).decode().splitlines():
        file = line.removeprefix("error: ").partition(":")[0]
        if line.startswith("error: ") and compiles(Path(file).read_bytes()):
            row.faults.append(line)
        elif line.startswith("Traceback") or _OUR_FAULT.search(line):
            row.faults.append(line)
    outputs = patched(diffed.stdout)
    row.rewritten = len(outputs)
    fixable = {Path(one["filename"]) for one in findings if one["fixable"]}
    row.faults += [f"{path}: check and --diff disagree" for path in fixable ^ outputs.keys()]
    row.faults += [f"{path}: doesn't parse" for path, new in outputs.items() if not compiles(new)]
    row.faults += _second_run(folder, paths, outputs, refused, transpile)
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        (keep / f"{name}.diff").write_bytes(diffed.stdout)
        (keep / f"{name}.json").write_bytes(checked.stdout)
    return row


def _second_run(
    folder: Path, paths: list[Path], outputs: dict[Path, bytes], refused: set[str], run: Command
) -> list[str]:
    """Rewrite the patched files, and some of the rest. Each must come out as it went in."""
    before, after = run.scratch / "before" / folder.name, run.scratch / "after" / folder.name
    expected: dict[Path, Path] = {}
    for number, path in enumerate(paths):
        copy = before / path.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        chosen = str(path) not in refused and (path in outputs or number % _ONE_IN == 0)
        copy.write_bytes(outputs.get(path) or path.read_bytes())
        expected |= {after / path.relative_to(folder): copy} if chosen else {}
    wanted = (f"!/{copy.relative_to(before).as_posix()}" for copy in expected.values())
    (before / ".gitignore").write_text("\n".join(["*.py", *wanted]))
    run(before, "-o", after, "--isolated", "--exclude", "site-packages")
    return [
        f"{copy.relative_to(before)}: a second run changes it"
        for path, copy in expected.items()
        if not path.exists() or path.read_bytes() != copy.read_bytes()
    ]


def one_file(transpile: Command) -> list[str]:
    """The time for a file of about 500 lines, from the start of the process to its end."""
    lines = []
    source = (ROOT / "bench" / "programs" / "mindspore_programs.py").read_text()
    example = (ROOT / "examples" / "mindspore_model.py").read_text()
    model = example.replace("Tensor, ops", "Tensor, nn, ops")
    model += "".join(map(_LAYER.format, range((500 - model.count("\n")) // _LAYER.count("\n") + 1)))
    for name, text in (("a model with two loops", model), ("twelve programs of loops", source)):
        path = transpile.scratch / "one.py"
        path.write_text(text)
        transpile(path, "--diff")  # fills the cache of bytecode
        commands = (("check", path), (path, "--diff"))
        times = [statistics.median(transpile(*one)[1] for _ in range(_STARTS)) for one in commands]
        sites = len(json.loads(transpile("check", path, "--format=json")[0].stdout))
        size = text.count("\n")
        lines.append(f"| {name} | {size} | {sites} | {times[0]:.2f} s | {times[1]:.2f} s |")
    return ["| File | Lines | Findings | `check` | `--diff` |", "|---" * 5 + "|", *lines]


def table(rows: list[Row]) -> list[str]:
    total = Row("All")
    for name, value in vars(total).items():
        if isinstance(value, int):
            setattr(total, name, sum(getattr(row, name) for row in rows))
    head = "| Tree | Files | Lines | Findings | Files rewritten | Files that Python rejects"
    return [
        f"{head} | `check`, lines/s | `--diff`, lines/s |",
        "|---" * 8 + "|",
        *(
            f"| {row.name} | {row.files:,} | {row.lines:,} | {row.findings:,} | {row.rewritten:,}"
            f" | {row.refused} | {row.lines / row.check_seconds:,.0f}"
            f" | {row.lines / row.diff_seconds:,.0f} |"
            for row in (*rows, total)
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.corpus", description=__doc__)
    parser.add_argument("trees", nargs="*", help=f"any of {', '.join(CORPORA)}, or folders")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save the diffs and findings here")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        transpile = Command(Path(scratch))
        print(f"Python {sys.version.split()[0]}, {cores()} cores\n", *one_file(transpile), sep="\n")
        for name in options.trees or CORPORA:
            folder = locate(name) if name in CORPORA else Path(name).resolve()
            if folder is None or not folder.is_dir():
                parser.error(f"{name} is neither installed nor a folder")
            print(f"measuring {name}", file=sys.stderr, flush=True)
            rows.append(measure(Path(name).name, folder, transpile, options.keep))
    faults = [fault for row in rows for fault in row.faults]
    print("", *table(rows), "", *faults, f"{len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
