"""What `export` gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from transpile.export.ports import Port, spell
from transpile.report import Report


@dataclass(frozen=True)
class Exported:
    """A file that was written, loaded again and compared with eager code."""

    path: Path
    format: str
    files: list[Path]
    inputs: list[Port]
    outputs: list[Port]
    """The outputs, in the file's order. A size is None if it differed between the checks."""
    checks: list[list[Port]]
    """The inputs of each comparison."""
    error: float | None
    """The largest difference from eager code, over that output's largest value. None if it draws
    random numbers, and so no values were compared."""
    report: Report = field(repr=False)
    notes: list[str] = field(default_factory=list)
    converter: str | None = None
    """With `lite`, the command that converts the MindIR, to run in its folder."""

    def __str__(self) -> str:
        error = "not measured" if self.error is None else f"{self.error:.2g} of the largest value"
        rows = [
            *(("wrote", str(file)) for file in self.files),
            ("inputs", spell(self.inputs)),
            ("outputs", spell(self.outputs)),
            *(("checked", spell(inputs)) for inputs in self.checks),
            ("error", error),
            *(("note", note) for note in self.notes),
            *([("convert", self.converter)] if self.converter else []),
        ]
        return "\n".join(f"{label:8}{text}" for label, text in rows)
