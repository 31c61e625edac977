"""The meaning of graph and exchange IR: the ops' semantics in NumPy, and their interpreter."""
