"""Spell the neutral forms for one framework, and print the result."""
