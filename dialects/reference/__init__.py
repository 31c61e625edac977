"""What graph and exchange IR means: the ops' semantics in NumPy, and their interpreter."""
