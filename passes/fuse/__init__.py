"""Merging elementwise work into kernels of its own, and into the kernels that feed it."""
