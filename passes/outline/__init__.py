"""Turning repeated sequences of ops into functions and calls."""
