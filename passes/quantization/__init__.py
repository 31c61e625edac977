"""Rewrites that keep quantised tensors narrow."""
