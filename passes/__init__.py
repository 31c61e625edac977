"""Rewrites within one level of the IR, and the analyses that they share."""
