"""The command line of `python -m bench`."""

import argparse
from pathlib import Path

from bench import plan
from bench.contenders import ALL
from bench.frameworks import DEVICES, FRAMEWORKS
from bench.workloads import DEFAULT_GROUPS, GROUPS


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="python -m bench",
        description="Time eager code, plain jit, a hand rewrite and auto_graph.",
        epilog="The exit status is 1 if ours, eager or a hand rewrite is wrong or fails.",
    )
    add = result.add_argument
    add("--framework", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    add("--device", nargs="+", choices=DEVICES, default=DEVICES, help="default: each one present")
    add("--mode", nargs="+", choices=plan.MODES, default=plan.MODES, help="default: both")
    add(
        "--workload",
        nargs="+",
        default=list(DEFAULT_GROUPS),
        metavar="NAME",
        help=f"workloads, or the groups {', '.join(GROUPS)} (default: {' '.join(DEFAULT_GROUPS)})",
    )
    add(
        "--contender",
        nargs="+",
        choices=ALL,
        default=ALL,
        metavar="NAME",
        help=f"of {', '.join(ALL)} (default: all); eager always runs, as the check",
    )
    add(
        "--rounds",
        nargs="+",
        type=size,
        help=f"default: {' '.join(map(str, plan.ROUNDS))}, "
        f"{plan.ROUNDS_PER_BLOCK} for each block of a model of several depths, "
        f"and only {plan.HEADLINE_ROUNDS} for gradients and forced strategies",
    )
    add(
        "--limit",
        type=_seconds,
        default=30.0,
        metavar="SECONDS",
        help=f"for one call of a peer (default: 30); "
        f"eager, ours and whole models get {plan.PATIENCE} times that",
    )
    add("--out", type=Path, default=Path(__file__).parent / "results", help="a folder for results")
    add(
        "--no-fork",
        dest="fork",
        action="store_false",
        help="import the framework anew for each measurement, which is slower",
    )
    return result


def size(text: str) -> int:
    if not text.isdecimal() or int(text) < 8:
        raise argparse.ArgumentTypeError("the workloads need a whole number of at least 8")
    return int(text)


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e5:
        raise argparse.ArgumentTypeError("must be above 0 and below 100000")
    return float(text)
