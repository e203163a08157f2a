"""The long mode: check many generated programs, and save those that fail."""

import argparse
import hashlib
import itertools
import math
import re
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import hypothesis

from tests import oracle
from tests.generator.check import FRONT_ENDS, Failure, NearTie, check
from tests.generator.families import FAMILIES
from tests.generator.program import Program
from tests.generator.strategies import SETTINGS, programs
from tests.oracle import FRAMEWORKS

VERDICTS = ("passed", "failed", "tied")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.generator", description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--framework", choices=FRAMEWORKS)
    mode.add_argument("--replay", type=Path, metavar="FILE", help="check one saved program")
    parser.add_argument("--programs", type=int, default=100, help="in all (default: 100)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--family", choices=FAMILIES, action="append", help="may be repeated")
    parser.add_argument(
        "--front-end",
        choices=FRONT_ENDS,
        help="default: decorator, or the one that a saved program failed at; "
        "eager checks the generator alone",
    )
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--no-gradients", dest="gradients", action="store_false")
    parser.add_argument(
        "--failures",
        type=Path,
        default=Path("build/failures"),
        metavar="DIR",
        help="where failing programs go (default: %(default)s)",
    )
    return parser.parse_args()


def draw(framework, family, count, seed):
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(SETTINGS, max_examples=count)
    @hypothesis.given(programs(framework, family, salt=seed))
    def collect(program):
        drawn.append(program)

    collect()
    return drawn


def in_turn(framework, families, total, seed):
    """Families take turns, so that a run cut short has still met them all."""
    count = max(1, math.ceil(total / len(families)))
    rounds = zip(*(draw(framework, family, count, seed) for family in families))
    return itertools.islice(itertools.chain.from_iterable(rounds), total)


def save(program, front_end, folder):
    text = program.dumps()
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    path = folder / f"{program.framework}-{program.family}-{program.form}-{digest}.{front_end}.py"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def prepare(framework):
    """Eager MindSpore waits milliseconds for its worker thread at each read, unless it has none."""
    if framework == "mindspore":
        import mindspore as ms

        ms.runtime.launch_blocking()


def replay(path, front_end, gradients):
    saved_front_end = Path(path.stem).suffix.lstrip(".")
    front_end = front_end or (saved_front_end if saved_front_end in FRONT_ENDS else "decorator")
    program = Program.loads(path.read_text(encoding="utf-8"))
    prepare(program.framework)
    try:
        check(program, front_end, gradients)
    except Failure as failure:
        traceback.print_tb(failure.__cause__.__traceback__)
        print(failure)
        return 1
    print("passed")
    return 0


def search(options):
    prepare(options.framework)
    front_end = options.front_end or "decorator"
    families = options.family or list(FAMILIES)
    deadline = time.monotonic() + 60 * options.minutes
    counts = {family: Counter() for family in families}
    causes = Counter()
    for program in in_turn(options.framework, families, options.programs, options.seed):
        if time.monotonic() > deadline:
            break
        # Saved before it runs, so that a program that kills the process is left behind.
        path = save(program, front_end, options.failures)
        try:
            check(program, front_end, options.gradients)
            verdict = "passed"
        except NearTie:
            verdict = "tied"
        except Failure as failure:
            verdict = "failed"
            key = program.family, re.sub(r"\b\d+\b|(?<=program_)\w+", "N", failure.cause)[:110]
            if not causes[key]:
                print(f"{key[0]}: {key[1]}  ({path})", flush=True)
            causes[key] += 1
            path.with_suffix(".txt").write_text(str(failure), encoding="utf-8")
        counts[program.family][verdict] += 1
        if verdict != "failed":
            path.unlink()
    summarise(counts, causes)
    return 1 if causes else 0


def summarise(counts, causes):
    print()
    for (family, cause), count in causes.most_common():
        print(f"{count:5} x {family}: {cause}")
    print(f"{'family':16}" + "".join(f"{verdict:>8}" for verdict in VERDICTS))
    for family, count in {**counts, "all": sum(counts.values(), Counter())}.items():
        print(f"{family:16}" + "".join(f"{count[verdict]:8}" for verdict in VERDICTS))


def main():
    options = parse_arguments()
    oracle.RETRIES = 0  # the long mode counts every fault
    if options.replay:
        return replay(options.replay, options.front_end, options.gradients)
    return search(options)


if __name__ == "__main__":
    sys.exit(main())
