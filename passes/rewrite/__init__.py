"""Passes that turn loops, branches and constants into the framework-neutral forms."""
