"""Rewrite a module from its source alone: parse, find the sites, and splice the result in."""
