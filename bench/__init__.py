"""Times eager code, plain jit, a hand rewrite and `auto_graph`. Run it as `python -m bench`."""
