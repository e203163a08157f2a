"""Rewrites of branches whose condition is a tensor."""
