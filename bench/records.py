"""What is measured, and what comes of it."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "capped", "not run", "n/a", "wrong", "failed"]


@dataclass(frozen=True)
class Job:
    """One cell of the results."""

    framework: str
    device: str
    mode: str
    group: str
    workload: str
    rounds: int
    contender: str

    @property
    def gradient(self) -> bool:
        return self.mode == "gradient"

    def __str__(self) -> str:
        return (
            f"{self.framework} {self.device} {self.mode} "
            f"{self.workload}({self.rounds}) {self.contender}"
        )


@dataclass(frozen=True)
class Measurement:
    """Figures are present only where the results agreed with eager's."""

    status: Status
    first_s: float | None = None
    later_s: float | None = None
    later_calls: int = 0
    compiles: int | None = None
    peak_mib: float | None = None
    strategies: tuple[str, ...] = ()
    # The limit that was reached: by the first call if `first_s` is None, or else by a later one.
    cap_s: float | None = None
    note: str = ""


Results = dict[Job, Measurement]
