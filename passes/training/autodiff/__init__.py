"""Reverse-mode differentiation: a table of rules, and the sweep that applies them."""
