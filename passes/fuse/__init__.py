"""Fusion: elementwise ops into one kernel, that kernel into its producer, and attention."""
