"""The storage of variables, in memory or on disk, and their moves between the two."""
