"""Outlining: turning repeated sequences of ops into functions and calls.

`sequence` reads the module as one string, `repeats` finds its repeated substrings, and `selection`
keeps those that pay. `extraction` builds their functions, and `outline` puts in the calls.
"""
