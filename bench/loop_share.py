"""The share of loops that is rewritten, and why others are kept: `python -m bench.loop_share`.

It asks `explain` about each workload and each MindCV family. A loop counts once, by its place,
and as kept if any model keeps it. Loops that only compute on Python's values are left out.
"""

import argparse
import collections
import os
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from bench import workloads
from bench.isolation import Launcher
from bench.tables import table
from bench.zoo import trial
from transpile import auto_graph
from transpile.passes.sites import Site

_GROUPS = ("first", "carried", "ragged", "models", "programs")
_ROUNDS = 20
_LIBRARIES = {
    "mindspore": "bench.workloads.mindspore_workloads",
    "tensorflow": "bench.workloads.tensorflow_workloads",
    "mindcv": "bench.zoo.mindcv_families",
}


def _sites(function: Any, args: workloads.Arguments) -> list[Site]:
    def call(*args: Any) -> Any:
        return function(*args)

    function(*args)  # which makes the weights
    found = auto_graph(call).explain(*args).sites
    return [site for site in found if site.kind == "loop" and site.code != "L200"]


def _of_workloads(framework: str) -> Iterator[list[Site]]:
    found = []
    for build in (one for g in _GROUPS for one in workloads.builders(framework, g).values()):
        function, make_args = build(_ROUNDS)
        found += _sites(function, make_args(0))
    yield found


def _of_model(module: str, name: str) -> Iterator[list[Site]]:
    yield _sites(*import_module(module).case(name))


def _survey(library: str) -> list[Site]:
    module = _LIBRARIES[library]
    with Launcher(module, Path(os.devnull)) as launcher:
        if "zoo" not in module:
            return launcher.value(_of_workloads, library)
        names = launcher.value(trial.names, module)
        return [site for one in names for site in launcher.run(_of_model, module, one).value or ()]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.loop_share", description=__doc__)
    parser.add_argument("--library", nargs="+", choices=_LIBRARIES, default=[*_LIBRARIES])
    rows, reasons = [], collections.defaultdict(list)
    for library in parser.parse_args().library:
        sites = sorted(_survey(library), key=lambda site: site.strategy == "kept")
        loops = {f"{Path(site.file).name}:{site.line}": site for site in sites}
        kept = {place: site for place, site in loops.items() if site.strategy == "kept"}
        for place, site in kept.items():
            reasons[re.sub("`.*?`", "`…`", site.reason)].append(place)
        share = 1 - len(kept) / len(loops) if loops else 1
        rows.append((library, str(len(loops)), str(len(kept)), f"{share:.0%}"))
    print(table(("Code", "Loops", "Kept", "Rewritten"), rows))
    ranked = sorted(reasons.items(), key=lambda pair: -len(pair[1]))
    listed = [(why, str(len(places)), ", ".join(places)) for why, places in ranked]
    print(table(("Why it is kept", "Loops", "Where"), listed))


if __name__ == "__main__":
    main()
