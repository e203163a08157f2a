"""Run each model eagerly and under `auto_graph`, and list those that fall short of plain jit."""

from __future__ import annotations

import argparse
import collections
import sys
import tempfile
from pathlib import Path

from bench.isolation import Launcher
from bench.tables import number, table
from bench.zoo import trial
from bench.zoo.trial import Status, Trial

LIBRARIES = {
    "mindcv": "bench.zoo.mindcv_families",
    "keras": "bench.zoo.keras_applications",
    "keras_hub": "bench.zoo.keras_hub_backbones",
    "mindspore_steps": "bench.workloads.mindspore_models",
    "tensorflow_steps": "bench.workloads.tensorflow_models",
}
_LIMIT_S = 600


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.zoo", description=__doc__)
    parser.add_argument("--library", nargs="+", choices=LIBRARIES, default=[*LIBRARIES])
    parser.add_argument("--model", nargs="+", help="only those whose name has one of these words")
    parser.add_argument("--jit", action="store_true", help="time plain jit on every model too")
    options = parser.parse_args(argv)
    counts = {name: _sweep(LIBRARIES[name], options.model, options.jit) for name in options.library}
    rows = [
        (name, str(found.total()), *(str(found[one]) for one in Status))
        for name, found in counts.items()
    ]
    print(table(("Library", "Models", *(one.value for one in Status)), rows))
    return int(any(found[one] for found in counts.values() for one in trial.FAULTS))


def _sweep(module: str, words: list[str] | None, jit: bool) -> collections.Counter[Status]:
    counts = collections.Counter[Status]()
    with tempfile.TemporaryDirectory() as folder, Launcher(module, Path(folder, "log")) as launcher:
        listed = launcher.run(trial.names, module)
        if listed.value is None:
            sys.exit(f'error: {listed.error}\n  help: pip install ".[models]" -c constraints.txt')
        for name in listed.value:
            if words is None or any(word.lower() in name.lower() for word in words):
                outcome = launcher.run(trial.run, module, name, jit, limit_s=_LIMIT_S)
                found: Trial = outcome.value or Trial(Status.NO_EAGER)
                found.note += outcome.error + f"no answer in {_LIMIT_S} s" * outcome.capped
                counts[found.status] += 1
                print(_line(name, found), flush=True)
    return counts


def _line(name: str, found: Trial) -> str:
    times = [("first call", found.first_s), ("plain jit's", found.jit_s)]
    parts = [found.status.value, *(f"{what} {number(s)} s" for what, s in times if s is not None)]
    return f"{name}: {'; '.join(filter(None, [*parts, *found.shared, found.note]))}"


if __name__ == "__main__":
    sys.exit(main())
