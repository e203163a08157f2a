"""Tree in, tree out. Nothing here imports a framework or does I/O."""
