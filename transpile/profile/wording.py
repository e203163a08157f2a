"""A profile's figures in words, for the terminal and the page alike."""

from __future__ import annotations

import os
import shlex
import signal

from transpile.passes.analyse.memory import amount
from transpile.profile import events
from transpile.profile.results import Cause, Compile, Function, Profile

_OUTCOMES = {
    events.DIVIDED: "was divided into Python and regions",
    events.FAILED: "failed",
    events.UNFINISHED: "was under way when the process ended",
}


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if (number := float(f"{seconds / size:.3g}")) >= 1:
            return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f} {unit}"
    return "0 s"


def size(count: float, sign: str = "") -> str:
    """An amount of memory, to the nearest MiB. With the `sign` "+", a growth says so."""
    rounded = round(count / 2**20) << 20
    return ("-" if rounded < 0 else sign) + amount(abs(rounded))


def share(seconds: float, profile: Profile) -> str:
    part = seconds / profile.seconds
    return "<1%" if 0 < part < 0.005 else f"{part:.0%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def path(file: str) -> str:
    """Return a file's path, relative if it is under the working folder."""
    return os.path.normpath(file).removeprefix(os.path.join(os.getcwd(), ""))


def place(function: Function) -> str:
    file = os.path.basename(function.file) if function.library else path(function.file)
    return f"{file}:{function.line}" + ", in a library" * function.library


def command(profile: Profile) -> str:
    return shlex.join(profile.run.command)


def ending(profile: Profile) -> str:
    status = profile.run.status
    if status >= 0:
        return f"exit status {status}"
    return f"killed by signal {-status} ({signal.strsignal(-status)})"


def cause(one: Cause) -> str:
    return one.text + (", and the like" if one.times > 1 and " from " in one.text else "")


def outcome(one: Compile) -> str:
    """What there is to say besides that it was built."""
    if one.outcome == events.EAGER:
        return one.detail or "it runs eagerly, since a graph wouldn't repay it"
    said = ": ".join(filter(None, [_OUTCOMES.get(one.outcome), one.detail]))
    return said or (f"inside the compile of `{one.inside}`" if one.inside else "")


def nodes(function: Function) -> str:
    counts = sorted({one.nodes for one in function.built if one.nodes is not None})
    return " to ".join(f"{count:,}" for count in dict.fromkeys(counts[:1] + counts[-1:]))


def other_calls(function: Function) -> list[str]:
    nouns = {events.FIRST: "first run", events.EAGER: "eager call", events.RAISED: "failed call"}
    nouns[events.DIVIDED] = "divided call"
    found = {noun: function.durations(kind) for kind, noun in nouns.items()}
    return [
        f"{plural(len(times), noun)} in {duration(sum(times))}"
        for noun, times in found.items()
        if times
    ]


def growth(function: Function, profile: Profile) -> str:
    return size(sum(map(profile.growth, function.compiles)), "+")


def is_ours(function: Function) -> bool:
    return function.compiler in (events.DECORATOR, events.EMITTED)


NOTHING = (
    "nothing was compiled: the script called no `auto_graph`, `rt.jit`, `ms.jit` or `tf.function`"
)
