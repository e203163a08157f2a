"""Rewrites of code that calls layers, so that a repeated block is compiled once."""
