"""Passes that bring the many spellings of one thing into a single form."""
