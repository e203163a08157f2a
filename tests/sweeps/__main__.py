"""The long form: run a whole sweep, and list each silent difference."""

import argparse
import collections
import re
import sys
import tempfile
from pathlib import Path

from bench.isolation import Launcher
from tests.oracle import FRAMEWORKS
from tests.sweeps.tasks import SWEEPS, checked, listed

LIMIT_S = 30


def main():
    parser = argparse.ArgumentParser("python -m tests.sweeps", description=__doc__)
    parser.add_argument("sweep", choices=SWEEPS)
    parser.add_argument("--framework", choices=FRAMEWORKS, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="REGEX", help="the names to check")
    parser.add_argument("--verbose", action="store_true", help="print every verdict")
    options = parser.parse_args()
    task, counts = (options.sweep, options.framework), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        with Launcher(options.framework, Path(folder, "log")) as launcher:
            names = [n for n in launcher.run(listed, *task).value if re.search(options.only, n)]
            while names:
                done = launcher.run(checked, *task, names[:100], options.seed, limit_s=LIMIT_S)
                stopped = [("stopped", done.error or "no answer")] * bool(done.error or done.capped)
                for verdict, why in done.value + stopped:
                    name = names.pop(0)
                    counts[verdict] += 1
                    if why or options.verbose:
                        print(f"{name}: {verdict}: {why}", flush=True)
    print(*(f"{count} {verdict}" for verdict, count in counts.most_common()), sep="; ")
    return bool(counts["differs"])


if __name__ == "__main__":
    sys.exit(main())
