"""Rewrites of loops: batching, rolling, reductions, and the choice among them."""
