"""A request in, an executable out. This is all that a child process runs."""
