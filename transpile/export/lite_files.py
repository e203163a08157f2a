"""MindSpore Lite's configuration, from the options that the MindIR was written with."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

from transpile.export import trials
from transpile.export.lite import writer
from transpile.export.request import MINDIR, Request
from transpile.export.trials import Variant
from transpile.runtime import settings


def stale(request: Request) -> list[str]:
    """Notes on the configurations that an earlier export has left beside the file."""
    if request.format != MINDIR or request.lite is not None:
        return []
    paths = (request.path.with_suffix(suffix) for suffix in (".acl.cfg", ".ge.cfg"))
    found = [path.name for path in paths if path.exists()]
    return [f"{name} was written for an earlier model; `lite` writes it again" for name in found]


class Lite:
    def __init__(self, request: Request, buckets: Sequence[Variant]) -> None:
        """Raises for a wrong option, before anything is compiled."""
        options, inputs = request.options, trials.merged(buckets).ports
        columns = zip(*(one.ports for one in buckets))
        shapes = {column[0].name: [port.shape for port in column] for column in columns}
        self._configuration = functools.partial(
            writer.configuration,
            request.path.name,
            [(port.name, port.shape) for port in inputs],
            # An input that is dynamic within a bucket has no list of shapes to give.
            buckets={
                name: [[size for size in shape if size is not None] for shape in listed]
                for name, listed in shapes.items()
                if options.shapes.buckets and None not in listed[0]
            },
            precision=options.precision,
            keep_float32=options.keep_float32,
            deterministic=settings.current.deterministic,
            options=request.lite,
        )
        self._configuration(digest="")

    def write(self, folder: Path) -> writer.Configuration:
        """Write the configurations into the folder that holds the MindIR, its weights and nothing
        else.
        """
        digest = hashlib.sha256()
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        made = self._configuration(digest=digest.hexdigest())
        for name, text in made.files.items():
            (folder / name).write_bytes(text.encode())
        return made
