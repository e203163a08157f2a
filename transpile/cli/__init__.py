"""The `transpile` command: a module for each subcommand, and the files and settings they share."""

from transpile.cli.entry import main

__all__ = ["main"]
