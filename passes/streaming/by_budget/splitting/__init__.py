"""Splitting: working on large tensors a piece at a time, so that none is ever in memory whole.

`partitions` says how an op follows a cut tensor, and `custom` does so where no tiling rule can.
`analysis` groups the tiled ops into segments, and the patterns in `split` rewrite them.
"""
