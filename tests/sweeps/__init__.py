"""Sweeps over the frameworks' own namespaces: `python -m tests.sweeps --help`.

Each module has `cases(framework)`, which lists names, and `check(framework, name, seed, folder)`,
which raises `AssertionError` on a silent difference and otherwise gives a `Verdict`.
"""
