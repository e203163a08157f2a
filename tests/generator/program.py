"""One generated program, and the file that it is saved as."""

import json
from dataclasses import asdict, dataclass

_DETAILS = "# program: "


@dataclass(frozen=True)
class Program:
    """A module that defines `f`, how to call it, and what the transpiler owes it.

    `arguments`, `effects` and `change` are Python text that sees the module's names and the
    makers of `inputs.Inputs`.
    """

    framework: str
    family: str
    form: str
    source: str
    arguments: str  # an expression for the tuple of arguments
    effects: str  # an expression for the state that a call may change, besides its arguments
    change: str  # a statement to run between two calls
    lines: list[int]  # of the loops and branches that must be rewritten
    compiles: bool  # False where running eagerly is a right answer
    raises: bool
    differentiable: bool
    dtype: str
    special: bool  # whether inputs hold NaN and inf
    seed: int

    def dumps(self):
        """The source, line numbers unchanged, with everything else in a last comment."""
        details = asdict(self)
        return f"{details.pop('source')}{_DETAILS}{json.dumps(details)}\n"

    @classmethod
    def loads(cls, text):
        source, _, details = text.rpartition(_DETAILS)
        return cls(source=source, **json.loads(details))

    def listing(self):
        """The program for a reader, with a star on each line that must be rewritten."""
        numbered = [
            f"{number:3}{'*' if number in self.lines else ' '} {line}"
            for number, line in enumerate(self.source.splitlines(), 1)
        ]
        values = f"{self.dtype}{' with NaN and inf' if self.special else ''}"
        text = [f"{self.framework} {self.family}.{self.form}", *numbered]
        text.append(f"arguments, in {values}: {self.arguments}")
        if self.change:
            text.append(f"between the calls: {self.change}")
        return "\n".join(text)
