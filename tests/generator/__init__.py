"""Generates eager programs with their inputs, and checks the transpiled ones against them.

`python -m tests.generator --help` describes the long mode.
"""
