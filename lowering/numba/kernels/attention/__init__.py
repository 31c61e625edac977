"""Attention's kernels. All use the matmul's micro-kernel, and keep few scores at a time."""
