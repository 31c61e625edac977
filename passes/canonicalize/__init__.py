"""Canonicalization: one spelling for each computation, and whole ops for spelled-out ones.

`simplify` applies CSE and the patterns of `folding`, `views`, `gathers`, `algebra` and
`contractions`. `recognize` applies those of `gelu`, `rows` and `rotation`.
"""
