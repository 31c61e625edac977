"""Fusing attention's two matmuls, its softmax and its masks into one op."""
