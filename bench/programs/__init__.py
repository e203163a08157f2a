"""Twelve longer eager programs in the style of model code, once for each framework.

A builder `name(n)` returns `(function, make_args)`. `n` is the main trip count, from 4 to 200, and
`make_args(seed)` gives fresh values of the same shapes. The two modules draw the same weights and
arguments, so a program computes the same result on both frameworks, up to rounding. Compare with a
tolerance: on CPU, the last bits of `mindspore.ops.logsumexp` can differ between identical calls.
"""
