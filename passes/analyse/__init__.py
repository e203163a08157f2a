"""What is known about a function: types, effects, liveness and aliases, in side tables."""
