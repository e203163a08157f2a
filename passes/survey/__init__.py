"""Verdicts on a function as a whole: its framework, its effects, and how it may be compiled."""
