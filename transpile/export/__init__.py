"""Write a function's rewritten graph as a file that runs without its source or this package."""
