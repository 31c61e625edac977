"""Keeping the whole process tree inside the memory budget. Nothing here imports a compiler."""
