"""Canonicalization: one spelling for each computation, and whole ops for spelled-out ones."""
