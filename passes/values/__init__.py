"""Rewrites of values: constants, Python numbers, and lists of tensors."""
