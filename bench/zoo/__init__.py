"""Try `auto_graph` on whole libraries of models: `python -m bench.zoo --help`.

Each library's module has `FRAMEWORK`, `names()` and `case(name)`. A case is an eager function and
its arguments. The libraries come with the `models` extra.
"""
