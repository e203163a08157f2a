"""Divide a function that has Python effects into a host, which is Python, and graphs."""
