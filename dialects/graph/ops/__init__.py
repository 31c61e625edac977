"""The ops of the graph dialect, by family."""
