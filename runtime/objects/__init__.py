"""Look into Python objects: what a graph depends on, and whether that has changed."""
